"""Sorting and searching. Ties keep their order, and NaN comes last."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tvmop.codegen.native import sorting
from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.frontend.arrays import known, sizes
from tvmop.frontend.arrays.elements import (
    Array,
    agreed,
    array,
    at,
    holding,
    is_symbolic,
    scalar,
    shape_of,
    sizes_of,
    tabulated,
)
from tvmop.frontend.lowerings import reductions
from tvmop.frontend.lowerings.creation import arange, as_array
from tvmop.frontend.lowerings.joining import replaced, take
from tvmop.frontend.lowerings.shapes import expand_dims, moveaxis, reshape, with_axis
from tvmop.frontend.lowerings.table import lowers
from tvmop.ir.scalars.indices import bounded, digits, greatest, index, least, product
from tvmop.ir.scalars.value import Value, elementwise, lift, where
from tvmop.ir.tensors import conditions, constants, ordering
from tvmop.ir.tensors.routine import Native
from tvmop.ir.tensors.tensor import as_tensor

_RADIX_SORT = Native(sorting.should_run, sorting.run, is_threaded=True)
_POSITIONS = lift(0)  # a model of their dtype


def _first_extreme(extreme: Any, a: Any, axis: int | None, keepdims: bool, *, skips_nan: bool = False) -> Array:
    x, d = with_axis(a, axis)
    best, length = extreme(x, d, keepdims=True), shape_of(x)[d]
    if skips_nan:
        best = reductions.requiring(best, best == best, "all the elements are NaN")
    wins = (x == best) if skips_nan else (x == best) | (x != x)
    found = np.min(np.where(wins, arange(length)[(..., *[None] * (x.ndim - 1 - d))], length - 1), d)
    return expand_dims(found, range(np.ndim(a)) if axis is None or not np.ndim(a) else d) if keepdims else found


@lowers("np.argmax")
def _argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _first_extreme(np.max, a, axis, keepdims)


@lowers("np.argmin")
def _argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _first_extreme(np.min, a, axis, keepdims)


@lowers("np.nanargmax")
def _nanargmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _first_extreme(np.nanmax, a, axis, keepdims, skips_nan=True)


@lowers("np.nanargmin")
def _nanargmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _first_extreme(np.nanmin, a, axis, keepdims, skips_nan=True)


@lowers("np.unravel_index")
def _unravel_index(indices: Any, shape: Any) -> tuple[Array, ...]:
    lengths = sizes.shape(shape)
    return elementwise(
        lambda flat: tuple(
            Value(digit.node) for digit in digits(bounded(flat, product(lengths), "the flat shape"), lengths)
        )
    )(array(indices))


def _key(value: Value, descending: bool) -> Value:
    """A signed integer that is in the same order."""
    kind = "int64" if dtypes.itemsize(value.node.dtype) == 8 or value.node.dtype == "uint32" else "int32"
    most = np.iinfo(kind).max
    if not value.is_float:
        key = lift(value, kind) ^ (np.iinfo(kind).min if value.node.dtype == "uint64" else 0)
        return ~key if descending else key
    size = lift(abs(Value(value.node)).view(kind))
    return where(value != value, most, where((value < 0) != descending, -size, size))


def _order(x: Array, axis: int, count: Value, descending: bool) -> Array:
    """The positions of the first `count` elements, as they would be sorted."""
    keys = moveaxis(elementwise(lambda value: _key(value, bool(descending)))(x), axis, -1)
    return moveaxis(holding(ordering.sorting_order(as_tensor(keys), count, _RADIX_SORT), _POSITIONS), -1, axis).copy()


@lowers("np.argsort")
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: bool = False) -> Array:
    x, d = with_axis(a, axis)
    return _order(x, d, sizes_of(x)[d], descending)


def _picked(x: Array, positions: Array, axis: int) -> Array:
    """np.take_along_axis, for positions that are known to be in range."""
    return tabulated("sorted", sizes_of(positions), lambda *point: at(x, replaced(point, axis, at(positions, point))))


@lowers("np.sort")
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None, descending: bool = False) -> Array:
    x, d = with_axis(a, axis)
    return _picked(x, argsort(x, d, descending=descending), d)


def _require_places(a: Any, kth: Any, axis: int | None) -> None:
    x, d = with_axis(a, axis)
    for place in map(sizes.in_advance, sizes.listed(kth)):
        conditions.require((place < sizes_of(x)[d]) & (place >= -sizes_of(x)[d]), "kth must be a position in the axis")


@lowers("np.partition")
def _partition(a: Any, kth: Any, axis: int | None = -1, *, descending: bool = False) -> Array:
    """NumPy leaves the order on each side open. Here it is sorted."""
    _require_places(a, kth, axis)
    return sort(a, axis, descending=descending)


@lowers("np.argpartition")
def _argpartition(a: Any, kth: Any, axis: int | None = -1, *, descending: bool = False) -> Array:
    _require_places(a, kth, axis)
    return argsort(a, axis, descending=descending)


@lowers("np.top_k")
def top_k(
    a: Any,
    k: Any,
    /,
    *,
    axis: int | None = -1,
    mode: str = "largest",
    sorted: bool = True,  # noqa: A002
) -> tuple[Array, Array]:
    if mode not in ("largest", "smallest"):
        raise DefinitionError(f"mode must be 'largest' or 'smallest', not {mode!r}")
    (x, d), count = with_axis(a, axis), sizes.size(k)
    conditions.require(count <= sizes_of(x)[d], "k must be at most the size of the axis")
    positions = _order(x, d, count, mode == "largest")
    return _picked(x, positions, d), positions


@lowers("np.quantile")
def _quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    def from_nearer_end(low: Array, high: Array, share: Array) -> Array:
        return np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))

    return _between_ranks(a, q, axis, keepdims, from_nearer_end)


def _between_ranks(a: Any, q: Any, axis: Any, keepdims: bool, interpolate: Callable[..., Array]) -> Array:
    x = array(a)
    chosen = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    rows = moveaxis(x if x.dtype.kind in "fV" else x.astype(float), chosen, range(len(chosen)))
    rows = sort(reshape(rows, (math.prod(shape_of(rows)[: len(chosen)]), *shape_of(rows)[len(chosen) :])), 0)
    last, fractions = shape_of(rows)[0] - 1, array(q).astype(float)
    place = (
        reductions.requiring(fractions, (fractions >= 0) & (fractions <= 1), "a quantile must be from 0 to 1") * last
    )
    below, count = np.floor(place).astype(int), sizes_of(rows)[0]

    def ranked(ranks: Array) -> Array:
        """NaN if there is nothing to rank, or there is a NaN."""

        def element(*point: Value) -> Value:
            own, largest = (
                at(rows, (rank, *point[ranks.ndim :])) for rank in (at(ranks, point[: ranks.ndim]), count - 1)
            )
            return where((count > 0) & (largest == largest), own, np.nan)

        return tabulated("ranked", [*sizes_of(ranks), *sizes_of(rows)[1:]], element)

    low, high = ranked(below), ranked(np.minimum(below + 1, last))
    share = (place - below)[(..., *[None] * (rows.ndim - 1))]
    share = share.astype(rows.dtype) if type(q) in (int, float) else share
    found = interpolate(low, high, share)
    return expand_dims(found, [fractions.ndim + d for d in chosen]) if keepdims else found


@lowers("np.percentile")
def _percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _quantile(a, (q if type(q) in (int, float) else array(q)) / 100, axis, keepdims=keepdims)


@lowers("np.searchsorted", in_formulas=True)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right") or np.ndim(a) != 1:
        raise DefinitionError("it takes a vector, and the side 'left' or 'right'")
    a = a if sorter is None else take(a, sorter)
    if any(map(is_symbolic, known.leaves(a))):
        ordered, values = array(a), array(v)
        dtype = dtypes.common(ordered.dtype.name, values.dtype.name)
        found = ordering.search(as_tensor(ordered.astype(dtype)), as_tensor(values.astype(dtype)), side)
        return holding(found, _POSITIONS)
    table = np.asarray(a)

    def search(value: Value) -> Value:
        count = index(0)
        for level in reversed(range(len(table).bit_length())):
            count = ordering.bisected(
                count,
                index(1 << level),
                index(len(table)),
                lambda i: constants.element(table, [i]),
                scalar(value),
                side,
            )
        return Value(count.node)

    return elementwise(search)(v)


@lowers("np.digitize", in_formulas=True)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if not is_symbolic(bins) and np.any(np.diff(bins) < 0):
        raise DefinitionError("the bins must rise")
    found = searchsorted(bins, x, "left" if right else "right")
    return reductions.requiring(found, np.all(np.diff(bins) >= 0), "the bins must rise") if is_symbolic(bins) else found


@lowers("np.interp", in_formulas=True)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    """In float64, as NumPy's."""
    if np.ndim(xp) != 1 or np.ndim(fp) != 1:
        raise DefinitionError("xp and fp must be vectors")
    are_known = not any(map(is_symbolic, known.leaves([xp, fp])))
    knots, heights = (np.asarray(own, float) if are_known else array(own).astype(float) for own in (xp, fp))
    count = agreed(map(index, (knots.shape[0], heights.shape[0])), "xp and fp must have one size")
    conditions.require(count > 0, "np.interp needs at least one point")

    def element(values: Any, i: Value) -> Value:
        return constants.element(values, [i]) if are_known else as_tensor(values)[least(greatest(i, 0), count - 1)]

    def interpolated(value: Value, after: Value, below: Any, above: Any) -> Value:
        (x0, x1), (y0, y1) = ([element(own, index(after) - 1), element(own, index(after))] for own in (knots, heights))
        inside = where(after < count, _on_line(value, x0, x1, y0, y1), where(value == x0, y0, above))
        return where((value != value) & (count > 1), value, where(after == 0, below, inside))

    places = as_array(x).astype(float).copy()
    ends = element(heights, index(0)) if left is None else left, element(heights, count - 1) if right is None else right
    return elementwise(interpolated)(places, searchsorted(knots, places, "right"), *ends)


def _on_line(x: Value, x0: Value, x1: Value, y0: Value, y1: Value) -> Value:
    """If an infinite height makes NaN from one end, the other end is tried."""
    slope = (y1 - y0) / (x1 - x0)
    forward, backward = slope * (x - x0) + y0, slope * (x - x1) + y1
    return where(forward == forward, forward, where((x == x0) | (y0 == y1), y0, backward))


@lowers("np.median")
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _between_ranks(a, 0.5, axis, keepdims, lambda low, high, share: np.where(share == 0, low, (low + high) / 2))


@lowers("np.isin")
def _isin(element: Any, test_elements: Any, *, invert: bool = False) -> Array:
    ordered, values = sort(test_elements, None), array(element)
    found = (searchsorted(ordered, values, "right") > searchsorted(ordered, values)) & (values == values)
    return ~found if invert else found
