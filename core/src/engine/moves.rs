//! Submits the loads and write-backs of resident buffers, as ordinary operations.

use super::Engine;
use super::keys::{PoolKey, ResidentKey};
use super::memory::Move;
use super::operation::{Label, Repeatable, Task};
use super::order::{Point, Slot};
use super::schedule::Turn;
use crate::backend::Piece;

impl Engine {
    /// Fills those of these copies that hold nothing yet, or whose load failed.
    pub fn load(&mut self, pool: PoolKey, keys: impl Iterator<Item = ResidentKey>) {
        let moves =
            keys.filter_map(|key| self.memory.load_of(key, |buffer| self.schedule.is_poisoned(buffer)));
        self.submit_moves("load", self.memory.residency().movers(pool)[0], &moves.collect::<Vec<_>>());
    }

    /// Evicts what `victims` has just chosen. None of them needs a home.
    pub fn evict(&mut self, pool: PoolKey, victims: &[ResidentKey]) {
        let moves: Vec<_> = victims.iter().filter_map(|&key| self.memory.write_back_of(key)).collect();
        self.submit_moves("write back", self.memory.residency().movers(pool)[1], &moves);
        victims.iter().for_each(|&key| self.memory.drop_copy(&self.order, key));
    }

    /// Ends a resident buffer. With `write_back`, a home that the user still has gets its last contents.
    pub fn remove_resident(&mut self, key: ResidentKey, write_back: bool) {
        if let Some(last) = self.memory.last_write_back(key).filter(|_| write_back) {
            // If its last write is held, it waits there, and does not hold up the pool's other write-backs.
            let writers = self.memory.conflicts(last.from.buffer, None, false).into_iter();
            let held = writers.filter(|&point| !self.order.is_issued(point)).map(Point::slot).min();
            let residency = self.memory.residency();
            self.submit_moves(
                "write back",
                held.unwrap_or(residency.movers(residency.pool_of(key))[1]),
                &[last],
            );
        }
        self.memory.remove_resident(&self.order, key);
    }

    fn submit_moves(&mut self, verb: &'static str, slot: Slot, moves: &[Move]) {
        // A failure reaches all that its operation writes, so while there is one, each buffer moves alone (P9).
        for batch in moves.chunks(if self.schedule.has_failures() { 1 } else { usize::MAX }) {
            let residency = self.memory.residency();
            let name = match (residency.name_of(batch[0].key), batch.len()) {
                (None, _) => verb.into(),
                (Some(name), 1) => format!("{verb} {name}").into(),
                (Some(name), count) => format!("{verb} {name} and {} more", count - 1).into(),
            };
            let label = Label { name, site: residency.request_of(batch[0].key).1, ..Label::new("") };
            let uses: Vec<_> = batch.iter().flat_map(|each| [each.from, each.to]).collect();
            let pieces = batch.iter().map(|each| Piece::between(each.from.region, each.to.region)).collect();
            let (point, _) = self.submit_held(
                slot,
                label,
                &uses,
                Default::default(),
                Task::Plain(Repeatable::Copies(pieces)),
            );
            batch.iter().for_each(|&each| self.memory.moved(each, point));
        }
    }

    /// The next moves of a pool's that hold memory until they are issued, and are about to be.
    pub fn unissued_moves(&self, pool: PoolKey) -> Vec<Point> {
        let moving =
            |&slot: &Slot| matches!(self.schedule.turn(slot), Turn::Issuing | Turn::Ready | Turn::Throttled);
        self.memory
            .residency()
            .movers(pool)
            .into_iter()
            .filter(moving)
            .map(|slot| self.order.next_to_issue(slot))
            .collect()
    }

    /// For each held operation that keeps some of a pool's resident memory and needs no further signal, the first
    /// operation that it waits for.
    pub fn holders_that_will_move(&self, pool: PoolKey) -> Vec<Point> {
        let held = self.memory.residency().holders(pool).filter(|&point| !self.order.is_issued(point));
        held.filter_map(|point| self.schedule.first_in_line(point))
            .map(|slot| self.order.next_to_issue(slot))
            .collect()
    }
}
