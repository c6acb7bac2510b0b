//! PTX's types, and what the reader can know of a value.

/// What is known of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Unknown,
    Int(u64),
    /// The address of this byte of the arguments.
    Parameter(u64),
    /// An address in shared or local memory, or in one of the module's variables.
    Own,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub bits: u32,
    pub signed: bool,
    pub is_integer: bool,
}

impl Type {
    pub fn parse(suffix: &str) -> Option<Self> {
        let (bits, signed, is_integer) = match suffix.split_at_checked(1)? {
            ("p", "red") => (1, false, true),
            ("b", "f16") => (16, false, false),
            ("b", "f16x2") | ("f", "16x2") => (32, false, false),
            (kind @ ("b" | "u" | "s" | "f"), bits @ ("8" | "16" | "32" | "64" | "128")) => {
                (bits.parse().ok()?, kind == "s", kind != "f" && bits != "128")
            }
            _ => return None,
        };
        Some(Self { bits, signed, is_integer })
    }

    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    /// The number that the low bits of a register stand for. Only for integer types.
    pub fn value_of(self, raw: u64) -> i128 {
        let unused = 64 - self.bits;
        if self.signed {
            (((raw << unused) as i64) >> unused).into()
        } else {
            (raw << unused >> unused).into()
        }
    }
}

pub(crate) fn lanes(suffix: &str) -> Option<usize> {
    [("v2", 2), ("v4", 4), ("v8", 8)].iter().find(|pair| pair.0 == suffix).map(|pair| pair.1)
}
