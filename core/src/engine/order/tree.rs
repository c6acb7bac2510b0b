//! The positions of high slots in a clock, as a tree that copies share.
//!
//! Each event has a clock, so with thousands of streams plain copies would take memory by the square. A clock that
//! differs from another in one slot needs only one path of its own.

use std::sync::Arc;

const BITS: u32 = 3;
const WIDTH: usize = 1 << BITS;
/// The bits of a slot's number that the levels below the root use.
const ROOT_SHIFT: u32 = 9;

#[derive(Clone, Debug)]
enum Node {
    Leaf([u64; WIDTH]),
    Branch([Tree; WIDTH]),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tree(Option<Arc<Node>>);

impl Tree {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[cold]
    #[inline(never)]
    pub fn get(&self, slot: usize) -> u64 {
        let (mut tree, mut shift) = (self, ROOT_SHIFT);
        loop {
            match tree.0.as_deref() {
                None => return 0,
                Some(Node::Leaf(positions)) => return positions[slot % WIDTH],
                Some(Node::Branch(children)) => {
                    (tree, shift) = (&children[(slot >> shift) % WIDTH], shift - BITS)
                }
            }
        }
    }

    pub fn raise(&mut self, slot: usize, position: u64) {
        if self.get(slot) >= position {
            return;
        }
        let (mut tree, mut shift) = (self, ROOT_SHIFT);
        loop {
            let new = || {
                Arc::new(if shift == 0 { Node::Leaf([0; WIDTH]) } else { Node::Branch(Default::default()) })
            };
            match Arc::make_mut(tree.0.get_or_insert_with(new)) {
                Node::Leaf(positions) => return positions[slot % WIDTH] = position,
                Node::Branch(children) => {
                    (tree, shift) = (&mut children[(slot >> shift) % WIDTH], shift - BITS)
                }
            }
        }
    }

    /// Takes the other's nodes as they are, wherever they cover its own.
    pub fn join(&mut self, other: &Self) {
        let Some(theirs) = other.0.as_ref().filter(|_| !self.shares(other)) else { return };
        let Some(ours) = &mut self.0 else { return self.clone_from(other) };
        let joined = match (&**ours, &**theirs) {
            (Node::Leaf(a), Node::Leaf(b)) => match std::array::from_fn(|at| a[at].max(b[at])) {
                both if both == *b => return self.clone_from(other),
                both if both == *a => return,
                both => Node::Leaf(both),
            },
            (Node::Branch(a), Node::Branch(b)) => {
                let mut both = a.clone();
                both.iter_mut().zip(b).for_each(|(ours, theirs)| ours.join(theirs));
                match [a, b].map(|side| both.iter().zip(side).all(|(joined, child)| joined.shares(child))) {
                    [_, true] => return self.clone_from(other),
                    [true, _] => return,
                    _ => Node::Branch(both),
                }
            }
            _ => unreachable!("all leaves are at one depth"),
        };
        *ours = Arc::new(joined);
    }

    fn shares(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// Each slot that has a position, in order.
    pub fn positions(&self) -> Vec<(usize, u64)> {
        let mut all = Vec::new();
        self.collect(0, &mut all);
        all
    }

    fn collect(&self, path: usize, all: &mut Vec<(usize, u64)>) {
        match self.0.as_deref() {
            None => {}
            Some(Node::Leaf(positions)) => {
                all.extend((path * WIDTH..).zip(*positions).filter(|entry| entry.1 > 0))
            }
            Some(Node::Branch(children)) => {
                (path * WIDTH..).zip(children).for_each(|(path, child)| child.collect(path, all))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_plain_vectors_and_a_change_to_a_copy_leaves_the_original() {
        let (mut trees, mut plain) = (vec![Tree::default(); 5], vec![vec![0; 4096]; 5]);
        for step in 0..3000usize {
            let draw =
                |salt: usize, below: usize| ((step * 31 + salt).wrapping_mul(0x9e37_79b9) >> 9) % below;
            let (to, from, slot) = (draw(1, 5), draw(2, 5), draw(3, 4096) & 0b1110_0100_1011);
            let (source, positions) = (trees[from].clone(), plain[from].clone());
            if step % 3 == 0 {
                trees[to].join(&source);
                plain[to].iter_mut().zip(positions).for_each(|(ours, theirs)| *ours = theirs.max(*ours));
            } else {
                trees[to].raise(slot, draw(4, step + 1) as u64);
                plain[to][slot] = plain[to][slot].max(draw(4, step + 1) as u64);
            }
            for each in [to, from] {
                assert_eq!(trees[each].get(slot), plain[each][slot]);
                let expected = plain[each].iter().copied().enumerate().filter(|entry| entry.1 > 0);
                assert!(step % 50 > 0 || expected.eq(trees[each].positions()));
            }
        }
    }
}
