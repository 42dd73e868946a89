"""PyTorch's tensors, on the CPU and on CUDA."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from tvmop import dtypes
from tvmop.frameworks import torch_autograd
from tvmop.frameworks.torch_autograd import as_tensors, guest, is_followed, is_transforming
from tvmop.runtime.cuda import dlpack
from tvmop.runtime.cuda.space import CudaSpace
from tvmop.runtime.layout import Shape
from tvmop.runtime.op import SHORTCUTS, SMALL, Op
from tvmop.runtime.spaces import Array, Space

_Tensor, _from_numpy = torch.Tensor, torch.from_numpy
_dispatch_modes = torch._C._len_torch_dispatch_stack


def call(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], ufunc: Any = None) -> Any:
    """A call with a tensor among its arguments. If nothing is following those, it is one on NumPy's views of them.

    `ufunc`, if given, does what the op does with these arguments, and starts sooner.
    """
    if (
        is_dynamo_compiling()
        or forward_ad._current_level >= 0
        or _dispatch_modes()
        or is_transforming()
        or (kwargs and _has_arrays(kwargs))
    ):
        return call_in_full(op, args, kwargs)
    arrays, size = [], 1
    try:
        for x in args:
            if type(x) is _Tensor and not x.requires_grad:
                arrays.append(view := x.numpy())
                size *= view.size
            else:
                arrays.append(_NUMBERS[type(x)](x))
        if ufunc and size < SMALL:
            result = ufunc(*arrays)
            return _from_numpy(result) if type(result) is np.ndarray else as_tensors(result)
    except (KeyError, TypeError, ValueError, OverflowError, RuntimeError):
        return op.call_in_full(None, args, kwargs)  # it knows more cases, and words its errors better
    guest.value = True
    try:
        return as_tensors(op(*arrays, **kwargs))
    finally:
        guest.value = False


def call_in_full(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if is_dynamo_compiling():  # it must not trace code that handles raw addresses
        from tvmop.frameworks.torch_dynamo import in_graph

        return in_graph(op.token, args, kwargs)
    return op.call_in_full(None, args, kwargs)


_NUMBERS = {int: int, float: float}
SHORTCUTS.update(dict.fromkeys((torch.Tensor, torch.nn.Parameter), call))


def _has_arrays(kwargs: dict[str, Any]) -> bool:
    return any(hasattr(value, "shape") or name == "out" for name, value in kwargs.items())


def space_of(operands: Sequence[Any]) -> Space:
    gpus = [x.device.index for x in operands if isinstance(x, torch.Tensor) and x.is_cuda]
    return _CudaTensors(gpus[0]) if gpus else _CpuTensors()


def _values(tensor: Any) -> Any:
    if is_followed(tensor):
        raise ValueError("autograd tracks it, and would not see this call: detach it, or call the op with no out=")
    if tensor.layout != torch.strided or not (tensor.is_cpu or tensor.is_cuda):
        raise TypeError(f"only dense CPU and CUDA tensors are supported, not {tensor.layout} on {tensor.device}")
    if tensor.is_complex():
        raise TypeError(f"complex numbers are not supported (got {tensor.dtype})")
    return tensor.detach().resolve_neg()


class _Tensors(Space):
    def track(self, op: Any, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        return torch_autograd.call(op, operands, attrs) if any(map(is_followed, operands)) else None

    def random_key(self, seed: Any, from_integer: Callable[[Any], Any]) -> Any:
        return torch.randint(1 << 32, (2,)).to(torch.uint32).unbind() if seed is None else from_integer(seed)

    def overwritten(self, operand: Any) -> None:
        if isinstance(operand, torch.Tensor):
            torch.autograd.graph.increment_version(operand)


class _CpuTensors(_Tensors):
    def adopt(self, operand: Any) -> Array:
        if not isinstance(operand, torch.Tensor):
            return super().adopt(operand)
        tensor = _values(operand)
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.uint16).numpy().view(dtypes.to_numpy("bfloat16"))
        return tensor.numpy()

    def adopt_output(self, operand: Any) -> Array:
        return self.adopt(operand) if isinstance(operand, torch.Tensor) else super().adopt_output(operand)

    def export(self, array: Array) -> Any:
        if dtypes.name_of(array.dtype) == "bfloat16":
            return torch.from_numpy(array.view("uint16")).view(torch.bfloat16)
        return torch.from_numpy(array)


class _CudaTensors(_Tensors, CudaSpace):
    def owns(self, operand: Any) -> bool:
        return isinstance(operand, torch.Tensor) and operand.is_cuda and operand.device.index == self.ordinal

    def describe(self, operand: Any) -> dlpack.DeviceArray:
        return dlpack.describe(operand, torch.utils.dlpack.to_dlpack(_values(operand)))

    def allocate(self, shape: Shape, dtype: np.dtype, order: Sequence[int] | None) -> Any:
        options = {"dtype": getattr(torch, dtypes.name_of(dtype)), "device": torch.device("cuda", self.ordinal)}
        return torch.empty(shape, **options) if order is None else torch.empty_permuted(shape, order, **options)

    def stream(self) -> int:
        return torch.cuda.current_stream(self.ordinal).cuda_stream

    def copy(self, array: Array) -> Array:
        return self.describe(array.owner.clone())

    def clear(self, array: Array) -> None:
        array.owner.zero_()
