//! Reads the name, size and alignment that a declaration gives.

use crate::Class;
use crate::tokens::Token;
use crate::values::{Type, lanes};

/// A parameter or a variable.
pub(crate) struct Declaration<'a> {
    pub name: &'a str,
    pub len: usize,
    pub align: usize,
    pub class: Class,
}

impl<'a> Declaration<'a> {
    pub fn parse(tokens: &[Token<'a>]) -> Option<Self> {
        let (mut name, mut element, mut count, mut align, mut is_pointer) = (None, None, 1usize, None, false);
        let mut class = Class::Untyped;
        let mut rest = tokens.iter().take_while(|&&token| token != Token::Mark(b'=')).peekable();
        while let Some(token) = rest.next() {
            let mut number = || rest.next().and_then(Token::number).and_then(|n| usize::try_from(n).ok());
            match *token {
                // After `.ptr`, the alignment is that of what is pointed to.
                Token::Word(".align") => align = number().filter(|_| !is_pointer).or(align),
                Token::Mark(b'[') => count = count.checked_mul(number().unwrap_or(0))?,
                Token::Word(word) if word.starts_with('.') => {
                    for part in word.split('.') {
                        is_pointer |= part == "ptr";
                        count = count.checked_mul(lanes(part).unwrap_or(1))?;
                        let handle = matches!(part, "texref" | "samplerref" | "surfref").then_some(8);
                        element = Type::parse(part).map(Type::bytes).or(handle).or(element);
                        class = match part {
                            "u8" | "u16" | "u32" | "u64" | "s8" | "s16" | "s32" | "s64" | "ptr" => {
                                Class::Integer
                            }
                            "f32" | "f64" => Class::Float,
                            _ => class,
                        };
                    }
                }
                Token::Word(word) => name = name.or(Some(word)),
                Token::Mark(_) => {}
            }
        }
        let (element, class) = (element?, if count == 1 { class } else { Class::Untyped });
        Some(Self {
            name: name?,
            len: element.checked_mul(count)?,
            align: align.unwrap_or(element).max(1),
            class,
        })
    }
}
