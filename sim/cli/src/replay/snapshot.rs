//! Reads a PyTorch memory snapshot, as `torch.cuda.memory._dump_snapshot` writes it. Nothing in the file is run.

use serde::Deserialize;
use serde_pickle::DeOptions;

use super::log::{Builder, Deed, Log, Stream};

#[derive(Deserialize)]
struct Snapshot {
    segments: Vec<Segment>,
    #[serde(default)]
    device_traces: Vec<Vec<Event>>,
}

#[derive(Deserialize)]
struct Segment {
    #[serde(default)]
    device: usize,
    address: u64,
    stream: u64,
    blocks: Vec<Block>,
}

#[derive(Deserialize)]
struct Block {
    size: u64,
    requested_size: Option<u64>,
    state: String,
}

#[derive(Deserialize)]
struct Event {
    action: String,
    #[serde(default)]
    addr: u64,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    stream: u64,
}

/// Every pickle of protocol 2 or later begins with this byte, and no text does.
pub fn is_pickle(bytes: &[u8]) -> bool {
    bytes.first() == Some(&0x80)
}

/// With no history, the blocks that were live are taken to have been allocated in the order of their addresses.
fn live_blocks(segments: &[Segment]) -> Vec<(usize, Vec<Event>)> {
    let mut devices = std::collections::BTreeMap::<_, Vec<_>>::new();
    for &Segment { device, mut address, stream, ref blocks } in segments {
        for block in blocks {
            let event = Event {
                action: "alloc".into(),
                addr: address,
                size: block.requested_size.unwrap_or(block.size),
                stream,
            };
            devices.entry(device).or_default().extend((block.state == "active_allocated").then_some(event));
            address = address.wrapping_add(block.size);
        }
    }
    devices.into_iter().collect()
}

/// The log of the device with the most events, since each device has a pool of its own.
pub fn read(bytes: &[u8]) -> Result<Log, String> {
    let snapshot: Snapshot =
        serde_pickle::from_slice(bytes, DeOptions::new().replace_unresolved_globals())
            .map_err(|error| format!("this pickle is not a PyTorch memory snapshot: {error}"))?;
    let (mut devices, mut left_out): (Vec<_>, _) =
        (snapshot.device_traces.into_iter().enumerate().collect(), Vec::new());
    if devices.iter().all(|device| device.1.iter().all(|event| event.action == "snapshot")) {
        devices = live_blocks(&snapshot.segments);
        left_out.push("the snapshot has no history, so only the blocks that were live are replayed".into());
    }
    devices.retain(|device| !device.1.is_empty());
    devices.sort_by_key(|device| std::cmp::Reverse(device.1.len()));
    let mut builder = Builder::default();
    let Some(((device, events), others)) = devices.split_first() else { return Ok(builder.finish(left_out)) };
    left_out.extend(
        others
            .iter()
            .map(|other| format!("device {} is left out, since device {device} has more events", other.0)),
    );
    for (number, event) in (1..).zip(events) {
        let deed = match &*event.action {
            "alloc" => Deed::Allocate,
            "free_requested" => Deed::Free,
            "oom" => Deed::Fail,
            _ => continue,
        };
        let stream = if event.stream == 0 { Stream::Default } else { Stream::Handle(event.stream) };
        builder
            .add(number, deed, event.addr, event.size, stream)
            .map_err(|why| format!("event {number}: {}", why.replace("line", "event")))?;
    }
    Ok(builder.finish(left_out))
}
