"""Describes the fuser's groups for the entry: their tiles, and the tensors that exist only a tile at a time."""

from collections.abc import Mapping
from typing import Any

from tvmop.codegen.native.stages.tables import NONE
from tvmop.codegen.program_entry import CpuProgram, Tile
from tvmop.format import dtypes
from tvmop.fuser import flow
from tvmop.fuser.flow import Cluster
from tvmop.fuser.pipeline import Fused
from tvmop.ir.scalars import indices
from tvmop.ir.tensors.fused import FusedStage, Limit
from tvmop.ir.tensors.program import not_negative
from tvmop.ir.tensors.tensor import Tensor


def described(own: CpuProgram, fused: Fused, numbers: Mapping[Tensor, int]) -> CpuProgram:
    groups, tiles, tile_axes, hosts = fused.groups, {}, dict[int, list[int]](), dict[int, int]()
    for group in (group for group in groups if getattr(group[0].source, "tile", ())):
        cut = _cut_tensors(group)
        rows = (
            indices.product(not_negative(size) for size, axis in zip(owner.shape, axes, strict=True) if axis == NONE)
            * dtypes.itemsize(owner.dtype)
            for owner, axes in cut.items()
        )
        point_bytes = indices.expression(sum(rows, indices.index(0)).node)
        for job in group:
            stage = job.source
            tiles[own.jobs.index(job)] = Tile(
                tuple(map(stage.axes.index, stage.tile)), stage.grains, point_bytes, _band(stage)
            )
        outside = flow.outliving(group, groups, list(fused.results.values()))
        local = [
            t for job in group for t in job.outputs if t not in outside and t in cut and t.batch == job.source.domain
        ]
        tile_axes |= {numbers[owner]: cut[owner] for owner in local}
        hosts |= {numbers[guest]: numbers[host] for guest, host in _hosts(group, {t: cut[t] for t in local}).items()}
    order, guards = [n for n, group in enumerate(groups) for _ in group], [numbers[guard] for guard in fused.guards]
    return own._replace(groups=order, tiles=tiles, tile_axes=tile_axes, hosts=hosts, guards=guards)


def _hosts(group: Cluster, local: Mapping[Tensor, list[int]]) -> dict[Tensor, Tensor]:
    """Each tensor that takes the scratch memory of one like it that is no longer read, so that the cache holds more."""
    found, free = dict[Tensor, Tensor](), list[Tensor]()
    for number, job in enumerate(group):
        for owner in filter(local.__contains__, job.outputs):
            alike = [t for t in free if (t.shape, t.dtype, local[t]) == (owner.shape, owner.dtype, local[owner])]
            if alike:
                free.remove(alike[-1])
                found[owner] = found.get(alike[-1], alike[-1])
        later = {read for other in group[number + 1 :] for read in other.source.inputs}
        free += [read for read in job.source.inputs if read in local and read not in later]
    return found


def _band(stage: FusedStage) -> tuple[Any, ...] | None:
    """The fields of tables.BandTable, with sizes as expressions."""
    if stage.band is None:
        return None
    row, column, start, stop = stage.band
    limits = start or Limit(0, indices.size(0)), stop or Limit(0, indices.extent(column))
    return (
        row,
        stage.axes.index(column),
        *(own for limit in limits for own in (limit.slope, indices.expression(limit.offset))),
    )


def _cut_tensors(group: Cluster) -> dict[Tensor, list[int]]:
    """Those that have all the tile's axes, each with the one for each of its dimensions, or NONE."""
    found: dict[Tensor, list[int]] = {}
    for job in group:
        stage = job.source
        accesses = [(own.tensor, own.indices) for own in stage.stores] + [
            (load.attr, load.args) for load in stage.loads
        ]
        for owner, positions in accesses:
            if set(stage.tile) <= set(positions):
                outer = owner.ndim + 1 - job.dense_rank(owner)  # the rest have constant strides, and so stay whole
                found.setdefault(
                    owner,
                    [stage.tile.index(p) if p in stage.tile and d < outer else NONE for d, p in enumerate(positions)],
                )
    return found
