//! Bytes, capacity and lifetimes (C21 to C42).

use super::*;

#[test]
fn huge_allocations_fills_and_copies_cost_nothing() -> Result<()> {
    let driver = Driver::builder(0).capacity(2 << 40).build_driver();
    let [a, _] = two_streams(&driver);
    let (x, y) = (driver.alloc(0, "x", 1 << 40)?, driver.alloc(0, "y", 1 << 40)?);
    driver.fill(a, x, &[1, 2, 3, 4])?;
    driver.upload(a, &[8, 9], x.slice((1 << 39) + 1..(1 << 39) + 3))?;
    driver.copy(a, x.slice(1..), y.slice(..(1 << 40) - 1))?;
    let mut bytes = [0; 6];
    driver.download(a, y.slice((1 << 39) - 2..(1 << 39) + 4), &mut bytes)?;
    assert_eq!(bytes, [4, 1, 8, 9, 4, 1]);
    assert_eq!(code(driver.alloc(0, "z", 1)), Code::OutOfMemory);
    driver.free(x)?;
    driver.alloc(0, "z", 1)?;
    let counts = driver.counts();
    assert_eq!((counts.live_allocations, counts.device_bytes, errors(&driver)), (2, (1 << 40) + 1, vec![]));
    Ok(())
}

#[test]
fn bad_ranges_are_refused_and_change_nothing() -> Result<()> {
    let driver = lazy();
    let [a, _] = two_streams(&driver);
    let (x, host) = (driver.alloc(0, "x", 8)?, driver.alloc_host("host", 8)?);
    let before = driver.trace();
    for refused in [
        driver.alloc(0, "empty", 0).map(drop),
        driver.launch(a, &Task::new("k").reads(x.slice(4..9))),
        driver.copy(a, x.slice(..4), x.slice(3..7)),
        driver.copy(a, x.slice(..4), host),
        driver.fill(a, x, &[1, 2, 3]),
        driver.fill(a, x, &[]),
        driver.upload(a, &[1], x),
        driver.download(a, x, &mut [0]),
        driver.read(x).map(drop),
        driver.write(host, &[1]),
        driver.free_on(a, host),
        driver.callback(a, &Task::new("c").reads(x)),
    ] {
        assert_eq!(code(refused), Code::InvalidValue);
    }
    assert_eq!((driver.trace(), driver.counts().pending), (before, 0));
    Ok(())
}

#[test]
fn pinned_memory_is_read_when_the_copy_runs_and_pageable_at_the_call() -> Result<()> {
    let driver = lazy();
    let [a, _] = two_streams(&driver);
    let (x, host) = (cell(&driver, a), driver.alloc_host("host", 1)?);
    driver.write(host, &[1])?;
    driver.copy(a, host, x)?;
    driver.write(host, &[2])?;
    assert_eq!((value(&driver, a, x), errors(&driver)), (2, vec![Kind::Race]));
    Ok(())
}

#[test]
fn stream_ordered_memory_lives_between_its_two_points() -> Result<()> {
    for (linked_before, linked_after, expected) in [
        (true, true, vec![]),
        (false, true, vec![Kind::UseBeforeAlloc]),
        (true, false, vec![Kind::UseAfterFree]),
    ] {
        let driver = lazy();
        let [a, b] = two_streams(&driver);
        let (x, out) = (driver.alloc_on(a, "x", 1)?, driver.alloc(0, "out", 1)?);
        if linked_before {
            link(&driver, a, b)?;
        }
        driver.fill(b, x, &[6])?;
        driver.copy(b, x, out)?;
        if linked_after {
            link(&driver, b, a)?;
        }
        driver.free_on(a, x)?;
        driver.sync_stream(a)?;
        assert_eq!((value(&driver, b, out) == 6, errors(&driver)), (linked_after, expected));
    }
    Ok(())
}

#[test]
fn a_second_free_is_refused_and_reported() -> Result<()> {
    let driver = lazy();
    let x = driver.alloc(0, "x", 1)?;
    driver.free(x)?;
    assert_eq!((code(driver.free(x)), errors(&driver)), (Code::InvalidHandle, vec![Kind::UseAfterFree]));
    Ok(())
}

#[test]
fn two_arguments_over_the_same_bytes_keep_each_others_writes() -> Result<()> {
    let driver = lazy();
    let [a, _] = two_streams(&driver);
    let x = driver.alloc(0, "x", 2)?;
    let halves = Task::new("halves").writes(x).writes(x).body(|call| {
        (call.write::<u8>(0)?[0], call.write::<u8>(1)?[1]) = (1, 2);
        Ok(())
    });
    driver.launch(a, &halves)?;
    let mut bytes = [0; 2];
    driver.download(a, x, &mut bytes)?;
    assert_eq!(bytes, [1, 2]);
    Ok(())
}
