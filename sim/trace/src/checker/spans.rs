//! An interval map that can skip, in logarithmic time, all that is older than a given tick.
//!
//! An ordinary map would make every read of a whole buffer visit each page ever written in it.

use smallvec::{SmallVec, smallvec};

/// Nodes are searched from the front, which in a large tree misses the cache less than halving does.
const FANOUT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span<T> {
    pub from: u64,
    pub to: u64,
    pub tick: u64,
    pub value: T,
}

/// A B-tree of disjoint spans, never empty. Its depth grows only when the root splits.
#[derive(Clone, Debug)]
pub(super) struct Spans<T> {
    pub from: u64,
    pub to: u64,
    pub newest: u64,
    body: Body<T>,
}

#[derive(Clone, Debug)]
enum Body<T> {
    Leaf(SmallVec<[Span<T>; 1]>),
    Inner(Vec<Spans<T>>),
}

impl<T: Copy> Spans<T> {
    pub fn new(span: Span<T>) -> Self {
        Self { from: span.from, to: span.to, newest: span.tick, body: Body::Leaf(smallvec![span]) }
    }

    fn of(body: Body<T>) -> Self {
        let mut node = Self { from: 0, to: 0, newest: 0, body };
        node.refresh();
        node
    }

    fn refresh(&mut self) {
        let widen = |all: (u64, u64, u64), one: (u64, u64, u64)| (all.0.min(one.0), one.1, all.2.max(one.2));
        let none = (u64::MAX, 0, 0);
        (self.from, self.to, self.newest) = match &self.body {
            Body::Leaf(spans) => spans.iter().map(|span| (span.from, span.to, span.tick)).fold(none, widen),
            Body::Inner(nodes) => {
                nodes.iter().map(|node| (node.from, node.to, node.newest)).fold(none, widen)
            }
        };
    }

    /// Puts `span` over whatever held its bytes.
    pub fn assign(&mut self, span: Span<T>) {
        if span.from <= self.from && self.to <= span.to {
            *self = Self::new(span);
        } else if let Some(upper) = self.insert(span) {
            let lower = std::mem::replace(self, Self::new(span));
            *self = Self::of(Body::Inner(vec![lower, upper]));
        }
    }

    /// Returns the upper half of this node if it has grown too wide.
    fn insert(&mut self, span: Span<T>) -> Option<Self> {
        (self.from, self.to) = (self.from.min(span.from), self.to.max(span.to));
        self.newest = self.newest.max(span.tick);
        let upper = match &mut self.body {
            Body::Leaf(spans) => {
                let first = spans.iter().take_while(|old| old.to <= span.from).count();
                let end = first + spans[first..].iter().take_while(|old| old.from < span.to).count();
                let covered = &spans[first..end];
                let left = covered
                    .first()
                    .filter(|old| old.from < span.from)
                    .map(|old| Span { to: span.from, ..*old });
                let right =
                    covered.last().filter(|old| old.to > span.to).map(|old| Span { from: span.to, ..*old });
                let mut at = first;
                for new in [left, Some(span), right].into_iter().flatten() {
                    if at < end {
                        spans[at] = new;
                    } else {
                        spans.insert(at, new);
                    }
                    at += 1;
                }
                if at < end {
                    spans.drain(at..end);
                }
                (spans.len() > FANOUT).then(|| Body::Leaf(spans.drain(FANOUT / 2..).collect()))
            }
            Body::Inner(nodes) => {
                let first = nodes.iter().take_while(|node| node.to <= span.from).count().min(nodes.len() - 1);
                Self::erase_before(nodes, first + 1, span.to);
                if let Some(upper) = nodes[first].insert(span) {
                    nodes.insert(first + 1, upper);
                }
                (nodes.len() > FANOUT).then(|| Body::Inner(nodes.split_off(FANOUT / 2)))
            }
        }?;
        self.refresh();
        Some(Self::of(upper))
    }

    /// Removes all below `end` from `nodes[first..]`.
    fn erase_before(nodes: &mut Vec<Self>, first: usize, end: u64) {
        let gone = nodes[first..].iter().take_while(|node| node.to <= end).count();
        if gone > 0 {
            nodes.drain(first..first + gone);
        }
        let Some(node) = nodes.get_mut(first).filter(|node| node.from < end) else { return };
        match &mut node.body {
            Body::Leaf(spans) => {
                spans.retain(|span| span.to > end);
                spans[0].from = spans[0].from.max(end);
            }
            Body::Inner(nodes) => Self::erase_before(nodes, 0, end),
        }
        node.refresh();
    }

    /// Visits in order the spans newer than `tick` that touch `from..to`, while `visit` returns true.
    pub fn find(&self, from: u64, to: u64, tick: u64, visit: &mut impl FnMut(&Span<T>) -> bool) -> bool {
        if self.newest <= tick {
            return true;
        }
        match &self.body {
            Body::Leaf(spans) => spans[spans.iter().take_while(|span| span.to <= from).count()..]
                .iter()
                .take_while(|span| span.from < to)
                .all(|span| span.tick <= tick || visit(span)),
            Body::Inner(nodes) => nodes[nodes.iter().take_while(|node| node.to <= from).count()..]
                .iter()
                .take_while(|node| node.from < to)
                .all(|node| node.find(from, to, tick, visit)),
        }
    }

    /// Forgets the spans no newer than `tick`, unless that is all of them. Returns how many are left.
    pub fn forget(&mut self, tick: u64) -> usize {
        let mut kept = Vec::new();
        self.find(0, u64::MAX, tick, &mut |span| {
            kept.push(*span);
            true
        });
        let count = kept.len();
        let mut level: Vec<_> =
            kept.chunks(FANOUT / 2).map(|spans| Self::of(Body::Leaf(spans.into()))).collect();
        while level.len() > 1 {
            let mut nodes = std::mem::take(&mut level).into_iter().peekable();
            while nodes.peek().is_some() {
                level.push(Self::of(Body::Inner(nodes.by_ref().take(FANOUT / 2).collect())));
            }
        }
        if let Some(root) = level.pop() {
            *self = root;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts that no span is empty, no node too wide, and each node's bounds exact. Returns the depth.
    fn depth(node: &Spans<()>) -> usize {
        let (bounds, depth): (Vec<_>, _) = match &node.body {
            Body::Leaf(spans) => (spans.iter().map(|span| (span.from, span.to)).collect(), 1),
            Body::Inner(nodes) => (
                nodes.iter().map(|node| (node.from, node.to)).collect(),
                1 + nodes.iter().map(depth).max().unwrap(),
            ),
        };
        assert!(bounds.len() <= FANOUT && bounds.iter().all(|(from, to)| from < to));
        assert_eq!((node.from, node.to), (bounds[0].0, bounds[bounds.len() - 1].1));
        depth
    }

    #[test]
    fn agrees_with_a_tick_for_every_byte() {
        const BYTES: u64 = 20_000;
        let mut random = fastrand::Rng::with_seed(1);
        let mut below = |bound: u64| random.u64(..bound);
        let mut model = vec![0u64; BYTES as usize];
        let mut spans = Spans::new(Span { from: 0, to: 1, tick: 0, value: () });
        let mut forgotten = 0;
        for tick in 1..30_000 {
            let from = below(BYTES);
            let longest = if tick % 1500 == 0 { BYTES / 2 } else { 6 };
            let to = BYTES.min(from + 1 + below(longest));
            spans.assign(Span { from, to, tick, value: () });
            model[from as usize..to as usize].fill(tick);
            if tick % 7000 == 0 {
                forgotten = tick - 3000;
                spans.forget(forgotten);
            }
            if tick % 100 == 0 {
                assert!(depth(&spans) <= 5);
            }
            let (from, since) = (below(BYTES), forgotten + below(tick - forgotten));
            let to = BYTES.min(from + 1 + below(300));
            let mut found = Vec::new();
            spans.find(from, to, since, &mut |span| {
                found.extend((span.from.max(from)..span.to.min(to)).map(|byte| (byte, span.tick)));
                true
            });
            let newer = (from..to).map(|byte| (byte, model[byte as usize])).filter(|pair| pair.1 > since);
            assert_eq!(found, newer.collect::<Vec<_>>());
        }
    }
}
