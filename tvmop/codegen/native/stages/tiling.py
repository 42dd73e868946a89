"""Cuts a group into tiles, and deals the tiles out to tasks.

A group's axes are the call's leading axes, and then its tile axes or else, if it has one stage, that stage's own. Tasks
in different *bands* never write the same element. Those in one band do, so each has a *part* of the result to itself.
"""

from __future__ import annotations

from tvmop.codegen.native.arithmetic import times
from tvmop.codegen.native.language import ceil_div, native
from tvmop.codegen.native.stages.grouping import ACROSS_BLOCK, ENOUGH_TASKS, affordable_copies, task_count
from tvmop.codegen.native.stages.state import Call, Stage, Tensor, extent, operand, size_of
from tvmop.codegen.native.stages.tables import NONE
from tvmop.format.structs import WORD, Pointer, Struct
from tvmop.format.tensor_abi import MAX_LANES

_BLOCK_BYTES = 96 << 10  # of all that a block of the batch touches, so that it stays in the second-level cache
_TILE_BYTES, _HUGE_TILE = 128 << 10, 4 << 20  # likewise for a tile along the fuser's axes
_LEAST_GRAIN = 16  # the widest vector of such a tile
_FEW_TASKS, _WORK_FOR_FEW, _WORK_FOR_MANY = 12, 32, 512  # the last two are for each byte of parts
_MOST_PARTS = 16 << 20  # bytes
_ROW_TILE = 1 << 16  # elements of a matrix that is made a tile at a time
_LEAST_LANES = 128  # of such a tile, across the batch. Fewer waste cache lines, and more leave more parts to join.


class Axis(Struct):
    extent: int
    size: int  # of a tile
    grain: int  # tasks take multiples of this, or the whole size if it is 0
    is_shared: bool  # points along it may go to one element
    tiles: int


class Group(Struct):
    call: Call
    number: int
    stages: Pointer[Stage]
    stage_count: int
    preludes: Pointer[int]  # the addresses of earlier stages that run again on each tile
    prelude_count: int
    converted: Pointer[int]  # those of the inputs that are converted for each tile
    converted_count: int
    axes: Pointer[Axis]
    axis_count: int
    p: int  # the axes of the matrices that are made a tile at a time, or NONE if tiles have whole ones
    n: int
    band_tiles: int
    bands: int
    part_tiles: int
    parts: int
    scratch_bytes: int  # per thread
    spare_offset: int  # in that, for conversions
    heap: int  # the threads' scratch memory, if it is too large for their stacks


@native
def sums_lanes(call: Call, stage: Stage) -> bool:
    """Whether neighbouring lanes add to one element, so that each needs a part of its own."""
    return stage.kernel.vector == 0 and is_summed_along(call, stage, call.lanes)


@native
def is_summed_along(call: Call, stage: Stage, axis: int) -> bool:
    return (stage.span & ~call.spans[operand(call, stage, 0).table.batch]) >> axis & 1 != 0


@native
def is_shared(group: Group, stage: Stage) -> bool:
    """Whether tiles may meet in its result."""
    for number in range(group.axis_count - group.call.rank):
        if stage.table.shared[own_axis(stage, number)]:
            return True
    return stage.sums_batch


@native
def own_axis(stage: Stage, number: int) -> int:
    """The stage's axis for one of its group's, counted from after the leading axes."""
    return stage.table.tile.axes[number] if stage.table.tile else number


@native
def tile_axis(group: Group, tensor: Tensor, dimension: int) -> int:
    """The group's axis along which a dimension in scratch memory has only a tile, or NONE."""
    if tensor.table.tile_axes:
        number = tensor.table.tile_axes[dimension]
        return NONE if number == NONE else group.call.rank + number
    return NONE if group.p == NONE else group.n if dimension else group.p


@native
def cut(group: Group, work: int) -> None:
    """`work` is per item of the batch."""
    call, first = group.call, group.stages[0]
    _list_axes(group)
    lanes = group.axes[call.lanes]
    if first.table.tile:
        _fit_tile_to_cache(group, call.sizes[first.table.tile.point_bytes])
    elif group.stage_count > 1:
        _fit_block_to_cache(group, lanes)
    for number in range(group.stage_count):
        if sums_lanes(call, group.stages[number]):
            lanes.size = min(lanes.size, ACROSS_BLOCK)
    if group.p != NONE:
        _limit_rows(group, lanes, group.axes[group.p], group.axes[group.n])
    tasks = task_count(times(first.items, work)) if _may_cut(group) else 1
    group.bands = _divide(group, False, tasks)
    parts = ceil_div(tasks, group.bands) if group.bands < ENOUGH_TASKS else 1
    if first.table.tile:
        parts = min(parts, _affordable_parts(group, times(first.items, work)))
    for number in range(group.stage_count if parts > 1 and not first.table.tile else 0):
        if is_shared(group, group.stages[number]):
            parts = min(parts, affordable_copies(call, group.stages[number]))
    group.parts = _divide(group, True, parts)
    _count_tiles(group)


@native
def _affordable_parts(group: Group, work: int) -> int:
    """Each must be cleared and joined. A few are worth more of the group's work than many are."""
    size = 1
    for number in range(group.stage_count):
        stage = group.stages[number]
        for position in range(stage.table.summed_count if is_shared(group, stage) else 0):
            size += WORD * min(size_of(operand(group.call, stage, position).array), _MOST_PARTS)
    few = min(ceil_div(_FEW_TASKS, group.bands), work // _WORK_FOR_FEW // size)
    return max(1, min(max(few, work // _WORK_FOR_MANY // size), _MOST_PARTS // size))


@native
def _list_axes(group: Group) -> None:
    call, first = group.call, group.stages[0]
    tile = first.table.tile
    group.axis_count = call.rank + (tile.rank if tile else first.table.axis_count if group.stage_count == 1 else 0)
    for number in range(call.rank):
        axis = group.axes[number]
        axis.extent = call.batch[number] if first.span >> number & 1 else 1
        axis.size = max(1, axis.extent) if number == call.lanes else 1
        axis.grain, axis.is_shared = first.kernel.grains[0] if number == call.lanes else 0, False
        for member in range(group.stage_count):
            axis.is_shared |= is_summed_along(call, group.stages[member], number)
    for number in range(group.axis_count - call.rank):
        axis = group.axes[call.rank + number]
        axis.extent = extent(call, first, own_axis(first, number))
        axis.size, axis.is_shared = max(1, axis.extent), False
        axis.grain = tile.grains[number] if tile else first.kernel.grains[1 + number]
        for member in range(group.stage_count):
            stage = group.stages[member]
            axis.is_shared |= stage.table.shared[own_axis(stage, number)]


@native
def _may_cut(group: Group) -> bool:
    """A schedule with no parallel loop stays on one thread."""
    for number in range(group.axis_count):
        if group.axes[number].grain:
            return True
    return False


@native
def _fit_block_to_cache(group: Group, lanes: Axis) -> None:
    call, touched = group.call, 0
    for number in range(group.stage_count):
        stage = group.stages[number]
        for position in range(stage.table.operand_count):
            tensor = operand(call, stage, position)
            if tensor.counted_in != group.number and tensor.array.shape[call.lanes] > 1:
                tensor.counted_in, touched = group.number, touched + tensor.item_bytes
    items = max(1, _BLOCK_BYTES // max(1, touched))
    if call.is_across:
        lanes.grain = ACROSS_BLOCK
    else:  # a routine has an item in each lane, and short blocks of other stages would waste theirs
        lanes.grain = MAX_LANES if call.sizes[group.stages[0].table.workspace] or items >= 4 * MAX_LANES else 1
    lanes.size = min(lanes.size, max(1, items // lanes.grain) * lanes.grain)


@native
def _fit_tile_to_cache(group: Group, point_bytes: int) -> None:
    """Inner axes stay whole as long as they can. If even the least tile is huge, memory matters more than grains."""
    least = max(1, point_bytes)
    for number in range(group.call.rank, group.axis_count):
        axis = group.axes[number]
        if times(least, axis.grain) > _HUGE_TILE:
            axis.grain = min(axis.grain, _LEAST_GRAIN)
        least = times(least, min(axis.grain, axis.size))
    for number in range(group.axis_count - 1, -1, -1):
        axis = group.axes[number]
        grain, grains = min(max(1, axis.grain), axis.size), max(1, _TILE_BYTES // least)
        axis.size = min(axis.size, times(grain, grains))
        least = times(least, ceil_div(axis.size, grain))


@native
def _limit_rows(group: Group, lanes: Axis, p: Axis, n: Axis) -> None:
    """At most two of the sizes stay over 1, since a conversion takes rows and columns."""
    if group.call.is_across:
        lanes.size = min(lanes.size, max(_LEAST_LANES, _ROW_TILE // n.size // _LEAST_LANES * _LEAST_LANES))
        p.size, n.size = 1, min(n.size, _ROW_TILE // lanes.size)
        return
    n.size = min(n.size, _ROW_TILE)
    lanes.size = 1 if p.size > 1 else min(lanes.size, _ROW_TILE // n.size)
    p.size = min(p.size, _ROW_TILE // n.size)


@native
def _tiles_along(group: Group, shared: bool, without: int) -> int:
    count = 1
    for number in range(group.axis_count):
        axis = group.axes[number]
        if axis.is_shared == shared and number != without and axis.size != axis.extent:
            count *= ceil_div(axis.extent, axis.size)
    return count


@native
def _divide(group: Group, shared: bool, wanted: int) -> int:
    """Shrink the tiles along the shared axes, or the others, until there are enough. Returns the number of tasks."""
    if wanted == 1:
        return 1
    for number in range(group.axis_count):
        axis = group.axes[number]
        if axis.is_shared == shared and axis.grain:
            pieces = max(
                1, min(ceil_div(wanted, max(1, _tiles_along(group, shared, number))), axis.extent // axis.grain)
            )
            axis.size = min(axis.size, ceil_div(ceil_div(max(1, axis.extent), pieces), axis.grain) * axis.grain)
    return max(1, min(wanted, _tiles_along(group, shared, NONE)))


@native
def _count_tiles(group: Group) -> None:
    group.band_tiles = group.part_tiles = 1
    adds = group.stages[0].table.scatters or bool(group.stages[0].table.tile)
    for number in range(group.axis_count):
        axis = group.axes[number]
        # A stage's own axis has one tile even if it is empty, in which a reduction writes its identity.
        is_whole = axis.extent <= axis.size and (axis.extent or number >= group.call.rank)
        axis.tiles = 1 if is_whole else ceil_div(axis.extent, axis.size)
        if axis.is_shared:
            group.part_tiles, adds = group.part_tiles * axis.tiles, adds or number < group.call.rank
        else:
            group.band_tiles *= axis.tiles
    if not adds:  # each tile stores its result, so each needs a part
        group.parts = group.part_tiles
