//! The order between a device's default stream and its blocking streams (C3), as hidden waits.

use super::Site;
use super::machine::{Machine, Owner};
use super::op::{Edge, Op, StreamKey};
use crate::program::StreamKind;

impl Machine {
    /// Adds the waits that must precede a call on `key`. `judged` says that the call is a wait on
    /// trial: on these streams it is also a barrier, which may be what makes it needed.
    pub fn order_with_legacy(&mut self, key: StreamKey, site: Site, judged: bool) {
        let stream = &mut self.streams[key];
        match stream.kind {
            StreamKind::NonBlocking => {}
            StreamKind::Blocking => {
                let device = self.devices.entry(stream.device).or_default();
                if !std::mem::replace(&mut stream.ahead_of_legacy, true) {
                    device.ahead.push(key);
                }
                if stream.legacy_seen != device.calls
                    && let Some(legacy) = device.legacy
                {
                    stream.legacy_seen = if judged { stream.legacy_seen } else { device.calls };
                    self.follow(key, legacy, site, Edge { judged, ..Edge::IMPLIED });
                }
            }
            StreamKind::Legacy => {
                let device = self.devices.entry(stream.device).or_default();
                device.calls += 1;
                // Had the wait been removed, the next call would have followed these itself.
                let ahead = if judged { device.ahead.clone() } else { std::mem::take(&mut device.ahead) };
                for blocking in ahead {
                    self.streams[blocking].ahead_of_legacy = judged;
                    self.follow(key, blocking, site, Edge { judged, ..Edge::IMPLIED });
                }
            }
        }
    }

    /// Makes later work on `stream` follow all that has been submitted to `leader`.
    pub fn follow(&mut self, stream: StreamKey, leader: StreamKey, site: Site, edge: Edge) {
        let mark = self.new_mark(Owner::Stream(leader));
        self.enqueue(leader, site, Op::Record(mark));
        self.enqueue(stream, site, Op::Wait(mark, edge));
    }
}
