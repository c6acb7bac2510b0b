//! What a kernel takes, as far as its backend can tell, and the one check of a launch against that.
//!
//! The check refuses only what cannot be meant. Signedness is not compared, since PTX does not keep it, and
//! bytes may stand for anything.

use std::fmt;
use std::sync::OnceLock;

use super::{Argument, Mode};
use crate::name::Quoted;
use crate::{Error, Name, Result};

/// A primitive number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Number {
    /// An integer of this many bytes.
    Integer(u8),
    /// A floating-point number of this many bytes.
    Float(u8),
}

impl Number {
    /// Stands for the elements of a buffer whose access is not to be checked.
    pub(crate) const UNCHECKED: Option<Self> = Some(Self::Integer(0));

    /// By name, so that `T` needs no bound and `half` is no dependency. A name that is missed is just not checked.
    #[inline(always)]
    pub(crate) fn of<T>() -> Option<Self> {
        match std::any::type_name::<T>() {
            "f32" | "f64" | "half::binary16::f16" | "half::bfloat::bf16" => {
                Some(Self::Float(size_of::<T>() as u8))
            }
            "u8" | "i8" | "u16" | "i16" | "u32" | "i32" | "u64" | "i64" | "usize" | "isize" => {
                Some(Self::Integer(size_of::<T>() as u8))
            }
            _ => None,
        }
    }

    /// Whether one is surely not meant to be read as the other. Half-precision numbers often travel as integers.
    #[inline(always)]
    fn clashes(ours: Option<Self>, theirs: Option<Self>) -> bool {
        match (ours, theirs) {
            _ if ours == theirs => false,
            (None | Some(Self::Integer(1)), _) | (_, None | Some(Self::Integer(0 | 1))) => false,
            (Some(Self::Float(4..)), _) | (_, Some(Self::Float(4..))) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(bytes) => write!(f, "{}-bit integer", u32::from(bytes) * 8),
            Self::Float(bytes) => write!(f, "{}-bit float", u32::from(bytes) * 8),
        }
    }
}

/// What sort of argument a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Takes {
    /// A buffer, eight zero bytes for none, or the driver's own handle as eight bytes that are no number.
    Buffer,
    /// A value, of this many bytes if that is known.
    Value(Option<usize>),
    /// An integer that may be an address: a buffer, or eight bytes that are no float.
    Address,
    /// A buffer, or any eight bytes.
    EightBytes,
    /// Something that is no buffer, such as an image. Only the driver's own handle will do.
    Nothing,
    /// The backend cannot tell.
    Anything,
}

/// One parameter of a kernel, from [`Backend::parameters`](super::Backend::parameters).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// How the kernel's source declares it, for messages.
    pub declaration: String,
    /// What it takes.
    pub takes: Takes,
    /// The type of the value, or of the buffer's elements, if that is known.
    pub number: Option<Number>,
    /// The kernel is known to write through it.
    pub written: bool,
}

impl Parameter {
    /// A parameter of which nothing else is known.
    pub fn new(declaration: impl Into<String>, takes: Takes) -> Self {
        Self { declaration: declaration.into(), takes, number: None, written: false }
    }

    #[inline(always)]
    fn fits(&self, argument: &Argument<'_>, number: Option<Number>) -> bool {
        match (*argument, self.takes) {
            (Argument::Buffer(..), Takes::Buffer | Takes::Address | Takes::EightBytes) => {
                !Number::clashes(self.number, number)
            }
            (Argument::Scalar(bytes), Takes::Value(size)) => {
                size.is_none_or(|size| size == bytes.len()) && !Number::clashes(self.number, number)
            }
            (Argument::Scalar(bytes), Takes::Address) => bytes.len() == 8 && number != Some(Number::Float(8)),
            (Argument::Scalar(bytes), Takes::Buffer) if bytes == [0; 8] => true,
            (Argument::Scalar(bytes), Takes::Buffer | Takes::Nothing) => bytes.len() == 8 && number.is_none(),
            (Argument::Scalar(bytes), Takes::EightBytes) => bytes.len() == 8,
            (_, takes) => takes == Takes::Anything,
        }
    }

    #[inline(always)]
    fn writes_read_only(&self, argument: &Argument<'_>, number: Option<Number>) -> bool {
        self.written
            && number != Number::UNCHECKED
            && matches!(argument, Argument::Buffer(region, Mode::Read) if region.len > 0)
    }
}

/// All that the check looks at in an argument, apart from a null pointer. Zero stands for no argument.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shape(u8);

/// The shapes of a launch's arguments, padded to at least this many, so that most lists compare in one step.
pub(crate) const USUAL_ARGUMENTS: usize = 16;

impl Shape {
    const NUMBERS: [Option<Number>; 9] = {
        use Number::{Float, Integer};
        [
            None,
            Number::UNCHECKED,
            Some(Integer(1)),
            Some(Integer(2)),
            Some(Integer(4)),
            Some(Integer(8)),
            Some(Float(2)),
            Some(Float(4)),
            Some(Float(8)),
        ]
    };
    /// From here on, a value that is no number, by its size.
    const BYTES: u8 = 80;

    /// `number` is the type of the value, or of the buffer's elements.
    #[inline(always)]
    pub fn of(argument: &Argument<'_>, number: Option<Number>) -> Self {
        let index = match number {
            None => 0,
            Some(Number::Integer(0)) => 1,
            Some(Number::Integer(bytes)) => 2 + bytes.trailing_zeros() as u8,
            Some(Number::Float(bytes)) => 5 + bytes.trailing_zeros() as u8,
        };
        Self(match *argument {
            Argument::Scalar(bytes) if index == 0 => {
                u8::try_from(bytes.len()).map_or(u8::MAX, |len| len.saturating_add(Self::BYTES))
            }
            Argument::Scalar(_) => 16 + index,
            Argument::Buffer(region, Mode::Read) if region.len > 0 => 32 + index,
            Argument::Buffer(..) => 48 + index,
        })
    }

    fn number(self) -> Option<Number> {
        Self::NUMBERS[usize::from(if self.0 < Self::BYTES { self.0 % 16 } else { 0 })]
    }
}

#[derive(Debug)]
pub(crate) struct Signature {
    parameters: Vec<Parameter>,
    /// The first shapes that fitted. Most kernels are never launched with others.
    fitted: OnceLock<[Shape; USUAL_ARGUMENTS]>,
}

impl Signature {
    pub fn new(parameters: Vec<Parameter>) -> Self {
        Self { parameters, fitted: OnceLock::new() }
    }

    #[inline(always)]
    pub fn check(&self, kernel: &Name, args: &[Argument<'_>], shapes: &[Shape]) -> Result<()> {
        let bits = |shapes: &[Shape; USUAL_ARGUMENTS]| u128::from_ne_bytes(shapes.map(|shape| shape.0));
        match (self.fitted.get(), shapes.try_into()) {
            (Some(fitted), Ok(shapes)) if bits(fitted) == bits(shapes) => Ok(()),
            _ => self.check_each(kernel, args, shapes),
        }
    }

    #[inline(never)]
    fn check_each(&self, kernel: &str, args: &[Argument<'_>], shapes: &[Shape]) -> Result<()> {
        if args.len() != self.parameters.len() {
            return Err(self.wrong_count(kernel, args.len()));
        }
        let mut shapes_decide = true;
        for (index, ((parameter, argument), shape)) in
            self.parameters.iter().zip(args).zip(shapes).enumerate()
        {
            if !parameter.fits(argument, shape.number())
                || parameter.writes_read_only(argument, shape.number())
            {
                return Err(self.mismatch(kernel, index, argument, shape.number()));
            }
            shapes_decide &= shape.0 < u8::MAX
                && !matches!((argument, parameter.takes), (Argument::Scalar(_), Takes::Buffer));
        }
        if let (true, Ok(shapes)) = (shapes_decide, shapes.try_into()) {
            self.fitted.get_or_init(|| shapes);
        }
        Ok(())
    }

    #[cold]
    fn wrong_count(&self, kernel: &str, passed: usize) -> Error {
        Error::invalid(format!(
            "kernel {} takes {} arguments, and the launch passed {passed}",
            Quoted(kernel),
            self.parameters.len()
        ))
    }

    #[cold]
    fn mismatch(&self, kernel: &str, index: usize, argument: &Argument<'_>, number: Option<Number>) -> Error {
        let parameter = &self.parameters[index];
        let problem = match (*argument, parameter.takes, number) {
            (_, Takes::Nothing, _) => "is of a kind that a launch cannot pass".into(),
            _ if parameter.fits(argument, number) => {
                "is written by the kernel, and the launch declared `read()`: declare `write()` or `overwrite()`, or add `unchecked()` if this launch writes nothing there".into()
            }
            (Argument::Buffer(..), Takes::Value(_), _) => "takes a value, and the launch passed a buffer".into(),
            (Argument::Scalar(_), Takes::Buffer, _) => "takes a buffer, and the launch passed a value".into(),
            (Argument::Buffer(..), _, Some(number)) => {
                format!("was passed a buffer of {number}s; if that is meant, say so with `unchecked()`")
            }
            (Argument::Scalar(bytes), Takes::Value(Some(size)), _) if size != bytes.len() => {
                format!("takes {size} bytes, and the launch passed {}", bytes.len())
            }
            (Argument::Scalar(bytes), Takes::Address | Takes::EightBytes, _) if bytes.len() != 8 => {
                format!("takes 8 bytes, and the launch passed {}", bytes.len())
            }
            (.., number) => format!("was passed a {}", number.map_or("value".into(), |number| number.to_string())),
        };
        Error::invalid(format!(
            "argument {index} of kernel {} ({}) {problem}",
            Quoted(kernel),
            Quoted(&parameter.declaration)
        ))
    }
}
