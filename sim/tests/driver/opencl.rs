//! Where the OpenCL profile differs.

use tidelock_sim::{Explorer, Profile};

use super::*;

fn explore(program: impl FnMut(&Driver) -> Result<()>) -> std::result::Result<(), String> {
    let explorer = Explorer::new().sim(Driver::builder(0).profile(Profile::OpenCl));
    explorer.run_driver(program).map(drop).map_err(|failure| failure.to_string())
}

#[test]
fn a_producer_must_be_flushed() {
    let [with, without] = [true, false].map(|flushes| {
        explore(|driver| {
            let [a, b] = two_streams(driver);
            driver.launch(a, &Task::new("k"))?;
            link(driver, a, b)?;
            if flushes {
                driver.flush(a)?;
            }
            driver.sync_stream(b)
        })
    });
    assert!(with.is_ok() && without.unwrap_err().contains("not flushed"));
}

#[test]
fn a_polled_completion_does_not_make_memory_visible() {
    let [with, without] = [true, false].map(|confirms| {
        explore(|driver| {
            let (a, host, event) =
                (driver.stream(0, "a")?, driver.alloc_host("host", 1)?, driver.event(0, "e")?);
            driver.launch(a, &append(host, 1))?;
            driver.record(event, a)?;
            driver.flush(a)?;
            while !driver.query(event)? {}
            if confirms {
                driver.sync(event)?;
            }
            driver.read(host).map(drop)
        })
    });
    assert!(with.is_ok() && without.unwrap_err().contains("race"));
}

#[test]
fn disjoint_bytes_of_one_object_conflict() -> Result<()> {
    for (profile, expected) in [(Profile::Cuda, vec![]), (Profile::OpenCl, vec![Kind::Race])] {
        let driver = Driver::builder(0).profile(profile).record(true).build_driver();
        let ([a, b], x) = (two_streams(&driver), driver.alloc(0, "x", 1024)?);
        driver.launch(a, &Task::new("k").writes(x.slice(512..)))?;
        driver.upload(b, &[1], x.slice(..1))?;
        assert_eq!(errors(&driver), expected);
        let overlapping = Task::new("k").reads(x).writes(x.slice(512..));
        for task in [Task::new("k").reads(x.slice(128..)), overlapping] {
            assert_eq!(driver.launch(a, &task).is_ok(), profile == Profile::Cuda);
        }
        assert_eq!(driver.legacy_stream(0).is_ok(), profile == Profile::Cuda);
    }
    Ok(())
}

#[test]
fn a_callback_holds_up_nothing() -> Result<()> {
    let driver = Driver::builder(0).profile(Profile::OpenCl).schedule(Schedule::Lazy).build_driver();
    let (a, host) = (driver.stream(0, "a")?, driver.alloc_host("host", 1)?);
    driver.write(host, &[0])?;
    driver.callback(a, &append(host, 1))?;
    driver.sync_stream(a)?;
    assert_eq!((driver.read(host)?, errors(&driver)), (vec![0], vec![Kind::Race]));
    assert!(driver.settle());
    assert_eq!(driver.read(host)?, [1]);
    Ok(())
}
