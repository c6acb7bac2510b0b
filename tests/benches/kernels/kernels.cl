__kernel void add(__global const float *a, __global const float *b, __global float *c, uint n) {
    uint i = get_global_id(0);
    if (i < n) c[i] = a[i] + b[i];
}

// Each block of 256 threads makes a 16 by 16 tile of the product of two n by n matrices.
__kernel void multiply(__global const float *a, __global const float *b, __global float *c, uint n) {
    __local float left[16][16], right[16][16];
    uint x = get_local_id(0) % 16, y = get_local_id(0) / 16, tile = get_global_id(0) / 256;
    uint row = tile / (n / 16) * 16 + y, column = tile % (n / 16) * 16 + x;
    float sum = 0;
    for (uint start = 0; start < n; start += 16) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

// Each block of 256 threads sums as many products.
__kernel void reduce(__global const float *a, __global const float *b, __global float *c, uint n) {
    __local float parts[256];
    uint own = get_local_id(0), i = get_global_id(0);
    parts[own] = i < n ? a[i] * b[i] : 0;
    for (uint half_size = 128; half_size > 0; half_size /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < half_size) parts[own] += parts[own + half_size];
    }
    if (own == 0) c[i / 256] = parts[0];
}
