//! Completions, transfers, timeline waits and allocations as futures: on any executor, and safe to cancel.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use tidelock::ErrorKind::{Abandoned, OutOfMemory, ShutDown};
use tidelock::{Result, Stream, Wait};
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};
use tokio::time::{sleep, timeout};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(each_future_wakes_its_latest_waker),
        scenario!(a_future_ends_with_its_failure),
        scenario!(a_cancelled_future_leaves_nothing_behind),
        scenario!(a_cancelled_allocation_passes_its_turn_on),
        scenario!(a_pending_future_blocks_no_other_task),
        scenario!(many_tasks_share_a_small_pool_while_some_are_aborted),
    ]
}

fn one_thread() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_time().build()
}

/// Polls a future once, on behalf of a task that will never run again.
#[track_caller]
fn started<F: IntoFuture<IntoFuture: Unpin>>(future: F) -> F::IntoFuture {
    let mut future = future.into_future();
    assert!(Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    future
}

fn each_future_wakes_its_latest_waker(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let (stream, (signaller, timeline)) = (runtime.stream("stream")?, runtime.timeline("t", 0)?);
    let x = filled(&stream, 1)?;

    let stall = fixture.stall(&stream)?;
    let fill = started(stream.fill(&x, 2)?);
    meanwhile(|| stall.release(), || block_on(fill))?;

    let stall = fixture.stall(&stream)?;
    let download = started(stream.download(&x)?);
    assert_all(&meanwhile(|| stall.release(), || block_on(download))?, 2);

    let from_host = started(timeline.reached(1));
    meanwhile(|| signaller.signal(1), || block_on(from_host))?;

    let from_stream = started(Wait::any(&[(&timeline, 9), (&timeline, 2)]));
    assert_eq!(meanwhile(|| stream.signal(&signaller, 2), || block_on(from_stream))?, 1);

    let allocation = started(stream.alloc_async::<u32>(WORDS));
    assert_eq!(meanwhile(|| drop(x), || block_on(allocation))?.len(), WORDS);
    Ok(())
}

fn a_future_ends_with_its_failure(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let stream = runtime.stream("stream")?;
    let [(failing, first), (dropped, second), (_kept, third)] =
        timelines(&runtime, ["first", "second", "third"]);
    let x = filled(&stream, 1)?;
    let download = started(stream.op("read").wait(&first, 1).download(&x)?);
    assert_code(meanwhile(|| failing.fail(code(1)), || block_on(download)), 1);

    let abandoned = started(stream.wait(&second, 1)?);
    assert_fails(meanwhile(|| drop(dropped), || block_on(abandoned)), Abandoned, &["`second`"]);
    assert_fails(block_on(stream.alloc_async::<u8>(BLOCK + 1)), OutOfMemory, &[file!()]);

    let (wait, allocation) = (started(third.reached(1)), started(stream.alloc_async::<u8>(1)));
    assert_fails(meanwhile(|| runtime.shutdown(AGES), || block_on(wait)), ShutDown, &[]);
    assert_fails(block_on(allocation), ShutDown, &[]);
    Ok(())
}

fn a_cancelled_future_leaves_nothing_behind(fixture: &Fixture) -> Outcome {
    struct Task;
    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }
    let runtime = with_blocks(fixture, 1)?;
    let (stream, (open, gate)) = (runtime.stream("stream")?, runtime.timeline("gate", 0)?);
    let x = filled(&stream, 1)?;
    let fill = stream.op("fill").wait(&gate, 1).fill(&x, 2)?;
    let task = Arc::new(Task);
    {
        let waker = Waker::from(task.clone());
        let context = &mut Context::from_waker(&waker);
        assert!(Pin::new(&mut fill.into_future()).poll(context).is_pending());
        assert!(Pin::new(&mut stream.download(&x)?.into_future()).poll(context).is_pending());
        assert!(Pin::new(&mut gate.reached(1).into_future()).poll(context).is_pending());
        assert!(Pin::new(&mut stream.alloc_async::<u8>(1)).poll(context).is_pending());
    }
    assert_eq!(Arc::strong_count(&task), 1, "a waker was kept");
    open.signal(1)?;
    assert_holds(&stream, &x, 2);
    drop(x);
    runtime.synchronize()?;
    assert_eq!((runtime.memory_stats(0)?.live_bytes, runtime.pinned_stats().live_bytes), (0, 0));
    Ok(())
}

fn a_cancelled_allocation_passes_its_turn_on(fixture: &Fixture) -> Outcome {
    let stream = with_blocks(fixture, 1)?.stream("stream")?;
    let (x, first) = (filled(&stream, 1)?, stream.alloc_async::<u32>(WORDS));
    let first = started(first);
    let second = meanwhile(|| drop((x, first)), || block_on(stream.alloc_async::<u32>(WORDS)))?;
    assert_eq!(second.len(), WORDS);
    Ok(())
}

fn a_pending_future_blocks_no_other_task(fixture: &Fixture) -> Outcome {
    let [stalled, free] = streams(&fixture.runtime()?, ["stalled", "free"]);
    let x = filled(&stalled, 1)?;
    let stall = fixture.stall(&stalled)?;
    let mut download = stalled.download(&x)?.into_future();
    one_thread()?.block_on(async {
        assert!(timeout(MOMENT, &mut download).await.is_err());
        assert!(timeout(MOMENT, stalled.download(&x)?).await.is_err());
        let releaser = tokio::spawn(async move {
            sleep(MOMENT).await;
            free.download(&x)?.await.inspect(|_| stall.release())
        });
        assert_all(&download.await?, 1);
        assert_all(&releaser.await??, 1);
        Ok(())
    })
}

async fn request(stream: Stream, value: u32) -> Result<()> {
    let x = stream.alloc_async(WORDS).await?;
    stream.upload_to([value; WORDS], &x)?.await?;
    let result = stream.download(&x)?;
    drop(x);
    assert_all(&result.await?, value);
    Ok(())
}

fn many_tasks_share_a_small_pool_while_some_are_aborted(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 3)?;
    let streams = streams(&runtime, ["a", "b", "c"]);
    let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(3).build()?;
    for executor in [one_thread()?, threads] {
        let requests = (0..60).zip(streams.iter().cycle());
        let tasks: Vec<_> =
            requests.map(|(value, stream)| executor.spawn(request(stream.clone(), value))).collect();
        executor.block_on(tokio::task::yield_now());
        tasks.iter().step_by(4).for_each(|task| task.abort());
        for (index, task) in tasks.into_iter().enumerate() {
            match executor.block_on(task) {
                Err(error) => assert!(error.is_cancelled() && index % 4 == 0, "{error}"),
                Ok(result) => result?,
            }
        }
    }
    runtime.synchronize()?;
    assert_eq!((runtime.memory_stats(0)?.live_bytes, runtime.pinned_stats().live_bytes), (0, 0));
    Ok(())
}
