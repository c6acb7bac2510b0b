//! What atomic instructions store, given the old value and their own.

use super::float::{self, Finish};
use super::formats::SINGLE;
use super::{Form, Type, integer, packed};
use crate::code::Scalar;

/// How many values the instruction takes, and the function.
pub(crate) fn decode(form: &Form<'_>, kind: Type, is_shared: bool) -> Option<(usize, Scalar)> {
    let name = form.any(&["add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"])?;
    let mask = kind.mask();
    let scalar: Scalar = match (name, kind.format) {
        ("exch", _) => Box::new(|_, new, _| new),
        ("cas", None) => {
            return Some((
                2,
                Box::new(move |old, expected, new| if old == expected & mask { new } else { old }),
            ));
        }
        ("inc", None) => Box::new(move |old, most, _| if old >= most & mask { 0 } else { old + 1 }),
        ("dec", None) => {
            Box::new(move |old, most, _| if old == 0 || old > most & mask { most } else { old - 1 })
        }
        (_, None) => integer::binary(name, kind)?,
        (_, Some(format)) => {
            // In global memory, an `f32` is flushed whether or not that is asked for.
            let flushes = !form.has("noftz") && format == SINGLE && !is_shared;
            packed(kind, float::scalar(form, name, Finish::nearest(format, flushes))?.1)
        }
    };
    Some((1, scalar))
}

/// An `mbarrier` is kept as its phase in the top bit, the arrivals that a phase needs from bit 32, and those to come.
pub(crate) mod barrier {
    use crate::code::{Compute, Scalar};
    use crate::compute::slow;

    const PHASE: u64 = 1 << 63;
    const COUNT: u64 = (1 << 20) - 1;

    pub fn new() -> Compute {
        slow(|count, _, _| (count & COUNT) << 32 | count & COUNT)
    }

    /// Some arrivals. If they `leave`, later phases do not wait for them.
    pub fn arrive(leave: bool) -> Scalar {
        Box::new(move |old, count, _| {
            let needed = (old >> 32).wrapping_sub(if leave { count } else { 0 }) & COUNT;
            match old.wrapping_sub(count) & COUNT {
                0 => !old & PHASE | needed << 32 | needed,
                left => old & PHASE | needed << 32 | left,
            }
        })
    }

    /// Whether a phase has ended, which is named by its parity or by what an arrival returned.
    pub fn has_passed(by_parity: bool) -> Compute {
        slow(move |now, then, _| (now >> 63) ^ if by_parity { then } else { then >> 63 })
    }

    pub fn pending() -> Compute {
        slow(|state, _, _| state & COUNT)
    }
}
