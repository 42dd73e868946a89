"""Which stages a call runs, and which of its compiled schedules each takes."""

from __future__ import annotations

from typing import cast

from tvmop.codegen.native.arithmetic import times
from tvmop.codegen.native.language import address, invoke, native
from tvmop.codegen.native.libc import memset
from tvmop.codegen.native.stages.state import (
    Call,
    Stage,
    Tensor,
    extent,
    give_shape,
    items_in,
    operand,
    size_of,
    use_count,
    used,
    words,
)
from tvmop.codegen.native.stages.tables import Fusion, KernelTable
from tvmop.format.abi import ADDING, COUNTING, ITEM_SIZES, SAVED, SWAPPED, UNCHECKED, Array
from tvmop.format.structs import WORD, Int32, Pointer

_WORTH_COPYING = 1 << 16  # bytes. Up to here, packing an operand is quicker than reading it with strides.
_ENOUGH_ITEMS = 16  # for a kernel's loop over the batch to pay for the call


@native
def select_stages(call: Call) -> None:
    """Those that the wanted outputs and the checks need, in the order of the fusion that suits the call."""
    program, fusion = call.program, _fusion(call)
    room = program.tensor_count * Tensor.byte_count() + program.stage_count * Stage.byte_count()
    call.tensors = cast(Pointer[Tensor], memset(address(words(call, room // WORD)), Int32(0), room))
    for number in range(program.tensor_count):
        call.tensors[number].table = program.tensors[number]
    for position in range(program.array_count):
        array = cast(Array, call.merged[position])
        if array:
            tensor = call.tensors[program.arrays[position].tensor]
            if position >= program.input_count and not array.flags & SAVED:
                _require(call, tensor)
            elif not tensor.given:
                tensor.given = array
    for number in range(0 if call.context.flags & UNCHECKED else program.check_count):
        _require(call, call.tensors[program.checks[number].failures])
    for number in range(program.guard_count):
        _require(call, call.tensors[program.guards[number]])
    call.stages = cast(Pointer[Stage], call.tensors + program.tensor_count) + program.stage_count
    for place in range(program.stage_count - 1, -1, -1):
        stage = call.stages[-1]
        stage.table, stage.group = program.stages[fusion.stages[place]], fusion.groups[place]
        if _is_live(call, stage):
            _take(call, stage)
            call.stages, call.stage_count = call.stages + -1, call.stage_count + 1


@native
def _require(call: Call, tensor: Tensor) -> None:
    tensor.is_needed = tensor.is_result = True
    give_shape(call, tensor)


@native
def _fusion(call: Call) -> Fusion:
    best, most = call.program.fusions[0], -1
    for number in range(call.program.fusion_count):
        items = items_in(call, call.spans[call.program.fusions[number].leader])
        if items > most:
            best, most = call.program.fusions[number], items
    return best


@native
def _is_live(call: Call, stage: Stage) -> bool:
    for position in range(stage.table.write_count):
        tensor = operand(call, stage, position)
        if tensor.is_needed and not tensor.given:
            return True
    return False


@native
def _take(call: Call, stage: Stage) -> None:
    table = stage.table
    stage.span, stage.points = call.spans[table.domain], 1
    stage.items = items_in(call, stage.span)
    for axis in range(table.axis_count):
        stage.points = times(stage.points, extent(call, stage, axis))
    stage.work = times(stage.points, call.sizes[table.cost])
    stage.sums_batch = call.spans[operand(call, stage, 0).table.batch] != stage.span
    if table.library and not stage.sums_batch:
        stage.is_in_library = True  # so that `library_arrays` has the library's operands
        arrays = library_arrays(call, stage)
        stage.is_in_library = invoke(table.library.should_run, call.context, table.library.details, arrays) != 0
    for position in range(use_count(stage)):
        tensor = used(call, stage, position)
        give_shape(call, tensor)
        tensor.is_needed = True  # under a user's schedule, an earlier stage may start what this one finishes
        if position < table.write_count:
            tensor.given, tensor.writer = cast(Array, 0), stage


@native
def library_arrays(call: Call, stage: Stage) -> Pointer[Array]:
    """What the stage reads, and then what it writes."""
    count = use_count(stage)
    arrays = cast(Pointer[Array], words(call, count * Array.byte_count() // WORD))
    for position in range(count):
        tensor = used(call, stage, position)
        give_shape(call, tensor)
        arrays[(position - stage.table.write_count) % count] = tensor.array
    return arrays


@native
def choose_lanes(call: Call) -> None:
    """Vectors lie across the batch if the largest array is packed that way, and all the stages have such a kernel."""
    largest, most = cast(Array, 0), -1
    for position in range(call.program.array_count):
        array = cast(Array, call.merged[position])
        if array and call.tensors[call.program.arrays[position].tensor].is_needed and size_of(array) > most:
            largest, most = array, size_of(array)
    for axis in range(call.rank):
        if min(call.batch[axis], _ENOUGH_ITEMS) >= min(call.batch[call.lanes], _ENOUGH_ITEMS):
            call.lanes = axis
    for axis in range(call.rank if largest and largest.ndim > call.rank else 0):
        if largest.strides[axis] == ITEM_SIZES[largest.dtype] and _can_go_across(call, axis):
            call.lanes, call.is_across = axis, True
            return


@native
def _can_go_across(call: Call, lanes: int) -> bool:
    """Each operand that a kernel takes as packed must be so along the batch, and must have that leading axis."""
    for number in range(call.stage_count):
        stage = call.stages[number]
        kernel = stage.table.across or stage.table.along
        if stage.table.axis_count and not stage.table.across:
            return False
        for position in range(stage.table.operand_count):
            lacks_lanes = (stage.span & ~call.spans[operand(call, stage, position).table.batch]) >> lanes & 1
            if kernel.packed[position] and (kernel.vector != 0 or lacks_lanes):
                return False
    return True


@native
def has_own_dtype(tensor: Tensor, array: Array) -> bool:
    return array.dtype == tensor.table.dtype and not array.flags & (SWAPPED | ADDING | COUNTING)


@native
def is_packed(call: Call, array: Array, rank: int) -> bool:
    """Whether so many of its last dimensions are dense, or its lanes if vectors lie across the batch."""
    last, stride = call.lanes if call.is_across else array.ndim - 1, ITEM_SIZES[array.dtype]
    for axis in range(last, last - rank, -1):
        if array.strides[axis] != stride and array.shape[axis] != 1:
            return not size_of(array)
        stride *= array.shape[axis]
    return True


@native
def choose_kernel(call: Call, stage: Stage) -> KernelTable:
    table = stage.table
    if call.is_across and table.across:
        return table.across
    for position in range(table.operand_count if table.strided and not call.is_across else 0):
        tensor = operand(call, stage, position)
        array = tensor.given or tensor.target
        if table.along.packed[position] and array and has_own_dtype(tensor, array) and not is_packed(call, array, 1):
            if times(size_of(array), tensor.table.itemsize) > _WORTH_COPYING:
                return table.strided
    return table.along
