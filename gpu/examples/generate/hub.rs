//! Finds a model's file: in its folder, or in the Hugging Face cache, where it is downloaded if need be.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::Cache;
use hf_hub::api::sync::{ApiBuilder, ApiError};
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;

pub fn locate(model: &Path, file: &str) -> Result<PathBuf> {
    if model.is_dir() {
        return Ok(model.join(file));
    }
    ensure!(!model.exists(), "{} is a file; give the folder that holds config.json", model.display());
    let parts: Vec<_> = model.components().collect();
    let ([Component::Normal(_)] | [Component::Normal(_), Component::Normal(_)]) = parts[..] else {
        bail!("there is no folder {}", model.display());
    };
    let folder = Cache::from_env().path().with_file_name("tidelock").join(model);
    if folder.join(file).exists() {
        return Ok(folder.join(file));
    }
    let repository = ApiBuilder::from_env().build()?.model(model.to_string_lossy().into());
    let found = match repository.get(file) {
        // Some mirrors leave the revision out of the answer that `hf-hub` reads, so it cannot file their copy.
        Err(ApiError::MissingHeader(_)) => download(&repository.url(file), &folder, file),
        found => found.map_err(|error| anyhow!("{error}")),
    };
    found.with_context(|| {
        format!("there is no folder {}, and the hub did not give its {file}", model.display())
    })
}

fn download(url: &str, folder: &Path, file: &str) -> Result<PathBuf> {
    let response = ureq::get(url).call()?;
    let bytes = response.header("content-length").and_then(|bytes| bytes.parse().ok());
    let style = ProgressStyle::with_template("downloading {wide_bar} {bytes}/{total_bytes}")?;
    let progress = ProgressBar::new(bytes.unwrap_or(0)).with_style(style);
    fs::create_dir_all(folder)?;
    let mut partial = NamedTempFile::new_in(folder)?;
    io::copy(&mut progress.wrap_read(response.into_reader()), &mut partial)?;
    partial.persist(folder.join(file))?;
    Ok(folder.join(file))
}
