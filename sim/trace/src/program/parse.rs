//! The grammar of the `.tide` format.
//!
//! It finds every name that is never declared before its use. What a name stands for can change
//! from one turn of a loop to the next, so kinds and ranges are left to the checker.

use super::cursor::{Cursor, NUMBER, SIZE, TIME};
use super::error::suggest;
use super::limits::{MAX_FILE_BYTES, MAX_NAME_BYTES, MAX_NESTING, MAX_PIECES};
use super::names::is_reserved;
use super::{
    DEFAULT_TAKES_NS, Ending, Error, Mode, Name, Names, Program, Refusal, Region, Statement, StreamKind,
    Test, lines,
};

type Rule = fn(&mut Parser<'_>) -> Result<Statement, Error>;

/// Each statement's keyword, its rule and the optional keywords in it. The commonest come first.
const GRAMMAR: &[(&str, Rule, &[&str])] = &[
    ("launch", |p| p.launch(), &["as", "joins", "uses", "reads", "writes", "takes"]),
    ("record", |p| p.record(), &["external"]),
    (
        "wait",
        |p| Ok(Statement::Wait { stream: p.stream()?, event: p.event()?, external: p.is("external") }),
        &["external"],
    ),
    ("copy", |p| p.copy(), &["takes"]),
    ("view", |p| Ok(Statement::View { name: p.new_name()?, region: p.region()? }), &[]),
    ("sync", |p| p.sync(), &[]),
    ("alloc", |p| Ok(Statement::Alloc { name: p.new_name()?, size: p.size()?, on: p.on()? }), &["on"]),
    ("free", |p| Ok(Statement::Free { buffer: p.name("a buffer")?, on: p.on()? }), &["on"]),
    ("fill", |p| p.fill(), &["takes"]),
    ("read", |p| p.region().map(Statement::Read), &[]),
    ("write", |p| p.region().map(Statement::Write), &[]),
    (
        "signal",
        |p| Ok(Statement::Signal { stream: p.actor()?, timeline: p.timeline()?, value: p.value()? }),
        &[],
    ),
    (
        "await",
        |p| Ok(Statement::Await { stream: p.actor()?, timeline: p.timeline()?, value: p.value()? }),
        &[],
    ),
    ("expect", |p| Ok(Statement::Expect { timeline: p.timeline()?, value: p.value()? }), &[]),
    ("event", |p| Ok(Statement::Event { name: p.new_name()?, device: p.device()? }), &["device"]),
    ("destroy", |p| p.name("an event, a stream or a graph").map(Statement::Destroy), &[]),
    ("callback", |p| p.callback(), &[]),
    ("stream", |p| p.new_stream(), &["blocking", "legacy", "device"]),
    ("timeline", |p| p.new_timeline(), &[]),
    ("pinned", |p| Ok(Statement::Pinned { name: p.new_name()?, size: p.size()? }), &[]),
    ("pageable", |p| Ok(Statement::Pageable { name: p.new_name()?, size: p.size()? }), &[]),
    ("repeat", |p| p.value().map(Statement::Repeat), &[]),
    ("end", |_| Ok(Statement::End), &[]),
    ("exit", |_| Ok(Statement::Exit), &[]),
    (
        "collective",
        |p| Ok(Statement::Collective { name: p.new_name()?, ranks: p.cursor.small_number()? }),
        &[],
    ),
    ("capture", |p| Ok(Statement::Capture { stream: p.stream()?, relaxed: p.is("relaxed") }), &["relaxed"]),
    ("graph", |p| p.graph(), &[]),
    ("replay", |p| Ok(Statement::Replay { stream: p.stream()?, graph: p.name("a graph")? }), &[]),
    ("query", |p| p.query(), &[]),
    ("thread", |p| p.thread().map(Statement::Thread), &[]),
    ("notify", |p| p.thread().map(Statement::Notify), &[]),
    ("retire", |p| p.thread().map(Statement::Retire), &[]),
    ("drain", |p| p.device().map(Statement::Drain), &["device"]),
    ("staging", |p| Ok(Statement::Staging { name: p.new_name()?, size: p.size()? }), &[]),
    ("owner", |p| Ok(Statement::Owner { buffer: p.name("a buffer")?, device: p.device()? }), &["device"]),
    ("peer", |p| p.peer(), &["off"]),
    ("post", |p| Ok(Statement::Post { stream: p.actor()?, flag: p.region()?, value: p.value()? }), &[]),
    ("until", |p| p.until(), &[]),
    ("pass", |_| Ok(Statement::Pass), &[]),
    ("hang", |_| Ok(Statement::Hang), &[]),
    ("refused", |p| p.refused(), &[]),
    ("amend", |p| p.amend(), &["uses", "reads", "writes"]),
    (
        "kernel",
        |p| Ok(Statement::Kernel { ending: p.one_of(&Ending::KEYWORDS)?, text: p.cursor.rest().into() }),
        &[],
    ),
];

pub(super) fn parse(text: &str, progress: &mut dyn FnMut(u64, u64)) -> Result<Program, Error> {
    if text.len() > MAX_FILE_BYTES {
        return Err(Error::new(None, format!("the file is over the limit of {MAX_FILE_BYTES} bytes")));
    }
    let mut parser = Parser {
        cursor: Cursor::new("", 0),
        names: Names::new(),
        declared: Vec::new(),
        is_declared: Vec::new(),
        callbacks: 0,
        pieces: 0,
    };
    let (mut statements, mut numbers) = (Vec::new(), Vec::new());
    let mut done = 0;
    for (line, number) in lines(text).zip(1..) {
        done += line.len() as u64 + 1;
        if number % 65_536 == 0 {
            progress(done, text.len() as u64);
        }
        parser.cursor = Cursor::new(line, number);
        if parser.cursor.at_end() {
            continue;
        }
        parser.callbacks = 0;
        let statement = parser.statement().map_err(|error| match line.contains('\0') {
            true => error.with_help(
                "the line has zero bytes; save the file as UTF-8, or as UTF-16 with a byte-order mark"
                    .to_owned(),
            ),
            false => error,
        })?;
        if let Some(name) = statement.declares() {
            parser.declare(name);
        }
        statements.push(statement);
        numbers.push(number);
    }
    let program = Program { names: parser.names, statements, numbers };
    program.unrolled()?;
    Ok(program)
}

/// Parses a program as it is made, a line at a time.
#[derive(Debug, Default)]
pub struct Lines {
    /// The names so far.
    pub names: Names,
    is_declared: Vec<bool>,
}

impl Lines {
    /// The statement on the next line.
    pub fn parse(&mut self, line: &str) -> Result<Statement, Error> {
        let mut parser = Parser {
            cursor: Cursor::new(line, 1),
            names: std::mem::take(&mut self.names),
            declared: Vec::new(),
            is_declared: std::mem::take(&mut self.is_declared),
            callbacks: 0,
            pieces: 0,
        };
        let statement = parser.statement();
        statement.iter().filter_map(Statement::declares).for_each(|name| parser.declare(name));
        (self.names, self.is_declared) = (parser.names, parser.is_declared);
        statement
    }
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    names: Names,
    declared: Vec<Name>,
    is_declared: Vec<bool>,
    /// How many `callback` prefixes this line has had.
    callbacks: usize,
    /// How many pieces strided regions have come to.
    pieces: u64,
}

impl Parser<'_> {
    fn statement(&mut self) -> Result<Statement, Error> {
        let Some((_, rule, options)) = GRAMMAR.iter().find(|rule| self.cursor.at_keyword(rule.0)) else {
            let help = suggest(self.cursor.word(), GRAMMAR.iter().map(|rule| rule.0));
            return Err(self.cursor.expected("a statement").with_help(help));
        };
        self.cursor.skip_word();
        let statement = rule(self)?;
        self.cursor.finish(options)?;
        Ok(statement)
    }

    fn declare(&mut self, name: Name) {
        if self.is_declared.len() <= name.index() {
            self.is_declared.resize(name.index() + 1, false);
        }
        if !std::mem::replace(&mut self.is_declared[name.index()], true) {
            self.declared.push(name);
        }
    }

    fn is(&mut self, keyword: &str) -> bool {
        self.cursor.keyword(keyword)
    }

    fn size(&mut self) -> Result<u64, Error> {
        self.cursor.quantity(&SIZE)
    }

    fn value(&mut self) -> Result<u64, Error> {
        self.cursor.quantity(&NUMBER)
    }

    /// A name being declared, or a label.
    fn new_name(&mut self) -> Result<Name, Error> {
        let word = self.cursor.word();
        let name = match self.names.get(word) {
            Some(name) => name,
            None if word.is_empty() => return Err(self.cursor.expected("a name")),
            None if is_reserved(word) => {
                return Err(self.cursor.error(format!("`{word}` is reserved, and cannot be a name")));
            }
            None if word.len() > MAX_NAME_BYTES => {
                return Err(self
                    .cursor
                    .error(format!("this name is over the limit of {MAX_NAME_BYTES} bytes")));
            }
            None => self.names.add(word),
        };
        self.cursor.skip_word();
        Ok(name)
    }

    fn known_name(&mut self) -> Option<Name> {
        let name = match self.names.get(self.cursor.word()) {
            Some(name) if self.is_declared.get(name.index()) == Some(&true) => name,
            _ if self.cursor.at_keyword("legacy") => Name::LEGACY,
            _ => return None,
        };
        self.cursor.skip_word();
        Some(name)
    }

    #[cold]
    fn unknown_name(&self, what: &str, keywords: &[&str]) -> Error {
        let word = self.cursor.word();
        if word.is_empty() || is_reserved(word) {
            return self.cursor.expected(what);
        }
        let declared = self.declared.iter().rev().take(100_000).map(|&name| &self.names[name]);
        let help = suggest(word, declared.chain(keywords.iter().copied()).chain(["legacy"]));
        self.cursor.error(format!("{} is not declared", self.cursor.found())).with_help(help)
    }

    fn name(&mut self, what: &str) -> Result<Name, Error> {
        self.known_name().ok_or_else(|| self.unknown_name(what, &[]))
    }

    fn stream(&mut self) -> Result<Name, Error> {
        self.name("a stream")
    }

    fn event(&mut self) -> Result<Name, Error> {
        self.name("an event")
    }

    fn timeline(&mut self) -> Result<Name, Error> {
        self.name("a timeline")
    }

    fn actor(&mut self) -> Result<Option<Name>, Error> {
        if self.is("host") {
            return Ok(None);
        }
        self.known_name().map(Some).ok_or_else(|| self.unknown_name("a stream or `host`", &["host"]))
    }

    fn on(&mut self) -> Result<Option<Name>, Error> {
        self.is("on").then(|| self.stream()).transpose()
    }

    fn device(&mut self) -> Result<u32, Error> {
        if self.is("device") { self.cursor.small_number() } else { Ok(0) }
    }

    fn label(&mut self) -> Result<Option<Name>, Error> {
        self.is("as").then(|| self.new_name()).transpose()
    }

    fn takes(&mut self) -> Result<u64, Error> {
        if self.is("takes") { self.cursor.quantity(&TIME) } else { Ok(DEFAULT_TAKES_NS) }
    }

    fn region(&mut self) -> Result<Region, Error> {
        let region = self.open_region()?;
        region.bytes().map_or(Ok(()), |_| self.cursor.require("]")).map(|()| region)
    }

    /// Leaves the closing bracket, if there is one.
    fn open_region(&mut self) -> Result<Region, Error> {
        let keywords = ["reads", "writes", "takes"];
        let name = self.known_name().ok_or_else(|| self.unknown_name("a buffer or view", &keywords))?;
        if !self.cursor.symbol("[") {
            return Ok(Region::whole(name));
        }
        let from = self.size()?;
        self.cursor.require("..")?;
        Ok(Region::part(name, from..self.size()?))
    }

    /// A kernel's region, which may be strided.
    fn pieces(&mut self, mode: Mode, accesses: &mut Vec<(Mode, Region)>) -> Result<(), Error> {
        let first = self.open_region()?;
        accesses.push((mode, first));
        let Some(bytes) = first.bytes() else { return Ok(()) };
        if self.is("every") {
            let stride = self.size()?;
            self.cursor.require("times")?;
            let (place, count) = (self.cursor, self.value()?);
            self.pieces = self.pieces.saturating_add(count);
            if self.pieces > MAX_PIECES {
                return Err(place.error(format!("strided regions have over {MAX_PIECES} pieces in all")));
            }
            let last = count
                .checked_sub(1)
                .ok_or_else(|| place.error("a strided region needs at least one piece"))?;
            let end =
                last.checked_mul(stride).and_then(|shift| shift.checked_add(bytes.start.max(bytes.end)));
            end.ok_or_else(|| place.error(format!("the last piece is past byte {}", u64::MAX)))?;
            let piece =
                |index| Region::part(first.name(), bytes.start + index * stride..bytes.end + index * stride);
            accesses.extend((1..count).map(|index| (mode, piece(index))));
        }
        self.cursor.require("]")
    }

    fn accesses(&mut self) -> Result<Vec<(Mode, Region)>, Error> {
        let mut accesses = Vec::new();
        // `uses` is not reserved, so it is a keyword only ahead of the first region. Nor is `atomic`.
        let mut mode = if self.is("uses") { Some(Mode::Use) } else { self.mode() };
        while let Some(current) = mode {
            let mut ahead = self.cursor;
            if current == Mode::Write && ahead.keyword("atomic") && ahead.symbol("(") {
                self.cursor = ahead;
                self.pieces(Mode::Atomic, &mut accesses)?;
                self.cursor.require(")")?;
            } else {
                self.pieces(current, &mut accesses)?;
            }
            self.cursor.symbol(",");
            if self.cursor.at_keyword("as") {
                return Err(self.cursor.error("`as` and its label come first, right after the stream"));
            }
            let done = self.cursor.at_end() || self.cursor.at_keyword("takes");
            mode = if done { None } else { self.mode().or(mode) };
        }
        if !accesses.is_sorted_by_key(|access| access.0) {
            accesses.sort_by_key(|access| access.0);
        }
        Ok(accesses)
    }

    fn launch(&mut self) -> Result<Statement, Error> {
        let (stream, label) = (self.stream()?, self.label()?);
        let joins = if self.is("joins") {
            Some((self.name("a collective")?, self.cursor.small_number()?))
        } else {
            None
        };
        Ok(Statement::Launch { stream, label, joins, accesses: self.accesses()?, takes_ns: self.takes()? })
    }

    fn amend(&mut self) -> Result<Statement, Error> {
        let (graph, kernel) = (self.name("a graph")?, self.cursor.small_number()?);
        Ok(Statement::Amend { graph, kernel, accesses: self.accesses()? })
    }

    fn mode(&mut self) -> Option<Mode> {
        if self.is("reads") { Some(Mode::Read) } else { self.is("writes").then_some(Mode::Write) }
    }

    fn copy(&mut self) -> Result<Statement, Error> {
        let (stream, label, from) = (self.stream()?, self.label()?, self.region()?);
        self.cursor.require("->")?;
        Ok(Statement::Copy { stream, label, from, to: self.region()?, takes_ns: self.takes()? })
    }

    fn fill(&mut self) -> Result<Statement, Error> {
        let (stream, label) = (self.stream()?, self.label()?);
        Ok(Statement::Fill { stream, label, region: self.region()?, takes_ns: self.takes()? })
    }

    fn record(&mut self) -> Result<Statement, Error> {
        let event = self.event()?;
        self.cursor.require("on")?;
        Ok(Statement::Record { event, stream: self.stream()?, external: self.is("external") })
    }

    fn sync(&mut self) -> Result<Statement, Error> {
        if self.is("all") {
            let of_one = self.cursor.at_keyword("device");
            return if of_one { self.device().map(Statement::SyncDevice) } else { Ok(Statement::SyncAll) };
        }
        let name = self.known_name();
        name.map(Statement::Sync).ok_or_else(|| self.unknown_name("a stream, an event or `all`", &["all"]))
    }

    fn callback(&mut self) -> Result<Statement, Error> {
        self.callbacks += 1;
        if self.callbacks > MAX_NESTING {
            return Err(self.cursor.error(format!("callbacks are nested over the limit of {MAX_NESTING}")));
        }
        Ok(Statement::Callback { stream: self.stream()?, body: Box::new(self.statement()?) })
    }

    fn new_stream(&mut self) -> Result<Statement, Error> {
        let name = self.new_name()?;
        let early_device = self.cursor.at_keyword("device").then(|| self.device()).transpose()?;
        let kind = if self.is("blocking") {
            StreamKind::Blocking
        } else if self.is("legacy") {
            StreamKind::Legacy
        } else {
            StreamKind::NonBlocking
        };
        Ok(Statement::Stream { name, kind, device: early_device.map_or_else(|| self.device(), Ok)? })
    }

    fn new_timeline(&mut self) -> Result<Statement, Error> {
        let name = self.new_name()?;
        Ok(Statement::Timeline { name, value: if self.cursor.at_end() { 0 } else { self.value()? } })
    }

    fn one_of<T: Copy>(&mut self, keywords: &[(T, &str)]) -> Result<T, Error> {
        keywords.iter().find(|keyword| self.is(keyword.1)).map(|keyword| keyword.0).ok_or_else(|| {
            let quoted: Vec<_> = keywords.iter().map(|keyword| format!("`{}`", keyword.1)).collect();
            self.cursor.expected(&quoted.join(" or "))
        })
    }

    fn query(&mut self) -> Result<Statement, Error> {
        let name = self.name("a stream or an event")?;
        Ok(Statement::Query { name, ready: self.one_of(&[(true, "ready"), (false, "busy")])? })
    }

    fn thread(&mut self) -> Result<Option<Name>, Error> {
        (!self.is("host")).then(|| self.new_name()).transpose()
    }

    fn peer(&mut self) -> Result<Statement, Error> {
        let (from, to) = (self.cursor.small_number()?, self.cursor.small_number()?);
        Ok(Statement::Peer { from, to, enabled: !self.is("off") })
    }

    fn until(&mut self) -> Result<Statement, Error> {
        let (stream, flag) = (self.actor()?, self.region()?);
        Ok(Statement::Until { stream, flag, test: self.one_of(&Test::KEYWORDS)?, value: self.value()? })
    }

    fn refused(&mut self) -> Result<Statement, Error> {
        let why = self.one_of(&Refusal::KEYWORDS)?;
        let has_subject = !matches!(why, Refusal::InCallback | Refusal::AfterExit);
        Ok(Statement::Refused { why, subject: has_subject.then(|| self.name("a name")).transpose()? })
    }

    fn graph(&mut self) -> Result<Statement, Error> {
        let name = self.new_name()?;
        self.cursor.require("from")?;
        Ok(Statement::Graph { name, stream: self.stream()? })
    }
}
