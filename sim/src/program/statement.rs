//! One call that a host makes to a driver, with its names already turned into integers.

use std::ops::Range;

use super::Name;

/// How long a launch, copy or fill takes when it does not say.
pub const DEFAULT_TAKES_NS: u64 = 1_000;

/// Some bytes of a buffer or view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    name: Name,
    whole: bool,
    from: u64,
    to: u64,
}

impl Region {
    /// All of `name`.
    pub fn whole(name: Name) -> Self {
        Self { name, whole: true, from: 0, to: 0 }
    }

    /// `name[bytes]`, counted from the start of `name`.
    pub fn part(name: Name, bytes: Range<u64>) -> Self {
        Self { name, whole: false, from: bytes.start, to: bytes.end }
    }

    /// The buffer or view.
    pub fn name(self) -> Name {
        self.name
    }

    /// The bytes, or `None` for all of them.
    pub fn bytes(self) -> Option<Range<u64>> {
        (!self.whole).then_some(self.from..self.to)
    }
}

/// What a launch does to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Needs the memory to exist, and races with nothing: for kernels whose accesses are unknown.
    Use,
    /// Reads it.
    Read,
    /// Writes it, and perhaps reads it too.
    Write,
}

/// How a stream relates to its device's default stream (C3).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StreamKind {
    /// Independent of it.
    #[default]
    NonBlocking,
    /// Ordered with it.
    Blocking,
    /// The default stream itself. Device 0's is [`Name::LEGACY`], and needs no declaration.
    Legacy,
}

/// One line of a program. Each variant shows its spelling in the `.tide` format.
///
/// Where a statement can come from a stream or from the host, `None` is the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is a word of the spelling that its variant shows")]
pub enum Statement {
    /// `stream NAME [blocking|legacy] [device N]`
    Stream { name: Name, kind: StreamKind, device: u32 },
    /// `event NAME [device N]`
    Event { name: Name, device: u32 },
    /// `timeline NAME [VALUE]`
    Timeline { name: Name, value: u64 },
    /// `alloc NAME SIZE [on STREAM]`
    Alloc { name: Name, size: u64, on: Option<Name> },
    /// `pinned NAME SIZE`
    Pinned { name: Name, size: u64 },
    /// `pageable NAME SIZE`
    Pageable { name: Name, size: u64 },
    /// `view NAME REGION`
    View { name: Name, region: Region },
    /// `free BUFFER [on STREAM]`
    Free { buffer: Name, on: Option<Name> },
    /// `launch STREAM [as LABEL] [joins COLLECTIVE RANK] [uses REGION...] [reads REGION...]
    /// [writes REGION...] [takes TIME]`
    Launch {
        stream: Name,
        label: Option<Name>,
        joins: Option<(Name, u32)>,
        accesses: Vec<(Mode, Region)>,
        takes_ns: u64,
    },
    /// `copy STREAM [as LABEL] FROM -> TO [takes TIME]`
    Copy { stream: Name, label: Option<Name>, from: Region, to: Region, takes_ns: u64 },
    /// `fill STREAM [as LABEL] REGION [takes TIME]`
    Fill { stream: Name, label: Option<Name>, region: Region, takes_ns: u64 },
    /// `record EVENT on STREAM [external]`
    Record { event: Name, stream: Name, external: bool },
    /// `wait STREAM EVENT [external]`
    Wait { stream: Name, event: Name, external: bool },
    /// `sync STREAM` or `sync EVENT`
    Sync(Name),
    /// `sync all`
    SyncAll,
    /// `read REGION`
    Read(Region),
    /// `write REGION`
    Write(Region),
    /// `signal STREAM|host TIMELINE VALUE`
    Signal { stream: Option<Name>, timeline: Name, value: u64 },
    /// `await STREAM|host TIMELINE VALUE`
    Await { stream: Option<Name>, timeline: Name, value: u64 },
    /// `expect TIMELINE VALUE`
    Expect { timeline: Name, value: u64 },
    /// `callback STREAM STATEMENT`
    Callback { stream: Name, body: Box<Statement> },
    /// `destroy EVENT`, `destroy STREAM` or `destroy GRAPH`
    Destroy(Name),
    /// `repeat N`
    Repeat(u64),
    /// `end`
    End,
    /// `exit`
    Exit,
    /// `collective NAME RANKS`
    Collective { name: Name, ranks: u32 },
    /// `capture STREAM [relaxed]`
    Capture { stream: Name, relaxed: bool },
    /// `graph NAME from STREAM`, which ends a capture
    Graph { name: Name, stream: Name },
    /// `replay STREAM GRAPH`
    Replay { stream: Name, graph: Name },
}

impl Statement {
    /// The statement inside any number of `callback` prefixes.
    pub(crate) fn innermost(&self) -> &Self {
        let mut statement = self;
        while let Self::Callback { body, .. } = statement {
            statement = body;
        }
        statement
    }

    /// The name that the statement declares.
    pub fn declares(&self) -> Option<Name> {
        match *self.innermost() {
            Self::Stream { name, .. }
            | Self::Event { name, .. }
            | Self::Timeline { name, .. }
            | Self::Alloc { name, .. }
            | Self::Pinned { name, .. }
            | Self::Pageable { name, .. }
            | Self::View { name, .. }
            | Self::Collective { name, .. }
            | Self::Graph { name, .. } => Some(name),
            _ => None,
        }
    }

    /// The regions that the statement names.
    pub fn regions(&self) -> impl Iterator<Item = Region> + '_ {
        let (pair, list): (_, &[_]) = match *self.innermost() {
            Self::View { region, .. }
            | Self::Fill { region, .. }
            | Self::Read(region)
            | Self::Write(region) => ([Some(region), None], &[]),
            Self::Copy { from, to, .. } => ([Some(from), Some(to)], &[]),
            Self::Launch { ref accesses, .. } => ([None, None], accesses),
            _ => ([None, None], &[]),
        };
        pair.into_iter().flatten().chain(list.iter().map(|access| access.1))
    }

    /// The names that must be declared before the statement.
    pub(crate) fn needs(&self) -> impl Iterator<Item = Name> + '_ {
        let layers = std::iter::successors(Some(self), |statement| match statement {
            Self::Callback { body, .. } => Some(&**body),
            _ => None,
        });
        let objects = layers.flat_map(|statement| match *statement {
            Self::Alloc { on, .. } => [on, None],
            Self::Free { buffer, on } => [Some(buffer), on],
            Self::Launch { stream, joins, .. } => [Some(stream), joins.map(|joins| joins.0)],
            Self::Record { event, stream, .. } | Self::Wait { stream, event, .. } => {
                [Some(stream), Some(event)]
            }
            Self::Signal { stream, timeline, .. } | Self::Await { stream, timeline, .. } => {
                [stream, Some(timeline)]
            }
            Self::Replay { stream, graph } => [Some(stream), Some(graph)],
            Self::Copy { stream: name, .. }
            | Self::Fill { stream: name, .. }
            | Self::Callback { stream: name, .. }
            | Self::Capture { stream: name, .. }
            | Self::Graph { stream: name, .. }
            | Self::Expect { timeline: name, .. }
            | Self::Sync(name)
            | Self::Destroy(name) => [Some(name), None],
            _ => [None, None],
        });
        objects.flatten().chain(self.regions().map(Region::name))
    }
}
