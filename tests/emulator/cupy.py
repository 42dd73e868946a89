"""Stands in for CuPy: host memory that says, through DLPack, that it is on a GPU."""

import ctypes
from types import SimpleNamespace

import numpy as np

_open = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CUDA, _BFLOAT = 2, 4
current = SimpleNamespace(device=0, streams={0: 0, 1: 0})


class Device:
    def __init__(self, ordinal):
        self.id = ordinal

    def __enter__(self):
        self.previous, current.device = current.device, self.id

    def __exit__(self, *_):
        current.device = self.previous


class ndarray:
    __module__ = "cupy"

    def __init__(self, host):
        self.host, self.device = host, Device(current.device)
        self.shape, self.dtype = host.shape, host.dtype

    def __dlpack_device__(self):
        return _CUDA, self.device.id

    def __dlpack__(self, *, stream=None):
        assert stream == -1, "anything else asks for synchronisation"
        bfloat = self.dtype.name == "bfloat16"
        capsule = (self.host.view("uint16") if bfloat else self.host).__dlpack__()
        tensor = _open(capsule, b"dltensor")
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        if self.host.ndim and (strides := ctypes.c_size_t.from_address(tensor + 32).value):
            unsigned = [stride % 2**64 // self.dtype.itemsize for stride in self.host.strides]  # as CuPy 13.4 to 14.2
            (ctypes.c_uint64 * self.host.ndim).from_address(strides)[:] = unsigned
        if bfloat:
            ctypes.c_uint8.from_address(tensor + 20).value = _BFLOAT
        return capsule

    def __array__(self, *args, **kwargs):
        raise AssertionError("a device array was copied to the host")

    def copy(self):
        return ndarray(self.host.copy())

    def fill(self, value):
        self.host[...] = value

    def transpose(self, axes):
        return ndarray(self.host.transpose(axes))


def empty(shape, dtype):
    return ndarray(np.full(shape, 77, dtype))  # not zeros, which would hide an element that nothing wrote


cuda = SimpleNamespace(Device=Device, get_current_stream=lambda: SimpleNamespace(ptr=current.streams[current.device]))
