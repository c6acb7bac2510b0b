//! The PTX reader. The first byte says what the rest is: a module or a kernel's body, whose layout must not
//! matter, or a list of integer instructions, whose result Rust's own arithmetic gives.
#![no_main]

use std::fmt::Write;

use tidelock_ptx::{Access, MAX_PARAMETER_BYTES, Module, Trace};

/// Room for any few statements. A longer text reaches no new code, and only slows the search.
const MOST_TEXT_BYTES: usize = 512;
/// Two bytes of input make about fifty of text.
const MOST_INSTRUCTIONS: usize = 12;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((form, bytes)) = bytes.split_first() else { return };
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST_TEXT_BYTES)]);
    match form % 3 {
        0 => as_text(&format!(".version 8.0\n{text}")),
        1 => as_text(&format!(".version 8.0 .entry k(.param .u64 p, .param .u32 n) {{\n{text}\n}}")),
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

fn as_text(text: &str) {
    let arguments: Vec<u8> = (1..=64).collect();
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
