//! What each name stands for at the moment, and what makes a statement unusable.

use super::Site;
use super::op::{BufferKey, CollectiveKey, EventKey, GraphKey, StreamKey, TimelineKey};
use crate::program::limits::MAX_RANKS;
use crate::program::{Name, Names};

/// Why a statement is unusable. The checker is left as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.message(&Names::new()))]
pub struct Invalid(pub(super) Box<Fault>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Undeclared(Name),
    WrongKind { name: Name, is: &'static str, wanted: &'static str },
    OutOfRange { name: Name, from: u64, to: u64, size: u64 },
    UnequalCopy { from: u64, to: u64 },
    OverlappingCopy(Name),
    DeviceMemory(Name),
    Legacy,
    SecondLegacy(u32),
    Ranks,
    Rank { name: Name, ranks: usize },
    Loop,
    InCallback,
    NotInCallback,
    FlagSize(u64),
    NoKernel { graph: Name, kernel: u32 },
}

impl From<Fault> for Invalid {
    #[cold]
    fn from(fault: Fault) -> Self {
        Self(Box::new(fault))
    }
}

impl Invalid {
    /// What is wrong, with names spelled out.
    pub fn message(&self, names: &Names) -> String {
        match *self.0 {
            Fault::Undeclared(name) => format!("`{}` is not declared", &names[name]),
            Fault::WrongKind { name, is, wanted } => {
                format!("`{}` is {is}, but {wanted} is needed", &names[name])
            }
            Fault::OutOfRange { name, from, to, .. } if from > to => {
                format!("`{}[{from}..{to}]` ends before it starts", &names[name])
            }
            Fault::OutOfRange { name, from, to, size } => {
                format!("`{0}[{from}..{to}]` is out of range: `{0}` has {size} bytes", &names[name])
            }
            Fault::UnequalCopy { from, to } => {
                format!("the source has {from} bytes, but the target has {to}")
            }
            Fault::OverlappingCopy(name) => {
                format!("the source and the target overlap in `{}`", &names[name])
            }
            Fault::DeviceMemory(name) => {
                format!("`{}` is device memory, which the host cannot touch", &names[name])
            }
            Fault::Legacy => "a default stream cannot be destroyed or declared again".into(),
            Fault::SecondLegacy(device) => format!("device {device} already has a default stream"),
            Fault::Ranks => format!("a collective has from 1 to {MAX_RANKS} ranks"),
            Fault::Rank { name, ranks } => {
                format!("the ranks of `{}` run from 0 to {}", &names[name], ranks - 1)
            }
            Fault::Loop => "`repeat` and `end` belong to a program, and cannot be run on their own".into(),
            Fault::InCallback => {
                "`repeat`, `end`, `exit`, `amend`, `kernel` and statements about threads cannot be in a callback".into()
            }
            Fault::NotInCallback => "only a callback can `hang`".into(),
            Fault::NoKernel { graph, kernel } => format!("`{}` has no launch {kernel}; they count from 0", &names[graph]),
            Fault::FlagSize(bytes) => format!("a flag has 4 or 8 bytes, not {bytes}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Object {
    Stream(StreamKey),
    Event(EventKey),
    Timeline(TimelineKey),
    Buffer(BufferKey),
    View { buffer: BufferKey, from: u64, to: u64 },
    Graph(GraphKey),
    Collective(CollectiveKey),
}

impl Object {
    pub fn mistaken_for(self, name: Name, wanted: &'static str) -> Invalid {
        let is = match self {
            Self::Stream(_) => "a stream",
            Self::Event(_) => "an event",
            Self::Timeline(_) => "a timeline",
            Self::Buffer(_) => "a buffer",
            Self::View { .. } => "a view",
            Self::Graph(_) => "a graph",
            Self::Collective(_) => "a collective",
        };
        Fault::WrongKind { name, is, wanted }.into()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Binding {
    pub object: Object,
    pub declared: Site,
    /// Whether losing the name would leak the object.
    pub owned: bool,
    pub destroyed: Option<Site>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Scope(Vec<Option<Binding>>);

impl Scope {
    pub fn get(&self, name: Name) -> Result<&Binding, Invalid> {
        self.0.get(name.index()).and_then(Option::as_ref).ok_or_else(|| Fault::Undeclared(name).into())
    }

    pub fn get_mut(&mut self, name: Name) -> Option<&mut Binding> {
        self.0.get_mut(name.index())?.as_mut()
    }

    /// Returns what the name stood for until now.
    pub fn bind(&mut self, name: Name, object: Object, declared: Site) -> Option<Binding> {
        if self.0.len() <= name.index() {
            self.0.resize(name.index() + 1, None);
        }
        let owned = !matches!(object, Object::Timeline(_) | Object::View { .. } | Object::Collective(_));
        self.0[name.index()].replace(Binding { object, declared, owned, destroyed: None })
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.0.iter().flatten().map(|binding| binding.object)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
