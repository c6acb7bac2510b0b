"""A race through a helper that forwards every call, as bindings have."""

import ctypes

from binding import call, make

call("cuInit", 0)
call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0))
stream, staging, x = make("cuStreamCreate", 1), make("cuMemHostAlloc", 64, 0), make("cuMemAlloc_v2", 64)
call("cuMemcpyHtoDAsync_v2", x, staging, 64, stream)  # upload
ctypes.memset(staging, 1, 64)  # rewrite
