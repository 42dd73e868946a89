"""x[key], with NumPy's rules."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.format.shapes import OUT_OF_RANGE
from tvmop.frontend.arrays import sizes, views
from tvmop.frontend.arrays.elements import (
    Array,
    agreed,
    array,
    broadcast_shape,
    is_symbolic,
    looked_through,
    sizes_of,
    stretched_at,
    tabulated,
)
from tvmop.frontend.arrays.selections import Positions, Selection
from tvmop.frontend.arrays.sizes import Span
from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.indices import index
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.scalars.value import Value, is_plain_array, native, where
from tvmop.ir.tensors import conditions, tensor
from tvmop.ir.tensors.program import is_known_in_advance
from tvmop.ir.tensors.tensor import as_tensor, model_of

_ALL = slice(None)
_ONE_MASK = "a symbolic mask, or a slice with bounds from data, can be used only beside slices: use np.where"


class Gather(NamedTuple):
    """The elements of `source` at `positions`, which are arrays that index its first axes."""

    source: Array
    positions: list[Array]
    place: int  # where the positions' axes stand in the result

    @property
    def shape(self) -> list[Value]:
        outer, rest = broadcast_shape(self.positions), sizes_of(self.source)[len(self.positions) :]
        return [*rest[: self.place], *outer, *rest[self.place :]]

    def chosen(self, outer: Sequence[Value]) -> list[Value]:
        """The indices at one point of the positions' shape."""
        pairs = zip(self.positions, sizes_of(self.source), strict=False)
        return [wrapped_around(stretched_at(own, outer), size) for own, size in pairs]

    def origin(self, *point: Value) -> list[Value]:
        """Where an element of the result is in the source."""
        end = self.place + max(own.ndim for own in self.positions)
        return [*self.chosen(point[self.place : end]), *point[: self.place], *point[end:]]


class Masked(NamedTuple):
    """The elements of `source` where `mask` holds. That has the shape of the axes from `place` on."""

    source: Array
    mask: Array
    place: int


def getitem(x: Array, key: Any) -> Any:
    parts = _parts(key)
    if len(parts) == x.ndim and all(map(is_integer, parts)) and not any(map(_is_truth_value, parts)):
        return element(x, parts)
    match resolved(x, key):
        case Masked(source, mask, place):
            return Selection(source.copy(), mask, place)
        case Gather() as gather:
            own = as_tensor(gather.source)

            def gathered(*point: Value) -> Value:
                return Value(own[gather.origin(*point)].node, half=model_of(x).half)

            views.mark_reordered(found := tabulated("gather", gather.shape, gathered, is_bounded=False))
            return found
        case found:
            return found


def element(x: Array, positions: Sequence[Any]) -> Value:
    """As in `te`, its indices are checked only if it is used, and one from a loop or from data may not be negative."""
    own = as_tensor(x)
    given = (index(p) if is_symbolic(p) else sizes.integer(p) for p in positions)
    places = [
        wrapped_around(p, size) if is_known_in_advance(p.node) else p for p, size in zip(given, own.sizes, strict=True)
    ]
    load = own[places].node
    if all(is_known_in_advance(p) and prover.is_inside(p, n, ()) for p, n in zip(load.args, own.shape, strict=True)):
        load = looked_through(load)
    return Value(load, half=model_of(x).half)


def wrapped_around(position: Value, size: Value) -> Value:
    """A negative index counts from the end. One that is too negative stays as it is, for the error to show."""
    place = index(position)
    if prover.holds((place >= 0).node):
        return place
    if prover.holds((place < 0).node):
        return index(simplified([(place + size).node])[0])
    return where((place < 0) & (place >= -size), place + size, place)


def is_per_element(key: Any) -> bool:
    """Whether it uses the index of a te.compute or the state of a loop, and so can only lead to one element."""
    bounds = (b for part in _parts(key) for b in ((part.start, part.stop) if isinstance(part, slice) else (part,)))
    values = [native(bound) for bound in bounds if is_symbolic(bound) and is_integer(bound)]
    return bool(graph.find((value.node for value in values), "unbound", "axis", "result", "input"))


def _parts(key: Any) -> list[Any]:
    parts = list(key) if isinstance(key, tuple) else [key]
    for i, part in enumerate(parts):
        if isinstance(part, Positions) and part.stands_for_mask(parts[i:]):
            return [*parts[:i], part.mask, *parts[i + part.mask.ndim :]]
    return parts


def is_integer(part: Any) -> bool:
    if part is None or part is ... or isinstance(part, slice | Selection) or is_plain_array(part):
        return False
    return not (tensor.is_tensor(part) and part.ndim)


def _is_truth_value(part: Any) -> bool:
    return is_integer(part) and (type(part) is bool or getattr(native(part), "dtype", None) == np.dtype(bool))


def resolved(x: Array, key: Any) -> Array | Gather | Masked:
    """The elements that a key stands for. Without arrays in it, that is a view."""
    if is_per_element(key):
        raise DefinitionError(
            "with the index of a te.compute or of a loop, an array gives only single elements, and takes no "
            "assignment: write x[i, j], and slice x beforehand"
        )
    if _is_truth_value(key):
        return resolved(x[None], array(key)[None] if is_symbolic(key) else [bool(key)])
    parts = list(map(_standard, _parts(key)))
    is_advanced = [not (part is None or part is ... or isinstance(part, slice)) for part in parts]
    first = is_advanced.index(True) if any(is_advanced) else 0
    are_adjacent = all(is_advanced[first : first + sum(is_advanced)])
    basic, arrays, masks = list[Span | Value | None](), dict[int, Array](), list[tuple[int, Array]]()
    lengths = iter(sizes_of(x))
    for part in _without_ellipsis(parts, x.ndim):
        place = sum(own is None or isinstance(own, Span) for own in basic)
        if part is None:
            basic.append(None)
        elif _is_array(part):
            own_lengths = [next(lengths) for _ in range(_width(part))]
            basic += [sizes.span(_ALL, length) for length in own_lengths]
            if part.dtype != bool:
                arrays[place] = part
                continue
            for pair in zip(sizes_of(array(part)), own_lengths, strict=True):
                agreed(pair, "a mask and the axis that it indexes must have one size")
            if isinstance(part, np.ndarray):
                arrays |= enumerate(map(array, np.nonzero(part)), place)
            else:
                masks.append((place, array(part).copy()))
        elif not isinstance(part, slice):
            basic.append(_in_range(part, next(lengths), x))
        elif not _has_data(part):
            basic.append(sizes.span(part, next(lengths)))
        elif (window := _window(part, length := next(lengths), x)) is not None:
            basic.append(window)
        else:
            basic.append(sizes.span(_ALL, length))
            masks.append((place, _range_mask(part, length)))
    found = sliced(x, basic)
    if masks:
        if arrays or len(masks) > 1 or not are_adjacent:
            raise DefinitionError(_ONE_MASK)
        return Masked(found, masks[0][1], masks[0][0])
    if not arrays:
        return found
    order = [*arrays, *(axis for axis in range(found.ndim) if axis not in arrays)]
    return Gather(views.transposed(found, order), list(arrays.values()), min(arrays) if are_adjacent else 0)


def _standard(part: Any) -> Any:
    """As None, an ellipsis, a slice, an integer or a symbolic array. A mask that is known stays NumPy's."""
    if part is None or part is ... or isinstance(part, slice):
        return part
    if is_integer(part):
        if _is_truth_value(part):
            raise DefinitionError("a single truth value can index an array only by itself")
        return sizes.integer(part)
    if not is_symbolic(part) and not (isinstance(part, list | tuple) and any(map(is_symbolic, part))):
        part = np.asarray(part) if np.size(part) else np.asarray(part, np.int64)
        if part.dtype == bool:
            return part
    found = array(part)
    if found.dtype.name not in (*dtypes.INTEGERS, "bool"):
        raise DefinitionError(f"an array of indices must hold integers or booleans, not {found.dtype}: use astype(int)")
    return found


def _is_array(part: Any) -> bool:
    return tensor.is_tensor(part) or isinstance(part, np.ndarray)


def _width(part: Any) -> int:
    """How many axes it indexes."""
    if part is None or part is ...:
        return 0
    return part.ndim if _is_array(part) and part.dtype == bool else 1


def _without_ellipsis(parts: list[Any], rank: int) -> list[Any]:
    places, spare = [i for i, part in enumerate(parts) if part is ...], rank - sum(map(_width, parts))
    if spare < 0 or len(places) > 1:
        raise DefinitionError(f"too many indices for an array with {rank} axes")
    place = places[0] if places else len(parts)
    return [*parts[:place], *[_ALL] * spare, *parts[place + 1 :]]


def _in_range(position: Value, length: Value, x: Array) -> Value:
    place, description = wrapped_around(position, length), f"an axis of {as_tensor(x).name}"
    if not is_known_in_advance(position.node):
        return indices.bounded(place, length, description)
    shown = f"{indices.show(position.node)}, for {description} of size {indices.show(length.node)}"
    conditions.require(indices.inside(place, length), f"{OUT_OF_RANGE}: {shown}")
    return place


def _has_data(part: slice) -> bool:
    return any(b is not None and not is_known_in_advance(sizes.integer(b).node) for b in (part.start, part.stop))


def _window(part: slice, length: Value, x: Array) -> Span | None:
    """A slice such as x[k : k + 3], whose length is known though k is data. It must lie inside the axis."""
    if part.step is not None:
        raise DefinitionError("a slice with bounds from data takes no step")
    if part.start is None or part.stop is None:
        return None
    start = sizes.integer(part.start)
    count = indices.from_linear(indices.linear((sizes.integer(part.stop) - start).node))
    if not is_known_in_advance(count.node):
        return None
    checked = indices.bounded(start, length - count + 1, f"the starts of a window in {as_tensor(x).name}")
    return Span(checked, index(1), sizes.size(count))


def _range_mask(part: slice, length: Value) -> Array:
    start, stop = (
        default if bound is None else sizes.clamped(array(bound), length)
        for bound, default in ((part.start, 0), (part.stop, length))
    )
    return tabulated("range", [length], lambda i: (i >= start) & (i < stop))


def sliced(x: Array, parts: Sequence[Span | Value | None]) -> Array:
    """None is a new axis."""
    kept = [part for part in parts if part is None or isinstance(part, Span)]
    read = [part for part in parts if part is not None]

    def source(*point: Value) -> list[Value]:
        steps = iter(i for i, part in zip(point, kept, strict=True) if part is not None)
        return [part.start + part.step * next(steps) if isinstance(part, Span) else part for part in read]

    def inverse(*point: Value) -> tuple[Value, list[Any]]:
        tests, steps = [], []
        for i, part in zip(point, read, strict=True):
            if isinstance(part, Span):
                test, step = _step_of(i, part)
                steps.append(step)
            tests.append(test if isinstance(part, Span) else i == part)
        return indices.every(tests), [0 if part is None else steps.pop(0) for part in kept]

    starts = [(part.start if isinstance(part, Span) else part).node for part in read]
    shape, is_bounded = [index(1) if part is None else part.length for part in kept], not graph.find(starts, "bounded")
    return views.view(views.Link(x, "slice", shape, source, inverse, is_bounded, _is_one_block(read, sizes_of(x))))


def _is_one_block(parts: Sequence[Span | Value], lengths: Sequence[Value]) -> bool:
    """Whether they take elements that are adjacent in row-major order: after one slice, only whole axes."""
    rest = list(dropwhile(lambda pair: not isinstance(pair[0], Span), zip(parts, lengths, strict=True)))
    return all(
        isinstance(part, Span) and indices.is_one(part.step.node) and (not d or part.length.node is length.node)
        for d, (part, length) in enumerate(rest)
    )


def _step_of(position: Value, span: Span) -> tuple[Value, Value]:
    """Whether a span has this position, and at which of its steps."""
    sign = sizes.direction(span.step)
    distance, stride = (position - span.start) * sign, sizes.settled(span.step * sign)
    if indices.is_one(stride.node):
        return indices.inside(distance, span.length), distance
    return indices.inside(distance // stride, span.length) & (distance % stride == 0), distance // stride
