//! P6 and P7, judged on the driver's calls by plain reachability in a graph.

use std::collections::HashMap;
use std::ops::Range;

use petgraph::algo::has_path_connecting;
use petgraph::stable_graph::{EdgeIndex, NodeIndex, StableDiGraph};
use proptest::collection::vec;
use proptest::prelude::any;
use tidelock::Runtime;
use tidelock_sim::program::{Program, Statement};
use tidelock_sim::{Schedule, Sim};

use crate::{assert_clean, for_all, simulate, touch};

#[derive(Default)]
struct Calls {
    graph: StableDiGraph<(), ()>,
    launches: Vec<NodeIndex>,
    /// Each wait's edge, and the launch that it was for.
    waits: Vec<(EdgeIndex, NodeIndex)>,
}

impl Calls {
    fn of(program: &Program) -> Self {
        let mut calls = Self::default();
        let (mut tails, mut events, mut pending) =
            (HashMap::new(), HashMap::new(), HashMap::<_, Vec<_>>::new());
        let mut host = calls.graph.add_node(());
        for statement in program.statements() {
            let node = calls.graph.add_node(());
            calls.graph.add_edge(host, node, ());
            let stream = match *statement {
                Statement::Sync(name) => {
                    calls.graph.add_edge(*events.get(&name).unwrap_or_else(|| &tails[&name]), node, ());
                    host = node;
                    continue;
                }
                Statement::Record { event, stream, .. } => {
                    events.insert(event, node);
                    stream
                }
                Statement::Wait { stream, event, .. } => {
                    let recorded = *events.get(&event).expect("a wait for an event that was never recorded");
                    pending.entry(stream).or_default().push(calls.graph.add_edge(recorded, node, ()));
                    stream
                }
                Statement::Launch { stream, .. } => {
                    calls.launches.push(node);
                    calls
                        .waits
                        .extend(pending.remove(&stream).into_iter().flatten().map(|edge| (edge, node)));
                    stream
                }
                _ => continue,
            };
            if let Some(tail) = tails.insert(stream, node) {
                calls.graph.add_edge(tail, node, ());
            }
        }
        calls
    }
}

type Touch = (usize, Range<usize>, bool);

fn conflict(a: &[Touch], b: &[Touch]) -> bool {
    let overlap = |a: &Touch, b: &Touch| a.0 == b.0 && a.1.start < b.1.end && b.1.start < a.1.end;
    a.iter().any(|a| b.iter().any(|b| overlap(a, b) && (a.2 || b.2)))
}

#[test]
fn every_dependency_is_kept_and_no_wait_is_implied() {
    let range = (0..8usize, 1..=12usize)
        .prop_map(|(start, len)| if len > 8 { 0..8 } else { start..8.min(start + len) });
    use proptest::strategy::Strategy;
    let operation = (0..5usize, vec((0..4usize, range, any::<bool>()), 0..4), any::<u8>());
    let waits = std::cell::Cell::new(0);
    for_all(150, (any::<u64>(), vec(operation, 0..80)), |(seed, operations)| {
        let schedule = if seed % 2 == 0 { Schedule::Lazy } else { Schedule::Random };
        let sim = Sim::builder(seed).schedule(schedule).single_threaded(true).record(true).build();
        // A small limit brings polls and sparse events within reach of a short program.
        let builder = Runtime::builder(sim.clone()).precise(seed % 3 == 0).max_in_flight(if seed % 5 == 0 {
            4
        } else {
            4096
        });
        let runtime = builder.build().unwrap();
        let streams: Vec<_> = (0..5).map(|_| runtime.stream("s").unwrap()).collect();
        let warm_up = if seed % 7 < 3 { 300 } else { 0 };
        streams.iter().for_each(|stream| (0..warm_up).for_each(|_| drop(stream.op("idle").submit())));
        let buffers: Vec<_> = (0..4).map(|_| streams[0].alloc::<u32>(8).unwrap()).collect();
        for (stream, touches, look) in &operations {
            let slices: Vec<_> = touches
                .iter()
                .map(|(buffer, range, _)| buffers[*buffer].slice(range.clone()).unwrap())
                .collect();
            let accesses: Vec<_> =
                slices.iter().zip(touches).map(|(s, t)| if t.2 { s.write() } else { s.read() }).collect();
            let done = touch(streams[*stream].op("k"), &accesses);
            match look {
                0..4 => done.wait().unwrap(),
                4..12 => drop(done.is_done()),
                _ => {}
            }
        }
        assert_clean(&sim);

        let Calls { mut graph, launches, waits: edges } = Calls::of(&sim.driver().program().unwrap());
        assert_eq!(launches.len(), operations.len());
        for (later, b) in operations.iter().enumerate() {
            for (earlier, _) in operations[..later].iter().enumerate().filter(|(_, a)| conflict(&a.1, &b.1)) {
                assert!(
                    has_path_connecting(&graph, launches[earlier], launches[later], None),
                    "{earlier} before {later}"
                );
            }
        }
        waits.set(waits.get() + edges.len());
        for (edge, launch) in edges {
            let (record, wait) = graph.edge_endpoints(edge).unwrap();
            graph.remove_edge(edge);
            assert!(!has_path_connecting(&graph, record, launch, None), "a wait was implied already");
            graph.add_edge(record, wait, ());
        }
    });
    assert!(waits.get() > 1000);
}

#[test]
fn p6_a_write_follows_the_read_on_another_stream() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let (a, b) = (runtime.stream("a").unwrap(), runtime.stream("b").unwrap());
    let x = a.alloc::<u32>(8).unwrap();
    touch(a.op("read on a"), &[x.read()]);
    touch(b.op("read on b"), &[x.read()]);
    assert_eq!(runtime.stats().waits, 0, "readers do not wait for each other");
    touch(b.op("write on b"), &[x.write()]);
    assert_eq!(runtime.stats().waits, 1);
    assert_clean(&sim);
}

#[test]
fn disjoint_ranges_do_not_wait_for_each_other() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let (a, b) = (runtime.stream("a").unwrap(), runtime.stream("b").unwrap());
    let cache = a.alloc::<u8>(1000).unwrap();
    let pages =
        |first: usize| (first..100).step_by(2).map(|page| page * 10..page * 10 + 10).collect::<Vec<_>>();
    for _ in 0..3 {
        touch(a.op("even"), &[cache.write().only(&pages(0))]);
        touch(b.op("odd"), &[cache.write().only(&pages(1))]);
    }
    assert_eq!(runtime.stats().waits, 0);
    touch(b.op("one byte too many"), &[cache.read().only(&[10..21, 30..40])]);
    assert_eq!(runtime.stats().waits, 1);
    assert_clean(&sim);
}
