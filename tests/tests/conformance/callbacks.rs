//! User code inside the runtime: it may call back in, and it holds up nobody else (P10).

use std::pin::Pin;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::task::{self, Wake, Waker};
use std::{fmt, io, thread};

use tidelock::ErrorKind::{Abandoned, Deadlock, InvalidArgument, OutOfMemory, ShutDown};
use tidelock::{Buffer, Context, Error, PoolOptions, Result, Runtime, Stream};
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, kernels, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_callback_can_allocate_submit_and_wait),
        scenario!(callbacks_can_chain_without_end),
        scenario!(callbacks_get_the_result_in_stream_order),
        scenario!(a_callback_that_panics_stops_no_other),
        scenario!(user_code_runs_while_nobody_calls_the_runtime).on(&[
            Kind::OpenCl,
            Kind::StandIn,
            Kind::Gpu,
        ]),
        scenario!(a_closure_can_call_back_in),
        scenario!(a_closure_that_waits_for_itself_gets_an_error),
        scenario!(run_blocks_until_its_inputs_are_issued_and_no_longer),
        scenario!(a_blocked_closure_stops_only_its_own_stream),
        scenario!(a_blocked_callback_stops_no_stream_and_no_other_streams_callbacks).on(&[
            Kind::OpenCl,
            Kind::StandIn,
            Kind::Gpu,
        ]),
        scenario!(handles_inside_user_code_are_dropped_safely),
        scenario!(wakers_errors_logs_and_handlers_can_call_back_in),
        scenario!(a_blocked_run_ends_when_its_signal_cannot_come),
        scenario!(a_callback_can_hold_the_last_handle).on(&[Kind::OpenCl, Kind::StandIn, Kind::Gpu]),
        scenario!(threads_share_buffers_through_every_kind_of_submission),
    ]
}

fn a_callback_can_allocate_submit_and_wait(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (sender, result)) = (runtime.stream("stream")?, mpsc::channel());
    let (x, own) = (stream.alloc(WORDS)?, stream.clone());
    stream.fill(&x, 1)?.on_complete(move |filled| {
        let work = || -> Result<_> {
            let (other, y) = (own.runtime().stream("made in a callback")?, own.alloc(WORDS)?);
            own.copy(&x, &y)?;
            own.runtime().synchronize()?;
            read(&other, &y)
        };
        sender.send(filled.and_then(|()| work())).unwrap();
    })?;
    runtime.synchronize()?;
    assert_all(&result.try_recv()??, 1);
    Ok(())
}

fn callbacks_can_chain_without_end(fixture: &Fixture) -> Outcome {
    fn link(stream: Stream, x: Buffer<u32>, value: u32, end: tidelock::Signaller) {
        let fill = stream.op("link").signal(&end, value.into()).fill(&x, value).unwrap();
        if value < 500 {
            fill.on_complete(move |_| link(stream, x, value + 1, end)).unwrap();
        }
    }
    let runtime = fixture.runtime()?;
    let (stream, (signaller, links)) = (runtime.stream("stream")?, runtime.timeline("links", 0)?);
    let (x, own) = (stream.alloc(1)?, stream.clone());
    let counter = x.clone();
    // A simulation runs the callbacks on this thread, where recursion would overflow.
    let run = move || {
        link(own, counter, 1, signaller);
        links.wait(500)
    };
    thread::Builder::new().stack_size(256 << 10).spawn(run)?.join().unwrap()?;
    assert_holds(&stream, &x, 500);
    Ok(())
}

fn callbacks_get_the_result_in_stream_order(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (open, gate)) = (runtime.stream("stream")?, runtime.timeline("gate", 0)?);
    let (sender, results) = mpsc::channel();
    let report = |number: u32, sender: Sender<_>| {
        move |result: Result<()>| sender.send((number, result.is_ok())).unwrap()
    };
    stream.wait(&gate, 1)?;
    let work = Vec::from_iter(
        (0..4)
            .map(|number| stream.op("work").defer(move |_| if number == 2 { Err(code(2)) } else { Ok(()) })),
    );
    for (number, work) in (0..).zip(&work) {
        work.clone()?.on_complete(report(number, sender.clone()))?;
    }
    open.signal(1)?;
    assert_code(runtime.synchronize(), 2);
    // One that is added afterwards still runs, and still sees the failure.
    work[2].clone()?.on_complete(report(4, sender))?;
    runtime.synchronize()?;
    assert_eq!(Vec::from_iter(results.try_iter()), [(0, true), (1, true), (2, false), (3, true), (4, false)]);
    Ok(())
}

fn a_callback_that_panics_stops_no_other(fixture: &Fixture) -> Outcome {
    let (runtime, calls) = (fixture.runtime()?, Calls::default());
    let (work, counted) = (runtime.stream("stream")?.op("work").submit()?, calls.clone());
    work.on_complete(|_| quiet_panic("in a callback"))?;
    work.on_complete(move |_| _ = counted.note())?;
    let _ = runtime.synchronize();
    assert_eq!(calls.count(), 1);
    Ok(work.wait()?)
}

fn user_code_runs_while_nobody_calls_the_runtime(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (signaller, gate)) = (runtime.stream("stream")?, runtime.timeline("gate", 0)?);
    let (sender, events) = mpsc::channel();
    let (from_closure, stall) = (sender.clone(), fixture.stall(&stream)?);
    stream.wait(&gate, 1)?;
    let work = stream.op("work").defer(move |_| from_closure.send("closure").map_err(Error::other))?;
    work.on_complete(move |_| sender.send("callback").unwrap())?;
    drop(signaller);
    assert_eq!(events.recv_timeout(AGES)?, "closure");
    stall.release();
    assert_eq!(events.recv_timeout(AGES)?, "callback");
    Ok(())
}

fn a_closure_can_call_back_in(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [own, other] = streams(&runtime, ["own", "other"]);
    for deferred in [false, true] {
        let (x, (signaller, timeline)) = (filled(&own, 1)?, runtime.timeline("t", 0)?);
        let (stream, other, target) = (own.clone(), other.clone(), x.clone());
        let work = move |_: &Context<'_>| {
            let y = filled(&other, 2)?;
            assert_holds(&other, &y, 2);
            // Work for the closure's own stream takes its place behind the closure.
            stream.copy(&y, &target)?;
            signaller.signal(1)
        };
        let op = own.op("outer").write(&x);
        if deferred { op.defer(work) } else { op.run(work) }?.wait()?;
        assert_eq!(timeline.value()?, 1);
        assert_holds(&own, &x, 2);
    }
    Ok(())
}

fn a_closure_that_waits_for_itself_gets_an_error(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [own, other] = streams(&runtime, ["own", "other"]);
    let x = filled(&own, 1)?;
    let outer = own.op("outer").write(&x).run(|_| {
        assert_fails(own.synchronize(), Deadlock, &["`outer`"]);
        assert_fails(runtime.synchronize(), Deadlock, &["`outer`"]);
        assert_fails(read(&other, &x), Deadlock, &["`outer`"]);
        assert_fails(own.op("inner").run(|_| Ok(())).and_then(|inner| inner.wait()), Deadlock, &[]);
        assert_fails(runtime.shutdown(AGES), Deadlock, &["closure"]);
        Ok(())
    })?;
    outer.wait()?;
    assert_holds(&own, &x, 1);
    Ok(())
}

fn run_blocks_until_its_inputs_are_issued_and_no_longer(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [producer, consumer] = streams(&runtime, ["producer", "consumer"]);
    let (x, (open, gate)) = (producer.alloc::<u32>(1)?, runtime.timeline("gate", 0)?);
    let stall = fixture.stall(&producer)?;
    producer.op("produce").wait(&gate, 1).fill(&x, 1)?;
    let mut seen = None;
    let look = |_: &Context<'_>| {
        seen = Some((thread::current().id(), runtime.stats().fills));
        Ok(())
    };
    let ran = meanwhile(|| open.signal(1), || consumer.op("consume").read(&x).run(look))?;
    assert_eq!(seen, Some((thread::current().id(), 1)));
    assert_pending(&ran);
    stall.release();
    Ok(ran.wait()?)
}

fn a_blocked_closure_stops_only_its_own_stream(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [blocked, free] = streams(&runtime, ["blocked", "free"]);
    for deferred in [false, true] {
        let x = blocked.alloc(WORDS)?;
        blocked.fill(&x, 1)?;
        let ((entered, inside), (leave, left)) = (mpsc::channel(), mpsc::channel::<()>());
        let work = move |_: &Context<'_>| {
            entered.send(()).unwrap();
            left.recv_timeout(AGES).map_err(Error::other)
        };
        let block = || {
            if deferred { blocked.op("blocked").defer(work) } else { blocked.op("blocked").run(work) }?.wait()
        };
        meanwhile(block, || -> Outcome {
            inside.recv()?;
            // This needs an event from the blocked stream, for work that came before the closure.
            assert_holds(&free, &x, 1);
            free.op("another closure").defer(|_| Ok(()))?.wait()?;
            assert_holds(&free, &filled(&free, 2)?, 2);
            Ok(leave.send(())?)
        })?;
    }
    Ok(())
}

fn a_blocked_callback_stops_no_stream_and_no_other_streams_callbacks(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    let ((sender, events), (leave, left)) = (mpsc::channel(), mpsc::channel::<()>());
    let entered = sender.clone();
    a.op("work").submit()?.on_complete(move |_| _ = entered.send("a").map(|()| left.recv()))?;
    assert_eq!(events.recv_timeout(AGES)?, "a");
    assert_all(&block_on(a.download(&filled(&a, 1)?)?)?, 1);
    b.op("work").submit()?.on_complete(move |_| sender.send("b").unwrap())?;
    assert_eq!(events.recv_timeout(AGES)?, "b");
    Ok(leave.send(())?)
}

fn handles_inside_user_code_are_dropped_safely(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (signaller, gate)) = (runtime.stream("stream")?, runtime.timeline("gate", 0)?);
    let frozen = filled(&stream, 1)?;
    frozen.freeze()?;
    let holding = || -> Result<_> {
        let handles = (stream.alloc::<u8>(1)?, runtime.timeline("inner", 0)?, runtime.stream("inner")?);
        Ok(move |_: &Context<'_>| -> Result<()> { panic!("it ran, holding {handles:?}") })
    };
    assert_fails(stream.op("refused").write(&frozen).defer(holding()?), InvalidArgument, &["frozen"]);
    assert_fails(stream.op("refused").write(&frozen).run(holding()?), InvalidArgument, &["frozen"]);
    stream.op("skipped later").wait(&gate, 1).defer(holding()?)?;
    signaller.fail(code(1));
    stream.op("skipped now").wait(&gate, 1).run(holding()?)?;
    assert_code(runtime.synchronize(), 1);
    let stats = runtime.stats();
    assert_eq!((stats.live_buffers, stats.live_timelines), (1, 1));
    Ok(())
}

/// Each would deadlock if it ran under the engine's lock.
fn wakers_errors_logs_and_handlers_can_call_back_in(fixture: &Fixture) -> Outcome {
    #[derive(Clone, Debug, Default)]
    struct Nosy(Arc<OnceLock<Runtime>>, Calls);
    impl Nosy {
        fn pry(&self) {
            self.0.get().map(Runtime::stats);
            self.1.note();
        }
    }
    impl Drop for Nosy {
        fn drop(&mut self) {
            self.0.get().map(Runtime::stats);
        }
    }
    impl Wake for Nosy {
        fn wake(self: Arc<Self>) {
            self.pry();
        }
    }
    impl fmt::Display for Nosy {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            self.pry();
            f.write_str("nosy")
        }
    }
    impl std::error::Error for Nosy {}
    impl io::Write for Nosy {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.pry();
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let nosy = Nosy::default();
    let (log, handler) = (nosy.clone(), nosy.clone());
    let trim = move |_, _| handler.0.get().is_some_and(|runtime| runtime.trim().is_err());
    let pool = PoolOptions::new().budget(BLOCK);
    let runtime =
        fixture.runtime_with(|builder| builder.pool(pool).allocation_log(log).on_out_of_memory(trim))?;
    nosy.0.set(runtime.clone()).expect("it is set once");
    let (stream, (signaller, gate)) = (runtime.stream("stream")?, runtime.timeline("gate", 0)?);
    let x = filled(&stream, 1)?;
    assert_fails(stream.alloc::<u8>(1), OutOfMemory, &[]);

    let mut future = stream.op("gated").wait(&gate, 1).fill(&x, 2)?.into_future();
    for _ in 0..2 {
        let waker = Waker::from(Arc::new(nosy.clone()));
        assert!(Pin::new(&mut future).poll(&mut task::Context::from_waker(&waker)).is_pending());
    }
    let calls = nosy.1.count();
    signaller.fail(Error::other(nosy.clone()));
    signaller.fail(Error::other(nosy.clone()));
    assert!(runtime.synchronize().is_err());
    while nosy.1.count() == calls {
        thread::yield_now();
    }
    drop((signaller, gate, future));
    // The poison is the error's last holder.
    stream.op("fails").overwrite(&x).run(|_| Err(Error::other(nosy.clone())))?;
    assert!(runtime.synchronize().is_err());
    stream.fill(&x, 3)?;
    assert_holds(&stream, &x, 3);
    Ok(())
}

fn a_blocked_run_ends_when_its_signal_cannot_come(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let [(dropped, first), (_kept, second)] = timelines(&runtime, ["first", "second"]);
    let run = |gate| stream.op("blocked").wait(gate, 1).run(|_| panic!("it ran"))?.wait();
    assert_fails(meanwhile(|| drop(dropped), || run(&first)), Abandoned, &["`first`"]);
    assert_fails(meanwhile(|| runtime.shutdown(AGES), || run(&second)), ShutDown, &[]);
    Ok(())
}

fn a_callback_can_hold_the_last_handle(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    fixture.leave_running();
    let ((sender, result), stall) = (mpsc::channel(), fixture.stall(&stream)?);
    let download = stream.download(&stream.upload([1; WORDS])?)?;
    download.completion().clone().on_complete(move |_| sender.send(download.wait()).unwrap())?;
    drop((stream, stall));
    assert_all(&result.recv_timeout(AGES)??, 1);
    Ok(())
}

fn threads_share_buffers_through_every_kind_of_submission(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.max_in_flight(8))?;
    let shared = runtime.stream("shared")?;
    let (counter, inside, calls) = (shared.upload([0u32; 8])?, Calls::default(), Calls::default());
    on_threads(4, |number| {
        let (own, (open, gate)) = (runtime.stream("own")?, runtime.timeline("gate", 0)?);
        for round in 1..=25 {
            let stream = if (round + u64::from(number)) % 3 == 0 { &shared } else { &own };
            let (inside, calls) = (inside.clone(), calls.clone());
            // Closures that write one buffer take turns, so each finds the count even.
            let exclusive = move |_: &Context<'_>| {
                assert_eq!(inside.note() % 2, 0);
                thread::yield_now();
                inside.note();
                Ok(())
            };
            let step = kernels::step(stream.op("count").wait(&gate, round), &counter, 1, 1)?;
            step.on_complete(move |result| _ = result.map(|()| calls.note()))?;
            stream.op("deferred").write(&counter).defer(exclusive.clone())?;
            open.signal(round)?;
            stream.op("inline").write(&counter).run(exclusive)?;
        }
        Ok(())
    });
    runtime.synchronize()?;
    assert_eq!((inside.count(), calls.count()), (400, 100));
    assert_holds(&shared, &counter, 100);
    Ok(())
}
