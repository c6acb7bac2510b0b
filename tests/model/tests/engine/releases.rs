//! What the engine lets go of while the program runs, and what it must keep.

use std::sync::Arc;
use std::time::Duration;

use tidelock::{Error, ErrorKind};
use tidelock_sim::Schedule;

use crate::{simulate, streams, touch};

#[test]
fn a_dropped_timestamp_or_graph_goes_back_to_the_driver() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let x = stream.alloc::<u8>(1).unwrap();
    let graph = runtime.capture("graph", &[&stream], || stream.fill(&x, 1).map(drop)).unwrap();
    drop((graph, stream.timestamp().unwrap()));
    runtime.synchronize().unwrap();
    let counts = sim.driver().counts();
    assert_eq!((counts.live_graphs, counts.live_events), (0, runtime.stats().live_events));
}

#[test]
fn the_causes_of_failures_that_nothing_refers_to_are_dropped() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let (x, cause) = (stream.alloc::<u8>(1).unwrap(), Arc::new(std::fmt::Error));
    for _ in 0..1000 {
        stream.op("fail").overwrite(&x).run(|_| Err(Error::other(cause.clone()))).unwrap();
    }
    assert!(Arc::strong_count(&cause) < 10 && runtime.stats().failed == 1000);
    stream.fill(&x, 0).unwrap();
    assert!(runtime.synchronize().is_err());
    runtime.shutdown(Duration::MAX).unwrap();
    assert_eq!(Arc::strong_count(&cause), 1);
}

#[test]
fn a_skipped_transfer_gives_its_memory_back_at_once() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let x = stream.alloc::<u8>(1).unwrap();
    stream.op("fail").write(&x).run(|_| Err(Error::other("no"))).unwrap();
    let _skipped = stream.download(&x).unwrap();
    assert_eq!(runtime.pinned_stats().live_bytes, 0);
}

#[test]
fn a_write_makes_one_interval_of_those_that_it_covers() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let x = stream.alloc::<u8>(100).unwrap();
    touch(stream.op("scatter"), &[x.write().only(&[0..1, 2..3, 4..5])]);
    assert_eq!(runtime.stats().live_intervals, 3);
    touch(stream.op("cover"), &[x.slice(..50).unwrap().write()]);
    assert_eq!(runtime.stats().live_intervals, 1);
    touch(stream.op("all"), &[x.write()]);
    assert_eq!(runtime.stats().live_intervals, 0);
}

#[test]
fn an_exported_buffer_can_be_neither_read_nor_shut_down_under() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let x = stream.alloc::<u8>(1).unwrap();
    let export = x.export(&stream).unwrap();
    assert_eq!(stream.op("read").read(&x).submit().unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(runtime.shutdown(Duration::MAX).unwrap_err().kind(), ErrorKind::Busy);
    drop(export);
    runtime.shutdown(Duration::MAX).unwrap();
}

#[test]
fn a_buffer_goes_with_the_last_of_its_handles_whichever_that_is() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    for last in 0..3 {
        let first = stream.alloc::<u8>(8).unwrap();
        let slice = first.slice(..4).unwrap();
        let mut handles = vec![slice.clone(), slice, first];
        let kept = handles.swap_remove(last).donate::<u8>().unwrap_err().value;
        drop(handles);
        assert_eq!(runtime.stats().live_buffers, 1);
        drop(kept.donate::<u8>().unwrap());
        assert_eq!(runtime.stats().live_buffers, 0);
    }
}

#[test]
fn the_stream_past_the_limit_is_refused() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let mut all: Vec<_> = (0..4096).map(|_| runtime.stream("s").unwrap()).collect();
    assert!(runtime.stream("s").unwrap_err().to_string().contains("at most 4096 streams"));
    all.pop();
    runtime.stream("s").unwrap();
}
