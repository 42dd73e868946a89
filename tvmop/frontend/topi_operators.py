"""The operators that topi gets wrong, or cannot build on named sizes. Each function is given the original first."""

import operator
from collections.abc import Callable
from itertools import chain, repeat
from math import prod
from typing import Any

import numpy as np
from tvm import topi

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import elements
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.requirements import required
from tvmop.ir.scalars.value import Value, lift, native, promote, where
from tvmop.ir.scalars.vocabulary import builtin
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.routine import scatter_add

_Original = Callable[..., Any]


def _with_scalars_as_tensors(original: _Original, a: Any, b: Any) -> Any:
    """It would fold x * 0.0 to 0, and round a Python float to float32 beside integers."""
    if tensor.is_tensor(a) == tensor.is_tensor(b):
        return original(a, b)
    whole, scalar = (a, b) if tensor.is_tensor(a) else (b, a)
    model = tensor.model_of(whole)
    converted = Value(promote(model, native(scalar))[1].node, half=model.half)
    scalar = tensor.wrapped([tensor.as_tensor(converted)], False, [converted])
    return original(a, scalar) if whole is a else original(scalar, b)


def _counting_booleans(original: _Original, x: Any, *options: Any) -> Any:
    return original(x.astype("int64") if x.dtype == bool else x, *options)


def _exactly(name: str) -> Callable[..., Any]:
    """Its approximations take floats apart, and so have no derivative."""
    return lambda _, x, *labels: builtin(name)(x)


def _on_literal_sizes(original: _Original, x: Any, *options: Any) -> Any:
    """It takes a named size for -1."""
    if not all(isinstance(size, int) for size in x.shape):
        raise DefinitionError("topi.nn.space_to_batch_nd needs numbers as sizes in the signature")
    return original(x, *options)


def _batch_to_space(_: _Original, x: Any, block: Any, before: Any, after: Any) -> Any:
    """It reads freed memory, and can end the process."""
    count, batch = len(block), x.shape[0] // prod(block)
    sides = [x.shape[1 + d] * block[d] - before[d] - after[d] for d in range(count)]

    def element(item: Value, *at: Value) -> Value:
        places, offset = [at[d] + before[d] for d in range(count)], indices.index(0)
        for place, size in zip(places, block, strict=True):
            offset = offset * size + place % size
        found = x[(offset * batch + item, *map(operator.floordiv, places, block), *at[count:])]
        divides = indices.index(x.shape[0]) % prod(block) == 0
        return required(found, divides, ValueError, "the batch must be a multiple of the block's size")

    return tensor.wrapped([tensor.compute((batch, *sides, *x.shape[1 + count :]), element, "batch_to_space")], False)


def _sparse_to_dense(_: _Original, positions: Any, shape: Any, values: Any, default: Any) -> Any:
    """It loops over the positions in C++, which with a named size is not at all."""

    def position(*i: Value) -> Any:
        return tuple(positions[(*i, d)] for d in range(len(shape))) if positions.ndim == 2 else positions[i]

    def scattered(element: Callable[..., Any]) -> tensor.Tensor:
        return tensor.as_tensor(scatter_add(list(shape), tensor.compute(positions.shape[:1], element), position))

    totals, hits = scattered(lambda *i: values[i[: values.ndim]]), scattered(lambda *_: np.int32(1))

    def element(*at: Value) -> Value:
        chosen = where(hits[at] > 0, totals[at], lift(default, totals.dtype))
        return required(chosen, hits[at] < 2, ValueError, "sparse_to_dense was given one position twice")

    return tensor.wrapped([tensor.compute(totals.shape, element, "sparse_to_dense")], False)


def _slice_scatter(_: _Original, input_tensor: Any, src: Any, start: Any, end: Any, step: Any, axis: int) -> list[Any]:
    axis, size = axis % input_tensor.ndim, input_tensor.shape[axis]
    first, last = (where(indices.index(n) < 0, indices.index(n) + size, n) for n in (start, end))

    def element(*at: Value) -> Value:
        offset = at[axis] - indices.greatest(first, 0)
        is_written = (offset >= 0) & (at[axis] < last) & (offset % step == 0)
        has_source = offset // step < src.shape[axis]
        written = where(has_source, src[(*at[:axis], offset // step, *at[axis + 1 :])], 0)
        return where(is_written, required(written, has_source, ValueError, "src is too short"), input_tensor[at])

    return [tensor.wrapped([tensor.compute(input_tensor.shape, element, "slice_scatter")], False)]


def _strided_slice(
    original: _Original,
    a: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    axes: Any = None,
    slice_mode: str = "end",
    **more: Any,
) -> Any:
    """On a named size it neither counts a negative bound from the end, nor stops at the end."""
    theirs = original(a, begin, end, strides, axes, slice_mode, **more)
    if (
        all(isinstance(size, int) for size in a.shape)
        or slice_mode != "end"
        or any(map(tensor.is_tensor, (begin, end, strides)))
    ):
        return theirs
    key = [slice(None)] * a.ndim
    for axis, *bounds in zip(
        axes or range(a.ndim), *(chain(own or (), repeat(None)) for own in (begin, end, strides)), strict=False
    ):
        key[axis] = slice(*bounds)
    part = a[tuple(key)]
    return elements.tabulated(theirs.op.name, part.shape, lambda *point: elements.at(part, point))


def _prelu(_: _Original, x: Any, slope: Any, axis: int = 1) -> Any:
    return where(x > 0, x, x * topi.expand_dims(slope, 1, x.ndim - 1 - axis % x.ndim))


def _batch_matmul(original: _Original, tensor_a: Any, tensor_b: Any, *options: Any, **named: Any) -> Any:
    """For a named batch it would make up a size of its own."""
    if not options and named.get("oshape") is None:
        (batch,) = tensor.broadcast(*(tensor.as_tensor(x).shape[:1] for x in (tensor_a, tensor_b)))
        rows = tensor_a.shape[2 if named.get("transpose_a") else 1]
        named["oshape"] = indices.index(batch), rows, tensor_b.shape[1 if named.get("transpose_b", True) else 2]
    return original(tensor_a, tensor_b, *options, **named)


_BROADCASTING = (
    "add subtract multiply divide floor_divide mod floor_mod maximum minimum log_add_exp atan2 "
    "greater less equal not_equal greater_equal less_equal"
).split()
REPLACEMENTS: dict[Any, dict[str, Any]] = {
    topi: {"slice_scatter": _slice_scatter, "strided_slice": _strided_slice},
    topi.nn: {"prelu": _prelu, "batch_matmul": _batch_matmul},
    topi.cpp.nn: {"space_to_batch_nd": _on_literal_sizes, "batch_to_space_nd": _batch_to_space},
    topi.cpp: {
        **{f"fast_{name}": _exactly(name) for name in ("exp", "tanh", "erf")},
        "sparse_to_dense": _sparse_to_dense,
        "sum": _counting_booleans,
        "prod": _counting_booleans,
    },
}
REPLACEMENTS[topi.cpp] |= dict.fromkeys(_BROADCASTING, _with_scalars_as_tensors)
