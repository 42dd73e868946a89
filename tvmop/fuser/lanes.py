"""Chooses the axis along which each fused stage has its lanes, by a table of costs.

A tensor of the program's own has as its last dimension the one that its writer's lanes go along. A reader whose lanes
go along another steps through memory, or reads a transposed copy if it uses each element often enough to pay for one.
"""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import NamedTuple

from tvmop.fuser.measures import Scale, byte_count, elements, points, steps, work
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, literal
from tvmop.ir.tensors import interior
from tvmop.ir.tensors.fused import FusedStage, Store
from tvmop.ir.tensors.tensor import Tensor
from tvmop.schedules.axes import rows_of

LANES = 8
# What a vector of each costs, in operations.
_LOAD, _STEPPED_LOAD, _STORE, _STEPPED_STORE, _MASKED_STORE, _JOINING_LANES = 1, 12, 2, 20, 40, 24
_MISSED_STORE, _LONG_ROW = 100, 2048  # down a column of a tile whose rows are that long
_LARGE, _LARGE_COPY = 4 << 20, 16  # from so many bytes a whole copy costs memory too, and counts so many times


class Copy(NamedTuple):
    source: Tensor
    side: int  # the dimension that comes last
    tile: tuple[int, ...]  # the dimension for each axis of its group's tile, if it is made a tile at a time


class Choice(NamedTuple):
    cost: float
    vector: Node | None
    copies: tuple[Copy, ...]


class Plan(NamedTuple):
    choices: list[Choice]
    sides: dict[Tensor, int]  # the dimension that comes last, for the tensors whose order has been settled


def plan(
    stages: Sequence[FusedStage],
    free: Collection[Tensor],
    sides: Mapping[Tensor, int],
    made: Collection[Copy],
    scale: Scale,
) -> Plan:
    """For a group, whose `free` tensors may all lie along one of its axes. Earlier groups have `made` some copies."""
    options = (None, *range(len(stages[0].tile)))
    plans = (_Planner(stages, free, sides, made, scale).plan(along) for along in options)
    return min(plans, key=lambda own: sum(choice.cost for choice in own.choices))


class _Planner:
    def __init__(
        self,
        stages: Sequence[FusedStage],
        free: Collection[Tensor],
        sides: Mapping[Tensor, int],
        made: Collection[Copy],
        scale: Scale,
    ) -> None:
        self._stages, self._free, self._sides, self._made, self._scale = stages, free, dict(sides), set(made), scale

    def plan(self, along: int | None) -> Plan:
        choices = []
        for stage in self._stages:
            options = [self._choice(stage, axis) for axis in reversed(self._candidates(stage, along))]
            choices.append(choice := min(options, key=lambda own: own.cost, default=Choice(0, None, ())))
            self._made.update(choice.copies)
            for store in stage.stores:
                if store.tensor in self._free and len(moving := _dimensions(store.indices, choice.vector)) == 1:
                    self._sides.setdefault(store.tensor, moving[0])
        return Plan(choices, self._sides)

    def _candidates(self, stage: FusedStage, along: int | None) -> Sequence[Node]:
        """A pairwise total may be computed twice, and must round alike. It does if each lane has a total of its own."""
        writes_matrix = any(output in self._free and output.ndim > 1 for output in stage.outputs)
        if along is not None and stage.tile[along] in stage.indices and writes_matrix:
            return [stage.tile[along]]
        return stage.indices if any(self._scale.is_pairwise(own.tensor) for own in stage.totals) else stage.axes

    def _choice(self, stage: FusedStage, axis: Node) -> Choice:
        """The time that the stage takes with its lanes along `axis`. Most of that is spent in its interior."""
        values = next((inside.values for inside in interior.find(stage, axis)), stage.values)
        runs, wanted = points(stage.axes) / steps(axis) * _vectors(axis), list[Copy]()
        has_rows = axis not in stage.reduced and rows_of(stage, axis) is not None
        total = runs * (1 + work(values) + sum(self._storing(stage, own, axis, has_rows) for own in stage.stores))
        moving = [load for load in graph.find(values, "load") if axis in axes_in(load.args)]
        for read in dict.fromkeys(load.attr for load in moving):
            loads = [load for load in moving if load.attr is read]
            side, *others = {_side(load.args, axis) for load in loads}
            total += runs * len(loads) * _LOAD * (not has_rows)
            if others or side != self._sides.get(read, read.ndim - 1):
                copy = None if others or side is None else Copy(read, side, _tile_of(stage, read))
                stepping, copying = runs * len(loads) * _STEPPED_LOAD, self._copying(stage, copy) if copy else inf
                wanted += [copy] if copy and copying < stepping else []
                total += min(copying, stepping)
        return Choice(total, axis, tuple(wanted))

    def _storing(self, stage: FusedStage, store: Store, axis: Node, has_rows: bool) -> float:
        """The time of a store, for each run of the stage's body."""
        share = 1 / points(own for own in stage.reduced if store.is_total and own is not axis)
        if store.is_total and axis in stage.reduced:
            return share * _JOINING_LANES / _vectors(axis)
        if store.tensor not in self._free and _side(store.indices, axis) != store.tensor.ndim - 1:
            return share * _STEPPED_STORE
        has_tail = (literal(extent(axis)) or 1) % LANES != 0
        is_far = has_rows and bool(stage.tile) and axis not in stage.tile and steps(axis) >= _LONG_ROW
        return share * (_STORE + has_tail * _MASKED_STORE / _vectors(axis) + is_far * _MISSED_STORE)

    def _copying(self, stage: FusedStage, copy: Copy) -> float:
        """A whole copy comes before its group. A tile's would take in columns outside a band, which nothing writes."""
        read = copy.source
        is_too_early = not copy.tile and any(read in own.outputs for own in self._stages)
        has_column = any(stage.band and stage.band.column in load.args for load in stage.loads if load.attr is read)
        if indices.is_one(read.shape[copy.side]) or is_too_early or (copy.tile and has_column):
            return inf
        time = 0 if copy in self._made else elements(read) / LANES * (_STEPPED_LOAD + _STORE + _LOAD)
        return time * _LARGE_COPY if byte_count(read) > _LARGE and not copy.tile else time


def _vectors(axis: Node) -> float:
    return -(-steps(axis) // LANES) if literal(extent(axis)) else steps(axis) / LANES + 0.5


def _dimensions(positions: Sequence[Node], axis: Node | None) -> list[int]:
    return [d for d, position in enumerate(positions) if axis in axes_in([position])]


def _side(positions: Sequence[Node], axis: Node) -> int | None:
    """The dimension along which neighbouring lanes reach neighbouring elements, if there is one."""
    moving = _dimensions(positions, axis)
    return moving[0] if len(moving) == 1 and indices.slope(positions[moving[0]], axis) in (1, -1, 2) else None


def _tile_of(stage: FusedStage, read: Tensor) -> tuple[int, ...]:
    """The dimension of a tensor for each axis of the stage's tile, if it has them all."""
    uses = [load.args for load in stage.loads if load.attr is read]
    found = [
        d for axis in stage.tile for d in range(read.ndim)
        if all(use[d] is axis for use in uses) and indices.same(extent(axis), read.shape[d])
    ]  # fmt: skip
    return tuple(found) if [uses[0][d] for d in found] == list(stage.tile) else ()
