//! The PTX reader and the interpreter. The first byte says what the rest is: a module or a kernel's body, whose layout must not
//! matter, real instructions with words swapped, or a list of integer instructions, whose result Rust's own arithmetic gives.
#![no_main]

use std::fmt::Write;
use std::sync::LazyLock;

use tidelock_interp::{Extent, Launch, Memory, Program};
use tidelock_ptx::{Access, MAX_PARAMETER_BYTES, Module, Trace};

/// Room for any few statements. A longer text reaches no new code, and only slows the search.
const MOST_TEXT_BYTES: usize = 512;
/// Two bytes of input make about fifty of text.
const MOST_INSTRUCTIONS: usize = 12;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((form, bytes)) = bytes.split_first() else { return };
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST_TEXT_BYTES)]);
    match form % 4 {
        0 => as_text(&format!(".version 8.0\n{text}")),
        1 => as_text(&format!(".version 8.0 .entry k(.param .u64 p, .param .u32 n) {{\n{text}\n}}")),
        2 => as_known_code(bytes),
        _ => as_arithmetic(bytes),
    }
});

fn traces(text: &str, arguments: &[u8]) -> Option<Vec<Trace>> {
    let module: Module = text.parse().ok()?;
    for kernel in &module.kernels {
        let end = kernel.parameters.iter().fold(0, |end, parameter| {
            assert!(parameter.offset >= end, "parameters overlap");
            parameter.offset + parameter.len
        });
        assert!(end <= MAX_PARAMETER_BYTES);
    }
    let trace = |kernel: &tidelock_ptx::Kernel| kernel.trace(arguments, [[4; 3]; 2], [[1; 3]; 2]);
    Some(module.kernels.iter().map(trace).collect())
}

/// One allocation, at the address that every argument holds.
struct Bytes([u8; 256]);

const START: u64 = 0x1000;

impl Memory for Bytes {
    fn find(&mut self, _: u64) -> Option<Extent> {
        Some(Extent { bytes: START..START + 256, is_shared: true })
    }

    fn read(&mut self, address: u64, into: &mut [u8]) {
        into.copy_from_slice(&self.0[(address - START) as usize..][..into.len()]);
    }

    fn write(&mut self, address: u64, from: &[u8]) {
        self.0[(address - START) as usize..][..from.len()].copy_from_slice(from);
    }
}

/// Whatever a kernel does, it ends, and changes only bytes that it is said to have written.
fn execute(text: &str) {
    let Ok(module) = text.parse::<Module>() else { return };
    let arguments = [START; 8].map(u64::to_le_bytes).concat();
    let launch = Launch {
        blocks: [2, 1, 1],
        threads: [35, 1, 1],
        arguments,
        most_steps: Some(100),
        ..Launch::default()
    };
    tidelock_interp::initial_values(&module, &vec![START; module.variables.len()]);
    for program in (0..module.kernels.len()).filter_map(|index| Program::new(&module, index).ok()) {
        let mut bytes = Bytes([1; 256]);
        let accesses = program.run(&launch, &mut bytes).unwrap_or_default().accesses;
        for piece in accesses.iter().filter(|access| access.touch.writes()).flat_map(|access| access.pieces())
        {
            bytes.0[(piece.start - START) as usize..(piece.end - START) as usize].fill(1);
        }
        assert_eq!(bytes.0, [1; 256]);
    }
}

/// Each six bytes choose a line of real code, and perhaps put another word of that code into it.
fn as_known_code(bytes: &[u8]) {
    const CODE: &str = include_str!("../../sim/interp/tests/families.ptx");
    static LINES: LazyLock<Vec<&str>> =
        LazyLock::new(|| CODE.lines().filter(|line| line.contains(", ") && line.ends_with(';')).collect());
    let line = |at: &[u8]| LINES[usize::from(u16::from_le_bytes([at[0], at[1]])) % LINES.len()];
    let words = |line: &'static str| line.split_inclusive(['.', ',', ' ', ';']);
    let mut text = String::from(
        ".version 8.0 .entry k(.param .u64 p) { .reg .b64 %rd<999>, %fd<999>; .reg .b32 %r<999>, %f<999>, %rs<999>; .reg .pred %p<999>;
         ld.param.u64 %rd1, [p];",
    );
    for choice in bytes.chunks_exact(6).take(MOST_INSTRUCTIONS) {
        let other = words(line(&choice[2..])).nth(usize::from(choice[4] % 8));
        text.extend(
            (0..)
                .zip(words(line(choice)))
                .map(|(at, word)| other.filter(|_| at == choice[5] % 16).unwrap_or(word)),
        );
    }
    execute(&(text + "}"));
}

fn as_text(text: &str) {
    let arguments: Vec<u8> = (1..=64).collect();
    execute(text);
    let plain = traces(text, &arguments);
    assert_eq!(plain, traces(&text.replace('\n', " // } ld\r\n\t").replace(';', " ; "), &arguments));
    for access in plain.iter().flatten().flat_map(|trace| &trace.accesses) {
        assert!((1..=128).contains(&access.len));
    }
}

/// An opcode, and what it makes of two registers. `None` is an undefined result.
type Instruction = (&'static str, fn(u64, u64) -> Option<u64>);

const INSTRUCTIONS: [Instruction; 16] = [
    ("add.s64", |a, b| Some(a.wrapping_add(b))),
    ("sub.u32", |a, b| Some((a as u32).wrapping_sub(b as u32).into())),
    ("mul.lo.s64", |a, b| Some(a.wrapping_mul(b))),
    ("mul.hi.u64", |a, b| Some(((u128::from(a) * u128::from(b)) >> 64) as u64)),
    ("mul.hi.s32", |a, b| Some(((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u64)),
    ("mul.wide.s32", |a, b| Some((i64::from(a as i32) * i64::from(b as i32)) as u64)),
    ("mul.wide.u16", |a, b| Some(u64::from(a as u16) * u64::from(b as u16))),
    ("div.s64", |a, b| (b != 0).then(|| (a as i64).wrapping_div(b as i64) as u64)),
    ("rem.u32", |a, b| (a as u32).checked_rem(b as u32).map(u64::from)),
    ("min.s32", |a, b| Some((a as i32).min(b as i32) as u64)),
    ("max.u64", |a, b| Some(a.max(b))),
    ("shl.b64", |a, b| Some(a.checked_shl(b as u32).unwrap_or(0))),
    ("shr.s32", |a, b| Some((a as i32 >> (b as u32).min(31)) as u64)),
    ("xor.b64", |a, b| Some(a ^ b)),
    ("setp.lt.s32", |a, b| Some(((a as i32) < (b as i32)).into())),
    ("setp.hs.u64", |a, b| Some((a >= b).into())),
];

fn as_arithmetic(bytes: &[u8]) {
    let Some((arguments, code)) = bytes.split_first_chunk::<32>() else { return };
    let mut text = String::from(".version 8.0 .entry k(.param .align 8 .b8 p[32]) {\n");
    let mut registers: [u64; 4] = std::array::from_fn(|index| {
        writeln!(text, "ld.param.u64 %r{index}, [p+{}];", 8 * index).unwrap();
        u64::from_le_bytes(arguments[8 * index..][..8].try_into().unwrap())
    });
    let mut expected = Vec::new();
    for pair in code.chunks_exact(2).take(MOST_INSTRUCTIONS) {
        let (opcode, apply) = INSTRUCTIONS[usize::from(pair[0]) % INSTRUCTIONS.len()];
        let [to, a, b] = [0, 2, 4].map(|shift| usize::from(pair[1] >> shift & 3));
        let Some(result) = apply(registers[a], registers[b]) else { continue };
        registers[to] = result;
        writeln!(text, "{opcode} %r{to}, %r{a}, %r{b}; st.global.u16 [%r{to}+-2], 0;").unwrap();
        expected.push(Access { address: result.wrapping_sub(2), len: 2, writes: true });
    }
    assert_eq!(
        traces(&(text + "}"), arguments),
        Some(vec![Trace { accesses: expected, has_unknowns: false }])
    );
}
