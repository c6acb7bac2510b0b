//! Findings in PyTorch's words.

use rustc_hash::FxHashSet;
use tidelock_trace::checker::{Explanation, Finding, Kind, Party, Site};
use tidelock_trace::program::{Mode, Name, Names};
use tidelock_trace::report::{Caller, Entry};

/// A finding, and where the memory of each of its accesses was allocated.
pub struct Found<'a> {
    pub finding: &'a Finding,
    pub allocations: &'a [Site],
}

/// Whether two tensors that had one block of the allocator's in turn are in a race.
fn is_reuse(finding: &Finding) -> bool {
    match finding.parties() {
        [Party { access: Some(later), .. }, Party { access: Some(earlier), .. }] => {
            later.through != earlier.through
        }
        _ => false,
    }
}

/// Leaves out the races that follow from a use after a free which is reported itself.
pub fn distinct<'a>(found: impl Iterator<Item = Found<'a>>) -> Vec<Found<'a>> {
    let mut found: Vec<_> = found.collect();
    let freed = found.iter().filter(|found| found.finding.kind() == Kind::UseAfterFree);
    let late: FxHashSet<_> = freed.map(|found| found.finding.parties()[0].site).collect();
    found.retain(|Found { finding, .. }| !(is_reuse(finding) && late.contains(&finding.parties()[1].site)));
    found
}

/// What an [`Entry`] borrows.
pub struct Told<'a> {
    finding: &'a Finding,
    words: Explanation,
    callers: Vec<Caller>,
}

impl Told<'_> {
    pub fn entry(&self) -> Entry<'_> {
        Entry {
            finding: self.finding,
            words: self.words.clone(),
            callers: self.callers.iter().collect(),
            notes: Vec::new(),
        }
    }
}

fn stream(party: &Party, names: &Names) -> String {
    match party.stream {
        None => "the host".into(),
        Some(Name::LEGACY) => "the default stream".into(),
        Some(stream) => format!("`{}`", &names[stream]),
    }
}

fn actor(party: &Party, names: &Names) -> String {
    let operation = party.label.map(|label| format!("`{}` on ", &names[label]));
    operation.unwrap_or_default() + &stream(party, names)
}

fn verb(party: &Party) -> (&'static str, &'static str) {
    match party.access.as_ref().map(|access| access.mode) {
        Some(Mode::Write) => ("writes", "writing"),
        Some(Mode::Read) => ("reads", "reading"),
        _ => ("uses", "using"),
    }
}

pub fn tell<'a, 'b>(found: &Found<'a>, names: &Names, caller: &impl Fn(Site) -> &'b Caller) -> Told<'a> {
    let Found { finding, allocations } = *found;
    let place = |site| caller(site).stack.first().map_or("an unknown place".into(), ToString::to_string);
    let mut words = finding.explain(names, &place);
    match (finding.kind(), finding.parties()) {
        (Kind::Race | Kind::UnseenSync, [later, earlier @ Party { access: Some(_), .. }]) => {
            let ([this, other], [to, from]) = (
                [later, earlier].map(|party| actor(party, names)),
                [later, earlier].map(|party| stream(party, names)),
            );
            let what = match (is_reuse(finding), later.stream) {
                (true, _) => "the memory of a freed tensor, which",
                (_, None) => "pinned memory that",
                _ => "a tensor that",
            };
            words.message =
                format!("{this} {} {what} {other} may still be {}", verb(later).0, verb(earlier).1);
            words.labels = [later, earlier]
                .map(|party| (party.site, format!("{} {} it", stream(party, names), verb(party).0)))
                .into();
            words.help = match later.stream {
                _ if finding.kind() == Kind::UnseenSync => {
                    "another thread had waited for it; make sure that this thread follows that wait, or call `synchronize()` here".into()
                }
                None => format!(
                    "between the two, call `synchronize()` on {from} or on an event recorded there; or copy without `non_blocking=True`"
                ),
                _ if is_reuse(finding) => format!(
                    "a new tensor's memory is ready only on the stream that allocated it: allocate it on {to}, or make {to} `wait_stream` for that stream after the allocation"
                ),
                _ if earlier.stream.is_some_and(|stream| names[stream].starts_with("nccl")) => {
                    format!("call `wait()` on the collective's work, with {to} current, before {}", place(later.site))
                }
                _ => format!(
                    "after {} and before {}, make {to} wait for {from}: `consumer.wait_stream(producer)`, or `wait_event`",
                    place(earlier.site),
                    place(later.site)
                ),
            };
        }
        (Kind::UseAfterFree | Kind::UnseenSync, [late, free]) => {
            let on = stream(late, names);
            words.message = format!(
                "the caching allocator may reuse the memory of a freed tensor while {} is still using it",
                actor(late, names)
            );
            words.labels = vec![
                (late.site, format!("{on} uses it")),
                (free.site, "this later allocation may get its memory".into()),
            ];
            words.help = format!(
                "call `tensor.record_stream(stream)` with {on} before the tensor is dropped, or keep it until the stream that allocated it has done `wait_stream` for {on}"
            );
        }
        (Kind::NeedlessSync, _) => {
            words.help = "unless this `synchronize` is for a timer, remove it, or call it only on the stream or event whose result the host reads".into();
        }
        (Kind::UnrecordedWait, _) => {
            words.message = "this waits for an event that has not been recorded, and so does nothing".into();
            words.help = "call `event.record()` first: a later record does not count".into();
        }
        _ => {}
    }
    let mut callers: Vec<_> = words.labels.iter().map(|label| caller(label.0).clone()).collect();
    for (caller, party) in callers.iter_mut().zip(finding.parties()) {
        caller.call = party.label.map(|label| names[label].to_owned());
    }
    let labels: &[_] = if is_reuse(finding) {
        &["the new tensor is allocated here", "the freed one was allocated here"]
    } else {
        &["it was allocated here"]
    };
    for (&site, &label) in allocations.iter().zip(labels) {
        words.labels.push((site, label.into()));
        callers.push(caller(site).clone());
    }
    Told { finding, words, callers }
}
