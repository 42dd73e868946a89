"""A call of a program of stages, from its arrays to its status."""

from __future__ import annotations

from typing import cast

from tvmop.codegen.native import contexts
from tvmop.codegen.native.elementwise.copies import copy
from tvmop.codegen.native.language import address, local, local_array, native
from tvmop.codegen.native.stages import binding, grouping, observing, selection, specialisations, storage
from tvmop.codegen.native.stages.groups import run_group
from tvmop.codegen.native.stages.state import (
    RECOMPUTED,
    SMALL_BYTES,
    Call,
    arena_bytes,
    operand,
    size_of,
    use_count,
    used,
    words,
)
from tvmop.codegen.native.stages.tables import ProgramTable
from tvmop.format.abi import DECLINING, INFERRING, MAX_RANK, SAVED, UNCHECKED, Array, Context, Status
from tvmop.format.structs import Byte, Pointer

_STACK_ARENA = 12 << 10  # bytes
_BAD_SHAPES = "the arrays' shapes do not fit the signature"


@native
def run_program(program: ProgramTable, context: Context, arrays: Pointer[Array], options: Pointer[int]) -> int:
    call, on_stack = local(Call), local_array(Byte, _STACK_ARENA)
    call.program, call.context, call.arrays = program, context, arrays
    call.rank, call.order = binding.leading_rank(program, arrays), local_array(int, MAX_RANK)
    if call.rank < 0:
        return contexts.fail(context, Status.BAD_SHAPES, _BAD_SHAPES)
    size, call.small = arena_bytes(program, max(1, call.rank)), address(local_array(Byte, SMALL_BYTES))
    arena = call.free = contexts.allocate(context, size, False) if size > _STACK_ARENA else address(on_stack)
    status = _bind_and_run(call, options) if arena else Status.NO_MEMORY
    if arena and size > _STACK_ARENA:
        contexts.release(context, arena, size)
    if status == Status.BAD_SHAPES:
        return contexts.fail(context, status, _BAD_SHAPES)
    if status == Status.NO_MEMORY or status == Status.STOPPED:
        return contexts.fail(context, status, "the call was stopped" if status == Status.STOPPED else "out of memory")
    return status


@native
def _bind_and_run(call: Call, options: Pointer[int]) -> int:
    program = call.program
    if not binding.bind(call, options):
        return Status.BAD_SHAPES
    for number in range(program.reduced_count):
        if call.sizes[program.reduced[number]] <= 0:
            return run_program(program.default, call.context, call.arrays, options)
    if program.declines_large and call.context.flags & DECLINING and specialisations.is_large(call):
        return Status.DECLINED
    if call.context.flags & INFERRING:
        return Status.DONE if binding.infer(call) else Status.BAD_SHAPES
    if not binding.outputs_fit(call):
        return Status.BAD_SHAPES
    binding.merge_leading_axes(call)
    if program.declines_all or (program.specialisation_count and specialisations.is_large(call)):
        own = specialisations.first_suitable(call)
        if own:
            return run_program(own.program, call.context, specialisations.arrays_for(call, own), options)
    if program.declines_all:
        return Status.DECLINED
    selection.select_stages(call)
    selection.choose_lanes(call)
    storage.use_callers_arrays(call)
    call.is_bypassing = storage.outgrows_cache(call)
    grouping.form_groups(call)
    storage.place_the_rest(call)
    status = _run_groups(call) or _check(call) or _deliver(call)
    for number in range(program.tensor_count):
        storage.let_go(call, call.tensors[number])
    return status


@native
def _run_groups(call: Call) -> int:
    call.preludes = words(call, call.stage_count) + call.stage_count  # it is filled from the end
    call.converted, first = words(call, call.program.tensor_count), 0
    while first < call.stage_count:
        end = grouping.group_end(call, first)
        if operand(call, call.stages[first], 0).place != RECOMPUTED:
            started = observing.now(call)
            status = run_group(call, first, end)
            if status != Status.DONE:
                return status
            observing.report(call, first, end, started)
        for number in range(first, end):
            stage = call.stages[number]
            for position in range(use_count(stage)):
                tensor = used(call, stage, position)
                if tensor.last_group == stage.group and not tensor.is_result:
                    storage.let_go(call, tensor)
        first = end
    return Status.DONE


@native
def _check(call: Call) -> int:
    for number in range(0 if call.context.flags & UNCHECKED else call.program.check_count):
        check = call.program.checks[number]
        failures = call.tensors[check.failures].array
        for item in range(size_of(failures)):
            if cast(Pointer[float], failures.data)[item] != 0:
                call.context.failed = number
                return contexts.fail(call.context, Status.FAILED_CHECK, check.message)
    return Status.DONE


@native
def _deliver(call: Call) -> int:
    """Copy each result that was not computed in the caller's array."""
    for position in range(call.program.input_count, call.program.array_count):
        array = cast(Array, call.merged[position])
        if array and not array.flags & SAVED:
            tensor = call.tensors[call.program.arrays[position].tensor]
            status = Status.DONE if tensor.target is array else copy(call.context, tensor.given or tensor.array, array)
            if status != Status.DONE:
                return status
    return Status.DONE
