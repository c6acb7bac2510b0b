//! Tells the checker, and whoever is recording, what the host does.

use std::hash::{Hash, Hasher};
use std::panic::Location;

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::views::Views;
use crate::checker::Checker;
use crate::program::{Name, Names, Refusal, Statement};

/// The line that made a call. `None` is the runtime or the simulator, acting on its own.
pub(crate) type Site = Option<&'static Location<'static>>;

/// How many different names of streams and operations a run keeps, unless it is being recorded. A
/// program that numbers its operations would otherwise fill memory with them.
const MAX_SPELLINGS: usize = 1 << 14;

/// Room for the statements of a short run, of which the explorer makes thousands.
const SHORT_RUN: usize = 256;

/// Takes each statement, and gives its line if it could.
pub(crate) type Sink = Box<dyn FnMut(&Statement, &Names) -> Option<u32> + Send>;

pub(crate) struct Witness {
    pub names: Names,
    pub views: Views,
    pub checker: Option<Checker>,
    pub recorded: Option<Vec<Statement>>,
    pub sink: Option<Sink>,
    /// The line that the sink gave to the last statement.
    pub line: u32,
    /// The site of the call in progress.
    pub site: Site,
    /// The checker's site `n` is `sites[n - 1]`, and its site 0 is `None`.
    pub sites: Vec<&'static Location<'static>>,
    site_numbers: FxHashMap<usize, u32>,
    spellings: FxHashSet<Name>,
    /// Statements that the checker could not use.
    pub unchecked: u64,
    /// Otherwise a query that succeeds stands as the wait that it amounts to, which readers of `Driver::program` rely on.
    pub shows_queries: bool,
    /// The last statement, if it was a query that found work unfinished.
    last_busy: Option<Name>,
    trace: FxHasher,
}

impl Witness {
    pub fn new(checked: bool, record: bool) -> Self {
        Self {
            names: Names::new(),
            views: Views::default(),
            checker: checked.then(Checker::new),
            recorded: record.then(|| Vec::with_capacity(SHORT_RUN)),
            sink: None,
            line: 0,
            site: None,
            sites: Vec::new(),
            site_numbers: FxHashMap::default(),
            spellings: FxHashSet::default(),
            unchecked: 0,
            shows_queries: false,
            last_busy: None,
            trace: FxHasher::default(),
        }
    }

    pub fn label(&mut self, text: &str) -> Option<Name> {
        if let Some(name) = self.names.get(text) {
            return Some(name);
        }
        let has_room = self.spellings.len() < MAX_SPELLINGS || self.recorded.is_some() || self.sink.is_some();
        let name = (has_room && !text.is_empty()).then(|| self.names.intern(text))?;
        if self.recorded.is_none() {
            self.spellings.insert(name);
        }
        Some(name)
    }

    /// A name for a new object, as near to `hint` as can be.
    pub fn name(&mut self, hint: &str, noun: &str) -> Name {
        let hint = if (self.recorded.is_some() && !hint.is_empty()) || self.label(hint).is_some() {
            hint
        } else {
            noun
        };
        self.names.acquire(hint)
    }

    pub fn refuse(&mut self, why: Refusal, subject: Option<Name>) {
        self.say(Statement::Refused { why, subject });
    }

    /// A query that found work finished.
    pub fn ready(&self, name: Name) -> Statement {
        if self.shows_queries { Statement::Query { name, ready: true } } else { Statement::Sync(name) }
    }

    /// Tells of a query that found work unfinished, once for a whole loop of them.
    pub fn say_busy(&mut self, name: Name) {
        if self.shows_queries && self.last_busy != Some(name) {
            self.say(Statement::Query { name, ready: false });
            self.last_busy = Some(name);
        }
    }

    pub fn say(&mut self, mut statement: Statement) {
        self.last_busy = None;
        if !self.views.is_empty() {
            let mut views = std::mem::take(&mut self.views);
            views.apply(&mut statement, |text, region| {
                let name = self.name(text, "buffer");
                self.say(Statement::View { name, region });
                name
            });
            self.views = views;
        }
        statement.hash(&mut self.trace);
        if let Some(checker) = &mut self.checker {
            let site = self.site.map_or(0, |location| {
                *self.site_numbers.entry(std::ptr::from_ref(location).addr()).or_insert_with(|| {
                    self.sites.push(location);
                    self.sites.len() as u32
                })
            });
            if checker.feed(site, &statement).is_err() {
                self.unchecked += 1;
                return;
            }
        }
        if let Some(sink) = &mut self.sink {
            let line = sink(&statement, &self.names);
            (self.line, self.unchecked) = (line.unwrap_or(0), self.unchecked + u64::from(line.is_none()));
        }
        if let Some(recorded) = &mut self.recorded {
            recorded.push(statement);
        }
    }

    /// Notes that a command ran. Only the fingerprint depends on it.
    pub fn ran(&mut self, lane: u32, finish_ns: u64) {
        (lane, finish_ns).hash(&mut self.trace);
    }

    pub fn trace(&self) -> u64 {
        self.trace.finish()
    }
}
