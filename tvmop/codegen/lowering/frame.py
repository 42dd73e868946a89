"""The inside of a kernel: its parameters (see tvmop.format.tensor_abi), its loops, and its tensors' addresses.

The lowering writes statements into a frame, with these further nodes:

    word       parameter number `attr`
    thread     this thread's number, on a GPU
    local      the address of `attr[1]` bytes on the stack
    lane       0, 1, 2... as a vector of `attr` lanes
    below      whether each of `attr` lanes is below its argument
    half       the lower or upper half of a vector; `attr` is (which, lanes)
    fetch      memory at (base, offset, stride between lanes, mask). `attr` lanes; a vector offset gathers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from tvmop.format import dtypes, tensor_abi
from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index, least
from tvmop.ir.scalars.printing import Printer
from tvmop.ir.scalars.simplifying import is_index
from tvmop.ir.scalars.value import Value, instruction, lift, rare, where
from tvmop.ir.tensors.fused import FusedStage
from tvmop.ir.tensors.statements import BYPASS_ALIGNMENT, Builder
from tvmop.ir.tensors.tensor import Tensor
from tvmop.schedules import sequential
from tvmop.schedules.job import BATCH, Job, Traits

_SHORT_LOOP = 64  # steps
Point = dict[Node, Value]
_DECLARED_LANES = {"lane": None, "below": None, "fetch": None, "half": 1, "variable": 1, "result": 1}


class Lanes(NamedTuple):
    """Neighbouring places on an axis. Those outside `mask` do not exist."""

    positions: Value
    count: int  # type: ignore[assignment]
    mask: Value


ONE_LANE = Lanes(index(0), 1, lift(True))


def lanes_from(start: Any, count: int, stop: Any = None) -> Lanes:
    is_whole = stop is None or (indices.literal((stop - index(start)).node) or 0) >= count
    mask = lift(True) if is_whole else Value(graph.make("below", "bool", (stop - index(start)).node, attr=count))
    return Lanes(index(start) + index(graph.make("lane", "int64", attr=count)), count, mask)


def halves(vector: Value, count: int) -> list[Value]:
    return [Value(graph.make("half", vector.node.dtype, vector.node, attr=(which, count // 2))) for which in (0, 1)]


def box_start(axis: int) -> Node:
    """Where a task's box starts on the axis with this number, as a size."""
    return indices.size(f"start {axis}")


def box_length(axis: int) -> Node:
    return indices.size(f"length {axis}")


def on_stack(size: int) -> Value:
    """The address of so many new bytes."""
    return index(graph.make("local", "int64", attr=(indices.serial(), size)))


class Frame(Builder):
    def __init__(self, job: Job, traits: Traits, vector_bytes: int) -> None:
        """`vector_bytes` is 0 for a GPU."""
        super().__init__()
        self.job, self.source, self.is_cuda = job, job.source, not vector_bytes
        self.is_fused = isinstance(job.source, FusedStage)
        self.vector, self.packed = None if traits.vector is None else job.axes[traits.vector], traits.packed
        self.native = job.lanes(vector_bytes) if vector_bytes else 1  # the lanes of one register
        more = range(1, tensor_abi.CUDA_BATCH_AXES if self.is_cuda else 1)
        self.batch = (*(graph.make("batch", "int64", attr=number) for number in more), BATCH)
        words = (index(graph.make("word", "int64", attr=number)) for number in count())
        self.header = tensor_abi.Header(*(next(words) for _ in tensor_abi.Header._fields))
        self.scalars = {scalar: next(words).node for scalar in job.scalars}
        record = tensor_abi.CudaAxis if self.is_cuda else tensor_abi.CpuAxis
        self._axes: dict[Node, Any] = {
            axis: record(*(next(words) for _ in record._fields)) for axis in (*self.batch, *job.source.axes)
        }
        self.operands = {t: [next(words) for _ in range(1 + len(self.batch) + t.ndim)] for t in job.operands}
        self.words = next(words).node.attr
        self.thread = Value(graph.make("thread", "uint32"))
        self._widths: dict[Node, int] = {}
        for number, axis in enumerate(() if self.is_cuda else job.axes):
            start, stop, _ = self.span(axis)
            self.scalars |= {box_start(number): start.node, box_length(number): (stop - start).node}

    def names(self) -> dict[object, str]:
        """What the parameters are called when the kernel is printed."""
        found: dict[object, str] = {self.scalars[size]: size.attr for size in self.job.scalars}
        found |= {word.node: field for field, word in self.header._asdict().items()}
        printer = Printer()
        for axis, words in self._axes.items():
            name = "batch" if axis in self.batch else printer.text(axis)
            found |= {word.node: f"{name}.{field}" for field, word in words._asdict().items()}
        for owner, (address, *strides) in self.operands.items():
            found |= {address.node: owner.name, **{w.node: f"{owner.name}.stride{d}" for d, w in enumerate(strides)}}
        return found

    def span(self, axis: Node) -> tuple[Value, Value, Any]:
        """(start, stop, step) of this task's or thread's part of an axis."""
        own = self._axes[axis]
        if axis in self.job.whole_axes:
            return index(0), index(self.job.whole_axes[axis]), 1
        if not self.is_cuda:
            return own.start, least(own.stop, own.end), 1
        quotient = instruction("div", self.thread, own.pitch.astype("uint32"))
        return index(instruction("rem", quotient, own.threads.astype("uint32"))), own.extent, own.threads

    def each(self, axes: Sequence[Node], at: Point | None = None) -> Iterator[Point]:
        """Nested loops, outermost first."""
        if not axes:
            yield at or {}
            return
        for position in self.loop(*self.span(axes[0])):
            yield from self.each(axes[1:], (at or {}) | {axes[0]: position})

    def others(self, axes: Sequence[Node], *taken: Node | None) -> list[Node]:
        return [axis for axis in (*self.batch, *axes) if axis not in taken]

    def width(self, root: Node) -> int:
        for node in graph.walk([root], self._widths):
            if node.op in _DECLARED_LANES:
                self._widths[node] = node.attr if _DECLARED_LANES[node.op] is None else node.attr[1]
            else:
                self._widths[node] = max((self._widths[arg] for arg in node.args), default=1)
        return self._widths[root]

    def lower(
        self, node: Node, at: Point, mask: Value = ONE_LANE.mask, given: Sequence[Node] = (), place: Any = None
    ) -> Value:
        """A node of the source at a point. A load that is not proved to be in range is masked to it."""
        axes = [axis for axis in at if axis.op == "axis"]

        def rule(old: Node, args: Sequence[Node]) -> Node:
            if old.op == "bounded":
                return args[0]
            if old.op != "load":
                return (
                    self._as_mask(graph.remake(old, args)) if all(map(is_index, old.args)) else graph.remake(old, args)
                )
            return (place or self.place)(old.attr, args, at, mask, self.in_range(old.attr, old.args, args, axes, given))

        found = Value(graph.rewrite([node], rule, self.scalars | {old: new.node for old, new in at.items()})[0])
        if self.width(found.node) == self.width(mask.node) > 1 and _may_loop_long((node,)):
            return rare(mask, found, lift(0, node.dtype))  # lanes without data must not keep a loop going
        return found

    def sized(self, node: Node) -> Value:
        return index(*graph.substitute([node], self.scalars))

    def in_range(
        self, owner: Tensor, old: Sequence[Node], new: Sequence[Node], axes: Sequence[Node], given: Sequence[Node] = ()
    ) -> Value:
        unsure = [d for d, size in enumerate(owner.shape) if not prover.is_inside(old[d], size, axes, given)]
        tests = (test for d in unsure for test in (index(new[d]) >= 0, index(new[d]) < self.sized(owner.shape[d])))
        return indices.every(Value(self._as_mask(test.node)) for test in tests)

    def _as_mask(self, test: Node) -> Node:
        """A comparison of neighbouring indices with one number needs no vector of 64-bit integers."""
        if test.op not in ("lt", "le") or test.args[0].dtype != "int64" or self.width(test) == 1:
            return test
        low, high = map(indices.linear, test.args)
        room = indices.combine((1, high), (-1, low), (test.op == "le", {None: 1}))
        lanes = [term for term in room if term and self.width(term) > 1]
        if len(lanes) != 1:
            return test
        (lane,) = lanes
        if lane.op != "lane" or abs(room[lane]) != 1 or graph.find(test.args, "fetch"):
            return test
        is_rising = room.pop(lane) > 0
        first = 1 - indices.from_linear(room) if is_rising else indices.from_linear(room)
        below = Value(graph.make("below", "bool", indices.greatest(first, 0).node, attr=lane.attr))
        return (~below if is_rising else below).node

    def place(
        self,
        owner: Tensor,
        positions: Sequence[Node],
        at: Point,
        mask: Value,
        in_range: Value,
        dtype: str | None = None,
    ) -> Node:
        (base, *strides), dtype = self.operands[owner], dtype or owner.dtype
        if self.job.operands.index(owner) in self.packed and self.vector is BATCH and not self.is_fused:
            strides[0] = index(dtypes.itemsize(dtype))
        elif self.job.operands.index(owner) in self.packed:
            for d in range(self.job.dense_rank(owner)):
                strides[-1 - d] = indices.product(owner.shape[owner.ndim - d :]) * dtypes.itemsize(dtype)
        if self.is_cuda and owner is self.job.operands[0]:
            base = sum((self.span(axis)[0] * own.spread for axis, own in self._axes.items()), base)
        return self.memory(dtype, base, [*(at[axis].node for axis in self.batch), *positions], strides, mask, in_range)

    def memory(
        self,
        dtype: str,
        base: Value,
        positions: Sequence[Node],
        strides: Sequence[Any],
        mask: Value = ONE_LANE.mask,
        in_range: Value = ONE_LANE.mask,
    ) -> Node:
        """Lanes that lie at equal distances are told apart from a gather."""
        offset, stride, lanes = index(0), index(0), 1
        for position, step in zip(positions, strides, strict=True):
            form, lanes = dict(indices.linear(position)), max(lanes, self.width(position))
            for term in [term for term in form if term is not None and term.op == "lane"]:
                stride += form.pop(term) * step
            offset += indices.from_linear(form) * step
        if self.width(offset.node) > 1:
            offset, stride = offset + stride * index(graph.make("lane", "int64", attr=lanes)), index(0)
        lanes = max(lanes, self.width(in_range.node))
        if lanes > 1 and self.width(in_range.node) == 1:
            offset = where(in_range, offset, 0)  # even a masked access is very slow on a page that is not mapped
        mask = mask & in_range if lanes > 1 else in_range
        return graph.make("fetch", dtype, base.node, offset.node, stride.node, mask.node, attr=lanes)

    def in_workspace(
        self, array: Tensor, positions: Sequence[Node], mask: Value, in_range: Value, lanes: int = 1
    ) -> Node:
        """An element of a routine's own array. Lanes or threads interleave theirs, so each access is contiguous."""
        routine, size, shape = self.source, dtypes.itemsize(array.dtype), sequential.padded_shape(array)
        count = self.header.threads if self.is_cuda else lanes
        own = index(self.thread) if self.is_cuda else lanes_from(0, lanes).positions if lanes > 1 else index(0)
        strides = [self.sized(indices.product(shape[d + 1 :]).node) * count * size for d in range(array.ndim)]
        offset = sequential.workspace(routine)[routine.arrays.index(array) - routine.results]
        base = self.header.workspace + self.sized(offset.node) * count
        return self.memory(array.dtype, base, [own.node, *positions], [size, *strides], mask, in_range)

    def values(self, at: Point, mask: Value = ONE_LANE.mask) -> list[Value]:
        """The stage's at a point. Several are all computed before any is stored, as a result may replace an input."""
        found = [self.lower(value, at, mask) for value in self.source.values]
        return [self.variable(value, self.width(value.node)).value for value in found] if found[1:] else found

    @property
    def batch_size(self) -> Value:
        return self._axes[BATCH].end

    def result(
        self, at: Point, mask: Value, output: int = 0, dtype: str | None = None, given: Sequence[Node] = ()
    ) -> Node:
        """The place of one of the stage's results for a point."""
        owner, written, *_ = self.job.stores[output]
        positions = [self.lower(position, at, mask).node for position in written]
        return self.place(
            owner, positions, at, mask, self.in_range(owner, written, positions, self.source.axes, given), dtype
        )

    def store(
        self, at: Point, value: Value, mask: Value = ONE_LANE.mask, *, output: int = 0, given: Sequence[Node] = ()
    ) -> None:
        """Deliver one of the stage's results for a point."""
        stage, place = self.source, self.result(at, mask, output, given=given)
        if stage.scatters and self.is_cuda:
            self.write(place, value, "add")
        elif stage.scatters:
            self.write(place, self.read(place, place.attr) + value)
        elif self.job.may_sum_batch and self.job.stores[output].tensor in self.job.summed:
            value = self.variable(value, place.attr).value
            with self.when(self.header.adding != 0):
                partial = self.result(at, mask, output, "float64", given)
                self.write(partial, self.read(partial, partial.attr) + value)
            with self.when(self.header.adding == 0):
                self.write(place, value)
        elif self.is_fused and self.job.stores[output].tensor in stage.final and _is_whole_vector(place):
            address = Value(place.args[0]) + Value(place.args[1])
            is_bypassing = (self.header.is_bypassing != 0) & (address & (BYPASS_ALIGNMENT - 1) == 0)
            self.add("bypass", place, lift(value, place.dtype).node, is_bypassing.node)
        else:
            self.write(place, value)


def _is_whole_vector(place: Node) -> bool:
    return (
        place.args[3] is ONE_LANE.mask.node
        and place.dtype != "bool"
        and place.attr * dtypes.itemsize(place.dtype) >= BYPASS_ALIGNMENT
    )


@lru_cache(maxsize=1024)
def _may_loop_long(roots: tuple[Node, ...]) -> bool:
    return any(
        _may_loop_long(node.attr.body.outputs)
        if node.op == "call"
        else node.attr.max_steps > _SHORT_LOOP or _may_loop_long(node.attr.step.outputs)
        for node in graph.find(roots, "call", "loop")
    )
