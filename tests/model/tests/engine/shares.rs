//! A call does the work that it made ready, and no other thread's.

use std::sync::mpsc;
use std::time::Duration;

use tidelock::{Error, Runtime};

use crate::hooked::{Call, Hooked};
use crate::streams;

#[test]
fn a_bystander_issues_no_held_work_of_another_thread() {
    a_helper_issues_what_a_stuck_thread_has_left(false);
}

#[test]
fn work_that_a_callback_needs_goes_on_with_no_further_call() {
    a_helper_issues_what_a_stuck_thread_has_left(true);
}

fn a_helper_issues_what_a_stuck_thread_has_left(has_callback: bool) {
    let backend = Hooked::new().with_threads();
    let runtime = Runtime::new(backend.clone());
    let ([a, b, c], (open, gate)) = (streams(&runtime), runtime.timeline("gate", 0).unwrap());
    for stream in [&a, &b] {
        let upload = stream.op("upload").wait(&gate, 1).upload_to([1u8], &stream.alloc(1).unwrap()).unwrap();
        if has_callback {
            upload.on_complete(drop).unwrap();
        }
    }
    // Whoever issues the first upload stays in the driver until the second has been issued.
    let ((entered, has_entered), (issued, issuer)) = (mpsc::channel(), mpsc::channel());
    let (done, is_done) = mpsc::channel();
    backend.before(Call::Upload, move |this| {
        this.before(Call::Upload, move |_| issued.send(std::thread::current()).map_err(Error::other));
        entered.send(()).unwrap();
        is_done.recv().map_err(Error::other)
    });
    let signaller = std::thread::spawn(move || open.signal(1));
    has_entered.recv().unwrap();
    if !has_callback {
        c.op("unrelated").submit().unwrap();
    }
    assert_ne!(issuer.recv_timeout(Duration::from_secs(20)).unwrap().id(), std::thread::current().id());
    done.send(()).unwrap();
    signaller.join().unwrap().unwrap();
}
