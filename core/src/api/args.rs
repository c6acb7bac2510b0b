//! Declared accesses, and the arguments of a launch.

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;

use super::buffer::BufferHandle;
use crate::backend::{Mode, Number, Use};

/// How an operation uses a buffer, from [`Buffer::read`](crate::Buffer::read) and its siblings.
#[derive(Clone, Copy)]
#[must_use]
pub struct Access<'a> {
    pub(super) buffer: &'a BufferHandle,
    /// In bytes, within the whole buffer.
    pub(super) start: usize,
    pub(super) bytes: usize,
    pub(super) element_bytes: usize,
    pub(super) number: Option<Number>,
    pub(super) mode: Mode,
    pub(super) only: Option<&'a [Range<usize>]>,
}

impl<'a> Access<'a> {
    /// Narrows the access to some ranges of elements, such as the blocks of a paged cache. A kernel still gets
    /// the address of the buffer's first element. The ranges may come in any order. If they are all empty, the
    /// kernel gets a null pointer, as it does for an empty buffer.
    pub fn only(self, ranges: &'a [Range<usize>]) -> Self {
        Self { only: Some(ranges), ..self }
    }

    /// Skips the checks of a launch on this buffer's element type and constness: for a kernel that means to
    /// reinterpret the bytes, or that has a store which this launch does not reach.
    pub fn unchecked(self) -> Self {
        Self { number: Number::UNCHECKED, ..self }
    }

    /// All the bytes that the operation is given, whichever of them it touches.
    #[inline]
    pub(super) fn view(&self) -> Use {
        self.part(0, self.bytes)
    }

    #[inline]
    pub(super) fn part(&self, offset: usize, len: usize) -> Use {
        let start = self.start + offset;
        Use {
            buffer: self.buffer.key,
            start,
            region: self.buffer.region.part(start, len),
            mode: self.mode,
            fulfils: false,
        }
    }
}

impl fmt::Debug for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access")
            .field("region", &self.view().region)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}

/// One argument of a kernel, for lists that are built at run time. [`AsArg::as_arg`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Arg<'a>(pub(super) ArgKind<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum ArgKind<'a> {
    Buffer(Access<'a>),
    Scalar(&'a [u8], Option<Number>),
}

impl<'a> From<Access<'a>> for Arg<'a> {
    #[inline]
    fn from(access: Access<'a>) -> Self {
        Self(ArgKind::Buffer(access))
    }
}

mod sealed {
    pub trait AsArg {}

    pub trait Args {
        #[doc(hidden)]
        fn with_args<R>(&self, call: impl FnOnce(&[super::Arg<'_>]) -> R) -> R;

        /// As `with_args`, one at a time, so that each one's kind is known where the visitor is inlined.
        #[doc(hidden)]
        fn visit<'a>(&'a self, visit: impl FnMut(super::Arg<'a>));
    }
}

/// What a kernel can be passed: an [`Access`], or any [`Pod`] value. This trait is sealed.
pub trait AsArg: sealed::AsArg {
    /// This, as an argument.
    fn as_arg(&self) -> Arg<'_>;
}

impl<T: Pod> sealed::AsArg for T {}

impl<T: Pod> AsArg for T {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        Arg(ArgKind::Scalar(bytemuck::bytes_of(self), Number::of::<T>()))
    }
}

impl sealed::AsArg for Access<'_> {}

impl AsArg for Access<'_> {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        (*self).into()
    }
}

/// A kernel's arguments: a tuple of up to 16 [`AsArg`] values, or a slice of [`Arg`]. This trait is sealed.
pub trait Args: sealed::Args {}

impl<T: sealed::Args> Args for T {}

impl sealed::Args for &[Arg<'_>] {
    #[inline]
    fn with_args<R>(&self, call: impl FnOnce(&[Arg<'_>]) -> R) -> R {
        call(self)
    }

    fn visit<'a>(&'a self, visit: impl FnMut(Arg<'a>)) {
        self.iter().copied().for_each(visit);
    }
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => { tuples!(@one $first $($rest)*); tuples!($($rest)*); };
    (@one $($name:ident)*) => {
        impl<$($name: AsArg),*> sealed::Args for ($($name,)*) {
            #[inline]
            #[allow(non_snake_case)]
            fn with_args<R>(&self, call: impl FnOnce(&[Arg<'_>]) -> R) -> R {
                let ($($name,)*) = self;
                call(&[$($name.as_arg()),*])
            }

            #[inline(always)]
            #[allow(non_snake_case, unused_mut, unused_variables)]
            fn visit<'a>(&'a self, mut visit: impl FnMut(Arg<'a>)) {
                let ($($name,)*) = self;
                $(visit($name.as_arg());)*
            }
        }
    };
}

tuples!(A B C D E F G H I J K L M N O P);
