//! Finds the parameters that a kernel stores through, in one pass down its text.
//!
//! It follows moves and additions, and claims nothing of an address that was made in any other way.

use crate::Parameter;
use crate::body::{Action, Body, Operand};
use crate::values::Value;

/// Where a register's value comes from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Nowhere,
    /// One parameter, or the sum of two, of which only one is an address.
    Parameters(usize, usize),
    /// A distance between two addresses, or anything else that could turn one into another.
    Tangled,
}

pub(crate) fn find(body: &Body, parameters: &[Parameter]) -> Vec<bool> {
    let mut stored = vec![false; parameters.len()];
    let mut origins = vec![Origin::Nowhere; body.initial.len()];
    for instruction in &body.instructions {
        let of = |operand: Option<&Operand>| {
            operand.and_then(|operand| operand.variable).map_or(Origin::Nowhere, |at| origins[at])
        };
        let origin = match &instruction.action {
            Action::LoadParameter(address, _) => {
                loaded(body, parameters, address).map_or(Origin::Nowhere, |at| Origin::Parameters(at, at))
            }
            Action::Compute(operation, operands) => match operation.address_operands() {
                Some((base, None)) => of(operands.get(base)),
                Some((base, Some((other, adds)))) => {
                    combine(of(operands.get(base)), of(operands.get(other)), adds)
                }
                None if operands.iter().any(|operand| of(Some(operand)) == Origin::Tangled) => {
                    Origin::Tangled
                }
                None => Origin::Nowhere,
            },
            Action::Access { address, writes: true, .. } | Action::Share(address) => {
                if let Origin::Parameters(first, second) = of(Some(address)) {
                    (stored[first], stored[second]) = (true, true);
                }
                Origin::Nowhere
            }
            _ => Origin::Nowhere,
        };
        let whole = instruction.results.len() == 1;
        instruction.results.iter().for_each(|&at| origins[at] = if whole { origin } else { Origin::Nowhere });
    }
    stored
}

/// The eight-byte parameter that lies at an address.
fn loaded(body: &Body, parameters: &[Parameter], address: &Operand) -> Option<usize> {
    let Value::Parameter(base) = body.initial[address.variable?] else { return None };
    let offset = usize::try_from(base.wrapping_add(address.constant)).ok()?;
    parameters
        .binary_search_by_key(&offset, |parameter| parameter.offset)
        .ok()
        .filter(|&at| parameters[at].len == 8)
}

fn combine(first: Origin, second: Origin, adds: bool) -> Origin {
    match (first, second) {
        (origin, Origin::Nowhere) => origin,
        (Origin::Nowhere, origin) if adds => origin,
        (Origin::Parameters(a, b), Origin::Parameters(c, d)) if adds && a == b && c == d => {
            Origin::Parameters(a, c)
        }
        _ => Origin::Tangled,
    }
}
