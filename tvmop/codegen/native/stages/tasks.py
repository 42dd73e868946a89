"""What a thread does with its share of a group: for each tile, call the kernels on it."""

from __future__ import annotations

from typing import cast

from tvmop.codegen.native import contexts
from tvmop.codegen.native.elementwise.copies import convert_tile
from tvmop.codegen.native.language import address, fence, fetch_add, invoke, local, local_array, native
from tvmop.codegen.native.stages import observing
from tvmop.codegen.native.stages.state import IN_MEMORY, LINE, Call, Stage, Tensor, extent, operand
from tvmop.codegen.native.stages.tables import NONE, BandTable
from tvmop.codegen.native.stages.tiling import Group, own_axis, tile_axis
from tvmop.format.abi import MAX_RANK, PRESENT, Array
from tvmop.format.structs import Byte, Int32, Pointer, Struct
from tvmop.format.tensor_abi import MAX_WORDS, CpuAxis, Header

MOST_AXES = MAX_RANK + MAX_WORDS // len(CpuAxis._fields)
STACK_SCRATCH = 1 << 17  # bytes
_BAND_GRAIN = 32
_NANOSECONDS = Stage.fields().index("nanoseconds")


class Tile(Struct):
    starts: Pointer[int]  # along each of the group's axes
    part: int
    scratch: int
    words: Pointer[int]  # room for a kernel's parameters


@native
def run_task(group: Group, task: int, thread: int) -> None:
    tile, band = local(Tile), task // group.parts
    tile.starts, tile.words, tile.part = local_array(int, MOST_AXES), local_array(int, MAX_WORDS), task % group.parts
    on_stack = local_array(Byte, STACK_SCRATCH + LINE)
    tile.scratch = group.heap + thread * group.scratch_bytes if group.heap else address(on_stack)
    for outer in range(group.band_tiles * band // group.bands, group.band_tiles * (band + 1) // group.bands):
        _locate(group, tile, False, outer)
        for inner in range(
            group.part_tiles * tile.part // group.parts, group.part_tiles * (tile.part + 1) // group.parts
        ):
            if contexts.should_stop(group.call.context):
                return
            _locate(group, tile, True, inner)
            for number in range(group.converted_count):
                _convert(group, tile, cast(Tensor, group.converted[number]))
            for number in range(group.prelude_count):
                _call_kernel(group, tile, cast(Stage, group.preludes[number]))
            for number in range(group.stage_count):
                _call_kernel(group, tile, group.stages[number])
    if group.call.is_bypassing:
        fence()  # stores that go past the cache keep no order otherwise


@native
def _locate(group: Group, tile: Tile, shared: bool, index: int) -> None:
    for number in range(group.axis_count - 1, -1, -1):
        axis = group.axes[number]
        if axis.is_shared == shared:
            tile.starts[number] = 0
            if index and axis.tiles != 1:
                tile.starts[number], index = index % axis.tiles * axis.size, index // axis.tiles


@native
def _group_axis(group: Group, stage: Stage, axis: int) -> int:
    """The group's axis for one of a stage's, or NONE if the stage takes that whole."""
    if stage.group == group.number:
        for number in range(group.call.rank, group.axis_count):
            if own_axis(stage, number - group.call.rank) == axis:
                return number
        return NONE
    return group.p if axis == stage.table.row_axes[0] else group.n if axis == stage.table.row_axes[1] else NONE


@native
def _call_kernel(group: Group, tile: Tile, stage: Stage) -> None:
    """The words are those of tvmop.format.tensor_abi."""
    call, table, words = group.call, stage.table, tile.words
    words[0], words[1], words[2] = stage.is_adding, tile.scratch + stage.workspace_offset, call.is_bypassing
    words += len(Header._fields)
    for number in range(table.scalar_count):
        words[number] = call.sizes[table.scalars[number]]
    words = _put_range(words + table.scalar_count, group, tile, call.lanes, 0)
    for axis in range(table.axis_count):
        words = _put_range(words, group, tile, _group_axis(group, stage, axis), extent(call, stage, axis))
        if table.tile and table.tile.band and table.tile.band.column == axis and _may_skip(call):
            _narrow(words + -len(CpuAxis._fields), group, tile, table.tile.band)
    for position in range(table.operand_count):
        tensor = operand(call, stage, position)
        array = tensor.parts or tensor.array
        words[0], words[1] = _origin(group, tile, tensor, array), array.strides[call.lanes]
        if tensor.parts:
            words[0] += tile.part * tensor.part_bytes - tile.starts[call.lanes] * tensor.lane_bytes
            words[1] = tensor.lane_bytes or words[1]
        for axis in range(tensor.table.rank):
            words[2 + axis] = array.strides[call.rank + axis]
        words += 2 + tensor.table.rank
    started = observing.now(call)
    invoke(stage.kernel.function, tile.words)
    if started:
        fetch_add(cast(Pointer[int], stage) + _NANOSECONDS, observing.now(call) - started)


@native
def _may_skip(call: Call) -> bool:
    for number in range(call.program.guard_count):
        guard = call.tensors[call.program.guards[number]]
        if guard.is_ready and cast(Pointer[Int32], guard.array.data)[0] != 0:
            return False
    return True


@native
def _narrow(words: Pointer[int], group: Group, tile: Tile, band: BandTable) -> None:
    """Whole vectors of the tile's band. There is at least one, so that a row with no column at all still gives NaN."""
    axis, sizes, end = group.call.rank + band.row, group.call.sizes, words[2]
    first = tile.starts[axis]
    last = min(first + group.axes[axis].size, group.axes[axis].extent) - 1
    words[0] = max(0, min(band.start_slope * first + sizes[band.start], end - 1)) & -_BAND_GRAIN
    words[1] = (max(band.stop_slope * last + sizes[band.stop], words[0] + 1) + _BAND_GRAIN - 1) & -_BAND_GRAIN


@native
def _put_range(words: Pointer[int], group: Group, tile: Tile, axis: int, whole: int) -> Pointer[int]:
    if axis == NONE:
        words[0], words[1], words[2] = 0, whole, whole
    else:
        words[0], words[1], words[2] = (
            tile.starts[axis],
            tile.starts[axis] + group.axes[axis].size,
            group.axes[axis].extent,
        )
    return words + len(CpuAxis._fields)


@native
def _origin(group: Group, tile: Tile, tensor: Tensor, array: Array) -> int:
    """Where the element is that has 0 for all the indices that a kernel supplies. Scratch memory has only the tile."""
    call = group.call
    if tensor.place == IN_MEMORY:
        start = array.data
        for axis in range(call.rank):
            start += 0 if axis == call.lanes else tile.starts[axis] * array.strides[axis]
        return start
    start = tile.scratch + tensor.scratch_offset - tile.starts[call.lanes] * array.strides[call.lanes]
    for dimension in range(tensor.table.rank):
        axis = tile_axis(group, tensor, dimension)
        start -= 0 if axis == NONE else tile.starts[axis] * array.strides[call.rank + dimension]
    return start


@native
def _convert(group: Group, tile: Tile, tensor: Tensor) -> None:
    call, given = group.call, tensor.given
    source, target, shape = local(Array), local(Array), local_array(int, 2)
    source.data, source.dtype, source.flags = given.data, given.dtype, given.flags
    target.data, target.dtype, target.flags = tile.scratch + tensor.scratch_offset, tensor.table.dtype, PRESENT
    source.ndim = target.ndim = 2
    source.shape = target.shape = shape
    source.strides, target.strides = local_array(int, 2), local_array(int, 2)
    p, n = call.rank, call.rank + 1
    has_several_rows = group.p != NONE and group.axes[group.p].size > 1
    rows, columns = (
        (n if call.is_across else p if has_several_rows else call.lanes),
        call.lanes if call.is_across else n,
    )
    for dimension in range(given.ndim):
        axis = dimension if dimension < call.rank else group.p if dimension == p else group.n
        start = 0 if axis == NONE else tile.starts[axis]
        source.data += start * given.strides[dimension]
        if dimension == rows or dimension == columns:
            side = int(dimension == columns)
            shape[side] = (
                given.shape[dimension] if axis == NONE else min(group.axes[axis].size, group.axes[axis].extent - start)
            )
            source.strides[side], target.strides[side] = given.strides[dimension], tensor.array.strides[dimension]
    convert_tile(source, target, tile.scratch + group.spare_offset)
