//! What a launch says that it touches, to hold its kernel to.

use std::ops::Range;

use tidelock::Name;
use tidelock::backend::{Argument, Mode, Region};

use super::Sim;
use crate::driver::Span;
use crate::driver::call::Call;

pub(super) const READS: &[Mode] = &[Mode::Read, Mode::Write];
pub(super) const WRITES: &[Mode] = &[Mode::Write, Mode::Overwrite];

/// An argument that is a buffer, and is not empty.
#[derive(Clone)]
pub(super) struct Buffer {
    pub span: Span,
    /// The length of the allocation that it is in.
    pub whole: usize,
    pub mode: Mode,
    name: Option<Name>,
}

pub(super) struct Declared {
    pub arguments: Vec<Option<Buffer>>,
    pub uses: Vec<(Span, Mode)>,
}

/// How a kernel has broken its launch's word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Breach {
    Read,
    Write,
    Unwritten,
}

pub(super) fn overlap(a: Span, b: Span) -> bool {
    a.memory == b.memory && a.start < b.end && b.start < a.end
}

/// Sorts ranges, and joins those that meet.
pub(super) fn joined(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
        .dedup_by(|next, last| (next.start <= last.end).then(|| last.end = last.end.max(next.end)).is_some());
    ranges
}

/// The parts of `range` that are in none of some [`joined`] ranges.
pub(super) fn outside(range: Range<usize>, ranges: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    let later = &ranges[ranges.partition_point(|other| other.end <= range.start)..];
    let inside = later.iter().cloned().take_while(move |other| other.start < range.end);
    let gaps = inside.chain(std::iter::once(range.end..range.end));
    gaps.scan(range.start, |at, other| Some(std::mem::replace(at, other.end)..other.start))
        .filter(|gap| gap.start < gap.end)
}

impl Declared {
    pub fn new(
        sim: &Sim,
        call: &Call<'_>,
        arguments: &[Argument<'_>],
        uses: impl Iterator<Item = (Region, Mode)>,
    ) -> Self {
        let buffer = |argument: &Argument<'_>| {
            let Argument::Buffer(region @ Region { len: 1.., .. }, mode) = *argument else { return None };
            let span = sim.span(region);
            let memory = call.allocations.entry(span.memory).ok();
            let name = memory.and_then(|memory| call.witness.views.text(memory.name, span.start as u64));
            Some(Buffer {
                span,
                whole: memory.map_or(0, |memory| memory.object.len),
                mode,
                name: name.cloned(),
            })
        };
        Self {
            arguments: arguments.iter().map(buffer).collect(),
            uses: uses.map(|(region, mode)| (sim.span(region), mode)).collect(),
        }
    }

    /// The bytes that are declared in one of `modes`, by the uses that count.
    pub fn bytes(&self, modes: &[Mode], counts: impl Fn(Span) -> bool) -> Vec<Range<usize>> {
        let uses = self.uses.iter().filter(|(span, mode)| modes.contains(mode) && counts(*span));
        joined(uses.map(|(span, _)| span.start..span.end).collect())
    }

    pub fn buffers(&self) -> impl Iterator<Item = (usize, &Buffer)> {
        self.arguments.iter().enumerate().filter_map(|(index, buffer)| Some((index, buffer.as_ref()?)))
    }

    /// Says what the kernel did to some bytes of the allocation that argument `index` is in. They may lie outside it.
    pub fn words(
        &self,
        breach: Breach,
        index: usize,
        parameter: Option<&str>,
        bytes: Range<isize>,
    ) -> String {
        let Some(Buffer { span, mode, name, .. }) = &self.arguments[index] else { return String::new() };
        let (from, to) = (bytes.start - span.start as isize, bytes.end - span.start as isize);
        let names = [name.as_deref().map(|name| ("buffer", name)), parameter.map(|name| ("parameter", name))];
        let names: Vec<_> =
            names.iter().flatten().map(|(noun, name)| format!("{noun} `{}`", name.escape_debug())).collect();
        let names = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
        let what = format!("bytes {from}..{to} of argument {index}{names}");
        let (verb, len) = (if breach == Breach::Write { "writes" } else { "reads" }, span.end - span.start);
        let first = Span { start: bytes.start as usize, end: (bytes.start + 1) as usize, ..*span };
        let is_declared = self.uses.iter().any(|used| overlap(used.0, first));
        match breach {
            Breach::Unwritten => format!("leaves {what} unwritten, though the launch says `overwrite`"),
            _ if from < 0 || from >= len as isize => format!("{verb} {what}, which has {len} bytes"),
            Breach::Write if *mode == Mode::Read => format!("writes {what}, though the launch says `read`"),
            Breach::Read if is_declared => {
                format!("reads {what} before writing them, though the launch says `overwrite`")
            }
            _ => format!("{verb} {what}, which the launch's `only` leaves out"),
        }
    }
}
