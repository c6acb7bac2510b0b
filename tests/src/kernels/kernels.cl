// `python3 scripts/ptx.py` compiles this file for CUDA too.

__kernel void nothing() {}

__kernel void affine(__global const uint *from, __global uint *to, uint len, uint times, uint plus) {
    uint at = get_global_id(0);
    if (at < len) to[at] = from[at] * times + plus;
}

__kernel void step_in_place(__global uint *words, uint len, uint times, uint plus) {
    uint at = get_global_id(0);
    if (at < len) words[at] = words[at] * times + plus;
}

__kernel void add(__global const uint *a, __global const uint *b, __global uint *sum, uint len) {
    uint at = get_global_id(0);
    if (at < len) sum[at] = a[at] + b[at];
}

// Holds a real GPU's stream until the host sets the flag, which is in pinned memory.
__kernel void spin(__global volatile uint *flag) {
    while (*flag == 0) {}
}
