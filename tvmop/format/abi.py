"""How a library is called. This changes only with the format.

Each variant of an op has, for each mode, one entry: `Status entry(Context *, Array *arrays, int64 *options)`.
`arrays` has the program's inputs, then its outputs, and then one for each of its checks, which receives the indices
that are out of range. An array has any leading axes, which broadcast, and then the dimensions of the signature.
`options` has the op's integer keywords.

The entry binds the sizes, checks them, picks a schedule and runs it. It needs nothing but the C library.
"""

from __future__ import annotations

from enum import IntEnum

from tvmop.format import dtypes
from tvmop.format.structs import Byte, Pointer, Struct

MAX_RANK = 64
DTYPE_CODES = {dtype: code for code, dtype in enumerate(dtypes.ALL)}
ITEM_SIZES = tuple(map(dtypes.itemsize, dtypes.ALL))  # by code

# The flags of an array.
PRESENT = 1  # an input that is given, or an output that is wanted
SAVED = 2  # an output whose values the caller has from an earlier call. It may be read, and is never written.
ADDING = 4  # an output that is added to
SWAPPED = 8  # its bytes are in the other order
COUNTING = 16  # a uint64 input with no memory: each element is its own address, divided by 8
WANTS_ZEROS = 32  # set when inferring, on an output that the entry would otherwise have to clear
HOLDS_ZEROS = 64  # the caller has cleared this output, as fresh memory often is for free

# The flags of a context.
INFERRING = 1  # only bind, and give each wanted output its ndim, its shape, and the dense strides that suit the inputs
UNCHECKED = 2  # skip the checks of values
DECLINING = 4  # the caller can compile kernels that suit a large call better, so the entry may return DECLINED


class Status(IntEnum):
    DONE, BAD_SHAPES, FAILED_CHECK, NO_MEMORY, STOPPED, DECLINED = range(6)


class Observation(IntEnum):
    """For each stage of a group come the bytes of its tensors and its threads' nanoseconds; then the group's own."""

    RESULT, WHOLE, TILE, PARTS, KERNEL, LIBRARY, GROUP = range(7)


class Array(Struct):
    """Any dtype, strides and alignment. An output may not overlap another array, but for an elementwise op in place.

    When it is inferring, the entry needs room for MAX_RANK words in an output's `shape` and `strides`.
    """

    data: int
    dtype: int  # one of DTYPE_CODES
    flags: int
    ndim: int
    shape: Pointer[int]
    strides: Pointer[int]  # in bytes


class Context(Struct):
    """What the caller lends to an entry, for one call at a time. Any field may be 0."""

    flags: int
    parallel: int  # parallel(task, closure, count, threads) calls task(closure, number, thread) for each number
    threads: int  # the most that `parallel` may use
    allocate: int  # allocate(bytes, zeroed) gives scratch memory, or 0
    release: int  # release(address, bytes)
    should_stop: int  # should_stop() is not 0 once the call is cancelled
    routines: int  # the address of a table of BLAS and LAPACK. Without it, generated kernels do their work.
    stream: int  # on a GPU, where the work is queued
    launch: int  # on a GPU, launch(stream, Launch *)
    observe: int  # observe(Observation, a tensor's name or 0, amount), on the calling thread

    # The entry writes the rest.
    held: int  # bytes of scratch memory
    most_held: int
    failed: int  # for FAILED_CHECK, the number of the check
    message: Pointer[Byte]  # for any failure, a constant text


class Launch(Struct):
    """One kernel's run on a GPU."""

    image: int
    symbol: Pointer[Byte]
    grid: Pointer[int]  # blocks along x, y and z
    block: Pointer[int]  # threads along x, y and z
    shared_bytes: int
    parameters: Pointer[int]
    parameter_count: int
