"""Stages that a tensor expression cannot state: loops that carry state, and scatters."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.format.lazy import lazy
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.carried import Variables
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index, new_axis, nodes_of, serial
from tvmop.ir.scalars.numbers import Number, number
from tvmop.ir.scalars.refusals import refusing
from tvmop.ir.scalars.scopes import original
from tvmop.ir.scalars.value import Value, lift
from tvmop.ir.tensors import routine_checks, tensor
from tvmop.ir.tensors.statements import Builder, Statement, Variable, nodes_in
from tvmop.ir.tensors.tensor import Batch, Tensor

_ADVICE = "keep what one step passes to another in a steps.variable or a steps.array"
_BY_PRODUCT = (
    "`by_product_of` must be another body and the position of one of its results, "
    "which has the shape and dtype of this routine's only result"
)


class Native(NamedTuple):
    """Functions of tvmop.codegen.native.language that do a routine's work on the CPU, where they do it better.

    `arrays` are one item's operands and then its results, with any strides. `items` is how many the call has.
    """

    should_run: Callable[..., bool]  # (context, arrays, items), from the shapes and dtypes alone
    run: Callable[..., Any]  # (context, arrays) -> Status
    is_threaded: bool = False  # whether items may run at the same time, which needs a `run` with no threads of its own


class SizeLimit(NamedTuple):
    """A call is refused if `measure`, of the shape of each operand, is more than `most`."""

    description: str  # of the measure
    measure: Callable[..., Any]
    most: int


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
    as_written: bool = False  # if a schedule wrote it, with vector loops of its own
    has_lanes: bool = True  # false if neighbouring items have so little in common that one at a time is quicker
    operands: tuple[Tensor, ...] = ()  # what the body was given
    ranks: tuple[int, ...] = ()  # of the operands, as the body saw them
    native: Native | None = None
    gpu_limit: SizeLimit | None = None
    body: Callable[..., Any] | None = field(default=None, compare=False)
    by_product_of: tuple[Callable[..., Any], int] | None = None  # another body, and the position among its results

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (*self.axes, *nodes_in(self.statements))

    @lazy
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(n.attr for n in graph.find(self.nodes, "load") if n.attr not in self.arrays))

    @property
    def needs_operands(self) -> bool:
        """Whether each operand must be stored as it is, rather than be inlined."""
        return bool(self.native or self.gpu_limit)

    @property
    def has_operands(self) -> bool:
        """Whether it reads just what the body was given. That ends if the fuser inlines an operand."""
        return bool(self.operands) and set(self.operands) == set(self.inputs)

    @property
    def outputs(self) -> list[Tensor]:
        own = self.arrays[: self.results]
        return [tensor.result_of(self, a.name, a.shape, a.dtype, self.domain, k) for k, a in enumerate(own)]


class Array:
    """A routine's working array. Its elements can be read and assigned."""

    def __init__(self, builder: Builder, storage: Tensor, dtype: str) -> None:
        self._builder, self.storage = builder, storage
        self.shape, self.dtype = tuple(map(number, storage.sizes)), dtypes.to_numpy(dtype)
        self.ndim = storage.ndim

    def __getitem__(self, positions: Any) -> Value:
        return Value(self._builder.read(self.storage[positions].node).node, half=self.dtype.name)

    def __setitem__(self, positions: Any, value: Any) -> None:
        self._builder.write(self.storage[positions].node, value)

    __bool__ = __iter__ = __len__ = __array__ = refusing("a routine's array is used an element at a time, in a loop")
    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __neg__ = __bool__
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __pow__ = __bool__


class Steps:
    """What the body of a routine is written with.

    A loop's body is recorded once, and then run again on the same symbols. If it does not do the same, it depends on
    Python's own state, such as a running total or `enumerate`.
    """

    def __init__(self, caller: FrameType | None) -> None:
        """`caller` is the frame that runs a user's body. One of tvmop's own is not checked."""
        self._builder, self._caller = Builder(self._number), caller
        self._arrays: dict[tuple[Any, ...], Tensor] = {}
        self._numbers: list[int] = []  # of each symbol so far
        self._next_number, self._is_repeating = 0, False

    def _number(self) -> int:
        if self._next_number == len(self._numbers):
            self._numbers.append(serial())
        self._next_number += 1
        return self._numbers[self._next_number - 1]

    def range(self, start: Any, stop: Any = None) -> Iterator[Value]:
        """A loop. Its bounds may use sizes and outer loops' indices, but not data: see `stop_unless`."""
        start, stop = (0, start) if stop is None else (start, stop)
        axis = graph.make("axis", "int64", (index(stop) - index(start)).node, attr=self._number())
        if graph.find([*axis.args, index(start).node], "load", "result"):
            raise DefinitionError("the bounds of a range cannot come from data: use a fixed bound, and stop_unless")
        position, first_number = index(axis) + index(start), self._next_number
        with self._keeping_variables(), self._builder.block("for", axis):
            yield Number(position.node) if self._caller else position
        if self._caller and not self._is_repeating:
            self._next_number, self._is_repeating = first_number, True
            with self._builder.block("for", axis):
                yield Number(position.node)
            self._is_repeating = False
            if self._builder.blocks[-1].pop() != self._builder.blocks[-1][-1]:
                raise DefinitionError(
                    f"a loop's body does not do the same at each step, but it is traced once: {_ADVICE}"
                )

    @contextmanager
    def _keeping_variables(self) -> Iterator[None]:
        variables = self._caller and Variables(sys._getframe(), self._caller)
        yield
        if variables and (name := variables.carried()):
            raise DefinitionError(f"a routine's blocks are traced once, so they cannot change `{name}`: {_ADVICE}")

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
            with self._keeping_variables(), self._builder.when(condition):
                yield
            return
        once = graph.make("axis", "int64", index(1).node, attr=self._number())
        with self._keeping_variables(), self._builder.block("for", once):
            self.stop_unless(condition)
            yield

    def variable(self, initial: Any, dtype: Any = None) -> Variable:
        """A scalar, which is read and assigned as `.value`."""
        return self._builder.variable(initial if dtype is None else lift(initial).astype(dtype))

    def array(self, shape: Sequence[Any], dtype: Any, element: Callable[..., Any] = lambda *_: 0) -> Array:
        """An array that starts as `element(*indices)`, or as zeros."""
        shape, dtype = shape if isinstance(shape, Sequence) else (shape,), dtypes.name_of(dtype)
        storage = Tensor(f"array{len(self._arrays)}", nodes_of(shape), dtypes.compute_type(dtype), frozenset())
        tensor.require_closed("an array's shape", storage.shape, ())
        array = Array(self._builder, self._arrays.setdefault((self._number(), storage.shape, dtype), storage), dtype)
        for point in self.grid(*shape):
            array[point] = element(*point)
        return array


def routine(
    body: Callable[..., Any],
    *tensors: Any,
    native: Native | None = None,
    by_product_of: tuple[Callable[..., Any], int] | None = None,
    gpu_limit: SizeLimit | None = None,
) -> Any:
    """Run `body(steps, *tensors)`, a small sequential program, and return the arrays that it returns as tensors.

    The items of a batch run side by side, in vector lanes or threads. It has no derived gradient.

    `native` may do the work instead on the CPU. `by_product_of=(other, k)` says that result k of the body `other`, on
    the same tensors, can stand for this routine's one result. `gpu_limit` refuses what is too much for a GPU's thread.
    """
    is_users = not str(getattr(body, "__module__", "")).startswith("tvmop.")
    name, steps = getattr(body, "__name__", "routine"), Steps(sys._getframe() if is_users else None)
    returned = body(steps, *tensors)
    arrays = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(steps._builder.blocks) > 1:
        raise DefinitionError(f"{name} leaves a loop with `break` or `return`; use stop_unless")
    if not arrays or not all(isinstance(array, Array) for array in arrays):
        raise DefinitionError(f"{name} must return arrays that steps.array made")
    steps._caller = None
    results = [Tensor(name, a.storage.shape, a.storage.dtype, frozenset()) for a in arrays]
    for result, array in zip(results, arrays, strict=True):
        for point in steps.grid(*result.shape):
            steps._builder.write(result[point].node, array[point])
    statements = routine_checks.checked(name, tuple(steps._builder.blocks[0]))
    loaded = (load.attr for load in graph.find(nodes_in(statements), "load"))
    operands = tuple(map(tensor.as_tensor, tensors)) if all(map(tensor.is_tensor, tensors)) else ()
    source = Routine(
        name, (), statements, (*results, *steps._arrays.values()), len(results), tensor.batch_of(loaded),
        operands=operands, ranks=tuple(operand.ndim for operand in operands), body=body,
        native=native, by_product_of=by_product_of, gpu_limit=gpu_limit,
    )  # fmt: skip
    _check_declarations(source)
    models = [lift(0).astype(array.dtype).copy() for array in arrays]
    return tensor.wrapped(source.outputs, isinstance(returned, tuple | list), models)


def _check_declarations(source: Routine) -> None:
    for keyword, kind in (("native", Native), ("gpu_limit", SizeLimit)):
        if not isinstance(getattr(source, keyword), kind | None):
            raise DefinitionError(f"{source.name}: `{keyword}` must be a tvmop.{kind.__name__}")
    match source.by_product_of:
        case None:
            pass
        case (other, int()) if callable(other) and source.results == 1:
            pass
        case _:
            raise DefinitionError(f"{source.name}: {_BY_PRODUCT}")
    for keyword in ("native", "by_product_of", "gpu_limit"):
        if getattr(source, keyword) and not source.has_operands:
            raise DefinitionError(
                f"{source.name} has `{keyword}`, so it must be given only tensors, and read each of them and no other"
            )


def by_products(tensors: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """For each of `tensors` that another routine among them finds along the way, that routine's result."""
    sources = (t.source for t in tensors if isinstance(t.source, Routine) and t.source.has_operands)
    routines, found = {(original(source.body), source.operands): source for source in sources}, {}
    for own in routines.values():
        if own.by_product_of and (other := routines.get((original(own.by_product_of[0]), own.operands))):
            (result,), same = own.outputs, other.outputs[own.by_product_of[1] :][:1]
            if not (same and same[0].dtype == result.dtype and indices.same_shape(same[0].shape, result.shape)):
                raise DefinitionError(f"{own.name}: {_BY_PRODUCT}")
            found[result] = same[0]
    return found


def scatter_add(shape: Sequence[Any], values: Any, position: Callable[..., Any]) -> Any:
    """A tensor of zeros, to which each `values[i, ...]` is added at the index `position(i, ...)`."""
    source, target = tensor.as_tensor(values), nodes_of(shape)
    axes = list(map(new_axis, source.shape))
    found = position(*map(Number, axes))
    positions = tensor.separate_reductions("scatter_add", nodes_of(found if isinstance(found, tuple) else [found]))
    tensor.require_closed("scatter_add", [*target, *positions], axes)
    if len(positions) != len(target):
        raise DefinitionError(f"scatter_add: the shape has {len(target)} axes, but a position has {len(positions)}")
    term = lift(source[axes], "int64" if source.dtype == "bool" else None)  # booleans are counted, as in np.sum
    model = Value(term.node, half=tensor.model_of(values).half)
    return tensor.wrapped([tensor.stage("scatter_add", target, axes, positions, term.node)], False, [model])
