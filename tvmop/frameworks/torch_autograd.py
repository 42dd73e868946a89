"""Ops under PyTorch's autograd, torch.func and torch.compile.

A custom op alone would give torch.func a zero tangent in silence. So derivatives belong to an autograd.Function, and
the custom op is only what a compiler records in its place.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from tvmop import dtypes
from tvmop.frameworks.application import ARRAY, Application, is_float
from tvmop.runtime.op import Op

_recorded: dict[str, Application] = {}
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


def is_followed(operand: Any) -> bool:
    """Whether PyTorch needs to see what is done with it."""
    if not isinstance(operand, torch.Tensor):
        return False
    is_tracked = (operand.requires_grad and torch.is_grad_enabled()) or _is_wrapped(operand)
    return is_tracked or _is_symbolic(operand) or forward_ad.unpack_dual(operand).tangent is not None


def _is_symbolic(tensor: Any) -> bool:
    return (
        type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or tensor.is_meta
        or bool(torch._C._len_torch_dispatch_stack())
    )


def call(op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    operands = [torch.tensor(x) if isinstance(x, np.ndarray | list | tuple) else x for x in operands]
    application, tensors = Application.of(op, "call", operands, attrs, torch.Tensor)
    return application.packed(_Apply.apply(application, *tensors), operands)


def recorded(application: Application) -> str:
    """The name under which `torch.ops.tvmop.apply` runs it."""
    name = f"{application!r}:{application.op.token}:{application.text}:{application.attrs}:{application.wrt}"
    _recorded[name] = application
    return name


def _run(application: Application, tensors: Sequence[Any]) -> list[Any]:
    with torch.no_grad():
        found = application.run([x.detach() for x in tensors])
    return [x if isinstance(x, torch.Tensor) else _sparse(x) for x in found]


def _sparse(rows: Any) -> Any:
    return torch.sparse_coo_tensor(rows.rows[None], rows.values, rows.shape, is_coalesced=True, check_invariants=False)


@torch.library.custom_op("tvmop::apply", mutates_args=())
def apply(name: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    with torch.utils._python_dispatch._disable_current_modes():
        return [x.to_dense().contiguous() for x in _run(_recorded[name], tensors)]


@apply.register_fake
def _shapes(name: str, tensors: list[Any]) -> list[Any]:
    """An elementwise op's shapes stay symbolic. Another is compiled for each shape."""
    application, model = _recorded[name], max(tensors, key=lambda x: not x.is_cpu)
    if application.op.interface.forms or not application.op.interface.auto_broadcast:
        specs = [(spec.shape, spec.dtype) for spec in application.specs(tensors)]
    else:
        operands, _ = application.split(tensors)
        shape = torch.broadcast_shapes(*(getattr(x, "shape", ()) for x in operands))
        shapes = [operands[i].shape for i in application.wrt] or [shape] * len(
            application.op.interface.variants[0].outputs
        )
        specs = [
            (own, spec.dtype)
            for own, spec in zip(shapes, application.specs([x.new_empty(()) for x in tensors]), strict=False)
        ]
    return [model.new_empty(shape, dtype=getattr(torch, dtypes.name_of(dtype))) for shape, dtype in specs]


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(application: Application, *tensors: Any) -> tuple[Any, ...]:
        if any(map(_is_symbolic, tensors)):
            return tuple(apply(recorded(application), list(tensors)))
        return tuple(_run(application, tensors))

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.application, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        context.mark_non_differentiable(*(y for y in output if not is_float(y)))
        context.floats = list(map(is_float, output))

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        return None, *_gradients(context.application, context.saved_tensors, context.needs_input_grad[1:], grads)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> Any:
        own, tensors = context.application, [forward_ad.unpack_dual(x).primal for x in context.saved_tensors]
        _require_call(own)
        moving = own.op.interface.differentiable
        given = [
            t if slot is ARRAY and i in moving and is_float(x) else None
            for i, (slot, x, t) in enumerate(zip(own.template, own.filled(tensors), own.filled(tangents), strict=True))
        ]
        derived, arrays = Application.of(own.op, "jvp", [*own.filled(tensors), *given], own.attrs, torch.Tensor)
        interface = own.op.interface
        again = torch._C._are_functorch_transforms_active() or any(x.requires_grad for x in arrays)
        plain = not again or interface.forms or len(context.floats) > 1 or all(t is None for t in given)
        with forward_ad._set_fwd_grad_enabled(True):  # PyTorch turns it off here, and an outer jvp would get zeros
            found = iter(_Apply.apply(derived, *arrays) if plain else derived.through_gradient_op(arrays))
        return tuple(next(found) if has_tangent else None for has_tangent in context.floats)

    @staticmethod
    def vmap(_: Any, axes: Any, application: Application, *tensors: Any) -> Any:
        results = application.mapped(tensors, axes[1:], torch, _Apply.apply)
        return tuple(results), (0,) * len(results)


def _require_call(application: Application) -> None:
    if application.role != "call":
        raise NotImplementedError(
            f"{application.op.interface.name}: this derivative cannot be differentiated again; take the inner one in "
            "reverse mode, with create_graph=True"
        )


def _gradients(own: Application, tensors: Sequence[Any], needed: Sequence[bool], grads: Sequence[Any]) -> list[Any]:
    _require_call(own)
    places = [i for i, slot in enumerate(own.template) if slot is ARRAY]
    wrt = [i for i, wanted in zip(places, needed, strict=True) if wanted and i in own.op.interface.differentiable]
    operands = own.filled(tensors)
    upstream = own.packed(grads, operands) if own.op.interface.returns_tuple else grads
    derived, arrays = Application.of(own.op, "vjp", [*upstream, *operands], own.attrs, torch.Tensor, wrt)
    if not wrt:
        return [None] * len(places)
    if torch.is_grad_enabled():  # the gradient may be differentiated in turn
        found = derived.through_gradient_op(arrays)
    else:
        found = _Apply.apply(derived, *arrays) if any(map(is_followed, arrays)) else _run(derived, arrays)
    return list(map(dict(zip(wrt, found, strict=True)).get, places))


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.name, tensors = inputs
    ctx.save_for_backward(*tensors)


apply.register_autograd(
    lambda context, grads: (
        None, _gradients(_recorded[context.name], context.saved_tensors, context.needs_input_grad[1], grads)
    ),
    setup_context=_remember,
)  # fmt: skip
