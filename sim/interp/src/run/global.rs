//! A launch's copies of the pages of global memory that it touches, and each worker's marks on them.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::words::Words;
use crate::{Extent, Memory, Touch};

const PAGE: u64 = 16 << 10;
const RECENT: usize = 64;
pub(super) const TOUCHES: [Touch; 5] = [Touch::Read, Touch::Write, Touch::Update, Touch::Post, Touch::Poll];

/// The part of one allocation that lies in one page.
pub(super) struct Chunk {
    pub bytes: Range<u64>,
    pub extent: Extent,
    /// The address of the first word, and of the first mark.
    pub base: u64,
    pub words: Words,
}

struct Pages<'a> {
    memory: &'a mut dyn Memory,
    chunks: FxHashMap<u64, SmallVec<[Arc<Chunk>; 1]>>,
    buffer: Vec<u8>,
}

pub(super) struct Device<'a> {
    pages: Mutex<Pages<'a>>,
    pub is_contended: bool,
}

impl<'a> Device<'a> {
    pub fn new(memory: &'a mut dyn Memory, is_contended: bool) -> Self {
        Self {
            pages: Mutex::new(Pages { memory, chunks: FxHashMap::default(), buffer: Vec::new() }),
            is_contended,
        }
    }

    fn chunk(&self, address: u64) -> Option<Arc<Chunk>> {
        let Pages { memory, chunks, buffer } =
            &mut *self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        let (page, chunks) = (address / PAGE * PAGE, chunks.entry(address / PAGE).or_default());
        if let Some(chunk) = chunks.iter().find(|chunk| chunk.bytes.contains(&address)) {
            return Some(chunk.clone());
        }
        let extent = memory.find(address).filter(|extent| extent.bytes.contains(&address))?;
        let bytes = extent.bytes.start.max(page)..extent.bytes.end.min(page.saturating_add(PAGE));
        let base = bytes.start / 64 * 64;
        buffer.resize((bytes.end - base) as usize, 0);
        memory.read(bytes.start, &mut buffer[(bytes.start - base) as usize..]);
        chunks.push(Arc::new(Chunk { bytes, extent, base, words: Words::of(buffer) }));
        chunks.last().cloned()
    }
}

/// For one kind of access to a chunk: a bit for each byte, and the first step to set one.
#[derive(Default)]
pub(super) struct Marks {
    pub bits: Vec<u64>,
    pub step: usize,
}

impl Marks {
    #[inline(always)]
    fn bits(&mut self, words: usize, step: usize) -> &mut [u64] {
        if self.bits.is_empty() {
            *self = Self { bits: vec![0; words], step };
        }
        &mut self.bits
    }
}

pub(super) struct View {
    pub chunk: Arc<Chunk>,
    /// In the order of [`TOUCHES`].
    pub marks: [Marks; 5],
    /// The bytes that this worker has stored to, once there are any.
    stored: Vec<u64>,
}

impl View {
    /// Marks `len` bytes at each address. They must lie within one word of marks, as an aligned access does.
    ///
    /// Bytes that this worker has stored to are not marked as read too. If it posted them, a plain load counts as a plain
    /// store, which races with the same accesses.
    #[inline(always)]
    pub fn mark(&mut self, touch: Touch, addresses: impl Iterator<Item = u64>, len: u64, step: usize) {
        let (words, base, ones) =
            (self.chunk.words.len().div_ceil(64), self.chunk.base, u64::MAX >> (64 - len));
        let places = addresses.map(|address| (((address - base) / 64) as usize, ones << (address % 64)));
        let [read, write, _, post, _] = &mut self.marks;
        if touch == Touch::Read && !post.bits.is_empty() {
            let (read, write) = (read.bits(words, step), write.bits(words, step));
            return places.for_each(|(at, mask)| {
                (read[at], write[at]) = (read[at] | mask & !self.stored[at], write[at] | mask & post.bits[at])
            });
        }
        let bits = self.marks[touch as usize].bits(words, step);
        if matches!(touch, Touch::Write | Touch::Post) {
            self.stored.resize(words, 0);
            places.for_each(|(at, mask)| {
                (bits[at], self.stored[at]) = (bits[at] | mask, self.stored[at] | mask)
            });
        } else if self.stored.is_empty() {
            places.for_each(|(at, mask)| bits[at] |= mask);
        } else {
            places.for_each(|(at, mask)| bits[at] |= mask & !self.stored[at]);
        }
    }
}

/// Global memory as one worker sees it.
pub(super) struct Global<'a, 'm> {
    pub device: &'a Device<'m>,
    views: Vec<View>,
    by_page: FxHashMap<u64, SmallVec<[usize; 2]>>,
    /// For each hash of a page's number, the view that was last used.
    recent: [usize; RECENT],
}

impl<'a, 'm> Global<'a, 'm> {
    pub fn new(device: &'a Device<'m>) -> Self {
        Self { device, views: Vec::new(), by_page: FxHashMap::default(), recent: [0; RECENT] }
    }

    #[inline(always)]
    pub fn view(&mut self, address: u64) -> Option<&mut View> {
        let slot = ((address / PAGE).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT.ilog2())) as usize;
        if self.views.get(self.recent[slot]).is_none_or(|view| !view.chunk.bytes.contains(&address)) {
            self.recent[slot] = self.find(address)?;
        }
        self.views.get_mut(self.recent[slot])
    }

    fn find(&mut self, address: u64) -> Option<usize> {
        let known = self.by_page.entry(address / PAGE).or_default();
        if let Some(&index) = known.iter().find(|&&index| self.views[index].chunk.bytes.contains(&address)) {
            return Some(index);
        }
        self.views.push(View {
            chunk: self.device.chunk(address)?,
            marks: Default::default(),
            stored: Vec::new(),
        });
        known.push(self.views.len() - 1);
        known.last().copied()
    }

    pub fn into_views(self) -> Vec<View> {
        self.views
    }
}
