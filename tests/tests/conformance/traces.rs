//! A trace shows each operation on its stream, the waits between them and the size of each pool.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tidelock::ErrorKind::Other;
use tidelock::PoolOptions;
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, kernels, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(shutdown_waits_for_a_thread_that_is_writing_the_trace).on(&[Kind::OpenCl, Kind::StandIn]),
        scenario!(a_trace_has_names_streams_waits_and_pools),
        scenario!(a_trace_that_cannot_be_written_is_reported),
        scenario!(a_trace_survives_the_loss_of_its_device).on(Kind::SIMULATED),
    ]
}

#[derive(Clone, Default)]
struct Written(Arc<Mutex<Vec<u8>>>);

impl Write for Written {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Written {
    fn events(&self) -> Vec<Value> {
        serde_json::from_slice(&self.0.lock().unwrap()).unwrap()
    }
}

fn a_trace_has_names_streams_waits_and_pools(fixture: &Fixture) -> Outcome {
    const ODD: &str = "a \"quoted\"\n\\ name";
    let written = Written::default();
    let runtime = fixture.runtime_with(|builder| builder.trace(written.clone()))?;
    let [producer, consumer] = streams(&runtime, ["producer", ODD]);
    let x = filled(&producer.with_pool(&runtime.pool("cache", 0, PoolOptions::new())?)?, 1)?.named("x");
    let stall = fixture.stall(&producer)?;
    kernels::step(producer.op("produce"), &x, 2, 0)?;
    kernels::step(consumer.op(ODD), &x, 2, 0)?;
    stall.release();
    assert_holds(&consumer, &x, 4);
    drop(x);
    runtime.shutdown(AGES)?;

    let events = written.events();
    let find = |phase: &str, name: &str| {
        let found = events
            .iter()
            .find(|event| event["ph"] == phase && (event["name"] == name || event["args"]["name"] == name));
        found.unwrap_or_else(|| panic!("no {phase} event {name:?} among {events:#?}"))
    };
    let (first, second) = (find("X", "produce"), find("X", ODD));
    assert_eq!([&first["tid"], &second["tid"]], [&find("M", "producer")["tid"], &find("M", ODD)["tid"]]);
    assert!(first["args"]["at"].as_str().unwrap().contains(".rs:"));
    let time = |event: &Value, field| event[field].as_f64().unwrap();
    assert!(time(first, "ts") <= time(second, "ts") && time(first, "dur") > 0.0, "{first} {second}");
    let [tail, head] = ["s", "f"].map(|end| find(end, "write after write of buffer `x`"));
    assert_eq!(
        [&tail["id"], &tail["tid"], &tail["ts"], &head["tid"]],
        [&head["id"], &first["tid"], &first["ts"], &second["tid"]]
    );
    let sizes = events.iter().filter(|event| event["ph"] == "C" && event["name"] == "cache");
    let mut live: Vec<_> = sizes.map(|event| event["args"]["live"].as_u64().unwrap()).collect();
    live.dedup();
    assert_eq!(live, [BLOCK as u64, 0]);
    assert_eq!(events.iter().filter(|event| event["ph"] == "X").count() as u64, runtime.stats().operations);
    Ok(())
}

fn a_trace_that_cannot_be_written_is_reported(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.trace(io::Cursor::new([0; 16])))?;
    fixture.expect_unclean_end();
    filled(&runtime.stream("stream")?, 1)?;
    assert_fails(runtime.shutdown(AGES), Other, &["cannot write the trace"]);
    Ok(())
}

fn a_trace_survives_the_loss_of_its_device(fixture: &Fixture) -> Outcome {
    let written = Written::default();
    let runtime = fixture.runtime_with(|builder| builder.trace(written.clone()))?;
    let stream = runtime.stream("stream")?;
    kernels::nothing(stream.op("early"))?.wait()?;
    let _stall = fixture.stall(&stream)?;
    kernels::nothing(stream.op("late"))?;
    fixture.lose_device(&runtime, 0);
    runtime.shutdown(AGES)?;
    let spans: Vec<_> = written.events().into_iter().filter(|event| event["ph"] == "X").collect();
    assert!(spans.len() == 1 && spans[0]["name"] == "early", "{spans:?}");
    Ok(())
}

fn shutdown_waits_for_a_thread_that_is_writing_the_trace(fixture: &Fixture) -> Outcome {
    struct Slow(std::sync::mpsc::Sender<Vec<u8>>);

    impl Write for Slow {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.send(bytes.to_vec()).map_err(io::Error::other)?;
            std::thread::sleep(10 * MOMENT);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let (sender, written) = std::sync::mpsc::channel();
    let stream = fixture.runtime_with(|builder| builder.trace(Slow(sender)))?.stream("stream")?;
    let x = stream.alloc::<u32>(1)?;
    std::thread::scope(|scope| {
        scope.spawn(|| while stream.fill(&x, 1).and_then(|fill| fill.wait()).is_ok() {});
        let mut text = written.recv()?;
        stream.runtime().shutdown(AGES)?;
        text.extend(written.try_iter().flatten());
        assert!(serde_json::from_slice::<Vec<Value>>(&text)?.len() > 100);
        Ok(())
    })
}
