//! How late a future and a timed wait end, after the work that they wait for. The peer is a wait that blocks in the driver.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use opencl3::command_queue::enqueue_barrier_with_wait_list;
use opencl3::event::{CL_COMPLETE, create_user_event, release_event, set_user_event_status};
use tidelock::{Completion, Result, Runtime};
use tidelock_gpu::OpenCl;
use tidelock_tests::Outcome;

use crate::measure::{Bench, Row, Side};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub fn awaited(completion: Completion) -> Result<()> {
    let (mut future, waker) =
        (std::pin::pin!(completion.into_future()), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => thread::park(),
        }
    }
}

pub fn timed(completion: Completion) -> Result<()> {
    completion.wait_timeout(Duration::from_secs(60))
}

/// The times are from the moment that the work may end, which another thread decides, and are means over work of 0.2, 2 and
/// 20 ms.
pub fn row(label: &'static str, wait: fn(Completion) -> Result<()>) -> Outcome<Row> {
    let side = |label, wait: fn(Completion) -> Result<()>| -> Outcome<_> {
        let bench = Bench(Runtime::new(OpenCl::new(0)?));
        let (stream, device) = (bench.0.stream("work")?, bench.0.devices()[0].name.clone());
        let once = move |micros| -> Outcome<f64> {
            let (mut gate, _alive) = (0, &bench);
            let work = stream.op("work").run(|context| {
                let view = context.native::<OpenCl>().expect("it is OpenCL");
                let event = create_user_event(view.context()).expect("the context is live");
                gate = event as usize;
                // SAFETY: The queue and the event are live, and the barrier's event is ours.
                unsafe {
                    enqueue_barrier_with_wait_list(view.queue(), 1, &event)
                        .and_then(|barrier| release_event(barrier))
                }
                .map_err(|code| tidelock::Error::other(format!("OpenCL error {code}")))
            })?;
            let opener = thread::spawn(move || {
                thread::sleep(Duration::from_micros(micros));
                let opened = Instant::now();
                // SAFETY: This is the one reference that was made.
                set_user_event_status(gate as _, CL_COMPLETE)
                    .and_then(|()| unsafe { release_event(gate as _) })
                    .map(|()| opened)
            });
            wait(work)?;
            let woken = Instant::now();
            let opened = opener
                .join()
                .map_err(|_| "a thread panicked")?
                .map_err(|code| format!("OpenCL error {code}"))?;
            Ok((woken - opened).as_nanos() as f64)
        };
        Ok((
            Side::new(label, move || {
                Ok([200, 2000, 20_000].map(&once).into_iter().sum::<Outcome<f64>>()? / 3.0)
            }),
            device,
        ))
    };
    let ((ours, device), (peer, _)) =
        (side(label, wait)?, side("a wait in the driver", |completion| completion.wait())?);
    Ok(Row::new(device, [ours, peer]))
}
