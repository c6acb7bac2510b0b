//! Splits PTX into words and marks.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A name, a number, a directive, or an opcode with all its suffixes.
    Word(&'a str),
    Mark(u8),
}

impl Token<'_> {
    pub fn number(&self) -> Option<u64> {
        let Self::Word(word) = *self else { return None };
        let word = word.strip_suffix('U').unwrap_or(word);
        let (digits, radix) = match word.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&word[2..], 16),
            [b'0', b'b' | b'B', ..] => (&word[2..], 2),
            [b'0', ..] => (word, 8),
            _ => (word, 10),
        };
        u64::from_str_radix(digits, radix).ok()
    }
}

/// Leaves out comments, strings, and the debug directives that end with their line.
pub(crate) fn split(mut text: &str) -> Vec<Token<'_>> {
    fn past<'a>(text: &'a str, end: &str) -> &'a str {
        text.split_once(end).map_or("", |(_, rest)| rest)
    }
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let (word, rest) = text.split_at(word_len(text.as_bytes()));
        text = match first {
            '/' if text.starts_with("//") => past(text, "\n"),
            '/' if text.starts_with("/*") => past(&text[2..], "*/"),
            '"' => past(&text[1..], "\""),
            _ if word == ".loc" || word == ".file" => past(text, "\n"),
            _ if !word.is_empty() => {
                tokens.push(Token::Word(word));
                rest
            }
            _ => {
                tokens.extend(first.is_ascii_punctuation().then_some(Token::Mark(first as u8)));
                &text[first.len_utf8()..]
            }
        };
    }
    tokens
}

fn word_len(text: &[u8]) -> usize {
    let mut len = 0;
    loop {
        len += match text[len..] {
            [b':', b':', ..] if len > 0 => 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte) => 1,
            _ => return len,
        };
    }
}

/// Splits what follows an opening bracket into what it encloses and what comes after.
pub(crate) fn closing<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(&'t [Token<'a>], &'t [Token<'a>])> {
    let mut depth = 1;
    let end = tokens.iter().position(|&token| {
        depth += nesting(token);
        depth == 0
    });
    end.map(|end| (&tokens[..end], &tokens[end + 1..]))
}

pub(crate) fn nesting(token: Token<'_>) -> isize {
    match token {
        Token::Mark(b'{' | b'(' | b'[') => 1,
        Token::Mark(b'}' | b')' | b']') => -1,
        _ => 0,
    }
}
