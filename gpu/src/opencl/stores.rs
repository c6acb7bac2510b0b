//! Finds whether OpenCL C stores through a pointer parameter.
//!
//! The driver says only whether a pointer is `const`, and many that are not are merely read. So this looks for the
//! store itself: through the parameter, a pointer made from it, a built-in, or a function of the same source. It
//! reads no macro and nothing under `#if`, and takes what it cannot see for no store.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

pub(super) struct Source<'a> {
    tokens: Vec<&'a str>,
    /// For each opening bracket, the place of the one that closes it.
    closers: HashMap<usize, usize>,
    /// Each function's parameter list and body, without their brackets.
    functions: HashMap<&'a str, [Range<usize>; 2]>,
}

fn is_word(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphanumeric() || c == '_')
}

/// Words and operators, without comments, strings, directives and conditional text.
fn tokens(mut text: &str) -> Vec<&str> {
    const LONG: [&str; 19] = [
        "<<=", ">>=", "==", "!=", "<=", ">=", "++", "--", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=",
        "->", "&&", "||",
    ];
    let (mut tokens, mut conditions) = (Vec::new(), 0usize);
    while let Some(first) = text.chars().next() {
        // The length up to the first `end` that no backslash comes before.
        let through = |skip: usize, end: &str| {
            let escaped = |at: usize| end != "*/" && text[..at].trim_end_matches('\r').ends_with('\\');
            let mut ends = text[skip..].match_indices(end).map(|(at, _)| skip + at);
            ends.find(|&at| !escaped(at)).map_or(text.len(), |at| at + end.len())
        };
        let (len, kept) = match first {
            '/' if text.starts_with("//") => (through(2, "\n"), false),
            '/' if text.starts_with("/*") => (through(2, "*/"), false),
            '"' | '\'' => (through(1, &text[..1]), false),
            '#' => {
                let directive = text[1..].trim_start();
                conditions = (conditions + usize::from(directive.starts_with("if")))
                    .saturating_sub(directive.starts_with("endif").into());
                (through(1, "\n"), false)
            }
            _ if is_word(text) => {
                (text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()), true)
            }
            _ => (
                LONG.iter().find(|&long| text.starts_with(long)).map_or(first.len_utf8(), |long| long.len()),
                !first.is_whitespace(),
            ),
        };
        tokens.extend((kept && conditions == 0).then_some(&text[..len]));
        text = &text[len..];
    }
    tokens
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut source = Self { tokens: tokens(text), closers: HashMap::new(), functions: HashMap::new() };
        let mut open = Vec::new();
        for (at, &token) in source.tokens.iter().enumerate() {
            match token {
                "(" | "[" | "{" => open.push(at),
                ")" | "]" | "}" => source.closers.extend(open.pop().map(|opener| (opener, at))),
                _ => {}
            }
        }
        let mut at = 0;
        while at < source.tokens.len() {
            let body = source.after(at + 1);
            if source.at(at + 1) == "(" && source.at(body) == "{" && body > at + 2 {
                source
                    .functions
                    .insert(source.tokens[at], [at + 2..body - 1, body + 1..source.after(body) - 1]);
            }
            at = source.after(at);
        }
        source
    }

    fn at(&self, place: usize) -> &'a str {
        self.tokens.get(place).copied().unwrap_or_default()
    }

    fn before(&self, place: usize) -> &'a str {
        self.at(place.wrapping_sub(1))
    }

    /// The place after a token, or after the brackets that it opens.
    fn after(&self, place: usize) -> usize {
        self.closers.get(&place).unwrap_or(&place) + 1
    }

    /// The places of the tokens in a range that no bracket there encloses.
    fn outermost(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(range.start), |&at| Some(self.after(at)))
            .take_while(move |&at| at < range.end)
    }

    fn split_at_commas(&self, list: Range<usize>) -> Vec<Range<usize>> {
        let mut start = list.start;
        let ends = self.outermost(list.clone()).filter(|&at| self.at(at) == ",").chain([list.end]);
        ends.map(|end| std::mem::replace(&mut start, end + 1)..end).collect()
    }

    /// Whether the `*` at this place follows no operand, and so is no product.
    fn dereferences(&self, place: usize) -> bool {
        let stepped = matches!(self.before(place), "++" | "--");
        let previous = self.before(place - usize::from(stepped));
        // After a comma, `*p = q` most often declares `p`.
        let declares = previous == "," && self.at(place + 2) == "=";
        let is_operand =
            is_word(previous) && previous != "else" || previous == "]" || stepped && previous == ")";
        self.at(place) == "*" && !is_operand && !declares
    }

    /// Whether an expression is one of `pointers`, perhaps cast or with an offset, or the address of an element.
    fn is_pointer(&self, mut expression: Range<usize>, pointers: &HashSet<&str>) -> bool {
        loop {
            let (first, rest) = (expression.start, self.after(expression.start));
            expression = match self.at(first) {
                _ if expression.is_empty() => return false,
                "(" if self.before(rest - 1) == "*" => rest..expression.end,
                "(" if rest >= expression.end || matches!(self.at(rest), "+" | "-") => first + 1..rest - 1,
                "&" => return pointers.contains(self.at(rest)) && matches!(self.at(rest + 1), "[" | "->"),
                name => {
                    let chooses = self.outermost(expression.clone()).any(|at| self.at(at) == "?");
                    let subtracts_pointer = self.at(rest) == "-" && pointers.contains(self.at(rest + 1));
                    let alone = rest >= expression.end || matches!(self.at(rest), "+" | "-" | "++" | "--");
                    return pointers.contains(name) && alone && !chooses && !subtracts_pointer;
                }
            };
        }
    }

    /// Whether the element that spans these places is assigned, or a field or lane of it is.
    fn is_assigned(&self, Range { start, mut end }: Range<usize>) -> bool {
        while matches!(self.at(end), "." | "[") {
            end = if self.at(end) == "." { end + 2 } else { self.after(end) };
        }
        let next = self.at(end);
        let assigns = next.ends_with('=') && !matches!(next, "==" | "!=" | "<=" | ">=");
        assigns || [next, self.before(start)].iter().any(|&step| matches!(step, "++" | "--"))
    }

    /// Whether an element of one of `pointers` starts here, and is assigned.
    fn stores_at(&self, at: usize, pointers: &HashSet<&str>) -> bool {
        if self.dereferences(at) {
            let operand = self.after(at + 1);
            let is_cast = self.at(at + 1) == "(" && self.before(operand - 1) == "*";
            let end = if is_cast { self.after(operand) } else { operand };
            // In `*p++` it is the pointer that steps.
            let stepped = end + usize::from(matches!(self.at(end), "++" | "--"));
            return self.is_pointer(at + 1..end, pointers) && self.is_assigned(at..stepped);
        }
        let operand = self.after(at);
        let is_call_or_field =
            self.at(at) == "(" && is_word(self.before(at)) || matches!(self.before(at), "." | "->");
        let end = match self.at(operand) {
            "[" => self.after(operand),
            "->" => operand + 2,
            _ => return false,
        };
        !is_call_or_field && self.is_pointer(at..operand, pointers) && self.is_assigned(at..end)
    }

    pub fn stores_through(&self, function: &'a str, parameter: &'a str) -> bool {
        let (mut todo, mut seen) = (vec![(function, parameter)], HashSet::new());
        while let Some((function, parameter)) = todo.pop() {
            let Some([_, body]) = self.functions.get(function).filter(|_| seen.insert((function, parameter)))
            else {
                continue;
            };
            let mut pointers = HashSet::from([parameter]);
            for at in body.clone() {
                let (name, previous) = (self.at(at), self.before(at));
                if self.stores_at(at, &pointers) && !self.declares(at) {
                    return true;
                }
                if is_word(name)
                    && self.at(at + 1) == "="
                    && !self.dereferences(at - 1)
                    && !matches!(previous, "." | "->")
                {
                    let end =
                        self.outermost(at + 2..body.end).find(|&at| matches!(self.at(at), ";" | "," | ")"));
                    match self.is_pointer(at + 2..end.unwrap_or(body.end), &pointers) {
                        true => pointers.insert(name),
                        false => pointers.remove(name),
                    };
                } else if is_word(name) && self.at(at + 1) == "(" {
                    let arguments =
                        self.split_at_commas(at + 2..self.after(at + 1) - 1).into_iter().enumerate();
                    for (index, _) in
                        arguments.filter(|(_, argument)| self.is_pointer(argument.clone(), &pointers))
                    {
                        match self.parameter_of(name, index) {
                            Some(parameter) => todo.push((name, parameter)),
                            None if built_in_stores(name, index) => return true,
                            None => {}
                        }
                    }
                } else if self.declares(at) {
                    pointers.remove(name);
                }
            }
        }
        false
    }

    /// Whether this is a new variable's name, which hides any other.
    fn declares(&self, at: usize) -> bool {
        is_word(self.at(at))
            && is_word(self.before(at))
            && !matches!(self.before(at), "else" | "return" | "do")
    }

    fn parameter_of(&self, function: &str, index: usize) -> Option<&'a str> {
        let declaration = self.split_at_commas(self.functions.get(function)?[0].clone()).get(index)?.clone();
        self.outermost(declaration).map(|at| self.at(at)).filter(|&token| is_word(token)).last()
    }
}

fn built_in_stores(name: &str, argument: usize) -> bool {
    const ATOMICS: [&str; 13] = [
        "add", "sub", "xchg", "inc", "dec", "cmpxchg", "min", "max", "and", "or", "xor", "store", "exchange",
    ];
    match argument {
        0 => {
            let operation = name.strip_prefix("atomic_").or(name.strip_prefix("atom_")).unwrap_or_default();
            let operation = operation.trim_start_matches("fetch_").trim_end_matches("_explicit");
            ATOMICS.contains(&operation) || name.starts_with("async_work_group")
        }
        2 => name.starts_with("vstore"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stores(body: &str) -> bool {
        let helpers = "void put(int i, global float *to) { to[i] = 1; }
                       float get(global float *from) { return get(from) + *from; }";
        Source::new(&format!("{helpers} kernel void k(global float *x, global float *y) {{\n{body}\n}}"))
            .stores_through("k", "x")
    }

    #[test]
    fn a_store_is_found_in_each_of_its_forms() {
        for body in [
            "x[i] = 1;",
            "if (i < n) x[y[i]] += 2;",
            "x[i]++;",
            "--x[0];",
            "*x = 1;",
            "if (i) *x = 1; ",
            "*(x + i) = 1;",
            "*x++ = 1;",
            "++*x;",
            "global float *o = y, *p = x + i; *p = 0;",
            "x[i].s0 = 1;",
            "x->field[2] <<= 1;",
            "((global int *)x)[i] = 1;",
            "*(global int *)x = 1;",
            "global float *row = x + i * n; row[j] = 0;",
            "global float *p; p = &x[i]; *p = 0;",
            "x += n; x[0] = 1;",
            "atomic_inc((volatile global int *)x);",
            "atom_add(&x[i], 1);",
            "vstore4(v, i, x);",
            "put(0, x + 1);",
            "if (a) y[0] = 1; else x[0] = 1;",
        ] {
            assert!(stores(body), "{body}");
        }
    }

    #[test]
    fn reading_is_no_store() {
        for body in [
            "y[i] = x[i];",
            "y[x[i]] = 1;",
            "if (x[i] == 1 || x[i] <= 2) y[0] = *x;",
            "y[0] = *x++;",
            "y[0] = 2 * x[0];",
            "// x[i] = 1;\n /* *x = 1; */ printf(\"x[0] = %d\", 1);",
            "#if 0\n x[i] = 1;\n#endif",
            "#define SET \\\n x[0] = 1",
            "float v = x[0]; v = 2;",
            "global float *p = x; p = y; p[0] = 1;",
            "global float *p = a ? x : y; p[0] = 1;",
            "{ float x[2] = {1, 2}; x[0] = 3; }",
            "s.x[0] = 1;",
            "put(get(x), y);",
            "vstore4(vload4(i, x), i, y);",
            "atomic_load(x);",
            "y[0] = atom_mass(x);",
            "y[0] = n++ * x[0];",
            "{ global float *p = x + i; } { global float *o = y, *p = x + i; o[0] = *p; }",
            "x = x + 1;",
            "x++;",
            "global float *x = y; x[0] = 1;",
            "y[0] = (x[0]) * x[1];",
            "))]] ( [ \"",
        ] {
            assert!(!stores(body), "{body}");
        }
    }
}
