//! Checks an operation's accesses and work, so that the engine sees only those that make sense.

use std::sync::Arc;

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::args::ArgKind;
use super::buffer::out_of_bounds;
use super::check_same_runtime;
use crate::backend::{Argument, RawKernel, RawMemory, Region, Shape, USUAL_ARGUMENTS as FEW, Use};
use crate::name::Quoted;
use crate::runtime::{BorrowedLaunch, Extra, Fetched, Label, Payload, Repeatable, Submission, Task};
use crate::{Access, Arg, Args, Completion, Error, ErrorKind, Grid, Kernel, Result, Stream};

const LONGEST_PATTERN: usize = 128;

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
    let mut shapes = [Shape::default(); FEW];
    let mut usual = !grid.is_empty();
    args.visit(
        #[inline(always)]
        |arg| {
            let (argument, number) = match arg.0 {
                ArgKind::Scalar(bytes, number) => (Argument::Scalar(bytes), number),
                ArgKind::Buffer(access) => {
                    let used = access.view();
                    usual &= access.only.is_none()
                        && access.bytes > 0
                        && Arc::ptr_eq(stream.core(), &access.buffer.core)
                        && used.region.memory.device() == stream.device()
                        && used.region.offset & stream.0.unusual_offsets == 0;
                    usual &= uses.try_push(used).is_ok();
                    (Argument::Buffer(used.region, used.mode), access.number)
                }
            };
            shapes[arguments.len() % FEW] = Shape::of(&argument, number);
            usual &= arguments.try_push(argument).is_ok();
        },
    );
    if !usual {
        return args.with_args(|args| Draft::new(stream, label).launch(kernel, grid, args));
    }

    let loaded = RawKernel::new(stream.device(), 0);
    submit_launch(
        stream,
        label,
        &uses,
        None,
        &mut BorrowedLaunch { kernel, loaded, grid: &grid, args: &arguments, shapes: &shapes },
    )
}

// Not generic, so that the launch path is compiled once.
fn submit_launch(
    stream: &Stream,
    label: &Label,
    uses: &[Use],
    extra: Option<Box<Extra>>,
    launch: &mut BorrowedLaunch<'_>,
) -> Result<Completion> {
    let (core, op) = (stream.core(), Submission { slot: stream.0.slot, label, uses, extra });
    Ok(Completion { receipt: core.launch(op, launch)?, core: core.clone() })
}

/// An operation whose accesses have been checked.
pub(super) struct Draft<'a> {
    pub stream: &'a Stream,
    pub label: &'a Label,
    pub uses: SmallVec<[Use; 16]>,
    pub extra: Option<Box<Extra>>,
    /// Keeps the resident buffers among the uses on the device until the operation has been submitted.
    fetched: Option<Fetched>,
}

impl<'a> Draft<'a> {
    #[inline]
    pub fn new(stream: &'a Stream, label: &'a Label) -> Self {
        Self { stream, label, uses: SmallVec::new(), extra: None, fetched: None }
    }

    #[inline]
    pub fn add(&mut self, access: &Access<'_>) -> Result<()> {
        self.add_from_any_device(access)?;
        self.check_device(access)
    }

    #[inline]
    pub fn check_device(&self, access: &Access<'_>) -> Result<()> {
        let (region, device) = (access.buffer.region, access.buffer.region.memory.device());
        // A resident buffer's device is checked when it is fetched.
        if device == self.stream.device() || region.resident().is_some() {
            Ok(())
        } else {
            Err(self.wrong_device(device))
        }
    }

    /// One side of a copy may be on another device.
    pub fn check_either_device(&self, from: &Access<'_>, to: &Access<'_>) -> Result<()> {
        let region = from.buffer.region;
        if region.memory.device() == self.stream.device() || region.resident().is_some() {
            Ok(())
        } else {
            self.check_device(to)
        }
    }

    #[cold]
    fn wrong_device(&self, device: u32) -> Error {
        let (name, own) = (Quoted(self.stream.name()), self.stream.device());
        Error::invalid(format!(
            "a buffer on device {device} cannot be used by stream {name} on device {own}; copy it first"
        ))
    }

    #[inline]
    pub fn add_from_any_device(&mut self, access: &Access<'_>) -> Result<()> {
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

    /// The operation as the runtime takes it, with its resident buffers on the device.
    #[inline]
    pub fn submission(&mut self, args: &mut [Argument<'_>]) -> Result<Submission<'_>> {
        if self.uses.iter().any(|used| used.region.resident().is_some()) {
            self.fetch_residents(args)?;
        }
        Ok(Submission {
            slot: self.stream.0.slot,
            label: self.label,
            uses: &self.uses,
            extra: self.extra.take(),
        })
    }

    /// Brings the operation's resident buffers to the device, and points its uses and arguments at them there.
    #[cold]
    fn fetch_residents(&mut self, args: &mut [Argument<'_>]) -> Result<()> {
        let check_device =
            |device| if device == self.stream.device() { Ok(()) } else { Err(self.wrong_device(device)) };
        let fetched = self.stream.core().fetch_uses(&self.uses, check_device)?;
        for used in &mut self.uses {
            (used.buffer, used.region) = fetched.place(used.region).unwrap_or((used.buffer, used.region));
        }
        for arg in args {
            if let Argument::Buffer(region, _) = arg {
                *region = fetched.place(*region).map_or(*region, |(_, placed)| placed);
            }
        }
        self.fetched = Some(fetched);
        Ok(())
    }

    pub fn submit(&mut self, payload: &mut impl Payload) -> Result<Completion> {
        let core = self.stream.core();
        Ok(Completion { receipt: core.submit(self.submission(&mut [])?, payload)?, core: core.clone() })
    }

    pub fn launch(&mut self, kernel: &Kernel, grid: Grid, args: &[Arg<'_>]) -> Result<Completion> {
        let mut arguments = SmallVec::<[Argument<'_>; 16]>::new();
        let device = &self.stream.core().devices()[self.stream.device() as usize];
        let alignment = device.argument_alignment;
        for (index, arg) in args.iter().enumerate() {
            arguments.push(match &arg.0 {
                ArgKind::Scalar(bytes, _) => Argument::Scalar(bytes),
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
        if device.whole_objects {
            check_slices(kernel, &arguments)?;
        }
        let number = |arg: &Arg<'_>| match arg.0 {
            ArgKind::Scalar(_, number) | ArgKind::Buffer(Access { number, .. }) => number,
        };
        let shapes = arguments.iter().zip(args).map(|(argument, arg)| Shape::of(argument, number(arg)));
        let mut shapes: SmallVec<[_; FEW]> = shapes.collect();
        shapes.resize(shapes.len().max(FEW), Shape::default());
        let (stream, op) = (self.stream, self.submission(&mut arguments)?);
        let loaded = RawKernel::new(stream.device(), 0);
        submit_launch(
            stream,
            op.label,
            op.uses,
            op.extra,
            &mut BorrowedLaunch { kernel, loaded, grid: &grid, args: &arguments, shapes: &shapes },
        )
    }

    pub fn copy(&mut self, from: &Access<'_>, to: &Access<'_>) -> Result<Completion> {
        self.add_from_any_device(from)?;
        self.add_from_any_device(to)?;
        self.check_either_device(from, to)?;
        let (from, to) = (from.view().region, to.view().region);
        if from.len == 0 {
            return self.submit(&mut Task::Nothing);
        }
        if from.memory == to.memory && from.offset.abs_diff(to.offset) < from.len {
            return Err(Error::invalid("the source and the target of the copy overlap"));
        }
        self.submit(&mut Task::Plain(Repeatable::Copy { from, to }))
    }

    pub fn fill(&mut self, to: &Access<'_>, value: &[u8]) -> Result<Completion> {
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
        "argument {index} of {} starts at byte {offset}, but this device needs a multiple of {alignment}; \
         pass the whole buffer with `only`, and the offset as a scalar",
        Quoted(kernel.name())
    ))
}

/// Where allocations are objects, slices of one become objects too, and those must not overlap one that is written (O21).
fn check_slices(kernel: &Kernel, args: &[Argument<'_>]) -> Result<()> {
    let buffers = args.iter().enumerate().filter_map(|(index, arg)| match *arg {
        Argument::Buffer(region, mode) if region.len > 0 => Some((index, region, mode)),
        _ => None,
    });
    for (written, region, _) in buffers.clone().filter(|(.., mode)| mode.writes()) {
        let mut of_same_object = buffers.clone().filter(|(_, other, _)| other.memory == region.memory);
        let overlaps = |other: Region| {
            other.offset < region.offset + region.len && region.offset < other.offset + other.len
        };
        if of_same_object.clone().any(|(_, other, _)| other.offset > 0)
            && let Some((other, ..)) =
                of_same_object.find(|&(_, other, _)| other != region && overlaps(other))
        {
            let text = format!(
                "argument {written} of {} is written and overlaps argument {other}, which OpenCL leaves undefined; \
                 pass the whole buffer with `only`, and the offsets as scalars",
                Quoted(kernel.name())
            );
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
    }
    Ok(())
}
