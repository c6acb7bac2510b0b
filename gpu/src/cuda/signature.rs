//! Reads the sizes of a kernel's parameters from its PTX.
//!
//! `cuLaunchKernel` trusts its argument list, and reads past the end of a short one. With the sizes, a wrong
//! list is an error. Text that this reader does not understand gives no sizes, and so no check.

/// The size in bytes of each parameter of the entry point `name`.
pub(super) fn parameter_sizes(ptx: &str, name: &str) -> Option<Box<[usize]>> {
    let ptx = without_comments(ptx);
    let list = ptx.split(".entry").skip(1).find_map(|rest| {
        rest.trim_start().strip_prefix(name)?.trim_start().strip_prefix('(')?.split_once(')')
    })?;
    list.0.split(',').filter(|parameter| !parameter.trim().is_empty()).map(size).collect()
}

/// Such as `.param .u64 .ptr .global .align 4 x` or `.param .align 8 .b8 pair[16]`.
fn size(parameter: &str) -> Option<usize> {
    let (declaration, count) = match parameter.split_once('[') {
        Some((declaration, count)) => (declaration, count.trim_end().strip_suffix(']')?.trim().parse().ok()?),
        None => (parameter, 1usize),
    };
    let mut bytes = None;
    for word in declaration.split('.').skip(1).filter_map(|word| word.split_whitespace().next()) {
        if !["param", "align", "ptr", "global", "const", "shared", "local"].contains(&word) {
            let bits: usize = word.strip_prefix(['b', 's', 'u', 'f'])?.parse().ok()?;
            bytes = Some(bits / 8);
        }
    }
    bytes?.checked_mul(count)
}

fn without_comments(mut text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once('/') {
        kept.push_str(before);
        kept.push(' ');
        let after_comment = |end| after[1..].split_once(end).map_or("", |(_, rest)| rest);
        text = match after.as_bytes().first() {
            Some(b'/') => after_comment("\n"),
            Some(b'*') => after_comment("*/"),
            _ => after,
        };
    }
    kept + text
}

#[cfg(test)]
mod tests {
    use super::parameter_sizes;

    const PTX: &str = "
        // .entry scale(.param .u8 old)
        .visible .entry scale_twice(.param .u16 a) { ret; }
        .visible .entry scale(
            .param .u64 .ptr .global .align 4 x, /* a, b) */
            .param .f32 factor,
            .param .align 8 .b8 pair[24]
        ) { ret; }
        .entry empty() { ret; }
        .entry texture(.param .texref t) { ret; }";

    #[test]
    fn sizes_come_from_the_named_entry_alone() {
        assert_eq!(parameter_sizes(PTX, "scale").as_deref(), Some(&[8, 4, 24][..]));
        assert_eq!(parameter_sizes(PTX, "scale_twice").as_deref(), Some(&[2][..]));
        assert_eq!(parameter_sizes(PTX, "empty").as_deref(), Some(&[][..]));
    }

    #[test]
    fn unfamiliar_text_gives_no_sizes() {
        assert_eq!(parameter_sizes(PTX, "texture"), None);
        assert_eq!(parameter_sizes(PTX, "absent"), None);
        assert_eq!(parameter_sizes(".entry cut(.param .u64 x /* é", "cut"), None);
    }
}
