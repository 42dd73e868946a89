"""Stages that a tensor expression cannot state: loops that carry state, and scatters."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tvmop import dtypes
from tvmop.errors import DefinitionError
from tvmop.language import graph
from tvmop.language.graph import Node
from tvmop.language.value import Value, lift
from tvmop.lazy import lazy
from tvmop.tensors import prover, tensor
from tvmop.tensors.indices import index, new_axis, nodes_of
from tvmop.tensors.statements import Builder, Statement, Variable, nodes_in
from tvmop.tensors.tensor import Batch, Tensor


@dataclass(frozen=True)
class Routine:
    """Statements that run once for each point of `axes`, on arrays of its own.

    The first `results` of those are its tensors. They have `axes` as their first dimensions, and are only written.
    """

    name: str
    axes: tuple[Node, ...]
    statements: tuple[Statement, ...]
    arrays: tuple[Tensor, ...]
    results: int
    domain: Batch
    library: str | None = None  # the function of tvmop.runtime.cpu.libraries that does the same for large inputs
    as_written: bool = False  # if a schedule wrote it, with vector loops of its own

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (*self.axes, *nodes_in(self.statements))

    @lazy
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(n.attr for n in graph.find(self.nodes, "load") if n.attr not in self.arrays))

    @property
    def outputs(self) -> list[Tensor]:
        own = self.arrays[: self.results]
        return [tensor.result_of(self, a.name, a.shape, a.dtype, self.domain, k) for k, a in enumerate(own)]


class Array:
    """A routine's working array. Its elements can be read and assigned."""

    def __init__(self, builder: Builder, storage: Tensor) -> None:
        self._builder, self.storage = builder, storage
        self.shape, self.dtype = storage.sizes, dtypes.to_numpy(storage.dtype)

    def __getitem__(self, positions: Any) -> Value:
        return self._builder.read(self.storage[positions].node)

    def __setitem__(self, positions: Any, value: Any) -> None:
        self._builder.write(self.storage[positions].node, value)


class Steps:
    """What the body of a routine is written with."""

    def __init__(self) -> None:
        self._builder = Builder()
        self._arrays: list[Tensor] = []

    def range(self, start: Any, stop: Any = None) -> Iterator[Value]:
        """A loop. Its bounds may use sizes and outer loops' indices, but not data: see `stop_unless`."""
        start, stop = (0, start) if stop is None else (start, stop)
        axis = new_axis(index(stop) - index(start))
        if graph.find([*axis.args, index(start).node], "load", "result"):
            raise DefinitionError("the bounds of a range cannot come from data: use a fixed bound, and stop_unless")
        with self._builder.block("for", axis):
            yield index(axis) + index(start)

    def grid(self, *shape: Any) -> Iterator[tuple[Value, ...]]:
        """Nested loops over every index of a shape."""
        if not shape:
            yield ()
        for first in self.range(shape[0]) if shape else ():
            yield from ((first, *rest) for rest in self.grid(*shape[1:]))

    def stop_unless(self, condition: Any) -> None:
        """Leave the innermost loop, unless `condition` holds."""
        if self._builder.kinds[-1:] != ["for"]:
            raise DefinitionError("stop_unless must be directly inside a loop")
        self._builder.add("while", lift(condition, "bool").node)

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        """A block that runs only if `condition` holds."""
        condition = lift(condition, "bool")
        if not graph.find([condition.node], "load", "result"):
            with self._builder.when(condition):
                yield
            return
        for _ in self.range(1):
            self.stop_unless(condition)
            yield

    def variable(self, initial: Any, dtype: Any = None) -> Variable:
        """A scalar, which is read and assigned as `.value`."""
        return self._builder.variable(initial if dtype is None else lift(initial).astype(dtype))

    def array(self, shape: Sequence[Any], dtype: Any, element: Callable[..., Any] = lambda *_: 0) -> Array:
        """An array that starts as `element(*indices)`, or as zeros."""
        dtype = dtypes.compute_type(dtypes.name_of(dtype))
        self._arrays.append(Tensor(f"array{len(self._arrays)}", nodes_of(shape), dtype, frozenset()))
        tensor.require_closed("an array's shape", self._arrays[-1].shape, ())
        array = Array(self._builder, self._arrays[-1])
        for point in self.grid(*shape):
            array[point] = element(*point)
        return array


def routine(body: Callable[..., Any], *tensors: Any, library: str | None = None) -> Any:
    """Run `body(steps, *tensors)`, a small sequential program, and return the arrays that it returns as tensors.

    The items of a batch run side by side, in vector lanes or threads. It has no derived gradient.
    """
    name, steps = getattr(body, "__name__", "routine"), Steps()
    returned = body(steps, *tensors)
    arrays = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(steps._builder.blocks) > 1:
        raise DefinitionError(f"{name} leaves a loop with `break` or `return`; use stop_unless")
    if not arrays or not all(isinstance(array, Array) for array in arrays):
        raise DefinitionError(f"{name} must return arrays that steps.array made")
    results = [Tensor(name, a.storage.shape, a.storage.dtype, frozenset()) for a in arrays]
    for result, array in zip(results, arrays, strict=True):
        for point in steps.grid(*result.shape):
            steps._builder.write(result[point].node, array[point])
    statements = tuple(steps._builder.blocks[0])
    _check(name, statements, (), set(), set())
    loaded = (load.attr for load in graph.find(nodes_in(statements), "load"))
    source = Routine(name, (), statements, (*results, *steps._arrays), len(results), tensor.batch_of(loaded), library)
    return tensor.like(tensors, source.outputs, isinstance(returned, tuple | list))


def _check(
    name: str,
    statements: Sequence[Statement],
    axes: tuple[Node, ...],
    results: set[Node],
    seen: set[Node],
    given: tuple[Node, ...] = (),
) -> None:
    """A routine has no checks at run time, so every index must be in range by construction."""
    for statement in statements:
        inner = (*axes, statement.nodes[0]) if statement.kind == "for" else axes
        if statement.kind == "read" or (statement.kind == "write" and statement.nodes[0] not in seen):
            results = results | {statement.nodes[0]}
            seen.add(statement.nodes[0])
        tensor.require_closed(name, statement.nodes, inner)
        if not results.issuperset(graph.find(statement.nodes, "result", "variable")):
            raise DefinitionError(
                f"{name} uses a value after the loop that made it; keep it in a variable made before the loop"
            )
        if graph.find(statement.nodes, "reduce"):
            raise DefinitionError(f"{name} cannot hold a reduction; write a loop, or reduce in a stage of its own")
        for load in graph.find(statement.nodes, "load"):
            for axis, (position, size) in enumerate(zip(load.args, load.attr.shape, strict=True)):
                if not prover.is_inside(position, size, axes, given):
                    raise DefinitionError(
                        f"{name}: the index of axis {axis} of {load.attr.name} may be out of range; "
                        "bound it with np.clip"
                    )
        _check(
            name, statement.body, inner, results, seen, (*given, *statement.nodes) if statement.kind == "if" else given
        )


def scatter_add(shape: Sequence[Any], values: Any, position: Callable[..., Any]) -> Any:
    """A tensor of zeros, to which each `values[i, ...]` is added at the index `position(i, ...)`."""
    source, target = tensor.as_tensor(values), nodes_of(shape)
    axes = list(map(new_axis, source.shape))
    found = position(*map(index, axes))
    positions = tensor.separate_reductions("scatter_add", nodes_of(found if isinstance(found, tuple) else [found]))
    tensor.require_closed("scatter_add", [*target, *positions], axes)
    if len(positions) != len(target):
        raise DefinitionError(f"scatter_add: the shape has {len(target)} axes, but a position has {len(positions)}")
    return tensor.like([values], [tensor.stage("scatter_add", target, axes, positions, source[axes].node)], False)
