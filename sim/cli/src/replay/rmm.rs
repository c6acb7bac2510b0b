//! Reads an allocation log in RMM's CSV format, as RMM wrote it, as a terminal showed it or as a spreadsheet saved it.

use csv::{Reader, ReaderBuilder, StringRecord};

use super::log::{Builder, Deed, Fault, Log, Stream};

/// How many rows may stand above the header.
const TITLE_ROWS: usize = 10_000;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// What the columns are called, and what they were called in 2019.
const COLUMNS: [[&str; 4]; 2] =
    [["Action", "Pointer", "Size", "Stream"], ["Event Type", "Address", "Size (bytes)", "Stream"]];
const DEEDS: [(&str, Deed); 5] = [
    ("allocate", Deed::Allocate),
    ("alloc", Deed::Allocate),
    ("free", Deed::Free),
    ("deallocate", Deed::Free),
    ("allocate failure", Deed::Fail),
];

struct Header {
    delimiter: u8,
    names: [&'static str; 4],
    /// Where each of those is.
    columns: [usize; 4],
    thread: Option<usize>,
    width: usize,
    /// The line after it, or of the first row if there is none.
    first_line: u32,
}

impl Header {
    fn cells<'a>(&self, record: &'a StringRecord) -> [&'a str; 4] {
        self.columns.map(|column| clean(record.get(column).unwrap_or_default()))
    }

    /// Whether a record is meant as a row, right or wrong, and is not the program's other output.
    fn is_row(&self, record: &StringRecord) -> bool {
        let [_, pointer, size, _] = self.cells(record);
        let has_deed =
            |cell: &str| cell.split(char::from(self.delimiter)).any(|part| deed(clean(part)).is_some());
        let is_address = |cell: &str| cell.to_ascii_lowercase().starts_with("0x") || cell == "(nil)";
        (record.iter().any(has_deed) && (record.len() >= 4 || record.iter().any(|cell| cell.contains("0x"))))
            || (is_address(pointer) && size.parse::<u64>().is_ok())
    }
}

fn deed(cell: &str) -> Option<Deed> {
    DEEDS
        .iter()
        .find(|deed| cell.split_whitespace().map(str::to_ascii_lowercase).eq(deed.0.split(' ')))
        .map(|deed| deed.1)
}

pub fn read(text: &str) -> Result<Log, Fault> {
    let header = find_header(text)
        .or_else(|fault| by_position(text).filter(|_| fault.message.starts_with("no header")).ok_or(fault))?;
    let (mut builder, mut left_out, mut others) = (Builder::default(), Vec::new(), Vec::new());
    let mut records =
        records(text, header.delimiter).skip_while(|(line, _)| *line < header.first_line).peekable();
    while let Some((line, record)) = records.next() {
        let repeats_header = header
            .cells(&record)
            .iter()
            .zip(header.names)
            .all(|(cell, name)| cell.eq_ignore_ascii_case(name));
        let is_cut = records.peek().is_none() && !text.ends_with(['\n', '\r']);
        if repeats_header || record.iter().all(|cell| clean(cell).is_empty()) {
            continue;
        }
        let is_short = header.columns.iter().any(|&column| {
            record
                .get(column)
                .is_none_or(|cell| matches!(clean(cell), "" | "0x" | "(" | "(n" | "(ni" | "(nil"))
        });
        if is_cut && is_short {
            left_out.push(format!("line {line} is cut short"));
        } else if header.is_row(&record) {
            add(&mut builder, &header, &record, line).map_err(|message| Fault { line, message })?;
        } else {
            others.push(line);
        }
    }
    match others[..] {
        [] => {}
        [line] => left_out.push(format!("line {line} is not a row")),
        [first, ..] => {
            left_out.push(format!("{} lines are not rows, the first of them line {first}", others.len()))
        }
    }
    Ok(builder.finish(left_out))
}

fn reader(text: &str, delimiter: u8) -> Reader<std::io::Cursor<&str>> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(std::io::Cursor::new(text))
}

/// Each line's cells, with its number. A quote never reaches past its line, or other output could swallow rows.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u32, StringRecord)> {
    let mut reader = reader("", delimiter);
    (1..).zip(tidelock_trace::program::lines(text)).filter_map(move |(number, line)| {
        *reader.get_mut() = std::io::Cursor::new(line);
        reader.seek_raw(std::io::SeekFrom::Start(0), csv::Position::new()).ok()?;
        Some((number, reader.records().next()?.ok()?))
    })
}

/// A cell less the padding, and the marks that make a spreadsheet treat it as text.
fn clean(cell: &str) -> &str {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}'));
    cell.trim_start_matches(['=', '\'', '"']).trim_end_matches(['\'', '"']).trim()
}

fn find_header(text: &str) -> Result<Header, Fault> {
    let zeros = if text.contains('\0') {
        "; the file has zero bytes, as in UTF-16 with no byte-order mark"
    } else {
        ""
    };
    let mut nearest = (
        1,
        Fault { line: 1, message: format!("no header names the columns {}{zeros}", COLUMNS[0].join(", ")) },
    );
    for delimiter in DELIMITERS {
        for (line, record) in records(text, delimiter).take(TITLE_ROWS) {
            let find = |name: &'static str| {
                record
                    .iter()
                    .enumerate()
                    .filter(move |cell| clean(cell.1).eq_ignore_ascii_case(name))
                    .map(|cell| cell.0)
            };
            for names in COLUMNS {
                if let [Some(action), Some(pointer), Some(size), Some(stream)] =
                    names.map(|name| find(name).next())
                {
                    if let Some(name) = names.iter().find(|name| find(name).count() > 1) {
                        return Err(Fault {
                            line,
                            message: format!("the header has two columns named {name}"),
                        });
                    }
                    let (columns, thread) = ([action, pointer, size, stream], find("Thread").next());
                    return Ok(Header {
                        delimiter,
                        names,
                        columns,
                        thread,
                        width: record.len(),
                        first_line: line + 1,
                    });
                }
                let missing: Vec<_> = names.into_iter().filter(|name| find(name).next().is_none()).collect();
                if names.len() - missing.len() > nearest.0 {
                    let message = format!("the header has no column named {}", missing.join(" or "));
                    nearest = (names.len() - missing.len(), Fault { line, message });
                }
            }
        }
    }
    Err(nearest.1)
}

/// With no header, the first row must have the columns in an order that RMM has written.
fn by_position(text: &str) -> Option<Header> {
    DELIMITERS.into_iter().find_map(|delimiter| {
        records(text, delimiter).take(TITLE_ROWS).find_map(|(_, record)| {
            let (action, width) = (record.iter().position(|cell| deed(clean(cell)).is_some())?, record.len());
            let (names, columns) = match (action, width) {
                (0..=2, _) if width == action + 4 => {
                    (COLUMNS[0], [action, action + 1, action + 2, action + 3])
                }
                (0, 11 | 12) => (COLUMNS[1], [0, 2, 4, 3]),
                _ => return None,
            };
            let header = Header {
                delimiter,
                names,
                columns,
                thread: (action == 2).then_some(0),
                width,
                first_line: 1,
            };
            let pointer = header.cells(&record)[1].to_ascii_lowercase();
            (pointer.starts_with("0x") || pointer == "(nil)").then_some(header)
        })
    })
}

fn add(builder: &mut Builder, header: &Header, record: &StringRecord, line: u32) -> Result<(), String> {
    let (cells, names) = (header.cells(record), header.names);
    if let Some((_, name)) = cells.iter().zip(names).find(|(cell, _)| cell.is_empty()) {
        return Err(format!("this row has no {name}"));
    }
    // An unquoted `1,024` would otherwise pass as one byte on stream 0x24.
    if record.iter().skip(header.width).any(|cell| !clean(cell).is_empty()) {
        return Err("this row has more cells than the header".into());
    }
    let [action, pointer, size, stream] = cells;
    let unknown = || {
        format!(
            "{} is {}, not `allocate`, `free`, `deallocate` or `allocate failure`",
            names[0],
            shown(action)
        )
    };
    let (deed, pointer, bytes) =
        (deed(action).ok_or_else(unknown)?, hex(names[1], pointer)?, byte_count(size, header.delimiter)?);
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
    builder.add(line, deed, pointer, bytes, stream)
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
