//! Remembers one device's compiled sources and their entry points.
//!
//! The compiler runs outside the lock, so a slow build holds up no other thread. Two threads may then build
//! the same source; both results are kept until the end.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tidelock::Result;

use crate::error::invalid;

/// A driver's module or program, as an address.
pub(crate) type Program = usize;

/// `S` is what the backend has learnt from a source, and `K` what it keeps for an entry point.
pub(crate) struct Programs<S, K>(Mutex<Known<S, K>>);

struct Known<S, K> {
    by_source: HashMap<Box<str>, (Program, Arc<S>)>,
    /// The address of a box in `entries`.
    by_name: HashMap<(Program, CString), usize>,
    programs: Vec<Program>,
    entries: Vec<Box<K>>,
}

impl<S, K> Default for Known<S, K> {
    fn default() -> Self {
        Self { by_source: HashMap::new(), by_name: HashMap::new(), programs: Vec::new(), entries: Vec::new() }
    }
}

impl<S, K> Programs<S, K> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    /// The address of the entry point's `K`, which stays there until `take`.
    pub(crate) fn entry(
        &self,
        source: &str,
        name: &str,
        build: impl FnOnce(&CStr) -> Result<(Program, S)>,
        find: impl FnOnce(Program, &S, &CStr) -> Result<K>,
    ) -> Result<u64> {
        let text = |what: &str, text: &str| {
            CString::new(text)
                .map_err(|_| invalid(format!("the {what} of kernel {name:?} contains a NUL byte")))
        };
        let name = text("name", name)?;
        let known = self.lock().by_source.get(source).cloned();
        let (program, learnt) = match known {
            Some(known) => known,
            None => {
                // Compilers such as NVRTC return their text with its terminator.
                let built = build(&text("source", source.trim_end_matches('\0'))?);
                crate::exit::arm();
                let ((program, learnt), mut known) = (built?, self.lock());
                known.programs.push(program);
                known.by_source.entry(source.into()).or_insert((program, Arc::new(learnt))).clone()
            }
        };
        let key = (program, name);
        if let Some(&address) = self.lock().by_name.get(&key) {
            return Ok(address as u64);
        }
        let entry = Box::new(find(program, &learnt, &key.1)?);
        let mut known = self.lock();
        known.entries.push(entry);
        let address = std::ptr::from_ref::<K>(&known.entries[known.entries.len() - 1]) as usize;
        Ok(*known.by_name.entry(key).or_insert(address) as u64)
    }

    /// Forgets everything, and returns it to be released.
    pub(crate) fn take(&self) -> (Vec<Program>, Vec<Box<K>>) {
        let known = std::mem::take(&mut *self.lock());
        (known.programs, known.entries)
    }

    fn lock(&self) -> MutexGuard<'_, Known<S, K>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
