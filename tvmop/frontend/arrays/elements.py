"""Reading the elements of an array, and making an array from a rule for its elements.

An *array* is what a definition holds: one of TVM's tensors, which stands for one of tvmop's.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index, new_axis, nodes_of
from tvmop.ir.scalars.numbers import number
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.scalars.value import Value, is_plain_array, lift, native
from tvmop.ir.scalars.vocabulary import ARRAYS
from tvmop.ir.tensors import conditions, tensor
from tvmop.ir.tensors.tensor import Stage, Tensor, as_tensor, model_of

Array = Any
Element = Callable[..., Any]  # of an index for each axis
_FIRST_AXIS = -2000  # Axes with fixed numbers let what has been proved of one array's indices serve the next.


def is_symbolic(operand: Any) -> bool:
    return hasattr(type(operand), "__tvmop_apply__")


def array(operand: Any) -> Array:
    """Anything that np.asarray takes."""
    if is_plain_array(operand) or hasattr(type(operand), "__tvmop_resolved__"):
        return ARRAYS.symbolic(operand)
    return operand if tensor.is_tensor(operand) else holding(as_tensor(operand), scalar(operand))


def scalar(operand: Any) -> Value:
    """A number as NumPy would hold it."""
    value = native(operand)
    if type(value) is Value and not value.weak:
        return value
    return cast(lift(value), lift(value).dtype if isinstance(value, Value | int | float) else value.dtype)


def holding(own: Tensor, model: Value) -> Array:
    """`model` is a value with the dtype of its elements."""
    return tensor.wrapped([own], False, [model])


def sizes_of(x: Array) -> list[Value]:
    return list(as_tensor(x).sizes)


def shape_of(x: Array) -> tuple[Any, ...]:
    """As a definition sees it, with Python's integers for literal sizes."""
    return tuple(map(number, sizes_of(x)))


def cast(value: Value, dtype: Any) -> Value:
    """Unlike `astype`, it does not ask that the op's result keep this dtype."""
    return value.astype(dtype).copy()


def common_dtype(arrays: Iterable[Array]) -> str:
    return dtypes.common(*(dtypes.name_of(x.dtype) for x in arrays))


def at(x: Array, positions: Iterable[Any]) -> Value:
    """The element at positions that are in range."""
    model = model_of(x)
    return Value(looked_through(as_tensor(x)[nodes_of(positions)].node), model.requested, half=model.half)


def stretched_at(x: Array, positions: Sequence[Any]) -> Value:
    """The element at a point of a shape that it broadcasts to."""
    return at(x, stretched(as_tensor(x), positions))


def stretched(own: Tensor, positions: Sequence[Any]) -> list[Any]:
    pairs = zip(own.shape, positions[len(positions) - own.ndim :], strict=True)
    return [0 if conditions.stretches(size) else position for size, position in pairs]


def looked_through(load: Node) -> Node:
    """The same element from where it was moved here, or as arithmetic on its position. So views do not pile up."""
    while isinstance(stage := load.attr.source, Stage) and stage.is_bounded and stage.combiner is None:
        (value,) = simplified([stage.value], dict(zip(stage.axes, load.args, strict=True)))
        if value.op != "load":
            return load if graph.find([value], "load", "lookup") else value
        load = value
    return load


def defined(name: str, shape: Iterable[Any], element: Element, *, is_bounded: bool = True) -> tuple[Tensor, Value]:
    """The tensor, and a model of its elements. If it `is_bounded`, `element` reads nothing out of range."""
    axes = [graph.make("axis", "int64", index(size).node, attr=_FIRST_AXIS + d) for d, size in enumerate(shape)]
    value = scalar(element(*map(index, axes)))
    return tensor.define(name, axes, value.node, is_bounded=is_bounded), value


def tabulated(name: str, shape: Iterable[Any], element: Element, *, is_bounded: bool = True) -> Array:
    return holding(*defined(name, shape, element, is_bounded=is_bounded))


def summed(shape: Iterable[Any], term: Element) -> Value:
    """The sum at every point of `shape`, in the dtype of the terms. That of booleans is `or`."""
    axes = list(map(new_axis, shape))
    value = term(*map(index, axes))
    combiner = "max" if value.dtype == bool else "sum"
    return (
        Value(graph.make("reduce", value.node.dtype, value.node, *axes, attr=combiner), half=value.half)
        if axes
        else value
    )


def conformed(own: Tensor, shape: Sequence[Node]) -> Tensor:
    """With other expressions for its sizes, which each call has checked to be equal, or stretched from 1."""
    if indices.same_shape(own.shape, shape):
        return own
    return defined(own.name, shape, lambda *i: own[stretched(own, i)])[0]


def aligned(own: Tensor, leading: Sequence[Node], rank: int) -> Tensor:
    """With the sizes of `leading` before its last `rank` axes, except where it has size 1."""
    outer = own.shape[: own.ndim - rank]
    pairs = zip(outer, leading[len(leading) - len(outer) :], strict=True)
    return conformed(own, [*(old if indices.is_one(old) else new for old, new in pairs), *own.shape[len(outer) :]])


def broadcast_shape(arrays: Iterable[Array]) -> list[Value]:
    return list(map(index, conditions.broadcast(*(as_tensor(x).shape for x in arrays))))


def require_stretching(x: Array, shape: Sequence[Value]) -> None:
    """That it broadcasts to this very shape."""
    own, wanted = as_tensor(x).shape, nodes_of(shape)
    reason = f"the shape {indices.show_shape(own)} must broadcast to {indices.show_shape(wanted)}"
    if len(own) > len(wanted):
        raise DefinitionError(reason)
    for size, target in zip(reversed(own), reversed(wanted), strict=False):
        if conditions.stretches(size):
            conditions.require((index(size) == 1) | (index(size) == index(target)), reason)
        else:
            conditions.agreed([size, target], reason)


def agreed(sizes: Iterable[Value], reason: str) -> Value:
    nodes = nodes_of(sizes)
    return index(conditions.agreed(nodes, f"{reason}, but they are {indices.show_shape(nodes)}"))
