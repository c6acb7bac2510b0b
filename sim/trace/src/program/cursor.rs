//! Reads the words, punctuation and quantities of one line.

use super::Error;
use super::error::suggest;
use super::names::is_name_char;

/// What a number counts, and the units that it may carry.
pub(super) struct Quantity {
    what: &'static str,
    units: &'static [(&'static str, u64)],
    needs_unit: bool,
}

pub(super) const NUMBER: Quantity = Quantity { what: "a whole number", units: &[], needs_unit: false };
pub(super) const SIZE: Quantity = Quantity {
    what: "a size in bytes, `KiB`, `MiB` or `GiB`",
    units: &[("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30)],
    needs_unit: false,
};
pub(super) const TIME: Quantity = Quantity {
    what: "a time in `ns`, `us` or `ms`",
    units: &[("ns", 1), ("us", 1_000), ("ms", 1_000_000), ("µs", 1_000), ("μs", 1_000)],
    needs_unit: true,
};

/// Which bytes are the ASCII characters of a word.
const IN_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'.';
        byte += 1;
    }
    table
};

/// A place in a line. It always rests on a token or at the end, never on a space.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    pub number: u32,
    /// Where the next token starts.
    at: usize,
    /// Where the next token ends if it is a word; otherwise equal to `at`.
    word_end: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, number: u32) -> Self {
        let mut cursor = Self { text, number, at: 0, word_end: 0 };
        cursor.move_to(0);
        cursor
    }

    /// The end of the run of characters from `at` that pass a test. ASCII is not decoded.
    #[inline]
    fn run(&self, mut at: usize, ascii: impl Fn(u8) -> bool, other: impl Fn(char) -> bool) -> usize {
        while let Some(&byte) = self.text.as_bytes().get(at) {
            if ascii(byte) {
                at += 1;
            } else if byte.is_ascii() {
                break;
            } else {
                match self.text[at..].chars().next() {
                    Some(c) if other(c) => at += c.len_utf8(),
                    _ => break,
                }
            }
        }
        at
    }

    fn move_to(&mut self, at: usize) {
        // A byte-order mark lands in mid-file when files are concatenated.
        let blank = |c: char| c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}');
        self.at = self.run(at, |byte| byte.is_ascii_whitespace(), blank);
        self.word_end = self.run(self.at, |byte| IN_WORD[usize::from(byte)], is_name_char);
    }

    pub fn at_end(&self) -> bool {
        matches!(self.text.as_bytes().get(self.at), None | Some(b'#'))
    }

    /// The next word, which is empty if something else comes next.
    pub fn word(&self) -> &'a str {
        &self.text[self.at..self.word_end]
    }

    pub fn skip_word(&mut self) {
        self.move_to(self.word_end);
    }

    /// Takes all that is left before a comment.
    pub fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].split('#').next().unwrap_or_default();
        self.move_to(self.at + rest.len());
        rest.trim_end()
    }

    #[inline]
    pub fn at_keyword(&self, keyword: &str) -> bool {
        self.text.as_bytes()[self.at..self.word_end].eq_ignore_ascii_case(keyword.as_bytes())
    }

    #[inline]
    pub fn keyword(&mut self, keyword: &str) -> bool {
        let found = self.at_keyword(keyword);
        if found {
            self.skip_word();
        }
        found
    }

    #[inline]
    pub fn symbol(&mut self, symbol: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(symbol.as_bytes());
        if found {
            self.move_to(self.at + symbol.len());
        }
        found
    }

    /// Reads a keyword or symbol that must come next.
    pub fn require(&mut self, token: &str) -> Result<(), Error> {
        let is_word = token.as_bytes()[0].is_ascii_alphabetic();
        if if is_word { self.keyword(token) } else { self.symbol(token) } {
            return Ok(());
        }
        Err(self.expected(&format!("`{token}`")))
    }

    /// Requires the end of the line. `options` are the keywords that could also have come here.
    pub fn finish(&self, options: &[&str]) -> Result<(), Error> {
        if self.at_end() {
            return Ok(());
        }
        let list: String = options.iter().map(|option| format!("`{option}` or ")).collect();
        let error = self.expected(&format!("{list}the end of the line"));
        Err(error.with_help(suggest(self.word(), options.iter().copied())))
    }

    pub fn quantity(&mut self, quantity: &Quantity) -> Result<u64, Error> {
        let start = *self;
        let digits = |at| start.run(at, |byte| byte.is_ascii_digit(), |_| false);
        let whole = &self.text[self.at..digits(self.at)];
        let mut end = self.at + whole.len();
        let mut fraction = "";
        if self.text.as_bytes().get(end) == Some(&b'.') && digits(end + 1) > end + 1 {
            fraction = &self.text[end + 1..digits(end + 1)];
            end += 1 + fraction.len();
        }
        let mut scale = None;
        // The dots of a range are word characters, so a unit is read letter by letter.
        let unit_at = self.run(end, |byte| byte == b' ', |_| false);
        let unit =
            &self.text[unit_at..self.run(unit_at, |byte| byte.is_ascii_alphabetic(), char::is_alphabetic)];
        if let Some(known) = quantity.units.iter().find(|known| unit.eq_ignore_ascii_case(known.0)) {
            scale = Some(known.1);
            end = unit_at + unit.len();
        }
        let runs_on = self.text[end..].starts_with(|c| c != '.' && is_name_char(c));
        if whole.is_empty() || runs_on || (scale.is_none() && (quantity.needs_unit || !fraction.is_empty())) {
            let help = suggest(unit, quantity.units.iter().map(|known| known.0));
            return Err(start.expected(quantity.what).with_help(help));
        }
        self.move_to(end);
        let scale = scale.unwrap_or(1);
        let part = fraction_of(fraction, scale).ok_or_else(|| {
            start.error(format!("{} is not a whole number of bytes or nanoseconds", start.found()))
        })?;
        let value = whole.parse::<u64>().ok().and_then(|whole| whole.checked_mul(scale)?.checked_add(part));
        value.ok_or_else(|| start.error(format!("{} is too large: the limit is {}", start.found(), u64::MAX)))
    }

    pub fn small_number(&mut self) -> Result<u32, Error> {
        let start = *self;
        u32::try_from(self.quantity(&NUMBER)?)
            .map_err(|_| start.error(format!("{} is too large: the limit is {}", start.found(), u32::MAX)))
    }

    fn token(&self) -> &'a str {
        let first = self.text[self.at..].chars().next().map_or(0, char::len_utf8);
        &self.text[self.at..self.word_end.max(self.at + first)]
    }

    /// The next token, fit to be quoted in a message.
    pub fn found(&self) -> String {
        match self.token() {
            _ if self.at_end() => "the end of the line".into(),
            "\u{FFFD}" => "bytes that are neither UTF-8 nor UTF-16".into(),
            token if token.starts_with(char::is_control) => format!("`{}`", token.escape_default()),
            token => match token.char_indices().nth(60) {
                Some((cut, _)) => format!("`{}…`", &token[..cut]),
                None => format!("`{token}`"),
            },
        }
    }

    /// An error about the next token.
    #[cold]
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(self.number, message).at(self.at..self.at + self.token().len())
    }

    #[cold]
    pub fn expected(&self, what: &str) -> Error {
        self.error(format!("expected {what}, found {}", self.found()))
    }
}

/// `0.digits` times `scale`, if that is a whole number.
fn fraction_of(digits: &str, scale: u64) -> Option<u64> {
    if digits.is_empty() {
        return Some(0);
    }
    let denominator = 10u128.checked_pow(digits.len().try_into().ok()?)?;
    let numerator = digits.parse::<u128>().ok()?.checked_mul(scale.into())?;
    (numerator % denominator == 0).then(|| (numerator / denominator) as u64)
}
