//! The checker, for the recorder in `tidelock/recorder`. It takes statements as they happen and keeps none but the
//! first few, so its memory does not grow with the run.

#![forbid(unsafe_code)]

mod ranges;
mod run;
mod words;

#[pyo3::pymodule]
mod _checker {
    #[pymodule_export]
    use crate::ranges::Ranges;
    #[pymodule_export]
    use crate::run::{Run, draw};
}
