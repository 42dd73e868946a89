"""Routines that find positions: by sorting, by searching, and by order of writing.

Each gives integers. A gather by those gives the values, and so their gradients.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import greatest, index, least, new_axis
from tvmop.ir.scalars.value import Value, instruction, lift, where
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.routine import Native, Routine, SizeLimit
from tvmop.ir.tensors.statements import Builder
from tvmop.ir.tensors.tensor import Shape, Tensor

_GPU_LIMIT = SizeLimit("the length of an axis that is sorted", lambda shape: shape[0], 1 << 17)  # a thread has a row


def _each(builder: Builder, *shape: Value | Node) -> Iterator[list[Value]]:
    """Nested loops, whose body is recorded once."""
    with ExitStack() as loops:
        axes = list(map(new_axis, shape))
        for axis in axes:
            loops.enter_context(builder.block("for", axis))
        yield list(map(index, axes))


def _found(builder: Builder, axes: Sequence[Node], arrays: Sequence[Tensor], *operands: Tensor, **more: Any) -> Tensor:
    statements, batch = tuple(builder.blocks[0]), tensor.batch_of(operands)
    return Routine(arrays[0].name, tuple(axes), statements, tuple(arrays), 1, batch, **more).outputs[0]


def _positions(name: str, shape: Shape) -> Tensor:
    return Tensor(name, shape, "int64", frozenset())


def last_writers(shape: Shape, positions: Sequence[Tensor]) -> Tensor:
    """For each element of `shape`, the number of the last point at which `positions` name it, from 1; or 0."""
    builder, result = Builder(), _positions("writers", shape)
    for point in _each(builder, *shape):
        builder.write(result[point].node, 0)
    count = builder.variable(lift(0))
    for point in _each(builder, *positions[0].shape):
        count.value = count.value + 1
        builder.write(result[[own[point] for own in positions]].node, count.value)
    return _found(builder, (), [result], *positions)


def comes_before(a: Value, b: Value) -> Value:
    """In NumPy's order, which has NaN last."""
    return (a < b) | ((b != b) & (a == a))


def bisected(
    count: Value, step: Value, length: Value, element: Callable[[Value], Value], value: Value, side: str
) -> Value:
    """One step of a binary search: `count` elements are known to precede `value`, and `step` more may."""
    other = element(least(count + step, length) - 1)
    precedes = comes_before(other, value) if side == "left" else ~comes_before(value, other)
    return where(precedes & (count + step <= length), count + step, count)


def search(ordered: Tensor, values: Tensor, side: str) -> Tensor:
    """np.searchsorted, for tensors of one dtype."""
    builder, result, axes = Builder(), _positions("searchsorted", values.shape), list(map(new_axis, values.shape))
    (length,), count = ordered.sizes, builder.variable(lift(0))
    levels = instruction("bit_length", length)
    for (level,) in _each(builder, levels):
        step = instruction("shl", index(1), levels - 1 - level)
        count.value = bisected(index(count.value), step, length, ordered.__getitem__, values[axes], side)
    builder.write(result[axes].node, count.value)
    return _found(builder, axes, [result], ordered, values)


def sorting_order(keys: Tensor, count: Value, native: Native) -> Tensor:
    """The first `count` of a stable argsort of integers along the last axis, by Batcher's bitonic network.

    Which elements it compares does not depend on them, so rows go side by side in lanes.
    """
    builder, result = Builder(), _positions("argsort", (*keys.shape[:-1], count.node))
    axes = list(map(new_axis, keys.shape[:-1]))
    length = keys.sizes[-1]
    held, order = (
        Tensor("keys", keys.shape[-1:], keys.dtype, frozenset()),
        Tensor("order", keys.shape[-1:], "int32", frozenset()),
    )
    for (i,) in _each(builder, length):
        builder.write(held[i].node, keys[(*axes, i)])
        builder.write(order[i].node, i)
    for (level,) in _each(builder, instruction("bit_length", greatest(length - 1, 0))):
        for step, i in _each(builder, level + 1, length):
            partner = i ^ where(
                step == 0, instruction("shl", index(2), level) - 1, instruction("shl", index(1), level - step)
            )
            with builder.when((i < partner) & (partner < length)):
                _exchange(builder, held, order, i, partner)
    for (i,) in _each(builder, count):
        builder.write(result[(*axes, i)].node, builder.read(order[i].node))
    return _found(
        builder, axes, [result, held, order], keys, operands=(keys,), ranks=(1,), native=native, gpu_limit=_GPU_LIMIT
    )


def _exchange(builder: Builder, keys: Tensor, order: Tensor, low: Value, high: Value) -> None:
    (a, b), (i, j) = ([builder.read(own[place].node) for place in (low, high)] for own in (keys, order))
    swaps = (b < a) | ((a == b) & (j < i))
    for own, first, second in (keys, a, b), (order, i, j):
        builder.write(own[low].node, where(swaps, second, first))
        builder.write(own[high].node, where(swaps, first, second))
