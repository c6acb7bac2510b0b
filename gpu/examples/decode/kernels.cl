// A toy language model in whole numbers, so that every backend gives the same bits. A vector has WIDTH words,
// and a block of the cache holds BLOCK vectors. Each kernel runs as WIDTH threads.
// `python3 scripts/ptx.py` compiles this file for CUDA too.
#define WIDTH 64
#define BLOCK 4
#define ROW(table, position) ((table[(position) / BLOCK] * BLOCK + (position) % BLOCK) * WIDTH)

// Blends the last token with the sequence's first `len` cached vectors.
__kernel void attend(__global const uint *cache, __global const uint *table, uint len,
                     __global const uint *token, __global uint *out) {
    uint i = get_global_id(0), sum = token[0] + i;
    for (uint position = 0; position < len; position++) sum = sum * 31 + cache[ROW(table, position) + i];
    out[i] = sum;
}

__kernel void layer(__global const uint *weights, __global const uint *in, __global uint *out) {
    uint i = get_global_id(0), sum = 0;
    for (uint j = 0; j < WIDTH; j++) sum += weights[i * WIDTH + j] * in[j];
    out[i] = sum ^ sum >> 13;
}

// The token is the place of the last largest word.
__kernel void sample(__global const uint *in, __global uint *token) {
    uint best = 0;
    for (uint j = 1; j < WIDTH; j++)
        if (in[j] >= in[best]) best = j;
    if (get_global_id(0) == 0) token[0] = best;
}

__kernel void append(__global uint *cache, __global const uint *table, uint position, __global const uint *in) {
    uint i = get_global_id(0);
    cache[ROW(table, position) + i] = in[i];
}
