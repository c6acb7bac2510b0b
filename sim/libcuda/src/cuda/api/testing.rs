//! The `tidelock_*` calls, with which a test gives kernels bodies, steers the device and reads the verdict.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use tidelock::HostCall;
use tidelock_sim::{Fault, Task};

use crate::cuda::abi::{Address, In, Shape, UserData};
use crate::cuda::accesses::Arguments;
use crate::cuda::entry::CALLS;
use crate::cuda::journal::JOURNAL;
use crate::cuda::lock;
use crate::cuda::process::Cuda;
use crate::cuda::status::{INVALID_VALUE, Result, misuse};

/// Device or pinned bytes that a kernel touches.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Extent {
    address: Address,
    len: usize,
    writes: u32,
}

/// Given the arguments and the six dimensions, fills in at most so many extents, and returns how many
/// there are.
pub type Describe = extern "C" fn(UserData, *const *const u8, *const u32, *mut Extent, usize) -> usize;
/// Given those and a copy of each extent, does the work. Anything but zero is a fault.
pub type Run = extern "C" fn(UserData, *const *const u8, *const u32, *const *mut u8) -> i32;

#[derive(Clone, Copy)]
pub struct Body {
    describe: Describe,
    run: Option<Run>,
    data: UserData,
}

static BODIES: Mutex<BTreeMap<String, Body>> = Mutex::new(BTreeMap::new());

pub fn register(name: In<u8>, describe: Option<Describe>, run: Option<Run>, data: UserData) -> Result {
    let describe = describe.ok_or_else(|| misuse(INVALID_VALUE, "`describe` is null"))?;
    lock(&BODIES).insert(name.text()?, Body { describe, run, data });
    Ok(())
}

pub fn body_of(kernel: &str) -> Option<Body> {
    lock(&BODIES).get(kernel).copied()
}

/// Each argument in words of its own, so that it is aligned for any type.
struct Aligned(Vec<Vec<u128>>);

impl Aligned {
    fn new(Arguments { packed, parameters }: &Arguments) -> Self {
        let word =
            |bytes: &[u8]| u128::from_ne_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        Self(
            parameters
                .iter()
                .map(|at| packed[at.offset..][..at.len].chunks(16).map(word).collect())
                .collect(),
        )
    }

    fn pointers(&self) -> Vec<*const u8> {
        self.0.iter().map(|words| words.as_ptr().cast()).collect()
    }
}

impl Cuda {
    /// A task with the registered extents. If no body was registered, it has yet to be given the PTX to run.
    pub fn hosted(
        &self,
        name: &str,
        body: Body,
        shape: Shape,
        arguments: &Arguments,
    ) -> ControlFlow<Task, Task> {
        let (arguments, sizes) = (Aligned::new(arguments), [shape.blocks, shape.threads].concat());
        let describe = |extents: &mut [Extent]| {
            (body.describe)(
                body.data,
                arguments.pointers().as_ptr(),
                sizes.as_ptr(),
                extents.as_mut_ptr(),
                extents.len(),
            )
        };
        let mut extents = vec![Extent::default(); describe(&mut [])];
        describe(&mut extents);

        let mut task = Task::new(name.to_owned());
        for &Extent { address, len, writes } in &extents {
            task = match lock(&self.addresses).find(address).and_then(|found| found.span(address, len).ok()) {
                _ if len == 0 => task.scalar([0u8; 0]),
                Some(span) if writes == 0 => task.reads(span),
                Some(span) => task.writes(span),
                None => {
                    let fault = format!("{len} bytes at {address:#x} are not within one allocation");
                    return Break(task.body(move |_| Err(tidelock::Error::other(fault.clone()))));
                }
            };
        }
        let Some(run) = body.run else { return Continue(task) };
        Break(task.body(move |call: &HostCall| {
            let copy_of = |(index, extent): (usize, &Extent)| match extent {
                Extent { len: 0, .. } => Ok(ptr::dangling_mut::<u128>().cast()),
                Extent { writes: 0, .. } => Ok(call.read::<u8>(index)?.as_ptr().cast_mut()),
                _ => Ok(call.write::<u8>(index)?.as_mut_ptr()),
            };
            let copies = extents.iter().enumerate().map(copy_of).collect::<tidelock::Result<Vec<_>>>()?;
            match run(body.data, arguments.pointers().as_ptr(), sizes.as_ptr(), copies.as_ptr()) {
                0 => Ok(()),
                status => Err(tidelock::Error::other(format!("its body returned {status}"))),
            }
        }))
    }

    pub fn inject(&self, fault: &str, after: u64) -> Result {
        let fault = match fault {
            "alloc" => Fault::Alloc,
            "launch" => Fault::Launch,
            "loss" => Fault::DeviceLoss,
            _ => return Err(misuse(INVALID_VALUE, format!("`{fault}` is not `alloc`, `launch` or `loss`"))),
        };
        self.driver.inject(fault, after);
        Ok(())
    }
}

/// The checker's errors and the calls that broke the rules, a line or more each.
pub fn errors() -> String {
    let found = Cuda::get().map(|cuda| cuda.driver.errors()).unwrap_or_default();
    let lost = count("unchecked").filter(|&lost| lost > 0).map(|lost| format!("{lost} calls went unchecked"));
    found
        .iter()
        .map(ToString::to_string)
        .chain(JOURNAL.mistakes())
        .chain(lost)
        .map(|line| line + "\n")
        .collect()
}

pub fn count(name: &str) -> Option<u64> {
    let cuda = Cuda::get();
    let counts = cuda.map(|cuda| cuda.driver.counts()).unwrap_or_default();
    let own = |count: fn(&Cuda) -> u64| cuda.map_or(0, count);
    Some(match name {
        "streams" => counts.live_streams,
        "events" => counts.live_events,
        "allocations" => counts.live_allocations,
        "pinned" => counts.live_pinned,
        "modules" => own(|cuda| cuda.modules.count()),
        "graphs" => own(|cuda| cuda.graphs.count() + cuda.executables.count()),
        "contexts" => {
            own(|cuda| cuda.contexts.select(|_| true).iter().filter(|found| found.1.is_live()).count() as u64)
        }
        "calls" => CALLS.load(Ordering::Relaxed),
        "launches" => counts.launches,
        "records" => counts.records,
        "waits" => counts.waits,
        "held_up_calls" => counts.held_up_calls,
        "unchecked" => counts.unchecked,
        _ => return None,
    })
}
