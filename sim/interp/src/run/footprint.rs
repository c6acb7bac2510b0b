//! Ends a launch: stores what it wrote, and turns its marks into strided ranges.

use std::ops::Range;

use super::global::{Marks, TOUCHES, View};
use crate::{Access, Memory, Place, Touch};

/// Calls `visit` with each run of set bits.
fn runs(bits: &[u64], base: u64, mut visit: impl FnMut(Range<u64>)) {
    let (mut start, mut before) = (0, 0);
    for (index, &word) in (0u64..).zip(bits.iter().chain(&[0])) {
        let mut edges = word ^ (word << 1 | before >> 63);
        while edges != 0 {
            let (bit, at) = (edges.trailing_zeros(), base + 64 * index + u64::from(edges.trailing_zeros()));
            if word >> bit & 1 == 1 {
                start = at
            } else {
                visit(start..at)
            }
            edges &= edges - 1;
        }
        before = word;
    }
}

fn include(all: &mut Vec<u64>, bits: &[u64]) {
    all.resize(all.len().max(bits.len()), 0);
    all.iter_mut().zip(bits).for_each(|(all, bits)| *all |= bits);
}

/// Folds rising ranges of one kind into accesses.
struct Folder<'a> {
    touch: Touch,
    accesses: Vec<Access>,
    /// The last range, which the next chunk may continue.
    open: Option<(Range<u64>, &'a Place)>,
    /// The allocation of that one, and of the last access.
    extents: [Option<u64>; 2],
}

impl<'a> Folder<'a> {
    fn add(&mut self, bytes: Range<u64>, extent: u64, place: &'a Place) {
        match &mut self.open {
            Some((open, _)) if open.end == bytes.start && self.extents[0] == Some(extent) => {
                open.end = bytes.end
            }
            _ => {
                self.close();
                (self.open, self.extents[0]) = (Some((bytes, place)), Some(extent));
            }
        }
    }

    fn close(&mut self) {
        let Some((bytes, place)) = self.open.take() else { return };
        let is_alike = |last: &&mut Access| last.first.end - last.first.start == bytes.end - bytes.start;
        match self.accesses.last_mut().filter(is_alike).filter(|_| self.extents[0] == self.extents[1]) {
            Some(last) if last.count == 1 => (last.stride, last.count) = (bytes.start - last.first.start, 2),
            Some(last) if last.first.start + last.count * last.stride == bytes.start => last.count += 1,
            _ => self.accesses.push(Access {
                touch: self.touch,
                first: bytes,
                stride: 0,
                count: 1,
                place: place.clone(),
            }),
        }
        self.extents[1] = self.extents[0];
    }
}

/// Whether one worker wrote bytes that another touched. The views are in the order of their chunks.
pub(super) fn clash(views: &[View]) -> bool {
    let of_one_chunk = views.chunk_by(|a, b| a.chunk.bytes == b.chunk.bytes);
    of_one_chunk.filter(|views| views.len() > 1).any(|views| {
        let (mut touched, mut written) = (Vec::new(), Vec::new());
        views.iter().any(|view| {
            let marks = || TOUCHES.into_iter().zip(&view.marks);
            let meets = |(touch, marks): (Touch, &Marks)| {
                let others: &[u64] = if touch.writes() { &touched } else { &written };
                marks.bits.iter().zip(others).any(|(own, others)| own & others != 0)
            };
            let clashes = marks().any(meets);
            marks().for_each(|(_, marks)| include(&mut touched, &marks.bits));
            marks()
                .filter(|(touch, _)| touch.writes())
                .for_each(|(_, marks)| include(&mut written, &marks.bits));
            clashes
        })
    })
}

/// The views are in the order of their chunks.
pub(super) fn commit(views: &[View], memory: &mut dyn Memory, places: &[Place]) -> Vec<Access> {
    let mut folders =
        TOUCHES.map(|touch| Folder { touch, accesses: Vec::new(), open: None, extents: [None; 2] });
    let (mut bits, mut written, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
    for views in views.chunk_by(|a, b| a.chunk.bytes == b.chunk.bytes) {
        let chunk = &views[0].chunk;
        written.clear();
        for folder in &mut folders {
            let marks = views
                .iter()
                .map(|view| &view.marks[folder.touch as usize])
                .filter(|marks| !marks.bits.is_empty());
            bits.clear();
            let Some(step) =
                marks.inspect(|marks| include(&mut bits, &marks.bits)).map(|marks| marks.step).min()
            else {
                continue;
            };
            runs(&bits, chunk.base, |bytes| folder.add(bytes, chunk.extent.bytes.start, &places[step]));
            if folder.touch.writes() {
                include(&mut written, &bits);
            }
        }
        if !written.is_empty() {
            chunk.words.to_bytes(&mut buffer);
            let mut store = |Range { start, end }| {
                memory.write(start, &buffer[(start - chunk.base) as usize..(end - chunk.base) as usize])
            };
            if chunk.extent.is_shared {
                runs(&written, chunk.base, store)
            } else {
                store(chunk.bytes.clone())
            }
        }
    }
    folders.iter_mut().for_each(Folder::close);
    folders.into_iter().flat_map(|folder| folder.accesses).collect()
}
