//! An opcode's suffixes and types.

use std::cell::Cell;

use super::formats::{self, Format, Rounding};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Type {
    /// Of one element.
    pub bits: u32,
    pub signed: bool,
    pub format: Option<Format>,
    /// Two elements share a register.
    pub is_pair: bool,
}

impl Type {
    pub const PREDICATE: Self = Self::unsigned(1);
    pub const U32: Self = Self::unsigned(32);
    pub const U64: Self = Self::unsigned(64);

    const fn unsigned(bits: u32) -> Self {
        Self { bits, signed: false, format: None, is_pair: false }
    }

    fn parse(word: &str) -> Option<Self> {
        let (word, is_pair) = word.strip_suffix("x2").map_or((word, false), |word| (word, true));
        let (bits, format) = match word {
            "pred" => (1, None),
            "b4" | "u4" | "s4" => (4, None),
            "b8" | "u8" | "s8" => (8, None),
            "b16" | "u16" | "s16" => (16, None),
            "b32" | "u32" | "s32" => (32, None),
            "b64" | "u64" | "s64" => (64, None),
            "e4m3" => (8, Some(formats::E4M3)),
            "e5m2" => (8, Some(formats::E5M2)),
            "f16" => (16, Some(formats::HALF)),
            "bf16" => (16, Some(formats::BRAIN)),
            "tf32" => (32, Some(formats::TENSOR)),
            "f32" => (32, Some(formats::SINGLE)),
            "f64" => (64, Some(formats::DOUBLE)),
            _ => return None,
        };
        (!is_pair || bits <= 32).then_some(Self { bits, signed: word.starts_with('s'), format, is_pair })
    }

    /// Of the whole register.
    pub fn width(self) -> u32 {
        self.bits << u32::from(self.is_pair)
    }

    #[inline(always)]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// The sign's bit, if it is a signed integer.
    #[inline(always)]
    pub fn sign(self) -> u64 {
        u64::from(self.signed) << (self.bits - 1)
    }

    /// An integer as 64 bits.
    #[inline(always)]
    pub fn extend(self, raw: u64) -> u64 {
        ((raw & self.mask()) ^ self.sign()).wrapping_sub(self.sign())
    }

    #[inline(always)]
    pub fn value(self, raw: u64) -> i128 {
        i128::from((raw & self.mask()) ^ self.sign()) - i128::from(self.sign())
    }

    /// The nearest integer of this type.
    pub fn saturate(self, value: i128) -> u64 {
        value.clamp(self.value(self.sign()), self.value(self.sign().wrapping_sub(1))) as u64
    }
}

/// Hints, scopes and the like, which change nothing for one launch on its own.
const IGNORED: [&str; 21] = [
    "sync", "aligned", "uni", "weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "cta", "gpu", "sys",
    "cluster", "sc", "relaxed", "acquire", "release", "acq_rel",
];

/// It notes which suffixes have been asked about, so that none is passed over in silence.
pub(crate) struct Form<'a> {
    pub name: &'a str,
    pub types: Vec<Type>,
    suffixes: Vec<(&'a str, Cell<bool>)>,
}

impl<'a> Form<'a> {
    pub fn new(parts: &[&'a str]) -> Self {
        let (types, suffixes): (Vec<&str>, Vec<_>) =
            parts[1..].iter().partition(|part| Type::parse(part).is_some());
        let is_ignored =
            |part: &str| IGNORED.contains(&part) || part.starts_with("L1::") || part.starts_with("L2::");
        Self {
            name: parts[0],
            types: types.into_iter().filter_map(Type::parse).collect(),
            suffixes: suffixes.into_iter().map(|part| (part, Cell::new(is_ignored(part)))).collect(),
        }
    }

    /// The first suffix that `read` makes something of.
    pub fn find<T>(&self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        self.suffixes.iter().find_map(|(part, is_known)| read(part).inspect(|_| is_known.set(true)))
    }

    pub fn any(&self, choices: &[&str]) -> Option<&'a str> {
        self.find(|part| choices.contains(&part).then_some(part))
    }

    pub fn has(&self, suffix: &str) -> bool {
        self.any(&[suffix]).is_some()
    }

    /// Equal for instructions that do the same.
    pub fn spelling(&self) -> String {
        let suffixes = self.suffixes.iter().map(|suffix| suffix.0);
        let types = self.types.iter().map(|kind| (kind.bits, kind.signed, kind.format.is_some()));
        format!("{} {:?} {:?}", self.name, suffixes.collect::<Vec<_>>(), types.collect::<Vec<_>>())
    }

    pub fn is_understood(&self) -> bool {
        self.suffixes.iter().all(|suffix| suffix.1.get())
    }

    /// Its type, if it has just one.
    pub fn only(&self) -> Option<Type> {
        if let [kind] = self.types[..] { Some(kind) } else { None }
    }

    /// `ending` is `i` for rounding to an integer.
    pub fn rounding(&self, ending: &str) -> Option<Rounding> {
        self.find(|part| match part.strip_suffix(ending)? {
            "rn" => Some(Rounding::Nearest),
            "rna" => Some(Rounding::NearestAway),
            "rz" => Some(Rounding::Zero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        })
    }
}
