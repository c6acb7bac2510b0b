//! Splits PTX into words and marks.

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A name, a number, a directive, or an opcode with all its suffixes.
    Word(&'a str),
    Quoted(&'a str),
    Mark(u8),
    End,
}

pub(crate) fn integer(word: &str) -> Option<u64> {
    let word = word.strip_suffix('U').unwrap_or(word);
    let (digits, radix) = match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&word[2..], 16),
        [b'0', b'b' | b'B', ..] => (&word[2..], 2),
        [b'0', ..] => (word, 8),
        _ => (word, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}

/// Rests on a token, and leaves out comments.
#[derive(Clone, Copy)]
pub(crate) struct Tokens<'a> {
    pub token: Token<'a>,
    pub line: u32,
    /// The text after the token.
    pub rest: &'a str,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str, line: u32) -> Self {
        let mut tokens = Self { token: Token::End, line, rest: text };
        tokens.take();
        tokens
    }

    /// Moves on past `end`, and returns what came before it.
    fn until(&mut self, skip: usize, end: &str) -> &'a str {
        let (inside, rest) = self.rest[skip..].split_once(end).unwrap_or((&self.rest[skip..], ""));
        let lines = inside.matches('\n').count() + usize::from(end == "\n");
        (self.rest, self.line) = (rest, self.line.saturating_add(lines as u32));
        inside
    }

    pub fn take(&mut self) -> Token<'a> {
        let next = loop {
            match *self.rest.as_bytes() {
                [] => break Token::End,
                [b' ' | b'\t', ..] => self.rest = &self.rest[1..],
                [b'\n', ..] | [b'/', b'/', ..] => _ = self.until(0, "\n"),
                [b'/', b'*', ..] => _ = self.until(2, "*/"),
                [b'"', ..] => break Token::Quoted(self.until(1, "\"")),
                [first, ..] => {
                    let (word, rest) = self.rest.split_at(word_len(self.rest.as_bytes()));
                    if !word.is_empty() {
                        self.rest = rest;
                        break Token::Word(word);
                    }
                    self.rest = &rest[rest.chars().next().map_or(1, char::len_utf8)..];
                    if first.is_ascii_punctuation() {
                        break Token::Mark(first);
                    }
                }
            }
        };
        std::mem::replace(&mut self.token, next)
    }

    /// Takes the mark, if it comes next.
    pub fn eat(&mut self, mark: u8) -> bool {
        self.token == Token::Mark(mark) && self.take() != Token::End
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.token {
            Token::Word(word) => format!("`{word:.60}`"),
            Token::Mark(mark) => format!("`{}`", char::from(mark)),
            Token::Quoted(_) => "a string".into(),
            Token::End => "the end".into(),
        };
        Error::new(self.line, format!("expected {what}, found {found}"))
    }

    pub fn require(&mut self, mark: u8) -> Result<(), Error> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&format!("`{}`", char::from(mark)))) }
    }

    fn word_if<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let Token::Word(word) = self.token else { return None };
        read(word).inspect(|_| _ = self.take())
    }

    /// Takes a word that begins with a dot, and returns the rest of it.
    pub fn directive(&mut self) -> Option<&'a str> {
        self.word_if(|word| word.strip_prefix('.'))
    }

    pub fn any_name(&mut self) -> Option<&'a str> {
        self.word_if(|word| (!word.starts_with(|c: char| c == '.' || c.is_ascii_digit())).then_some(word))
    }

    pub fn name(&mut self) -> Result<&'a str, Error> {
        self.any_name().ok_or_else(|| self.expected("a name"))
    }

    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T, Error> {
        self.word_if(|word| integer(word)?.try_into().ok()).ok_or_else(|| self.expected("a number"))
    }

    /// Reads items with commas between them, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(b',') {
                return Err(self.expected(&format!("`,` or `{}`", char::from(close))));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// From an opening brace, moves to the one that closes it.
    pub fn skip_block(&mut self) -> Result<(), Error> {
        let (line, mut depth) = (self.line, 0usize);
        loop {
            match self.token {
                Token::Mark(b'{') => depth += 1,
                Token::Mark(b'}') if depth == 1 => return Ok(()),
                Token::Mark(b'}') => depth -= 1,
                Token::End => return Err(Error::new(line, "this `{` is never closed")),
                _ => {}
            }
            self.take();
        }
    }
}

fn word_len(text: &[u8]) -> usize {
    let mut len = 0;
    loop {
        len += match text[len..] {
            [b':', b':', ..] if len > 0 => 2,
            [b'e' | b'E', b'+' | b'-', ..]
                if len > 0 && text[..len].iter().all(|&byte| byte.is_ascii_digit() || byte == b'.') =>
            {
                2
            }
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte) => 1,
            _ => return len,
        };
    }
}
