//! A tiny GPT-2 with seeded weights: its files, and a plain decoder that shares no code with the example's.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

/// One token each. No size here is a multiple of a kernel's span.
pub const ALPHABET: &str = "abcdefghijklmnopqrstuvwxyz0123456789_";
pub const CONTEXT: usize = 80;
const WIDTH: usize = 20;
const INNER: usize = 67;
const HEADS: usize = 2;
const LAYERS: usize = 2;

pub struct Model {
    pub config: Value,
    /// Each one's shape and values.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Model {
    pub fn new() -> Self {
        let (mut random, mut tensors) = (fastrand::Rng::with_seed(5), BTreeMap::new());
        let mut add = |name: String, shape: &[usize], mean: f32| {
            let values = (0..shape.iter().product()).map(|_| mean + random.f32() - 0.5).collect();
            tensors.insert(name, (shape.to_vec(), values));
        };
        for (name, rows) in [("wte", ALPHABET.len()), ("wpe", CONTEXT), ("lm_head", ALPHABET.len())] {
            add(format!("{name}.weight"), &[rows, WIDTH], 0.0);
        }
        let mut part = |name: String, shape: &[usize]| {
            add(format!("{name}.weight"), shape, if shape.len() == 1 { 1.0 } else { 0.0 });
            add(format!("{name}.bias"), &shape[shape.len() - 1..], 0.0);
        };
        part("ln_f".into(), &[WIDTH]);
        for layer in 0..LAYERS {
            part(format!("h.{layer}.ln_1"), &[WIDTH]);
            part(format!("h.{layer}.attn.c_attn"), &[WIDTH, 3 * WIDTH]);
            part(format!("h.{layer}.attn.c_proj"), &[WIDTH, WIDTH]);
            part(format!("h.{layer}.ln_2"), &[WIDTH]);
            part(format!("h.{layer}.mlp.c_fc"), &[WIDTH, INNER]);
            part(format!("h.{layer}.mlp.c_proj"), &[INNER, WIDTH]);
        }
        let config = json!({
            "model_type": "gpt2", "n_embd": WIDTH, "n_inner": INNER, "n_head": HEADS, "n_layer": LAYERS,
            "n_positions": CONTEXT, "vocab_size": ALPHABET.len(), "eos_token_id": null,
        });
        Self { config, tensors }
    }

    /// The size of the tensors that the model uses when its embeddings are tied.
    pub fn bytes(&self) -> usize {
        self.tensors.values().map(|(_, values)| 4 * values.len()).sum::<usize>() - 4 * ALPHABET.len() * WIDTH
    }

    pub fn save(&self, folder: &Path, prefix: &str) {
        let vocabulary: BTreeMap<_, _> = ALPHABET.chars().zip(0..).collect();
        let tokenizer = json!({
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []}, "decoder": {"type": "Fuse"},
        });
        fs::write(folder.join("config.json"), self.config.to_string()).unwrap();
        fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
        let views = self.tensors.iter().map(|(name, (shape, values))| {
            let view = TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap();
            (format!("{prefix}{name}"), view)
        });
        safetensors::serialize_to_file(views, None, &folder.join("model.safetensors")).unwrap();
    }

    fn tensor(&self, name: &str) -> Vec<f64> {
        self.tensors[name].1.iter().map(|&value| value.into()).collect()
    }

    fn norm(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let (gain, bias) = (self.tensor(&format!("{name}.weight")), self.tensor(&format!("{name}.bias")));
        let mean = x.iter().sum::<f64>() / WIDTH as f64;
        let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / WIDTH as f64;
        (0..WIDTH).map(|i| (x[i] - mean) / (variance + 1e-5).sqrt() * gain[i] + bias[i]).collect()
    }

    fn linear(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let (weights, bias) = (self.tensor(&format!("{name}.weight")), self.tensor(&format!("{name}.bias")));
        let output =
            |j: usize| (0..x.len()).map(|i| x[i] * weights[i * bias.len() + j]).sum::<f64>() + bias[j];
        (0..bias.len()).map(output).collect()
    }

    /// What the last of `seen`, each a query, a key and a value, finds among them all.
    fn attention(&self, layer: usize, seen: &[Vec<f64>]) -> Vec<f64> {
        let (size, query) = (WIDTH / HEADS, &seen[seen.len() - 1]);
        let depth = if self.config["scale_attn_by_inverse_layer_idx"] == true { layer + 1 } else { 1 };
        let output = |i: usize| {
            let score = |other: &Vec<f64>| {
                (i / size * size..).take(size).map(|j| query[j] * other[WIDTH + j]).sum::<f64>()
            };
            let weights: Vec<_> =
                seen.iter().map(|other| (score(other) / (size as f64).sqrt() / depth as f64).exp()).collect();
            weights.iter().zip(seen).map(|(weight, other)| weight * other[2 * WIDTH + i]).sum::<f64>()
                / weights.iter().sum::<f64>()
        };
        (0..WIDTH).map(output).collect()
    }

    pub fn decode(&self, prompt: &str, tokens: usize) -> Vec<usize> {
        let mut ids: Vec<_> = prompt.chars().map(|letter| ALPHABET.find(letter).unwrap()).collect();
        let (words, places) = (self.tensor("wte.weight"), self.tensor("wpe.weight"));
        let head = self.tensor(if self.config["tie_word_embeddings"] == false {
            "lm_head.weight"
        } else {
            "wte.weight"
        });
        let mut seen = vec![Vec::new(); LAYERS];
        for at in 0..prompt.len() + tokens - 1 {
            let mut x: Vec<_> =
                (0..WIDTH).map(|i| words[ids[at] * WIDTH + i] + places[at * WIDTH + i]).collect();
            let add = |x: &mut [f64], more: Vec<f64>| x.iter_mut().zip(more).for_each(|(x, more)| *x += more);
            for (layer, seen) in seen.iter_mut().enumerate() {
                let part = |name| format!("h.{layer}.{name}");
                seen.push(self.linear(&part("attn.c_attn"), &self.norm(&part("ln_1"), &x)));
                add(&mut x, self.linear(&part("attn.c_proj"), &self.attention(layer, seen)));
                let gelu = |x: f64| {
                    x / 2.0
                        * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
                };
                let inner: Vec<_> = self
                    .linear(&part("mlp.c_fc"), &self.norm(&part("ln_2"), &x))
                    .into_iter()
                    .map(gelu)
                    .collect();
                add(&mut x, self.linear(&part("mlp.c_proj"), &inner));
            }
            if at + 1 == ids.len() {
                let x = self.norm("ln_f", &x);
                let score = |id: &usize| (0..WIDTH).map(|i| x[i] * head[id * WIDTH + i]).sum::<f64>();
                ids.extend((0..ALPHABET.len()).max_by(|a, b| score(a).total_cmp(&score(b))));
            }
        }
        ids.split_off(prompt.len())
    }
}
