//! Host functions and stream callbacks, which one thread of the library's runs in turn (C14 to C20).

use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use tidelock_sim::driver;
use tidelock_sim::{Driver, Task};

use crate::cuda::abi::{Handle, HostCall, StreamCallback, UserData};
use crate::cuda::entry::IN_CALLBACK;
use crate::cuda::process::Cuda;
use crate::cuda::status::{self, Result, answer, misuse};

/// How long the program must make no call to count as waiting for a callback.
const QUIET: Duration = Duration::from_millis(20);
const LONGEST_DELAY: Duration = Duration::from_millis(100);
const GLANCE: Duration = Duration::from_micros(100);
/// Only so many callbacks are put off, or a program with thousands would crawl.
const DELAYED: usize = 100;

fn serve(driver: &Driver) {
    for round in 0.. {
        driver.await_callback();
        if round < DELAYED {
            linger(driver);
        }
        driver.run_callbacks();
    }
}

/// A callback that has run counts as something that the host has seen, which can hide a race. So it runs
/// late: when the program blocks, polls or goes quiet.
fn linger(driver: &Driver) {
    let (start, mut before) = (Instant::now(), driver.counts());
    let mut last_call = start;
    while !driver.is_waited_for() && last_call.elapsed() < QUIET && start.elapsed() < LONGEST_DELAY {
        thread::sleep(GLANCE);
        let now = driver.counts();
        if now.queries != before.queries {
            return;
        } else if now.calls != before.calls {
            (last_call, before) = (Instant::now(), now);
        }
    }
}

impl Cuda {
    fn callback(&self, stream: driver::Stream, function: impl Fn() + Send + Sync + 'static) -> Result {
        static STARTED: OnceLock<bool> = OnceLock::new();
        let started = STARTED.get_or_init(|| {
            let driver = self.driver.clone();
            driver.hand_over_callbacks();
            thread::Builder::new().name("cuda-callbacks".into()).spawn(move || serve(&driver)).is_ok()
        });
        started.then_some(()).ok_or(answer(status::OUT_OF_MEMORY))?;
        let task = Task::new("callback").body(move |_| {
            IN_CALLBACK.set(true);
            function();
            IN_CALLBACK.set(false);
            Ok(())
        });
        Ok(self.driver.callback(stream, &task)?)
    }

    pub fn launch_host_function(
        &self,
        stream: driver::Stream,
        HostCall { function, data }: HostCall,
    ) -> Result {
        let function = function.ok_or_else(null_function)?;
        self.callback(stream, move || function(data))
    }

    pub fn add_callback(&self, handle: Handle, callback: StreamCallback, data: UserData) -> Result {
        let (stream, callback) = (self.stream(handle)?.inner, callback.ok_or_else(null_function)?);
        self.refuse_in_capture(stream)?; // C19
        self.callback(stream, move || callback(handle, 0, data))
    }
}

fn null_function() -> status::Error {
    misuse(status::INVALID_VALUE, "the callback is null")
}
