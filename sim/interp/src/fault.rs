//! The ways in which a kernel goes wrong.

use std::fmt;
use std::sync::Arc;

use tidelock_ptx::Space;

/// Where an instruction is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    /// Its line of the PTX.
    pub line: u32,
    /// The file and line that it was compiled from, if `.loc` says.
    pub source: Option<(Arc<str>, u32)>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Some((file, line)) => write!(f, "{file}:{line}"),
            None => write!(f, "line {} of the PTX", self.line),
        }
    }
}

/// Why a kernel was stopped. It displays as what the thread does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields describe one access")]
pub enum Cause {
    /// An access to bytes that do not exist, or cannot be written.
    OutOfBounds { space: Space, address: u64, len: usize, writes: bool },
    /// An access whose address is no multiple of its length.
    Misaligned { address: u64, len: usize },
    /// `trap`, or a call or branch that leads nowhere.
    Trap(String),
    /// A failed `assert`, with its claim and its place.
    Assertion(String),
    /// Threads wait for others that never come.
    Barrier,
    /// It has come back to the same state, and reads no global memory.
    Spins,
    /// It has come back to the same state, and last read this address.
    Waits(u64),
    /// It has run too long. If it was polling memory, this is where.
    Endless(Option<u64>),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::OutOfBounds { space, address, len, writes } => {
                let verb = if writes { "writes" } else { "reads" };
                let memory = match space {
                    Space::Shared => "its block's shared memory",
                    Space::Local => "its local memory",
                    Space::Parameter if writes => return write!(f, "writes to the kernel's arguments"),
                    Space::Parameter => "the kernel's arguments",
                    _ => return write!(f, "{verb} {len} bytes at {address:#x}, outside every allocation"),
                };
                write!(f, "{verb} {len} bytes at offset {} of {memory}, out of bounds", address as i32)
            }
            Self::Misaligned { address, len } => {
                write!(f, "accesses {len} bytes at {address:#x}, which is not a multiple of {len}")
            }
            Self::Trap(ref what) => f.write_str(what),
            Self::Assertion(ref claim) => write!(f, "fails the assertion {claim}"),
            Self::Barrier => f.write_str("waits at a barrier for threads that never come"),
            Self::Spins => f.write_str("spins for ever, in a loop that reads no global memory"),
            Self::Waits(_) => {
                f.write_str("waits for memory that only another kernel, a copy or the host could change")
            }
            Self::Endless(None) => f.write_str("has not ended within the limit on instructions"),
            Self::Endless(Some(_)) => f.write_str("is still polling memory at the limit on instructions"),
        }
    }
}

/// What stopped a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What went wrong.
    pub cause: Cause,
    /// The block.
    pub block: [u32; 3],
    /// The thread within it.
    pub thread: [u32; 3],
    /// The instruction.
    pub place: Place,
}

impl Fault {
    /// The thread, in words.
    pub fn culprit(&self) -> String {
        let [thread, block] = [self.thread, self.block].map(|index| match index {
            [x, 0, 0] => x.to_string(),
            [x, y, z] => format!("({x}, {y}, {z})"),
        });
        format!("thread {thread} of block {block}")
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {}, {} {}", self.place, self.culprit(), self.cause)
    }
}
