//! Streams, events and callbacks (C1 to C20).

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::*;

#[test]
fn a_wait_binds_to_the_snapshot_at_the_call() -> Result<()> {
    let driver = lazy();
    let [a, b] = two_streams(&driver);
    let (x, event) = (cell(&driver, a), driver.event(0, "e")?);
    driver.launch(a, &append(x, 1))?;
    driver.record(event, a)?;
    driver.wait(b, event)?;
    let stall = driver.stall(a)?;
    driver.record(event, a)?;
    driver.launch(b, &append(x, 2))?;
    assert_eq!(value(&driver, b, x), 12);
    assert!(!driver.query(event)?);
    stall.release();
    assert!(driver.query(event)?);
    assert_eq!(errors(&driver), []);
    Ok(())
}

#[test]
fn a_wait_before_the_record_orders_nothing() -> Result<()> {
    let driver = lazy();
    let [a, b] = two_streams(&driver);
    let (x, event) = (cell(&driver, a), driver.event(0, "e")?);
    assert!(driver.query(event)?);
    driver.wait(b, event)?;
    driver.launch(a, &append(x, 1))?;
    driver.record(event, a)?;
    driver.launch(b, &append(x, 2))?;
    assert_eq!(value(&driver, b, x), 2);
    assert_eq!(errors(&driver), [Kind::Race]);
    assert!(driver.findings().iter().any(|finding| finding.kind() == Kind::UnrecordedWait));
    Ok(())
}

#[test]
fn the_default_stream_is_ordered_with_blocking_streams_only() -> Result<()> {
    for blocking in [true, false] {
        let driver = lazy();
        let legacy = driver.legacy_stream(0)?;
        let make = |name| if blocking { driver.blocking_stream(0, name) } else { driver.stream(0, name) };
        let (first, last, x) = (make("first")?, make("last")?, cell(&driver, legacy));
        driver.launch(first, &append(x, 1))?;
        driver.destroy_stream(first)?;
        driver.launch(legacy, &append(x, 2))?;
        driver.launch(last, &append(x, 3))?;
        assert_eq!(value(&driver, last, x), if blocking { 123 } else { 3 });
        assert_eq!(errors(&driver).is_empty(), blocking);
    }
    Ok(())
}

#[test]
fn destroying_cancels_nothing_and_a_later_use_is_a_finding() -> Result<()> {
    let driver = lazy();
    let [a, b] = two_streams(&driver);
    let x = cell(&driver, a);
    driver.launch(a, &append(x, 7))?;
    driver.destroy_stream(a)?;
    driver.sync_device(0)?;
    assert_eq!((value(&driver, b, x), errors(&driver)), (7, vec![]));
    assert_eq!(code(driver.launch(a, &append(x, 1))), Code::InvalidHandle);
    assert_eq!(errors(&driver), [Kind::UseAfterDestroy]);
    Ok(())
}

#[test]
fn handles_of_another_driver_or_device_are_refused() -> Result<()> {
    let (driver, other) = (Driver::builder(0).devices(2).build_driver(), lazy());
    let (stream, foreign) = (driver.stream(1, "a")?, other.stream(0, "a")?);
    assert_eq!(code(driver.sync_stream(foreign)), Code::InvalidHandle);
    assert_eq!(code(driver.stream(2, "c")), Code::InvalidValue);
    assert_eq!(code(driver.record(driver.event(0, "e")?, stream)), Code::InvalidHandle);
    assert_eq!((errors(&driver), driver.counts().invalid_calls), (vec![Kind::WrongDevice], 3));
    Ok(())
}

#[test]
fn waiting_for_one_device_says_nothing_of_another() -> Result<()> {
    let driver = Driver::builder(0).devices(2).build_driver();
    let (stream, x) = (driver.stream(1, "a")?, driver.alloc(1, "x", 1)?);
    driver.launch(stream, &append(x, 1))?;
    driver.sync_device(0)?;
    driver.free(x)?;
    assert_eq!(errors(&driver), [Kind::UseAfterFree]);
    Ok(())
}

#[test]
fn timed_events_measure_virtual_time() -> Result<()> {
    let driver = lazy();
    let [a, _] = two_streams(&driver);
    let (start, end) = (driver.timed_event(0, "start")?, driver.timed_event(0, "end")?);
    driver.launch(a, &Task::new("before"))?;
    driver.record(start, a)?;
    assert_eq!(code(driver.elapsed(end, start)), Code::InvalidHandle);
    driver.launch(a, &Task::new("timed").takes(Duration::from_micros(30)))?;
    driver.record(end, a)?;
    assert_eq!(code(driver.elapsed(start, end)), Code::NotReady);
    driver.sync(end)?;
    assert_eq!(driver.elapsed(start, end)?, Duration::from_micros(30));
    Ok(())
}

#[test]
fn a_callback_holds_its_stream_and_may_not_call_the_driver() -> Result<()> {
    let driver = lazy();
    let [a, _] = two_streams(&driver);
    let (host, before) = (driver.alloc_host("host", 1)?, driver.event(0, "before")?);
    driver.write(host, &[0])?;
    driver.launch(a, &append(host, 1))?;
    driver.record(before, a)?;
    driver.callback(a, &append(host, 2))?;
    driver.launch(a, &append(host, 3))?;
    driver.sync_stream(a)?;
    assert_eq!((driver.read(host)?, errors(&driver)), (vec![123], vec![]));

    let (inner, (send, receive)) = (driver.clone(), mpsc::channel());
    driver.callback(
        a,
        &Task::new("query").body(move |_| send.send(inner.query(before)).map_err(tidelock::Error::other)),
    )?;
    driver.sync_stream(a)?;
    assert_eq!(code(receive.recv().unwrap()), Code::InCallback);
    assert_eq!(errors(&driver), [Kind::CallInCallback]);
    Ok(())
}

#[test]
fn a_wait_behind_a_stall_sleeps_until_another_thread_releases_it() -> Result<()> {
    let driver = Driver::new(3);
    let [a, b] = two_streams(&driver);
    let (x, y, released) = (cell(&driver, a), cell(&driver, b), Arc::new(AtomicBool::new(false)));
    let stall = driver.stall(a)?;
    driver.launch(a, &append(x, 4))?;
    let syncs = driver.counts().syncs;
    std::thread::scope(|scope| {
        let waiters =
            [(); 2].map(|()| scope.spawn(|| driver.sync_stream(a).map(|()| released.load(Ordering::SeqCst))));
        while driver.counts().syncs < syncs + 2 {
            std::thread::yield_now();
        }
        driver.launch(b, &append(y, 5)).unwrap();
        assert_eq!(value(&driver, b, y), 5);
        released.store(true, Ordering::SeqCst);
        stall.release();
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [Ok(true), Ok(true)]);
    });
    assert_eq!((value(&driver, a, x), errors(&driver)), (4, vec![]));
    Ok(())
}

#[test]
fn with_one_thread_a_wait_that_cannot_end_is_an_error() -> Result<()> {
    let driver = lazy();
    let [a, b] = two_streams(&driver);
    let stall = driver.stall(a)?;
    assert_eq!(code(driver.sync_stream(a)), Code::Deadlock);
    drop(stall);
    driver.sync_stream(a)?;
    assert_eq!(errors(&driver), []);

    driver.join(b, driver.collective("pair", 2, |_| Ok(()))?, 0, &Task::new("reduce"))?;
    assert_eq!(code(driver.sync_stream(b)), Code::Deadlock);
    assert_eq!(errors(&driver), [Kind::Deadlock]);
    Ok(())
}
