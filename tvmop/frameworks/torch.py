"""PyTorch's tensors, on the CPU and on CUDA, and its autograd."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from tvmop import dtypes
from tvmop.interface import graded_outputs
from tvmop.runtime.cuda import dlpack
from tvmop.runtime.cuda.space import CudaSpace
from tvmop.runtime.layout import Shape
from tvmop.runtime.spaces import Array, Space


def space_of(operands: Sequence[Any]) -> Space:
    gpus = [x.device.index for x in operands if isinstance(x, torch.Tensor) and x.is_cuda]
    return _CudaTensors(gpus[0]) if gpus else _CpuTensors()


def _is_tracked(operand: Any) -> bool:
    if not isinstance(operand, torch.Tensor):
        return False
    return (operand.requires_grad and torch.is_grad_enabled()) or forward_ad.unpack_dual(operand).tangent is not None


def _values(tensor: Any) -> Any:
    if _is_tracked(tensor):
        raise ValueError("autograd tracks it, and would not see this call: detach it, or call the op with no out=")
    if tensor.layout != torch.strided or not (tensor.is_cpu or tensor.is_cuda):
        raise TypeError(f"only dense CPU and CUDA tensors are supported, not {tensor.layout} on {tensor.device}")
    if tensor.is_complex():
        raise TypeError(f"complex numbers are not supported (got {tensor.dtype})")
    return tensor.detach().resolve_neg()


class _Tensors(Space):
    def track(self, op: Any, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        if torch.compiler.is_compiling():  # it must not trace code that handles raw addresses
            return torch.compiler.disable(op.__call__)(*operands, **attrs)
        return _Tracked.apply(op, attrs, *operands) if any(map(_is_tracked, operands)) else None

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


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, op: Any, attrs: dict[str, Any], *operands: Any) -> Any:
        tensors = [x if isinstance(x, torch.Tensor) else None for x in operands]
        context.op, context.attrs = op, attrs
        context.others = [x if tensor is None else None for x, tensor in zip(operands, tensors, strict=True)]
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        return op(*map(_detached, operands), **attrs)

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        op, operands = context.op, _restore(context)
        wrt = [i for i, needed in enumerate(context.needs_input_grad[2:]) if needed]
        if not torch.is_grad_enabled():
            grad = grads if op.interface.returns_tuple else grads[0]
            return None, None, *op.vjp(grad, *map(_detached, operands), wrt=wrt, **context.attrs)
        # The gradient will be differentiated in turn, so autograd must see the gradient op and the sums.
        graded = [grads[k] for k in graded_outputs(op.interface.variants)]
        terms = dict(zip(op.interface.differentiable, op.gradient(*graded, *operands, **context.attrs), strict=True))
        sums = (terms[i].sum_to_size(x.shape) if i in wrt and i in terms else None for i, x in enumerate(operands))
        return None, None, *sums

    @staticmethod
    def jvp(context: Any, _: Any, __: Any, *tangents: Any) -> Any:
        return context.op.jvp(list(map(_detached, _restore(context))), tangents, **context.attrs)[1]


def _restore(context: Any) -> list[Any]:
    return [x if saved is None else saved for x, saved in zip(context.others, context.saved_tensors, strict=True)]


def _detached(operand: Any) -> Any:
    return operand.detach() if isinstance(operand, torch.Tensor) else operand
