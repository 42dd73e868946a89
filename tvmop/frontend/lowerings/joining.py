"""Joining, repeating, padding and gathering."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import sizes
from tvmop.frontend.arrays.elements import (
    Array,
    agreed,
    array,
    at,
    cast,
    common_dtype,
    is_symbolic,
    shape_of,
    sizes_of,
    tabulated,
)
from tvmop.frontend.lowerings.elementwise import looked_up
from tvmop.frontend.lowerings.shapes import along, diagonal, expand_dims, ravel, with_axis
from tvmop.frontend.lowerings.table import borrow, lowers
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.indices import greatest, index, least
from tvmop.ir.scalars.scopes import stands_for_arrays
from tvmop.ir.scalars.value import Value, lift, where
from tvmop.ir.tensors import conditions

borrow(__name__, "np.hstack np.vstack np.dstack np.column_stack np.diff")


def replaced[T](items: Sequence[T], axis: int, item: T) -> list[T]:
    return [*items[:axis], item, *items[axis + 1 :]]


@lowers("np.concatenate")
def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = [ravel(x) if axis is None else array(x) for x in arrays]
    if len({x.ndim for x in parts}) != 1:
        raise DefinitionError("it needs arrays that all have the same number of axes")
    axis, kept = normalize_axis_index(axis or 0, parts[0].ndim), dtype or common_dtype(parts)
    for given in (common_dtype([x]) for x in parts):
        if not np.can_cast(given, kept, casting):
            raise DefinitionError(f"it cannot cast {given} to {np.dtype(kept)} with casting={casting!r}")
    starts = list(map(sizes.settled, accumulate((sizes_of(x)[axis] for x in parts), initial=index(0))))
    shape = [
        starts[-1] if d == axis else agreed(column, f"the sizes of axis {d} must be equal to be joined")
        for d, column in enumerate(zip(*map(sizes_of, parts), strict=True))
    ]

    def chosen(point: Sequence[Value], first: int, end: int) -> Value:
        if end - first == 1:
            return cast(at(parts[first], replaced(point, axis, point[axis] - starts[first])), kept)
        middle = (first + end) // 2
        return where(point[axis] < starts[middle], chosen(point, first, middle), chosen(point, middle, end))

    found = tabulated("concatenate", shape, lambda *point: chosen(point, 0, len(parts)))
    return found if dtype is None else found.astype(dtype)


@lowers("np.stack")
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Array:
    return concatenate([expand_dims(array(x), axis) for x in arrays], axis, dtype=dtype)


@lowers("np.append")
def _append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


@lowers("np.r_")
def _in_rows(*parts: Any) -> Array:
    return concatenate([np.atleast_1d(own) for own in _of_one_dtype(parts)])


@lowers("np.c_")
def _in_columns(*parts: Any) -> Array:
    return concatenate([own if own.ndim > 1 else own.reshape(-1, 1) for own in _of_one_dtype(parts)], -1)


def _of_one_dtype(parts: Sequence[Any]) -> list[Array]:
    """Python's numbers adapt to the arrays."""
    if any(isinstance(part, slice | str) for part in parts):
        raise DefinitionError("it takes only arrays and numbers here: use np.arange and np.concatenate")
    dtype = np.result_type(*(part if type(part) in (int, float) else array(part).dtype for part in parts))
    return [array(part).astype(dtype).copy() for part in parts]


@lowers("np.block")
def _block(arrays: Any) -> Array:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if type(item) is list else 0

    def rank(item: Any) -> int:
        return max(map(rank, item)) if type(item) is list else int(np.ndim(item))

    def joined(item: Any) -> Array:
        if type(item) is list:
            return concatenate(list(map(joined, item)), -depth(item))
        return array(item)[(*[None] * (max(depth(arrays), rank(arrays)) - np.ndim(item)), ...)]

    return joined(arrays).copy()


def _moved(name: str, x: Array, shape: Sequence[Value], source: Callable[[int, Value], Value]) -> Array:
    """`source` has, for an axis and a position along it, the position that is read."""
    return tabulated(name, shape, lambda *point: at(x, [source(d, i) for d, i in enumerate(point)]))


@lowers("np.tile")
def _tile(A: Any, reps: Any) -> Array:
    counts = sizes.shape(reps)
    x = array(A)[(*[None] * (len(counts) - np.ndim(A)), ...)]
    counts, old = [*[index(1)] * (x.ndim - len(counts)), *counts], sizes_of(x)
    shape = [size * count for size, count in zip(old, counts, strict=True)]
    return _moved("tile", x, shape, lambda d, i: i if indices.is_one(counts[d].node) else i % old[d])


@lowers("np.repeat")
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Array:
    x, axis = with_axis(a, axis)
    old = sizes_of(x)
    if np.ndim(repeats) and is_symbolic(repeats):
        raise DefinitionError("the counts cannot come from data: index with np.searchsorted(np.cumsum(counts), ...)")
    if np.ndim(repeats) and len(repeats) != 1:
        agreed([old[axis], index(len(repeats))], "an axis and its counts must have one size")
        return x[along(axis, np.repeat(np.arange(len(repeats)), repeats))]
    count = sizes.size(sizes.listed(repeats)[0])
    return _moved("repeat", x, replaced(old, axis, old[axis] * count), lambda d, i: i // count if d == axis else i)


@lowers("np.roll")
def _roll(a: Any, shift: Any, axis: Any = None) -> Array:
    x = array(a)
    if axis is None:
        return _roll(ravel(x), shift, 0).reshape(sizes_of(x)).copy()
    shifts, axes, shape = sizes.listed(shift), normalize_axis_tuple(axis, x.ndim, allow_duplicate=True), sizes_of(x)
    totals = dict.fromkeys(axes, index(0))
    for d, amount in zip(
        axes * len(shifts) if len(axes) == 1 else axes, shifts * len(axes) if len(shifts) == 1 else shifts, strict=True
    ):
        totals[d] += sizes.integer(array(amount) if is_symbolic(amount) else amount)
    return _moved("roll", x, shape, lambda d, i: (i - totals[d]) % shape[d] if d in totals else i)


def _mirrored(i: Value, length: Value, widths: Sequence[Value], repeats_edge: int) -> Value:
    """A margin that is wider than the array goes back and forth."""
    period = greatest(2 * (length - 1 + repeats_edge), 1)
    near = where(i < 0, -i - repeats_edge, where(i < length, i, period - repeats_edge - i))
    far = least(i % period, period - repeats_edge - i % period)
    return where(indices.every(width < length + repeats_edge for width in widths), near, far)


_MARGINS: dict[str, Callable[[Value, Value, Sequence[Value]], Value]] = {
    "edge": lambda i, length, _: least(greatest(i, 0), length - 1),
    "wrap": lambda i, length, _: i % length,
    "reflect": partial(_mirrored, repeats_edge=0),
    "symmetric": partial(_mirrored, repeats_edge=1),
}


def _for_each_side(given: Any, rank: int) -> list[Any]:
    """A pair for each axis."""

    def boxed(item: Any) -> Any:
        """NumPy would look inside a symbolic value."""
        is_nested = isinstance(item, list | tuple) or np.ndim(item)
        return [boxed(part) for part in item] if is_nested else SimpleNamespace(item=item)

    return [[box.item for box in pair] for pair in np.broadcast_to(np.array(boxed(given)), (rank, 2))]


@lowers("np.pad")
def pad(array_: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    x = array(array_)
    if mode not in ("constant", *_MARGINS):
        raise DefinitionError(f"mode={mode!r} is not available: there are constant, {', '.join(_MARGINS)}")
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, x.ndim): own for axis, own in pad_width.items()}
        pad_width = [_for_each_side(by_axis.get(axis, 0), 1)[0] for axis in range(x.ndim)]
    old, widths = sizes_of(x), [sizes.shape(pair) for pair in _for_each_side(pad_width, x.ndim)]
    shape = [sizes.settled(size + before + after) for size, (before, after) in zip(old, widths, strict=True)]
    padded = [d for d in range(x.ndim) if not indices.same(shape[d].node, old[d].node)]
    if mode != "constant":
        for d in padded:
            conditions.require((old[d] > 0) | (shape[d] == 0), f"np.pad cannot extend the empty axis {d}")
        return _moved(
            "pad", x, shape, lambda d, i: _MARGINS[mode](i - widths[d][0], old[d], widths[d]) if d in padded else i
        )
    fills = [[cast(at(array(fill), ()), x.dtype) for fill in pair] for pair in _for_each_side(constant_values, x.ndim)]

    def element(*point: Value) -> Value:
        inner = [i - before for i, (before, _) in zip(point, widths, strict=True)]
        found = at(x, inner)
        if len({fill.node for pair in fills for fill in pair}) == 1:
            return where(indices.every(indices.inside(inner[d], old[d]) for d in padded), found, fills[0][0])
        for d in padded:
            found = where(inner[d] < 0, fills[d][0], where(inner[d] < old[d], found, fills[d][1]))
        return found

    return tabulated("pad", shape, element)


def _triangle(m: Any, k: Any, test: Callable[[Value, Value], Value]) -> Array:
    x, offset = array(m), sizes.in_advance(k)
    shape = sizes_of(x) * 2 if x.ndim == 1 else sizes_of(x)

    def element(*point: Value) -> Value:
        return where(test(point[-1], point[-2] + offset), at(x, point[-x.ndim :]), cast(lift(0), x.dtype))

    return tabulated("triangle", shape, element)


@lowers("np.tril")
def _tril(m: Any, k: Any = 0) -> Array:
    return _triangle(m, k, Value.__le__)


@lowers("np.triu")
def _triu(m: Any, k: Any = 0) -> Array:
    return _triangle(m, k, Value.__ge__)


@lowers("np.diag")
def _diag(v: Any, k: Any = 0) -> Array:
    x = array(v)
    if x.ndim not in (1, 2):
        raise DefinitionError("it takes an array of 1 or 2 axes")
    if x.ndim == 2:
        return diagonal(x, k)
    offset = sizes.in_advance(k)
    row, side = sizes.settled(greatest(-offset, 0)), sizes.settled(sizes_of(x)[0] + greatest(offset, -offset))
    return tabulated(
        "diag", [side, side], lambda i, j: where(j == i + offset, at(x, [i - row]), cast(lift(0), x.dtype))
    )


_MODES: dict[str, Callable[[Any, Any], Any]] = {
    "raise": lambda places, length: places,
    "wrap": lambda places, length: places % length,
    "clip": lambda places, length: np.clip(places, 0, length - 1),
}


@lowers("np.take", in_formulas=True)
def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Any:
    if stands_for_arrays.get():
        table = np.ravel(a) if axis is None else np.asarray(a)
        return looked_up(table, _MODES[mode](indices, len(table)))
    x, axis = with_axis(a, axis)
    return x[along(axis, _MODES[mode](array(indices)[None], shape_of(x)[axis]))][along(axis, 0)].copy()


def along_axis_key(x: Array, positions: Array, axis: int) -> tuple[Array, ...]:
    if positions.ndim != x.ndim:
        raise DefinitionError("the indices must have as many axes as the array")

    def counting(d: int) -> Array:
        shape = replaced([index(1)] * x.ndim, d, sizes_of(x)[d])
        return tabulated("arange", shape, lambda *point: Value(point[d].node))

    return tuple(positions if d == normalize_axis_index(axis, x.ndim) else counting(d) for d in range(x.ndim))


@lowers("np.take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    x, axis = with_axis(arr, axis)
    return x[along_axis_key(x, array(indices), axis)]
