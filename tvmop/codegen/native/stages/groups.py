"""Runs one group: gives it its memory, runs its tasks, and joins their parts."""

from __future__ import annotations

from typing import cast

from tvmop.codegen.native import contexts
from tvmop.codegen.native.arithmetic import times
from tvmop.codegen.native.language import address, ceil_div, invoke, local, local_array, native
from tvmop.codegen.native.stages import storage, tasks, tiling
from tvmop.codegen.native.stages.grouping import task_count
from tvmop.codegen.native.stages.selection import library_arrays
from tvmop.codegen.native.stages.state import (
    CONVERTED,
    IN_MEMORY,
    LINE,
    RECOMPUTED,
    Call,
    Stage,
    Tensor,
    allocate,
    new_array,
    operand,
    release,
    size_of,
    use_count,
    used,
    whole_lines,
)
from tvmop.codegen.native.stages.tables import NONE, JoinTable
from tvmop.codegen.native.stages.tiling import Axis, Group
from tvmop.format.abi import DTYPE_CODES, ITEM_SIZES, Array, Status
from tvmop.format.structs import WORD, Struct
from tvmop.format.tensor_abi import MAX_LANES

_JOIN_WORDS = 32
_ALIASING = 1024  # bytes between rows that crowd a few sets of the cache


class Join(Struct):
    table: JoinTable
    parts: Array
    count: int
    target: Array
    size: int
    share: int  # of each task


@native
def run_group(call: Call, first: int, end: int) -> int:
    group, stage = local(Group), call.stages[first]
    group.call, group.number, group.stages, group.stage_count = call, stage.group, call.stages + first, end - first
    group.preludes, group.converted, group.axes = call.preludes, call.converted, local_array(Axis, tasks.MOST_AXES)
    status, work = _gather(group, first), 0
    if status != Status.DONE:
        return status
    if stage.is_in_library:
        library = stage.table.library
        return invoke(library.run, call.context, library.details, library_arrays(call, stage))
    is_tiled = group.stage_count == 1 and (group.prelude_count or group.converted_count)
    group.p = call.rank + stage.table.row_axes[0] if is_tiled else NONE
    group.n = call.rank + stage.table.row_axes[1] if is_tiled else NONE
    for number in range(group.prelude_count + group.stage_count):
        work += min(_member(group, number).work, 1 << 50)
    tiling.cut(group, work)
    status = _run_tasks(group)
    for number in range(group.stage_count):
        stage = group.stages[number]
        for position in range(stage.table.summed_count):
            result = operand(call, stage, position)
            if result.parts:
                if status == Status.DONE:
                    _join(call, stage, result)
                release(call, result.parts.data, result.all_parts_bytes)
                result.parts = cast(Array, 0)
    return status


@native
def _member(group: Group, number: int) -> Stage:
    """The preludes, and then its own stages."""
    if number < group.prelude_count:
        return cast(Stage, group.preludes[number])
    return group.stages[number - group.prelude_count]


@native
def _gather(group: Group, first: int) -> int:
    """Find what must be made again for each tile, and get everything else ready."""
    call = group.call
    for number in range(first + group.stage_count - 1, -1 if call.is_streaming else first - 1, -1):
        stage = call.stages[number]
        if number < first:
            if operand(call, stage, 0).remade_in != group.number:
                continue
            group.preludes, group.prelude_count = group.preludes + -1, group.prelude_count + 1
            group.preludes[0] = address(stage)
        for position in range(use_count(stage)):
            tensor = used(call, stage, position)
            if tensor.place == CONVERTED and tensor.remade_in != group.number:
                group.converted[group.converted_count] = address(tensor)
                group.converted_count += 1
            if tensor.place == CONVERTED or tensor.place == RECOMPUTED:
                tensor.remade_in = group.number
            status = storage.make_ready(call, tensor)
            if status != Status.DONE:
                return status
    return Status.DONE


@native
def _run_tasks(group: Group) -> int:
    call, count = group.call, group.bands * group.parts
    _lay_out_scratch(group)
    for number in range(group.stage_count):
        stage = group.stages[number]
        for position in range(stage.table.summed_count):
            if not _make_parts(group, stage, operand(call, stage, position)):
                return Status.NO_MEMORY
    heap_bytes = times(group.scratch_bytes, 1 if count == 1 else contexts.thread_count(call.context))
    if group.scratch_bytes > tasks.STACK_SCRATCH:
        group.heap = allocate(call, heap_bytes, False)
        if not group.heap:
            return Status.NO_MEMORY
    contexts.run_tasks(call.context, address(tasks.run_task), address(group), count)
    release(call, group.heap, heap_bytes)
    return Status.STOPPED if contexts.should_stop(call.context) else Status.DONE


@native
def _reserve(group: Group, size: int) -> int:
    start = group.scratch_bytes
    group.scratch_bytes += whole_lines(min(size, 1 << 50))
    return start


@native
def _lay_out_scratch(group: Group) -> None:
    call, most_converted = group.call, 0
    for number in range(group.prelude_count + group.stage_count):
        stage = _member(group, number)
        stage.workspace_offset = _reserve(group, times(call.sizes[stage.table.workspace], MAX_LANES))
        for position in range(stage.table.operand_count):
            tensor = operand(call, stage, position)
            if tensor.place != IN_MEMORY and tensor.laid_out_in != group.number:
                size = tensor.tile_bytes = _lay_out_tile(group, tensor)
                host = tensor if tensor.table.host == NONE else call.tensors[tensor.table.host]
                tensor.scratch_offset = (
                    host.scratch_offset if host.laid_out_in == group.number else _reserve(group, size)
                )
                tensor.laid_out_in = group.number
                if tensor.place == CONVERTED:
                    most_converted = max(most_converted, size // tensor.table.itemsize)
    group.spare_offset = _reserve(group, WORD * most_converted)


@native
def _lay_out_tile(group: Group, tensor: Tensor) -> int:
    """Give it the strides of one dense tile. Returns that tile's bytes."""
    call, array, stride = group.call, tensor.array, tensor.table.itemsize
    lanes = group.axes[call.lanes].size
    array.strides[call.lanes] = stride
    stride *= lanes if call.is_across else 1
    for axis in range(tensor.table.rank - 1, -1, -1):
        array.strides[call.rank + axis] = stride
        along = tiling.tile_axis(group, tensor, axis)
        stride = times(stride, max(1, array.shape[call.rank + axis] if along == NONE else group.axes[along].size))
        if tensor.table.tile_axes and not stride % _ALIASING:
            stride += LINE
    if call.is_across:
        return stride
    array.strides[call.lanes] = stride
    return times(stride, lanes)


@native
def _make_parts(group: Group, stage: Stage, result: Tensor) -> bool:
    """Sums over the batch or a tile axis are always kept apart, in float64. Returns false if there is no memory."""
    call = group.call
    stage.is_adding = (
        tiling.is_shared(group, stage) if stage.table.tile else stage.sums_batch and not stage.table.scatters
    )
    if not stage.is_adding and (group.parts == 1 or not tiling.is_shared(group, stage)):
        return True
    itemsize = WORD if stage.is_adding else result.table.itemsize
    parts = result.parts = new_array(
        call, result.array.ndim, DTYPE_CODES["float64"] if stage.is_adding else result.table.dtype
    )
    for axis in range(parts.ndim):
        parts.shape[axis] = result.array.shape[axis]
        parts.strides[axis] = result.array.strides[axis] // result.table.itemsize * itemsize
    size = times(size_of(parts), itemsize)
    lanes = group.axes[call.lanes].size if tiling.sums_lanes(call, stage) else 1
    result.lane_bytes = size if tiling.sums_lanes(call, stage) else 0
    result.part_count, result.part_bytes = group.parts * lanes, times(size, lanes)
    result.all_parts_bytes = times(result.part_bytes, group.parts)
    parts.data = allocate(call, result.all_parts_bytes, stage.is_adding or stage.table.scatters)
    return parts.data != 0


@native
def _join(call: Call, stage: Stage, result: Tensor) -> None:
    join = local(Join)
    join.table = stage.table.join_sums if stage.is_adding else stage.table.join_parts
    join.parts, join.count, join.target = result.parts, result.part_count, result.array
    join.size, grain = size_of(join.target), join.table.kernel.grains[1] or 1
    pieces = max(1, min(task_count(join.size * join.count * join.table.cost), join.size // grain))
    join.share = ceil_div(ceil_div(join.size, pieces), grain) * grain
    contexts.run_tasks(call.context, address(_join_share), address(join), ceil_div(join.size, join.share))


@native
def _join_share(join: Join, task: int, thread: int) -> None:
    """The words of tvmop.format.tensor_abi, for a kernel from (parts, size) to (size)."""
    words, size, count, itemsize = local_array(int, _JOIN_WORDS), join.size, join.count, ITEM_SIZES[join.parts.dtype]
    words[0], words[1], words[2] = 0, 0, 0
    words[3], words[4] = (count if join.table.parts_first else size), size if join.table.parts_first else count
    words[5], words[6], words[7] = 0, 1, 1
    words[8], words[9], words[10] = task * join.share, (task + 1) * join.share, size
    words[11], words[12], words[13] = 0, count, count
    words[14], words[15], words[16] = join.target.data, 0, ITEM_SIZES[join.target.dtype]
    words[17], words[18], words[19], words[20] = join.parts.data, 0, size * itemsize, itemsize
    invoke(join.table.kernel.function, words)
