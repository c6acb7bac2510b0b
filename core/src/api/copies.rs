//! Any number of copies among buffers and host buffers, as one operation.

use bytemuck::Pod;

use self::sealed::Key;
use super::draft::Draft;
use super::op::check_lengths;
use crate::backend::{Piece, Use};
use crate::runtime::{Repeatable, Task};
use crate::{Buffer, Completion, Error, HostBuffer, Op, Result, Stream};

mod sealed {
    /// Other crates cannot make one, and so cannot get a `Buffer` that lies on the host.
    #[derive(Debug)]
    pub struct Key(pub(super) ());

    pub trait CopySide<T> {
        #[doc(hidden)]
        fn elements(&self, key: Key) -> &crate::Buffer<T>;
    }
}

/// One side of a copy: a [`Buffer`] or a [`HostBuffer`], or a reference to one. This trait is sealed.
pub trait CopySide<T>: sealed::CopySide<T> {}

impl<T, S: sealed::CopySide<T>> CopySide<T> for S {}

impl<T> sealed::CopySide<T> for Buffer<T> {
    fn elements(&self, _: Key) -> &Buffer<T> {
        self
    }
}

impl<T> sealed::CopySide<T> for HostBuffer<T> {
    fn elements(&self, _: Key) -> &Buffer<T> {
        &self.0
    }
}

impl<T, S: sealed::CopySide<T>> sealed::CopySide<T> for &S {
    fn elements(&self, key: Key) -> &Buffer<T> {
        (**self).elements(key)
    }
}

impl Draft<'_> {
    /// Adds the two uses of a copy, unless it is empty. A copy that continues the one before joins it.
    fn add_copy<T>(&mut self, first: usize, from: &Buffer<T>, to: &Buffer<T>) -> Result<()> {
        check_lengths(from.len(), to.len())?;
        let (from, to) = (from.read(), to.overwrite());
        self.add_from_any_device(&from)?;
        self.add_from_any_device(&to)?;
        match [from, to].map(|side| side.buffer.region.on_host().is_some()) {
            [true, true] => {
                Err(Error::invalid("a copy between two host buffers needs no stream; use `with`"))
            }
            [true, false] => self.check_device(&to),
            [false, true] => self.check_device(&from),
            [false, false] => self.check_either_device(&from, &to),
        }?;
        let continues =
            |earlier: &Use, later: &Use| earlier.buffer == later.buffer && earlier.range().end == later.start;
        if let [.., last_from, last_to, from, to] = &mut self.uses[first..]
            && continues(last_from, from)
            && continues(last_to, to)
        {
            last_from.region.len += from.region.len;
            last_to.region.len += to.region.len;
            self.uses.truncate(self.uses.len() - 2);
        }
        Ok(())
    }
}

fn check_independent(uses: &[Use]) -> Result<()> {
    let mut sorted: Vec<_> = uses.iter().collect();
    sorted.sort_unstable_by_key(|used| (used.buffer, used.start));
    for of_one_buffer in sorted.chunk_by(|a, b| a.buffer == b.buffer) {
        let (mut used_to, mut written_to) = (0, 0);
        for used in of_one_buffer {
            if used.start < if used.mode.writes() { used_to } else { written_to } {
                return Err(Error::invalid("a target of the copies overlaps another target, or a source"));
            }
            used_to = used.range().end.max(used_to);
            written_to = if used.mode.writes() { used.range().end } else { written_to };
        }
    }
    Ok(())
}

impl Op<'_> {
    /// As [`Stream::copy_many`].
    pub fn copy_many<T: Pod>(
        self,
        pairs: impl IntoIterator<Item = (impl CopySide<T>, impl CopySide<T>)>,
    ) -> Result<Completion> {
        // Kept until the end, since a pair may hold the last handle to its buffer.
        let pairs: Vec<_> = pairs.into_iter().collect();
        self.finish(|draft| {
            let first = draft.uses.len();
            pairs.iter().try_for_each(|(from, to)| {
                draft.add_copy(first, from.elements(Key(())), to.elements(Key(())))
            })?;
            check_independent(&draft.uses[first..])?;
            let pieces: Vec<_> = draft.uses[first..]
                .chunks(2)
                .map(|pair| Piece::between(pair[0].region, pair[1].region))
                .collect();
            draft.submit(&mut if pieces.is_empty() {
                Task::Nothing
            } else {
                Task::Plain(Repeatable::Copies(pieces))
            })
        })
    }
}

impl Stream {
    /// Copies the first of each pair to the second, which has the same length. One of the two may be on the host.
    ///
    /// However many there are, they are one operation: with at most one wait for each other stream, at most one
    /// event, and one result. No target may overlap a source or another target.
    #[track_caller]
    pub fn copy_many<T: Pod>(
        &self,
        pairs: impl IntoIterator<Item = (impl CopySide<T>, impl CopySide<T>)>,
    ) -> Result<Completion> {
        self.op("copies").copy_many(pairs)
    }

    /// Copies a host buffer to a buffer of the same length.
    #[track_caller]
    pub fn upload_from<T: Pod>(&self, from: &HostBuffer<T>, to: &Buffer<T>) -> Result<Completion> {
        self.op("upload").copy_many([(from, to)])
    }

    /// Copies a buffer to a host buffer of the same length. [`HostBuffer::with`] waits for the result.
    #[track_caller]
    pub fn download_to<T: Pod>(&self, from: &Buffer<T>, to: &HostBuffer<T>) -> Result<Completion> {
        self.op("download").copy_many([(from, to)])
    }
}
