// GPT-2's arithmetic, a tile of weights or a page of cache at a time. Every sum runs in one order however the
// matrices are cut, so the budget cannot change a result. `python3 scripts/ptx.py` compiles this file for CUDA too.
#define PAGE 32
#define SPAN 16
#define ADD 1
#define GELU 2

__kernel void add(__global const float *x, __global float *y, uint len) {
    uint i = get_global_id(0);
    if (i < len) y[i] += x[i];
}

// A thread for each row.
__kernel void normalise(__global const float *x, __global const float *vectors, __global float *y, uint gain,
                        uint bias, uint from, uint to, uint rows, uint width, float epsilon) {
    uint row = get_global_id(0);
    if (row >= rows) return;
    x += (from + row) * width;
    y += (to + row) * width;
    float mean = 0, variance = 0;
    for (uint i = 0; i < width; i++) mean += x[i];
    mean /= width;
    for (uint i = 0; i < width; i++) variance += (x[i] - mean) * (x[i] - mean);
    float scale = 1 / sqrt(variance / width + epsilon);
    for (uint i = 0; i < width; i++) y[i] = (x[i] - mean) * scale * vectors[gain + i] + vectors[bias + i];
}

// The share of y = x w + bias that falls to rows `start..end` of w. A thread for each SPAN outputs of each row.
__kernel void project(__global const float *x, __global const float *tile, __global const float *vectors,
                      __global float *y, uint bias, uint start, uint end, uint inputs, uint outputs, uint rows,
                      uint finish) {
    uint spans = (outputs + SPAN - 1) / SPAN, row = get_global_id(0) / spans, first = get_global_id(0) % spans * SPAN;
    if (row >= rows) return;
    uint len = outputs - first < SPAN ? outputs - first : SPAN;
    x += row * inputs;
    y += row * outputs + first;
    tile += first;
    float sums[SPAN];
#pragma unroll
    for (uint j = 0; j < SPAN; j++)
        sums[j] = j >= len ? 0 : start > 0 ? y[j] : vectors[bias + first + j] + (finish == ADD ? y[j] : 0);
    if (len == SPAN) {
        for (uint i = start; i < end; i++, tile += outputs)
#pragma unroll
            for (uint j = 0; j < SPAN; j++) sums[j] += x[i] * tile[j];
    } else {
#pragma unroll 1
        for (uint i = start; i < end; i++, tile += outputs)
#pragma unroll
            for (uint j = 0; j < SPAN; j++)
                if (j < len) sums[j] += x[i] * tile[j];
    }
#pragma unroll
    for (uint j = 0; j < SPAN; j++)
        if (j < len) y[j] = sums[j];
    if (end == inputs && finish == GELU)
#pragma unroll 1
        for (uint j = 0; j < len; j++)
            y[j] = 0.5f * y[j] * (1 + tanh(0.7978845608f * (y[j] + 0.044715f * y[j] * y[j] * y[j])));
}

// A row of `qkv` is a query, a key and a value. A slot of a page is a key and a value. A thread for each float.
__kernel void store(__global const float *qkv, __global float *page, uint row, uint slot, uint rows, uint width) {
    uint i = get_global_id(0), index = i / (2 * width);
    if (index < rows) page[slot * 2 * width + i] = qkv[((row + index) * 3 + 1) * width + i % (2 * width)];
}

// Folds one page into each query's softmax-weighted mean of values. `softmax` has the largest score so far and the
// sum of weights. The first query would lie at `slot`, which may be past the page. A thread for each head of each row.
__kernel void attend(__global const float *qkv, __global const float *page, __global float *y,
                     __global float *softmax, uint row, uint slot, uint rows, uint width, uint heads, uint is_first,
                     float scale) {
    uint index = get_global_id(0) / heads, head = get_global_id(0) % heads, size = width / heads;
    if (index >= rows) return;
    qkv += (row + index) * 3 * width + head * size;
    y += (row + index) * width + head * size;
    softmax += ((row + index) * heads + head) * 2;
    page += head * size;
    if (is_first) {
        softmax[0] = -1e30f;
        softmax[1] = 0;
        for (uint i = 0; i < size; i++) y[i] = 0;
    }
    for (uint key = 0; key < PAGE && key <= slot + index; key++, page += 2 * width) {
        float score = 0;
        for (uint i = 0; i < size; i++) score += qkv[i] * page[i];
        score *= scale;
        float largest = fmax(softmax[0], score), weight = exp(score - largest);
        softmax[1] = softmax[1] * exp(softmax[0] - largest) + weight;
        softmax[0] = largest;
        weight /= softmax[1];
        for (uint i = 0; i < size; i++) y[i] += (page[width + i] - y[i]) * weight;
    }
}

// Each row of x against each of a tile's `ids` rows. A thread for each pair.
__kernel void score(__global const float *x, __global const float *tile, __global float *scores, uint ids, uint rows,
                    uint width) {
    uint row = get_global_id(0) % rows, id = get_global_id(0) / rows, i = 0;
    if (id >= ids) return;
    x += row * width;
    tile += id * width;
    float sums[SPAN] = {0}, sum = 0;
    for (; i + SPAN <= width; i += SPAN, x += SPAN, tile += SPAN)
#pragma unroll
        for (uint j = 0; j < SPAN; j++) sums[j] += x[j] * tile[j];
    for (uint j = 0; i + j < width; j++) sum += x[j] * tile[j];
#pragma unroll
    for (uint j = 0; j < SPAN; j++) sum += sums[j];
    scores[row * ids + id] = sum;
}

// Keeps the first of each row's largest scores. A thread for each row.
__kernel void pick(__global const float *scores, __global float *best_scores, __global uint *best_ids, uint first,
                   uint ids, uint rows) {
    uint row = get_global_id(0);
    if (row >= rows) return;
    for (uint id = 0; id < ids; id++)
        if (first + id == 0 || scores[row * ids + id] > best_scores[row]) {
            best_scores[row] = scores[row * ids + id];
            best_ids[row] = first + id;
        }
}
