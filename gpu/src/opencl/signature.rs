//! Asks the driver what a kernel takes.

use opencl3::kernel::{
    CL_KERNEL_ARG_ADDRESS_CONSTANT, CL_KERNEL_ARG_ADDRESS_GLOBAL, CL_KERNEL_ARG_ADDRESS_PRIVATE,
    CL_KERNEL_ARG_ADDRESS_QUALIFIER, CL_KERNEL_ARG_NAME, CL_KERNEL_ARG_TYPE_CONST, CL_KERNEL_ARG_TYPE_NAME,
    CL_KERNEL_ARG_TYPE_QUALIFIER, CL_KERNEL_NUM_ARGS, get_kernel_arg_info, get_kernel_info,
};
use opencl3::types::cl_kernel;
use tidelock::Result;
use tidelock::backend::{Number, Parameter, Takes};

use super::api::Called;
use super::stores::Source;

pub(super) fn parameters(kernel: cl_kernel, source: &str, name: &str) -> Result<Vec<Parameter>> {
    let count = get_kernel_info(kernel, CL_KERNEL_NUM_ARGS).of("clGetKernelInfo")?.to_uint();
    let source = Source::new(source);
    let describe = |index| {
        let ask = |what| get_kernel_arg_info(kernel, index, what).ok();
        let (kind, own_name) =
            (String::from(ask(CL_KERNEL_ARG_TYPE_NAME)?), String::from(ask(CL_KERNEL_ARG_NAME)?));
        let (number, bytes) = primitive(kind.trim_end_matches(['*', ' '])).unzip();
        let takes = match ask(CL_KERNEL_ARG_ADDRESS_QUALIFIER)?.to_uint() {
            CL_KERNEL_ARG_ADDRESS_PRIVATE => Takes::Value(bytes),
            CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT
                if kind.trim_end().ends_with('*') || !kind.starts_with("image") =>
            {
                Takes::Buffer
            }
            _ => Takes::Nothing,
        };
        let constant =
            ask(CL_KERNEL_ARG_TYPE_QUALIFIER)?.to_ulong() & u64::from(CL_KERNEL_ARG_TYPE_CONST) != 0;
        let mut parameter = Parameter::new(format!("{kind} {own_name}"), takes);
        parameter.number = number;
        parameter.written = takes == Takes::Buffer && !constant && source.stores_through(name, &own_name);
        Some(parameter)
    };
    Ok((0..count)
        .map(|index| describe(index).unwrap_or_else(|| Parameter::new("?", Takes::Anything)))
        .collect())
}

/// The type of the lanes of a scalar or a vector, and the size of the whole.
fn primitive(name: &str) -> Option<(Number, usize)> {
    let lane = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let lanes = match &name[lane.len()..] {
        "" => 1,
        "2" => 2,
        "3" | "4" => 4,
        "8" => 8,
        "16" => 16,
        _ => return None,
    };
    let number @ (Number::Integer(bytes) | Number::Float(bytes)) = match lane.trim_start_matches("unsigned ")
    {
        "char" | "uchar" => Number::Integer(1),
        "short" | "ushort" => Number::Integer(2),
        "int" | "uint" => Number::Integer(4),
        "long" | "ulong" => Number::Integer(8),
        "half" => Number::Float(2),
        "float" => Number::Float(4),
        "double" => Number::Float(8),
        _ => return None,
    };
    Some((number, usize::from(bytes) * lanes))
}
