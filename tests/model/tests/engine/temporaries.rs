//! The temporaries of a graph share memory, and nothing else notices.

use proptest::collection::vec;
use proptest::prelude::any;
use tidelock::{Buffer, Error, Result, Runtime, Stream};
use tidelock_sim::{Profile, Schedule, Sim};

use crate::steps::{MIX, WORDS, mix};
use crate::{assert_clean, for_all, simulate, streams, touch};

const MIB: usize = 1 << 20;

/// A copy by a closure, as a library would make it.
fn foreign_copy(stream: &Stream, from: &Buffer<u32>, to: &Buffer<u32>, asks_context: bool) -> Result<()> {
    let copy = |context: &tidelock::Context<'_>| {
        let (view, sim) = (context.native::<Sim>().unwrap(), stream.runtime().backend::<Sim>().unwrap());
        let spans = if asks_context {
            [view.span(from)?, view.span_mut(to)?]
        } else {
            [from, to].map(|side| sim.span(side.region()))
        };
        Ok(view.driver().copy(view.stream(), spans[0], spans[1])?)
    };
    stream.op("library").read(from).overwrite(to).run(copy).map(drop)
}

/// Returns the buffers that outlive it, and those among them that the caller must fill first.
fn body(
    streams: &[Stream; 2],
    input: &Buffer<u32>,
    program: &[[u8; 4]],
    closures: bool,
    fill: impl Fn(&Buffer<u32>),
) -> Result<[Vec<Buffer<u32>>; 2]> {
    let (mut live, mut inputs) = (vec![input.clone()], Vec::new());
    for &[what, lane, first, second] in program {
        let stream = &streams[usize::from(lane % 4 == 0)];
        let [from, to] = [first, second].map(|byte| usize::from(byte) % live.len());
        let fresh = || stream.alloc::<u32>(WORDS * (1 + usize::from(second) % 3 * 64));
        let (source, target) = (live[from].slice(..WORDS)?, live[to].slice(..WORDS)?);
        match what % 10 {
            0 | 1 => {
                let new = fresh()?;
                stream.fill(&new, first.into())?;
                live.push(new);
            }
            2 | 3 => {
                let new = stream.alloc(WORDS)?;
                match closures && lane % 3 == 0 {
                    true => foreign_copy(stream, &source, &new, lane % 2 == 0)?,
                    false => drop(stream.copy(&source, &new)?),
                }
                live.push(new);
            }
            // State, whose first use in the graph needs what the caller has put there.
            4 if lane % 4 == 1 => {
                let new = fresh()?;
                fill(&new);
                mix(stream, &source, &new.slice(..WORDS)?, 1, 1)?;
                inputs.push(new.clone());
                live.push(new);
            }
            4..=6 if to > 0 && from != to => drop(mix(stream, &source, &target, what.into(), 1)?),
            _ if to > 0 => {
                // Its value goes on in another, so that a fault in it shows.
                if from > 0 && from != to {
                    mix(stream, &target, &source, 0, 1)?;
                }
                live.swap_remove(to);
            }
            _ => {}
        }
    }
    live.extend(inputs.iter().cloned());
    Ok([live, inputs])
}

#[test]
fn graphs_that_share_an_arena_give_the_eager_results() {
    for_all(300, (any::<u64>(), vec(vec(any::<[u8; 4]>(), 1..40), 2)), |(seed, programs)| {
        let profile = if seed % 4 == 0 { Profile::OpenCl } else { Profile::Cuda };
        let sim = Sim::builder(seed).profile(profile).single_threaded(true).strict(true).build();
        let runtime = Runtime::new(sim.clone());
        runtime.load(&MIX).unwrap();
        let (both, mut arena) = (streams(&runtime), runtime.arena());
        let (input, closures) = (both[0].alloc(WORDS).unwrap(), seed % 2 == 1);
        let fill = |buffer: &Buffer<u32>| drop(both[0].fill(buffer, 77).unwrap());
        let read = |buffers: &[Buffer<u32>]| {
            Vec::from_iter(buffers.iter().map(|each| both[0].download(each).unwrap().wait().unwrap()))
        };
        let graphs = programs.iter().map(|program| {
            let mut kept = Default::default();
            let graph = arena.capture("graph", &[&both[0], &both[1]], || {
                body(&both, &input, program, closures, |_| {}).map(|made| kept = made)
            });
            (graph.unwrap(), kept)
        });
        let graphs: Vec<(_, [Vec<_>; 2])> = graphs.collect();
        for round in 0..2 {
            both[1].fill(&input, round).unwrap();
            for ((graph, [_, inputs]), stream) in graphs.iter().zip(&both) {
                inputs.iter().for_each(fill);
                stream.launch_graph(graph).unwrap();
            }
            for ((_, [outputs, _]), program) in graphs.iter().zip(&programs) {
                assert_eq!(read(outputs), read(&body(&both, &input, program, closures, fill).unwrap()[0]));
            }
        }
        drop((graphs, arena, input));
        assert_eq!(runtime.memory_stats(0).unwrap().live_bytes, 0);
        assert_clean(&sim);
    });
}

type Link = fn(&Stream, &Buffer<u8>, &Buffer<u8>);

fn chain(streams: &[Stream], link: Link, mib: impl Fn(usize) -> usize) -> Result<()> {
    let mut last = streams[0].alloc::<u8>(mib(0) * MIB)?;
    streams[0].fill(&last, 0)?;
    for (index, stream) in (1..=250).zip(streams.iter().cycle()) {
        let next = stream.alloc(mib(index) * MIB)?;
        link(stream, &last, &next);
        last = next;
    }
    Ok(())
}

#[test]
fn a_chain_of_temporaries_takes_at_most_twice_what_it_does_eagerly() {
    let links: [Link; 3] = [
        |stream, from, to| drop(touch(stream.op("k"), &[from.read(), to.overwrite()])),
        |stream, from, to| drop(touch(stream.op("k"), &[from.read(), to.write()])),
        |stream, from, to| drop(stream.op("k").read(from).overwrite(to).run(|_| Ok(())).unwrap()),
    ];
    let sizes: [fn(usize) -> usize; 3] = [|_| 4, |index| [1, 8, 3][index % 3], |index| 4 + index];
    for ((link, size), lanes) in [(0, 0), (0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]
        .into_iter()
        .flat_map(|case| [(case, 1), (case, 2)])
    {
        let run = |captured| {
            let (_, runtime) = simulate(Schedule::Eager);
            let both = streams::<2>(&runtime);
            let body = || chain(&both[..lanes], links[link], sizes[size]);
            let _graph = if captured {
                runtime.capture("chain", &[&both[0], &both[1]], body).map(Some)
            } else {
                body().map(|()| None)
            }
            .unwrap();
            runtime.memory_stats(0).unwrap()
        };
        let (eager, graph) = (run(false).peak_live_bytes / MIB, run(true).live_bytes / MIB);
        println!("link {link}, sizes {size}, {lanes} streams: {graph} MiB against {eager}");
        assert!(
            graph <= 2 * eager,
            "link {link}, sizes {size}, {lanes} streams: {graph} MiB against {eager}"
        );
    }
}

#[test]
fn an_arena_holds_only_what_its_largest_graph_needs() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let ([stream], mut arena) = (&streams(&runtime), runtime.arena());
    let link: Link = |stream, from, to| drop(touch(stream.op("k"), &[from.read(), to.write()]));
    let graphs = [32, 16, 8, 4, 2, 1].map(|batch| {
        arena.capture("batch", &[stream], || chain(std::slice::from_ref(stream), link, |_| batch)).unwrap()
    });
    drop(arena);
    assert_eq!(runtime.memory_stats(0).unwrap().live_bytes, 64 * MIB);
    drop(graphs);
    assert_eq!(runtime.memory_stats(0).unwrap().live_bytes, 0);
}

#[test]
fn a_failure_does_not_pass_through_an_arena() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let ([stream], mut arena) = (&streams(&runtime), runtime.arena());
    let inputs = [0, 1].map(|value| stream.upload([value; WORDS]).unwrap());
    let graphs = inputs.each_ref().map(|input| {
        arena
            .capture("graph", &[stream], || mix(stream, input, &stream.alloc(WORDS)?, 0, 1).map(drop))
            .unwrap()
    });
    stream.op("doomed").write(&inputs[0]).run(|_| Err(Error::other("doom"))).unwrap();
    assert_eq!(graphs.map(|graph| stream.launch_graph(&graph).unwrap().wait().is_ok()), [false, true]);
}

#[test]
fn a_buffer_whose_address_was_taken_stays_where_it_is() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let ([stream], mut places) = (&streams(&runtime), Vec::new());
    let body = || {
        (0..4).try_for_each(|turn| {
            let temporary = stream.alloc::<u8>(MIB)?;
            places.extend((turn % 2 == 0).then(|| temporary.region()));
            stream.fill(&temporary, 1)?;
            places.extend((turn % 2 == 1).then(|| temporary.region()));
            Ok(())
        })
    };
    let _graph = runtime.capture("addresses", &[stream], body).unwrap();
    places.dedup();
    assert_eq!((places.len(), runtime.memory_stats(0).unwrap().live_bytes), (4, 4 * MIB));
}
