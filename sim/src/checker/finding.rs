//! What the checker finds, as data. The wording is in `explain`.

use std::fmt;
use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::program::Name;

/// Where a statement came from: its line in a file, or any number that the caller chooses.
pub type Site = u32;

/// The most findings of one kind that a report lists.
pub const MAX_FINDINGS_PER_KIND: usize = 10_000;

/// Whether a finding fails the check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// The program is wrong under some legal schedule.
    Error,
    /// The program is wasteful or suspect.
    Warning,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Error { "error" } else { "warning" })
    }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident, $name:literal, $severity:ident;)*) => {
        /// The rule that a finding is about.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[$doc])* $variant,)*
        }

        impl Kind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The kind as reports spell it, such as `use-after-free`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Whether findings of this kind fail the check.
            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$variant => Severity::$severity,)*
                }
            }
        }
    };
}

kinds! {
    /// Two accesses to the same bytes, one a write, in no order.
    Race, "race", Error;
    /// An access that is not ordered before the free, or a second free.
    UseAfterFree, "use-after-free", Error;
    /// An access that is not ordered after its stream-ordered allocation.
    UseBeforeAlloc, "use-before-alloc", Error;
    /// A use of a destroyed event, stream or graph.
    UseAfterDestroy, "use-after-destroy", Error;
    /// A wait that can never end.
    Deadlock, "deadlock", Error;
    /// An `expect` that is not ordered after a signal that satisfies it.
    StaleValue, "stale-value", Error;
    /// A signal that does not follow every lower one, or does not raise its timeline.
    BadSignal, "bad-signal", Error;
    /// A callback that calls the driver.
    CallInCallback, "call-in-callback", Error;
    /// A driver call after `exit`.
    CallAfterExit, "call-after-exit", Error;
    /// An event recorded on another device's stream.
    WrongDevice, "wrong-device", Error;
    /// A live object that loses its name to a new declaration.
    Leak, "leak", Error;
    /// A breach of the rules of graph capture (C53 to C61).
    BadCapture, "bad-capture", Error;
    /// A `wait` or `sync` on an event that was never recorded.
    UnrecordedWait, "unrecorded-wait", Warning;
    /// A `wait` whose removal changes no ordering.
    RedundantWait, "redundant-wait", Warning;
    /// A copy that uses pageable memory, and so may block.
    PageableCopy, "pageable-copy", Warning;
    /// A free that is not ordered after its stream-ordered allocation.
    FreeBeforeAlloc, "free-before-alloc", Warning;
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One statement's part in a finding.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Party {
    /// Where the statement came from.
    pub site: Site,
    /// The stream that it runs on; `None` for the host, and where no stream matters.
    pub stream: Option<Name>,
    /// Its label.
    pub label: Option<Name>,
    /// The memory that it touches, if that is its part.
    pub access: Option<Access>,
}

/// An access to the buffer that is a finding's [subject](Finding::subject).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// What it does.
    pub mode: crate::program::Mode,
    /// The buffer or view that the statement named.
    pub through: Name,
    /// The bytes, from the start of the buffer. In a race, those that both accesses touch.
    pub bytes: Range<u64>,
}

impl Party {
    pub(super) fn at(site: Site) -> Self {
        Self { site, stream: None, label: None, access: None }
    }
}

/// The circumstances behind a finding, which choose its wording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Race,
    UseAfterFree,
    SecondFree,
    UseBeforeAlloc,
    FreeBeforeAlloc,
    UseAfterDestroy,
    Cycle,
    NoSignal { value: u64 },
    NoPeer { rank: u32 },
    Stale { value: u64, signal: Option<Site> },
    UnorderedSignal { value: u64, other: u64 },
    NotRising { value: u64, current: u64 },
    CallInCallback,
    CallAfterExit { exit: Site },
    WrongDevice { event: u32, stream: u32 },
    Leak { declared: Site },
    Capture { breach: Breach, began: Option<Site> },
    Unrecorded,
    Redundant { adds_nothing: bool },
    Pageable,
}

/// A rule of graph capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Breach {
    Legacy,
    Nested,
    NotCapturing,
    WrongEnd,
    NeverEnded,
    Unjoined,
    Merged,
    OutsideEvent,
    CapturedEvent,
    External,
    Sync,
    ImplicitLegacy,
    Unsafe,
    Unsupported,
    ForeignFree,
    Relaunch,
    NoGraph,
}

impl Cause {
    fn kind(self) -> Kind {
        match self {
            Self::Race => Kind::Race,
            Self::UseAfterFree | Self::SecondFree => Kind::UseAfterFree,
            Self::UseBeforeAlloc => Kind::UseBeforeAlloc,
            Self::FreeBeforeAlloc => Kind::FreeBeforeAlloc,
            Self::UseAfterDestroy => Kind::UseAfterDestroy,
            Self::Cycle | Self::NoSignal { .. } | Self::NoPeer { .. } => Kind::Deadlock,
            Self::Stale { .. } => Kind::StaleValue,
            Self::UnorderedSignal { .. } | Self::NotRising { .. } => Kind::BadSignal,
            Self::CallInCallback => Kind::CallInCallback,
            Self::CallAfterExit { .. } => Kind::CallAfterExit,
            Self::WrongDevice { .. } => Kind::WrongDevice,
            Self::Leak { .. } => Kind::Leak,
            Self::Capture { .. } => Kind::BadCapture,
            Self::Unrecorded => Kind::UnrecordedWait,
            Self::Redundant { .. } => Kind::RedundantWait,
            Self::Pageable => Kind::PageableCopy,
        }
    }
}

/// Something wrong or suspect in a program. [`Finding::explain`] puts it in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub(super) cause: Cause,
    pub(super) subject: Option<Name>,
    pub(super) parties: Vec<Party>,
}

impl Finding {
    /// The rule that is broken.
    pub fn kind(&self) -> Kind {
        self.cause.kind()
    }

    /// The buffer, event, timeline or other object concerned, if there is one.
    pub fn subject(&self) -> Option<Name> {
        self.subject
    }

    /// The offending statement, then its counterpart if it has one; or the waits in a cycle.
    /// A race is mended by making the first follow the second.
    pub fn parties(&self) -> &[Party] {
        &self.parties
    }

    /// Whether this is the same mistake by the same statements as `original`, or by some of them.
    pub(crate) fn repeats(&self, original: &Self) -> bool {
        let same_cause = match (self.cause, original.cause) {
            (Cause::Capture { breach, .. }, Cause::Capture { breach: other, .. }) => breach == other,
            (cause, other) => std::mem::discriminant(&cause) == std::mem::discriminant(&other),
        };
        same_cause && {
            let (sites, others) = (self.sites(), original.sites());
            sites == others
                || (self.cause == Cause::Cycle && sites.iter().all(|site| others.binary_search(site).is_ok()))
        }
    }

    /// The parties' sites, ascending and each once.
    pub fn sites(&self) -> Vec<Site> {
        let mut sites: Vec<_> = self.parties.iter().map(|party| party.site).collect();
        sites.sort_unstable();
        sites.dedup();
        sites
    }
}

/// All that was found in a program: one finding for each kind and set of sites.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    findings: Vec<Finding>,
    truncated: bool,
}

impl Report {
    /// Keeps only the findings for which `keep` holds.
    pub fn retain(&mut self, keep: impl FnMut(&Finding) -> bool) {
        self.findings.retain(keep);
    }

    /// The findings, by the last site of each.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The findings that fail the check.
    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.kind().severity() == Severity::Error)
    }

    /// Whether the check fails.
    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    /// Whether some kind had more than [`MAX_FINDINGS_PER_KIND`] findings.
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }
}

/// Gathers findings and drops repeats.
#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    report: Report,
    seen: FxHashSet<(Kind, Site, Site)>,
    cycles: FxHashSet<Vec<Site>>,
    counts: [usize; Kind::ALL.len()],
    /// Set while the host is behind a deadlock, where nothing is checked.
    pub muted: bool,
}

impl Findings {
    pub fn list(&self) -> &[Finding] {
        &self.report.findings
    }

    pub fn add(
        &mut self,
        cause: Cause,
        subject: impl Into<Option<Name>>,
        offender: Party,
        other: Option<Party>,
    ) {
        let (a, b) = (offender.site, other.as_ref().map_or(offender.site, |other| other.site));
        let key = (cause.kind(), a.min(b), a.max(b));
        if !self.muted && !self.seen.contains(&key) && self.has_room(cause) {
            self.seen.insert(key);
            let parties = [offender].into_iter().chain(other).collect();
            self.report.findings.push(Finding { cause, subject: subject.into(), parties });
        }
    }

    /// Adds a finding about one statement alone.
    pub fn flag(&mut self, cause: Cause, subject: impl Into<Option<Name>>, site: Site) {
        self.add(cause, subject, Party::at(site), None);
    }

    pub fn add_cycle(&mut self, parties: Vec<Party>) {
        let finding = Finding { cause: Cause::Cycle, subject: None, parties };
        match finding.sites()[..] {
            [site] if !self.seen.insert((Kind::Deadlock, site, site)) => {}
            ref sites => {
                if self.cycles.insert(sites.to_vec()) && self.has_room(Cause::Cycle) {
                    self.report.findings.push(finding);
                }
            }
        }
    }

    fn has_room(&mut self, cause: Cause) -> bool {
        let count = &mut self.counts[cause.kind() as usize];
        let room = *count < MAX_FINDINGS_PER_KIND;
        *count += usize::from(room);
        self.report.truncated |= !room;
        room
    }

    pub fn into_report(mut self) -> Report {
        self.report.findings.sort_by_cached_key(|finding| {
            let sites = finding.sites();
            (sites.last().copied(), sites.first().copied(), finding.kind())
        });
        self.report
    }
}
