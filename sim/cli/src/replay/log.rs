//! Reads an allocation log in RMM's CSV format, as RMM wrote it or as a spreadsheet saved it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use csv::{Reader, ReaderBuilder, StringRecord};

/// How many rows may stand above the header.
const TITLE_ROWS: usize = 100;
const COLUMNS: [&str; 4] = ["Action", "Pointer", "Size", "Stream"];

/// A log with its pointers and stream handles turned into dense numbers.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Log {
    pub rows: Vec<Row>,
    pub streams: usize,
    pub allocations: usize,
    pub peak_live_bytes: u64,
    /// Frees of pointers that the log never allocated, as when it began in mid-run.
    pub unknown_frees: usize,
    /// Allocations that failed in the logged run. They are not replayed.
    pub failed_allocations: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub line: u32,
    pub stream: usize,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Blocks are numbered in the order of these. One of no bytes gets no row.
    Allocate {
        bytes: u64,
    },
    Free {
        block: usize,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub line: u32,
    pub message: String,
}

#[derive(PartialEq, Eq, Hash)]
enum Stream {
    Default,
    OfThread(String),
    Handle(u64),
}

struct Header {
    delimiter: u8,
    /// Where each of [`COLUMNS`] is.
    columns: [usize; 4],
    thread: Option<usize>,
    width: usize,
    /// How many rows there are up to and including it.
    rows: usize,
}

pub fn read(text: &str) -> Result<Log, Fault> {
    let header = find_header(text)?;
    let mut builder = Builder::default();
    let mut lines = Lines { text, at: 0, line: 1 };
    for record in reader(text, header.delimiter).records().skip(header.rows).map_while(Result::ok) {
        let line = lines.of(&record);
        builder.add(&header, &record, line).map_err(|message| Fault { line, message })?;
    }
    Ok(Log { streams: builder.streams.len(), ..builder.log })
}

fn reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes())
}

/// Numbers records by line. The csv crate counts neither a lone CR nor blank lines ahead of a record.
struct Lines<'a> {
    text: &'a str,
    at: usize,
    line: u32,
}

impl Lines<'_> {
    fn of(&mut self, record: &StringRecord) -> u32 {
        let bytes = self.text.as_bytes();
        let start = record.position().map_or(0, |position| position.byte() as usize);
        while let Some(&byte) = bytes.get(self.at).filter(|byte| self.at < start || b"\r\n".contains(byte)) {
            self.at += 1;
            self.line += u32::from(byte == b'\n' || (byte == b'\r' && bytes.get(self.at) != Some(&b'\n')));
        }
        self.line
    }
}

/// A cell less the padding, and the marks that make a spreadsheet treat it as text.
fn clean(cell: &str) -> &str {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}'));
    cell.trim_start_matches(['=', '\'', '"']).trim_end_matches(['\'', '"']).trim()
}

fn find_header(text: &str) -> Result<Header, Fault> {
    let mut nearest =
        (1, Fault { line: 1, message: format!("no header names the columns {}", COLUMNS.join(", ")) });
    for delimiter in *b",;\t|" {
        let mut lines = Lines { text, at: 0, line: 1 };
        for (index, record) in
            reader(text, delimiter).records().take(TITLE_ROWS).map_while(Result::ok).enumerate()
        {
            let find = |name: &'static str| {
                record
                    .iter()
                    .enumerate()
                    .filter(move |cell| clean(cell.1).eq_ignore_ascii_case(name))
                    .map(|cell| cell.0)
            };
            let line = lines.of(&record);
            if let [Some(action), Some(pointer), Some(size), Some(stream)] =
                COLUMNS.map(|name| find(name).next())
            {
                if let Some(name) = COLUMNS.iter().find(|name| find(name).count() > 1) {
                    return Err(Fault { line, message: format!("the header has two columns named {name}") });
                }
                let columns = [action, pointer, size, stream];
                return Ok(Header {
                    delimiter,
                    columns,
                    thread: find("Thread").next(),
                    width: record.len(),
                    rows: index + 1,
                });
            }
            let missing: Vec<_> = COLUMNS.into_iter().filter(|name| find(name).next().is_none()).collect();
            if COLUMNS.len() - missing.len() > nearest.0 {
                let message = format!("the header has no column named {}", missing.join(" or "));
                nearest = (COLUMNS.len() - missing.len(), Fault { line, message });
            }
        }
    }
    Err(nearest.1)
}

#[derive(Default)]
struct Builder {
    log: Log,
    streams: HashMap<Stream, usize>,
    /// For each live pointer: its block, its size and the line that allocated it.
    live: HashMap<u64, (usize, u64, u32)>,
    live_bytes: u64,
    blocks: usize,
}

impl Builder {
    fn add(&mut self, header: &Header, record: &StringRecord, line: u32) -> Result<(), String> {
        let cells = header.columns.map(|column| clean(record.get(column).unwrap_or_default()));
        let repeats_header = cells.iter().zip(COLUMNS).all(|(cell, name)| cell.eq_ignore_ascii_case(name));
        if repeats_header || record.iter().all(|cell| clean(cell).is_empty()) {
            return Ok(());
        }
        if let Some((_, name)) = cells.iter().zip(COLUMNS).find(|(cell, _)| cell.is_empty()) {
            return Err(format!("this row has no {name}"));
        }
        // An unquoted `1,024` would otherwise pass as one byte on stream 0x24.
        if record.iter().skip(header.width).any(|cell| !clean(cell).is_empty()) {
            return Err("this row has more cells than the header".into());
        }
        let [action, pointer, size, stream] = cells;
        let is = |word: &str| action.split_whitespace().map(str::to_ascii_lowercase).eq(word.split(' '));
        if !["allocate", "free", "allocate failure"].into_iter().any(is) {
            return Err(format!("Action is {}, not `allocate`, `free` or `allocate failure`", shown(action)));
        }
        let (pointer, bytes) = (hex("Pointer", pointer)?, byte_count(size, header.delimiter)?);
        let stream = match hex("Stream", stream)? {
            0 | 1 => Stream::Default,
            2 => match header.thread.and_then(|column| record.get(column)).map(clean) {
                None | Some("") => {
                    return Err("stream 0x2 is one stream for each thread, but this row has no Thread".into());
                }
                Some(thread) => Stream::OfThread(thread.to_ascii_lowercase()),
            },
            handle => Stream::Handle(handle),
        };
        let action = match () {
            () if is("allocate") => self.allocate(pointer, bytes, line)?,
            () if is("free") => self.free(pointer, bytes),
            () => {
                self.log.failed_allocations += 1;
                None
            }
        };
        if let Some(action) = action {
            let next = self.streams.len();
            self.log.rows.push(Row { line, stream: *self.streams.entry(stream).or_insert(next), action });
        }
        Ok(())
    }

    fn allocate(&mut self, pointer: u64, bytes: u64, line: u32) -> Result<Option<Action>, String> {
        self.log.allocations += 1;
        match self.live.entry(pointer) {
            _ if bytes == 0 => return Ok(None),
            _ if pointer == 0 => return Err(format!("{bytes} bytes are allocated at a null pointer")),
            Entry::Occupied(live) => {
                return Err(format!(
                    "{pointer:#x} is allocated again, and has been live since line {}",
                    live.get().2
                ));
            }
            Entry::Vacant(vacant) => vacant.insert((self.blocks, bytes, line)),
        };
        self.blocks += 1;
        self.live_bytes =
            self.live_bytes.checked_add(bytes).ok_or("more bytes are live than 64 bits can count")?;
        self.log.peak_live_bytes = self.log.peak_live_bytes.max(self.live_bytes);
        Ok(Some(Action::Allocate { bytes }))
    }

    fn free(&mut self, pointer: u64, bytes: u64) -> Option<Action> {
        let live = self.live.remove(&pointer);
        self.log.unknown_frees += usize::from(live.is_none() && pointer != 0 && bytes != 0);
        let (block, bytes, _) = live?;
        self.live_bytes -= bytes;
        Some(Action::Free { block })
    }
}

fn shown(cell: &str) -> String {
    format!("`{}`", cell.chars().take(40).flat_map(char::escape_debug).collect::<String>())
}

fn hex(column: &str, cell: &str) -> Result<u64, String> {
    if cell.eq_ignore_ascii_case("(nil)") {
        return Ok(0);
    }
    let digits = cell.strip_prefix("0x").or_else(|| cell.strip_prefix("0X")).unwrap_or(cell);
    let value = u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'));
    value.ok_or_else(|| format!("{column} is {}, not a 64-bit hexadecimal number or `(nil)`", shown(cell)))
}

/// A size, which a spreadsheet may have given thousands separators or a fraction of zeros.
fn byte_count(cell: &str, delimiter: u8) -> Result<u64, String> {
    let refuse = |why: &str| format!("Size is {}, {why}", shown(cell));
    if let Ok(bytes) = cell.parse() {
        return Ok(bytes);
    }
    if cell.contains(['e', 'E']) && cell.replace(',', ".").parse::<f64>().is_ok() {
        return Err(refuse("whose last digits may be lost; save the column as whole numbers"));
    }
    let mut whole = cell;
    if let Some((head, zeros)) =
        cell.rsplit_once(['.', ',']).filter(|parts| parts.1.bytes().all(|byte| byte == b'0'))
    {
        let mark = char::from(cell.as_bytes()[head.len()]);
        let may_be_thousands = zeros.len() == 3 && (head.len() <= 3 || head.contains(mark));
        // Where commas separate the cells, a comma is not the decimal mark.
        if may_be_thousands && !head.contains(mark) && !(mark == ',' && delimiter == b',') {
            return Err(refuse(&format!(
                "which may be {head} or {head}000; save the column without separators"
            )));
        }
        whole = if may_be_thousands { cell } else { head };
    }
    let groups: Vec<_> = whole.split([',', '.', '\'', '’', '_', ' ', '\u{A0}', '\u{202F}']).collect();
    let grouped = groups.len() == 1
        || ((1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3));
    groups.concat().parse().ok().filter(|_| grouped).ok_or_else(|| refuse("not a whole number of bytes"))
}
