//! The reader of allocation logs: on rows whose meaning is known, and then on any bytes.

#![no_main]

#[path = "../../sim/cli/src/replay/log.rs"]
mod log;
#[path = "../../sim/cli/src/replay/rmm.rs"]
mod rmm;

use log::{Action, Log};
use tidelock_trace::program::{decode, lines};

/// Writes a row for every three bytes, in the style that `style` picks, and expects what was meant.
fn known_rows(style: u8, bytes: &[u8]) {
    let delimiter = [",", ";", "\t", "|"][usize::from(style & 3)];
    let quote = if style & 4 != 0 { "\"" } else { "" };
    let end = ["\n", "\r\n", "\r", "\r\n\r\n"][usize::from(style >> 3 & 3)];
    let row = |mut cells: [String; 5]| {
        cells.rotate_left(usize::from(style >> 6));
        cells.map(|cell| format!("{quote}{cell}{quote}")).join(delimiter) + end
    };
    let mut text = if style & 32 != 0 { format!("A title{end}") } else { String::new() };
    text += &row(["Thread", "ACTION", "pointer", "Size", "Stream"].map(String::from));
    let (mut live, mut blocks, mut unknown, mut expected) = ([None; 8], 0, 0, Vec::new());
    for choice in bytes.chunks_exact(3) {
        let (slot, bytes) = (usize::from(choice[0] & 7), 1 + (u64::from(choice[1]) << (choice[2] & 31)));
        let line = lines(&text).count() as u32 + 1;
        let action = match live[slot].take() {
            Some(block) => Some(Action::Free { block }),
            None if choice[0] & 0x18 == 0 => None,
            None => Some(Action::Allocate { bytes }),
        };
        let allocates = matches!(action, Some(Action::Allocate { .. }));
        if allocates {
            live[slot] = Some(blocks);
            blocks += 1;
        }
        unknown += usize::from(action.is_none());
        expected.extend(action.map(|action| (line, action)));
        let (word, stream) = (if allocates { "allocate" } else { "free" }, format!("{:#x}", choice[0] >> 5));
        text += &row(["7".into(), word.into(), format!("{:#x}", 0xE00 << slot), bytes.to_string(), stream]);
    }
    let log = rmm::read(&text).unwrap();
    assert_eq!(log.rows.iter().map(|row| (row.line, row.action)).collect::<Vec<_>>(), expected, "{text}");
    assert_eq!((log.allocations, log.unknown_frees), (blocks, unknown));
    assert_consistent(&log);
}

/// Every block is freed at most once, after it is made, and the peak is the one that the rows reach.
fn assert_consistent(log: &Log) {
    let (mut blocks, mut live, mut peak) = (Vec::new(), 0, 0);
    for row in &log.rows {
        assert!(row.stream < log.streams);
        match row.action {
            Action::Allocate { bytes } => {
                blocks.push(Some(bytes));
                live += bytes;
            }
            Action::Free { block } => live -= blocks[block].take().unwrap(),
        }
        peak = live.max(peak);
    }
    assert_eq!(peak, log.peak_live_bytes);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((&style, rows)) = bytes.split_first() {
        known_rows(style, &rows[..rows.len().min(60)]);
    }
    let text = decode(bytes);
    for text in [&*text, &format!("Action,Pointer,Size,Stream,Thread\nallocate,0x1,{text}")] {
        match rmm::read(text) {
            Ok(log) => assert_consistent(&log),
            Err(fault) => assert!(fault.line as usize <= lines(text).count().max(1), "{fault:?}"),
        }
    }
});
