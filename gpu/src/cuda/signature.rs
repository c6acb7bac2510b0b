//! Reads what a kernel takes from its PTX.
//!
//! `cuLaunchKernel` trusts its argument list, and reads past the end of a short one. Text that the reader does not
//! understand gives no parameters, and so no check.

use std::collections::HashMap;

use tidelock::backend::{Number, Parameter, Takes};
use tidelock_ptx::{Class, Kernel, Module, Variable};

/// The parameters of each of a module's entry points.
pub(super) type Signatures = HashMap<String, Vec<Parameter>>;

pub(super) fn of_module(ptx: &str) -> Signatures {
    let module: Module = ptx.parse().unwrap_or_default();
    module.kernels.iter().map(|kernel| (kernel.function.name.clone(), parameters(kernel))).collect()
}

fn parameters(kernel: &Kernel) -> Vec<Parameter> {
    let all = kernel.parameters.iter().zip(&kernel.function.parameters).zip(kernel.stores_through());
    all.map(|((place, Variable { name, class, .. }), written)| {
        let (takes, number) = match (class, place.len) {
            (Class::Float, len) => (Takes::Value(Some(len)), Some(Number::Float(len as u8))),
            (Class::Integer, 8) => (Takes::Address, None),
            (Class::Integer, len) => (Takes::Value(Some(len)), Some(Number::Integer(len as u8))),
            (Class::Untyped, 8) => (Takes::EightBytes, None),
            (Class::Untyped, len) => (Takes::Value(Some(len)), None),
        };
        let declaration = match class {
            Class::Integer => format!(".u{} {name}", place.len * 8),
            Class::Float => format!(".f{} {name}", place.len * 8),
            Class::Untyped => format!(".b8 {name}[{}]", place.len),
        };
        let mut parameter = Parameter::new(declaration, takes);
        (parameter.number, parameter.written) = (number, written);
        parameter
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = ".version 7.0
        // .entry scale(.param .u8 old)
        .visible .entry scale_twice(.param .u16 a) { ret; }
        .visible .entry scale(
            .param .u64 .ptr .global .align 4 x, /* a, b) */
            .param .f32 factor,
            .param .b32 bits,
            .param .b64 any,
            .param .align 8 .b8 pair[24]
        ) { ret; }
        .entry textured(.param .texref image) { ret; }
        .entry empty() { ret; }";

    #[test]
    fn each_entry_has_its_own_sizes_and_types() {
        let module = of_module(PTX);
        let of = |name: &str| module[name].iter().map(|each| (each.takes, each.number)).collect::<Vec<_>>();
        let value = |bytes| Takes::Value(Some(bytes));
        assert_eq!(
            of("scale"),
            [
                (Takes::Address, None),
                (value(4), Some(Number::Float(4))),
                (value(4), None),
                (Takes::EightBytes, None),
                (value(24), None)
            ]
        );
        assert_eq!(of("scale_twice"), [(value(2), Some(Number::Integer(2)))]);
        assert_eq!(of("empty"), []);
    }

    #[test]
    fn unfamiliar_text_gives_no_parameters() {
        assert!(of_module(".version 7.0 .entry cut(.param .u64 x /* é").is_empty());
    }
}
