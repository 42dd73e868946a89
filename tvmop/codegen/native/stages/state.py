"""What the entry knows of one call, and the memory that holds it."""

from __future__ import annotations

from typing import cast

from tvmop.codegen.native import contexts
from tvmop.codegen.native.arithmetic import times
from tvmop.codegen.native.language import address, native
from tvmop.codegen.native.libc import memset
from tvmop.codegen.native.stages.tables import NONE, KernelTable, ProgramTable, StageTable, TensorTable
from tvmop.format.abi import PRESENT, Array, Context
from tvmop.format.structs import WORD, Int32, Pointer, Struct

# Where a tensor is. The last three exist only a tile at a time, in a thread's scratch memory.
UNPLACED, IN_MEMORY, IN_SCRATCH, CONVERTED, RECOMPUTED = range(5)
LINE, SMALL_BYTES = 64, 1 << 13


class Tensor(Struct):
    table: TensorTable
    array: Array  # as kernels see it: the merged leading axes, and then its own
    given: Array  # the caller's array that has its values
    target: Array  # the caller's array that it is computed in
    place: int
    is_needed: bool
    is_ready: bool  # it has its memory, and any values that it starts from
    is_result: bool
    item_bytes: int  # for one item of the batch
    first_group: int  # that uses it
    last_group: int
    summed_in: int  # the group that sums it over the batch, counted from 1
    writer: Stage
    last_reader: Stage
    host: Tensor  # whose memory it borrows until that is written
    has_guest: bool
    memory: int  # that was allocated for it
    scratch_offset: int
    tile_bytes: int
    parts: Array  # where its writer's tasks write instead, if several of them share it
    part_count: int
    part_bytes: int
    all_parts_bytes: int
    lane_bytes: int  # between the parts of neighbouring lanes
    # The last groups to have dealt with it, so that each does so once.
    counted_in: int
    remade_in: int
    laid_out_in: int


class Stage(Struct):
    """One that this call runs."""

    table: StageTable
    kernel: KernelTable
    span: int  # a bit for each merged leading axis that it runs over
    items: int  # of the batch
    points: int  # per item
    work: int  # per item
    is_in_library: bool
    sums_batch: bool
    group: int
    workspace_offset: int
    is_adding: bool
    nanoseconds: int  # that its kernel has taken on all threads, if the caller observes


class Call(Struct):
    program: ProgramTable
    context: Context
    arrays: Pointer[Array]  # the caller's
    merged: Pointer[int]  # the address of each on the merged leading axes, or 0
    sizes: Pointer[int]
    rank: int  # of the leading axes, before they are merged and then after
    batch: Pointer[int]
    order: Pointer[int]  # the leading axes, outermost first
    spans: Pointer[int]  # for each set of arguments, a bit for each leading axis that it has
    tensors: Pointer[Tensor]
    stages: Pointer[Stage]
    stage_count: int
    preludes: Pointer[int]  # room for a group's lists
    converted: Pointer[int]
    lanes: int  # the leading axis that kernels loop over
    is_across: bool  # whether their vectors lie along it
    is_streaming: bool
    is_bypassing: bool  # whether its arrays are more than the cache can hold
    free: int  # the first unused byte of the arena, which holds all of the above
    small: int  # SMALL_BYTES on the stack, for tensors that are not worth an allocation
    small_used: int


@native
def words(call: Call, count: int) -> Pointer[int]:
    """From the arena, which has room for all that `arena_bytes` counts."""
    call.free += WORD * count
    return cast(Pointer[int], call.free - WORD * count)


@native
def arena_bytes(program: ProgramTable, rank: int) -> int:
    array = Array.byte_count() + 2 * WORD * (rank + program.most_axes)
    tensors = program.tensor_count * (Tensor.byte_count() + 2 * array + WORD)
    stages = program.stage_count * (Stage.byte_count() + WORD)
    arrays = (
        program.array_count * (array + Array.byte_count() + WORD) + 2 * program.library_operands * Array.byte_count()
    )
    return tensors + stages + arrays + WORD * (program.size_count + program.set_count + 4 * rank)


@native
def new_array(call: Call, ndim: int, dtype: int) -> Array:
    array = cast(Array, words(call, Array.byte_count() // WORD + 2 * ndim))
    array.data, array.dtype, array.flags, array.ndim = 0, dtype, PRESENT, ndim
    array.shape = cast(Pointer[int], address(array) + Array.byte_count())
    array.strides = array.shape + ndim
    return array


@native
def operand(call: Call, stage: Stage, position: int) -> Tensor:
    return call.tensors[stage.table.operands[position]]


@native
def use_count(stage: Stage) -> int:
    """Of the tensors that it writes and reads. A library may read others than the kernel does."""
    table = stage.table
    return table.write_count + table.library.read_count if stage.is_in_library else table.operand_count


@native
def used(call: Call, stage: Stage, position: int) -> Tensor:
    if stage.is_in_library and position >= stage.table.write_count:
        return call.tensors[stage.table.library.reads[position - stage.table.write_count]]
    return operand(call, stage, position)


@native
def extent(call: Call, stage: Stage, axis: int) -> int:
    return max(0, call.sizes[stage.table.extents[axis]])


@native
def items_in(call: Call, span: int) -> int:
    count = 1
    for axis in range(call.rank):
        if span >> axis & 1:
            count = times(count, call.batch[axis])
    return count


@native
def size_of(array: Array) -> int:
    count = 1
    for axis in range(array.ndim):
        count = times(count, array.shape[axis])
    return count


@native
def bytes_of(tensor: Tensor) -> int:
    return times(size_of(tensor.array), tensor.table.itemsize)


@native
def give_shape(call: Call, tensor: Tensor) -> None:
    """A size below 0 is empty, as a range is."""
    if tensor.array:
        return
    table, item_bytes = tensor.table, tensor.table.itemsize
    array = tensor.array = new_array(call, call.rank + table.rank, table.dtype)
    for axis in range(call.rank):
        array.shape[axis] = call.batch[axis] if call.spans[table.batch] >> axis & 1 else 1
    for axis in range(table.rank):
        array.shape[call.rank + axis] = max(0, call.sizes[table.shape[axis]])
        item_bytes = times(item_bytes, array.shape[call.rank + axis])
    tensor.item_bytes = item_bytes


@native
def make_dense(call: Call, array: Array, itemsize: int) -> None:
    """Strides in C order, but with the lanes innermost if vectors lie across the batch."""
    innermost, stride = call.lanes if call.is_across else NONE, itemsize
    if innermost != NONE:
        array.strides[innermost] = itemsize if array.shape[innermost] != 1 else 0
        stride *= max(1, array.shape[innermost])
    for axis in range(array.ndim - 1, -1, -1):
        if axis != innermost:
            array.strides[axis] = stride if array.shape[axis] != 1 else 0
            stride *= max(1, array.shape[axis])


@native
def whole_lines(size: int) -> int:
    return (min(size, 1 << 62) + LINE - 1) & -LINE


@native
def allocate(call: Call, size: int, zeroed: bool) -> int:
    if size > SMALL_BYTES - LINE - call.small_used:
        return contexts.allocate(call.context, whole_lines(size), zeroed)
    start = call.small + call.small_used
    call.small_used += whole_lines(size)
    if zeroed:
        memset(start, Int32(0), size)
    return start


@native
def release(call: Call, start: int, size: int) -> None:
    if start and not call.small <= start < call.small + SMALL_BYTES:
        contexts.release(call.context, start, whole_lines(size))
