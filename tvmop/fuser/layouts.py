"""Gives each fused stage the axis for its lanes, and each tensor the order in memory that suits those.

A tensor of the program's own has as its last dimension the one that its writer's lanes go along. A reader whose lanes
go along another steps through memory, or reads a transposed copy if it uses each element often enough to pay for one.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import inf, prod
from typing import NamedTuple

from tvmop.fuser import flow
from tvmop.fuser.flow import Cluster
from tvmop.fuser.measures import Scale, byte_count, elements, points, steps, work
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, index, literal, new_axis, typical
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.tensors import interior
from tvmop.ir.tensors.fused import FusedStage, Store, fused_stage
from tvmop.ir.tensors.tensor import Shape, Tensor
from tvmop.schedules.axes import is_product, rows_of
from tvmop.schedules.job import stride_along

# What a vector of each costs, in operations.
_LOAD, _STEPPED_LOAD, _STORE, _STEPPED_STORE, _MASKED_STORE, _JOINING_LANES = 1, 12, 2, 20, 40, 24
_MISSED_STORE, _LONG_ROW = 100, 2048  # down a column of a tile whose rows are that long
_LANES, _LINE, _LONG_RUN = 8, 16, 256  # elements
_ENOUGH_TILES = 8  # for the threads
_MINOR = 128  # times fewer points than another, and a stage has no say in the size of their tiles
_LARGE, _LARGE_COPY = 4 << 20, 16  # from so many bytes a whole copy costs memory too, and counts so many times
_CACHED = 1 << 18  # bytes
# Steps of a tile. The second suits every tile of totals in registers.
_STREAMING_GRAIN, _CONTRACTING_GRAIN, _SUMMING_GRAIN = 64, 48, 8

Copy = tuple[Tensor, int]  # a tensor, with the dimension that comes last


class _Choice(NamedTuple):
    cost: float
    vector: Node | None
    copies: tuple[Copy, ...]


def laid_out(groups: Sequence[Cluster], results: Collection[Tensor], scale: Scale) -> list[Cluster]:
    jobs = [job for group in groups for job in group]
    fixed = {*results, *(own for job in jobs if not flow.is_fused(job) for own in (*job.outputs, *job.source.inputs))}
    unread = set(results).difference(*(job.source.inputs for job in jobs))
    planner = _Planner({output for job in jobs for output in job.outputs} - fixed, unread, scale)
    return [new for group in groups for new in (planner.arranged(group) if flow.is_fused(group[0]) else [group])]


class _Planner:
    def __init__(self, free: set[Tensor], unread: set[Tensor], scale: Scale) -> None:
        self._unread, self._scale = unread, scale
        self._free = free  # the tensors whose order is open
        self._last: dict[Tensor, int] = {}  # the dimension that each of those has last
        self._forms: dict[Copy, Tensor] = {}  # what stands for a tensor in each order that it has been given

    def arranged(self, group: Cluster) -> list[Cluster]:
        """The group, after one for each whole copy that it needs. Its tensors may all lie along one of its axes."""
        stages = [job.source for job in group]
        plans = [self._plan(stages, along) for along in (None, *range(len(stages[0].tile)))]
        choices, last = min(plans, key=lambda plan: sum(choice.cost for choice in plan[0]))
        grains = _grains([_with_axes(stage, choice) for stage, choice in zip(stages, choices, strict=True)])
        tiles = self._scale.items * prod(
            -(-steps(axis) // grain) for axis, grain in zip(stages[0].tile, grains, strict=True)
        )
        if (
            grains
            and tiles < _ENOUGH_TILES
            and not any(self._scale.is_pairwise(t) for job in group for t in job.outputs)
        ):
            return [
                new for stage in stages for new in self.arranged((flow.job_of(replace(stage, tile=(), band=None)),))
            ]
        self._last = last
        whole, own, tiled = list[FusedStage](), list[FusedStage](), set[Copy]()
        for stage, choice in zip(stages, choices, strict=True):
            for copy in choice.copies:
                if copy not in self._forms:
                    made = self._copying(copy, stage)
                    (own if made.tile else whole).append(made)
                    tiled |= {copy} if made.tile else set()
            own.append(self._rearranged(stage, choice))
        for copy in tiled:
            del self._forms[copy]
        return [
            *((flow.job_of(stage),) for stage in whole),
            tuple(flow.job_of(replace(stage, grains=grains)) for stage in own),
        ]

    def _plan(self, stages: Sequence[FusedStage], along: int | None) -> tuple[list[_Choice], dict[Tensor, int]]:
        last, copies, choices = dict(self._last), set(self._forms), []
        for stage in stages:
            # A pairwise total may be computed twice, and must round alike. It does if each lane has a total of its own.
            axes = stage.indices if any(self._scale.is_pairwise(own.tensor) for own in stage.totals) else stage.axes
            if along is not None and stage.tile[along] in stage.indices and self._is_own_matrix(stage):
                axes = (stage.tile[along],)
            options = [self._choice(stage, axis, last, copies) for axis in reversed(axes)]
            choices.append(min(options, key=lambda own: own.cost) if options else _Choice(0, None, ()))
            copies.update(choices[-1].copies)
            for store in stage.stores:
                moving = _dimensions(store.indices, choices[-1].vector)
                if store.tensor in self._free and len(moving) == 1:
                    last.setdefault(store.tensor, moving[0])
        return choices, last

    def _is_own_matrix(self, stage: FusedStage) -> bool:
        return any(output in self._free and output.ndim > 1 for output in stage.outputs) and bool(stage.indices)

    def _choice(self, stage: FusedStage, axis: Node, last: dict[Tensor, int], copies: set[Copy]) -> _Choice:
        """The time that the stage takes with its lanes along `axis`."""
        for inside in interior.find(stage, axis)[:1]:
            stage = stage.with_stores(s._replace(value=v) for s, v in zip(stage.stores, inside.values, strict=True))
        runs, wanted = points(stage.axes) / steps(axis) * _vectors(axis), list[Copy]()
        is_tiled = axis not in stage.reduced and rows_of(stage, axis) is not None
        total = runs * (1 + work(stage.values) + sum(self._storing(stage, s, axis, is_tiled) for s in stage.stores))
        for read in stage.inputs:
            loads = [load for load in stage.loads if load.attr is read and _dimensions(load.args, axis)]
            side, *others = {_side(load.args, axis) for load in loads} or [last.get(read, read.ndim - 1)]
            total += runs * len(loads) * _LOAD * (not is_tiled)
            if others or side != last.get(read, read.ndim - 1):
                stepping = runs * len(loads) * _STEPPED_LOAD
                copying = inf if others or side is None else _copying_cost(stage, (read, side), copies)
                wanted += [(read, side)] if side is not None and copying < stepping else []
                total += min(copying, stepping)
        return _Choice(total, axis, tuple(wanted))

    def _storing(self, stage: FusedStage, store: Store, axis: Node, is_tiled: bool) -> float:
        """The time of a store, for each run of the stage's body."""
        share = 1 / points(own for own in stage.reduced if store.is_total and own is not axis)
        if store.is_total and axis in stage.reduced:
            return share * _JOINING_LANES / _vectors(axis)
        if store.tensor not in self._free and _side(store.indices, axis) != store.tensor.ndim - 1:
            return share * _STEPPED_STORE
        has_tail = (literal(extent(axis)) or 1) % _LANES != 0
        is_far = is_tiled and bool(stage.tile) and axis not in stage.tile and steps(axis) >= _LONG_ROW
        return share * (_STORE + has_tail * _MASKED_STORE / _vectors(axis) + is_far * _MISSED_STORE)

    def _stored(self, owner: Tensor) -> Copy:
        return owner, self._last.get(owner, owner.ndim - 1)

    def _form(self, copy: Copy) -> Tensor:
        owner, side = copy
        if side == owner.ndim - 1 and copy == self._stored(owner):
            return owner
        return self._forms.setdefault(copy, Tensor(owner.name, _moved(owner.shape, side), owner.dtype, owner.batch))

    def _copying(self, copy: Copy, reader: FusedStage) -> FusedStage:
        """It is made a tile at a time if the reader's tiles need only their own part of it."""
        (owner, side), stored = copy, self._stored(copy[0])
        tile, axes = _tile_of(reader, owner), tuple(map(new_axis, owner.shape))
        batch = reader.domain if tile else owner.batch
        shape = _moved(owner.shape, side) if tile else _padded(_moved(owner.shape, side))
        made = self._forms[copy] = Tensor(f"{owner.name}_packed", shape, owner.dtype, batch)
        store = Store(made, _moved(axes, side), self._form(stored)[_moved(axes, stored[1])].node, is_total=False)
        stage = fused_stage(_moved(axes, stored[1]), (), [store], None, batch)
        names = dict(zip(_moved(axes, side), stage.stores[0].indices, strict=True))
        return replace(stage, vector=names[axes[side]], tile=tuple(names[axes[d]] for d in tile))

    def _rearranged(self, stage: FusedStage, choice: _Choice) -> FusedStage:
        copies = dict(choice.copies)

        def rule(node: Node, args: Sequence[Node]) -> Node:
            if node.op != "load":
                return graph.remake(node, args)
            copy = (node.attr, copies[node.attr]) if node.attr in copies else self._stored(node.attr)
            return self._form(copy)[_moved(args, copy[1])].node

        def rearranged(store: Store) -> Store:
            copy = self._stored(store.tensor)
            return store._replace(tensor=self._form(copy), indices=_moved(store.indices, copy[1]))

        new = stage.with_stores(map(rearranged, stage.rewritten(rule).stores))
        new = replace(_with_axes(new, choice), streams=_count_streams(new, choice.vector))
        return replace(
            new, final=tuple(own for own in new.outputs if own in self._unread and _is_in_long_runs(new, own))
        )


def _is_in_long_runs(stage: FusedStage, owner: Tensor) -> bool:
    """Whether the stage fills whole cache lines of it, one after another."""
    stores, vector = [store for store in stage.stores if store.tensor is owner], stage.vector
    if vector is None or stage.rows or any(map(stage.is_summed, stores)):
        return False
    is_long = steps(vector) >= _LONG_RUN or (literal(extent(vector)) or 1) % _LINE == 0
    return is_long and all(stride_along(store.indices, vector) == 1 for store in stores)


def _vectors(axis: Node) -> float:
    return -(-steps(axis) // _LANES) if literal(extent(axis)) else steps(axis) / _LANES + 0.5


def _copying_cost(stage: FusedStage, copy: Copy, made: Collection[Copy]) -> float:
    """A tile's copy would take in the columns outside a band, which nothing has written."""
    (read, side), is_tiled = copy, bool(_tile_of(stage, copy[0]))
    has_column = any(stage.band and stage.band.column in load.args for load in stage.loads if load.attr is read)
    if indices.is_one(read.shape[side]) or (is_tiled and has_column):
        return inf
    time = 0 if copy in made else elements(read) / _LANES * (_STEPPED_LOAD + _STORE + _LOAD)
    return time * _LARGE_COPY if byte_count(read) > _LARGE and not is_tiled else time


def _with_axes(stage: FusedStage, choice: _Choice) -> FusedStage:
    rows = None if choice.vector in (None, *stage.reduced) else rows_of(stage, choice.vector)
    return replace(stage, vector=choice.vector, rows=rows)


def _moved[T](items: Sequence[T], side: int) -> tuple[T, ...]:
    return (*items[:side], *items[side + 1 :], *items[side:][:1]) if items else ()


def _padded(shape: Shape) -> Shape:
    """Long rows take an odd number of cache lines, so that a column does not crowd one set of the cache."""
    lines = (index(shape[-1]) + 2 * _LINE - 1) // (2 * _LINE) * 2 + 1
    return (*shape[:-1], *simplified([(lines * _LINE).node])) if typical(shape[-1]) >= 8 * _LINE else shape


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


def _count_streams(stage: FusedStage, vector: Node | None) -> int:
    """Rows that are far apart, and too many to stay in a cache from one vector of columns to the next."""
    is_cached = bool(stage.tile) and (
        vector in stage.tile or len(stage.totals) == len(stage.stores)
    )  # by an earlier stage of its group
    if is_cached or vector in (None, *stage.reduced) or points(stage.reduced) <= _LANES:
        return 0
    accesses = [load.args for load in stage.loads if byte_count(load.attr) > _CACHED]
    accesses += [store.indices for store in stage.stores if byte_count(store.tensor) > _CACHED]
    return sum(set(axes_in(own)).issuperset(stage.axes) for own in accesses)


def _grains(stages: Sequence[FusedStage]) -> tuple[int, ...]:
    most = max(points(stage.axes) for stage in stages)

    def grain(number: int) -> int:
        uses = [(stage, stage.tile[number]) for stage in stages if points(stage.axes) * _MINOR >= most]
        if any(
            (stage.rows or is_product(stage)) and (axis in (stage.rows, stage.vector, *stage.reduced))
            for stage, axis in uses
        ):
            return _CONTRACTING_GRAIN
        if any(axis is stage.vector for stage, axis in uses):
            return _STREAMING_GRAIN
        return _SUMMING_GRAIN if any(axis in stage.reduced for stage, axis in uses) else 1

    return tuple(map(grain, range(len(stages[0].tile))))
