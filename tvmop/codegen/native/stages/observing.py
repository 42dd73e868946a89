"""Tells a caller who asks what each kernel of a group took, and where its results were kept."""

from __future__ import annotations

from tvmop.codegen.native import libc
from tvmop.codegen.native.language import invoke, local, native
from tvmop.codegen.native.stages.state import IN_MEMORY, Call, bytes_of, operand
from tvmop.format.abi import Observation


@native
def now(call: Call) -> int:
    """In nanoseconds, or 0 if nobody asks."""
    if not call.context.observe:
        return 0
    time = local(libc.Time)
    libc.clock_gettime(libc.CLOCK_MONOTONIC, time)
    return time.seconds * libc.SECOND + time.nanoseconds


@native
def report(call: Call, first: int, end: int, started: int) -> None:
    """For the group of these stages."""
    observe, elapsed = call.context.observe, now(call) - started
    if not observe:
        return
    for number in range(first, end):
        stage = call.stages[number]
        for position in range(stage.table.write_count):
            tensor = operand(call, stage, position)
            if tensor.place != IN_MEMORY:
                invoke(observe, Observation.TILE, tensor.table.name, tensor.tile_bytes)
            else:
                kind = Observation.RESULT if tensor.is_result else Observation.WHOLE
                invoke(observe, kind, tensor.table.name, bytes_of(tensor))
            if tensor.part_count:
                invoke(observe, Observation.PARTS, tensor.table.name, tensor.all_parts_bytes)
        invoke(observe, Observation.LIBRARY if stage.is_in_library else Observation.KERNEL, 0, stage.nanoseconds)
    invoke(observe, Observation.GROUP, 0, elapsed)
