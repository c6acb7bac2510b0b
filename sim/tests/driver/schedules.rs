//! What each schedule promises, and that the seed decides everything.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;

fn micros(count: u64) -> Task {
    Task::new("work").takes(Duration::from_micros(count))
}

/// Two unordered launches, and which order they ran in.
fn racing(driver: &Driver) -> u8 {
    let [a, b] = two_streams(driver);
    let x = cell(driver, a);
    driver.launch(a, &append(x, 1)).unwrap();
    driver.launch(b, &append(x, 2)).unwrap();
    driver.sync_device(0).unwrap();
    value(driver, a, x)
}

#[test]
fn the_seed_decides_the_order_and_the_race_is_found_in_either() {
    let mut seen = BTreeSet::new();
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| {
            let driver = Driver::new(seed);
            (racing(&driver), driver.trace(), errors(&driver))
        });
        assert_eq!((&first, &first.2[..]), (&second, &[Kind::Race][..]));
        seen.insert((first.0, first.1));
    }
    assert_eq!(seen.iter().map(|run| run.0).collect::<BTreeSet<_>>(), [12, 21].into());
    assert!(seen.iter().all(|one| seen.iter().all(|other| one.1 != other.1 || one.0 == other.0)));
}

#[test]
fn a_starved_stream_goes_last() {
    assert_eq!([0, 1].map(|stream| racing(&driver_with(Schedule::Starve(stream)))), [21, 12]);
}

#[test]
fn makespan_is_the_longest_chain_when_the_host_takes_no_time() -> Result<()> {
    let driver = driver_with(Schedule::Earliest);
    let [a, b] = two_streams(&driver);
    driver.launch(a, &micros(10))?;
    driver.launch(b, &micros(4))?;
    link(&driver, a, b)?;
    driver.launch(a, &micros(3))?;
    driver.launch(b, &micros(5))?;
    assert!(!driver.query_stream(b)?);
    driver.sync_stream(a)?;
    assert_eq!(driver.now(), Duration::from_micros(13));
    driver.launch(a, &micros(1))?;
    assert!(driver.settle());
    assert_eq!(driver.makespan(), Duration::from_micros(15));
    Ok(())
}

#[test]
fn a_lazy_device_finishes_only_what_the_wait_needs() -> Result<()> {
    let driver = lazy();
    let ([a, b], c) = (two_streams(&driver), driver.stream(0, "c")?);
    driver.launch(c, &micros(1))?;
    driver.launch(a, &micros(1))?;
    link(&driver, a, b)?;
    driver.launch(a, &micros(1))?;
    driver.launch(b, &micros(9))?;
    driver.sync_stream(b)?;
    assert_eq!(
        (driver.query_stream(a)?, driver.query_stream(c)?, driver.counts().pending),
        (false, false, 2)
    );
    Ok(())
}

#[test]
fn a_polling_loop_ends_on_every_schedule() -> Result<()> {
    for schedule in
        [Schedule::Random, Schedule::Earliest, Schedule::Lazy, Schedule::Starve(0), Schedule::Path(vec![])]
    {
        let driver = driver_with(schedule);
        let [a, _] = two_streams(&driver);
        driver.launch(a, &micros(5_000_000))?;
        assert!(!driver.query_stream(a)?);
        assert!((0..5000).any(|_| driver.query_stream(a).unwrap()));
    }
    Ok(())
}

#[test]
fn a_long_chain_needs_no_stack_and_a_host_that_never_waits_stays_near() {
    let chain = |schedule: Schedule| {
        let driver = Driver::builder(0).schedule(schedule).build_driver();
        let [a, b] = two_streams(&driver);
        let task = Task::new("step").writes(driver.alloc(0, "x", 1).unwrap());
        for (now, next) in [(a, b), (b, a)].into_iter().cycle().take(100_000) {
            driver.launch(now, &task).unwrap();
            link(&driver, now, next).unwrap();
        }
        let pending = driver.counts().pending;
        driver.sync_stream(a).unwrap();
        assert_eq!((driver.counts().pending, errors(&driver)), (0, vec![]));
        pending
    };
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    let [lazy, starved] =
        thread.spawn(move || [Schedule::Lazy, Schedule::Starve(0)].map(chain)).unwrap().join().unwrap();
    assert!(lazy == 200_000 && starved < 70_000, "{lazy} and {starved}");
}
