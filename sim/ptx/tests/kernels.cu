// Kernels for the tests of the PTX reader and of `tidelock exec`.

#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" __global__ void scale(const float *x, float *y, float by, int n) {
    int i = INDEX;
    if (i < n) y[i] = by * x[i];
}

extern "C" __global__ void fill_from(float *y, long first, int n) {
    for (int i = INDEX; i < n; i += gridDim.x * blockDim.x) y[first + i] = 1;
}

extern "C" __global__ void stencil(const float *x, float *y, int n) {
    int i = INDEX;
    if (i > 0 && i < n - 1) y[i] = x[i - 1] + x[i + 1];
}

extern "C" __global__ void scatter(const int *where, float *y) {
    y[where[INDEX]] = 1;
}

extern "C" __global__ void count(const int *x, int *total) {
    atomicAdd(total, x[INDEX]);
}

struct Tensor {
    int stride;
    float4 *data;
};

extern "C" __global__ void move_row(char row, Tensor from, Tensor to) {
    to.data[row * to.stride + INDEX] = from.data[row * from.stride + INDEX];
}

extern "C" __global__ void sum(const float *x, float *y, int n) {
    __shared__ float partial[32];
    float total = 0;
#pragma unroll 1
    for (int k = 0; k < n; k++) total += sinf(x[k]);
    partial[threadIdx.x] = total;
    __syncthreads();
    y[blockIdx.x] = partial[31 - threadIdx.x];
}

extern "C" __global__ void terminate_text(char *text) {
#pragma unroll 1
    while (*text != ' ') text++;
    *text = 0;
}

__device__ int table[6];
