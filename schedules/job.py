"""A job is what one kernel computes: a stage that the fuser has kept, or a routine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tvmop.format import dtypes
from tvmop.format.lazy import lazy
from tvmop.format.tensor_abi import ACROSS, STRIDED
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Node
from tvmop.ir.tensors.fused import FusedStage, Store, stores_of
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.tensor import Tensor

BATCH = graph.make("batch", "int64")
_MEMORY_COST = 2  # of moving a byte
_CACHE_LINE = 64  # bytes, all of which a load moves if its neighbours are far from it
_FEW = 4
_WHOLE = 1024  # steps, up to which a literal axis may stay uncut
SHORT_SIDE = 32  # elements of a literal size that is never cut, and whose rows a fused stage takes to be dense


@dataclass(frozen=True)
class Job:
    outputs: tuple[Tensor, ...]
    source: Any  # a Stage or a Routine

    @lazy
    def operands(self) -> tuple[Tensor, ...]:
        """As the source names them."""
        written = self.source.arrays[: self.source.results] if isinstance(self.source, Routine) else self.outputs
        return (*written, *self.source.inputs)

    @lazy
    def nodes(self) -> tuple[Node, ...]:
        arrays = getattr(self.source, "arrays", ())
        return (*self.source.nodes, *(size for operand in (*self.operands, *arrays) for size in operand.shape))

    @lazy
    def scalars(self) -> list[Node]:
        return graph.find(self.nodes, "size", "option")

    @property
    def axes(self) -> tuple[Node, ...]:
        return (BATCH, *self.source.axes)

    @property
    def may_sum_batch(self) -> bool:
        """Whether its kernel can add to partial sums: over the batch, or along an axis of its group's tiles."""
        is_tiled = isinstance(self.source, FusedStage) and not set(self.source.tile).isdisjoint(self.source.reduced)
        return is_tiled or self.outputs[0].batch != self.source.domain

    @lazy
    def stores(self) -> tuple[Store, ...]:
        return stores_of(self.source, self.outputs)

    @lazy
    def summed(self) -> tuple[Tensor, ...]:
        """The outputs that several tasks may add to. They are the first."""
        if not isinstance(self.source, FusedStage):
            return self.outputs[:1]
        return tuple(dict.fromkeys(store.tensor for store in self.stores if self.source.is_summed(store)))

    @lazy
    def whole_axes(self) -> dict[Node, int]:
        """Those that an entry never cuts, with their lengths, so that their loops have constant bounds."""
        stage = self.source
        if not isinstance(stage, FusedStage):
            return {}
        lengths = {axis: n for axis in stage.axes if (n := indices.literal(indices.extent(axis))) and 0 < n <= _WHOLE}
        if stage.tile:
            return {axis: length for axis, length in lengths.items() if axis not in stage.tile}
        longest = max(stage.indices, key=lambda axis: indices.typical(indices.extent(axis)), default=None)
        others = [axis for axis in stage.axes if axis not in lengths]
        return {
            a: n for a, n in lengths.items() if a in (stage.vector, *stage.reduced) and (others or a is not longest)
        }

    @property
    def may_repeat(self) -> bool:
        """Whether some steps of its vector axis may be taken twice, as they would store the same values again."""
        stage = self.source
        return (
            isinstance(stage, FusedStage)
            and stage.vector in stage.indices
            and not (self.may_sum_batch or stage.streams)
        )

    def dense_rank(self, operand: Tensor) -> int:
        """How many of a packed operand's last dimensions have the strides of C's order."""
        rank, row = min(1, operand.ndim), 1
        while isinstance(self.source, FusedStage) and rank < operand.ndim:
            row *= indices.literal(operand.shape[-rank]) or SHORT_SIDE + 1
            if not 0 < row <= SHORT_SIDE:
                break
            rank += 1
        return rank

    @property
    def may_be_long(self) -> bool:
        """Whether it has loops that an entry cannot cut. A routine that a library replaces only gets small work."""
        return isinstance(self.source, Routine) and self.source.native is None and not self.source.as_written

    @lazy
    def widest(self) -> int:
        """The size of the largest item that is data, rather than an index."""
        loaded = [load.dtype for load in graph.find(self.source.nodes, "load") if load.dtype != "int64"]
        floats = [node.dtype for node in graph.walk(self.source.nodes) if node.dtype in dtypes.FLOATS]
        return max(map(dtypes.itemsize, [*loaded, *floats, *(output.dtype for output in self.outputs)]))

    def streaming_cost(self) -> int:
        stage = self.source
        moved = [dtypes.itemsize(item.dtype) for item in (*stage.loads, *([] if stage.reduced else self.outputs))]
        apart = [x for x in stage.loads if x.args and not any(stride_along(x.args, axis) for axis in stage.axes)]
        return 1 + cost(stage.values) + _MEMORY_COST * (sum(moved) + _CACHE_LINE * len(apart))

    def lanes(self, vector_bytes: int) -> int:
        """How many items one register holds."""
        return max(2, vector_bytes // self.widest)

    def packed_along(self, axis: Node | None, flavour: str) -> tuple[int, ...]:
        """The operands that a vector along `axis` reads or writes as neighbouring elements."""
        if isinstance(self.source, FusedStage):
            return tuple(number for number, operand in enumerate(self.operands) if operand.ndim)
        if axis is None or flavour == STRIDED:
            return ()
        if axis is BATCH:
            return tuple(range(len(self.operands))) if flavour == ACROSS else ()
        accesses = [(output, self.source.indices) for output in self.outputs]
        accesses += [(load.attr, load.args) for load in self.source.loads]
        found = {self.operands.index(owner) for owner, positions in accesses if stride_along(positions, axis)}
        return tuple(sorted(found))


class Traits(NamedTuple):
    """What an entry must know of a kernel's loops. Axes are numbered as in `Job.axes`."""

    vector: int | None  # the axis along which neighbouring lanes or threads lie
    grains: tuple[int, ...]  # per axis, the least that is worth a task; 0 if the axis may not be cut
    packed: tuple[int, ...]  # operands that must have unit stride along their last dimension, or across the batch


def stride_along(positions: tuple[Node, ...], axis: Node) -> int | None:
    """In elements of a packed tensor, or None if that depends on its shape or on data."""
    slopes = [indices.slope(position, axis) for position in positions] or [0]
    return slopes[-1] if all(slope == 0 for slope in slopes[:-1]) else None


def is_short(axis: Node) -> bool:
    size = indices.extent(axis)
    return size.op == "constant" and size.value <= _FEW


def is_permutation(load: Node) -> bool:
    return all(position.op == "axis" for position in load.args) and len(set(load.args)) == len(load.args)
