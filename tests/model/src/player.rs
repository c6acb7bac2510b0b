//! Carries out steps on a runtime, and writes down each operation that it accepted.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use tidelock::{
    Buffer, Completion, Error, ErrorKind, Graph, Grid, Kernel, Op, Promise, Result, Runtime, Signaller,
    Stream, StreamOptions, Transfer,
};
use tidelock_sim::Fault;

use crate::judge::{Effect, Entry, History, Place, mix};
use crate::{Focus, Setup, Step};

/// Takes `(source, target, [from, to], [from, to], salt)`.
static MIX: LazyLock<Kernel> = LazyLock::new(|| {
    Kernel::new("mix").host(|call| {
        let range = |index| call.scalar::<[usize; 2]>(index).map(|[from, to]| from..to);
        let (source, mut target, salt) = (call.read::<u32>(0)?, call.write::<u32>(1)?, call.scalar(4)?);
        for (target, &source) in target[range(3)?].iter_mut().zip(source[range(2)?].iter().cycle()) {
            *target = mix(*target, source, salt);
        }
        Ok(())
    })
});

#[derive(Clone, Copy)]
enum Move {
    Alloc,
    Drop,
    SwapStream,
    Trim,
    Mix,
    Copy,
    Fill,
    Upload,
    Download,
    Wait,
    Poll,
    Freeze,
    Fail,
    Defer,
    Promise,
    Open,
    Capture,
    Replay,
}

fn moves(focus: Focus) -> Vec<Move> {
    use Move::*;
    let hazards =
        [Alloc, Mix, Mix, Mix, Mix, Mix, Mix, Copy, Copy, Fill, Upload, Download, Download, Wait, Poll];
    let pool = [Alloc, Alloc, Alloc, Alloc, Drop, Drop, Drop, Drop, SwapStream, Trim, Freeze];
    let held = [Fail, Defer, Promise, Open, Open, Drop, Alloc];
    match focus {
        Focus::Hazards => hazards.to_vec(),
        Focus::Pool => [&hazards[..], &pool].concat(),
        Focus::Timelines => [&hazards[..], &held].concat(),
        Focus::Faults => [&hazards[..], &hazards, &pool, &held, &[Capture, Replay, Replay]].concat(),
    }
}

#[derive(Clone)]
struct Live {
    id: usize,
    buffer: Buffer<u32>,
    /// For a promised buffer: the entry that stands for the promise.
    promise: Option<usize>,
}

/// Something that the host has yet to do, and that work may be held for.
enum Debt {
    Signal(Signaller, bool),
    Promise(Promise<u32>, Vec<u32>, bool, usize),
}

enum Handle {
    Plain(Completion),
    Download(Transfer<Vec<u32>>),
    None,
}

/// What a step's operation depends on, beyond its bytes.
#[derive(Default)]
struct Links {
    after: Vec<usize>,
    doomed: Option<String>,
}

pub struct Player<'a> {
    runtime: &'a Runtime,
    setup: &'a Setup,
    moves: Vec<Move>,
    streams: Vec<Stream>,
    live: Vec<Live>,
    debts: Vec<Debt>,
    graph: Option<(Graph, u32, Vec<Effect>, Vec<usize>)>,
    /// Timelines that an entry raises to 1.
    signalled: Vec<(Signaller, usize)>,
    handles: Vec<Handle>,
    history: History,
    callbacks: (usize, Arc<AtomicUsize>),
}

impl<'a> Player<'a> {
    pub fn new(runtime: &'a Runtime, setup: &'a Setup) -> Self {
        let options = |index| StreamOptions::new().device(index % setup.devices);
        Self {
            runtime,
            setup,
            moves: moves(setup.focus),
            streams: (0..4)
                .filter_map(|index| runtime.stream_with(format!("s{index}"), options(index)).ok())
                .collect(),
            live: Vec::new(),
            debts: Vec::new(),
            graph: None,
            signalled: Vec::new(),
            handles: Vec::new(),
            history: History::default(),
            callbacks: Default::default(),
        }
    }

    pub fn first_stream(&self) -> Option<&Stream> {
        self.streams.first()
    }

    pub fn step_mostly_on_first_stream(&mut self, mut step: Step) {
        step[1] *= u8::from(step[1] < 32);
        self.step(step);
    }

    pub fn step(&mut self, step: Step) {
        let Some(stream) = pick(&self.streams, step[1]).cloned() else { return };
        let Err(error) = self.try_step(&stream, step) else { return };
        let expected = match error.kind() {
            ErrorKind::OutOfMemory => self.setup.focus != Focus::Hazards,
            ErrorKind::InvalidArgument => error.to_string().contains("frozen"),
            ErrorKind::DeviceLost | ErrorKind::ShutDown | ErrorKind::Driver => !self.setup.faults.is_empty(),
            _ => false,
        };
        assert!(expected, "{error:?}");
    }

    fn try_step(&mut self, stream: &Stream, step: Step) -> Result<()> {
        let [what, _, first, second, a, b, c, _] = step;
        let here: Vec<_> =
            self.live.iter().filter(|live| live.buffer.device() == stream.device()).cloned().collect();
        let what = if here.len() < 2 { Move::Alloc } else { *pick(&self.moves, what).unwrap() };
        let data = |len: usize| {
            (0..len as u32).map(|at| mix(at, u32::from(a), u32::from(c) << 8)).collect::<Vec<_>>()
        };
        let Some(to) = pick(&here, first).cloned().filter(|_| !matches!(what, Move::Alloc | Move::Promise))
        else {
            drop(here);
            return self.alloc(stream, step, data(1 + usize::from(a)), matches!(what, Move::Promise));
        };
        let others: Vec<_> = here.into_iter().filter(|live| live.id != to.id).collect();
        let (from, words) = (pick(&others, second).unwrap().clone(), part(to.buffer.len(), a, b));
        let (place, slice) = (Place { buffer: to.id, words: words.clone() }, to.buffer.slice(words.clone())?);
        match what {
            Move::Drop => self.live.retain(|live| live.id != to.id),
            Move::SwapStream => {
                let index = usize::from(step[1]) % self.streams.len();
                self.streams[index] =
                    self.runtime.stream_with("new", StreamOptions::new().device(stream.device()))?;
            }
            Move::Trim => drop(self.runtime.trim()?),
            Move::Freeze if a < 64 => to.buffer.freeze()?,
            Move::Mix => {
                let effect = mix_effect(&from, &to, step);
                self.submit(stream, step, vec![effect.clone()], &[&from, &to], |op| {
                    launch(op, &from, &to, &effect)
                })?;
            }
            Move::Copy => {
                // Either buffer may be on the other device.
                let from = pick(&self.live, second).filter(|live| live.id != to.id).cloned().unwrap_or(from);
                let (from, to) = if c % 2 == 0 { (from, to) } else { (to, from) };
                let (source, target) = (part(from.buffer.len(), b, c), part(to.buffer.len(), a, b));
                let len = source.len().min(target.len());
                let [source, target] = [(&from, source), (&to, target)]
                    .map(|(live, words)| Place { buffer: live.id, words: words.start..words.start + len });
                let slices =
                    (from.buffer.slice(source.words.clone())?, to.buffer.slice(target.words.clone())?);
                let copy = |op: Op<'_>| op.copy(&slices.0, &slices.1).map(Handle::Plain);
                self.submit(stream, step, vec![Effect::Copy(source, target)], &[&from, &to], copy)?;
            }
            Move::Fill => {
                let (value, fill) =
                    (u32::from(c), |op: Op<'_>| op.fill(&slice, u32::from(c)).map(Handle::Plain));
                self.submit(stream, step, vec![Effect::Set(place, vec![value; words.len()])], &[&to], fill)?;
            }
            Move::Upload => {
                let upload = |op: Op<'_>| op.upload_to(data(words.len()), &slice).map(Handle::Plain);
                self.submit(stream, step, vec![Effect::Set(place, data(words.len()))], &[&to], upload)?;
            }
            Move::Download => {
                self.submit(stream, step, vec![Effect::Read(place)], &[&to], |op| {
                    op.download(&slice).map(Handle::Download)
                })?;
            }
            Move::Fail | Move::Defer => {
                let doom = matches!(what, Move::Fail).then(|| format!("doom {}.", self.handles.len()));
                let result = doom.clone().map_or(Ok(()), |doom| Err(Error::other(doom)));
                let blocks = c % 4 == 0;
                self.submit_with(stream, step, vec![Effect::Touch(place)], &[&to], blocks, |op| {
                    let op = op.write(&slice);
                    if blocks { op.run(|_| result) } else { op.defer(|_| result) }.map(Handle::Plain)
                })?;
                let entry = self.history.entries.last_mut().unwrap();
                // Whichever of the two comes first is the cause, and both start like this.
                entry.doomed = if entry.doomed.is_some() { Some("doom".into()) } else { doom };
            }
            Move::Wait | Move::Poll => self.look(matches!(what, Move::Wait), step)?,
            Move::Open if !self.debts.is_empty() => {
                let debt = self.debts.swap_remove(usize::from(a) % self.debts.len());
                self.pay(debt);
            }
            Move::Capture => self.capture(stream, step, &from, &to)?,
            Move::Replay => self.replay(stream)?,
            _ => {}
        }
        Ok(())
    }

    fn alloc(&mut self, stream: &Stream, step: Step, data: Vec<u32>, promised: bool) -> Result<()> {
        let (id, len) = (self.history.lengths.len(), data.len());
        let effects = vec![Effect::Set(Place { buffer: id, words: 0..len }, data.clone())];
        if promised {
            let (promise, buffer) = stream.promise(len)?;
            let (entry, fails) = (self.handles.len(), step[5] < 40);
            self.history.lengths.push(len);
            let links = Links { after: Vec::new(), doomed: fails.then(|| "doom".into()) };
            self.note(String::new(), effects, vec![stream.device()], links, Handle::None);
            self.history.entries[entry].may_fail = true;
            self.live.push(Live { id, buffer, promise: Some(entry) });
            self.debts.push(Debt::Promise(promise, data, fails, entry));
            return Ok(());
        }
        let live = Live { id, buffer: stream.alloc(len)?, promise: None };
        self.history.lengths.push(len);
        self.live.push(live.clone());
        // The first use may be on any stream of the device, and now and then there is none.
        let streams: Vec<_> =
            self.streams.iter().filter(|other| other.device() == stream.device()).cloned().collect();
        if !step[5].is_multiple_of(8) {
            let upload = |op: Op<'_>| op.upload_to(&data, &live.buffer).map(Handle::Plain);
            self.submit(pick(&streams, step[6]).unwrap(), step, effects, &[&live], upload)?;
        }
        Ok(())
    }

    fn submit(
        &mut self,
        stream: &Stream,
        step: Step,
        effects: Vec<Effect>,
        buffers: &[&Live],
        end: impl FnOnce(Op<'_>) -> Result<Handle>,
    ) -> Result<()> {
        self.submit_with(stream, step, effects, buffers, false, end)
    }

    /// Submits an operation, with whatever further order the step's last byte asks for.
    fn submit_with(
        &mut self,
        stream: &Stream,
        step: Step,
        effects: Vec<Effect>,
        buffers: &[&Live],
        blocks: bool,
        end: impl FnOnce(Op<'_>) -> Result<Handle>,
    ) -> Result<()> {
        if blocks {
            self.pay_all();
        }
        let (index, which) = (self.handles.len(), step[2] ^ step[4]);
        let mut links =
            Links { after: buffers.iter().filter_map(|live| live.promise).collect(), doomed: None };
        let held = matches!(self.setup.focus, Focus::Timelines | Focus::Faults);
        let (own, _) = self.runtime.timeline("own", 0)?;
        let signalled = pick(&self.signalled, which).cloned();
        let earlier = (usize::from(which) < index).then(|| index - 1 - usize::from(which) % 8);
        let mut op = stream.op(format!("op{index}"));
        let choice = if held { step[7] % 24 } else { 0 };
        match (choice, &signalled, earlier.and_then(|earlier| Some((earlier, self.completion(earlier)?)))) {
            (1 | 2, ..) if !blocks => {
                op = op.wait(own.timeline(), 1);
                links.doomed = (which < 40).then(|| "doom".into());
                self.debts.push(Debt::Signal(own.clone(), which < 40));
            }
            (3 | 4, ..) => op = op.signal(&own, 1),
            (5 | 6, Some((signaller, entry)), _) => {
                op = op.wait(signaller.timeline(), 1);
                links.after.push(*entry);
            }
            (7, _, Some((earlier, completion))) => {
                op = op.after(&completion);
                links.after.push(earlier);
            }
            (8, ..) => op = op.may_block(),
            _ => {}
        }
        let handle = end(op)?;
        if matches!(choice, 3 | 4) {
            self.signalled.push((own, index));
        }
        let devices = buffers.iter().map(|live| live.buffer.device()).chain([stream.device()]).collect();
        self.note(format!("op{index}"), effects, devices, links, handle);
        Ok(())
    }

    fn note(&mut self, name: String, effects: Vec<Effect>, devices: Vec<u32>, links: Links, handle: Handle) {
        let Links { after, mut doomed } = links;
        // A promise's failure is named after each operation that meets it, so its dependents' texts differ.
        let promises =
            || after.iter().map(|&entry| &self.history.entries[entry]).filter(|entry| entry.name.is_empty());
        doomed = doomed.or(promises().find_map(|promise| promise.doomed.clone()));
        let may_fail = promises().next().is_some();
        self.history.entries.push(Entry {
            name,
            effects,
            devices,
            after,
            doomed,
            may_fail,
            result: Ok(None),
        });
        self.handles.push(handle);
    }

    fn completion(&self, entry: usize) -> Option<Completion> {
        match self.handles.get(entry)? {
            Handle::Plain(completion) => Some(completion.clone()),
            Handle::Download(transfer) => Some(transfer.completion().clone()),
            Handle::None => None,
        }
    }

    fn look(&mut self, waits: bool, step: Step) -> Result<()> {
        let entry = self.handles.len().saturating_sub(1 + usize::from(step[4] % 16));
        let Some(completion) = self.completion(entry) else { return Ok(()) };
        if waits {
            self.pay_all();
            let kind = completion.wait().err().map(|error| error.kind());
            assert_ne!(kind, Some(ErrorKind::Deadlock), "{:?}", completion.wait());
            assert_ne!(completion.is_done().ok(), Some(false));
        } else if step[5].is_multiple_of(2) {
            let _ = completion.is_done();
        } else {
            let count = self.callbacks.1.clone();
            completion.on_complete(move |_| {
                count.fetch_add(1, Ordering::Relaxed);
            })?;
            self.callbacks.0 += 1;
        }
        Ok(())
    }

    fn capture(&mut self, stream: &Stream, step: Step, from: &Live, to: &Live) -> Result<()> {
        self.pay_all();
        let streams: Vec<_> = self.streams.iter().filter(|other| other.device() == stream.device()).collect();
        let mut effects = Vec::new();
        let graph = self.runtime.capture("graph", &streams, || {
            (0..4).try_for_each(|turn| {
                let (mut step, pair) = (step, if step[7] >> turn & 1 == 0 { (from, to) } else { (to, from) });
                step.rotate_left(turn);
                effects.push(mix_effect(pair.0, pair.1, step));
                launch(pick(&streams, step[3]).unwrap().op("captured"), pair.0, pair.1, &effects[turn])
                    .map(drop)
            })
        })?;
        self.graph = Some((
            graph,
            stream.device(),
            effects,
            [from, to].iter().filter_map(|live| live.promise).collect(),
        ));
        Ok(())
    }

    fn replay(&mut self, stream: &Stream) -> Result<()> {
        let Some((graph, device, effects, promises)) =
            self.graph.as_ref().filter(|graph| graph.1 == stream.device())
        else {
            return Ok(());
        };
        let name = format!("op{}", self.handles.len());
        let handle = Handle::Plain(stream.op(name.clone()).launch_graph(graph)?);
        self.note(
            name,
            effects.clone(),
            vec![*device],
            Links { after: promises.clone(), doomed: None },
            handle,
        );
        Ok(())
    }

    fn pay(&mut self, debt: Debt) {
        match debt {
            Debt::Signal(signaller, true) => signaller.fail(Error::other("doom of a timeline")),
            Debt::Signal(signaller, false) => drop(signaller.signal(1)),
            Debt::Promise(promise, _, true, entry) => {
                promise.fail(Error::other("doom of a promise"));
                self.history.entries[entry].result = Err(Error::other("doom of a promise"));
            }
            Debt::Promise(promise, data, false, _) => {
                let (head, tail) = data.split_at(data.len() / 2);
                let kept = promise
                    .write(head.len(), tail)
                    .and_then(|()| promise.write(0, head))
                    .and_then(|()| promise.finish());
                assert!(kept.is_ok() || !self.setup.faults.is_empty(), "{kept:?}");
            }
        }
    }

    fn pay_all(&mut self) {
        while let Some(debt) = self.debts.pop() {
            self.pay(debt);
        }
    }

    /// Reads back every buffer, drops all handles while work is still pending, and collects the results.
    pub fn finish(mut self) -> History {
        for live in std::mem::take(&mut self.live) {
            let Some(stream) =
                self.streams.iter().rfind(|stream| stream.device() == live.buffer.device()).cloned()
            else {
                continue;
            };
            let all = Effect::Read(Place { buffer: live.id, words: 0..live.buffer.len() });
            let read = self.submit(&stream, [0; 8], vec![all], &[&live], |op| {
                op.download(&live.buffer).map(Handle::Download)
            });
            assert!(read.is_ok() || !self.setup.faults.is_empty(), "{read:?}");
        }
        (self.streams, self.graph) = (Vec::new(), None);
        self.pay_all();
        for (handle, entry) in self.handles.into_iter().zip(&mut self.history.entries) {
            match handle {
                Handle::Plain(completion) => entry.result = completion.wait().map(|()| None),
                Handle::Download(transfer) => {
                    let ended = transfer.completion().wait();
                    entry.result = ended.and_then(|()| match transfer.wait() {
                        // The copy succeeded, but the exit has taken its bytes.
                        Err(error)
                            if error.kind() == ErrorKind::ShutDown
                                && self.setup.faults.contains(&Fault::Exit) =>
                        {
                            Ok(None)
                        }
                        words => words.map(Some),
                    });
                }
                Handle::None => {}
            }
        }
        let _ = self.runtime.synchronize();
        let mut exited = false;
        for device in 0..self.setup.devices {
            if let Err(error) = self.runtime.stream_with("probe", StreamOptions::new().device(device)) {
                exited |= error.kind() == ErrorKind::ShutDown;
                self.history.lost.push(device);
            }
        }
        assert!(
            exited || self.callbacks.0 == self.callbacks.1.load(Ordering::Relaxed),
            "a callback was lost"
        );
        self.history
    }
}

fn pick<T>(items: &[T], byte: u8) -> Option<&T> {
    items.get(usize::from(byte).checked_rem(items.len())?)
}

/// A non-empty range within `len`: often all of it, and often on boundaries that other ranges share.
fn part(len: usize, a: u8, b: u8) -> Range<usize> {
    let (a, b) = (usize::from(a), usize::from(b));
    let [a, b] = match (a + b) % 3 {
        0 => return 0..len,
        1 => [a % 4 * len / 4, b % 5 * len / 4],
        _ => [a % len, b % len],
    };
    let start = a.min(b);
    start..a.max(b).max(start + 1)
}

fn mix_effect(from: &Live, to: &Live, step: Step) -> Effect {
    let [.., a, b, c, _] = step;
    let source = Place { buffer: from.id, words: part(from.buffer.len(), b, c) };
    Effect::Mix(source, Place { buffer: to.id, words: part(to.buffer.len(), a, b) }, u32::from(c))
}

fn launch(op: Op<'_>, from: &Live, to: &Live, effect: &Effect) -> Result<Handle> {
    let Effect::Mix(source, target, salt) = effect else { unreachable!("only a mix is a kernel") };
    let ends = |place: &Place| [place.words.start, place.words.end];
    // Two ranges that meet, as a paged cache's would.
    let middle = target.words.start + target.words.len() / 2;
    let (reads, writes) = ([source.words.clone()], [middle..target.words.end, target.words.start..middle]);
    let all = target.words.len() == to.buffer.len();
    let written = if all { to.buffer.write() } else { to.buffer.write().only(&writes) };
    let args = (from.buffer.read().only(&reads), written, ends(source), ends(target), *salt);
    // SAFETY: The kernel touches the two ranges that it is given, which are the ones declared.
    unsafe { op.launch(&MIX, Grid::linear(1), args) }.map(Handle::Plain)
}
