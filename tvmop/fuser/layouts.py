"""Lays memory out for the lanes that each stage gets: the order of each tensor, copies, and the steps of tiles."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

from tvmop.fuser import flow, lanes
from tvmop.fuser.flow import Cluster
from tvmop.fuser.lanes import Choice, Copy
from tvmop.fuser.measures import Scale, byte_count, points, steps
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, index, literal, new_axis, typical
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.tensors.fused import FusedStage, Store, fused_stage
from tvmop.ir.tensors.tensor import Shape, Tensor
from tvmop.schedules.axes import is_product, rows_of
from tvmop.schedules.job import Job, stride_along

_LINE, _LONG_RUN = 16, 256  # elements
_ENOUGH_TILES = 8  # for the threads
_MINOR = 128  # times fewer points than another, and a stage has no say in the size of their tiles
_CACHED = 1 << 18  # bytes
# Steps of a tile. The second suits every tile of totals in registers.
_STREAMING_GRAIN, _CONTRACTING_GRAIN, _SUMMING_GRAIN = 64, 48, 8


def laid_out(groups: Sequence[Cluster], results: Collection[Tensor], scale: Scale) -> list[Cluster]:
    memory = _Memory([job for group in groups for job in group], results, scale)
    return [
        new
        for own in groups
        for new in (memory.arranged([job.source for job in own]) if flow.is_fused(own[0]) else [own])
    ]


class _Memory:
    def __init__(self, jobs: Sequence[Job], results: Collection[Tensor], scale: Scale) -> None:
        fixed = {
            *results,
            *(own for job in jobs if not flow.is_fused(job) for own in (*job.outputs, *job.source.inputs)),
        }
        self._free = {output for job in jobs for output in job.outputs} - fixed  # the tensors whose order is open
        self._unread, self._scale = set(results).difference(*(job.source.inputs for job in jobs)), scale
        self._sides: dict[Tensor, int] = {}
        self._reordered: dict[Tensor, Tensor] = {}
        self._copies: dict[Copy, Tensor] = {}

    def arranged(self, stages: Sequence[FusedStage]) -> list[Cluster]:
        """Their group, after one for each whole copy that it needs. With too few tiles, each stage runs alone."""
        self._copies = {copy: made for copy, made in self._copies.items() if not copy.tile}
        choices, sides = lanes.plan(stages, self._free, self._sides, self._copies, self._scale)
        stages = [_with_lanes(stage, choice.vector) for stage, choice in zip(stages, choices, strict=True)]
        grains = _grains(stages)
        if grains and self._has_too_few_tiles(stages, grains):
            return [group for stage in stages for group in self.arranged([replace(stage, tile=(), band=None)])]
        self._sides, whole, own = sides, list[FusedStage](), list[FusedStage]()
        for stage, choice in zip(stages, choices, strict=True):
            for made in [self._copying(copy, stage) for copy in choice.copies if copy not in self._copies]:
                (own if made.tile else whole).append(made)
            own.append(self._rearranged(stage, choice))
        group = tuple(flow.job_of(replace(stage, grains=grains)) for stage in own)
        return [*((flow.job_of(stage),) for stage in whole), group]

    def _has_too_few_tiles(self, stages: Sequence[FusedStage], grains: Sequence[int]) -> bool:
        tiles = prod(-(-steps(axis) // grain) for axis, grain in zip(stages[0].tile, grains, strict=True))
        must_stay = any(self._scale.is_pairwise(output) for stage in stages for output in stage.outputs)
        return tiles * self._scale.items < _ENOUGH_TILES and not must_stay

    def _placed(self, owner: Tensor, positions: Sequence[Node]) -> tuple[Tensor, tuple[Node, ...]]:
        """Where an element is, in the order that its tensor has been given."""
        side = self._sides.get(owner, owner.ndim - 1)
        if side != owner.ndim - 1 and owner not in self._reordered:
            self._reordered[owner] = Tensor(owner.name, _moved(owner.shape, side), owner.dtype, owner.batch)
        return self._reordered.get(owner, owner), _moved(positions, side)

    def _copying(self, copy: Copy, reader: FusedStage) -> FusedStage:
        owner, side, tile = copy
        axes, batch = tuple(map(new_axis, owner.shape)), reader.domain if tile else owner.batch
        shape = _moved(owner.shape, side) if tile else _padded(_moved(owner.shape, side))
        self._copies[copy] = Tensor(f"{owner.name}_packed", shape, owner.dtype, batch)
        source, order = self._placed(owner, axes)
        store = Store(self._copies[copy], _moved(axes, side), source[order].node, is_total=False)
        stage = fused_stage(order, (), [store], None, batch)
        names = dict(zip(store.indices, stage.stores[0].indices, strict=True))
        return replace(stage, vector=names[axes[side]], tile=tuple(names[axes[d]] for d in tile))

    def _rearranged(self, stage: FusedStage, choice: Choice) -> FusedStage:
        copies = {copy.source: copy for copy in choice.copies}

        def rule(node: Node, args: Sequence[Node]) -> Node:
            if node.op != "load":
                return graph.remake(node, args)
            copy = copies.get(node.attr)
            source, positions = (self._copies[copy], _moved(args, copy.side)) if copy else self._placed(node.attr, args)
            return source[positions].node

        stage = stage.with_stores(Store(*self._placed(*own[:2]), *own[2:]) for own in stage.rewritten(rule).stores)
        stage = replace(stage, streams=_count_streams(stage))
        return replace(stage, final=tuple(t for t in stage.outputs if t in self._unread and _is_in_long_runs(stage, t)))


def _with_lanes(stage: FusedStage, vector: Node | None) -> FusedStage:
    return replace(stage, vector=vector, rows=None if vector in (None, *stage.reduced) else rows_of(stage, vector))


def _moved(items: Sequence[Node], side: int) -> tuple[Node, ...]:
    """With the one at `side` last."""
    return (*items[:side], *items[side + 1 :], items[side]) if items else ()


def _padded(shape: Shape) -> Shape:
    """Long rows take an odd number of cache lines, so that a column does not crowd one set of the cache."""
    lines = (index(shape[-1]) + 2 * _LINE - 1) // (2 * _LINE) * 2 + 1
    return (*shape[:-1], *simplified([(lines * _LINE).node])) if typical(shape[-1]) >= 8 * _LINE else shape


def _is_in_long_runs(stage: FusedStage, owner: Tensor) -> bool:
    """Whether the stage fills whole cache lines of it, one after another."""
    stores, vector = [store for store in stage.stores if store.tensor is owner], stage.vector
    if vector is None or stage.rows or any(map(stage.is_summed, stores)):
        return False
    is_long = steps(vector) >= _LONG_RUN or (literal(extent(vector)) or 1) % _LINE == 0
    return is_long and all(stride_along(store.indices, vector) == 1 for store in stores)


def _count_streams(stage: FusedStage) -> int:
    """Rows that are far apart, and too many to stay in a cache from one vector of columns to the next."""
    # An earlier stage of its group has read them.
    is_cached = bool(stage.tile) and (stage.vector in stage.tile or len(stage.totals) == len(stage.stores))
    if is_cached or stage.vector in (None, *stage.reduced) or points(stage.reduced) <= lanes.LANES:
        return 0
    large = (positions for owner, positions in flow.accesses(stage) if byte_count(owner) > _CACHED)
    return sum(set(axes_in(positions)).issuperset(stage.axes) for positions in large)


def _grains(stages: Sequence[FusedStage]) -> tuple[int, ...]:
    most = max(points(stage.axes) for stage in stages)

    def grain(number: int) -> int:
        uses = [(stage, stage.tile[number]) for stage in stages if points(stage.axes) * _MINOR >= most]
        products = [(stage, axis) for stage, axis in uses if stage.rows or is_product(stage)]
        if any(axis in (stage.rows, stage.vector, *stage.reduced) for stage, axis in products):
            return _CONTRACTING_GRAIN
        if any(axis is stage.vector for stage, axis in uses):
            return _STREAMING_GRAIN
        return _SUMMING_GRAIN if any(axis in stage.reduced for stage, axis in uses) else 1

    return tuple(map(grain, range(len(stages[0].tile))))
