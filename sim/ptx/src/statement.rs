//! The statements of a function's body.

use crate::Error;
use crate::declaration::{self, Space, Variable};
use crate::tokens::{Token, Tokens, integer};

/// A single value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Term<'a> {
    /// A register, variable, function or label, plus a constant.
    Name(&'a str, u64),
    /// The opposite of a predicate.
    Not(&'a str),
    /// An integer, in two's complement.
    Integer(u64),
    /// The bits of an `f32`.
    Single(u32),
    /// Any other floating-point number.
    Double(f64),
}

impl<'a> Term<'a> {
    pub(crate) fn parse(tokens: &mut Tokens<'a>) -> Result<Self, Error> {
        if tokens.eat(b'!') {
            return tokens.name().map(Self::Not);
        }
        if let Some(name) = tokens.any_name() {
            return Ok(Self::Name(name, Self::offset(tokens)?));
        }
        let negates = tokens.eat(b'-');
        let literal = match tokens.token {
            Token::Word(word) => Self::literal(word),
            _ => None,
        };
        let literal = literal.ok_or_else(|| tokens.expected("a name or a number"))?;
        tokens.take();
        Ok(match literal {
            Self::Integer(value) => Self::Integer(
                if negates { value.wrapping_neg() } else { value }.wrapping_add(Self::offset(tokens)?),
            ),
            Self::Single(bits) if negates => Self::Single(bits ^ 1 << 31),
            Self::Double(value) if negates => Self::Double(-value),
            literal => literal,
        })
    }

    fn literal(word: &str) -> Option<Self> {
        match word.as_bytes() {
            [b'0', b'f' | b'F', ..] => u32::from_str_radix(&word[2..], 16).ok().map(Self::Single),
            [b'0', b'd' | b'D', ..] => {
                u64::from_str_radix(&word[2..], 16).ok().map(f64::from_bits).map(Self::Double)
            }
            _ if word.contains('.') || integer(word).is_none() => word.parse().ok().map(Self::Double),
            _ => integer(word).map(Self::Integer),
        }
    }

    /// Reads any number of `+N`, `-N` and `+-N`.
    pub(crate) fn offset(tokens: &mut Tokens<'_>) -> Result<u64, Error> {
        let mut sum = 0u64;
        while matches!(tokens.token, Token::Mark(b'+' | b'-')) {
            let negates = (tokens.take() == Token::Mark(b'-')) != tokens.eat(b'-');
            let number: u64 = tokens.number()?;
            sum = sum.wrapping_add(if negates { number.wrapping_neg() } else { number });
        }
        Ok(sum)
    }

    /// A literal as a value of `width` bits, which may be a floating-point one.
    pub fn bits(self, width: u32, is_float: bool) -> Option<u64> {
        let real = match self {
            Self::Name(..) | Self::Not(_) => return None,
            Self::Integer(value) if is_float && width >= 32 => value.cast_signed() as f64,
            Self::Integer(value) => return Some(value),
            Self::Single(bits) if width < 64 => return Some(bits.into()),
            Self::Single(bits) => f32::from_bits(bits).into(),
            Self::Double(value) => value,
        };
        Some(if width < 64 { (real as f32).to_bits().into() } else { real.to_bits() })
    }
}

/// What stands between an instruction's commas.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// `a`
    One(Term<'a>),
    /// `[a+4]`. Of a texture's, only the first part is kept.
    Address(Term<'a>),
    /// `{a, b}`, or a call's `(a, b)`
    Many(Vec<Term<'a>>),
    /// `a|p`
    Pair(Term<'a>, Term<'a>),
}

impl<'a> Operand<'a> {
    fn parse(tokens: &mut Tokens<'a>) -> Result<Self, Error> {
        if tokens.eat(b'[') {
            let base = Term::parse(tokens)?;
            if tokens.eat(b',') {
                while !matches!(tokens.token, Token::Mark(b']' | b';') | Token::End) {
                    tokens.take();
                }
            }
            return tokens.require(b']').map(|()| Self::Address(base));
        }
        for [open, close] in [*b"{}", *b"()"] {
            if tokens.eat(open) {
                let mut terms = tokens.list(close, Term::parse)?;
                if tokens.eat(b'|') {
                    terms.push(Term::parse(tokens)?);
                }
                return Ok(Self::Many(terms));
            }
        }
        let first = Term::parse(tokens)?;
        Ok(if tokens.eat(b'|') { Self::Pair(first, Term::parse(tokens)?) } else { Self::One(first) })
    }

    /// Each of its values. An address has none.
    pub fn terms(&self) -> Vec<Term<'a>> {
        match *self {
            Self::One(term) => vec![term],
            Self::Address(_) => Vec::new(),
            Self::Many(ref terms) => terms.clone(),
            Self::Pair(first, second) => vec![first, second],
        }
    }
}

/// An instruction, whether or not there is such a thing.
#[derive(Clone, Debug)]
pub struct Instruction<'a> {
    /// A predicate, and the value that it must have.
    pub guard: Option<(&'a str, bool)>,
    /// The opcode and its suffixes, without their dots.
    pub parts: Vec<&'a str>,
    /// Its operands, results first.
    pub operands: Vec<Operand<'a>>,
}

/// A file's number, a line and a column.
pub type Position = [u32; 3];

/// One statement.
#[derive(Clone, Debug)]
pub enum Statement<'a> {
    /// `{`, which begins a scope for names.
    Open,
    /// `}`
    Close,
    /// `NAME:`
    Label(&'a str),
    /// `NAME: .branchtargets A, B;`
    Targets(&'a str, Vec<&'a str>),
    /// A declaration.
    Declare(Vec<Variable>),
    /// `.loc`: where the next instructions come from, and the call that they were inlined at.
    Source(Position, Option<Position>),
    /// An instruction.
    Instruction(Instruction<'a>),
}

/// The statements of a body, each with its line. It goes on after one that is malformed.
pub struct Statements<'a>(pub(crate) Tokens<'a>);

impl<'a> Iterator for Statements<'a> {
    type Item = Result<(u32, Statement<'a>), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.0.token != Token::End {
            let line = self.0.line;
            match self.statement() {
                Ok(None) => {}
                Ok(Some(statement)) => return Some(Ok((line, statement))),
                Err(error) => {
                    self.skip();
                    return Some(Err(error));
                }
            }
        }
        None
    }
}

impl<'a> Statements<'a> {
    fn skip(&mut self) {
        while !matches!(self.0.take(), Token::Mark(b';') | Token::End) {}
    }

    fn position(&mut self) -> Result<Position, Error> {
        Ok([self.0.number()?, self.0.number()?, self.0.number()?])
    }

    /// `None` for one that has no bearing on what the code does.
    fn statement(&mut self) -> Result<Option<Statement<'a>>, Error> {
        for (mark, statement) in [(b'{', Some(Statement::Open)), (b'}', Some(Statement::Close)), (b';', None)]
        {
            if self.0.eat(mark) {
                return Ok(statement);
            }
        }
        let tokens = &mut self.0;
        let mut ahead = *tokens;
        match ahead.directive() {
            Some("loc") => {
                *tokens = ahead;
                let (position, mut call) = (self.position()?, None);
                while self.0.eat(b',') {
                    match self.0.name()? {
                        "inlined_at" => call = Some(self.position()?),
                        _ => _ = Term::parse(&mut self.0)?,
                    }
                }
                return Ok(Some(Statement::Source(position, call)));
            }
            Some(word) if word == "extern" || word.split('.').next().and_then(Space::parse).is_some() => {
                return declaration::all(tokens).map(|all| Some(Statement::Declare(all)));
            }
            Some("pragma" | "callprototype" | "calltargets") => {
                self.skip();
                return Ok(None);
            }
            _ => {}
        }
        let guard = tokens.eat(b'@').then(|| (!tokens.eat(b'!'), tokens.name()));
        let guard = guard.map(|(wanted, name)| name.map(|name| (name, wanted))).transpose()?;
        let word = tokens.any_name().ok_or_else(|| tokens.expected("an instruction"))?;
        if guard.is_none() && tokens.eat(b':') {
            if tokens.token != Token::Word(".branchtargets") {
                return Ok(Some(Statement::Label(word)));
            }
            tokens.take();
            return Ok(Some(Statement::Targets(word, tokens.list(b';', Tokens::name)?)));
        }
        let mut parts: Vec<_> = word.split('.').collect();
        while let Some(more) = tokens.directive() {
            parts.extend(more.split('.'));
        }
        let operands = tokens.list(b';', Operand::parse)?;
        Ok(Some(Statement::Instruction(Instruction { guard, parts, operands })))
    }
}
