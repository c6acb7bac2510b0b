//! The programs of the priced rows, as data that every side runs, and the fewest waits and events that order each.

use crate::launch::{BUFFERS, picks};

pub const WORDS: u32 = 64;

#[derive(Clone, Copy)]
pub enum Work {
    /// Adds two buffers into the third. The length is a scalar argument.
    Add([usize; 3], u32),
    Upload(usize),
    Download(usize),
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub stream: usize,
    pub work: Work,
}

/// Steps of operations. The host waits for the last operation of each step.
pub struct Program {
    pub streams: usize,
    pub buffers: usize,
    pub steps: Vec<Vec<Operation>>,
}

const OPERATIONS: usize = 20_000;

impl Program {
    pub fn operations(&self) -> usize {
        self.steps.iter().map(Vec::len).sum()
    }

    /// Two reads and a write among 64 buffers, on random streams.
    pub fn random(streams: usize) -> Self {
        let operations = picks(OPERATIONS, streams, BUFFERS).into_iter().map(|pick| Operation {
            stream: pick.stream as usize,
            work: Work::Add(pick.buffers.map(|index| index as usize), WORDS),
        });
        Self { streams: streams.max(2), buffers: BUFFERS, steps: vec![operations.collect()] }
    }

    /// An upload, four kernels and a download for each chunk, on three streams, with three chunks under way.
    pub fn pipeline() -> Self {
        let chunks = (0..OPERATIONS / 6).flat_map(|chunk| {
            let (input, output, [weights, a, b]) = (3 + chunk % 3, 6 + chunk % 3, [0, 1, 2]);
            let kernels = [[input, weights, a], [a, weights, b], [b, weights, a], [a, weights, output]];
            let kernels = kernels.map(|buffers| (1, Work::Add(buffers, WORDS)));
            [(0, Work::Upload(input))].into_iter().chain(kernels).chain([(2, Work::Download(output))])
        });
        Self {
            streams: 3,
            buffers: 9,
            steps: vec![chunks.map(|(stream, work)| Operation { stream, work }).collect()],
        }
    }

    /// An upload, 400 kernels and a download a step. One kernel in 25 has a scalar that changes, as a position does.
    pub fn decode() -> Self {
        const KERNELS: usize = 400;
        let step = |step: usize| {
            let kernels = (0..KERNELS).map(|layer| {
                Work::Add(
                    [layer % 2, 2 + layer, 1 - layer % 2],
                    if layer % 25 == 0 { 1 + step as u32 % WORDS } else { WORDS },
                )
            });
            let all = [Work::Upload(0)].into_iter().chain(kernels).chain([Work::Download(0)]);
            all.map(|work| Operation { stream: 0, work }).collect()
        };
        Self { streams: 2, buffers: 2 + KERNELS, steps: (0..OPERATIONS / KERNELS).map(step).collect() }
    }

    /// For each operation, the earlier ones on other streams that it must wait for, less those that are implied. This is what a
    /// programmer who knew the whole program could write.
    pub fn fewest_waits(&self) -> Vec<Vec<usize>> {
        let all: Vec<_> = self.steps.iter().flatten().collect();
        // Clocks hold the number of an operation plus one.
        let (mut clocks, mut current) = (Vec::<Vec<usize>>::new(), vec![vec![0; self.streams]; self.streams]);
        let (mut writer, mut readers) = (vec![None; self.buffers], vec![Vec::new(); self.buffers]);
        let waits = all.iter().enumerate().map(|(index, operation)| {
            let (reads, writes) = match operation.work {
                Work::Add([a, b, sum], _) => (vec![a, b], Some(sum)),
                Work::Upload(to) => (vec![], Some(to)),
                Work::Download(from) => (vec![from], None),
            };
            let mut earlier: Vec<usize> =
                reads.iter().chain(&writes).filter_map(|&buffer| writer[buffer]).collect();
            reads.iter().for_each(|&buffer| readers[buffer].push(index));
            if let Some(buffer) = writes {
                earlier.append(&mut readers[buffer]);
                writer[buffer] = Some(index);
            }
            // The latest first, since only a later one can imply an earlier.
            earlier.sort_unstable_by(|a, b| b.cmp(a));
            let clock = &mut current[operation.stream];
            earlier.retain(|&other| {
                let is_needed = clock[all[other].stream] <= other;
                if is_needed {
                    clock
                        .iter_mut()
                        .zip(&clocks[other])
                        .for_each(|(ours, &theirs)| *ours = theirs.max(*ours));
                }
                is_needed
            });
            clock[operation.stream] = index + 1;
            clocks.push(clock.clone());
            earlier
        });
        waits.collect()
    }
}
