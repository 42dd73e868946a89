"""Where each tensor of a call is kept: in the caller's array, in a temporary, or a tile at a time in scratch memory."""

from __future__ import annotations

from typing import cast

from tvmop.codegen.native.elementwise.copies import copy
from tvmop.codegen.native.language import address, native
from tvmop.codegen.native.libc import memset
from tvmop.codegen.native.stages.grouping import is_alone, is_large_rows
from tvmop.codegen.native.stages.selection import choose_kernel, has_own_dtype, is_packed
from tvmop.codegen.native.stages.state import (
    CONVERTED,
    IN_MEMORY,
    IN_SCRATCH,
    RECOMPUTED,
    UNPLACED,
    Call,
    Stage,
    Tensor,
    allocate,
    bytes_of,
    make_dense,
    operand,
    release,
    size_of,
    use_count,
    used,
)
from tvmop.format.abi import HOLDS_ZEROS, ITEM_SIZES, SAVED, Array, Status
from tvmop.format.structs import Int32

_CACHE = 16 << 20  # bytes that a call can count on. The C library reports a whole socket's, even to one virtual core.


@native
def use_callers_arrays(call: Call) -> None:
    """Kernels take them as they are wherever they can. This settles each stage's kernel too."""
    program = call.program
    for position in range(program.input_count, program.array_count):
        array = cast(Array, call.merged[position])
        if array and not array.flags & SAVED:
            tensor = call.tensors[program.arrays[position].tensor]
            if tensor.writer and not tensor.target and has_own_dtype(tensor, array) and _is_dense(array):
                tensor.target = array
    for number in range(program.tensor_count):
        tensor = call.tensors[number]
        array = tensor.given or tensor.target
        if not (tensor.is_needed and array):
            continue
        is_readable = has_own_dtype(tensor, array)
        is_awkward = not is_readable or (call.is_across and not is_packed(call, array, 1))
        if tensor.given and is_awkward and is_large_rows(tensor):
            tensor.place = CONVERTED
        elif is_readable:
            tensor.place, tensor.is_ready = IN_MEMORY, not tensor.target
            tensor.array.data, tensor.array.strides = array.data, array.strides
    for number in range(call.stage_count):
        call.stages[number].kernel = choose_kernel(call, call.stages[number])
    for number in range(call.stage_count):
        stage = call.stages[number]
        for position in range(0 if stage.is_in_library else stage.table.operand_count):
            tensor = operand(call, stage, position)
            if tensor.place == IN_MEMORY and not is_packed(call, tensor.array, stage.kernel.packed[position]):
                tensor.target, tensor.is_ready = cast(Array, 0), False
                _make_temporary(call, tensor)


@native
def outgrows_cache(call: Call) -> bool:
    total = 0
    for number in range(call.program.tensor_count):
        tensor = call.tensors[number]
        total += min(bytes_of(tensor), _CACHE) if tensor.is_needed and (tensor.given or tensor.target) else 0
    return total >= _CACHE


@native
def _is_dense(array: Array) -> bool:
    """Whether its elements fill their memory, with the axes in any order."""
    reach = itemsize = ITEM_SIZES[array.dtype]
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and array.strides[axis] <= 0:
            return False
        reach += (array.shape[axis] - 1) * array.strides[axis]
    return reach == size_of(array) * itemsize or not size_of(array)


@native
def _make_temporary(call: Call, tensor: Tensor) -> None:
    tensor.place, tensor.array.strides = IN_MEMORY, tensor.array.shape + tensor.array.ndim
    make_dense(call, tensor.array, tensor.table.itemsize)


@native
def place_the_rest(call: Call) -> None:
    """From the last stage back, since a tensor's place depends on those of its readers' results."""
    for number in range(call.stage_count - 1, -1, -1):
        stage = reader = call.stages[number]
        for position in range(use_count(stage)):
            tensor = used(call, stage, position)
            if position < stage.table.write_count:
                if tensor.place == UNPLACED:
                    _place(call, tensor, number)
                if tensor.place == RECOMPUTED:
                    reader = tensor.last_reader
            elif address(reader) > address(tensor.last_reader):
                tensor.last_reader, tensor.last_group = reader, max(tensor.last_group, reader.group)
    for number in range(call.program.tensor_count):
        tensor = call.tensors[number]
        if tensor.place == UNPLACED and tensor.first_group:
            _make_temporary(call, tensor)  # an input of another dtype


@native
def _place(call: Call, tensor: Tensor, number: int) -> None:
    stage = call.stages[number]
    is_local = tensor.first_group == tensor.last_group and not tensor.is_result and not is_alone(call, number)
    if tensor.table.tile_axes or (is_local and not (stage.table.tile or stage.table.scatters or stage.sums_batch)):
        tensor.place = IN_SCRATCH
    elif _borrow(call, tensor, stage):
        tensor.place = IN_MEMORY
    elif call.is_streaming and _can_recompute(tensor, stage):
        tensor.place = RECOMPUTED
    else:
        _make_temporary(call, tensor)


@native
def _can_recompute(tensor: Tensor, writer: Stage) -> bool:
    is_plain = writer.table.is_pointwise and writer.table.write_count == 1 and not writer.sums_batch
    return is_plain and not tensor.is_result and is_large_rows(tensor)


@native
def _borrow(call: Call, tensor: Tensor, writer: Stage) -> bool:
    """Take the memory of a result that replaces this tensor, element by element, in the last stage that reads it."""
    last, is_replaced = tensor.last_reader, False
    if not last or last.sums_batch or last.is_in_library or writer.table.scatters or tensor.is_result:
        return False
    for position in range(last.table.operand_count):
        is_replaced |= last.table.in_place[position] and operand(call, last, position) is tensor
    host = operand(call, last, 0)
    if not is_replaced or host.place != IN_MEMORY or host.has_guest or not is_packed(call, host.array, 1):
        return False
    if host.table.dtype != tensor.table.dtype or host.array.ndim != tensor.array.ndim:
        return False
    for axis in range(host.array.ndim):
        if host.array.shape[axis] != tensor.array.shape[axis]:
            return False
    tensor.host, host.has_guest, tensor.array.strides = host, True, host.array.strides
    return True


@native
def make_ready(call: Call, tensor: Tensor) -> int:
    """Give a tensor in memory its bytes, with the values that it starts from."""
    if tensor.is_ready or tensor.place != IN_MEMORY:
        return Status.DONE
    tensor.is_ready, starts_at_zero = True, bool(tensor.writer) and tensor.writer.table.scatters
    if tensor.host:
        status = make_ready(call, tensor.host)
        tensor.array.data = tensor.host.array.data
        return status
    if tensor.target:
        if starts_at_zero and not tensor.target.flags & HOLDS_ZEROS:
            memset(tensor.array.data, Int32(0), bytes_of(tensor))
        return Status.DONE
    tensor.array.data = tensor.memory = allocate(call, bytes_of(tensor), starts_at_zero)
    if not tensor.memory:
        return Status.NO_MEMORY
    return copy(call.context, tensor.given, tensor.array) if tensor.given else Status.DONE


@native
def let_go(call: Call, tensor: Tensor) -> None:
    if tensor.memory:
        release(call, tensor.memory, bytes_of(tensor))
        tensor.memory = 0
