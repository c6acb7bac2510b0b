// Tiles are TILE x TILE floats, row by row. `python3 scripts/ptx.py` compiles this file for CUDA too.
#define TILE 64

// Overwrites the lower triangle of a with L, where a = L L^T. One block, with a thread for each row.
__kernel void factor(__global float *a) {
    uint row = get_local_id(0);
    for (uint j = 0; j < TILE; j++) {
        float rest = a[row * TILE + j];
        if (row >= j)
            for (uint k = 0; k < j; k++) rest -= a[row * TILE + k] * a[j * TILE + k];
        if (row == j) a[j * TILE + j] = sqrt(rest);
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (row > j) a[row * TILE + j] = rest / a[j * TILE + j];
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
}

// Overwrites a with X, where X l^T = a. A thread for each row.
__kernel void solve(__global const float *l, __global float *a) {
    __global float *row = a + get_global_id(0) * TILE;
    for (uint j = 0; j < TILE; j++) {
        float rest = row[j];
        for (uint k = 0; k < j; k++) rest -= row[k] * l[j * TILE + k];
        row[j] = rest / l[j * TILE + j];
    }
}

// c -= a b^T. A thread for each element.
__kernel void update(__global const float *a, __global const float *b, __global float *c) {
    uint at = get_global_id(0);
    float sum = 0;
    for (uint k = 0; k < TILE; k++) sum += a[at / TILE * TILE + k] * b[at % TILE * TILE + k];
    c[at] -= sum;
}
