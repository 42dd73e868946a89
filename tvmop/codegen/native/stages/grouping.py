"""Which of the compiled groups suit a call's sizes.

A group takes a block of the batch through several stages, and the tensors between them stay in a thread's cache.
That needs enough items, and small ones. A stage that lacks them runs alone, cut along its own axes.
Nothing here depends on the number of threads.
"""

from __future__ import annotations

from tvmop.codegen.native.arithmetic import times
from tvmop.codegen.native.language import native
from tvmop.codegen.native.stages.state import (
    CONVERTED,
    Call,
    Stage,
    Tensor,
    bytes_of,
    operand,
    size_of,
    use_count,
    used,
)
from tvmop.format.structs import WORD
from tvmop.format.tile_abi import MIN_TASKS, TASK_WORK

ENOUGH_TASKS = 32
ACROSS_BLOCK = 256  # items, so that each row of a block is a few cache lines
_MOST_TASKS = 256
_LONGEST_TASK = 1 << 32  # Ctrl-C is heard between tiles
_ENOUGH_BLOCKS = 8
_BLOCK_LIMIT, _LARGE_TENSOR = 1 << 20, 4 << 20  # bytes
_FREE_PARTS, _MOST_PARTS = 1 << 16, 1 << 23  # bytes


@native
def task_count(work: int) -> int:
    if work < MIN_TASKS * TASK_WORK:
        return 1
    return max(min(work // TASK_WORK, _MOST_TASKS), work // _LONGEST_TASK)


@native
def affordable_copies(call: Call, stage: Stage) -> int:
    """How many private copies of its result stay small beside its work."""
    room, size = times(stage.items, stage.points) // 2, 0
    for position in range(stage.table.summed_count):
        size += min(size_of(operand(call, stage, position).array), _MOST_PARTS)
    return max(1, min(max(_FREE_PARTS, room), _MOST_PARTS) // max(1, WORD * size))


@native
def is_large_rows(tensor: Tensor) -> bool:
    """Whether it can be made a tile at a time, and is too large to keep whole."""
    return tensor.table.is_rows and bytes_of(tensor) > _LARGE_TENSOR


@native
def _least_block(call: Call) -> int:
    return ACROSS_BLOCK if call.is_across else 1


@native
def _can_share_a_pass(call: Call, stage: Stage) -> bool:
    if stage.table.tile:
        return True
    if stage.is_in_library or call.stage_count == 1:
        return False
    tasks, written = task_count(times(stage.items, stage.work)), 0
    if stage.sums_batch:
        return affordable_copies(call, stage) >= min(ENOUGH_TASKS, tasks)
    for position in range(stage.table.write_count):
        written += min(operand(call, stage, position).item_bytes, _BLOCK_LIMIT + 1)
    is_divisible = tasks == 1 or stage.items >= _ENOUGH_BLOCKS * _least_block(call)
    return is_divisible and written * _least_block(call) <= _BLOCK_LIMIT


@native
def _should_stream(call: Call) -> bool:
    """Whether whole rows cannot be kept in scratch memory. Each stage then runs alone, on tiles of its rows."""
    for number in range(call.program.tensor_count):
        tensor = call.tensors[number]
        if tensor.place == CONVERTED:
            if tensor.item_bytes * _least_block(call) > _BLOCK_LIMIT or tensor.array.shape[call.rank] > 1:
                return True
        elif tensor.writer and not tensor.target and is_large_rows(tensor):
            if not _can_share_a_pass(call, tensor.writer):
                return True
    return False


@native
def _uses_a_sum(call: Call, stage: Stage, group: int) -> bool:
    """A sum over the batch is not whole until its group has ended."""
    for position in range(use_count(stage)):
        if used(call, stage, position).summed_in == group:
            return True
    return False


@native
def form_groups(call: Call) -> None:
    """Number the groups that will run from 1, and note the first and the last that use each tensor."""
    call.is_streaming = _should_stream(call)
    group, compiled, is_open = 0, 0, False
    for number in range(call.stage_count):
        stage = call.stages[number]
        can_share = not call.is_streaming and _can_share_a_pass(call, stage)
        is_alike = is_open and stage.group == compiled and stage.span == call.stages[number - 1].span
        if not (can_share and is_alike) or _uses_a_sum(call, stage, group):
            group += 1
        compiled, stage.group, is_open = stage.group, group, can_share
        for position in range(use_count(stage)):
            tensor = used(call, stage, position)
            tensor.first_group, tensor.last_group = tensor.first_group or group, group
            if position < stage.table.summed_count and stage.sums_batch:
                tensor.summed_in = group


@native
def group_end(call: Call, first: int) -> int:
    end = first + 1
    while end < call.stage_count and call.stages[end].group == call.stages[first].group:
        end += 1
    return end


@native
def is_alone(call: Call, number: int) -> bool:
    return group_end(call, number) == number + 1 and (
        number == 0 or call.stages[number - 1].group != call.stages[number].group
    )
