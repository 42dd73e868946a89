"""x[key] = value, and np.add.at."""

from collections.abc import Sequence
from typing import Any

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.frontend.arrays import views
from tvmop.frontend.arrays.elements import (
    Array,
    array,
    at,
    broadcast_shape,
    cast,
    defined,
    holding,
    require_stretching,
    sizes_of,
    stretched_at,
    tabulated,
)
from tvmop.frontend.arrays.indexing import Gather, Masked, resolved
from tvmop.frontend.arrays.selections import Selection
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index, new_axis, nodes_of
from tvmop.ir.scalars.value import Value, lift, require_castable, where
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.ordering import last_writers
from tvmop.ir.tensors.tensor import Tensor, as_tensor


def setitem(x: Array, key: Any, value: Any) -> None:
    match resolved(x, key):
        case Masked(source, mask, place):
            selection = Selection(source, mask, place)
            assign(source, selection.spread(value), selection.full_mask())
        case Gather() as gather:
            _scatter(gather, _fitted(value, gather.shape, x.dtype))
        case target if not (tensor.is_tensor(value) and as_tensor(value) is as_tensor(target)):  # as after x[key] += y
            assign(target, value)


def assign(target: Array, value: Any, mask: Any = True, *, may_be_argument: bool = False) -> None:
    """np.copyto."""
    shape = sizes_of(target)
    new, chosen = _fitted(value, shape, target.dtype), _fitted(mask, shape, bool)

    def element(*point: Value) -> Value:
        return where(stretched_at(chosen, point), stretched_at(new, point), at(target, point))

    views.write(target, defined("assigned", shape, element)[0], may_be_argument=may_be_argument)


def update(target: Array, result: Any, *, may_be_argument: bool = False) -> Array:
    """Put the result of an operator in place of one of its operands, or in `out`."""
    require_castable(result.dtype, target.dtype)
    if result.ndim > target.ndim:
        raise DefinitionError("as in NumPy, an update in place cannot broadcast its target: write a = a + b")
    assign(target, result, may_be_argument=may_be_argument)
    return target


def _fitted(value: Any, shape: Sequence[Value], dtype: Any) -> Array:
    """As an array of this dtype, which broadcasts to this shape."""
    found = array(lift(value, dtypes.name_of(dtype)).astype(dtype) if type(value) is int else value)
    while found.ndim > len(shape) and indices.is_one(as_tensor(found).shape[0]):
        found = array(found[0])
    require_stretching(found, shape)
    return found if found.dtype == dtype else tabulated("cast", sizes_of(found), lambda *i: cast(at(found, i), dtype))


def _scatter(gather: Gather, values: Array) -> None:
    """Each element takes its value from the last index that names it, so the gradient goes to that one alone."""
    outer, count = broadcast_shape(gather.positions), len(gather.positions)
    padded = [*[index(1)] * (len(gather.shape) - values.ndim), *sizes_of(values)]
    own = padded[gather.place : gather.place + len(outer)]
    writers = _writers(gather, outer, are_alike=all(indices.is_one(size.node) for size in own))

    def element(*point: Value) -> Value:
        writer, rest = index(writers[point[:count]]), point[count:]
        origin = [*rest[: gather.place], *indices.digits(writer - 1, outer), *rest[gather.place :]]
        return where(writer > 0, stretched_at(values, origin), at(gather.source, point))

    views.write(gather.source, defined("assigned", sizes_of(gather.source), element)[0])


def _writers(gather: Gather, outer: Sequence[Value], *, are_alike: bool) -> Tensor:
    """For each element, the number of the last index that names it, counted from 1; or 0.

    If the values `are_alike`, any positive number will do.
    """
    shape, axes = as_tensor(gather.source).shape[: len(gather.positions)], list(map(new_axis, outer))
    point = list(map(index, axes))
    positions, number = nodes_of(gather.chosen(point)), indices.flat_position(point, outer) + 1
    if are_alike or _are_distinct(positions, axes):
        return tensor.stage("writers", shape, axes, positions, (index(1) if are_alike else number).node)
    description = f"an axis of {as_tensor(gather.source).name}"
    checked = (indices.bounded(position, size, description) for position, size in zip(positions, shape, strict=True))
    return last_writers(shape, [tensor.define("indices", axes, position.node) for position in checked])


def _are_distinct(positions: Sequence[Node], axes: Sequence[Node]) -> bool:
    """Whether no two points have one position, since each axis alone decides some index."""
    settled = {own[0] for p in positions if len(own := indices.axes_in([p])) == 1 and indices.slope(p, own[0])}
    return all(axis in settled or indices.is_one(indices.extent(axis)) for axis in axes)


def add_at(x: Array, key: Any, value: Any) -> None:
    gather = resolved(x, key)
    if not isinstance(gather, Gather):  # no element is named twice
        x[key] += value
        return
    terms = array(x.dtype.type(value) if type(value) is int else value)
    require_stretching(terms, gather.shape)
    axes = list(map(new_axis, gather.shape))
    point = list(map(index, axes))
    term = stretched_at(terms, point)
    term = lift(term, dtypes.compute_type(dtypes.common(x.dtype.name, term.dtype.name)))
    term = term if term.is_float else lift(term, "int64")  # a GPU cannot add narrower ones atomically
    total = tensor.stage("add_at", as_tensor(gather.source).shape, axes, nodes_of(gather.origin(*point)), term.node)
    old = gather.source if term.is_float else gather.source.astype("int64")
    assign(gather.source, old + holding(total, term))
