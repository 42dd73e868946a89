"""Changing shapes. Each of these gives a view."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import indexing, sizes, views
from tvmop.frontend.arrays.elements import (
    Array,
    array,
    broadcast_shape,
    is_symbolic,
    require_stretching,
    sizes_of,
    stretched,
)
from tvmop.frontend.arrays.selections import Selection
from tvmop.frontend.lowerings.table import borrow, lowers
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.indices import greatest, index, least, nodes_of
from tvmop.ir.scalars.numbers import number
from tvmop.ir.scalars.polynomials import Algebra
from tvmop.ir.scalars.scopes import stands_for_arrays
from tvmop.ir.scalars.value import Value, elementwise, is_plain_array, lift, native, where
from tvmop.ir.tensors import conditions, tensor
from tvmop.ir.tensors.tensor import as_tensor

borrow(__name__, "np.atleast_1d np.atleast_2d np.atleast_3d np.fliplr np.flipud np.rot90 np.unstack")
Group = tuple[range, range]  # axes before and after a reshape, which hold as many elements


def _measured(a: Any) -> Any:
    return array(a) if is_plain_array(a) else a if tensor.is_tensor(a) else native(a)


@lowers("np.shape")
def _shape(a: Any) -> tuple[Any, ...]:
    return tuple(_measured(a).shape)


@lowers("np.ndim")
def _ndim(a: Any) -> int:
    return int(_measured(a).ndim)


@lowers("np.size")
def _size(a: Any, axis: int | None = None) -> Any:
    return math.prod(_shape(a)) if axis is None else _shape(a)[axis]


@lowers("np.transpose")
def transpose(a: Any, axes: Any = None) -> Array:
    x = array(a)
    order = range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.ndim:
        raise DefinitionError(f"the axes {axes} are not those of an array with {x.ndim}")
    return views.transposed(x, list(order))


@lowers("np.swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    order = list(range(rank := np.ndim(a)))
    first, second = normalize_axis_index(axis1, rank), normalize_axis_index(axis2, rank)
    order[first], order[second] = second, first
    return transpose(a, order)


@lowers("np.matrix_transpose np.linalg.matrix_transpose")
def _matrix_transpose(x: Any, /) -> Array:
    return swapaxes(x, -1, -2)


@lowers("np.moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    labels = np.broadcast_to(0, range(1, np.ndim(a) + 1))
    return transpose(a, [size - 1 for size in np.moveaxis(labels, source, destination).shape])


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The key that takes `part` of one axis."""
    return (*[slice(None)] * axis, part, ...)


@lowers("np.expand_dims")
def expand_dims(a: Any, axis: Any) -> Array:
    rank = np.ndim(a) + len(sizes.listed(axis))
    new = normalize_axis_tuple(axis, rank)
    return array(a)[(*(None if d in new else slice(None) for d in range(rank)), ...)]


@lowers("np.squeeze")
def squeeze(a: Any, axis: Any = None) -> Array:
    """Without `axis`, each call checks that no named size is 1, since NumPy's result would then have another rank."""
    x = array(a)
    units = [d for d, size in enumerate(as_tensor(x).shape) if conditions.stretches(size)]
    chosen = units if axis is None else normalize_axis_tuple(axis, x.ndim)
    for d, size in enumerate(sizes_of(x)):
        if d in chosen:
            conditions.require(size == 1, f"np.squeeze needs axis {d} to have size 1")
        elif axis is None:
            conditions.require(size != 1, f"np.squeeze would also remove axis {d}, which has size 1: give it `axis`")
    return x[(*(0 if d in chosen else slice(None) for d in range(x.ndim)), ...)]


@lowers("np.flip")
def flip(m: Any, axis: Any = None) -> Array:
    chosen = normalize_axis_tuple(range(np.ndim(m)) if axis is None else axis, np.ndim(m))
    return array(m)[(*(slice(None, None, -1 if d in chosen else None) for d in range(np.ndim(m))), ...)]


@lowers("np.reshape")
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    if order == "F":
        return transpose(reshape(transpose(a), sizes.listed(shape)[::-1], copy=copy))
    if order != "C":
        raise DefinitionError(f"order={order!r} depends on how an array lies in memory: use 'C' or 'F'")
    old, new = _shapes(sizes_of(x := array(a)), sizes.listed(shape))
    groups = _groups(old, new)

    def source(*point: Value) -> list[Value]:
        return _regrouped(point, new, old, [group[::-1] for group in groups])

    def inverse(*point: Value) -> tuple[bool, list[Value]]:
        return True, _regrouped(point, old, new, groups)

    merges = any(sum(not indices.is_one(old[d].node) for d in before) > 1 for before, _ in groups)
    found = views.view(views.Link(x, "reshape", new, source, inverse, is_shared=not merges or views.is_row_major(x)))
    return found.copy() if copy else found


def _shapes(old: Sequence[Value], given: Sequence[Any]) -> tuple[list[Value], list[Value]]:
    """The old and the new one, with its -1 worked out."""
    unknown = [d for d, size in enumerate(given) if not is_symbolic(size) and size < 0]
    if len(unknown) > 1:
        raise DefinitionError("only one size may be -1")
    new = [index(1) if d in unknown else sizes.size(size) for d, size in enumerate(given)]
    shown = ", ".join("-1" if d in unknown else indices.show(size.node) for d, size in enumerate(new))
    reason = f"an array of shape {indices.show_shape(nodes_of(old))} cannot be reshaped to ({shown})"
    for d in unknown:
        new[d] = _quotient(_as_divided(old, new, reason), new)
    old = _as_divided(old, new, reason)
    conditions.agreed(nodes_of(map(indices.product, (old, new))), reason)
    return old, new


def _as_divided(old: Sequence[Value], new: Sequence[Value], reason: str) -> list[Value]:
    """A size n that is split as (n // 2, 2) must be their product, and is written so. Then no index is divided."""
    runs = [indices.product(new[i:j]) for i, j in combinations(range(len(new) + 1), 2)]
    found = list(old)
    for part in (size.node for size in new if size.node.op == "floordiv"):
        whole, divisor = part.args
        product = index(part) * index(divisor)
        places = [d for d, size in enumerate(found) if indices.same(size.node, whole)]
        if places and any(Algebra().is_same(product.node, run.node) for run in runs):
            conditions.require((product == index(whole)) | (indices.product(old) == 0), reason)
            found[places[0]] = product
    return found


def _quotient(above: Sequence[Value], below: Sequence[Value]) -> Value:
    """Of their products. Equal factors cancel, so that (t, d) as (t, 4, -1) gets d // 4."""
    top, bottom = (Counter(indices.factors(indices.product(own).node)) for own in (above, below))
    dividend, divisor = (indices.product(own.elements()) for own in (top - bottom, bottom - top))
    exact = Algebra().exact_quotient(dividend.node, divisor.node)
    return sizes.settled(dividend // divisor if exact is None else index(exact))


def _groups(old: Sequence[Value], new: Sequence[Value]) -> list[Group]:
    """As many as can be told apart, so that few indices are divided."""

    def is_cut(i: int, j: int) -> bool:
        pairs = (old[:i], new[:j]), (old[i:], new[j:])
        return any(Algebra().is_same(*(indices.product(side).node for side in pair)) for pair in pairs)

    cuts = [(0, 0)]
    for i in range(len(old) + 1):
        cuts += [(i, j) for j in range(cuts[-1][1], len(new) + 1) if is_cut(i, j)]
    cuts.append((len(old), len(new)))
    return [(range(a[0], b[0]), range(a[1], b[1])) for a, b in pairwise(cuts)]


def _regrouped(
    point: Sequence[Value], here: Sequence[Value], there: Sequence[Value], groups: Sequence[Group]
) -> list[Value]:
    found = []
    for own, other in groups:
        flat = indices.flat_position([point[d] for d in own], [here[d] for d in own])
        found += indices.digits(flat, [there[d] for d in other])
    return found


@lowers("np.ravel")
def ravel(a: Any, order: str = "C") -> Array:
    """NumPy's copies unless the array is contiguous, even where a reshape would not."""
    if order != "C":
        return reshape(a, -1, order)
    found = reshape(a, -1)
    found._link = found._link._replace(is_shared=views.is_row_major(found._link.parent))
    return found


def with_axis(a: Any, axis: int | None) -> tuple[Array, int]:
    """For a function along one axis. As in NumPy, None stands for all the elements, and a scalar for one."""
    x = ravel(a) if axis is None or not np.ndim(a) else array(a)
    return x, normalize_axis_index(axis or 0, x.ndim)


@lowers("np.broadcast_to")
def broadcast_to(array_: Any, /, shape: Any) -> Array:
    x, lengths = array(array_), sizes.shape(shape)
    require_stretching(x, lengths)
    own = as_tensor(x)
    return views.view(
        views.Link(x, "broadcast_to", lengths, lambda *point: stretched(own, point), None, keeps_order=False)
    )


@lowers("np.broadcast_arrays", in_formulas=True)
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    if stands_for_arrays.get() or any(isinstance(x, Selection) for x in args):
        return tuple(elementwise(lambda *values: tuple(map(lift, values)))(*args))
    arrays = list(map(array, args))
    return tuple(broadcast_to(x, broadcast_shape(arrays)) for x in arrays)


@lowers("np.broadcast_shapes")
def _broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return tuple(number(index(size)) for size in conditions.broadcast(*(nodes_of(sizes.shape(own)) for own in args)))


@lowers("np.lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    x, widths = array(x), sizes.shape(window_shape)
    axes, shape = (
        range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True),
        sizes_of(x),
    )
    if len(axes) != len(widths):
        raise DefinitionError(f"it needs a width for each of {len(axes)} axes")
    for d, width in zip(axes, widths, strict=True):
        conditions.require(width <= shape[d], f"a sliding window cannot be longer than axis {d}")
        shape[d] = sizes.settled(shape[d] - width + 1)

    def source(*point: Value) -> list[Value]:
        return [sum((k for a, k in zip(axes, point[x.ndim :], strict=True) if a == d), point[d]) for d in range(x.ndim)]

    return views.view(views.Link(x, "sliding_window_view", [*shape, *widths], source, None, keeps_order=False))


@lowers("np.diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, *, is_writable: bool = False) -> Array:
    x, shift = moveaxis(a, (axis1, axis2), (-2, -1)), sizes.in_advance(offset)
    *rest, rows, columns = sizes_of(x)
    row, column = sizes.settled(greatest(-shift, 0)), sizes.settled(greatest(shift, 0))
    length = sizes.settled(greatest(least(rows - row, columns - column), 0))

    def source(*point: Value) -> list[Value]:
        return [*point[:-1], point[-1] + row, point[-1] + column]

    def inverse(*point: Value) -> tuple[Value, list[Value]]:
        return point[-1] == point[-2] + shift, [*point[:-2], point[-2] - row]

    link = views.Link(x, "diagonal", [*rest, length], source, inverse if is_writable else None, keeps_order=False)
    return views.view(link)


@lowers("np.array_split")
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x = array(ary)
    length = sizes_of(x)[axis := normalize_axis_index(axis, x.ndim)]
    if np.ndim(indices_or_sections):
        cuts = [None, *indices_or_sections, None]
        return [x[along(axis, slice(*pair))] for pair in pairwise(cuts)]
    count = _sections(indices_or_sections)
    starts = [length // count * k + least(length % count, k) for k in range(count)]
    return [
        _part(x, axis, start, length // count + where(k < length % count, index(1), index(0)))
        for k, start in enumerate(starts)
    ]


def _sections(count: Any) -> int:
    if is_symbolic(count) or count < 1:
        raise DefinitionError("the number of sections must be a positive literal; for a named one, use reshape")
    return int(count)


def _part(x: Array, axis: int, start: Value, length: Value) -> Array:
    spans = [sizes.span(slice(None), size) for size in sizes_of(x)]
    spans[axis] = sizes.Span(sizes.settled(start), index(1), sizes.settled(index(length)))
    return indexing.sliced(x, spans)


@lowers("np.split")
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if np.ndim(indices_or_sections):
        return _array_split(ary, indices_or_sections, axis)
    x, count = array(ary), _sections(indices_or_sections)
    length = sizes_of(x)[axis := normalize_axis_index(axis, x.ndim)]
    conditions.require(length % count == 0, f"np.split needs axis {axis} to divide into {count} equal parts")
    return [_part(x, axis, length // count * k, length // count) for k in range(count)]


@lowers("np.hsplit")
def _hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, min(1, np.ndim(ary) - 1))


@lowers("np.vsplit")
def _vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections)
