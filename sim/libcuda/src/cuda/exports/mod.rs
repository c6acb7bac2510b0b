//! The library's symbols. Each line of a table gives a C signature and the expression that serves it.

/// Exports calls that need `cuInit`. A suffix in brackets adds the twin for which a null stream is the
/// per-thread one, and names after it are aliases with the same signature.
macro_rules! calls {
    (|$cuda:ident| $(
        $name:ident $([$suffix:literal])? $(| $alias:ident)* ($($arg:ident: $type:ty),*) = $body:expr;
    )*) => {
        $(calls!(@one $cuda $name [$($suffix)?] [$($alias)*] ($($arg: $type),*) $body);)*

        pub(super) fn lookup(name: &str, per_thread: bool) -> Option<usize> {
            match name {
                $(stringify!($name) $(| stringify!($alias))* => Some($name::address(per_thread)),)*
                _ => None,
            }
        }
    };
    (@one $cuda:ident $name:ident [$($suffix:literal)?] [$($alias:ident)*] $args:tt $body:expr) => {
        #[allow(non_snake_case, unused_variables, unused_imports, clippy::too_many_arguments)]
        mod $name {
            use super::*;

            calls!(@serve $cuda $name $args $body);
            calls!(@export plain, stringify!($name), false, $args);
            $(calls!(@export twin, concat!(stringify!($name), $suffix), true, $args);)?
            $(calls!(@export $alias, stringify!($alias), false, $args);)*

            pub fn address(per_thread: bool) -> usize {
                $(if per_thread && !$suffix.is_empty() {
                    return twin as *const () as usize;
                })?
                plain as *const () as usize
            }
        }
    };
    (@serve $cuda:ident $name:ident ($($arg:ident: $type:ty),*) $body:expr) => {
        fn serve(per_thread: bool, $($arg: $type),*) -> u32 {
            crate::cuda::entry::initialised(stringify!($name), per_thread, |$cuda| $body)
        }
    };
    (@export $item:ident, $symbol:expr, $per_thread:literal, ($($arg:ident: $type:ty),*)) => {
        #[unsafe(export_name = $symbol)]
        extern "C" fn $item($($arg: $type),*) -> u32 {
            serve($per_thread, $($arg),*)
        }
    };
}

mod memory;
mod setup;
mod special;
mod work;
