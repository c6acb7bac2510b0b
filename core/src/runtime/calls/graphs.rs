//! Captures, their arenas, and step scopes.

use std::sync::atomic::Ordering;

use crate::Result;
use crate::backend::{BufferKey, Region};
use crate::engine::Label;
use crate::engine::order::Slot;
use crate::runtime::capture::{self, GraphParts, Lanes};
use crate::runtime::gather;
use crate::runtime::request::Allocated;
use crate::runtime::root::Core;
use crate::runtime::scope::Scope;
use crate::runtime::settle;
use crate::sync::this_thread;

impl Core {
    /// `arena` holds a reference to each buffer that temporaries can use, and gains those that this capture adds.
    pub fn capture(
        &self,
        label: &Label,
        lanes: &Lanes,
        arena: &mut Vec<Allocated>,
        body: impl FnOnce() -> Result<()>,
    ) -> Result<GraphParts> {
        // Kept outside the lock's scope, so that a refused closure is not dropped under it.
        let mut body = Some(body);
        self.enter(|locked| {
            capture::capture(locked, label, lanes, arena, || body.take().expect("called once")())
        })
    }

    pub fn release_graph(&self, parts: &GraphParts) {
        self.on_drop(|locked| capture::release(locked, parts));
    }

    /// Where some bytes of a buffer lie, for code that will use the address. A capture then moves the buffer no more.
    #[inline]
    pub fn fix_place(&self, key: BufferKey, region: Region) -> Region {
        // A buffer that a capture may move was made after the count rose.
        if self.shared().open_captures.load(Ordering::Relaxed) == 0 {
            region
        } else {
            self.fix_in_captures(key, region)
        }
    }

    #[cold]
    fn fix_in_captures(&self, key: BufferKey, region: Region) -> Region {
        let Ok(mut locked) = self.shared().lock() else { return region };
        locked.captures.iter_mut().fold(region, |region, capture| {
            let placed = capture.temporaries.fix(key, region);
            if capture.thread == this_thread() { placed } else { region }
        })
    }

    /// Begins a run of a step scope, or gives the scope back if this one must be eager.
    pub fn open_step(&self, scope: Box<Scope>) -> Option<Box<Scope>> {
        let Ok(mut locked) = self.shared().lock() else { return Some(scope) };
        gather::open(&mut locked, scope)
    }

    /// Ends the run. In a forked child the scope is lost.
    pub fn close_step(&self, slot: Slot) -> Option<Box<Scope>> {
        let mut locked = self.shared().lock().ok()?;
        let scope = gather::close(&mut locked, slot);
        settle::finish_call(&mut locked);
        Some(scope)
    }

    pub fn release_step(&self, scope: &Scope) {
        self.on_drop(|locked| gather::release(locked, scope));
    }
}
