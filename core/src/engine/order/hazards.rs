//! Finds the earlier operations that an access to one buffer must follow.
//!
//! Whole-buffer accesses and partial ones are kept in two layers, so a whole-buffer access never walks
//! the intervals. A point may be reported although a later one already follows it; the clocks drop those.

use std::ops::Range;

use super::clock::{Clock, Frontier, Point};
use crate::engine::spans::Spans;
use crate::sync::rarely;

/// Finished intervals are dropped when there are this many, or twice as many as the last time.
const FIRST_SWEEP: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hazard {
    ReadAfterWrite,
    WriteAfterRead,
    WriteAfterWrite,
}

/// One access, as the hazards see it.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    pub by: Point,
    pub writes: bool,
    /// More than one device uses the buffer. A writer whose device is lost ends without having followed the
    /// earlier uses, and those on other devices go on, so they must be remembered beside it.
    pub remote: bool,
}

/// The last write of some bytes, and the last read on each stream since.
#[derive(Clone, Debug, Default)]
struct Uses {
    write: Point,
    reads: Frontier,
}

impl Uses {
    #[inline(always)]
    fn conflicts(&self, writes: bool, follow: &mut impl FnMut(Point, Hazard)) {
        if writes {
            follow(self.write, Hazard::WriteAfterWrite);
            self.reads.visit(
                #[inline(always)]
                |read| follow(read, Hazard::WriteAfterRead),
            );
        } else {
            follow(self.write, Hazard::ReadAfterWrite);
        }
    }

    #[inline(always)]
    fn note(&mut self, touch: Touch) {
        if !touch.writes {
            return self.reads.add(touch.by);
        }
        if touch.remote {
            rarely();
            self.reads.add(self.write);
        } else {
            self.reads.clear();
        }
        self.write = touch.by;
    }
}

/// The partial accesses since the last write of the whole buffer.
#[derive(Debug, Default)]
struct Parts {
    spans: Spans<Uses>,
    writes: Frontier,
    reads: Frontier,
    sweep_at: usize,
}

impl Parts {
    /// What an access to the whole buffer must follow.
    fn conflicts(&self, writes: bool, follow: &mut impl FnMut(Point, Hazard)) {
        let hazard = if writes { Hazard::WriteAfterWrite } else { Hazard::ReadAfterWrite };
        self.writes.visit(|write| follow(write, hazard));
        if writes {
            self.reads.visit(|read| follow(read, Hazard::WriteAfterRead));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Hazards {
    whole: Uses,
    parts: Option<Box<Parts>>,
}

impl Hazards {
    #[inline(always)]
    pub fn has_parts(&self) -> bool {
        self.parts.is_some()
    }

    /// As `touch_whole`, where there are no parts. It may leave out what `known` covers.
    #[inline(always)]
    pub fn touch_undivided(&mut self, touch: Touch, known: &Clock, mut follow: impl FnMut(Point, Hazard)) {
        follow(self.whole.write, if touch.writes { Hazard::WriteAfterWrite } else { Hazard::ReadAfterWrite });
        if touch.writes {
            self.whole.reads.visit_beyond(
                known,
                #[inline(always)]
                |read| follow(read, Hazard::WriteAfterRead),
            );
        }
        self.whole.note(touch);
    }

    pub fn touch_whole(&mut self, touch: Touch, follow: &mut impl FnMut(Point, Hazard)) {
        self.whole.conflicts(touch.writes, follow);
        self.parts.iter().for_each(|parts| parts.conflicts(touch.writes, follow));
        if touch.writes && !touch.remote {
            self.parts = None;
        }
        self.whole.note(touch);
    }

    pub fn touch_part(
        &mut self,
        range: Range<usize>,
        touch: Touch,
        finished: &Clock,
        follow: &mut impl FnMut(Point, Hazard),
    ) {
        self.whole.conflicts(touch.writes, follow);
        let parts = self.parts.get_or_insert_default();
        if touch.writes { &mut parts.writes } else { &mut parts.reads }.add(touch.by);
        let mut visit = |uses: &mut Uses| {
            uses.conflicts(touch.writes, follow);
            uses.note(touch);
        };
        if let Some(uses) = parts.spans.exact(&range) {
            return visit(uses);
        }
        parts.spans.cover(range.clone(), visit);
        if touch.writes && !touch.remote {
            parts.spans.set(range, Uses { write: touch.by, reads: Frontier::default() });
        }
        if parts.spans.len() >= parts.sweep_at.max(FIRST_SWEEP) {
            parts.spans.retain(|uses| {
                uses.reads.forget(finished);
                !(uses.reads.is_empty() && finished.covers(uses.write))
            });
            parts.sweep_at = 2 * parts.spans.len();
        }
    }

    /// Reports what an access to a part, or to all, must follow, and leaves no trace of it.
    pub fn peek(&self, part: Option<Range<usize>>, writes: bool, follow: &mut impl FnMut(Point, Hazard)) {
        self.whole.conflicts(writes, follow);
        match (&self.parts, part) {
            (Some(parts), Some(range)) => {
                parts.spans.overlapping(range).for_each(|(_, uses)| uses.conflicts(writes, follow))
            }
            (Some(parts), None) => parts.conflicts(writes, follow),
            (None, _) => {}
        }
    }

    /// Whether anything has written the buffer since the write at `point`, or at all if that is the default.
    pub fn is_written_since(&self, point: Point) -> bool {
        self.whole.write != point || self.parts.as_ref().is_some_and(|parts| !parts.writes.is_empty())
    }

    /// Makes reads of the whole buffer go on following its last write, whatever is written after it.
    pub fn keep_last_write(&mut self) {
        self.parts.get_or_insert_default().writes.add(self.whole.write);
    }

    /// Notes a use that follows nothing here, so that the buffer outlives it.
    pub fn keep_alive_for(&mut self, point: Point) {
        self.whole.reads.add(point);
    }

    /// Adds the last use on every stream to `last`.
    #[inline(always)]
    pub fn last_uses(&self, last: &mut Frontier) {
        last.join(&self.whole.reads);
        last.add(self.whole.write);
        if let Some(parts) = &self.parts {
            last.join(&parts.writes);
            last.join(&parts.reads);
        }
    }

    pub fn intervals(&self) -> usize {
        self.parts.as_ref().map_or(0, |parts| parts.spans.len())
    }
}
