"""The bridge from Python to an entry: a built-in function that runs a PreparedCall on NumPy's arrays and numbers.

It groups each array's axes, asks the entry for the results' shapes, allocates them, and calls the entry without the
GIL. It words no errors: it returns a list that describes the failure, and Python then makes the call with its checks.
"""

# mypy: disable-error-code="empty-body"

from typing import cast

from tvmop.codegen.native import cpython, interrupts
from tvmop.codegen.native.language import address, external, invoke, local, local_array, native
from tvmop.codegen.native.ndarrays import NUMPY, NdArray, Py_DecRef, Py_IncRef, new_array
from tvmop.codegen.native.process import process_context
from tvmop.format.abi import HOLDS_ZEROS, INFERRING, MAX_RANK, WANTS_ZEROS, Array, Context, Status
from tvmop.format.bridge_abi import INFERRED, ONE, Origin, PreparedCall, Result, Size, Slot
from tvmop.format.structs import WORD, Int32, Pointer, Struct


@external
def PyTuple_New(count: int) -> int: ...
@external
def PyTuple_GetItem(items: int, index: int) -> int: ...
@external
def PyTuple_SetItem(items: int, index: int, item: int) -> Int32: ...
@external
def PyList_New(count: int) -> int: ...
@external
def PyList_SetItem(items: int, index: int, item: int) -> Int32: ...
@external
def PyLong_AsVoidPtr(number: int) -> int: ...
@external
def PyLong_FromLongLong(number: int) -> int: ...
@external
def PyErr_SetObject(kind: int, message: int) -> None: ...
@external
def PyErr_Clear() -> None: ...
@external
def PyEval_SaveThread() -> int: ...
@external
def PyEval_RestoreThread(state: int) -> None: ...


class _Call(Struct):
    """One run of a prepared call. Each slot has one of the `arrays`, one of the `objects`, and one of the `numbers`."""

    prepared: PreparedCall
    passed: Pointer[int]
    context: Context
    arrays: Pointer[Array]
    objects: Pointer[int]  # a reference to each output
    numbers: Pointer[int]


class _Span(Struct):
    start: int
    stop: int


@native
def _group_axes(slot: Slot, source: NdArray, array: Array) -> bool:
    """Describe `source` to the entry. False if the axes of some group do not lie end to end."""
    array.data = source.data
    for dimension in range(slot.group_count):
        group, size, stride = slot.groups[dimension], 1, 0
        for place in range(group.count - 1, -1, -1):
            axis = group.axes[place]
            if size == 1:
                stride = source.strides[axis]
            elif size and source.shape[axis] > 1 and source.strides[axis] != stride * size:
                return False
            size *= source.shape[axis]
        array.shape[dimension], array.strides[dimension] = size, stride
    return True


@native
def _size(call: _Call, size: Size, inferred: Array) -> int:
    if size.source == INFERRED:
        return inferred.shape[inferred.ndim - size.axis] if size.axis <= inferred.ndim else 1
    return 1 if size.source == ONE else cast(NdArray, call.passed[size.source]).shape[size.axis]


@native
def _describe(call: _Call, number: int) -> bool:
    """Fill in an array that exists before the call. False if it does not fit."""
    slot, array = call.prepared.slots[number], call.arrays[number]
    given = slot.constant or call.passed[slot.source]
    array.flags = slot.flags
    if slot.origin == Origin.COUNTED:
        stride = WORD
        for axis in range(slot.ndim - 1, -1, -1):
            array.shape[axis], array.strides[axis] = _size(call, slot.sizes[axis], array), stride
            stride *= array.shape[axis]
        return True
    if slot.origin == Origin.NUMBER:
        array.data = address(call.numbers + number)
        for dimension in range(slot.group_count):
            array.shape[dimension], array.strides[dimension] = 1, 0
        if invoke(NUMPY.pack, slot.descr, array.data, given) & 1:  # -1, in 32 bits
            PyErr_Clear()
            return False
        return True
    source = cast(NdArray, given)
    for axis in range(slot.ndim if slot.sizes else 0):
        if slot.sizes[axis].source != INFERRED and source.shape[axis] != _size(call, slot.sizes[axis], array):
            return False
    if slot.is_output:
        Py_IncRef(given)
        call.objects[number] = given
    return _group_axes(slot, source, array)


@native
def _allocate(call: _Call, number: int) -> bool:
    """Make an output, whose dimensions the entry has inferred. False if NumPy has raised an exception."""
    slot, array, shape = call.prepared.slots[number], call.arrays[number], local_array(int, MAX_RANK)
    for axis in range(slot.ndim):
        shape[axis] = _size(call, slot.sizes[axis], array)
    zeroed = array.flags & WANTS_ZEROS != 0
    result = new_array(slot, shape, zeroed)
    call.objects[number] = address(result)
    array.ndim, array.flags = slot.group_count, slot.flags | HOLDS_ZEROS * zeroed
    return bool(result) and _group_axes(slot, result, array)


@native
def _find_span(array: Array, itemsize: int, span: _Span) -> None:
    span.start, span.stop = array.data, array.data + itemsize
    for dimension in range(array.ndim):
        reach = (array.shape[dimension] - 1) * array.strides[dimension]
        span.start += min(reach, 0)
        span.stop += max(reach, 0)


@native
def _has_same_elements(a: Array, b: Array) -> bool:
    if a.data != b.data or a.ndim != b.ndim or a.dtype != b.dtype:
        return False
    for dimension in range(a.ndim):
        size = a.shape[dimension]
        if size != b.shape[dimension] or (size > 1 and a.strides[dimension] != b.strides[dimension]):
            return False
    return True


@native
def _stands_apart(call: _Call, number: int) -> bool:
    slots, own, other = call.prepared.slots, local(_Span), local(_Span)
    _find_span(call.arrays[number], slots[number].itemsize, own)
    for i in range(call.prepared.slot_count):
        if i != number and slots[i].origin == Origin.ARRAY:
            _find_span(call.arrays[i], slots[i].itemsize, other)
            may_share = slots[number].may_be_in_place and not slots[i].is_output
            is_in_place = may_share and _has_same_elements(call.arrays[i], call.arrays[number])
            if own.start < other.stop and other.start < own.stop and not is_in_place:
                return False
    return True


@native
def _run(call: _Call) -> int:
    prepared, context = call.prepared, call.context
    for i in range(prepared.slot_count):
        slot = prepared.slots[i]
        if slot.origin == Origin.FRESH:
            call.arrays[i].flags = slot.flags
        elif slot.origin != Origin.ABSENT and not slot.is_output and not _describe(call, i):
            return Status.BAD_SHAPES
    if prepared.allocates:
        context.flags = INFERRING | prepared.flags
        status = invoke(prepared.entry, context, call.arrays, prepared.options)
        if status != Status.DONE:
            return status
    for i in range(prepared.slot_count):
        slot = prepared.slots[i]
        if slot.is_output and not (_allocate(call, i) if slot.origin == Origin.FRESH else _describe(call, i)):
            return Status.BAD_SHAPES
    for i in range(prepared.slot_count):
        if prepared.slots[i].must_stand_apart and not _stands_apart(call, i):
            return Status.BAD_SHAPES
    context.flags = prepared.flags
    state = PyEval_SaveThread()
    interrupts.begin_call()
    status = invoke(prepared.entry, context, call.arrays, prepared.options)
    interrupts.end_call()
    PyEval_RestoreThread(state)
    return status


@native
def _assemble(call: _Call, result: Result) -> int:
    """A new reference to what the call returns, or 0."""
    if result.is_tuple:
        items = PyTuple_New(result.count)
        for i in range(result.count if items else 0):
            item = _assemble(call, result.parts[i])
            if not item:
                Py_DecRef(items)
                return 0
            PyTuple_SetItem(items, i, item)
        return items
    found = call.objects[result.slot] if result.slot >= 0 else NUMPY.none
    Py_IncRef(found)
    is_fresh = result.slot >= 0 and call.prepared.slots[result.slot].origin == Origin.FRESH
    return invoke(NUMPY.scalar_if_0d, found) if is_fresh else found


@native
def _failure(status: int, context: Context) -> int:
    """The list [status, the number of the failed check, the address of the message]."""
    items = PyList_New(3)
    if items:
        PyList_SetItem(items, 0, PyLong_FromLongLong(status))
        PyList_SetItem(items, 1, PyLong_FromLongLong(context.failed))
        PyList_SetItem(items, 2, PyLong_FromLongLong(address(context.message)))
    return items


@native
def call_prepared(owner: int, passed: Pointer[int], _count: int) -> int:
    """`owner` is a tuple that starts with the address of the PreparedCall."""
    call, prepared = local(_Call), cast(PreparedCall, PyLong_AsVoidPtr(PyTuple_GetItem(owner, 0)))
    count = prepared.slot_count
    call.prepared, call.passed, call.context = prepared, passed, local(Context)
    call.arrays, call.objects, call.numbers = (
        local_array(Array, count),
        local_array(int, count),
        local_array(int, count),
    )
    room = local_array(int, prepared.words)
    for i in range(count):
        slot, array = prepared.slots[i], call.arrays[i]
        array.data, array.dtype, array.flags, array.ndim = 0, slot.dtype, 0, slot.group_count
        array.shape, array.strides = room, room + slot.room
        room = room + 2 * slot.room
        call.objects[i] = 0
    process_context(call.context)
    status, found = _run(call), 0
    if status == Status.NO_MEMORY:
        PyErr_SetObject(NUMPY.memory_error, prepared.no_memory)
    if not cpython.PyErr_Occurred():  # NumPy may have raised, or a signal's handler
        found = _assemble(call, prepared.result) if status == Status.DONE else _failure(status, call.context)
    for i in range(count):
        Py_DecRef(call.objects[i])
    return found


EXPORTS = [call_prepared]
