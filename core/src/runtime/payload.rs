//! Each kind of work, and the commands that it becomes. Runs without the lock.

use super::outlet::{Outlet, Sent};
use crate::backend::{Argument, Host, HostRegion, NodeWork, Piece, RawKernel, Shape, Use, Work};
use crate::engine::{HostBlock, Kind, Launch, OwnedArgument, Repeatable, Task};
use crate::sync::{this_thread, unheard_user_code};
use crate::{Context, Grid, Kernel, Result};

/// An operation's work. It may borrow from the caller, which is what keeps a launch off the heap.
pub(crate) trait Payload {
    fn kind(&self) -> Kind;

    /// How many commands the driver gets for it.
    #[inline(always)]
    fn pieces(&self) -> usize {
        1
    }

    fn send(&mut self, outlet: &Outlet<'_>) -> Sent;

    /// Whether it owns nothing that one issue uses up.
    fn is_repeatable(&self) -> bool {
        false
    }

    /// Shows each of its commands as a node. Says if it is made of such commands.
    fn nodes(&mut self, _look: &mut dyn FnMut(NodeWork<'_>)) -> bool {
        false
    }

    /// Drops whatever is the user's, whether or not it was sent. Called without the lock.
    #[inline(always)]
    fn discard(&mut self) {}

    /// What the engine must keep once the work is issued.
    #[inline(always)]
    fn remains(&mut self) -> Option<Task> {
        None
    }

    /// The work in a form that can be held.
    fn detach(&mut self) -> Task;
}

impl Payload for Task {
    fn kind(&self) -> Kind {
        Task::kind(self)
    }

    fn pieces(&self) -> usize {
        Task::pieces(self)
    }

    fn is_repeatable(&self) -> bool {
        matches!(self, Self::Plain(_))
    }

    fn send(&mut self, outlet: &Outlet<'_>) -> Sent {
        match self {
            Self::Nothing | Self::Caller(_) | Self::Unloaded(..) => outlet.send_nothing(),
            Self::Plain(work) => outlet.repeat(work),
            Self::Graph(_, graph) => outlet.send(Work::Graph(*graph)),
            Self::Replay(steps) => outlet.replay(steps),
            Self::Transfer { download, device, host, .. } => {
                let host = match host {
                    HostBlock::Pinned(block) => Host::Pinned(&mut *block.memory),
                    HostBlock::Pageable(bytes) => Host::Pageable(bytes),
                };
                outlet.send(match download {
                    true => Work::Download { from: *device, to: host },
                    false => Work::Upload { from: host, to: *device },
                })
            }
            Self::Timestamp(_, event) => {
                let rest = outlet.after_waits()?;
                *event = Some(outlet.driver.timestamp(outlet.stream)?);
                rest.send_nothing()
            }
            Self::Defer(closure, views) => match closure.take() {
                Some(closure) => outlet.run(views, closure),
                None => outlet.send_nothing(),
            },
        }
    }

    fn nodes(&mut self, look: &mut dyn FnMut(NodeWork<'_>)) -> bool {
        match *self {
            Self::Plain(Repeatable::Launch(ref launch)) => {
                look(NodeWork::Launch(&launch.kernel, launch.loaded, launch.grid, &launch.arguments()))
            }
            Self::Plain(Repeatable::Copy { from, to }) => look(NodeWork::Copy(Piece::Copy(from, to))),
            Self::Plain(Repeatable::Copies(ref pieces)) => {
                pieces.iter().for_each(|&piece| look(NodeWork::Copy(piece)))
            }
            Self::Plain(Repeatable::Fill { to, ref pattern }) => look(NodeWork::Fill(to, pattern)),
            Self::Transfer { download, device, ref mut host, .. } => {
                let pinned = matches!(host, HostBlock::Pinned(_));
                let host = HostRegion {
                    len: device.len,
                    ..HostRegion::of(std::ptr::from_mut(host.bytes_mut()), pinned)
                };
                look(NodeWork::Copy(if download {
                    Piece::Download(device, host)
                } else {
                    Piece::Upload(host, device)
                }))
            }
            _ => return false,
        }
        true
    }

    fn discard(&mut self) {
        if matches!(
            self,
            Self::Plain(Repeatable::Launch(_)) | Self::Replay(_) | Self::Defer(..) | Self::Unloaded(..)
        ) {
            let task = std::mem::take(self);
            unheard_user_code(|| drop(task));
        }
    }

    fn remains(&mut self) -> Option<Task> {
        Some(std::mem::take(self))
    }

    fn detach(&mut self) -> Task {
        std::mem::take(self)
    }
}

pub(crate) struct BorrowedLaunch<'a> {
    pub kernel: &'a Kernel,
    /// Only its device means anything until the kernel has been loaded.
    pub loaded: RawKernel,
    pub grid: &'a Grid,
    pub args: &'a [Argument<'a>],
    pub shapes: &'a [Shape],
}

impl Payload for BorrowedLaunch<'_> {
    #[inline(always)]
    fn kind(&self) -> Kind {
        Kind::Launch
    }

    #[inline(always)]
    fn send(&mut self, outlet: &Outlet<'_>) -> Sent {
        outlet.send_made(
            #[inline(always)]
            || Work::Launch { kernel: self.kernel, loaded: self.loaded, grid: *self.grid, args: self.args },
        )
    }

    fn nodes(&mut self, look: &mut dyn FnMut(NodeWork<'_>)) -> bool {
        look(NodeWork::Launch(self.kernel, self.loaded, *self.grid, self.args));
        true
    }

    fn detach(&mut self) -> Task {
        Task::Plain(Repeatable::Launch(self.to_owned()))
    }
}

impl BorrowedLaunch<'_> {
    pub fn to_owned(&self) -> Box<Launch> {
        let args = self.args.iter().map(|arg| match *arg {
            Argument::Buffer(region, mode) => OwnedArgument::Buffer(region, mode),
            Argument::Scalar(bytes) => OwnedArgument::Scalar(bytes.into()),
        });
        Box::new(Launch {
            kernel: self.kernel.clone(),
            loaded: self.loaded,
            grid: *self.grid,
            args: args.collect(),
        })
    }
}

/// A closure that runs on the thread that submits it.
pub(crate) struct Closure<'a, F> {
    closure: Option<F>,
    views: &'a [Use],
}

impl<'a, F: FnOnce(&Context<'_>) -> Result<()>> Closure<'a, F> {
    pub fn new(views: &'a [Use], closure: F) -> Self {
        Self { closure: Some(closure), views }
    }
}

impl<F: FnOnce(&Context<'_>) -> Result<()>> Payload for Closure<'_, F> {
    fn kind(&self) -> Kind {
        Kind::Run
    }

    fn send(&mut self, outlet: &Outlet<'_>) -> Sent {
        outlet.run(self.views, self.closure.take().expect("an operation is sent once"))
    }

    fn detach(&mut self) -> Task {
        Task::Caller(this_thread())
    }
}
