"""The kernels of kernels.cl on Numba's simulator: `peer.py KERNEL N THREADS` prints the seconds that one launch takes."""

import sys
import time
from typing import Any

import numpy
from numba import cuda, float32


def add(a: Any, b: Any, c: Any, n: int) -> None:
    i = cuda.grid(1)
    if i < n:
        c[i] = a[i] + b[i]


def multiply(a: Any, b: Any, c: Any, n: int) -> None:
    left = cuda.shared.array((16, 16), float32)
    right = cuda.shared.array((16, 16), float32)
    y, x = divmod(cuda.threadIdx.x, 16)
    row, column = cuda.blockIdx.x // (n // 16) * 16 + y, cuda.blockIdx.x % (n // 16) * 16 + x
    total = 0.0
    for start in range(0, n, 16):
        left[y, x], right[y, x] = a[row * n + start + x], b[(start + y) * n + column]
        cuda.syncthreads()
        for k in range(16):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    c[row * n + column] = total


def reduce(a: Any, b: Any, c: Any, n: int) -> None:
    parts = cuda.shared.array(256, float32)
    own, i = cuda.threadIdx.x, cuda.grid(1)
    parts[own] = a[i] * b[i] if i < n else 0
    for half in (128, 64, 32, 16, 8, 4, 2, 1):
        cuda.syncthreads()
        if own < half:
            parts[own] += parts[own + half]
    if own == 0:
        c[i // 256] = parts[0]


if __name__ == "__main__":
    kernel, n, threads = cuda.jit(globals()[sys.argv[1]]), int(sys.argv[2]), int(sys.argv[3])
    arrays = [numpy.ones(threads, numpy.float32) for _ in range(3)]
    began = time.perf_counter()
    kernel[threads // 256, 256](*arrays, n)
    print(time.perf_counter() - began)
