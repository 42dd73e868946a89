"""Describes the fuser's groups for the entry: their tiles, and the tensors that exist only a tile at a time."""

from collections.abc import Collection, Mapping, Sequence

from tvmop.codegen.native.stages.tables import NONE
from tvmop.codegen.program_entry import CpuProgram, Tile
from tvmop.format import dtypes
from tvmop.fuser.flow import Cluster
from tvmop.ir.scalars import indices
from tvmop.ir.tensors.program import not_negative
from tvmop.ir.tensors.tensor import Tensor


def described(
    own: CpuProgram, groups: Sequence[Cluster], numbers: Mapping[Tensor, int], results: Collection[Tensor]
) -> CpuProgram:
    tiles, tile_axes = {}, {}
    for group in (group for group in groups if getattr(group[0].source, "tile", ())):
        cut = _cut_tensors(group)
        rows = (
            indices.product(not_negative(size) for size, axis in zip(owner.shape, axes, strict=True) if axis == NONE)
            * dtypes.itemsize(owner.dtype)
            for owner, axes in cut.items()
        )
        point_bytes = indices.expression(sum(rows, indices.index(0)).node)
        for job in group:
            tiles[own.jobs.index(job)] = Tile(tuple(map(job.source.axes.index, job.source.tile)), job.source.grains, point_bytes)
        outside = {*results, *(read for job in own.jobs if job not in group for read in job.source.inputs)}
        local = (t for job in group for t in job.outputs if t not in outside and t in cut and t.batch == job.source.domain)
        tile_axes |= {numbers[owner]: cut[owner] for owner in local}
    return own._replace(groups=[n for n, group in enumerate(groups) for _ in group], tiles=tiles, tile_axes=tile_axes)


def _cut_tensors(group: Cluster) -> dict[Tensor, list[int]]:
    """Those that have all the tile's axes, each with the one for each of its dimensions, or NONE."""
    found: dict[Tensor, list[int]] = {}
    for job in group:
        stage = job.source
        accesses = [(own.tensor, own.indices) for own in stage.stores] + [(load.attr, load.args) for load in stage.loads]
        for owner, positions in accesses:
            if set(stage.tile) <= set(positions):
                found.setdefault(owner, [stage.tile.index(p) if p in stage.tile else NONE for p in positions])
    return found
