//! The kernels of `kernels.cl`, each with the body that the simulator runs in its place.

use tidelock::{Grid, HostCall, Kernel, Result, Runtime};

/// Tokens in a page of the cache.
pub const PAGE: usize = 32;
/// Outputs that one thread of `project` sums.
pub const SPAN: usize = 16;

/// What `project` does with its result.
#[derive(Clone, Copy)]
pub enum Finish {
    Set,
    Add,
    Gelu,
}

pub struct Kernels {
    pub add: Kernel,
    pub normalise: Kernel,
    pub project: Kernel,
    pub store: Kernel,
    pub attend: Kernel,
    pub score: Kernel,
    pub pick: Kernel,
}

impl Kernels {
    pub fn load(runtime: &Runtime) -> Result<Self> {
        let kernel = |name, body: fn(&HostCall) -> Result<()>| {
            let kernel = Kernel::new(name)
                .ptx(include_str!("kernels.ptx"))
                .opencl(include_str!("kernels.cl"))
                .host(body);
            runtime.load(&kernel).map(|()| kernel)
        };
        Ok(Self {
            add: kernel("add", add)?,
            normalise: kernel("normalise", normalise)?,
            project: kernel("project", project)?,
            store: kernel("store", store)?,
            attend: kernel("attend", attend)?,
            score: kernel("score", score)?,
            pick: kernel("pick", pick)?,
        })
    }
}

/// Small blocks, since one token gives few threads.
pub fn grid(threads: usize) -> Grid {
    Grid::new([threads.div_ceil(32) as u32, 1, 1], [32, 1, 1])
}

/// Consecutive `u32` arguments.
fn sizes<const N: usize>(call: &HostCall, first: usize) -> Result<[usize; N]> {
    let mut sizes = [0; N];
    for (size, index) in sizes.iter_mut().zip(first..) {
        *size = call.scalar::<u32>(index)? as usize;
    }
    Ok(sizes)
}

fn dot(x: &[f32], y: &[f32]) -> f32 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

fn add(call: &HostCall) -> Result<()> {
    let (x, mut y, [len]) = (call.read::<f32>(0)?, call.write::<f32>(1)?, sizes(call, 2)?);
    y.iter_mut().zip(&x[..len]).for_each(|(y, x)| *y += x);
    Ok(())
}

fn normalise(call: &HostCall) -> Result<()> {
    let (x, vectors, mut y) = (call.read::<f32>(0)?, call.read::<f32>(1)?, call.write::<f32>(2)?);
    let ([gain, bias, from, to, rows, width], epsilon) = (sizes(call, 3)?, call.scalar::<f32>(9)?);
    for (x, y) in x.chunks(width).skip(from).zip(y.chunks_mut(width).skip(to)).take(rows) {
        let mean = x.iter().sum::<f32>() / width as f32;
        let deviation = (x.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / width as f32 + epsilon).sqrt();
        (0..width).for_each(|i| y[i] = (x[i] - mean) / deviation * vectors[gain + i] + vectors[bias + i]);
    }
    Ok(())
}

fn project(call: &HostCall) -> Result<()> {
    let (x, tile, vectors) = (call.read::<f32>(0)?, call.read::<f32>(1)?, call.read::<f32>(2)?);
    let (mut y, [bias, start, end, inputs, outputs, rows, finish]) = (call.write::<f32>(3)?, sizes(call, 4)?);
    for (x, y) in x.chunks(inputs).zip(y.chunks_mut(outputs)).take(rows) {
        if start == 0 {
            let adds = finish == Finish::Add as usize;
            y.iter_mut()
                .zip(&vectors[bias..])
                .for_each(|(y, bias)| *y = if adds { *y + bias } else { *bias });
        }
        for (x, weights) in x[start..end].iter().zip(tile.chunks(outputs)) {
            y.iter_mut().zip(weights).for_each(|(y, weight)| *y += x * weight);
        }
        if end == inputs && finish == Finish::Gelu as usize {
            y.iter_mut()
                .for_each(|y| *y *= 0.5 * (1.0 + (0.797_884_6 * (*y + 0.044_715 * y.powi(3))).tanh()));
        }
    }
    Ok(())
}

fn store(call: &HostCall) -> Result<()> {
    let (qkv, mut page, [row, slot, rows, width]) =
        (call.read::<f32>(0)?, call.write::<f32>(1)?, sizes(call, 2)?);
    let pairs = qkv.chunks(3 * width).skip(row).zip(page.chunks_mut(2 * width).skip(slot));
    pairs.take(rows).for_each(|(qkv, slot)| slot.copy_from_slice(&qkv[width..]));
    Ok(())
}

fn attend(call: &HostCall) -> Result<()> {
    let (qkv, page) = (call.read::<f32>(0)?, call.read::<f32>(1)?);
    let (mut y, mut softmax) = (call.write::<f32>(2)?, call.write::<[f32; 2]>(3)?);
    let ([row, slot, rows, width, heads, is_first], scale) = (sizes(call, 4)?, call.scalar::<f32>(10)?);
    let size = width / heads;
    for (index, head) in (0..rows * heads).map(|thread| (thread / heads, thread % heads)) {
        let query = &qkv[(row + index) * 3 * width + head * size..][..size];
        let y = &mut y[(row + index) * width + head * size..][..size];
        let [largest, total] = &mut softmax[(row + index) * heads + head];
        if is_first == 1 {
            (*largest, *total) = (f32::MIN, 0.0);
            y.fill(0.0);
        }
        for key in page.chunks(2 * width).take(slot + index + 1).map(|slot| &slot[head * size..]) {
            let score = dot(query, key) * scale;
            let [old, weight] = [*largest, score].map(|each| (each - largest.max(score)).exp());
            (*largest, *total) = (largest.max(score), *total * old + weight);
            y.iter_mut().zip(&key[width..]).for_each(|(y, value)| *y += (value - *y) * (weight / *total));
        }
    }
    Ok(())
}

fn score(call: &HostCall) -> Result<()> {
    let (x, tile, mut scores) = (call.read::<f32>(0)?, call.read::<f32>(1)?, call.write::<f32>(2)?);
    let [ids, rows, width] = sizes(call, 3)?;
    for (x, scores) in x.chunks(width).zip(scores.chunks_mut(ids)).take(rows) {
        scores.iter_mut().zip(tile.chunks(width)).for_each(|(score, weights)| *score = dot(x, weights));
    }
    Ok(())
}

fn pick(call: &HostCall) -> Result<()> {
    let (scores, mut best_scores, mut best_ids) =
        (call.read::<f32>(0)?, call.write::<f32>(1)?, call.write::<u32>(2)?);
    let [first, ids, rows] = sizes(call, 3)?;
    for (row, scores) in scores.chunks(ids).take(rows).enumerate() {
        for (id, &score) in (first as u32..).zip(scores) {
            if id == 0 || score > best_scores[row] {
                (best_scores[row], best_ids[row]) = (score, id);
            }
        }
    }
    Ok(())
}
