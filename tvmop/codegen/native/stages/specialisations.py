"""Runs the program that was compiled for a call's class, if there is one. See tvmop.format.specialisation."""

from __future__ import annotations

from typing import cast

from tvmop.codegen.native.arithmetic import times
from tvmop.codegen.native.language import native
from tvmop.codegen.native.stages.state import Call, items_in, words
from tvmop.codegen.native.stages.tables import NONE, SpecialisationTable
from tvmop.format.abi import PRESENT, SAVED, Array
from tvmop.format.specialisation import LARGE_CALL
from tvmop.format.structs import WORD, Pointer


@native
def is_large(call: Call) -> bool:
    return times(call.sizes[call.program.points], items_in(call, -1)) >= LARGE_CALL


@native
def first_suitable(call: Call) -> SpecialisationTable:
    """The call's leading axes have been merged."""
    for number in range(call.program.specialisation_count):
        own = call.program.specialisations[number]
        if _has_sizes(call, own) and _has_patterns(call, own) and _has_outputs(call, own):
            return own
    return cast(SpecialisationTable, 0)


@native
def _has_sizes(call: Call, own: SpecialisationTable) -> bool:
    for number in range(own.range_count):
        bounds = own.ranges[number]
        if not bounds.least <= call.sizes[bounds.size] <= bounds.most:
            return False
    return True


@native
def _pattern(call: Call, axis: int) -> int:
    """A bit for each argument that has this leading axis."""
    found = 0
    for number in range(call.program.argument_count):
        position = call.program.arguments[number]
        if position != NONE and cast(Array, call.merged[position]).shape[axis] != 1:
            found |= 1 << number
    return found


@native
def _has_patterns(call: Call, own: SpecialisationTable) -> bool:
    items = 1
    for axis in range(call.rank):
        pattern, is_known = _pattern(call, axis), call.batch[axis] == 1
        for number in range(own.pattern_count):
            is_known |= pattern == own.patterns[number]
        if not is_known:
            return False
        if own.pattern_count and pattern == own.patterns[0]:
            items = times(items, call.batch[axis])
    return own.items.least <= items <= own.items.most


@native
def _has_outputs(call: Call, own: SpecialisationTable) -> bool:
    for position in range(call.program.input_count, call.program.array_count):
        array = cast(Array, call.merged[position])
        is_saved = bool(array) and array.flags & SAVED != 0
        if own.saved[position] and not is_saved:
            return False
        if array and not is_saved and own.program.arrays[position].tensor == NONE:
            return False
    return True


@native
def arrays_for(call: Call, own: SpecialisationTable) -> Pointer[Array]:
    """The call's arrays as the program takes them. The longest axis of its first pattern comes first in their cores."""
    count, lifted = call.program.array_count, NONE
    for axis in range(call.rank if own.lifts else 0):
        if _pattern(call, axis) == own.patterns[0] and (lifted == NONE or call.batch[axis] >= call.batch[lifted]):
            lifted = axis
    arrays = cast(Pointer[Array], words(call, count * Array.byte_count() // WORD))
    for position in range(count):
        array, merged = arrays[position], cast(Array, call.merged[position])
        array.flags = 0
        if merged and (own.saved[position] or not merged.flags & SAVED):
            array.data, array.dtype, array.flags, array.ndim = (
                merged.data,
                merged.dtype,
                merged.flags | PRESENT,
                merged.ndim,
            )
            array.shape, array.strides = merged.shape, merged.strides
            if lifted != NONE:
                _move_to_core(array, lifted, call.rank - 1)
    return arrays


@native
def _move_to_core(array: Array, lifted: int, last: int) -> None:
    """It becomes the last leading axis, or goes if the array is broadcast along it."""
    size, stride = array.shape[lifted], array.strides[lifted]
    for axis in range(lifted, last if size != 1 else array.ndim - 1):
        array.shape[axis], array.strides[axis] = array.shape[axis + 1], array.strides[axis + 1]
    if size == 1:
        array.ndim -= 1
    else:
        array.shape[last], array.strides[last] = size, stride
