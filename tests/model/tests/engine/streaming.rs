//! What eviction costs a cyclic pass over more than fits, in bytes moved and in virtual time.

use std::time::Duration;

use tidelock::{Pool, PoolOptions, Resident, Runtime, Stream};
use tidelock_sim::{Profile, Schedule, Sim};

use crate::{assert_clean, streams, touch};

const KIB: usize = 1 << 10;
/// Bytes a second: a kibibyte takes 10 µs.
const LINK: u64 = 102_400_000;

struct Model {
    sim: Sim,
    runtime: Runtime,
    stream: Stream,
    pool: Pool,
}

impl Model {
    fn new(profile: Profile, budget: usize) -> Self {
        let sim = Sim::builder(0)
            .profile(profile)
            .schedule(Schedule::Earliest)
            .bandwidth(LINK, u64::MAX)
            .single_threaded(true)
            .build();
        let runtime = Runtime::new(sim.clone());
        let ([stream], pool) =
            (streams(&runtime), runtime.pool("weights", 0, PoolOptions::new().budget(budget)).unwrap());
        Self { sim, runtime, stream, pool }
    }

    fn weights(&self, kibibytes: impl Iterator<Item = usize>) -> Vec<Resident<u8>> {
        let home = self.runtime.host_buffer::<u8>(64 * KIB).unwrap();
        home.freeze().unwrap();
        kibibytes.map(|size| self.pool.resident(&home.slice(..size * KIB).unwrap()).unwrap()).collect()
    }

    /// Waits after each pass, as a decoder does for its token. Returns one pass's bytes loaded and its time.
    fn passes(&self, count: u32, weights: &[Resident<u8>], per_kib: Duration) -> (usize, Duration) {
        let (loaded, start) = (self.pool.stats().loaded_bytes, self.sim.driver().now());
        for _ in 0..count {
            for each in weights {
                touch(self.stream.op("layer").takes(per_kib * (each.len() / KIB) as u32), &[each.read()]);
            }
            self.pool.prefetch(&weights[..2]).unwrap();
            self.stream.synchronize().unwrap();
        }
        (
            (self.pool.stats().loaded_bytes - loaded) as usize / count as usize,
            (self.sim.driver().now() - start) / count,
        )
    }
}

#[test]
fn a_cyclic_pass_keeps_most_of_the_pool_and_hides_the_shorter_of_copy_and_compute() {
    let uniform = vec![16; 120];
    let mixed: Vec<_> = [28, 28, 18, 24, 24, 24, 24, 24, 24].repeat(6).into_iter().chain([32; 20]).collect();
    for (profile, sizes) in [Profile::Cuda, Profile::OpenCl]
        .into_iter()
        .flat_map(|profile| [(profile, &uniform), (profile, &mixed)])
    {
        let all = sizes.iter().sum::<usize>();
        for (percent, per_kib_us) in
            [12, 25, 50, 80].into_iter().flat_map(|percent| [1, 5, 10, 40].map(|us| (percent, us)))
        {
            let (budget, per_kib) = (all * percent / 100 * KIB, Duration::from_micros(per_kib_us));
            let model = Model::new(profile, budget);
            let weights = model.weights(sizes.iter().copied());
            model.passes(4, &weights, per_kib);
            let (loaded, time) = model.passes(4, &weights, per_kib);
            let ideal = (per_kib * all as u32).max(Duration::from_micros(10) * (loaded / KIB) as u32);
            let (kept, ratio) =
                ((all * KIB - loaded) as f64 / budget as f64, time.as_secs_f64() / ideal.as_secs_f64());
            println!(
                "{profile:?}, {} sizes, {percent}% fits, {per_kib_us} us: {kept:.2} of the pool kept, {ratio:.3} of the ideal",
                sizes.len()
            );
            // Least-recently-used would keep nothing. Each size needs a few blocks to stream through.
            let (streaming_kib, slowest) = if *sizes == uniform { (5 * 16, 1.01) } else { (10 * 28, 1.15) };
            assert!(all * KIB - loaded + streaming_kib * KIB >= budget && ratio <= slowest);
            assert_clean(&model.sim);
        }
    }
}

#[test]
fn what_fits_is_loaded_once() {
    let model = Model::new(Profile::Cuda, 160 * KIB);
    let weights = model.weights([16; 10].into_iter());
    assert_eq!([(); 2].map(|()| model.passes(1, &weights, Duration::ZERO).0), [160 * KIB, 0]);
}

#[test]
fn a_new_working_set_displaces_the_old_within_two_passes() {
    let model = Model::new(Profile::Cuda, 320 * KIB);
    let [old, new] = [40, 20].map(|count| model.weights(std::iter::repeat_n(16, count)));
    model.passes(5, &old, Duration::ZERO);
    model.passes(2, &new, Duration::ZERO);
    assert_eq!(model.passes(1, &new, Duration::ZERO).0, 0);
}

#[test]
fn a_copy_takes_as_long_as_its_bytes_need() {
    let sim = Sim::builder(0).schedule(Schedule::Earliest).build();
    let [stream] = streams(&Runtime::new(sim.clone()));
    let [x, y] = [(); 2].map(|()| stream.alloc::<u8>(1_000_000_000).unwrap());
    let host = stream.runtime().host_buffer(250_000).unwrap();
    let micros = |work: tidelock::Result<tidelock::Completion>| {
        let start = sim.driver().now();
        work.unwrap().wait().unwrap();
        (sim.driver().now() - start).as_micros()
    };
    assert_eq!([micros(stream.fill(&x, 0)), micros(stream.copy(&x, &y))], [1000; 2]);
    assert_eq!(micros(stream.upload_from(&host, &x.slice(..250_000).unwrap())), 10);
    assert_eq!(micros(stream.fill(&x.slice(..1).unwrap(), 0)), 1);
    assert_eq!(micros(stream.op("copy").takes(Duration::from_micros(3)).copy(&x, &y)), 3);
}
