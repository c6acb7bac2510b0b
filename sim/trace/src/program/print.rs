//! Writes statements in the `.tide` format, one a line.

use std::fmt::{self, Display, Formatter};

use super::{
    DEFAULT_TAKES_NS, Ending, Mode, Name, Names, Program, Refusal, Region, Statement, StreamKind, Test,
};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut depth = 0usize;
        for statement in &self.statements {
            depth = depth.saturating_sub(usize::from(*statement == Statement::End));
            writeln!(f, "{:1$}{2}", "", 2 * depth.min(32), statement.display(&self.names))?;
            depth += usize::from(matches!(statement, Statement::Repeat(_)));
        }
        Ok(())
    }
}

/// The same text as `Display`, so that a failed property test prints a file that can be checked.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl Statement {
    /// The statement as a line of a program, without the line's end.
    pub fn display<'a>(&'a self, names: &'a Names) -> impl Display + 'a {
        Spelled(self, names)
    }
}

struct Spelled<'a, T>(T, &'a Names);

/// A keyword and its argument, or nothing.
struct Clause<T>(&'static str, Option<T>);

/// A number in the largest unit that divides it.
struct Scaled(u64, &'static [(u64, &'static str)]);

fn size(bytes: u64) -> Scaled {
    Scaled(bytes, &[(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "")])
}

fn takes(ns: u64) -> Clause<Scaled> {
    Clause(
        "takes ",
        (ns != DEFAULT_TAKES_NS).then_some(Scaled(ns, &[(1_000_000, "ms"), (1_000, "us"), (1, "ns")])),
    )
}

fn flag(keyword: &'static str, set: bool) -> Clause<&'static str> {
    Clause(keyword, set.then_some(""))
}

fn unless_zero(keyword: &'static str, number: u64) -> Clause<u64> {
    Clause(keyword, (number != 0).then_some(number))
}

fn keyword_of<T: PartialEq>(keywords: &[(T, &'static str)], meaning: T) -> &'static str {
    keywords.iter().find(|keyword| keyword.0 == meaning).map_or("?", |keyword| keyword.1)
}

impl Display for Scaled {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let unit = self.1.iter().find(|unit| self.0.is_multiple_of(unit.0) && (self.0 > 0 || unit.0 == 1));
        unit.map_or(Ok(()), |(scale, unit)| write!(f, "{}{unit}", self.0 / scale))
    }
}

impl<T: Display> Display for Clause<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.1.as_ref().map_or(Ok(()), |argument| write!(f, " {}{argument}", self.0))
    }
}

impl Display for Spelled<'_, Region> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1[self.0.name()])?;
        self.0.bytes().map_or(Ok(()), |bytes| write!(f, "[{bytes:?}]"))
    }
}

/// The stride and the number of the evenly spaced pieces that `accesses` begins with, if that is the shorter way to say them.
fn strided(accesses: &[(Mode, Region)]) -> Option<(u64, usize)> {
    let [(mode, first), (_, second), ..] = *accesses else { return None };
    let stride = second.bytes()?.start.checked_sub(first.bytes()?.start)?;
    let next = |region: Region| {
        let bytes = region.bytes()?;
        Some((
            mode,
            Region::part(first.name(), bytes.start.checked_add(stride)?..bytes.end.checked_add(stride)?),
        ))
    };
    let count = 1 + accesses.windows(2).take_while(|pair| next(pair[0].1) == Some(pair[1])).count();
    (count >= 4).then_some((stride, count))
}

impl Display for Spelled<'_, &[(Mode, Region)]> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut said = "";
        for (mode, keyword) in
            [(Mode::Use, "uses"), (Mode::Read, "reads"), (Mode::Write, "writes"), (Mode::Atomic, "writes")]
        {
            let (open, close) = if mode == Mode::Atomic { ("atomic(", ")") } else { ("", "") };
            let mut at = 0;
            while let Some(skipped) = self.0[at..].iter().position(|access| access.0 == mode) {
                let (region, run) = (self.0[at + skipped].1, strided(&self.0[at + skipped..]));
                write!(f, "{} {open}", flag(keyword, std::mem::replace(&mut said, keyword) != keyword))?;
                match run.zip(region.bytes()) {
                    Some(((stride, count), bytes)) => write!(
                        f,
                        "{}[{bytes:?} every {stride} times {count}]{close}",
                        &self.1[region.name()]
                    )?,
                    None => write!(f, "{}{close}", Spelled(region, self.1))?,
                }
                at += skipped + run.map_or(1, |run| run.1);
            }
        }
        Ok(())
    }
}

impl Display for Spelled<'_, &Statement> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names = self.1;
        let n = |name: Name| &names[name];
        let r = |region: Region| Spelled(region, names);
        let named = |keyword, name: Option<Name>| Clause(keyword, name.map(n));
        let actor = |stream: Option<Name>| stream.map_or("host", n);
        match *self.0 {
            Statement::Stream { name, kind, device } => {
                let blocking = flag("blocking", kind == StreamKind::Blocking);
                let legacy = flag("legacy", kind == StreamKind::Legacy);
                write!(f, "stream {}{blocking}{legacy}{}", n(name), unless_zero("device ", device.into()))
            }
            Statement::Event { name, device } => {
                write!(f, "event {}{}", n(name), unless_zero("device ", device.into()))
            }
            Statement::Timeline { name, value } => {
                write!(f, "timeline {}{}", n(name), unless_zero("", value))
            }
            Statement::Alloc { name, size: bytes, on } => {
                write!(f, "alloc {} {}{}", n(name), size(bytes), named("on ", on))
            }
            Statement::Pinned { name, size: bytes } => write!(f, "pinned {} {}", n(name), size(bytes)),
            Statement::Pageable { name, size: bytes } => write!(f, "pageable {} {}", n(name), size(bytes)),
            Statement::View { name, region } => write!(f, "view {} {}", n(name), r(region)),
            Statement::Free { buffer, on } => write!(f, "free {}{}", n(buffer), named("on ", on)),
            Statement::Launch { stream, label, joins, ref accesses, takes_ns } => {
                write!(f, "launch {}{}", n(stream), named("as ", label))?;
                if let Some((collective, rank)) = joins {
                    write!(f, " joins {} {rank}", n(collective))?;
                }
                write!(f, "{}{}", Spelled(&accesses[..], names), takes(takes_ns))
            }
            Statement::Copy { stream, label, from, to, takes_ns } => {
                write!(
                    f,
                    "copy {}{} {} -> {}{}",
                    n(stream),
                    named("as ", label),
                    r(from),
                    r(to),
                    takes(takes_ns)
                )
            }
            Statement::Fill { stream, label, region, takes_ns } => {
                write!(f, "fill {}{} {}{}", n(stream), named("as ", label), r(region), takes(takes_ns))
            }
            Statement::Record { event, stream, external } => {
                write!(f, "record {} on {}{}", n(event), n(stream), flag("external", external))
            }
            Statement::Wait { stream, event, external } => {
                write!(f, "wait {} {}{}", n(stream), n(event), flag("external", external))
            }
            Statement::Sync(name) => write!(f, "sync {}", n(name)),
            Statement::SyncAll => f.write_str("sync all"),
            Statement::Read(region) => write!(f, "read {}", r(region)),
            Statement::Write(region) => write!(f, "write {}", r(region)),
            Statement::Signal { stream, timeline, value } => {
                write!(f, "signal {} {} {value}", actor(stream), n(timeline))
            }
            Statement::Await { stream, timeline, value } => {
                write!(f, "await {} {} {value}", actor(stream), n(timeline))
            }
            Statement::Expect { timeline, value } => write!(f, "expect {} {value}", n(timeline)),
            Statement::Callback { stream, ref body } => {
                write!(f, "callback {} {}", n(stream), body.display(names))
            }
            Statement::Destroy(name) => write!(f, "destroy {}", n(name)),
            Statement::Repeat(times) => write!(f, "repeat {times}"),
            Statement::End => f.write_str("end"),
            Statement::Exit => f.write_str("exit"),
            Statement::Collective { name, ranks } => write!(f, "collective {} {ranks}", n(name)),
            Statement::Capture { stream, relaxed } => {
                write!(f, "capture {}{}", n(stream), flag("relaxed", relaxed))
            }
            Statement::Graph { name, stream } => write!(f, "graph {} from {}", n(name), n(stream)),
            Statement::Replay { stream, graph } => write!(f, "replay {} {}", n(stream), n(graph)),
            Statement::Query { name, ready } => {
                write!(f, "query {} {}", n(name), if ready { "ready" } else { "busy" })
            }
            Statement::SyncDevice(device) => write!(f, "sync all device {device}"),
            Statement::Drain(device) => write!(f, "drain{}", unless_zero("device ", device.into())),
            Statement::Thread(thread) => write!(f, "thread {}", actor(thread)),
            Statement::Notify(thread) => write!(f, "notify {}", actor(thread)),
            Statement::Retire(thread) => write!(f, "retire {}", actor(thread)),
            Statement::Refused { why, subject } => {
                write!(f, "refused {}{}", keyword_of(&Refusal::KEYWORDS, why), named("", subject))
            }
            Statement::Staging { name, size: bytes } => write!(f, "staging {} {}", n(name), size(bytes)),
            Statement::Owner { buffer, device } => write!(f, "owner {} device {device}", n(buffer)),
            Statement::Peer { from, to, enabled } => write!(f, "peer {from} {to}{}", flag("off", !enabled)),
            Statement::Post { stream, flag, value } => {
                write!(f, "post {} {} {value}", actor(stream), r(flag))
            }
            Statement::Until { stream, flag, test, value } => {
                let test = keyword_of(&Test::KEYWORDS, test);
                write!(f, "until {} {} {test} {value}", actor(stream), r(flag))
            }
            Statement::Pass => f.write_str("pass"),
            Statement::Hang => f.write_str("hang"),
            Statement::Amend { graph, kernel, ref accesses } => {
                write!(f, "amend {} {kernel}{}", n(graph), Spelled(&accesses[..], names))
            }
            Statement::Kernel { ending, ref text } => {
                let text = text
                    .replace(|c: char| c == '#' || (c != ' ' && c.is_whitespace()) || c.is_control(), "?");
                write!(f, "kernel {} {text}", keyword_of(&Ending::KEYWORDS, ending))
            }
        }
    }
}
