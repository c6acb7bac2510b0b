//! The runtime on the simulator.

use std::time::Duration;

use tidelock::{Buffer, Grid, Kernel, Result, Runtime, Stream, StreamOptions};
use tidelock_sim::checker::Kind;
use tidelock_sim::driver::Collective;
use tidelock_sim::{Explorer, Fault, Profile, Schedule, Sim, Task, check};

use super::errors;

fn pipeline(runtime: &Runtime) -> Result<()> {
    let double = Kernel::new("double").host(|call| {
        call.write::<u32>(1)?.iter_mut().zip(&*call.read::<u32>(0)?).for_each(|(y, x)| *y = 2 * x);
        Ok(())
    });
    let (copy, compute) = (runtime.stream("copy")?, runtime.stream("compute")?);
    let mut results = Vec::new();
    for round in 0..3 {
        let (x, y) = (copy.upload([round, 5u32])?, compute.alloc::<u32>(2)?);
        // SAFETY: The kernel reads its first argument and writes its second.
        unsafe { compute.launch(&double, Grid::linear(2), (x.read(), y.write())) }?;
        results.push(copy.download(&y)?);
    }
    for (round, result) in (0..).zip(results) {
        assert_eq!(result.wait()?, [2 * round, 10]);
    }
    Ok(())
}

#[test]
fn a_pipeline_is_right_on_every_schedule_in_both_profiles_and_under_faults() {
    assert!(check(pipeline).runs() > 6);
    for profile in [Profile::Cuda, Profile::OpenCl] {
        let faults = [Fault::Alloc, Fault::Launch, Fault::DeviceLoss, Fault::Exit];
        let explorer = Explorer::new().sim(Sim::builder(0).profile(profile)).schedules(60).faults(&faults);
        assert!(explorer.run(pipeline).unwrap().faulted > 70);
    }
}

#[test]
fn shutdown_leaves_nothing_on_the_driver_and_a_seed_repeats() -> Result<()> {
    let run = |seed| {
        let sim = Sim::builder(seed).record(true).build();
        let runtime = Runtime::new(sim.clone());
        pipeline(&runtime)?;
        runtime.shutdown(Duration::from_secs(1))?;
        let counts = sim.driver().counts();
        let live = [counts.live_streams, counts.live_events, counts.live_allocations, counts.live_pinned];
        assert_eq!((live, counts.invalid_calls, errors(sim.driver())), ([0; 4], 0, vec![]));
        Ok::<_, tidelock::Error>(sim.driver().trace())
    };
    assert_eq!(run(4)?, run(4)?);
    Ok(())
}

#[test]
fn an_access_that_a_closure_did_not_declare_is_a_race() {
    let failure = Explorer::new().run(|runtime| {
        let (a, b) = (runtime.stream("a")?, runtime.stream("b")?);
        let x = a.upload([1u8])?;
        let span = runtime.backend::<Sim>().unwrap().span(x.region());
        b.op("library").run(|cx| cx.native::<Sim>().unwrap().launch(&Task::new("hidden").reads(span)))
    });
    assert_eq!(failure.unwrap_err().errors()[0].kind(), Kind::Race);
}

fn all_reduce(stream: &Stream, pair: Collective, rank: u32, x: &Buffer<u32>, may_block: bool) -> Result<()> {
    let op = stream.op("all_reduce").write(x);
    let op = if may_block { op.may_block() } else { op };
    let joined = op.run(|cx| {
        let sim = cx.native::<Sim>().unwrap();
        sim.join(pair, rank, &Task::new("all_reduce").writes(sim.span_mut(x)?))
    });
    joined.map(drop)
}

/// Rank 1 needs a value that rank 0 made just before it joined. An event recorded only when rank 1 asks
/// for it would sit behind rank 0's half of the collective, which waits for rank 1.
fn two_ranks(sim: &Sim, may_block: bool) -> Result<()> {
    let runtime = Runtime::new(sim.clone());
    let pair = sim.driver().collective("pair", 2, |call| {
        let sum = call.read::<u32>(0)?[0] + call.read::<u32>(1)?[0];
        (call.write::<u32>(0)?[0], call.write::<u32>(1)?[0]) = (sum, sum);
        Ok(())
    })?;
    let first = runtime.stream_with("rank0", StreamOptions::new().device(0))?;
    let second = runtime.stream_with("rank1", StreamOptions::new().device(1))?;
    let (x, shared, y) = (first.upload([3u32])?, first.alloc::<u32>(1)?, second.alloc::<u32>(1)?);
    // A long quiet run teaches the engine to record sparingly.
    (0..700).try_for_each(|_| first.fill(&shared, 4).map(drop))?;
    all_reduce(&first, pair, 0, &x, may_block)?;
    second.copy(&shared, &y)?;
    all_reduce(&second, pair, 1, &y, may_block)?;
    assert_eq!((first.download(&x)?.wait()?, second.download(&y)?.wait()?), (vec![7], vec![7]));
    Ok(())
}

#[test]
fn a_late_record_cannot_deadlock_a_collective_that_is_marked_may_block() {
    let explorer = Explorer::new().sim(Sim::builder(0).devices(2)).schedules(20);
    explorer.run_sim(|sim| two_ranks(sim, true)).unwrap();
    let unmarked = explorer.run_sim(|sim| two_ranks(sim, false)).unwrap_err();
    assert_eq!(unmarked.errors()[0].kind(), Kind::Deadlock);
}

#[test]
fn a_timeout_passes_in_virtual_time() -> Result<()> {
    for schedule in [Schedule::Random, Schedule::Earliest, Schedule::Lazy] {
        let sim = Sim::builder(0).schedule(schedule).build();
        let slow = Runtime::new(sim.clone())
            .stream("a")?
            .op("slow")
            .takes(Duration::from_secs(60))
            .run(|_| Ok(()))?;
        assert_eq!(
            slow.wait_timeout(Duration::from_secs(10)).unwrap_err().kind(),
            tidelock::ErrorKind::Timeout
        );
        assert_eq!(sim.driver().now(), Duration::from_secs(10));
        slow.wait()?;
        assert_eq!(sim.driver().now(), Duration::from_secs(60));
    }
    Ok(())
}
