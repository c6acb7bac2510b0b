//! One pass of the model over the next tokens of every sequence, on one stream.
//!
//! Each launch only declares the tiles and pages that it uses. tidelock loads them, makes room for them, and orders
//! the copies, which run ahead of the launches because the host does.

use std::ops::Range;

use anyhow::Result;
use tidelock::{Args, Buffer, Kernel, Pool, PoolOptions, Resident, Runtime, Stream};

use super::checkpoint::{Config, Tensors};
use super::kernels::{self, Finish, Kernels, PAGE, SPAN};
use super::plan::{Plan, activation_widths};
use super::weights::{Linear, Norm, Weights};

pub struct Sequence {
    /// The prompt, and then the new tokens.
    ids: Vec<u32>,
    prompt_len: usize,
    last_len: usize,
    /// How many of `ids` have their keys and values in `pages`, which has a list for each layer.
    cached: usize,
    pages: Vec<Vec<Resident<f32>>>,
}

impl Sequence {
    pub fn new(ids: Vec<u32>, new_tokens: usize) -> Self {
        Self { prompt_len: ids.len(), last_len: ids.len() + new_tokens, ids, cached: 0, pages: Vec::new() }
    }

    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    pub fn new_ids(&self) -> &[u32] {
        &self.ids[self.prompt_len..]
    }

    pub fn is_finished(&self) -> bool {
        self.ids.len() == self.last_len
    }
}

/// The tokens of one sequence that a pass takes, and the row of the activations at which they start.
struct Part<'a> {
    sequence: &'a mut Sequence,
    positions: Range<usize>,
    row: usize,
}

pub struct Decoder {
    config: Config,
    rows: usize,
    /// For scratch, the cache and the weights.
    pub pools: [Pool; 3],
    pub stream: Stream,
    kernels: Kernels,
    weights: Weights,
    /// Each has a row for each token of a pass.
    residual: Buffer<f32>,
    narrow: Buffer<f32>,
    wide: Buffer<f32>,
    softmax: Buffer<f32>,
    best_scores: Buffer<f32>,
    best_ids: Buffer<u32>,
}

impl Decoder {
    pub fn new(runtime: &Runtime, config: &Config, tensors: Tensors, plan: Plan) -> Result<Self> {
        let pool = |name, budget| runtime.pool(name, 0, PoolOptions::new().budget(budget));
        let pools = [
            pool("scratch", plan.scratch_bytes)?,
            pool("cache", plan.cache_bytes)?,
            pool("weights", plan.weight_bytes)?,
        ];
        let stream = runtime.stream("compute")?.with_pool(&pools[0])?;
        let [residual, narrow, wide, softmax, scores, ids] =
            activation_widths(config).map(|width| plan.rows * width);
        Ok(Self {
            config: config.clone(),
            rows: plan.rows,
            kernels: Kernels::load(runtime)?,
            weights: Weights::new(&stream, &pools[2], config, tensors, plan.tile_bytes)?,
            residual: stream.alloc(residual)?.named("residual"),
            narrow: stream.alloc(narrow)?.named("narrow"),
            wide: stream.alloc(wide)?.named("wide"),
            softmax: stream.alloc(softmax)?.named("softmax"),
            best_scores: stream.alloc(scores)?.named("best scores"),
            best_ids: stream.alloc(ids)?.named("best ids"),
            pools,
            stream,
        })
    }

    /// Feeds the model as many waiting tokens as there are rows. A sequence that has none left gets a new one.
    pub fn pass(&self, sequences: &mut [Sequence]) -> Result<()> {
        let (mut parts, rows) = self.choose_parts(sequences)?;
        self.embed(&parts, rows)?;
        for (index, layer) in self.weights.layers.iter().enumerate() {
            self.normalise(&layer.attention_norm, 0..rows, 0)?;
            self.project(&layer.attention_in, &self.narrow, &self.wide, rows, Finish::Set)?;
            parts.iter().try_for_each(|part| self.attend(index, part))?;
            self.project(&layer.attention_out, &self.narrow, &self.residual, rows, Finish::Add)?;
            self.normalise(&layer.feed_norm, 0..rows, 0)?;
            self.project(&layer.feed_in, &self.narrow, &self.wide, rows, Finish::Gelu)?;
            self.project(&layer.feed_out, &self.wide, &self.residual, rows, Finish::Add)?;
        }
        parts.iter_mut().for_each(|part| part.sequence.cached = part.positions.end);
        parts.retain(|part| part.sequence.cached == part.sequence.ids.len());
        let ids = self.sample(&parts)?;
        for (Part { sequence, .. }, id) in parts.into_iter().zip(ids) {
            sequence.ids.push(id);
            if Some(id) == self.config.eos_token_id || sequence.is_finished() {
                (sequence.last_len, sequence.pages) = (sequence.ids.len(), Vec::new());
            }
        }
        Ok(())
    }

    fn choose_parts<'a>(&self, sequences: &'a mut [Sequence]) -> Result<(Vec<Part<'a>>, usize)> {
        let (mut parts, mut row) = (Vec::new(), 0);
        for (number, sequence) in (1..).zip(sequences).filter(|(_, sequence)| !sequence.is_finished()) {
            let positions = sequence.cached..sequence.ids.len().min(sequence.cached + self.rows - row);
            if positions.is_empty() {
                break;
            }
            sequence.pages.resize_with(self.config.n_layer, Vec::new);
            for (layer, pages) in sequence.pages.iter_mut().enumerate() {
                for page in pages.len()..positions.end.div_ceil(PAGE) {
                    let name = format!("prompt {number}, layer {layer}, page {page}");
                    pages.push(self.pools[1].alloc_resident(PAGE * 2 * self.config.n_embd)?.named(name));
                }
            }
            row += positions.len();
            parts.push(Part { sequence, row: row - positions.len(), positions });
        }
        Ok((parts, row))
    }

    fn launch(&self, kernel: &Kernel, threads: usize, args: impl Args) -> Result<()> {
        // SAFETY: `Checkpoint` has checked each tensor's shape, and the activations have room for a pass's rows. So
        // every kernel stays within the buffers that its caller below declares.
        unsafe { self.stream.launch(kernel, kernels::grid(threads), args) }?;
        Ok(())
    }

    fn embed(&self, parts: &[Part<'_>], rows: usize) -> Result<()> {
        let width = self.config.n_embd;
        let row = |index: usize| index * width..(index + 1) * width;
        let mut copies = Vec::new();
        for part in parts {
            for (to, position) in (part.row..).zip(part.positions.clone()) {
                let id = part.sequence.ids[position] as usize;
                copies.push((self.weights.token_table.slice(row(id))?, self.residual.slice(row(to))?));
                copies.push((self.weights.position_table.slice(row(position))?, self.narrow.slice(row(to))?));
            }
        }
        self.stream.op("embeddings").copy_many(copies)?;
        self.launch(
            &self.kernels.add,
            rows * width,
            (self.narrow.read(), self.residual.write(), (rows * width) as u32),
        )
    }

    /// From some rows of `residual` to those of `narrow` from `to` on.
    fn normalise(&self, norm: &Norm, rows: Range<usize>, to: usize) -> Result<()> {
        let [first, count, to, width] =
            [rows.start, rows.len(), to, self.config.n_embd].map(|size| size as u32);
        let (x, vectors, y) = (self.residual.read(), self.weights.vectors.read(), self.narrow.write());
        let args =
            (x, vectors, y, norm.gain, norm.bias, first, to, count, width, self.config.layer_norm_epsilon);
        self.launch(&self.kernels.normalise, rows.len(), args)
    }

    fn project(
        &self,
        by: &Linear,
        x: &Buffer<f32>,
        y: &Buffer<f32>,
        rows: usize,
        finish: Finish,
    ) -> Result<()> {
        let (threads, count) = (rows * (by.outputs as usize).div_ceil(SPAN), rows as u32);
        by.tiles.iter().try_for_each(|tile| {
            let (weights, vectors, Range { start, end }) =
                (tile.values.read(), self.weights.vectors.read(), tile.rows.clone());
            let args = (
                x.read(),
                weights,
                vectors,
                y.write(),
                by.bias,
                start,
                end,
                by.inputs,
                by.outputs,
                count,
                finish as u32,
            );
            self.launch(&self.kernels.project, threads, args)
        })
    }

    /// Adds a part's keys and values in `wide` to its pages, and leaves what its queries find there in `narrow`.
    fn attend(&self, layer: usize, Part { sequence, positions, row }: &Part<'_>) -> Result<()> {
        let (pages, Config { n_embd, n_head, .. }) = (&sequence.pages[layer], &self.config);
        // Those that were swapped out come back in one operation.
        self.pools[1].prefetch(pages)?;
        for (page, start) in pages.iter().zip((0..).step_by(PAGE)) {
            // Only tokens from the page's start on are stored in it, or look at it.
            let first = positions.start.max(start);
            let (stored, looking) =
                (positions.end.min(start + PAGE).saturating_sub(first), positions.end - first);
            let [row, slot, width, heads] =
                [row + first - positions.start, first - start, *n_embd, *n_head].map(|size| size as u32);
            if stored > 0 {
                let args = (self.wide.read(), page.write(), row, slot, stored as u32, width);
                self.launch(&self.kernels.store, stored * 2 * n_embd, args)?;
            }
            let (queries, found, softmax) = (self.wide.read(), self.narrow.write(), self.softmax.write());
            let (is_first, scale) = (u32::from(start == 0), self.config.attention_scale(layer));
            let args = (
                queries,
                page.read(),
                found,
                softmax,
                row,
                slot,
                looking as u32,
                width,
                heads,
                is_first,
                scale,
            );
            self.launch(&self.kernels.attend, looking * n_head, args)?;
        }
        Ok(())
    }

    /// The likeliest token to follow each part.
    fn sample(&self, parts: &[Part<'_>]) -> Result<Vec<u32>> {
        if parts.is_empty() {
            return Ok(Vec::new());
        }
        for (to, part) in parts.iter().enumerate() {
            let end = part.row + part.positions.len();
            self.normalise(&self.weights.last_norm, end - 1..end, to)?;
        }
        let (count, width) = (parts.len() as u32, self.config.n_embd as u32);
        for tile in &self.weights.head {
            let (first, ids) = (tile.rows.start, tile.rows.len() as u32);
            let args = (self.narrow.read(), tile.values.read(), self.wide.write(), ids, count, width);
            self.launch(&self.kernels.score, parts.len() * tile.rows.len(), args)?;
            let args = (self.wide.read(), self.best_scores.write(), self.best_ids.write(), first, ids, count);
            self.launch(&self.kernels.pick, parts.len(), args)?;
        }
        let ids = self.stream.download(&self.best_ids.slice(..parts.len())?)?;
        // The next pass cannot be submitted without these tokens, but its first weights can be on their way.
        let next = self.weights.layers[0].attention_in.tiles.iter().take(2);
        self.pools[2].prefetch(next.map(|tile| &tile.values))?;
        Ok(ids.wait()?)
    }
}
