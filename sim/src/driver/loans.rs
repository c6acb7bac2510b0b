//! Tells whoever watches host memory which bytes of it unfinished commands touch.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::bytes::Blocks;
use super::queue::{NodeKey, Work};

/// A command that has been submitted.
#[derive(Clone, Copy, Debug)]
pub struct Command(pub(super) NodeKey);

/// Host memory that belongs to a command until that has finished.
#[derive(Clone, Debug)]
pub struct Loan {
    /// The command.
    pub command: Command,
    /// The addresses.
    pub bytes: Range<usize>,
    /// Whether it writes them.
    pub writes: bool,
    /// Whether they are a flag, which the host may rightly watch.
    pub is_flag: bool,
    /// Whether they are only what a kernel may touch.
    pub is_guess: bool,
}

/// Is called under the driver's lock.
pub trait Lender: Send {
    /// Returns a number for the loan.
    fn lend(&mut self, loan: Loan) -> u64;

    /// Its command has finished.
    fn end(&mut self, loan: u64);
}

#[derive(Default)]
pub(crate) struct Loans {
    lender: Option<Box<dyn Lender>>,
    open: FxHashMap<NodeKey, Vec<u64>>,
}

impl Loans {
    pub fn new(lender: Box<dyn Lender>) -> Self {
        Self { lender: Some(lender), open: FxHashMap::default() }
    }

    pub fn are_made(&self) -> bool {
        self.lender.is_some()
    }

    pub fn begin(&mut self, node: NodeKey, work: &Work, blocks: &Blocks) {
        let Some(lender) = &mut self.lender else { return };
        for (place, writes) in work.places().filter(|(place, _)| place.len > 0) {
            if let Some(start) = blocks.address(place) {
                let (bytes, is_flag) = (start..start + place.len, matches!(work, Work::Post(..)));
                self.open.entry(node).or_default().push(lender.lend(Loan {
                    command: Command(node),
                    bytes,
                    writes,
                    is_flag,
                    is_guess: matches!(work, Work::Kernel(..)),
                }));
            }
        }
    }

    pub fn end(&mut self, node: NodeKey) {
        if let Some(lender) = &mut self.lender {
            self.open.remove(&node).into_iter().flatten().for_each(|loan| lender.end(loan));
        }
    }
}
