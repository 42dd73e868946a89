"""Finds the part of a formula that a call can compute once for each element of its broadcast arguments."""

from typing import cast

from tvmop.codegen.native.arithmetic import times
from tvmop.codegen.native.axes import broadcast
from tvmop.codegen.native.elementwise.tiling import Call
from tvmop.codegen.native.language import local_array, native
from tvmop.format.abi import ITEM_SIZES, MAX_RANK, PRESENT, Array
from tvmop.format.specialisation import LARGE_CALL
from tvmop.format.structs import Pointer
from tvmop.format.tile_abi import LEAST_REUSE, Hoisting

_FEW_ELEMENTS, _MUCH_REUSE = 1 << 18, 32  # one or the other keeps the memory for its results small


@native
def broadcast_size(call: Call, inputs: int, shape: Pointer[int]) -> int:
    """Of those that have a bit in `inputs`. It fills in their `shape`."""
    size = 1
    for i in range(call.rank):
        shape[i] = 1
    for operand in range(call.kernel.inputs):
        if inputs >> operand & 1:
            broadcast(shape, call.rank, call.arrays[operand], 0)
    for i in range(call.rank):
        size = times(size, shape[i])
    return size


@native
def _is_reused(call: Call, inputs: int) -> bool:
    shape = local_array(int, MAX_RANK)
    size, whole = broadcast_size(call, inputs, shape), broadcast_size(call, -1, shape)
    return whole >= LARGE_CALL and size <= whole // (LEAST_REUSE if size <= _FEW_ELEMENTS else _MUCH_REUSE)


@native
def first_suitable(call: Call) -> Hoisting:
    for number in range(call.kernel.hoisting_count):
        if _is_reused(call, call.kernel.hoistings[number].inputs):
            return call.kernel.hoistings[number]
    return cast(Hoisting, 0)


@native
def could_hoist_more(call: Call) -> bool:
    for operand in range(call.kernel.inputs if call.kernel.unhoisted else 0):
        if call.kernel.unhoisted >> operand & 1 and _is_reused(call, 1 << operand):
            return True
    return False


@native
def describe(array: Array, data: int, dtype: int, shape: Pointer[int], strides: Pointer[int], rank: int) -> None:
    """As one in C's order."""
    array.data, array.dtype, array.flags, array.ndim = data, dtype, PRESENT, rank
    array.shape, array.strides, stride = shape, strides, ITEM_SIZES[dtype]
    for i in range(rank - 1, -1, -1):
        strides[i], stride = stride, stride * shape[i]
