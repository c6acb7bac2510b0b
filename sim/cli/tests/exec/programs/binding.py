"""The driver API through ctypes."""

import ctypes

cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    assert getattr(cuda, name)(*map(ctypes.c_uint64, arguments)) == 0


def make(name, *arguments):
    made = ctypes.c_uint64()
    call(name, ctypes.addressof(made), *arguments)
    return made.value
