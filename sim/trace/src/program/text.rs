//! Turns a file's bytes into lines of text, however an editor saved it.

use std::borrow::Cow;

/// Decodes UTF-8, or UTF-16 that has a byte-order mark, and drops the mark.
///
/// Bytes that are not valid become U+FFFD, which is harmless in a comment and an error elsewhere.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The lines of `text` as findings number them: each ends at LF, CRLF or a lone CR.
pub fn lines(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let (line, rest) =
            text.split_at(memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len()));
        text = rest.strip_prefix("\r\n").or_else(|| rest.get(1..)).unwrap_or_default();
        Some(line)
    })
}
