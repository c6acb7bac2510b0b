//! NVTX ranges. A profiler such as Nsight Systems projects each onto the device work that was issued inside it.

/// A profiler attaches by naming its library in this variable.
pub(super) fn is_profiled() -> bool {
    std::env::var_os("NVTX_INJECTION64_PATH").is_some()
}

/// A range on this thread, which ends when it is dropped.
pub(super) struct Range(());

impl Range {
    #[cold]
    pub(super) fn push(name: &str) -> Self {
        nvtx::range_push!("{}", name.replace('\0', " "));
        Self(())
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}
