//! Builds operations, and refuses those that make no sense before the engine sees them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use bytemuck::Pod;
use smallvec::SmallVec;

use super::args::ArgKind;
use super::buffer::out_of_bounds;
use super::check_same_runtime;
use crate::backend::{Argument, RawKernel, RawMemory, Region};
use crate::engine::{Label, Repeatable, Task, Use};
use crate::runtime::{BorrowedLaunch, Closure, Extra, Fate, Payload, Submission};
use crate::{
    Access, Arg, Args, Buffer, Completion, Context, Error, Grid, Kernel, Result, Signaller, Stream, Timeline,
};

const LONGEST_PATTERN: usize = 128;

/// An operation that is being described, from [`Stream::op`]. Nothing happens until one of the methods that
/// return a `Result` submits it.
#[must_use = "an operation does nothing until it is submitted"]
pub struct Op<'a> {
    pub(super) stream: &'a Stream,
    label: Label,
    // Not a `SmallVec`, which would stop a function that is given an `Op` from adding a shorter borrow to it.
    accesses: [Option<Access<'a>>; 4],
    more_accesses: Vec<Access<'a>>,
    extra: Option<Box<Extra>>,
    /// The first mistake, which is reported on submission.
    mistake: Option<Error>,
}

impl<'a> Op<'a> {
    pub(super) fn new(stream: &'a Stream, label: Label) -> Self {
        Self { stream, label, accesses: [None; 4], more_accesses: Vec::new(), extra: None, mistake: None }
    }

    /// Declares an access, such as one narrowed with [`Access::only`].
    pub fn access(mut self, access: Access<'a>) -> Self {
        match self.accesses.iter_mut().find(|place| place.is_none()) {
            Some(place) => *place = Some(access),
            None => self.more_accesses.push(access),
        }
        self
    }

    fn accesses(&self) -> impl Iterator<Item = &Access<'a>> {
        self.accesses.iter().flatten().chain(&self.more_accesses)
    }

    /// Declares that it [reads](Buffer::read) a buffer.
    pub fn read<T>(self, buffer: &'a Buffer<T>) -> Self {
        self.access(buffer.read())
    }

    /// Declares that it may read and [write](Buffer::write) a buffer.
    pub fn write<T>(self, buffer: &'a Buffer<T>) -> Self {
        self.access(buffer.write())
    }

    /// Declares that it [overwrites](Buffer::overwrite) all of a buffer.
    pub fn overwrite<T>(self, buffer: &'a Buffer<T>) -> Self {
        self.access(buffer.overwrite())
    }

    fn order(mut self, same_runtime: Result<()>, add: impl FnOnce(&mut Extra)) -> Self {
        match same_runtime {
            Ok(()) => add(self.extra.get_or_insert_default()),
            Err(error) => self.mistake = self.mistake.or(Some(error)),
        }
        self
    }

    /// Runs after another operation, and fails if that does.
    pub fn after(self, earlier: &Completion) -> Self {
        let same = check_same_runtime(self.stream.core(), &earlier.core, "completion");
        let receipt = &earlier.receipt;
        self.order(same, |extra| match receipt.fate {
            Fate::Captured(id) => extra.captured.push((id, receipt.point)),
            _ => extra.order.after.push((receipt.point, receipt.outcome().cloned())),
        })
    }

    /// Runs once a timeline reaches `value`, and fails if it never can. The signal may be submitted later:
    /// until it is issued, this operation and all that follows it stay on the host.
    pub fn wait(self, timeline: &'a Timeline, value: u64) -> Self {
        let same = check_same_runtime(self.stream.core(), &timeline.0.core, "timeline");
        self.order(same, |extra| extra.order.waits.push((timeline.0.key, value)))
    }

    /// Raises a timeline to `value` when it finishes, or fails the timeline if it fails. It follows the lower
    /// signals that were submitted before it.
    pub fn signal(self, signaller: &'a Signaller, value: u64) -> Self {
        let timeline = &signaller.timeline().0;
        let same = check_same_runtime(self.stream.core(), &timeline.core, "signaller");
        self.order(same, |extra| extra.order.signals.push((timeline.key, value)))
    }

    /// Says that it may block its stream until something else happens, as a collective does until its peers
    /// start. Nothing that needs only earlier work is then made to wait for it.
    pub fn may_block(mut self) -> Self {
        self.label.may_block = true;
        self
    }

    /// How long it takes on the simulator. Real devices ignore this.
    pub fn takes(mut self, time: Duration) -> Self {
        self.label.takes = Some(time);
        self
    }

    /// Checks what has been declared, and passes it on.
    pub(super) fn finish<T>(mut self, then: impl FnOnce(&mut Draft<'_>) -> Result<T>) -> Result<T> {
        self.mistake.take().map_or(Ok(()), Err)?;
        let extra = self.extra.take();
        let mut draft = Draft::new(self.stream, &self.label);
        draft.extra = extra;
        self.accesses().try_for_each(|access| draft.add(access))?;
        then(&mut draft)
    }

    /// Submits it with no work of its own. This orders the stream, and also declares work that was put on the
    /// stream outside tidelock, such as on an adopted stream.
    pub fn submit(self) -> Result<Completion> {
        self.finish(|draft| draft.submit(&mut Task::Nothing))
    }

    /// As [`Stream::launch`].
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`]. The kernel may also touch what this operation has declared.
    #[allow(unsafe_code)]
    pub unsafe fn launch(self, kernel: &Kernel, grid: Grid, args: impl Args) -> Result<Completion> {
        self.finish(|draft| args.with_args(|args| draft.launch(kernel, grid, args)))
    }

    /// As [`Stream::copy`].
    pub fn copy<T: Pod>(self, from: &Buffer<T>, to: &Buffer<T>) -> Result<Completion> {
        check_lengths(from.len(), to.len())?;
        self.finish(|draft| draft.copy(&from.read(), &to.overwrite()))
    }

    /// As [`Stream::fill`].
    pub fn fill<T: Pod>(self, to: &Buffer<T>, value: T) -> Result<Completion> {
        self.finish(|draft| draft.fill(&to.overwrite(), bytemuck::bytes_of(&value)))
    }

    /// Calls `work` on this thread, to put any library's work on the raw stream. The waits go before it.
    ///
    /// This blocks until all that the operation follows has been issued, but not until it has finished. `work`
    /// is not called if the operation inherits a failure; its error or panic becomes the operation's.
    pub fn run(self, work: impl FnOnce(&Context<'_>) -> Result<()>) -> Result<Completion> {
        let views: SmallVec<[_; 8]> = self.accesses().map(Access::view).collect();
        self.finish(|draft| draft.submit(&mut Closure::new(&views, work)))
    }

    /// As [`run`](Self::run), but returns at once. `work` is called when its turn comes, on one of the
    /// runtime's own threads, or in a simulation on the thread that makes it ready.
    pub fn defer(self, work: impl FnOnce(&Context<'_>) -> Result<()> + Send + 'static) -> Result<Completion> {
        let views = self.accesses().map(Access::view).collect();
        self.finish(|draft| draft.submit(&mut Task::Defer(Some(Box::new(work)), views)))
    }
}

impl fmt::Debug for Op<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Op").field("name", &self.label.name).finish_non_exhaustive()
    }
}

pub(super) fn check_lengths(from: usize, to: usize) -> Result<()> {
    if from == to {
        Ok(())
    } else {
        Err(Error::invalid(format!("cannot copy {from} elements to {to}: the lengths differ")))
    }
}

/// The most arguments that a launch takes without a list that can grow.
const FEW: usize = 16;

/// Launches on a stream. The usual case is checked here, inlined, and all else is left to a `Draft`.
#[inline(always)]
pub(super) fn launch(
    stream: &Stream,
    label: &Label,
    kernel: &Kernel,
    grid: Grid,
    args: impl Args,
) -> Result<Completion> {
    let (mut uses, mut arguments) = (ArrayVec::<Use, FEW>::new(), ArrayVec::<Argument<'_>, FEW>::new());
    let mut usual = !grid.is_empty();
    args.visit(
        #[inline(always)]
        |arg| {
            let argument = match arg.0 {
                ArgKind::Scalar(bytes) => Argument::Scalar(bytes),
                ArgKind::Buffer(access) => {
                    let used = access.view();
                    usual &= access.only.is_none()
                        && access.bytes > 0
                        && Arc::ptr_eq(stream.core(), &access.buffer.core)
                        && used.region.memory.device() == stream.device()
                        && used.region.offset & (stream.0.argument_alignment - 1) == 0;
                    usual &= uses.try_push(used).is_ok();
                    Argument::Buffer(used.region, used.mode)
                }
            };
            usual &= arguments.try_push(argument).is_ok();
        },
    );
    if !usual {
        return args.with_args(|args| Draft::new(stream, label).launch(kernel, grid, args));
    }

    submit_launch(stream, label, &uses, None, kernel, &grid, &arguments)
}

fn submit_launch(
    stream: &Stream,
    label: &Label,
    uses: &[Use],
    extra: Option<Box<Extra>>,
    kernel: &Kernel,
    grid: &Grid,
    args: &[Argument<'_>],
) -> Result<Completion> {
    let op = Submission { slot: stream.0.slot, label, uses, extra };
    submit(stream, op, &mut BorrowedLaunch { kernel, loaded: RawKernel::new(stream.device(), 0), grid, args })
}

#[inline(always)]
fn submit(stream: &Stream, op: Submission<'_>, payload: &mut impl Payload) -> Result<Completion> {
    let core = stream.core();
    let mut locked = core.lock()?;
    let receipt = locked.submit(op, payload);
    locked.settle();
    locked.unlock();
    Ok(Completion { receipt: receipt?, core: core.clone() })
}

/// An operation whose accesses have been checked.
pub(super) struct Draft<'a> {
    pub stream: &'a Stream,
    label: &'a Label,
    pub uses: SmallVec<[Use; 16]>,
    extra: Option<Box<Extra>>,
}

impl<'a> Draft<'a> {
    #[inline]
    pub fn new(stream: &'a Stream, label: &'a Label) -> Self {
        Self { stream, label, uses: SmallVec::new(), extra: None }
    }

    #[inline]
    pub fn add(&mut self, access: &Access<'_>) -> Result<()> {
        self.add_from_any_device(access)?;
        self.check_device(access)
    }

    #[inline]
    fn check_device(&self, access: &Access<'_>) -> Result<()> {
        let device = access.buffer.region.memory.device();
        if device == self.stream.device() { Ok(()) } else { Err(self.wrong_device(device)) }
    }

    #[cold]
    fn wrong_device(&self, device: u32) -> Error {
        let (name, own) = (self.stream.name(), self.stream.device());
        Error::invalid(format!(
            "a buffer on device {device} cannot be used by stream `{name}` on device {own}; copy it first"
        ))
    }

    #[inline]
    fn add_from_any_device(&mut self, access: &Access<'_>) -> Result<()> {
        check_same_runtime(self.stream.core(), &access.buffer.core, "buffer")?;
        match access.only {
            None if access.bytes > 0 => self.uses.push(access.view()),
            None => {}
            Some(ranges) => self.add_ranges(access, ranges)?,
        }
        Ok(())
    }

    fn add_ranges(&mut self, access: &Access<'_>, ranges: &[std::ops::Range<usize>]) -> Result<()> {
        let size = access.element_bytes;
        let len = access.bytes.checked_div(size).unwrap_or(usize::MAX);
        self.uses.reserve(ranges.len());
        for range in ranges {
            if range.start > range.end || range.end > len {
                return Err(out_of_bounds(range.start as u128, range.end as u128, len));
            }
            if range.len() * size > 0 {
                self.uses.push(access.part(range.start * size, range.len() * size));
            }
        }
        Ok(())
    }

    #[inline]
    fn submission(&mut self) -> Submission<'_> {
        Submission { slot: self.stream.0.slot, label: self.label, uses: &self.uses, extra: self.extra.take() }
    }

    pub fn submit(&mut self, payload: &mut impl Payload) -> Result<Completion> {
        submit(self.stream, self.submission(), payload)
    }

    pub fn launch(&mut self, kernel: &Kernel, grid: Grid, args: &[Arg<'_>]) -> Result<Completion> {
        let mut arguments = SmallVec::<[Argument<'_>; 16]>::new();
        let alignment = self.stream.0.argument_alignment;
        for (index, arg) in args.iter().enumerate() {
            arguments.push(match &arg.0 {
                ArgKind::Scalar(bytes) => Argument::Scalar(bytes),
                ArgKind::Buffer(access) => {
                    let before = self.uses.len();
                    self.add(access)?;
                    // Nothing would keep the memory of an argument with no declared bytes alive.
                    let null = Region::new(RawMemory::new(self.stream.device(), 0), 0, 0);
                    let region = if self.uses.len() == before { null } else { access.view().region };
                    if region.offset & (alignment - 1) != 0 {
                        return Err(misaligned(kernel, index, region.offset, alignment));
                    }
                    Argument::Buffer(region, access.mode)
                }
            });
        }
        if grid.is_empty() {
            return self.submit(&mut Task::Nothing);
        }
        submit_launch(self.stream, self.label, &self.uses, self.extra.take(), kernel, &grid, &arguments)
    }

    fn copy(&mut self, from: &Access<'_>, to: &Access<'_>) -> Result<Completion> {
        self.add_from_any_device(from)?;
        self.add_from_any_device(to)?;
        self.check_device(from).or_else(|_| self.check_device(to))?;
        let (from, to) = (from.view().region, to.view().region);
        if from.len == 0 {
            return self.submit(&mut Task::Nothing);
        }
        if from.memory == to.memory && from.offset.abs_diff(to.offset) < from.len {
            return Err(Error::invalid("the source and the target of the copy overlap"));
        }
        self.submit(&mut Task::Plain(Repeatable::Copy { from, to }))
    }

    fn fill(&mut self, to: &Access<'_>, value: &[u8]) -> Result<Completion> {
        self.add(to)?;
        if to.bytes == 0 {
            return self.submit(&mut Task::Nothing);
        }
        // Drivers fill fastest with a short pattern, and zero is the commonest.
        let repeats = |&period: &usize| {
            value.len().is_multiple_of(period) && value[period..] == value[..value.len() - period]
        };
        let period = (1..=value.len().min(LONGEST_PATTERN)).find(repeats).ok_or_else(|| {
            Error::invalid(format!(
                "a fill's value can have at most {LONGEST_PATTERN} bytes, and this has {}",
                value.len()
            ))
        })?;
        self.submit(&mut Task::Plain(Repeatable::Fill {
            to: to.view().region,
            pattern: value[..period].into(),
        }))
    }
}

#[cold]
fn misaligned(kernel: &Kernel, index: usize, offset: usize, alignment: usize) -> Error {
    Error::invalid(format!(
        "argument {index} of `{}` starts at byte {offset}, but this device needs a multiple of {alignment}; \
         pass the whole buffer with `only`, and the offset as a scalar",
        kernel.name()
    ))
}
