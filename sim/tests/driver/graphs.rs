//! Capture and graphs (C53 to C62).

use tidelock_sim::driver::{CaptureMode, CaptureStatus};

use super::*;

#[test]
fn captured_work_runs_at_each_launch_and_launches_queue_across_streams() -> Result<()> {
    let driver = lazy();
    let [a, b] = two_streams(&driver);
    let (x, y) = (cell(&driver, a), cell(&driver, a));
    driver.begin_capture(a, CaptureMode::Global)?;
    driver.launch(a, &append(x, 1))?;
    link(&driver, a, b)?;
    assert_eq!(driver.capture_status(b)?, CaptureStatus::Active(a));
    driver.copy(b, x, y)?;
    link(&driver, b, a)?;
    let graph = driver.end_capture(a, "step")?;
    assert_eq!((value(&driver, b, x), driver.capture_status(b)?), (0, CaptureStatus::None));
    driver.launch_graph(a, graph)?;
    driver.launch_graph(b, graph)?;
    driver.destroy_graph(graph)?;
    assert_eq!((value(&driver, b, y), errors(&driver)), (11, vec![]));
    Ok(())
}

#[test]
fn each_violation_has_its_code_and_ruins_the_capture() -> Result<()> {
    type Violation = fn(&Driver, Stream, Stream) -> Result<()>;
    let violations: [(Code, Violation); 9] = [
        (Code::CaptureUnsupported, |driver, a, _| driver.sync_stream(a)),
        (Code::CaptureUnsupported, |driver, a, _| driver.query_stream(a).map(drop)),
        (Code::CaptureUnsupported, |driver, _, _| driver.sync_device(0)),
        (Code::CaptureUnsupported, |driver, _, _| driver.alloc(0, "x", 1).map(drop)),
        (Code::CaptureIsolation, |driver, a, b| link(driver, b, a)),
        (Code::CaptureImplicit, |driver, _, _| driver.launch(driver.legacy_stream(0)?, &Task::new("k"))),
        (Code::CaptureUnmatched, |driver, a, b| link(driver, a, b).and(driver.end_capture(b, "g")).map(drop)),
        (Code::CapturedEvent, |driver, a, _| {
            let event = driver.event(0, "e")?;
            driver.record(event, a).and(driver.query(event)).map(drop)
        }),
        (Code::CaptureMerge, |driver, a, b| {
            let merged = driver.begin_capture(b, CaptureMode::Relaxed).and(link(driver, b, a));
            assert_eq!(code(driver.end_capture(b, "other")), Code::CaptureInvalidated);
            merged
        }),
    ];
    for (expected, violate) in violations {
        let driver = lazy();
        let (a, b) = (driver.blocking_stream(0, "a")?, driver.stream(0, "b")?);
        driver.begin_capture(a, CaptureMode::Global)?;
        assert_eq!(code(violate(&driver, a, b)), expected);
        assert_eq!(code(driver.launch(a, &Task::new("k"))), Code::CaptureInvalidated);
        assert_eq!(code(driver.end_capture(a, "g")), Code::CaptureInvalidated);
        driver.launch(a, &Task::new("k"))?;
        driver.sync_device(0)?;
        assert_eq!(
            (errors(&driver), driver.counts().live_graphs),
            (vec![Kind::BadCapture], 0),
            "{expected:?}"
        );
    }
    Ok(())
}

#[test]
fn an_unjoined_stream_gives_no_graph_and_the_default_stream_no_capture() -> Result<()> {
    let driver = lazy();
    let [a, b] = two_streams(&driver);
    driver.begin_capture(a, CaptureMode::Global)?;
    link(&driver, a, b)?;
    driver.launch(b, &Task::new("k"))?;
    assert_eq!(code(driver.end_capture(a, "g")), Code::CaptureUnjoined);
    assert_eq!(
        code(driver.begin_capture(driver.legacy_stream(0)?, CaptureMode::Global)),
        Code::CaptureUnsupported
    );
    assert_eq!(errors(&driver), [Kind::BadCapture]);
    Ok(())
}

#[test]
fn the_modes_decide_what_another_thread_may_do() -> Result<()> {
    use CaptureMode::{Global, Relaxed, ThreadLocal};
    for (capture, thread, allocates, ends) in [
        (Global, Global, false, false),
        (Global, ThreadLocal, true, false),
        (ThreadLocal, Global, true, false),
        (Relaxed, Global, true, true),
    ] {
        let driver = Driver::new(0);
        let [a, _] = two_streams(&driver);
        driver.begin_capture(a, capture)?;
        let elsewhere = || {
            thread.exchange();
            (driver.alloc(0, "x", 1).is_ok(), driver.end_capture(a, "g").err().map(|error| error.code()))
        };
        let outcome = std::thread::scope(|scope| scope.spawn(elsewhere).join().unwrap());
        assert_eq!(outcome, (allocates, (!ends).then_some(Code::CaptureWrongThread)));
    }
    Ok(())
}

#[test]
fn external_events_are_recorded_and_waited_for_at_each_launch() -> Result<()> {
    let driver = lazy();
    let [a, b] = two_streams(&driver);
    let (x, before, after) = (cell(&driver, a), driver.event(0, "before")?, driver.event(0, "after")?);
    assert_eq!(code(driver.record_external(after, a)), Code::IllegalState);
    driver.begin_capture(a, CaptureMode::Global)?;
    driver.wait_external(a, before)?;
    driver.launch(a, &append(x, 2))?;
    driver.record_external(after, a)?;
    let graph = driver.end_capture(a, "g")?;
    driver.launch(b, &append(x, 1))?;
    driver.record(before, b)?;
    driver.launch_graph(a, graph)?;
    driver.wait(b, after)?;
    driver.launch(b, &append(x, 3))?;
    assert_eq!((value(&driver, b, x), errors(&driver)), (123, vec![]));
    Ok(())
}

#[test]
fn a_graph_owns_the_memory_that_it_allocates_and_no_other() -> Result<()> {
    let driver = lazy();
    let [a, _] = two_streams(&driver);
    let outside = cell(&driver, a);
    driver.begin_capture(a, CaptureMode::Global)?;
    let (scratch, kept) = (driver.alloc_on(a, "scratch", 1)?, driver.alloc_on(a, "kept", 1)?);
    driver.copy(a, outside, scratch)?;
    driver.copy(a, scratch, kept)?;
    driver.free_on(a, scratch)?;
    let graph = driver.end_capture(a, "g")?;
    driver.launch_graph(a, graph)?;
    driver.free_on(a, kept)?;
    driver.launch_graph(a, graph)?;
    assert_eq!((value(&driver, a, kept), errors(&driver)), (0, vec![]));
    driver.free(outside)?;
    assert_eq!(code(driver.launch_graph(a, graph)), Code::InvalidValue);
    assert!(errors(&driver).contains(&Kind::UseAfterFree));
    driver.destroy_graph(graph)?;
    assert_eq!(driver.counts().live_allocations, 1);
    Ok(())
}
