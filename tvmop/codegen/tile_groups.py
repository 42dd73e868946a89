"""Describes the fuser's groups for the entry: their tiles, and the tensors that exist only a tile at a time."""

from collections.abc import Mapping
from typing import Any

from tvmop.codegen.native.stages.tables import NONE
from tvmop.codegen.program_entry import Band, CpuProgram, Tile
from tvmop.format import dtypes
from tvmop.fuser import flow
from tvmop.fuser.flow import Cluster
from tvmop.fuser.pipeline import Fused
from tvmop.ir.scalars import indices
from tvmop.ir.tensors.fused import FusedStage, Limit
from tvmop.ir.tensors.program import not_negative
from tvmop.ir.tensors.tensor import Tensor


def described(own: CpuProgram, fused: Fused, numbers: Mapping[Tensor, int]) -> CpuProgram:
    tiles, tile_axes, hosts = dict[int, Tile](), dict[int, list[int]](), dict[int, int]()
    for group in (group for group in fused.groups if flow.is_fused(group[0]) and group[0].source.tile):
        cut, outside = _cut_tensors(group), flow.outliving(group, fused.groups, list(fused.results.values()))
        tiles |= {own.jobs.index(job): _tile(job.source, _point_bytes(cut)) for job in group}
        whole_batch = (owner for job in group for owner in job.outputs if owner.batch == job.source.domain)
        local = {owner: cut[owner] for owner in whole_batch if owner in cut and owner not in outside}
        tile_axes |= {numbers[owner]: axes for owner, axes in local.items()}
        hosts |= {numbers[guest]: numbers[host] for guest, host in _hosts(group, local).items()}
    order = [number for number, group in enumerate(fused.groups) for _ in group]
    guards = [numbers[guard] for guard in fused.guards]
    return own._replace(groups=order, tiles=tiles, tile_axes=tile_axes, hosts=hosts, guards=guards)


def _tile(stage: FusedStage, point_bytes: Any) -> Tile:
    band = None
    if stage.band:
        row, column, start, stop = stage.band
        start, stop = start or Limit(0, indices.size(0)), stop or Limit(0, indices.extent(column))
        offsets = indices.expression(start.offset), indices.expression(stop.offset)
        band = Band(row, stage.axes.index(column), (start.slope, stop.slope), offsets)
    return Tile(tuple(map(stage.axes.index, stage.tile)), stage.grains, point_bytes, band)


def _point_bytes(cut: Mapping[Tensor, list[int]]) -> Any:
    total = indices.index(0)
    for owner, axes in cut.items():
        whole = (size for size, axis in zip(owner.shape, axes, strict=True) if axis == NONE)
        total = total + indices.product(map(not_negative, whole)) * dtypes.itemsize(owner.dtype)
    return indices.expression(total.node)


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


def _cut_tensors(group: Cluster) -> dict[Tensor, list[int]]:
    """Those that have all the tile's axes, each with the one for each of its dimensions, or NONE."""
    found: dict[Tensor, list[int]] = {}
    for job in group:
        tile = job.source.tile
        for owner, positions in flow.accesses(job.source):
            if set(tile) <= set(positions) and owner not in found:
                outer = owner.ndim + 1 - job.dense_rank(owner)  # the rest have constant strides, and so stay whole
                found[owner] = [tile.index(p) if p in tile and d < outer else NONE for d, p in enumerate(positions)]
    return found
