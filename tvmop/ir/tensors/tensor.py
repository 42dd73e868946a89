"""Tensors, and the stages that compute them. Both are immutable and interned, as scalar nodes are.

    load       an element of the tensor `attr`. Outside the tensor it is some value, never a fault.
    reduce     its first argument, combined by `attr` over the axes that follow. It becomes a stage of its own.

A tensor here has its core shape. When the op is called it also has leading axes: the broadcast of those of the
arguments in its `batch`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap, zip_longest
from operator import attrgetter
from typing import Any, Protocol
from weakref import WeakValueDictionary

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.format.lazy import lazy
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, index, new_axis, nodes_of
from tvmop.ir.scalars.scopes import stands_for_arrays
from tvmop.ir.scalars.value import Value, is_plain_array, lift, native
from tvmop.ir.scalars.vocabulary import ARRAYS
from tvmop.ir.tensors.triangles import as_rectangle

Batch = frozenset[int]
Shape = tuple[Node, ...]
_NEEDS_SIGNATURE = "a formula sees one element. For an op over whole arrays, give defop a signature"
# While a definition with a signature is traced, what turns a tensor into one that the definition can work with.
wrapping: ContextVar[Callable[[Tensor, Value | None], Any] | None] = ContextVar("wrapping", default=None)


class Source(Protocol):
    """What computes a tensor: a Stage, a Routine or a Custom."""

    @property
    def inputs(self) -> tuple[Tensor, ...]: ...


@dataclass(frozen=True)
class Stage:
    """At each point of `axes`, each of `values` goes to the element at `indices` of a tensor of its own.

    `combiner` joins those that meet there. The stage runs for the leading axes of `domain`. Those that one of its
    tensors lacks are summed over.
    """

    axes: tuple[Node, ...]
    indices: tuple[Node, ...]
    values: tuple[Node, ...]
    combiner: str | None  # sum, prod, max, min, or peak: a max that may skip NaN. None if no two points meet.
    scatters: bool  # if not, `indices` are the first axes, and span the tensor
    domain: Batch
    batches: tuple[Batch, ...] = ()  # those of its tensors, if it has several
    is_bounded: bool = False  # whether its indices are in range by construction, and so need no proof or check

    @property
    def value(self) -> Node:
        """That of a stage that has only one."""
        (value,) = self.values
        return value

    def only(self, position: int) -> Stage:
        """The stage that computes just one of its tensors."""
        return self if len(self.values) == 1 else replace(self, values=(self.values[position],), batches=())

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (*self.axes, *self.indices, *self.values)

    @property
    def reduced(self) -> tuple[Node, ...]:
        return () if self.scatters else self.axes[len(self.indices) :]

    @lazy
    def loads(self) -> list[Node]:
        return graph.find(self.nodes, "load")

    @lazy
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(load.attr for load in self.loads))


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    name: str
    shape: Shape
    dtype: str
    batch: Batch
    source: Any = None  # a Source, or None for an input
    position: int = 0  # among the source's results

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def sizes(self) -> tuple[Value, ...]:
        return tuple(map(index, self.shape))

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.source.inputs if self.source else ()

    def __getitem__(self, positions: Any) -> Value:
        positions = positions if isinstance(positions, tuple | list) else (positions,)
        if len(positions) != self.ndim or any(isinstance(p, slice) or p is None or p is ... for p in positions):
            raise DefinitionError(
                f"{self.name} has shape {indices.show_shape(self.shape)}. With the index of a te.compute or of a loop, "
                "it takes one integer for each axis: slice it beforehand"
            )
        return Value(graph.make("load", self.dtype, *nodes_of(positions), attr=self))

    def broadcast(self, axes: Sequence[Any], *core: Any) -> Value:
        """The element at a point of a larger space. `core` indexes the last dimensions."""
        count = self.ndim - len(core)
        leading = zip(self.shape, axes[len(axes) - count :], strict=False)
        return self[(*(0 if indices.is_one(size) else axis for size, axis in leading), *core)]

    def __repr__(self) -> str:
        return f"<symbolic {self.name}: {self.dtype}{indices.show_shape(self.shape)}>"


_interned: WeakValueDictionary[tuple[Any, ...], Tensor] = WeakValueDictionary()


def result_of(source: Source, name: str, shape: Shape, dtype: str, batch: Batch, position: int = 0) -> Tensor:
    return graph.interned(_interned, (shape, dtype, batch, source, position), partial(Tensor, name))


def siblings(owner: Tensor) -> list[Tensor]:
    """All the results of the source of `owner`, in order."""
    source = owner.source
    if not isinstance(source, Stage):
        return list(source.outputs)
    pairs = enumerate(zip(source.values, source.batches or [owner.batch], strict=True))
    return [result_of(source, owner.name, owner.shape, value.dtype, batch, k) for k, (value, batch) in pairs]


def is_tensor(operand: Any) -> bool:
    return isinstance(operand, Tensor) or hasattr(type(operand), "__tvmop_tensor__")


def as_tensor(operand: Any) -> Tensor:
    if is_tensor(operand):
        return operand if isinstance(operand, Tensor) else operand.__tvmop_tensor__()
    if stands_for_arrays.get():
        raise DefinitionError(_NEEDS_SIGNATURE)
    if is_plain_array(operand):
        return as_tensor(ARRAYS.symbolic(operand))
    return define("scalar", (), lift(operand).node)


def model_of(operand: Any) -> Value:
    """A value with the dtype of a tensor's elements, which knows whether `astype` asked for that."""
    if hasattr(type(operand), "__tvmop_model__"):
        return operand.__tvmop_model__()
    if is_plain_array(operand):
        return model_of(ARRAYS.symbolic(operand))
    value = lift(0, operand.dtype) if isinstance(operand, Tensor) else native(operand)
    return value if type(value) is Value else lift(value)


def wrapped(results: Sequence[Tensor], several: bool, models: Sequence[Value] = ()) -> Any:
    """The results as a definition works with them. Each model is a value with the dtype of one's elements."""
    if (wrap := wrapping.get()) is None:
        raise DefinitionError(_NEEDS_SIGNATURE)
    found = tuple(starmap(wrap, zip_longest(results, models)))
    return found if several else found[0]


def broadcast(*shapes: Shape) -> Shape:
    result: list[Node] = []
    for offset in range(-max(map(len, shapes), default=0), 0):
        column = [shape[offset] for shape in shapes if len(shape) >= -offset]
        sizes = [size for size in column if not indices.is_one(size)] or column
        if not all(indices.same(size, sizes[0]) for size in sizes):
            listed = " and ".join(map(indices.show_shape, shapes))
            raise DefinitionError(f"the shapes {listed} do not broadcast for every size: give equal sizes one name")
        result.append(sizes[0])
    return tuple(result)


def batch_of(tensors: Iterable[Tensor]) -> Batch:
    return frozenset().union(*(tensor.batch for tensor in tensors))


def walk(roots: Iterable[Any], known: Any = (), inputs: Callable[[Any], Any] = attrgetter("inputs")) -> Iterator[Any]:
    """Each tensor under `roots`, after those that it reads."""
    return graph.walk(roots, known, inputs)


def spans(shape: Shape, axes: Sequence[Node], positions: Sequence[Node]) -> bool:
    """Whether `positions` are distinct axes that reach every element."""
    positions, axes = _with_unit_axes(shape, list(positions), list(axes))
    distinct = len(set(positions)) == len(positions) and set(positions) <= set(axes)
    return distinct and indices.same_shape(shape, list(map(extent, positions)))


def _with_unit_axes(shape: Shape, positions: list[Node], axes: list[Node]) -> tuple[list[Node], list[Node]]:
    """Index 0 of a dimension of size 1 spans it, as an axis would."""
    for d, size in enumerate(shape):
        if indices.is_one(size) and not indices.linear(positions[d]):
            positions[d] = new_axis(size)
            axes.append(positions[d])
    return positions, axes


def stage(
    name: str,
    shape: Shape,
    axes: Sequence[Node],
    positions: Sequence[Node],
    value: Node,
    combiner: str | None = "sum",
    domain: Batch = frozenset(),
    batch: Batch | None = None,
    *,
    is_bounded: bool = False,
) -> Tensor:
    """The tensor of a stage with one value; or if that only copies another tensor, the other."""
    source = standard_stage(shape, axes, positions, [value], combiner, domain)
    source = replace(source, is_bounded=True) if is_bounded else source
    value, batch = source.value, source.domain if batch is None else batch
    if (
        source.combiner is None
        and value.op == "load"
        and value.args == nodes_of(0 if indices.is_one(extent(p)) else p for p in source.indices)
    ):
        if indices.same_shape(value.attr.shape, shape) and value.attr.batch == batch == source.domain:
            return value.attr
    return result_of(source, name, shape, value.dtype, batch)


def standard_stage(
    shape: Shape,
    axes: Sequence[Node],
    positions: Sequence[Node],
    values: Sequence[Node],
    combiner: str | None,
    domain: Batch,
) -> Stage:
    """A stage that writes tensors of this shape. Its axes get standard names, so that equal stages are one."""
    positions, axes = _with_unit_axes(shape, list(positions), list(axes))
    direct = spans(shape, axes, positions)
    if direct:
        axes = [*positions, *(axis for axis in axes if axis not in positions)]
        units = {axis: index(0).node for axis in axes if indices.is_one(extent(axis))}
        axes, values = [a for a in axes if a in positions or a not in units], graph.substitute(values, units)
        combiner = combiner if len(axes) > len(positions) else None
    standard = {axis: graph.make("axis", "int64", extent(axis), attr=-1 - i) for i, axis in enumerate(axes)}
    nodes, rank = graph.substitute([*positions, *values], standard), len(positions)
    domain = domain | batch_of(load.attr for load in graph.find(nodes, "load"))
    return Stage(tuple(standard.values()), nodes[:rank], nodes[rank:], combiner, not direct, domain)


def results_of(source: Stage, shape: Shape, names: Sequence[str], batches: Sequence[Batch]) -> list[Tensor]:
    """A tensor for each value of a stage."""
    source = replace(source, batches=tuple(batches) if len(batches) > 1 else ())
    results = enumerate(zip(names, source.values, batches, strict=True))
    return [result_of(source, name, shape, value.dtype, batch, k) for k, (name, value, batch) in results]


def rebatched(tensor: Tensor, domain: Batch, batch: Batch) -> Tensor:
    """`tensor`, repeated over the leading axes of `domain`, and then summed to those of `batch`."""
    own = tensor.source
    if tensor.batch == domain == batch:
        return tensor
    if isinstance(own, Stage) and own.combiner in (None, "sum") and own.domain == tensor.batch:
        parts = own.axes, own.indices, own.values[tensor.position], own.combiner
        return stage(tensor.name, tensor.shape, *parts, domain, batch, is_bounded=own.is_bounded)
    axes = list(map(new_axis, tensor.shape))
    return stage(tensor.name, tensor.shape, axes, axes, tensor[axes].node, None, domain, batch)


def define(name: str, axes: Sequence[Node], value: Node, *, is_bounded: bool = False) -> Tensor:
    """The tensor that has `value` at each point of `axes`."""
    shape = tuple(map(extent, axes))
    if value.op == "reduce":
        return _reduction(name, axes, value, separate_reductions(name, value.args), is_bounded)
    (value,) = separate_reductions(name, [value])
    require_closed(name, [*shape, value], axes)
    return stage(name, shape, axes, axes, value, is_bounded=is_bounded)


def separate_reductions(name: str, roots: Sequence[Node]) -> tuple[Node, ...]:
    def rule(node: Node, args: Sequence[Node]) -> Node:
        if node.op != "reduce":
            return graph.remake(node, args)
        free = sorted((axis for axis in axes_in(args) if axis not in args[1:]), key=lambda axis: axis.attr)
        return _reduction(f"{name}_{node.attr}", free, node, args)[free].node

    return graph.rewrite(roots, rule)


def _reduction(name: str, kept: Sequence[Node], node: Node, args: Sequence[Node], is_bounded: bool = False) -> Tensor:
    value, axes = as_rectangle(name, node.attr, args[0], [*kept, *args[1:]])  # a kept axis can be an outer reduction's
    require_closed(name, [*axes, value], axes)
    kept = axes[: len(kept)]
    return stage(name, tuple(map(extent, kept)), axes, kept, value, node.attr, is_bounded=is_bounded)


def require_closed(name: str, nodes: Sequence[Node], axes: Sequence[Node], *, is_routine: bool = False) -> None:
    if graph.find(nodes, "input", *([] if is_routine else ["result"])):
        raise DefinitionError(
            f"{name} is a whole tensor, so it cannot depend on the state of a loop: in a while_loop each element "
            "runs by itself, and in a routine a reduction is written as a loop"
        )
    for node in graph.walk(nodes):
        if node.op == "unbound" or (node.op == "axis" and node not in axes):
            raise DefinitionError(f"{name} uses an index that is not its own, and that no reduction runs over")
        if node.op == "axis" and graph.find(node.args, "load"):
            raise DefinitionError(f"{name} has a size that is read from data; mask a fixed size with `where` instead")


def compute(shape: Iterable[Any], element: Callable[..., Any], name: str = "compute") -> Tensor:
    axes = list(map(new_axis, shape))
    return define(name, axes, lift(element(*map(index, axes))).node)


def over(combiner: str, shape: Iterable[Any], element: Callable[..., Any]) -> Value:
    """The sum, or another combination, of `element` at every point of `shape`."""
    axes = list(map(new_axis, shape))
    value = lift(element(*map(index, axes)))
    return Value(graph.make("reduce", value.node.dtype, value.node, *axes, attr=combiner)) if axes else value


def cast(tensor: Tensor, dtype: str) -> Tensor:
    """Unlike `astype`, this can leave a 16-bit float as it is stored."""
    axes = list(map(new_axis, tensor.shape))
    return define(tensor.name, axes, graph.cast(tensor[axes].node, dtype))


def zeros(shape: Shape, dtype: str) -> Tensor:
    return compute(shape, lambda *_: lift(0, dtypes.compute_type(dtype)), "zeros")
