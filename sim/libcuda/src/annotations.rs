//! Annotation files, which say what kernels do to their pointer arguments.
//!
//! ```text
//! kernel scale reads 0 writes 1[0..4KiB]   # a bare argument is the byte that it points to
//! kernel gemm_* reads 0 1 writes 2[..]     # to the end of the allocation
//! kernel barrier                           # lifetime checks only
//! ```

use crate::ptx::MAX_PARAMETER_BYTES;

/// A line that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    /// Counted from 1.
    pub line: u32,
    /// What is wrong with it.
    pub message: String,
}

/// Bytes that a kernel touches, counted from where one argument points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    /// The argument, counted from zero.
    pub argument: usize,
    /// The first byte.
    pub from: usize,
    /// The end. It is cut to the allocation's.
    pub to: usize,
    /// Whether they are written.
    pub writes: bool,
}

/// A whole file.
#[derive(Clone, Debug, Default)]
pub struct Annotations(Vec<(String, Vec<Claim>)>);

fn matches(pattern: &str, kernel: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == kernel, |stem| kernel.starts_with(stem))
}

impl Annotations {
    /// The names and patterns that match none of `kernels`.
    pub fn unmatched(&self, kernels: &[&str]) -> Vec<String> {
        let patterns = self.0.iter().map(|line| &line.0);
        patterns.filter(|pattern| !kernels.iter().any(|kernel| matches(pattern, kernel))).cloned().collect()
    }

    /// What the last line that matches a kernel's name says. A final `*` matches any ending.
    pub(crate) fn get(&self, kernel: &str) -> Option<&[Claim]> {
        self.0.iter().rfind(|(pattern, _)| matches(pattern, kernel)).map(|(_, claims)| &claims[..])
    }
}

impl std::str::FromStr for Annotations {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lines = (1..).zip(tidelock_sim::program::lines(text));
        let lines = lines.filter_map(|(line, text)| {
            parse_line(text).map_err(|message| Error { line, message }).transpose()
        });
        lines.collect::<Result<_, _>>().map(Self)
    }
}

fn parse_line(text: &str) -> Result<Option<(String, Vec<Claim>)>, String> {
    let mut words = text.split('#').next().unwrap_or_default().split_whitespace();
    let Some(keyword) = words.next() else { return Ok(None) };
    if !keyword.eq_ignore_ascii_case("kernel") {
        return Err(format!("expected `kernel`, found `{keyword}`"));
    }
    let name = words.next().ok_or("expected a kernel's name")?;
    let (mut claims, mut writes) = (Vec::new(), None);
    for word in words {
        match (word.to_ascii_lowercase().as_str(), writes) {
            ("reads", _) => writes = Some(false),
            ("writes", _) => writes = Some(true),
            (_, None) => return Err(format!("expected `reads` or `writes`, found `{word}`")),
            (claim, Some(writes)) => claims.push(parse_claim(claim, writes).ok_or_else(|| {
                format!("expected an argument's number, such as `1`, `1[0..4KiB]` or `1[..]`, found `{word}`")
            })?),
        }
    }
    Ok(Some((name.into(), claims)))
}

fn parse_claim(word: &str, writes: bool) -> Option<Claim> {
    let (argument, range) = word.split_once('[').unwrap_or((word, "0..1]"));
    let (from, to) = range.strip_suffix(']')?.split_once("..")?;
    let size = |text: &str, default| {
        let units = [("kib", 1 << 10), ("mib", 1 << 20), ("gib", 1 << 30), ("", 1)];
        let (digits, unit) =
            units.iter().find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
        if text.is_empty() { Some(default) } else { digits.parse::<usize>().ok()?.checked_mul(unit) }
    };
    let claim =
        Claim { argument: argument.parse().ok()?, from: size(from, 0)?, to: size(to, usize::MAX)?, writes };
    (claim.from <= claim.to && claim.argument < MAX_PARAMETER_BYTES / 8).then_some(claim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_line_counts() {
        let text = "kernel gemm* reads 0\r\n\nKERNEL gemm_tn Writes 2[1KiB..] reads 1[..8] # why";
        let annotations: Annotations = text.parse().unwrap();
        let claim = |argument, from, to, writes| Claim { argument, from, to, writes };
        assert_eq!(annotations.get("gemm_nn"), Some(&[claim(0, 0, 1, false)][..]));
        assert_eq!(
            annotations.get("gemm_tn"),
            Some(&[claim(2, 1024, usize::MAX, true), claim(1, 0, 8, false)][..])
        );
        assert_eq!(annotations.get("gem"), None);
    }

    #[test]
    fn a_bad_line_is_named() {
        for bad in [
            "kernal k",
            "kernel",
            "kernel k 1",
            "kernel k reads x",
            "kernel k reads 1[9..2]",
            "kernel k reads 9999",
        ] {
            assert_eq!(format!("kernel fine\n{bad}").parse::<Annotations>().unwrap_err().line, 2, "{bad}");
        }
    }
}
