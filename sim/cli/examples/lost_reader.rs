//! A plain cudarc program with a race that cudarc's own tracking misses. With no GPU:
//!
//! ```text
//! cargo build -p tidelock-cli --example lost_reader
//! cargo run -p tidelock-cli -- exec -- target/debug/examples/lost_reader
//! ```
//!
//! cudarc keeps one event for all the reads of a buffer, so the read on `b` takes the place of the read on `a`.

use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};

/// `copy(from, to)` copies one word.
pub const PTX: &str = "
.version 7.0
.target sm_52
.address_size 64
.visible .entry copy(.param .u64 from, .param .u64 to) {
    .reg .b32 %r;
    .reg .b64 %rd<2>;
    ld.param.u64 %rd0, [from];
    ld.param.u64 %rd1, [to];
    ld.u32 %r, [%rd0];
    st.u32 [%rd1], %r;
    ret;
}";

/// Reads `x` on two streams, then overwrites it on the second.
pub fn main() -> Result<(), DriverError> {
    let context = CudaContext::new(0)?;
    let copy = context.load_module(PTX.into())?.load_function("copy")?;
    let (a, b) = (context.new_stream()?, context.new_stream()?);
    let (mut x, mut y, mut z) =
        (a.alloc_zeros::<u32>(1)?, a.alloc_zeros::<u32>(1)?, b.alloc_zeros::<u32>(1)?);
    let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: The kernel reads a word from its first argument and writes one to its second.
    unsafe {
        a.launch_builder(&copy).arg(&x).arg(&mut y).launch(one)?;
        b.launch_builder(&copy).arg(&x).arg(&mut z).launch(one)?;
        b.launch_builder(&copy).arg(&z).arg(&mut x).launch(one)?;
    }
    context.synchronize()
}
