"""What the entry of every elementwise op does (see tvmop.format.abi), given the constant that describes its kernel."""

from tvmop.codegen.native import contexts
from tvmop.codegen.native.axes import (
    Axis,
    broadcast,
    make_axes,
    memory_order,
    merge_axes,
    set_dense_layout,
    set_strides,
)
from tvmop.codegen.native.contexts import fail
from tvmop.codegen.native.elementwise import execution, hoisting, moves
from tvmop.codegen.native.elementwise.tables import BOOL, DTYPE_COUNT, FLOAT32, FLOAT64, IS_NEGATIVE
from tvmop.codegen.native.elementwise.tiling import Call
from tvmop.codegen.native.language import address, local, local_array, native
from tvmop.format.abi import (
    ADDING,
    DECLINING,
    INFERRING,
    ITEM_SIZES,
    MAX_RANK,
    PRESENT,
    SAVED,
    UNCHECKED,
    Array,
    Context,
    Status,
)
from tvmop.format.structs import WORD, Pointer
from tvmop.format.tile_abi import CALL_SHAPE, NO_AXES, PER_ELEMENT, Checks, ElementwiseKernel, Hoisting

_ZERO = Array(data=(0,), dtype=BOOL, flags=PRESENT)
_COPY_BOOLS = ElementwiseKernel(
    function=moves.move_1, inputs=1, outputs=1, dtypes=(BOOL, BOOL), is_parallel=True, auto_broadcast=True
)


@native
def _summed_to(kernel: ElementwiseKernel, operand: int) -> int:
    is_listed = kernel.summed_to and operand >= kernel.inputs
    return kernel.summed_to[operand - kernel.inputs] if is_listed else CALL_SHAPE


@native
def _is_wanted(array: Array) -> bool:
    return array.flags & (PRESENT | SAVED) == PRESENT


@native
def _gather(call: Call, given: Pointer[Array], count: int) -> int:
    """Copy the first `count` arrays into the call, and find its rank. Returns a Status."""
    kernel = call.kernel
    for operand in range(count):
        array = given[operand]
        if operand >= kernel.inputs and not _is_wanted(array):
            call.arrays[operand].flags = 0
        elif not array.flags & PRESENT:
            if not kernel.optional >> operand & 1:
                return fail(call.context, Status.BAD_SHAPES, "an input is missing")
            call.arrays[operand] = _ZERO
        elif not (0 <= array.ndim <= MAX_RANK and 0 <= array.dtype < DTYPE_COUNT):
            return fail(call.context, Status.BAD_SHAPES, "an array has no valid dtype, or no valid number of axes")
        else:
            call.arrays[operand] = array
            call.rank = max(call.rank, array.ndim)
            call.wanted |= (operand >= kernel.inputs) << operand
    return Status.DONE


@native
def _has_shape(array: Array, shape: Pointer[int], rank: int) -> bool:
    """Apart from leading axes of extent 1."""
    missing = rank - array.ndim
    for i in range(rank):
        if shape[i] != (1 if i < missing else array.shape[i - missing]):
            return False
    return True


@native
def _bind(call: Call, shape: Pointer[int], count: int) -> int:
    """Find the shape of the call, to which outputs count too. Returns a Status."""
    kernel, rank = call.kernel, call.rank
    for i in range(rank):
        shape[i] = 1
    for operand in range(count):
        if call.arrays[operand].flags & PRESENT and not broadcast(shape, rank, call.arrays[operand], 0):
            return fail(call.context, Status.BAD_SHAPES, "the shapes do not broadcast")
    for operand in range(0 if not kernel.auto_broadcast else kernel.inputs, count):
        array = call.arrays[operand]
        if operand < kernel.inputs:
            if array.ndim and (array.ndim != rank or not _has_shape(array, shape, rank)):
                return fail(call.context, Status.BAD_SHAPES, "the shapes must be equal, as auto_broadcast is False")
        elif array.flags and _summed_to(kernel, operand) == CALL_SHAPE and not _has_shape(array, shape, rank):
            return fail(call.context, Status.BAD_SHAPES, "an output is smaller than the result")
    return Status.DONE


@native
def _infer(output: Array, dtype: int, shape: Pointer[int], rank: int, models: Pointer[Array], count: int) -> None:
    """A new result lies in memory as its models do, as in NumPy."""
    axes = local_array(Axis, rank)
    make_axes(axes, shape, rank, local_array(int, rank * count), count)
    for number in range(count):
        set_strides(axes, rank, number, models[number], 0)
    if rank > 1:
        memory_order(axes, rank, count, 0)
    output.ndim = rank
    set_dense_layout(output, axes, rank, ITEM_SIZES[dtype])


@native
def _infer_outputs(call: Call, shape: Pointer[int], given: Pointer[Array]) -> int:
    for operand in range(call.kernel.inputs, call.operands):
        output, model = given[operand], _summed_to(call.kernel, operand)
        if not _is_wanted(output):
            continue
        if not 0 <= output.dtype < DTYPE_COUNT:
            return fail(call.context, Status.BAD_SHAPES, "an output has no valid dtype")
        if model == CALL_SHAPE or output.flags & PER_ELEMENT:
            _infer(output, output.dtype, shape, call.rank, call.arrays, call.kernel.inputs)
        elif model == NO_AXES:
            output.ndim = 0
        else:
            _infer(output, output.dtype, call.arrays[model].shape, call.arrays[model].ndim, call.arrays + model, 1)
    return Status.DONE


@native
def _count_failures(counter: ElementwiseKernel, context: Context, arguments: Pointer[Array], first: int) -> int:
    """Run a kernel that gives 1 where a check fails. Its outputs are the checks from number `first` on."""
    arrays, counts = local_array(Array, counter.inputs + counter.outputs), local_array(float, counter.outputs)
    for i in range(counter.inputs):
        arrays[i] = arguments[i]
    for i in range(counter.outputs):
        count = arrays[counter.inputs + i]
        count.data, count.dtype, count.flags, count.ndim = address(counts + i), FLOAT64, PRESENT, 0
    status = run_elementwise(counter, context, arrays)
    for i in range(counter.outputs if status == Status.DONE else 0):
        if counts[i] != 0:
            context.failed = first + i
            return Status.FAILED_CHECK
    return status


@native
def _check_natural(context: Context, argument: Pointer[Array], number: int) -> int:
    counter, dtype = local(ElementwiseKernel), argument[0].dtype
    counter.function, counter.inputs, counter.outputs = IS_NEGATIVE[dtype], 1, 1
    counter.dtypes, counter.summed_to = local_array(int, 2), (NO_AXES,)  # type: ignore[assignment]
    counter.dtypes[0], counter.dtypes[1] = dtype, FLOAT32
    counter.is_parallel = counter.auto_broadcast = True
    return _count_failures(counter, context, argument, number) if counter.function else Status.DONE


@native
def _check(checks: Checks, context: Context, inputs: Pointer[Array]) -> int:
    arguments, requirements = inputs + checks.first_argument, checks.counter.outputs if checks.counter else 0
    status = int(Status.DONE)
    for i in range(checks.natural_count):
        if status == Status.DONE and checks.natural[i] >= 0:
            status = _check_natural(context, arguments + checks.natural[i], requirements + i)
    if status == Status.DONE and checks.counter:
        status = _count_failures(checks.counter, context, arguments, 0)
    return fail(context, status, checks.messages[context.failed]) if status == Status.FAILED_CHECK else status


@native
def _clear_outputs(call: Call) -> int:
    """In an empty call, an output that has elements is a sum of no terms."""
    pair = local_array(Array, 2)
    pair[0], status = _ZERO, int(Status.DONE)
    for operand in range(call.kernel.inputs, call.operands):
        output = call.arrays[operand]
        if output.flags and not output.flags & ADDING and not _is_empty(output.shape, output.ndim):
            pair[1] = output
            status = status or run_elementwise(_COPY_BOOLS, call.context, pair)
    return status


@native
def _is_empty(shape: Pointer[int], rank: int) -> bool:
    for i in range(rank):
        if shape[i] == 0:
            return True
    return False


@native
def _run_in_two(call: Call, parts: Hoisting) -> int:
    early, inputs, shape = parts.early, call.kernel.inputs, local_array(int, MAX_RANK)
    first, second = local_array(Array, early.inputs + early.outputs), local_array(Array, call.operands + early.outputs)
    each, strides = (
        WORD * hoisting.broadcast_size(call, parts.inputs, shape),
        local_array(int, call.rank * early.outputs),
    )
    memory, count = contexts.allocate(call.context, each * early.outputs, False), 0
    if not memory:
        return fail(call.context, Status.NO_MEMORY, "out of memory")
    for operand in range(call.operands):
        second[operand + (early.outputs if operand >= inputs else 0)] = call.arrays[operand]
        if operand < inputs and parts.inputs >> operand & 1:
            first[count] = call.arrays[operand]
            count += 1
    for k in range(early.outputs):
        hoisting.describe(
            first[count + k], memory + k * each, early.dtypes[count + k], shape, strides + k * call.rank, call.rank
        )
        second[inputs + k] = first[count + k]
    status = run_elementwise(early, call.context, first) or run_elementwise(parts.rest, call.context, second)
    contexts.release(call.context, memory, each * early.outputs)
    return status


@native
def run_elementwise(kernel: ElementwiseKernel, context: Context, arrays: Pointer[Array]) -> int:
    """Returns a Status. Nothing is written unless the shapes fit and the checks pass."""
    call, shape, count = local(Call), local_array(int, MAX_RANK), kernel.inputs + kernel.outputs
    call.kernel, call.context, call.arrays, call.operands = kernel, context, local_array(Array, count), count
    known = kernel.inputs if context.flags & INFERRING else count
    status = _gather(call, arrays, known) or _bind(call, shape, known)
    if status or context.flags & INFERRING:
        return status or _infer_outputs(call, shape, arrays)
    if context.flags & DECLINING and hoisting.could_hoist_more(call):
        return Status.DECLINED
    if kernel.checks and not context.flags & UNCHECKED:
        status = _check(kernel.checks, context, call.arrays)
    if status or not call.wanted:
        return status
    if _is_empty(shape, call.rank):
        return _clear_outputs(call)
    if kernel.hoisting_count and hoisting.first_suitable(call):
        return _run_in_two(call, hoisting.first_suitable(call))
    call.axes = local_array(Axis, call.rank)
    make_axes(call.axes, shape, call.rank, local_array(int, call.rank * count), count)
    for operand in range(count):
        set_strides(call.axes, call.rank, operand, call.arrays[operand], 0)
    if call.rank > 1:
        memory_order(call.axes, call.rank, count, kernel.inputs)
    call.rank = merge_axes(call.axes, call.rank, count)
    return execution.run(call)


EXPORTS = [run_elementwise]
