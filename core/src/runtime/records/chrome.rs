//! Spells a timeline in Chrome's trace-event format, which Perfetto reads. A device is a process there, and a
//! stream is a thread.

use std::fmt::{self, Display};
use std::io::Write;
use std::time::Duration;

use super::sink::Sink;
use crate::error::Site;

/// A JSON string.
struct Text<T>(T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("\"")?;
        self.0.to_string().chars().try_for_each(|character| match character {
            '"' | '\\' | '\0'..' ' => write!(f, "\\u{:04x}", u32::from(character)),
            _ => write!(f, "{character}"),
        })?;
        f.write_str("\"")
    }
}

struct Micros(Duration);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0.as_micros(), self.0.subsec_nanos() % 1000)
    }
}

/// A stream's row.
#[derive(Clone, Copy)]
pub(super) struct Track {
    pub device: u32,
    pub number: u64,
}

impl Display for Track {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#""pid":{},"tid":{}"#, self.device + 1, self.number)
    }
}

pub(super) struct Chrome {
    pub sink: Sink,
}

impl Chrome {
    pub fn new(writer: Box<dyn Write + Send>) -> Self {
        let mut sink = Sink::new("trace", writer);
        sink.push(concat!("[\n", r#"{"ph":"M","pid":0,"name":"process_name","args":{"name":"host"}}"#));
        Self { sink }
    }

    fn event(&mut self, fields: fmt::Arguments<'_>) {
        self.sink.push(&format!(",\n{{{fields}}}"));
    }

    pub fn end(&mut self) {
        self.sink.push("\n]\n");
    }

    pub fn device(&mut self, device: u32, name: &str) {
        let name = Text(format_args!("device {device}: {name}")).to_string();
        self.event(format_args!(
            r#""ph":"M","pid":{},"name":"process_name","args":{{"name":{name}}}"#,
            device + 1
        ));
    }

    pub fn stream(&mut self, track: Track, name: &str) {
        self.event(format_args!(r#""ph":"M",{track},"name":"thread_name","args":{{"name":{}}}"#, Text(name)));
    }

    pub fn operation(
        &mut self,
        track: Track,
        name: &str,
        kind: &str,
        site: Site,
        [start, length]: [Duration; 2],
    ) {
        let (name, site, start, length) = (Text(name), Text(site), Micros(start), Micros(length));
        self.event(format_args!(
            r#""ph":"X",{track},"name":{name},"cat":"{kind}","ts":{start},"dur":{length},"args":{{"at":{site}}}"#
        ));
    }

    /// One end of a wait's arrow, on the operation that starts at `time`.
    pub fn arrow(&mut self, track: Track, id: u64, why: &str, is_head: bool, time: Duration) {
        let (end, why, time) = (if is_head { r#""f","bp":"e""# } else { r#""s""# }, Text(why), Micros(time));
        self.event(format_args!(r#""ph":{end},{track},"name":{why},"cat":"wait","id":{id},"ts":{time}"#));
    }

    /// The size of a device's pool, or with no device, of pinned memory.
    pub fn memory(&mut self, device: Option<u32>, name: &str, [live, reserved]: [usize; 2], time: Duration) {
        let (process, name, time) = (device.map_or(0, |device| device + 1), Text(name), Micros(time));
        self.event(format_args!(
            r#""ph":"C","pid":{process},"name":{name},"ts":{time},"args":{{"live":{live},"reserved":{reserved}}}"#
        ));
    }
}
