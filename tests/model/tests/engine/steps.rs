//! A loop gives the same results inside a step scope as outside one, whatever its body does.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use proptest::collection::vec;
use proptest::prelude::any;
use tidelock::{Buffer, Error, ErrorKind, Grid, HostBuffer, Kernel, PoolOptions, Result, Runtime, Stream};
use tidelock_sim::{Fault, Profile, Schedule, Sim};

use crate::{assert_clean, for_all, simulate, streams, touch};

pub const WORDS: usize = 8;

/// Takes `(from, to, salt)`. Its result depends on its grid too.
pub static MIX: LazyLock<Kernel> = LazyLock::new(|| {
    Kernel::new("mix").host(|call| {
        let (from, mut to) = (call.read::<u32>(0)?, call.write::<u32>(1)?);
        let salt = call.scalar::<u32>(2)? + 1000 * call.grid().blocks[0];
        to.iter_mut()
            .zip(from.iter())
            .for_each(|(to, &from)| *to = to.wrapping_mul(31).wrapping_add(from ^ salt));
        Ok(())
    })
});

pub fn mix(
    stream: &Stream,
    from: &Buffer<u32>,
    to: &Buffer<u32>,
    salt: u32,
    blocks: u32,
) -> Result<tidelock::Completion> {
    // SAFETY: The kernel uses the two buffers as declared.
    unsafe { stream.launch(&MIX, Grid::new([blocks, 1, 1], [1; 3]), (from.read(), to.write(), salt)) }
}

struct Machine {
    streams: [Stream; 2],
    buffers: Vec<Buffer<u32>>,
    host: HostBuffer<u32>,
    seen: Vec<Result<Vec<u32>, String>>,
}

impl Machine {
    fn look(&mut self, stream: usize, buffer: usize) -> Result<()> {
        let words = self.streams[stream].download(&self.buffers[buffer])?.wait();
        self.seen.push(words.map_err(|error| error.to_string()));
        Ok(())
    }

    /// Most of what an instruction does is the same each time round, and the rest depends on `round`.
    fn obey(&mut self, [what, first, second, salt, varies]: [u8; 5], round: u32) -> Result<()> {
        let now = |bit: u8| if varies >> bit & 3 == 0 { round } else { 0 };
        let from = (usize::from(first) + now(0) as usize) % 5;
        let (to, salt) = ((from + 1 + usize::from(second) % 4) % 5, u32::from(salt) + now(2));
        let ([main, other], source, target) = (&self.streams, &self.buffers[from], &self.buffers[to]);
        match what % 64 {
            0 if round.is_multiple_of(3) => {}
            1 => drop(mix(other, source, target, salt, 1)?),
            2 => self.look(usize::from(second) % 2, to)?,
            3 => drop(main.op("closure").write(target).run(|_| Ok(()))?),
            4 if round == 4 => drop(main.op("doomed").write(target).run(|_| Err(Error::other("doom")))?),
            5 => drop(mix(main, source, target, salt, 1)?.wait()),
            6 => drop(main.runtime().trim()?),
            7 => drop(self.host.copy_from_slice(&[salt; WORDS])),
            8 | 9 => drop(main.upload_from(&self.host, target)?),
            10 => drop(main.download_to(source, &self.host)?),
            11 | 12 => drop(main.upload_to([salt; WORDS], target)?),
            13..=16 => drop(main.fill(target, salt)?),
            17..=20 => drop(main.copy(source, target)?),
            21..=28 => {
                let fresh = main.alloc(WORDS)?;
                main.copy(source, &fresh)?;
                mix(main, target, &fresh, salt, 1)?;
                self.buffers[to] = fresh;
            }
            _ => drop(mix(main, source, target, salt, 1 + now(4))?),
        }
        Ok(())
    }
}

fn run(sim: Sim, pool: PoolOptions, body: &[[u8; 5]], in_scope: bool) -> Vec<Result<Vec<u32>, String>> {
    let runtime = Runtime::builder(sim.clone()).pool(pool).build().unwrap();
    let streams = streams(&runtime);
    let buffers = (0..5).map(|value| streams[0].upload([value; WORDS]).unwrap()).collect();
    let (mut step, host) = (streams[0].step("body"), runtime.host_buffer(WORDS).unwrap());
    let mut machine = Machine { streams, buffers, host, seen: Vec::new() };
    machine.host.copy_from_slice(&[7; WORDS]).unwrap();
    for round in 0..12 {
        let mut once = || body.iter().try_for_each(|&instruction| machine.obey(instruction, round));
        if in_scope { step.run(once) } else { once() }.unwrap();
    }
    (0..5).for_each(|buffer| machine.look(1, buffer).unwrap());
    runtime.shutdown(std::time::Duration::MAX).unwrap();
    assert_clean(&sim);
    let counts = sim.driver().counts();
    assert_eq!((counts.live_graphs, counts.invalid_calls), (0, 0));
    machine.seen
}

#[test]
fn the_results_equal_the_eager_runs() {
    let (built, updated) = (AtomicU64::new(0), AtomicU64::new(0));
    for_all(300, (any::<u64>(), vec(any::<[u8; 5]>(), 1..20)), |(seed, body)| {
        let profile = if seed % 4 == 0 { Profile::OpenCl } else { Profile::Cuda };
        let sim = || Sim::builder(seed).profile(profile).single_threaded(true).strict(true).build();
        let (scoped, pool) = (sim(), PoolOptions::new().pass_through(seed % 5 == 0));
        assert_eq!(run(scoped.clone(), pool, &body, true), run(sim(), pool, &body, false));
        built.fetch_add(scoped.driver().counts().graphs_built, Ordering::Relaxed);
        updated.fetch_add(scoped.driver().counts().graph_updates, Ordering::Relaxed);
    });
    assert!(built.into_inner() > 200 && updated.into_inner() > 2000);
}

#[test]
fn a_steady_step_is_three_calls_and_one_for_each_changed_node() {
    for kernels in [10, 400, 3000] {
        let sim =
            Sim::builder(1).schedule(Schedule::Lazy).quirks(&[tidelock_sim::Quirk::BoundedQueues]).build();
        let runtime = Runtime::new(sim.clone());
        let [stream, _idle] = &streams(&runtime);
        let ([x, y], host) =
            ([1, 2].map(|value| stream.upload([value; WORDS]).unwrap()), runtime.host_buffer(WORDS).unwrap());
        let mut step = stream.step("decode");
        for round in 0..8 {
            let before = sim.driver().counts();
            let last = step.run(|| {
                mix(stream, &x, &y, round, 1)?;
                mix(stream, &y, &x, 0, 1 + round)?;
                (2..kernels).try_for_each(|_| mix(stream, &x, &y, 0, 1).map(drop))?;
                stream.download_to(&y, &host)
            });
            last.unwrap().wait().unwrap();
            let after = sim.driver().counts();
            if round > 3 {
                assert_eq!((after.calls - before.calls, after.graph_updates - before.graph_updates), (5, 2));
                assert_eq!((step.why_eager(), after.graphs_built), (None, 1));
            }
        }
        assert_clean(&sim);
    }
}

#[test]
fn a_host_that_never_waits_still_sends_one_graph_a_step() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let [stream] = &streams(&runtime);
    let mut step = stream.step("ahead");
    (0..50).for_each(|_| step.run(|| (0..700).for_each(|_| drop(touch(stream.op("k"), &[])))));
    assert_eq!((sim.driver().counts().graphs_built, step.why_eager()), (1, None));
    assert!(runtime.stats().in_flight <= 4096 && runtime.stats().records == 50);
}

#[test]
fn the_graphs_of_many_shapes_are_bounded_and_are_not_built_for_ever() {
    let (sim, runtime) = simulate(Schedule::Eager);
    let [stream] = &streams(&runtime);
    let mut step = stream.step("shapes");
    let mut run = |kernels| step.run(|| (0..kernels).for_each(|_| drop(touch(stream.op("k"), &[]))));
    (3..140).cycle().take(5 * 137).for_each(&mut run);
    assert_eq!(sim.driver().counts().graphs_built, 128);
    (0..300).for_each(|_| run(150));
    let counts = sim.driver().counts();
    assert_eq!((counts.graphs_built, counts.live_graphs, step.why_eager()), (129, 128, None));
    drop(step);
    runtime.trim().unwrap();
    assert_eq!(sim.driver().counts().live_graphs, 0);
}

#[test]
fn it_says_why_work_was_eager() {
    type Body = fn(&[Stream; 2], &Buffer<u32>) -> Result<tidelock::Completion>;
    let cases: [(Body, &str); 5] = [
        (|[a, _], x| a.op("gemm").write(x).run(|_| Ok(())), "`gemm` is not work that"),
        (
            |[a, b], x| b.fill(x, 1).and_then(|_| a.op("consume").fill(x, 2)),
            "`consume` waits for another stream",
        ),
        (|[a, _], x| a.op("collective").may_block().fill(x, 1), "`collective` may block"),
        (
            |[a, _], x| a.synchronize().and_then(|()| a.op("alone").fill(x, 1)),
            "from `alone` to the next break",
        ),
        (
            |[a, _], x| a.op("wide").fill(&a.alloc::<u64>(x.len())?, 0x0102_0304_0506),
            "`wide` is not work that",
        ),
    ];
    for (body, reason) in cases {
        let (sim, runtime) = simulate(Schedule::Lazy);
        let both = streams(&runtime);
        let (mut step, x) = (both[0].step("s"), both[0].alloc(WORDS).unwrap());
        for _ in 0..6 {
            step.run(|| (0..5).for_each(|_| drop(touch(both[0].op("k"), &[]))));
            step.run(|| {
                (0..5).for_each(|_| drop(touch(both[0].op("k"), &[])));
                body(&both, &x).unwrap()
            });
        }
        assert!(step.why_eager().is_some_and(|text| text.contains(reason)), "{:?}", step.why_eager());
        assert_clean(&sim);
    }
}

#[test]
fn a_refused_graph_runs_eagerly_and_a_refusal_of_that_is_never_silent() {
    for refusals in [1, 2] {
        let (sim, runtime) = simulate(Schedule::Lazy);
        let [stream] = &streams(&runtime);
        let (mut step, [x, y]) =
            (stream.step("s"), [0, 0].map(|value| stream.upload([value; WORDS]).unwrap()));
        let mut run = || step.run(|| [(); 3].map(|()| mix(stream, &x, &y, 0, 1).unwrap()));
        (0..4).for_each(|_| drop(run()));
        (0..refusals).for_each(|after| sim.driver().inject(Fault::Launch, after));
        let results = run().map(|launch| launch.wait().map_err(|error| error.kind()));
        assert!(step.why_eager().unwrap().contains("refused its graph"));
        if refusals == 1 {
            let expected = (0..15).fold(0u32, |word, _| word.wrapping_mul(31).wrapping_add(1000));
            assert_eq!(stream.download(&y).unwrap().wait().unwrap(), [expected; WORDS]);
        }
        assert_eq!(results, [if refusals == 1 { Ok(()) } else { Err(ErrorKind::DeviceLost) }; 3]);
        runtime.shutdown(std::time::Duration::MAX).unwrap();
        assert_clean(&sim);
    }
}

#[test]
fn nothing_stays_gathered_while_other_work_may_be_waiting_for_it() {
    for blocks_first in [false, true] {
        let (sim, runtime) = simulate(Schedule::Lazy);
        let [a, b] = &streams(&runtime);
        let (mut step, flag) = (b.step("s"), b.alloc::<u32>(1).unwrap());
        (0..4).for_each(|_| drop(step.run(|| b.fill(&flag, 1).unwrap())));
        let (spin, fills) = (|| drop(touch(a.op("spin").may_block(), &[])), sim.driver().counts().fills);
        step.run(|| {
            blocks_first.then(spin);
            b.fill(&flag, 1).unwrap();
            (!blocks_first).then(spin);
            assert_eq!(sim.driver().counts().fills, fills + 1);
        });
    }
}

#[test]
fn a_body_that_retries_an_allocation_sees_its_gathered_work_finish() {
    let sim = Sim::builder(0).schedule(Schedule::Eager).build();
    let runtime = Runtime::builder(sim).pool(PoolOptions::new().budget(256)).build().unwrap();
    let [a, b] = &streams(&runtime);
    let mut step = a.step("s");
    for _ in 0..4 {
        step.run(|| {
            a.fill(&a.alloc::<u32>(64).unwrap(), 1).unwrap();
            assert!((0..10).any(|_| b.try_alloc::<u32>(64).is_ok()));
        });
    }
}
