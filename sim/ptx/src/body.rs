//! Turns a kernel's body into the few kinds of instruction that decide addresses.

use std::collections::{HashMap, HashSet};

use crate::arithmetic::Operation;
use crate::declaration::Declaration;
use crate::tokens::{Token, nesting};
use crate::values::{Type, Value, lanes};

/// The names of a module's own variables.
pub(crate) type Symbols<'a> = HashSet<&'a str>;

/// The registers that place a thread in its launch. They are the first variables of every body.
const SPECIAL: [&str; 12] = [
    "%tid.x",
    "%tid.y",
    "%tid.z",
    "%ctaid.x",
    "%ctaid.y",
    "%ctaid.z",
    "%ntid.x",
    "%ntid.y",
    "%ntid.z",
    "%nctaid.x",
    "%nctaid.y",
    "%nctaid.z",
];

/// A variable plus a constant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand {
    pub variable: Option<usize>,
    pub constant: u64,
}

#[derive(Debug)]
pub(crate) enum Action {
    Label(usize),
    Branch(usize),
    Return,
    Compute(Operation, Vec<Operand>),
    LoadParameter(Operand, Type),
    Access {
        address: Operand,
        len: usize,
        writes: bool,
    },
    /// An atomic or volatile store, which is not followed.
    Share(Operand),
    /// May touch global memory, in a way that is not followed.
    Opaque,
    /// Touches no memory that the host can name.
    Other,
}

#[derive(Debug)]
pub(crate) struct Instruction {
    /// A predicate, and the value that it must have.
    pub guard: Option<(usize, bool)>,
    pub action: Action,
    pub results: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Body {
    pub instructions: Vec<Instruction>,
    /// Each variable's value on entry. Labels are numbered among them.
    pub initial: Vec<Value>,
    pub shared_bytes: usize,
}

struct Parser<'s, 'a> {
    symbols: &'s Symbols<'a>,
    numbers: HashMap<&'a str, usize>,
    initial: Vec<Value>,
    shared_bytes: usize,
}

impl Body {
    pub fn parse<'a>(
        mut tokens: &[Token<'a>],
        parameters: &[(&'a str, usize)],
        symbols: &Symbols<'a>,
    ) -> Self {
        let mut parser = Parser { symbols, numbers: HashMap::new(), initial: Vec::new(), shared_bytes: 0 };
        SPECIAL.into_iter().for_each(|name| parser.define(name, Value::Unknown));
        parameters.iter().for_each(|&(name, offset)| parser.define(name, Value::Parameter(offset as u64)));
        let mut instructions = Vec::new();
        loop {
            tokens = match *tokens {
                [] => {
                    return Self { instructions, initial: parser.initial, shared_bytes: parser.shared_bytes };
                }
                [Token::Mark(b'{' | b'}' | b';'), ..] => &tokens[1..],
                [Token::Word(label), Token::Mark(b':'), ..] => {
                    let action = Action::Label(parser.variable(label));
                    instructions.push(Instruction { guard: None, action, results: Vec::new() });
                    &tokens[2..]
                }
                _ => {
                    let end =
                        tokens.iter().position(|&token| token == Token::Mark(b';')).unwrap_or(tokens.len());
                    instructions.extend(parser.statement(&tokens[..end]));
                    &tokens[end..]
                }
            };
        }
    }
}

impl<'a> Parser<'_, 'a> {
    fn variable(&mut self, name: &'a str) -> usize {
        *self.numbers.entry(name).or_insert_with(|| {
            self.initial.push(if self.symbols.contains(name) { Value::Own } else { Value::Unknown });
            self.initial.len() - 1
        })
    }

    fn define(&mut self, name: &'a str, value: Value) {
        let variable = self.variable(name);
        self.initial[variable] = value;
    }

    fn statement(&mut self, tokens: &[Token<'a>]) -> Option<Instruction> {
        let (guard, tokens) = match *tokens {
            [Token::Mark(b'@'), Token::Mark(b'!'), Token::Word(name), ..] => {
                (Some((name, false)), &tokens[3..])
            }
            [Token::Mark(b'@'), Token::Word(name), ..] => (Some((name, true)), &tokens[2..]),
            _ => (None, tokens),
        };
        let &[Token::Word(opcode), ref rest @ ..] = tokens else { return None };
        if opcode.starts_with('.') {
            if matches!(opcode, ".local" | ".shared") {
                let Declaration { name, len, .. } = Declaration::parse(rest)?;
                self.define(name, Value::Own);
                if opcode == ".shared" {
                    self.shared_bytes = self.shared_bytes.saturating_add(len);
                }
            }
            return None;
        }
        let mut depth = 0;
        let operands = rest.split(|&token| {
            depth += nesting(token);
            depth == 0 && token == Token::Mark(b',')
        });
        let operands: Vec<_> = operands.collect();
        let parts: Vec<_> = opcode.split('.').map(|part| part.split("::").next().unwrap_or(part)).collect();
        let action = self.action(&parts, &operands);
        let has_result = !matches!(parts[0], "bra" | "bar" | "barrier") || parts.contains(&"red");
        let results = operands[0].iter().filter(|_| has_result && !is_address(operands[0]));
        let results = results.filter_map(|token| match *token {
            Token::Word(name) => Some(self.variable(name)),
            Token::Mark(_) => None,
        });
        Some(Instruction {
            results: results.collect(),
            guard: guard.map(|(name, on)| (self.variable(name), on)),
            action,
        })
    }

    fn action(&mut self, parts: &[&str], operands: &[&[Token<'a>]]) -> Action {
        let has = |suffixes: &[&str]| parts[1..].iter().any(|part| suffixes.contains(part));
        let types: Vec<_> = parts[1..].iter().filter_map(|part| Type::parse(part)).collect();
        let address =
            operands.iter().rfind(|operand| is_address(operand)).map(|operand| self.operand(operand));
        let lanes = parts.iter().find_map(|part| lanes(part)).unwrap_or(1);
        match (parts[0], address, types.last()) {
            ("bra", ..) => self.operand(operands[0]).variable.map_or(Action::Opaque, Action::Branch),
            ("ret" | "exit" | "trap", ..) => Action::Return,
            ("call" | "brx", ..) => Action::Opaque,
            (_, None, _) => match Operation::parse(parts, &types) {
                Some(operation) => {
                    Action::Compute(operation, operands[1..].iter().map(|o| self.operand(o)).collect())
                }
                None => Action::Other,
            },
            ("ld", Some(address), Some(&kind)) if has(&["param"]) => Action::LoadParameter(address, kind),
            ("cp", Some(address), _) if has(&["ca", "cg"]) && operands.len() == 3 => {
                let len = self.operand(operands[2]).constant.clamp(1, 16) as usize;
                Action::Access { address, len, writes: false }
            }
            _ if has(&["shared", "local", "const", "param"]) && !has(&["global"]) => Action::Other,
            ("prefetch" | "prefetchu", ..) => Action::Other,
            // Atomic and volatile accesses are how kernels share memory on purpose.
            ("atom" | "red", Some(address), _) => Action::Share(address),
            ("st", Some(address), _) if has(&["volatile", "relaxed", "release", "mmio"]) => {
                Action::Share(address)
            }
            _ if has(&["volatile", "relaxed", "acquire", "release", "mmio"]) => Action::Opaque,
            (name @ ("ld" | "ldu" | "st"), Some(address), Some(kind)) => {
                Action::Access { address, len: kind.bytes() * lanes, writes: name == "st" }
            }
            _ => Action::Opaque,
        }
    }

    fn operand(&mut self, tokens: &[Token<'a>]) -> Operand {
        let tokens = match tokens {
            [Token::Mark(b'['), inner @ .., Token::Mark(b']')] => inner,
            _ => tokens,
        };
        let (variable, constant) = match *tokens {
            [word @ Token::Word(name), ref rest @ ..] if word.number().is_none() => (Some(name), rest),
            _ => (None, tokens),
        };
        let constant = match constant.strip_prefix(&[Token::Mark(b'+')]).unwrap_or(constant) {
            [] => Some(0),
            [Token::Mark(b'-'), number] => number.number().map(u64::wrapping_neg),
            [number] => number.number(),
            _ => None,
        };
        // Anything else reads as a variable that nothing can assign.
        let variable = if constant.is_some() { variable } else { Some("") };
        Operand { variable: variable.map(|name| self.variable(name)), constant: constant.unwrap_or(0) }
    }
}

fn is_address(operand: &[Token<'_>]) -> bool {
    operand.first() == Some(&Token::Mark(b'['))
}
