"""The ways to call an op: forward, backward, along a tangent, and for its result's spec alone.

An executable's arrays are, in order:

    forward     arguments                                results
    backward    a gradient per graded result, arguments  a gradient per differentiable argument, results
    tangent     arguments, a tangent per differentiable  results, a tangent per graded result

Each mode lays out what it will return as positions among those, in nested tuples, and `_finish` fills that in.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tvmop.format import dtypes
from tvmop.format.interface import graded_outputs
from tvmop.runtime import draws, spaces
from tvmop.runtime.arguments import is_number, is_optional, kinds_of, layouts_of, one_each, pack, per_result, positions
from tvmop.runtime.call import Call
from tvmop.runtime.invocation import Invocation
from tvmop.runtime.kernels import OpKernels
from tvmop.runtime.positions import Positions
from tvmop.runtime.prepared import Preparation
from tvmop.runtime.spec import Spec


def forward(
    op: OpKernels, preparation: Preparation | None, args: Sequence[Any], /, *, out: Any = None, **kwargs: Any
) -> Any:
    interface = op.interface
    outs = one_each(interface, out, len(interface.variants[0].outputs), "out", "result")
    operands, attrs = draws.bind(op, args, kwargs, out=next((x for x in outs if x is not None), None))
    space = spaces.space_of((*operands, *outs))
    if out is None and (tracked := space.track(op, operands, interface.parameters.named(attrs))) is not None:
        return tracked
    if interface.is_elementwise and space.target == "cpu" and any(map(spaces.is_labelled, (*operands, *outs))):
        return _through_ufunc(op, attrs, operands, None if out is None else tuple(outs))
    call = Call(op, space, operands, attrs)
    targets = {k: call.adopt_output(x, "out", call.variant.outputs[k]) for k, x in enumerate(outs) if x is not None}
    call.broadcast_to(list(targets.values()))
    invocation = call.invocation(op, call.variant, "call")
    results = _want_results(call, invocation, len(operands))
    for k, target in targets.items():
        call.direct(invocation, len(operands) + k, target, "out", ("out", k))
    return _finish(call, invocation, results, preparation)


def _through_ufunc(op: OpKernels, attrs: tuple[Any, ...], operands: Sequence[Any], outs: tuple[Any, ...] | None) -> Any:
    """Masked arrays, pandas and the like know how to keep their labels across a ufunc."""
    interface = op.interface
    if any(type(out) is np.ndarray for out in outs or ()) and any(map(np.ma.isMaskedArray, operands)):
        raise TypeError(f"{interface.name}: out must be a masked array too, or the mask would be lost")
    if any(type(x) is Positions for x in operands):
        raise TypeError(f"{interface.name}: the parameters would lose their masks or labels; pass their plain values")
    plain = [x if spaces.is_labelled(x) or is_number(x) else np.asarray(x) for x in operands]
    ufunc = op.overloads(attrs).ufunc
    keywords: dict[str, Any] = {} if outs is None else {"out": outs}
    masks = [np.ma.getmask(x) for x in plain if np.ma.is_masked(x)]
    if masks and (interface.natural or interface.requirements):  # what is masked need not pass the checks
        keywords = {"out": outs, "where": ~reduce(np.logical_or, masks)}
    found = ufunc(*plain, **keywords)
    return (found,) if interface.returns_tuple and ufunc.nout == 1 else found


def backward(
    op: OpKernels,
    preparation: Preparation | None,
    with_value: bool,
    grad: Any,
    args: Sequence[Any],
    /,
    *,
    wrt: Any = None,
    out: Any = None,
    accumulate: bool = False,
    output: Any = None,
    **kwargs: Any,
) -> Any:
    interface, count = op.interface, op.parameters.positional
    outs, grads = one_each(interface, out, count, "out", "argument"), per_result(interface, grad, "grad")
    if accumulate and out is None:
        raise ValueError(f"{interface.name}: accumulate=True needs the arrays to add to, as out=")
    operands, attrs = draws.bind(op, args, kwargs, output=output, again=not with_value or output is not None)
    space, keywords = spaces.space_of((*operands, *grads, *outs)), interface.parameters.named(attrs)
    if out is None and (tracked := space.track_backward(op, grads, operands, keywords, wrt)) is not None:
        gradients = tuple(map(tracked.get, range(count)))
        return (space.track(op, operands, keywords), gradients) if with_value else gradients

    call, graded = Call(op, space, operands, attrs), graded_outputs(interface.variants)
    variant, moving = interface.gradient_variant(call.variant), _movable(call, wrt, outs)
    if variant is None:
        invocation, nothing = call.invocation(op, call.variant, "call"), (None,) * count
        results = (_want_results(call, invocation, len(operands)), nothing) if with_value else nothing
        return _finish(call, invocation, results, None)

    invocation = call.invocation(op.gradient, variant, "call", len(graded))._replace(accumulates=bool(accumulate))
    for position, k in enumerate(graded):
        is_zero = grads[k] is None and interface.returns_tuple
        call.give(invocation, position, None if is_zero else call.adopt(grads[k], "grad"), "grad", ("grad", k))
    first_gradient = len(graded) + len(operands)
    first_value = first_gradient + len(interface.differentiable)
    for k, saved in enumerate(() if output is None else per_result(interface, output, "output")):
        call.give(invocation, first_value + k, call.adopt(saved, "output"), "output", ("output", k))
        if with_value:  # which computes it again
            invocation.inputs.pop(first_value + k, None)
            call.is_repeatable = False
    places = {}
    for i in moving:
        position, dtype = first_gradient + interface.differentiable.index(i), dtypes.name_of(call.operands[i].dtype)
        places[i] = call.want(invocation, position, dtype, like=i)
        if i < count and outs[i] is not None:
            target = call.adopt_output(outs[i], f"out[{i}]", dtype)
            call.direct(invocation, position, target, f"out[{i}]", ("out", i), call.names[i])
    gradients = tuple(map(places.get, range(count)))
    results = (_want_results(call, invocation, first_value), gradients) if with_value else gradients
    if call.binding.options.get("sparse_grad"):
        from tvmop.runtime.tensor import sparse  # slow to import, and seldom needed

        return _filled(call, results, sparse.run(call, invocation, places))
    return _finish(call, invocation, results, preparation)


def _movable(call: Call, wrt: Any, outs: Sequence[Any]) -> list[int]:
    """The arguments whose gradients are to be computed."""
    interface = call.interface
    moving = interface.differentiable if interface.gradient_variant(call.variant) else ()
    floats = [i for i in moving if call.kinds[i] is float or call.kinds[i] in dtypes.FLOATS]
    for i, given in enumerate(outs):
        if given is not None and i not in floats:
            raise ValueError(f"{interface.name}: {call.names[i]} has no gradient, so out[{i}] must be None")
    return [i for i in positions(interface, wrt) if i in floats and i < len(outs)]


def tangent(
    op: OpKernels, preparation: Preparation | None, primals: Sequence[Any], tangents: Sequence[Any], /, **kwargs: Any
) -> Any:
    interface = op.interface
    operands, attrs = draws.bind(op, primals, kwargs)
    tangents = [*tangents, *[None] * len(operands)][: len(operands)]
    space = spaces.space_of((*operands, *tangents))
    if (tracked := space.track_tangent(op, operands, tangents, interface.parameters.named(attrs))) is not None:
        return tracked
    call, slopes = Call(op, space, operands, attrs), {}
    has_slopes, result_dtypes = interface.gradient_variant(call.variant) is not None, call.variant.outputs
    invocation = call.invocation(op, call.variant, "tangent" if has_slopes else "call")
    first_value = invocation.executable.input_count
    if has_slopes:
        for position, i in enumerate(interface.differentiable, len(operands)):
            role = f"the tangent of {call.names[i]}"
            direction = None if tangents[i] is None else call.adopt(tangents[i], role)
            call.give(invocation, position, direction, role, ("tangent", i), like=i)
        for position, k in enumerate(graded_outputs(interface.variants), first_value + len(result_dtypes)):
            if result_dtypes[k] in dtypes.FLOATS:
                slopes[k] = call.want(invocation, position, result_dtypes[k])
    values = _want_results(call, invocation, first_value)
    results = values, pack(interface, list(map(slopes.get, range(len(result_dtypes)))))
    return _finish(call, invocation, results, preparation)


def infer(op: OpKernels, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operands, attrs = draws.bind(op, args, kwargs, output=draws.ANY_SEED)
    for name, operand in zip(op.interface.parameters.arguments, operands, strict=True):
        if operand is None and not is_optional(op.interface, name):
            raise TypeError(f"{op.interface.name}: {name} must be an array or a Spec, not None")
    kinds, binding = kinds_of(op.interface, operands), op.bind(attrs, layouts_of(operands))
    variant = op.overloads(binding.static).select(kinds)
    if op.interface.is_elementwise:  # the shapes are known without compiling
        return pack(op.interface, [Spec(binding.batch, dtype) for dtype in variant.outputs])
    executable = op.kernel(variant, "call", op.targets[0])
    specs = [
        Spec(executable.placed(binding, position).shape, dtype) if executable.uses(position) else None
        for position, dtype in enumerate(variant.outputs, len(operands))
    ]
    return pack(op.interface, specs)


def _want_results(call: Call, invocation: Invocation, first: int) -> Any:
    dtypes_at = enumerate(call.variant.outputs, first)
    return pack(call.interface, [call.want(invocation, position, dtype) for position, dtype in dtypes_at])


def _finish(call: Call, invocation: Invocation, results: Any, preparation: Preparation | None) -> Any:
    if invocation.outputs and (specialiser := invocation.executable.specialiser):
        invocation = invocation._replace(executable=specialiser(invocation) or invocation.executable)
    found = call.run(invocation)
    if preparation and call.is_repeatable and found:
        preparation.complete(call, invocation, results)
    return _filled(call, results, found)


def _filled(call: Call, results: Any, found: dict[int, Any]) -> Any:
    if type(results) is tuple:
        return tuple([_filled(call, part, found) for part in results])
    return None if results is None else call.export(found[results])
