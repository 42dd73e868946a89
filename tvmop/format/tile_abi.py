"""The contract between generated code and the runtime. Every field is a 64-bit word.

A CPU kernel is `void kernel(int64 *operands, int64 rows, int64 columns, int64 wanted)`. It computes one tile.
`operands` holds an Operand (address, row stride, column stride, in bytes) for each input, then each output.
A column stride is the item size; or 0, for an input with one value per row. Nothing need be aligned.
Bit k of `wanted` asks for output k. Built libraries depend on this paragraph: it changes only with the format.

A shared object whose kernels have long loops exports the word STOP_HOOK. If that is not 0 it is a function, which
they call now and then, and they leave their loops when it returns anything but 0.

The structures after Operand pass only between parts of the same release.
"""

from __future__ import annotations

from tvmop.format.structs import Pointer, Struct

STOP_HOOK = "tvmop_stop_hook"
LEAST_REUSE = 4  # times that an element is used, for work on it alone to be worth storing
MAX_OPERANDS = 64  # the bits of `wanted`, and NumPy's limit for a ufunc

MAX_THREADS = 256
LEAST_POOLED_BYTES, MAX_POOLED_BYTES = 1 << 17, 1 << 26  # of one freed block that is kept, and of all of them
MIN_TASKS = 4  # less work than this is not worth waking a thread for
TASK_WORK = 1 << 19  # in units of Kernel.cost: a few microseconds
MEMORY_COST = 2  # of moving a byte, in the same units

CALL_SHAPE, NO_AXES = -1, -2  # what an output may be summed to, beside the shape of an input
PER_ELEMENT = 1 << 16  # an array's flag: when inferring, this output is not to be summed


class Operand(Struct):
    """A kernel's view of one array."""

    start: int
    row_stride: int
    column_stride: int


class ElementwiseKernel(Struct):
    """All that an entry knows of its op."""

    function: int
    inputs: int
    outputs: int
    dtypes: Pointer[int]  # of the inputs and then the outputs, as codes of tvmop.format.abi
    cost: int
    is_parallel: bool
    auto_broadcast: bool  # without it, an input has the call's shape or no axes
    optional: int  # a bit for each input that counts as zeros if it is not PRESENT
    # For each output: the input whose shape it is inferred to have, CALL_SHAPE or NO_AXES. If it is not CALL_SHAPE,
    # the output is summed to whatever shape it is given with. 0 stands for CALL_SHAPE throughout.
    summed_to: Pointer[int]
    checks: Checks  # or 0
    hoisting_count: int
    hoistings: Pointer[Hoisting]
    unhoisted: int  # a bit for each input for which one could be compiled. A call that is DECLINING may be declined.


class Hoisting(Struct):
    """The same work in two kernels, for calls in which some inputs are broadcast."""

    inputs: int  # a bit for each of those
    early: ElementwiseKernel  # takes just those
    rest: ElementwiseKernel  # takes all the inputs, and then the results of `early`


class Checks(Struct):
    """They are numbered as the op's requirements, and then as the arguments that must be natural."""

    first_argument: int  # the op's arguments are the kernel's inputs from this one on
    counter: ElementwiseKernel  # or 0. It takes the arguments, and gives 1 where each requirement fails.
    natural: Pointer[int]  # the arguments that may not be negative, with -1 for one that this variant exempts
    natural_count: int
    messages: Pointer[int]  # the address of a text for each check


class UfuncLoop(Struct):
    """The data of a ufunc's loop for one variant."""

    entry: int
    entry_arrays: int  # it may have more outputs than the ufunc
    kernel: int  # or 0, if the entry has more to do than call it: conversions or checks
    least_shared: int  # the size from which threads pay
    inputs: int
    operands: int
    dtypes: Pointer[int]
    errors: Pointer[int]  # the class of the exception for each of the entry's checks
