//! Reads PTX, to learn where a kernel loads and stores without running it.
//!
//! [`Kernel::trace`] follows one thread through the code once, with the launch's real arguments. It works
//! out integer arithmetic, takes both sides of a branch that depends on data, and runs each loop body once.
//! So it finds a few bytes that the kernel touches, and never its extent.
//!
//! Time and memory are linear in the text, whatever that holds. This crate serves tidelock's others, and is not a
//! stable interface.

#![deny(unsafe_code)]

mod arithmetic;
mod body;
mod declaration;
mod stores;
mod tokens;
mod trace;
mod values;

use body::Body;
use declaration::Declaration;
use tokens::Token;
pub use trace::{Access, Trace};

/// The most bytes of arguments that CUDA lets a kernel have.
pub const MAX_PARAMETER_BYTES: usize = 32_764;

/// Why text is not a PTX module.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid PTX: {0}")]
pub struct Error(&'static str);

const UNCLOSED: Error = Error("a bracket is never closed");

/// The kernels and variables of one module.
#[derive(Debug, Default)]
pub struct Module {
    /// Its entry points.
    pub kernels: Vec<Kernel>,
    /// Its variables in global and constant memory, with their sizes in bytes.
    pub variables: Vec<(String, usize)>,
}

/// Where one argument lies among a kernel's packed arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Its first byte.
    pub offset: usize,
    /// Its length in bytes.
    pub len: usize,
}

/// What a parameter's type says of its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// An integer or an address.
    Integer,
    /// A floating-point number.
    Float,
    /// Nothing: it is bits, or several values.
    Untyped,
}

/// An entry point.
#[derive(Debug)]
pub struct Kernel {
    /// Its name.
    pub name: String,
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The name and class of each.
    pub declared: Vec<(String, Class)>,
    body: Body,
}

impl Kernel {
    /// Follows the thread at `thread` of the block at `block`, in a launch of `blocks` blocks of `threads`
    /// threads. `arguments` are packed as [`Kernel::parameters`] says.
    pub fn trace(
        &self,
        arguments: &[u8],
        [blocks, threads]: [[u32; 3]; 2],
        [block, thread]: [[u32; 3]; 2],
    ) -> Trace {
        trace::follow(&self.body, arguments, [thread, block, threads, blocks])
    }

    /// For each parameter, whether the code stores to an address that it has computed from it.
    pub fn stores_through(&self) -> Vec<bool> {
        stores::find(&self.body, &self.parameters)
    }

    /// The static shared memory that its body declares.
    pub fn shared_bytes(&self) -> usize {
        self.body.shared_bytes
    }
}

impl std::str::FromStr for Module {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let tokens = tokens::split(text);
        if tokens.first() != Some(&Token::Word(".version")) {
            return Err(Error("it does not begin with `.version`"));
        }
        let (mut module, mut symbols) = (Self::default(), body::Symbols::default());
        let mut rest = &tokens[..];
        while let Some((&token, after)) = rest.split_first() {
            rest = match token {
                Token::Word(".entry") => module.entry(after, &symbols)?,
                Token::Word(space @ (".global" | ".const" | ".shared")) => {
                    let end =
                        after.iter().position(|&token| token == Token::Mark(b';')).unwrap_or(after.len());
                    if let Some(Declaration { name, len, .. }) = Declaration::parse(&after[..end]) {
                        symbols.insert(name);
                        module.variables.extend((space != ".shared").then(|| (name.into(), len)));
                    }
                    &after[end..]
                }
                Token::Mark(b'{' | b'(') => tokens::closing(after).ok_or(UNCLOSED)?.1,
                _ => after,
            };
        }
        Ok(module)
    }
}

impl Module {
    /// Reads what follows `.entry`, and returns what is left.
    fn entry<'t, 'a>(
        &mut self,
        tokens: &'t [Token<'a>],
        symbols: &body::Symbols<'a>,
    ) -> Result<&'t [Token<'a>], Error> {
        let [Token::Word(name), rest @ ..] = tokens else { return Err(Error("an entry has no name")) };
        let (list, rest) = match rest {
            [Token::Mark(b'('), rest @ ..] => tokens::closing(rest).ok_or(UNCLOSED)?,
            _ => (&[][..], rest),
        };
        let (mut parameters, mut offsets, mut end) = (Vec::new(), Vec::new(), 0usize);
        let mut declared = Vec::new();
        for declaration in list.split(|&token| token == Token::Mark(b',')).filter(|part| !part.is_empty()) {
            let Declaration { name, len, align, class } =
                Declaration::parse(declaration).ok_or(Error("a parameter has no type or no name"))?;
            let offset = end.checked_next_multiple_of(align).unwrap_or(usize::MAX);
            end = offset.saturating_add(len);
            if end > MAX_PARAMETER_BYTES {
                return Err(Error("a kernel has more than 32,764 bytes of parameters"));
            }
            parameters.push(Parameter { offset, len });
            offsets.push((name, offset));
            declared.push((name.into(), class));
        }
        let start = rest.iter().position(|token| matches!(token, Token::Mark(b'{' | b';')));
        let start = start.ok_or(Error("an entry has no body"))?;
        if rest[start] == Token::Mark(b';') {
            return Ok(&rest[start..]);
        }
        let (code, rest) = tokens::closing(&rest[start + 1..]).ok_or(UNCLOSED)?;
        self.kernels.push(Kernel {
            name: (*name).into(),
            parameters,
            declared,
            body: Body::parse(code, &offsets, symbols),
        });
        Ok(rest)
    }
}
