//! Failures by script and by seed (C43 to C46).

use tidelock_sim::Fault;

use super::*;

#[test]
fn a_scripted_fault_strikes_once_at_its_chance() -> Result<()> {
    let driver = Driver::builder(0).fault(Fault::Alloc, 2).fault(Fault::Launch, 1).build_driver();
    let [a, _] = two_streams(&driver);
    let x = cell(&driver, a);
    let allocations = [(); 3].map(|()| driver.alloc(0, "y", 1).err().map(|error| error.code()));
    assert_eq!(allocations, [None, Some(Code::OutOfMemory), None]);
    let launches = [1, 2, 3].map(|digit| driver.launch(a, &append(x, digit)).err().map(|error| error.code()));
    assert_eq!(launches, [None, Some(Code::LaunchRefused), None]);
    assert_eq!((value(&driver, a, x), driver.counts().faults), (13, 2));
    Ok(())
}

#[test]
fn seeded_faults_repeat_with_the_seed_and_can_be_stopped() {
    let run = |seed| {
        let driver = Driver::builder(seed).random_faults(&[Fault::Alloc], 3).build_driver();
        let failed: Vec<_> = (0..40).map(|_| driver.alloc(0, "x", 1).is_err()).collect();
        driver.stop_faults();
        assert!((0..40).all(|_| driver.alloc(0, "x", 1).is_ok()));
        failed
    };
    assert!(run(5) == run(5) && run(5) != run(6));
}

#[test]
fn a_lost_device_skips_its_work_and_keeps_the_order_of_others() -> Result<()> {
    let driver = Driver::builder(0).devices(2).schedule(Schedule::Lazy).single_threaded(true).build_driver();
    let ([a, b], doomed) = (two_streams(&driver), driver.stream(1, "doomed")?);
    let (x, y, event) = (cell(&driver, a), driver.alloc(1, "y", 1)?, driver.event(1, "e")?);
    driver.launch(a, &append(x, 1))?;
    link(&driver, a, doomed)?;
    driver.inject(Fault::DeviceLoss, 0);
    driver.fill(doomed, y, &[0])?;
    let _stall = driver.stall(doomed)?;
    driver.launch(doomed, &append(x, 2).reads(y))?;
    driver.record(event, doomed)?;
    driver.wait(b, event)?;
    driver.launch(b, &append(x, 3))?;
    assert_eq!(code(driver.sync(event)), Code::DeviceLost);
    assert_eq!(code(driver.alloc(1, "z", 1)), Code::DeviceLost);
    driver.free(y)?;
    driver.destroy_stream(doomed)?;
    assert_eq!((value(&driver, b, x), errors(&driver)), (13, vec![]));
    Ok(())
}

#[test]
fn a_body_that_panics_loses_the_device_and_is_named() -> Result<()> {
    let driver = lazy();
    let [a, _] = two_streams(&driver);
    let place = format!("{}:{}:12", file!(), line!() + 1);
    driver.launch(a, &Task::new("bad").body(|_| panic!("index 9")))?;
    assert_eq!(
        driver.sync_stream(a).unwrap_err().to_string(),
        format!("device 0 is lost: `bad` at {place} panicked: index 9")
    );
    Ok(())
}

#[test]
fn a_call_after_exit_is_refused_and_reported() -> Result<()> {
    let driver = Driver::builder(0).fault(Fault::Exit, 1).record(true).build_driver();
    let [a, _] = two_streams(&driver);
    assert_eq!(errors(&driver), []);
    assert_eq!(code(driver.destroy_stream(a)), Code::Exited);
    assert_eq!((errors(&driver), driver.counts().calls_after_exit), (vec![Kind::CallAfterExit], 1));
    Ok(())
}
