//! A buffer's name reaches the simulator's recordings.

use tidelock::Runtime;
use tidelock_sim::program::Program;
use tidelock_sim::{Profile, Sim};

use crate::{assert_clean, streams, touch};

#[test]
fn a_recording_calls_memory_what_its_buffer_is_called_while_that_lives() {
    for profile in [Profile::Cuda, Profile::OpenCl] {
        let sim = Sim::builder(0).profile(profile).record(true).build();
        let runtime = Runtime::new(sim.clone());
        let [stream] = streams(&runtime);
        let [x, y] = ["weights", "weights"].map(|name| stream.alloc::<u8>(1000).unwrap().named(name));
        touch(stream.op("first"), &[x.read(), y.write()]);
        stream.copy(&x.slice(10..20).unwrap(), &y.slice(..10).unwrap()).unwrap();
        drop(y);
        touch(stream.op("second"), &[stream.alloc::<u8>(1000).unwrap().write()]);
        assert_clean(&sim);
        let text = sim.driver().program().unwrap().to_string();
        for line in [
            "as first reads weights writes weights.2\n",
            "weights[10..20] -> weights.2[0..10]\n",
            "as second writes memory",
        ] {
            assert!(text.contains(line), "no {line:?} in\n{text}");
        }
        text.parse::<Program>().unwrap().check().unwrap();
    }
}
