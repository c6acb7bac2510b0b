//! A large download into ordinary memory, on OpenCL.

use std::hint::black_box;

use tidelock::Runtime;
use tidelock_gpu::OpenCl;
use tidelock_tests::Outcome;

use crate::measure::{Row, Side, absent, timed};

const BYTES: usize = 64 << 20;

pub fn download() -> Outcome<Row> {
    let runtime = Runtime::new(OpenCl::new(0).map_err(|error| absent(error.to_string()))?);
    let stream = runtime.stream("stream")?;
    let source = stream.upload(vec![1u8; BYTES])?;
    let (other_stream, same_source, host) = (stream.clone(), source.clone(), runtime.host_buffer(BYTES)?);
    let chunked = move || timed(1, || Ok(stream.download(&source)?.wait().map(black_box).map(drop)?));
    let whole = move || {
        timed(1, || {
            other_stream.download_to(&same_source, &host)?;
            Ok(host.with(<[u8]>::to_vec).map(black_box).map(drop)?)
        })
    };
    let sides = [Side::new("in chunks", chunked), Side::new("whole, and then copied out", whole)];
    Ok(Row::new(runtime.devices()[0].name.to_string(), sides))
}
