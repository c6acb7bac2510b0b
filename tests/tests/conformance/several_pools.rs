//! Each pool has its own budget, and serves the requests that wait for it fairly.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tidelock::ErrorKind::{InvalidArgument, OutOfMemory, Timeout};
use tidelock::{Buffer, PoolOptions, Stream};
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(one_pool_cannot_starve_another),
        scenario!(a_pools_buffers_outlive_it),
        scenario!(freed_memory_goes_to_the_request_that_waits),
        scenario!(small_requests_pass_a_large_one_only_for_so_long),
        scenario!(giving_way_stops_no_request_that_holds_what_the_large_one_needs),
        scenario!(a_request_that_can_never_be_served_holds_up_nobody),
        scenario!(a_request_that_is_never_polled_again_leaks_nothing),
        scenario!(an_upload_can_wait_for_room_or_time_out),
    ]
}

fn poll<F: Future>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn one_pool_cannot_starve_another(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let plain = runtime.stream("stream")?;
    let [weights, cache] =
        ["weights", "cache"].map(|name| runtime.pool(name, 0, PoolOptions::new().budget(2 * BLOCK)).unwrap());
    let (for_weights, for_cache) =
        (plain.with_pool(&weights)?, plain.with_pool(&weights)?.with_pool(&cache)?);
    let _layer = for_weights.alloc::<u32>(2 * WORDS)?.named("layer");
    assert_fails(for_weights.alloc::<u32>(1), OutOfMemory, &["pool `weights`", "`layer`"]);
    let (page, own) = (for_cache.upload([3u32; WORDS])?, plain.alloc(WORDS)?);
    drop((for_weights, for_cache));
    plain.copy(&page, &own)?;
    assert_holds(&plain, &own, 3);
    let live = [weights.stats(), cache.stats(), runtime.memory_stats(0)?].map(|stats| stats.live_bytes);
    assert_eq!((live, runtime.stats().live_streams), ([2 * BLOCK, BLOCK, BLOCK], 1));
    assert_fails(runtime.pool("odd", 0, PoolOptions::new().budget(1)), InvalidArgument, &["multiple of 256"]);
    assert_fails(runtime.pool("far", 9, PoolOptions::new()), InvalidArgument, &["no device 9"]);
    assert_fails(
        fixture.runtime()?.stream("alien")?.with_pool(&cache),
        InvalidArgument,
        &["another runtime"],
    );
    Ok(())
}

fn a_pools_buffers_outlive_it(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let x = filled(&stream.with_pool(&runtime.pool("brief", 0, PoolOptions::new().budget(BLOCK))?)?, 4)?;
    assert_holds(&stream, &x, 4);
    stream.fill(&x, 5)?;
    drop(x);
    stream.synchronize()?;
    assert_eq!(runtime.trim()?, 0, "its memory has gone back already");
    Ok(())
}

fn freed_memory_goes_to_the_request_that_waits(fixture: &Fixture) -> Outcome {
    // The large request needs the small buffers' memory as it is, or as one new allocation.
    for options in [PoolOptions::new(), PoolOptions::new().pass_through(true)] {
        let runtime = with_pool(fixture, options.budget(2 * BLOCK))?;
        let stream = runtime.stream("stream")?;
        let small = [filled(&stream, 1)?, filled(&stream, 2)?];
        let mut large = pin!(stream.alloc_async::<u32>(2 * WORDS));
        assert!(poll(large.as_mut()).is_pending());
        drop(small);
        assert_fails(stream.alloc::<u32>(WORDS), OutOfMemory, &[]);
        assert_eq!(block_on(large)?.len(), 2 * WORDS);
    }
    Ok(())
}

fn small_requests_pass_a_large_one_only_for_so_long(fixture: &Fixture) -> Outcome {
    let stream = with_blocks(fixture, 4)?.stream("stream")?;
    let mut held = stream.alloc::<u32>(WORDS)?;
    let mut large = pin!(stream.alloc_async::<u32>(4 * WORDS));
    assert!(poll(large.as_mut()).is_pending());
    // One small buffer is always live, so the large request would never find the pool empty.
    for _ in 0..5 {
        held = block_on(stream.alloc_async(WORDS))?;
    }
    let mut small = pin!(stream.alloc_async::<u32>(WORDS));
    assert!(poll(small.as_mut()).is_pending());
    drop(stream.alloc::<u32>(WORDS)?);
    drop(held);
    drop(block_on(large)?);
    block_on(small)?;
    Ok(())
}

fn giving_way_stops_no_request_that_holds_what_the_large_one_needs(fixture: &Fixture) -> Outcome {
    type Form = fn(&Stream) -> tidelock::Result<Buffer<u32>>;
    let forms: [Form; 3] = [
        |stream| stream.alloc_timeout(WORDS, Duration::ZERO),
        |stream| stream.alloc_timeout(WORDS, AGES),
        |stream| block_on(stream.alloc_async(WORDS)),
    ];
    for small in forms {
        let stream = with_blocks(fixture, 4)?.stream("stream")?;
        let mut held = small(&stream)?;
        let mut large = pin!(stream.alloc_async::<u32>(4 * WORDS));
        assert!(poll(large.as_mut()).is_pending());
        for _ in 0..20 {
            held = small(&stream)?;
        }
        drop(held);
        assert_eq!(block_on(large)?.len(), 4 * WORDS);
    }
    Ok(())
}

fn a_request_that_can_never_be_served_holds_up_nobody(fixture: &Fixture) -> Outcome {
    let stream = with_blocks(fixture, 4)?.stream("stream")?;
    let _weights = stream.alloc::<u32>(WORDS)?;
    let mut large = pin!(stream.alloc_async::<u32>(4 * WORDS));
    assert!(poll(large.as_mut()).is_pending());
    Ok((0..20).try_for_each(|_| stream.alloc_timeout::<u32>(WORDS, Duration::ZERO).map(drop))?)
}

fn a_request_that_is_never_polled_again_leaks_nothing(fixture: &Fixture) -> Outcome {
    let stream = with_blocks(fixture, 1)?.stream("stream")?;
    for forgotten in [false, true] {
        let (held, mut waiting) = (filled(&stream, 1)?, Box::pin(stream.alloc_async::<u32>(WORDS)));
        assert!(poll(waiting.as_mut()).is_pending());
        drop(held);
        if forgotten {
            stream.runtime().shutdown(AGES)?;
        }
    }
    Ok(())
}

fn an_upload_can_wait_for_room_or_time_out(fixture: &Fixture) -> Outcome {
    let runtime =
        fixture.runtime_with(|builder| builder.pool(PoolOptions::new().budget(BLOCK)).max_in_flight(1))?;
    let stream = runtime.stream("stream")?;
    let held = stream.alloc::<u32>(WORDS)?;
    assert_fails(stream.upload_timeout([1u32; WORDS], MOMENT), Timeout, &["out of memory"]);
    let x = meanwhile(|| drop(held), || stream.upload_timeout([2u32; WORDS], AGES))?;
    assert_holds(&stream, &x, 2);
    drop(x);
    let _stall = fixture.stall(&stream)?;
    assert_fails(stream.upload_timeout([3u32; WORDS], MOMENT), Timeout, &["`stall`"]);
    assert_eq!(runtime.memory_stats(0)?.live_bytes, 0);
    Ok(())
}
