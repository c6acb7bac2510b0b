//! Declarations of variables, parameters and registers.

use crate::statement::Term;
use crate::tokens::{Token, Tokens};
use crate::values::{Type, lanes};
use crate::{Class, Error};

/// Where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are PTX's state spaces")]
pub enum Space {
    Register,
    Parameter,
    Local,
    Shared,
    Global,
    Constant,
}

impl Space {
    /// The space that a directive or a suffix names, without its dot.
    pub fn parse(word: &str) -> Option<Self> {
        Some(match word {
            "reg" => Self::Register,
            "param" | "param::entry" | "param::func" => Self::Parameter,
            "local" => Self::Local,
            "shared" | "shared::cta" => Self::Shared,
            "global" => Self::Global,
            "const" => Self::Constant,
            _ => return None,
        })
    }
}

/// A declared name.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Where it lives.
    pub space: Space,
    /// Its size in bytes.
    pub len: usize,
    /// What its address must be a multiple of.
    pub align: usize,
    /// What its type says of its value.
    pub class: Class,
    /// For `%r<N>`, which declares the registers `%r0` and on: N.
    pub count: Option<u32>,
    /// Whether it is defined elsewhere. Shared memory of that kind is sized by the launch.
    pub is_extern: bool,
    /// Its first bytes at the start. The rest are zeros.
    pub bytes: Vec<u8>,
    /// The addresses that go among those.
    pub pointers: Vec<Pointer>,
}

/// Some bytes of an address, in a variable's first value.
#[derive(Clone, Debug)]
pub struct Pointer {
    /// Where they go.
    pub at: usize,
    /// Which of its eight bytes they are.
    pub bytes: std::ops::Range<usize>,
    /// The variable or function.
    pub name: String,
    /// What is added to its address.
    pub offset: u64,
}

/// Reads a declaration's directives, and its first name.
pub(crate) fn one(tokens: &mut Tokens<'_>) -> Result<Variable, Error> {
    Head::parse(tokens)?.variable(tokens)
}

/// Reads a whole statement, which may declare several names.
pub(crate) fn all(tokens: &mut Tokens<'_>) -> Result<Vec<Variable>, Error> {
    let head = Head::parse(tokens)?;
    tokens.list(b';', |tokens| head.variable(tokens))
}

struct Head {
    space: Space,
    element: Type,
    lanes: usize,
    align: Option<usize>,
    class: Class,
    is_extern: bool,
}

impl Head {
    fn parse(tokens: &mut Tokens<'_>) -> Result<Self, Error> {
        let (mut space, mut element, mut count, mut align) = (None, None, 1, None);
        let (mut class, mut is_pointer, mut is_extern) = (Class::Untyped, false, false);
        while let Some(word) = tokens.directive() {
            for part in word.split('.') {
                match part {
                    // After `.ptr`, the alignment is that of what is pointed to.
                    "align" => align = Some(tokens.number()?).filter(|_| !is_pointer).or(align),
                    "attribute" => {
                        tokens.require(b'(')?;
                        tokens.list(b')', |tokens| {
                            tokens.directive().ok_or_else(|| tokens.expected("an attribute"))
                        })?;
                    }
                    "extern" => is_extern = true,
                    "ptr" => (is_pointer, class) = (true, Class::Integer),
                    "texref" | "samplerref" | "surfref" => element = Type::parse("b64"),
                    "u8" | "u16" | "u32" | "u64" | "s8" | "s16" | "s32" | "s64" => class = Class::Integer,
                    "f32" | "f64" => class = Class::Float,
                    _ => {}
                }
                space = space.or(Space::parse(part));
                (element, count) = (Type::parse(part).or(element), lanes(part).unwrap_or(count));
            }
        }
        if align.is_some_and(|align: usize| !align.is_power_of_two()) {
            return Err(Error::new(tokens.line, "an alignment must be a power of two"));
        }
        let space = space.ok_or_else(|| tokens.expected("a state space, such as `.param`"))?;
        let element = element.ok_or_else(|| tokens.expected("a type"))?;
        Ok(Self { space, element, lanes: count, align, class, is_extern })
    }

    fn variable(&self, tokens: &mut Tokens<'_>) -> Result<Variable, Error> {
        let (name, unit) = (tokens.name()?, self.element.bytes() * self.lanes);
        let mut variable = Variable {
            name: name.into(),
            space: self.space,
            len: unit,
            align: self.align.unwrap_or(unit),
            class: self.class,
            count: None,
            is_extern: self.is_extern,
            bytes: Vec::new(),
            pointers: Vec::new(),
        };
        if tokens.eat(b'<') {
            variable.count = Some(tokens.number()?);
            tokens.require(b'>')?;
        }
        let mut sizes = Vec::new();
        while tokens.eat(b'[') {
            sizes.push(if tokens.token == Token::Mark(b']') { 0 } else { tokens.number()? });
            tokens.require(b']')?;
        }
        let len = sizes.iter().try_fold(unit, |len, &size| len.checked_mul(size));
        variable.len = len.ok_or_else(|| Error::new(tokens.line, format!("`{name}` is too large")))?;
        if tokens.eat(b'=') {
            self.initialiser(tokens, &mut variable)?;
            if sizes.first() == Some(&0) {
                variable.len = variable.bytes.len();
            }
            // The padding of rows that are cut short is not worked out.
            let is_ragged = sizes.len() > 1 && variable.bytes.len() != variable.len;
            if variable.bytes.len() > variable.len || is_ragged {
                return Err(Error::new(tokens.line, format!("the values of `{name}` do not match its size")));
            }
        }
        if variable.len != self.element.bytes() {
            variable.class = Class::Untyped;
        }
        Ok(variable)
    }

    fn initialiser(&self, tokens: &mut Tokens<'_>, variable: &mut Variable) -> Result<(), Error> {
        let (mut depth, size) = (0usize, self.element.bytes().min(8));
        loop {
            while tokens.eat(b'{') {
                depth += 1;
            }
            if tokens.token != Token::Mark(b'}') {
                let at = variable.bytes.len();
                let bits = match (Term::parse(tokens)?, tokens.token == Token::Mark(b'(')) {
                    // `0xff00(NAME)` is one byte of an address.
                    (Term::Integer(mask), true) => {
                        let byte = (mask.trailing_zeros() as usize / 8).min(7);
                        tokens.take();
                        let first = Term::parse(tokens)?;
                        variable.pointers.push(pointer(tokens, first, at, byte..byte + 1)?);
                        tokens.require(b')').map(|()| 0)?
                    }
                    (term @ Term::Name(..), _) => {
                        variable.pointers.push(pointer(tokens, term, at, 0..size)?);
                        0
                    }
                    (term, _) => term.bits(self.element.bits, !self.element.is_integer).unwrap_or(0),
                };
                variable.bytes.extend(&u128::from(bits).to_le_bytes()[..self.element.bytes()]);
            }
            while depth > 0 && tokens.eat(b'}') {
                depth -= 1;
            }
            if depth == 0 {
                return Ok(());
            }
            tokens.require(b',')?;
        }
    }
}

/// Reads the rest of `NAME+N` or `generic(NAME)+N`.
fn pointer(
    tokens: &mut Tokens<'_>,
    first: Term<'_>,
    at: usize,
    bytes: std::ops::Range<usize>,
) -> Result<Pointer, Error> {
    let (name, offset) = match first {
        Term::Name("generic", _) if tokens.eat(b'(') => {
            let name = tokens.name()?;
            tokens.require(b')')?;
            (name, Term::offset(tokens)?)
        }
        Term::Name(name, offset) => (name, offset),
        _ => return Err(tokens.expected("an address")),
    };
    Ok(Pointer { at, bytes, name: name.into(), offset })
}
