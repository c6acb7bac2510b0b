//! The spelling of names. Everything else in the simulator works on their numbers.

use std::num::NonZeroU32;
use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::limits::MAX_NAME_BYTES;

const RESERVED: [&str; 7] = ["host", "all", "legacy", "as", "reads", "writes", "takes"];

/// A name or label, as its number in a [`Names`] table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(NonZeroU32);

impl Name {
    /// Device 0's default stream, which every table holds.
    pub const LEGACY: Self = Self(NonZeroU32::MIN);

    /// The name's place in its table. Places are dense, and start at 0 with [`Name::LEGACY`].
    #[doc(hidden)]
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

pub(crate) fn is_name_char(c: char) -> bool {
    // Letters alone would split words of scripts that are written with combining marks.
    c == '.' || c.is_alphanumeric() || unicode_ident::is_xid_continue(c)
}

pub(crate) fn is_reserved(word: &str) -> bool {
    RESERVED.iter().any(|reserved| word.eq_ignore_ascii_case(reserved))
}

/// The names handed out for one spelling.
#[derive(Clone, Debug, Default)]
struct Family {
    issued: u32,
    released: Vec<Name>,
}

/// A table of names, each of them legal in the `.tide` format. A name's text never changes.
#[derive(Clone, Debug, Default)]
pub struct Names {
    texts: Vec<Arc<str>>,
    numbers: FxHashMap<Arc<str>, Name>,
    families: FxHashMap<Name, Family>,
    /// For each name that [`Names::acquire`] made: its family, and whether it is held now.
    acquired: FxHashMap<Name, (Name, bool)>,
}

impl Names {
    /// A table that holds only [`Name::LEGACY`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The name spelled `text`, the same one every time.
    ///
    /// Text that the format would refuse is adjusted: other characters become `_`, a reserved word
    /// gains one, and a very long text is cut short.
    pub fn intern(&mut self, text: &str) -> Name {
        if let Some(name) = self.get(text) {
            return name;
        }
        let mut legal: String = text.chars().map(|c| if is_name_char(c) { c } else { '_' }).collect();
        while legal.len() > MAX_NAME_BYTES {
            legal.pop();
        }
        if legal.is_empty() || is_reserved(&legal) {
            legal.push('_');
        }
        self.get(&legal).unwrap_or_else(|| self.add(&legal))
    }

    /// A name that nobody else holds: `hint`, or else `hint.2`, `hint.3` and so on.
    ///
    /// Released names are given out again, so neither the table nor a checker grows past the
    /// objects that are live at once.
    pub fn acquire(&mut self, hint: &str) -> Name {
        let stem = self.intern(hint);
        loop {
            let family = self.families.entry(stem).or_default();
            let name = match family.released.pop() {
                Some(name) => name,
                None => {
                    family.issued += 1;
                    let number = family.issued;
                    let short = || self[stem].chars().take(MAX_NAME_BYTES / 5).collect::<String>();
                    let name = if number == 1 { stem } else { self.intern(&format!("{}.{number}", short())) };
                    if self.acquired.contains_key(&name) {
                        continue;
                    }
                    name
                }
            };
            self.acquired.insert(name, (stem, true));
            return name;
        }
    }

    /// Lets [`Names::acquire`] give `name` out again. Does nothing to a name that is not held.
    pub fn release(&mut self, name: Name) {
        if let Some((stem, held @ true)) = self.acquired.get_mut(&name) {
            *held = false;
            self.families.entry(*stem).or_default().released.push(name);
        }
    }

    /// The name spelled exactly `text`, if it has been interned.
    pub fn get(&self, text: &str) -> Option<Name> {
        self.numbers.get(text).copied()
    }

    /// Adds text that is known to be legal and new.
    pub(crate) fn add(&mut self, text: &str) -> Name {
        let number = u32::try_from(self.texts.len() + 2).ok().and_then(NonZeroU32::new);
        let name = Name(number.expect("a table holds fewer than four billion names"));
        let text = Arc::<str>::from(text);
        self.texts.push(text.clone());
        self.numbers.insert(text, name);
        name
    }
}

/// The text of a name. A name from another table reads as `?` or as some other name.
impl Index<Name> for Names {
    type Output = str;

    fn index(&self, name: Name) -> &str {
        match name.index().checked_sub(1) {
            None => "legacy",
            Some(index) => self.texts.get(index).map_or("?", |text| text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn illegal_text_is_adjusted() {
        let mut names = Names::new();
        for (text, legal) in [("a b<c>", "a_b_c_"), ("Host", "Host_"), ("", "_"), ("हिन्दी", "हिन्दी")]
        {
            let name = names.intern(text);
            assert_eq!(&names[name], legal);
        }
    }

    #[test]
    fn held_names_differ_and_released_ones_return() {
        let mut names = Names::new();
        let held = ["x.2", "x", "x"].map(|hint| names.acquire(hint));
        assert_eq!(held.map(|name| &names[name]), ["x.2", "x", "x.3"]);
        names.release(held[2]);
        names.release(held[2]);
        assert_eq!(names.acquire("x"), held[2]);
        let next = names.acquire("x");
        assert_eq!(&names[next], "x.4");
    }
}
