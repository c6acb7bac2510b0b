//! Sends the commands that a step scope has gathered: as a graph if their shape has come before, and else one by one.

use super::driver::Driver;
use super::outlet::Outlet;
use super::scope::{Built, Eager, FEWEST_NODES, Graphs, Scope};
use super::state::Locked;
use crate::backend::{GraphNodes, Node, RawStream, Record, Work};
use crate::engine::Label;
use crate::engine::memory::Object;
use crate::engine::order::Slot;
use crate::sync::unheard_user_code;
use crate::{Error, Result};

/// A scope keeps this many graphs. A new one displaces only one that has been idle for `IDLE_RUNS`, so that a cycle through
/// more shapes than that does not build for ever.
const MOST_GRAPHS: usize = 128;
const IDLE_RUNS: u64 = 256;

pub(super) fn scope_of<'a>(locked: &'a mut Locked<'_>, slot: Slot) -> Option<&'a mut Scope> {
    locked.scopes.iter_mut().find(|scope| scope.slot == slot).map(|scope| &mut **scope)
}

/// Sees that the driver has all that counts as issued on a stream. Their operations have been told that they succeeded, so
/// after an error the caller must give the device up, without letting go of the lock.
pub(super) fn flush(locked: &mut Locked<'_>, slot: Slot) -> Result<()> {
    loop {
        if scope_of(locked, slot).is_some_and(|scope| scope.graphs.is_none()) {
            locked.doze(None);
        } else if locked.engine.schedule.has_woken() {
            // Now, since a waker that came back to this stream while we were sending would wait for us.
            locked.unlocked(|| ());
        } else {
            break;
        }
    }
    let (mappings, is_lost) = (locked.engine.memory.mappings(), locked.engine.schedule.is_lost(slot));
    let may_send = !is_lost && locked.check_running().is_ok();
    let Some(scope) = scope_of(locked, slot).filter(|scope| !scope.gathered.nodes().is_empty()) else {
        return Ok(());
    };
    let mut graphs = scope.graphs.take().expect("no other thread is sending");
    let mut gathered = std::mem::replace(&mut scope.gathered, std::mem::take(&mut graphs.spare));
    // Series of one shape within a run differ in their arguments, and each is cheaper to update from its own last launch.
    let key =
        gathered.shape().wrapping_add(if scope.nodes == GraphNodes::Changeable { scope.series } else { 0 });
    scope.series += u64::from(gathered.nodes().len() >= FEWEST_NODES);
    let Scope { stream, nodes: kind, runs: run, .. } = *scope;
    let (label, mut dropped) = (scope.label.clone(), Vec::new());

    let (eager, sent, entries) = locked.driver_unchecked(|driver| {
        let (nodes, graphs, dropped) = (gathered.nodes(), &mut *graphs, &mut dropped);
        let mut sender = Sender { driver, stream, kind, label: &label, mappings, run, graphs, dropped };
        let eager = may_send.then(|| sender.launch(key, nodes).err()).flatten();
        let rest = if eager.is_some() { nodes } else { &[] };
        let sent = rest.iter().try_for_each(|node| send(driver, stream, node));
        let entries = rest.len().max(1);
        unheard_user_code(|| {
            gathered.clear();
            dropped.iter_mut().for_each(|built| built.nodes.clear());
        });
        (eager, sent, entries)
    });

    let memory = &mut locked.engine.memory;
    for built in graphs.built.get_mut(&key).into_iter().chain(&mut dropped) {
        built.object.get_or_insert_with(|| memory.add_object(Some(Object::Graph(built.raw))));
    }
    dropped.into_iter().filter_map(|built| built.object).for_each(|object| memory.release_object(object));
    locked.engine.order.add_entries(slot, entries);
    graphs.spare = gathered;
    let scope = scope_of(locked, slot).expect("a run does not end while a thread is sending");
    eager.into_iter().for_each(|reason| scope.note(reason));
    if scope.gathered.nodes().is_empty() {
        // Its nodes are more likely to be those of the next run.
        std::mem::swap(&mut scope.gathered, &mut graphs.spare);
    }
    scope.graphs = Some(graphs);
    locked.engine.schedule.changed();
    sent
}

fn send(driver: Driver<'_>, stream: RawStream, node: &Node) -> Result<()> {
    let (name, site) = node.label();
    node.with_command(stream, |command| driver.submit(|| command))
        .map(drop)
        .map_err(|error| error.at(name, site))
}

struct Sender<'a> {
    driver: Driver<'a>,
    stream: RawStream,
    kind: GraphNodes,
    label: &'a Label,
    mappings: u64,
    run: u64,
    graphs: &'a mut Graphs,
    /// Graphs to give back to the driver.
    dropped: &'a mut Vec<Built>,
}

fn refused(error: Error) -> Eager {
    Eager::Refused(error.to_string())
}

impl Sender<'_> {
    fn launch(&mut self, key: u64, nodes: &[Node]) -> Result<(), Eager> {
        if nodes.len() < FEWEST_NODES {
            return Err(Eager::Short(nodes[0].label().0.clone()));
        }
        let Self { driver, stream, label, mappings, .. } = *self;
        if self.kind != GraphNodes::Changeable {
            // Such a graph may keep memory that has been freed.
            self.dropped.extend(
                self.graphs.built.extract_if(|_, built| built.mappings != mappings).map(|(_, built)| built),
            );
        }
        if let Err(reason) = self.update(key, nodes) {
            self.dropped.extend(self.graphs.built.remove(&key));
            return Err(reason);
        }
        if !self.graphs.built.contains_key(&key) {
            self.build(key, nodes)?;
        }
        let built = self.graphs.built.get_mut(&key).expect("it was found or built");
        (built.mappings, built.run) = (mappings, self.run);
        let outlet =
            Outlet { driver, stream, waits: &[], record: Record::No, label, uses: &[], capturing: false };
        outlet.send(Work::Graph(built.raw)).map(drop).map_err(refused)
    }

    /// Makes the graph of this shape, if there is one, do what `nodes` do.
    fn update(&mut self, key: u64, nodes: &[Node]) -> Result<(), Eager> {
        let Some(built) = self.graphs.built.get_mut(&key) else { return Ok(()) };
        if built.nodes.len() != nodes.len() {
            return Err(Eager::NewShape);
        }
        let checked = self.driver.backend().simulation().is_some();
        // A driver may have looked up what the addresses of a copy or a fill meant.
        let is_stale = built.mappings != self.mappings;
        for (index, (old, new)) in built.nodes.iter_mut().zip(nodes).enumerate() {
            if !old.is_same(new, checked) || is_stale && !new.is_launch() {
                self.driver.update_graph(built.raw, index, new).map_err(refused)?;
                unheard_user_code(|| *old = new.clone());
            }
        }
        Ok(())
    }

    /// Building costs more than sending once, so it waits until a shape comes again.
    fn build(&mut self, key: u64, nodes: &[Node]) -> Result<(), Eager> {
        let Graphs { built, candidates, .. } = self.graphs;
        if !candidates.remove(key) {
            candidates.add(key);
            return Err(Eager::NewShape);
        }
        if built.len() >= MOST_GRAPHS {
            let oldest = built.iter().map(|(&key, built)| (built.run, key)).min();
            let (_, key) = oldest.filter(|&(run, _)| self.run - run > IDLE_RUNS).ok_or(Eager::Full)?;
            self.dropped.extend(built.remove(&key));
        }
        let raw = self.driver.build_graph(self.stream, nodes).map_err(refused)?;
        built.insert(
            key,
            Built { raw, object: None, nodes: nodes.to_vec(), mappings: self.mappings, run: self.run },
        );
        Ok(())
    }
}
