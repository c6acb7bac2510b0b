//! Who issues held work: the thread that made it ready, a thread that needs it, or else a helper.

use std::sync::mpsc;
use std::time::Instant;

use tidelock::ErrorKind::{Abandoned, Panicked};
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_dropped_signaller_frees_work_while_the_only_caller_is_in_the_driver),
        scenario!(work_behind_a_dropped_export_goes_on_from_another_thread),
        scenario!(a_payload_that_panics_when_dropped_fails_only_its_operation),
    ]
}

fn a_dropped_signaller_frees_work_while_the_only_caller_is_in_the_driver(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, (signaller, go), stall) = (filled(&a, 1)?, runtime.timeline("go", 0)?, fixture.stall(&a)?);
    let (first, gated) = (a.fill(&x, 2)?, b.wait(&go, 1)?);
    let second = b.fill(&b.alloc::<u32>(1)?, 3)?;
    // The stall stands for a rank that ends only once the other has been issued. `stats` moves nothing along.
    let other_thread = || {
        std::thread::sleep(10 * MOMENT);
        drop(signaller);
        let start = Instant::now();
        while runtime.stats().held > 0 && start.elapsed() < AGES {
            std::thread::yield_now();
        }
        let held = runtime.stats().held;
        stall.release();
        assert_eq!(held, 0);
    };
    meanwhile(other_thread, || first.wait())?;
    assert_fails(gated.wait(), Abandoned, &["`go`"]);
    Ok(second.wait()?)
}

fn work_behind_a_dropped_export_goes_on_from_another_thread(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, y, (sender, results)) = (filled(&a, 1)?, filled(&b, 0)?, mpsc::channel());
    let export = x.export(&a)?;
    elsewhere(|| drop(export));
    b.op("follow").read(&x).defer(move |_| sender.send(()).map_err(tidelock::Error::other))?;
    results.recv_timeout(AGES)?;
    b.copy(&x, &y)?;
    assert_holds(&b, &y, 1);
    Ok(())
}

fn a_payload_that_panics_when_dropped_fails_only_its_operation(fixture: &Fixture) -> Outcome {
    struct Payload;

    impl Drop for Payload {
        fn drop(&mut self) {
            quiet_panic("in the payload's drop");
        }
    }

    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let run = stream.op("run").run(|_| std::panic::resume_unwind(Box::new(Payload)))?;
    let deferred = stream.op("defer").defer(|_| std::panic::resume_unwind(Box::new(Payload)))?;
    run.on_complete(|_| std::panic::resume_unwind(Box::new(Payload)))?;
    for failed in [run, deferred] {
        assert_fails(failed.wait(), Panicked, &[]);
    }
    assert_holds(&stream, &filled(&stream, 1)?, 1);
    Ok(())
}
