//! Reads a model's three files, and checks that they describe one GPT-2. Nothing here uses the device.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::Deserialize;
use tokenizers::Tokenizer;

use super::hub::locate;

pub struct Checkpoint {
    pub config: Config,
    pub tokenizer: Tokenizer,
    pub tensors: Tensors,
}

/// The keys of `config.json` that decide the result.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct Config {
    pub n_embd: usize,
    pub n_head: usize,
    pub n_layer: usize,
    pub n_positions: usize,
    pub vocab_size: usize,
    pub layer_norm_epsilon: f32,
    pub eos_token_id: Option<u32>,
    n_inner: Option<usize>,
    activation_function: String,
    scale_attn_weights: bool,
    scale_attn_by_inverse_layer_idx: bool,
    tie_word_embeddings: bool,
}

/// What `transformers` takes a missing key to mean.
impl Default for Config {
    fn default() -> Self {
        Self {
            n_embd: 768,
            n_head: 12,
            n_layer: 12,
            n_positions: 1024,
            vocab_size: 50257,
            layer_norm_epsilon: 1e-5,
            eos_token_id: Some(50256),
            n_inner: None,
            activation_function: "gelu_new".into(),
            scale_attn_weights: true,
            scale_attn_by_inverse_layer_idx: false,
            tie_word_embeddings: true,
        }
    }
}

impl Config {
    fn parse(text: &str) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_str(text)?;
        let kind = &json["model_type"];
        ensure!(kind == "gpt2", "its model_type is {kind}, and only the \"gpt2\" architecture is supported");
        let config = Self::deserialize(&json)?;
        let Self { n_embd, n_head, activation_function: activation, .. } = &config;
        let sizes = [*n_embd, *n_head, config.n_layer, config.n_positions, config.vocab_size, config.inner()];
        ensure!(
            sizes.iter().all(|size| (1..1 << 22).contains(size)),
            "each size must be from 1 to 4,194,303"
        );
        ensure!(n_embd % n_head == 0, "n_embd, {n_embd}, is not a multiple of n_head, {n_head}");
        ensure!(
            ["gelu_new", "gelu_fast", "gelu_pytorch_tanh"].contains(&&**activation),
            "its activation_function is {activation:?}, and only \"gelu_new\" is supported"
        );
        Ok(config)
    }

    /// The width inside a layer's feed-forward half.
    pub fn inner(&self) -> usize {
        self.n_inner.unwrap_or(self.n_embd.saturating_mul(4))
    }

    pub fn attention_scale(&self, layer: usize) -> f32 {
        let by_width =
            if self.scale_attn_weights { ((self.n_embd / self.n_head) as f32).sqrt() } else { 1.0 };
        let by_depth = if self.scale_attn_by_inverse_layer_idx { layer as f32 + 1.0 } else { 1.0 };
        1.0 / (by_width * by_depth)
    }

    /// The matrix that scores the vocabulary.
    pub fn head(&self) -> &'static str {
        if self.tie_word_embeddings { "wte.weight" } else { "lm_head.weight" }
    }

    /// The name and shape of each tensor that the model needs.
    fn shapes(&self) -> impl Iterator<Item = (String, Vec<usize>)> {
        let (width, inner) = (self.n_embd, self.inner());
        let layer = move |layer| {
            [
                ("ln_1", vec![width]),
                ("attn.c_attn", vec![width, 3 * width]),
                ("attn.c_proj", vec![width, width]),
                ("ln_2", vec![width]),
                ("mlp.c_fc", vec![width, inner]),
                ("mlp.c_proj", vec![inner, width]),
            ]
            .map(|(part, shape)| (format!("h.{layer}.{part}"), shape))
        };
        let parts = (0..self.n_layer).flat_map(layer).chain([("ln_f".into(), vec![width])]);
        let tables = [
            ("wte.weight", self.vocab_size),
            (self.head(), self.vocab_size),
            ("wpe.weight", self.n_positions),
        ];
        parts
            .flat_map(|(part, shape)| {
                [
                    (format!("{part}.bias"), shape[shape.len() - 1..].to_vec()),
                    (format!("{part}.weight"), shape),
                ]
            })
            .chain(tables.map(|(name, rows)| (name.into(), vec![rows, width])))
    }
}

/// `model.safetensors`, and where the tensors that the model needs lie in it.
pub struct Tensors {
    pub file: Mmap,
    pub places: BTreeMap<String, Place>,
}

pub struct Place {
    pub bytes: Range<usize>,
    pub shape: Vec<usize>,
}

impl Tensors {
    fn open(path: &Path, config: &Config) -> Result<Self> {
        // SAFETY: As for any mapped file, nobody may change it while the program runs.
        let file = unsafe { Mmap::map(&File::open(path)?) }?;
        let (header_bytes, header) = SafeTensors::read_metadata(&file).map_err(|error| match error {
            SafeTensorError::HeaderTooSmall
            | SafeTensorError::InvalidHeaderLength
            | SafeTensorError::MetadataIncompleteBuffer => Error::msg(format!(
                "it is truncated or damaged: its {} bytes do not match its header",
                file.len()
            )),
            error => Error::msg(format!("it is not in the safetensors format: {error}")),
        })?;
        let data = size_of::<u64>() + header_bytes;
        let place = |(name, shape): (String, Vec<usize>)| {
            let info = header.info(&name).or_else(|| header.info(&format!("transformer.{name}")));
            let Some(info) = info else { bail!("it has no tensor `{name}`") };
            ensure!(info.dtype == Dtype::F32, "`{name}` is {}, and only F32 is supported", info.dtype);
            ensure!(
                info.shape == shape,
                "`{name}` has the shape {:?}, and config.json says {shape:?}",
                info.shape
            );
            Ok((name, Place { bytes: data + info.data_offsets.0..data + info.data_offsets.1, shape }))
        };
        Ok(Self { places: config.shapes().map(place).collect::<Result<_>>()?, file })
    }

    /// The size of the weights.
    pub fn bytes(&self) -> usize {
        self.places.values().map(|place| place.bytes.len()).sum()
    }

    /// The biases and gains, which are small enough to stay on the device.
    pub fn vectors(&self) -> impl Iterator<Item = (&String, &Place)> {
        self.places.iter().filter(|(_, place)| place.shape.len() == 1)
    }
}

impl Checkpoint {
    pub fn open(model: &Path) -> Result<Self> {
        let config = read(model, "config.json", |path| Config::parse(&text(path)?))?;
        let tokenizer = read(model, "tokenizer.json", |path| {
            let mut tokenizer = Tokenizer::from_bytes(text(path)?).map_err(Error::from_boxed)?;
            tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
            Ok(tokenizer)
        })?;
        let tensors = read(model, "model.safetensors", |path| Tensors::open(path, &config))?;
        Ok(Self { config, tokenizer, tensors })
    }
}

fn text(path: &Path) -> Result<String> {
    Ok(fs::read_to_string(path)?.trim_start_matches('\u{feff}').into())
}

fn read<T>(model: &Path, file: &str, parse: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let path = locate(model, file)?;
    parse(&path).with_context(|| format!("cannot use {}", path.display()))
}
