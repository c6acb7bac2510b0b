//! Guards a backend's safe methods. Any code can call them through `Runtime::backend`, even after shutdown has
//! released the context that they need.

use std::sync::{PoisonError, RwLock};

use tidelock::{Error, ErrorKind, Result};

use crate::exit::{self, Driver};

pub(crate) struct Life {
    driver: Driver,
    ended: RwLock<bool>,
}

impl Life {
    pub(crate) fn new(driver: Driver) -> Self {
        Self { driver, ended: RwLock::new(false) }
    }

    /// Runs `calls` if the backend is open, and keeps it open meanwhile. They must not come here again.
    pub(crate) fn during<R>(&self, calls: impl FnOnce() -> Result<R>) -> Result<R> {
        // First, because the lock may be held for ever in a forked child.
        let _pass = exit::pass(self.driver)?;
        let ended = self.ended.read().unwrap_or_else(PoisonError::into_inner);
        if *ended { Err(Error::new(ErrorKind::ShutDown, "the backend has been closed")) } else { calls() }
    }

    /// Waits for the calls in progress, and refuses all later ones.
    pub(crate) fn end(&self) {
        *self.ended.write().unwrap_or_else(PoisonError::into_inner) = true;
    }
}
