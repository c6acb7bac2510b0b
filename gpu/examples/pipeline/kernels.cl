// `python3 scripts/ptx.py` compiles this file for CUDA too.

__kernel void scramble(__global const uint *from, __global uint *to, uint len) {
    uint at = get_global_id(0);
    if (at < len) to[at] = (from[at] ^ from[at] >> 15) * 2654435761u;
}
