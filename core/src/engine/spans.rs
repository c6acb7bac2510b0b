//! A map from disjoint byte ranges to values, with gaps allowed.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Debug)]
pub(crate) struct Spans<V>(BTreeMap<usize, (usize, V)>);

impl<V> Default for Spans<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<V: Clone> Spans<V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<usize>, &V)> {
        self.0.iter().map(|(&start, (end, value))| (start..*end, value))
    }

    /// The spans that share a byte with `range`, last first.
    pub fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, &V)> {
        let before_end = self.0.range(..range.end).rev().map(|(&start, (end, value))| (start..*end, value));
        before_end.take_while(move |(span, _)| span.end > range.start)
    }

    /// The parts of `range` that no span covers, last first.
    pub fn gaps(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let mut gaps = Vec::new();
        let mut end = range.end;
        for (span, _) in self.overlapping(range.clone()) {
            if span.end < end {
                gaps.push(span.end..end);
            }
            end = span.start;
        }
        if range.start < end {
            gaps.push(range.start..end);
        }
        gaps
    }

    /// The value of the span that is exactly `range`.
    pub fn exact(&mut self, range: &Range<usize>) -> Option<&mut V> {
        self.0.get_mut(&range.start).filter(|(end, _)| *end == range.end).map(|(_, value)| value)
    }

    /// Makes spans cover exactly `range`, and visits them.
    pub fn cover(&mut self, range: Range<usize>, visit: impl FnMut(&mut V))
    where
        V: Default,
    {
        self.split(range.start);
        self.split(range.end);
        for gap in self.gaps(range.clone()) {
            self.0.insert(gap.start, (gap.end, V::default()));
        }
        self.0.range_mut(range).map(|(_, (_, value))| value).for_each(visit);
    }

    pub fn remove(&mut self, range: Range<usize>) {
        self.split(range.start);
        self.split(range.end);
        while let Some((&start, _)) = self.0.range(range.clone()).next() {
            self.0.remove(&start);
        }
    }

    pub fn set(&mut self, range: Range<usize>, value: V) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.0.insert(range.start, (range.end, value));
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut V) -> bool) {
        self.0.retain(|_, (_, value)| keep(value));
    }

    fn split(&mut self, at: usize) {
        if let Some((_, (end, value))) = self.0.range_mut(..at).next_back()
            && *end > at
        {
            let tail = (std::mem::replace(end, at), value.clone());
            self.0.insert(at, tail);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_split_at_the_edges_of_a_change() {
        let mut spans = Spans::default();
        spans.set(0..10, 'a');
        spans.set(4..6, 'b');
        spans.remove(8..9);
        assert_eq!(
            spans.iter().collect::<Vec<_>>(),
            [(0..4, &'a'), (4..6, &'b'), (6..8, &'a'), (9..10, &'a')]
        );
        assert_eq!((spans.len(), spans.gaps(7..12)), (4, vec![10..12, 8..9]));
        assert_eq!(spans.exact(&(4..6)), Some(&mut 'b'));
        assert_eq!(spans.exact(&(4..5)), None);
        spans.remove(0..10);
        assert!(spans.is_empty());
    }
}
