//! Random programs over resident buffers, host buffers and batches of copies, against plain vectors.

use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::any;
use tidelock::{Error, ErrorKind, Grid, Kernel, PoolOptions, Result, Runtime};
use tidelock_sim::{Profile, Schedule, Sim};

use crate::{assert_clean, for_all, streams};

const LENGTHS: [usize; 8] = [64, 64, 64, 128, 128, 192, 320, 320];

static MIX: LazyLock<Kernel> = LazyLock::new(|| {
    Kernel::new("mix").host(|call| {
        let salt = call.read::<u32>(0)?[63];
        mix(&mut call.write(1)?, salt);
        Ok(())
    })
});

fn mix(words: &mut [u32], salt: u32) {
    (1..).zip(words).for_each(|(place, word)| *word = word.wrapping_mul(31).wrapping_add(salt ^ place));
}

/// `None` stands for the output of a failed operation.
type Expected = Option<Vec<u32>>;

fn play(seed: u8, steps: &[[u8; 4]]) -> Result<()> {
    let bit = |at: u8| usize::from(seed >> at & 1);
    let schedule = [Schedule::Random, Schedule::Lazy, Schedule::Eager, Schedule::Starve(0)]
        [usize::from(seed % 4)]
    .clone();
    let sim = Sim::builder(seed.into())
        .profile([Profile::Cuda, Profile::OpenCl][bit(2)])
        .schedule(schedule)
        .single_threaded(true)
        .build();
    let runtime = Runtime::builder(sim.clone())
        .max_in_flight([2, 4096][bit(3)])
        .pinned_budget([16 << 10, 1 << 20][bit(4)])
        .build()?;
    let budget = [2560, 4096][bit(5)];
    let pool = runtime.pool("pool", 0, PoolOptions::new().budget(budget).pass_through(seed >> 6 == 0))?;
    let (streams, scratch) = (streams::<3>(&runtime), runtime.host_buffer::<u32>(320)?);
    let homes = runtime.host_buffer::<u32>(4 * 320)?;
    let home = |index: usize| homes.slice(index / 2 * 320..).and_then(|rest| rest.slice(..LENGTHS[index]));
    let make = |index: usize| {
        if index.is_multiple_of(2) {
            pool.resident(&home(index)?)
        } else {
            pool.alloc_resident(LENGTHS[index])
        }
    };
    let mut residents = (0..8).map(make).collect::<Result<Vec<_>>>()?;
    residents.iter().skip(1).step_by(2).try_for_each(|each| streams[0].fill(&each.buffer()?, 0).map(drop))?;
    let mut expected: Vec<Expected> = LENGTHS.map(|len| Some(vec![0; len])).into();

    for &[what, stream, a, b] in steps {
        let (stream, a, b) = (&streams[usize::from(stream % 3)], usize::from(a % 8), usize::from(b % 8));
        match what % 16 {
            0..6 if a != b => {
                // SAFETY: The kernel reads the first and changes the second.
                unsafe { stream.launch(&MIX, Grid::linear(1), (residents[a].read(), residents[b].write())) }?;
                let salt = expected[a].as_ref().map(|words| words[63]);
                expected[b] = expected[b].take().zip(salt).map(|(mut words, salt)| {
                    mix(&mut words, salt);
                    words
                });
            }
            6 | 7 => {
                stream.fill(&residents[a].buffer()?, what.into())?;
                expected[a] = Some(vec![what.into(); LENGTHS[a]]);
            }
            8 | 9 => pool.prefetch(&residents[a.min(b)..=a.max(b)])?,
            10 => drop(stream.fill(&stream.with_pool(&pool)?.alloc(LENGTHS[a] * 2)?, u32::MAX)?),
            11 if b == 0 => {
                stream.op("fails").access(residents[a].write()).run(|_| Err(Error::other("on purpose")))?;
                expected[a] = None;
            }
            12 => {
                let through = scratch.slice(..LENGTHS[a])?;
                stream.download_to(&residents[a].buffer()?, &through)?;
                assert_eq!(through.with(<[u32]>::to_vec).ok(), expected[a]);
            }
            // The halves change places, by way of the host.
            13 => {
                let (buffer, half) = (residents[a].buffer()?, LENGTHS[a] / 2);
                let halves = [buffer.slice(..half)?, buffer.slice(half..)?];
                let parked = [scratch.slice(..half)?, scratch.slice(160..160 + half)?];
                stream.copy_many(halves.iter().zip(&parked))?;
                streams[b % 3].copy_many(parked.iter().rev().zip(&halves))?;
                expected[a].iter_mut().for_each(|words| words.rotate_left(half));
            }
            14 if a % 2 == 0 => {
                residents[a] = pool.alloc_resident(0)?;
                if b % 2 == 0 {
                    assert_eq!(home(a)?.with(<[u32]>::to_vec).ok(), expected[a]);
                }
                residents[a] = make(a)?;
            }
            15 => drop(
                stream
                    .with_pool(&pool)?
                    .try_alloc::<u32>(LENGTHS[a])
                    .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::OutOfMemory)),
            ),
            _ => {}
        }
    }
    for (resident, expected) in residents.iter().zip(expected) {
        assert_eq!(streams[0].download(&resident.buffer()?)?.wait().ok(), expected);
    }
    assert!(pool.stats().peak_reserved_bytes <= budget);
    runtime.shutdown(std::time::Duration::from_secs(1))?;
    assert_clean(&sim);
    assert_eq!((sim.driver().counts().live_allocations, sim.driver().counts().live_pinned), (0, 0));
    Ok(())
}

#[test]
fn eviction_never_changes_a_result() {
    let cases = std::env::var("TIDELOCK_CASES").map_or(500, |cases| cases.parse().unwrap());
    for_all(cases, (any::<u8>(), vec(any::<[u8; 4]>(), 0..80)), |(seed, steps)| play(seed, &steps).unwrap());
}
