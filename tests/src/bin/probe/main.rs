//! Probes a real GPU. Cargo builds this beside the loom models too, where there is no backend to probe.

#[cfg(not(loom))]
mod rules;

fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    #[cfg(not(loom))]
    rules::run()?;
    Ok(())
}
