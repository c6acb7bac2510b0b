//! `printf`

use fish_printf::{Arg, printf_c_locale};

use super::access::{Failed, Machine};
use super::words::{Words, extend};

/// Bytes in one string, and in one field.
const MOST_BYTES: u64 = 1 << 16;
/// Calls of one worker's that are kept. A device too has a buffer that fills.
const MOST_CALLS: usize = 1 << 20;

/// Reads through one thread's pointers.
pub(super) struct Reader<'r, 'a, 'm> {
    pub machine: &'r mut Machine<'a, 'm>,
    pub local: &'r Words,
    pub lane: usize,
    pub step: usize,
}

impl Reader<'_, '_, '_> {
    pub fn value(&mut self, address: u64, size: usize) -> Result<u64, Failed> {
        self.machine.load(self.local, self.lane, address, size, self.step)
    }

    pub fn text(&mut self, address: u64) -> Result<String, Failed> {
        let bytes = (0..MOST_BYTES).map(|at| self.value(address.wrapping_add(at), 1).map(|byte| byte as u8));
        let bytes = bytes.take_while(|byte| byte != &Ok(0)).collect::<Result<Vec<_>, _>>()?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// The next of the values, each of which is aligned to its size.
    fn next(&mut self, values: &mut u64, size: usize) -> Result<u64, Failed> {
        let address = values.checked_next_multiple_of(size as u64).unwrap_or(0);
        *values = address.wrapping_add(size as u64);
        self.value(address, size)
    }

    /// Returns how many values it took.
    pub fn print(&mut self, format: u64, mut values: u64) -> Result<u64, Failed> {
        let (format, mut text, mut count) = (self.text(format)?, String::new(), 0);
        let mut rest = &format[..];
        while let Some((before, after)) = rest.split_once('%') {
            text += before;
            let (options, after) =
                after.split_at(after.find(|c| !"-+ #.*0123456789".contains(c)).unwrap_or(after.len()));
            let (length, after) =
                after.split_at(after.find(|c| !"hlzjtL".contains(c)).unwrap_or(after.len()));
            let (mut field, mut arguments, mut letters) = (format!("%{options}"), Vec::new(), after.chars());
            for _ in options.matches('*') {
                arguments
                    .push(Arg::SInt(i64::from(self.next(&mut values, 4)? as i32).clamp(-4096, 4096), 32));
            }
            let size =
                [("", 4), ("h", 2), ("hh", 1)].iter().find(|pair| pair.0 == length).map_or(8, |pair| pair.1);
            let mut integer = |signed| {
                Ok(extend(self.next(&mut values, size.max(4))? & u64::MAX >> (64 - 8 * size), size, signed))
            };
            let letter = letters.next();
            arguments.extend(match letter {
                Some('d' | 'i') => Some(Arg::SInt(integer(true)?.cast_signed(), 64)),
                Some('u' | 'o' | 'x' | 'X' | 'c') => Some(Arg::UInt(integer(false)?)),
                Some('p') => Some(Arg::UInt(self.next(&mut values, 8)?)),
                Some('f' | 'F' | 'e' | 'E' | 'g' | 'G' | 'a' | 'A') => {
                    Some(Arg::Float(f64::from_bits(self.next(&mut values, 8)?)))
                }
                Some('s') => match self.next(&mut values, 8)? {
                    0 => Some(Arg::Str("(null)")),
                    address => Some(Arg::String(self.text(address)?)),
                },
                _ => None,
            });
            field.extend(letter);
            let is_short = options.split(|c: char| !c.is_ascii_digit()).all(|digits| digits.len() <= 4);
            if !(is_short && printf_c_locale(&mut text, &*field, &mut arguments).is_ok()) {
                text += &field;
            }
            (count, rest) = (count + arguments.len() as u64, letters.as_str());
        }
        if self.machine.printed.len() < MOST_CALLS {
            self.machine.printed.push((self.machine.block, text + rest));
        }
        Ok(count)
    }
}
