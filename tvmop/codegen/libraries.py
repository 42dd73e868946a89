"""Stages that native code may compute in place of their kernels: products by BLAS, and routines that have `native`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from tvmop.codegen.native import blas
from tvmop.codegen.native.contexts import run_tasks, should_stop
from tvmop.codegen.native.language import Function, address, invoke, local, local_array, native
from tvmop.errors import DefinitionError
from tvmop.format.abi import MAX_RANK, Array, Context, Status
from tvmop.format.structs import Pointer, Struct
from tvmop.ir.scalars import indices
from tvmop.ir.tensors.routine import Native, Routine
from tvmop.ir.tensors.tensor import Stage, Tensor

_NEW = 0  # in place of a dimension: one of size 1 that the tensor lacks
_MOST_TASKS = 64
_PRODUCT = Native(blas.is_large_product, blas.multiply_arrays)


class _Operand(Struct):
    """How one item is cut from an array. Dimensions count from the end, so that they are negative."""

    rank: int  # of an item
    dimensions: Pointer[int]  # for each axis of an item
    leading: int  # the dimension after the last of those along which the items lie


class _Call(Struct):
    should_run: int
    run: int
    count: int  # of operands
    operands: Pointer[_Operand]
    is_threaded: bool


class _Work(Struct):
    context: Context
    call: _Call
    arrays: Pointer[Array]
    items: int
    tasks: int
    status: int


@native
def _should_run(context: Context, call: _Call, arrays: Pointer[Array]) -> bool:
    first = local_array(Array, call.count)
    _cut(call, arrays, 0, first, local_array(int, 2 * MAX_RANK * call.count))
    return invoke(call.should_run, context, first, _count_items(call, arrays)) != 0


@native
def _run(context: Context, call: _Call, arrays: Pointer[Array]) -> Status:
    work = local(_Work)
    work.context, work.call, work.arrays, work.items = context, call, arrays, _count_items(call, arrays)
    work.tasks = min(work.items, _MOST_TASKS) if call.is_threaded else 1
    run_tasks(context, address(_run_items), address(work), work.tasks)
    return cast(Status, work.status)


@native
def _run_items(work: _Work, task: int, thread: int) -> None:
    call, first = work.call, work.items * task // work.tasks
    item, words = local_array(Array, call.count), local_array(int, 2 * MAX_RANK * call.count)
    for number in range(first, work.items * (task + 1) // work.tasks):
        _cut(call, work.arrays, number, item, words)
        status = Status.STOPPED if number and should_stop(work.context) else invoke(call.run, work.context, item)
        if status != Status.DONE:
            work.status = status
            return


@native
def _count_items(call: _Call, arrays: Pointer[Array]) -> int:
    result, count = arrays[call.count - 1], 1
    for axis in range(result.ndim + call.operands[call.count - 1].leading):
        count *= result.shape[axis]
    return count


@native
def _cut(call: _Call, arrays: Pointer[Array], number: int, item: Pointer[Array], words: Pointer[int]) -> None:
    """Fill `item` with a view of each array. Their shapes and strides are kept in `words`."""
    result = arrays[call.count - 1]
    leading = result.ndim + call.operands[call.count - 1].leading
    for i in range(call.count):
        whole, operand, view = arrays[i], call.operands[i], item[i]
        view.data, view.dtype, view.flags, view.ndim = whole.data, whole.dtype, whole.flags, operand.rank
        view.shape, view.strides = words + 2 * i * MAX_RANK, words + (2 * i + 1) * MAX_RANK
        for axis in range(operand.rank):
            dimension = operand.dimensions[axis]
            view.shape[axis] = 1 if dimension == _NEW else whole.shape[whole.ndim + dimension]
            view.strides[axis] = 0 if dimension == _NEW or not whole.strides else whole.strides[whole.ndim + dimension]
        rest, axis = number, leading - 1
        while rest:
            if axis < whole.ndim + operand.leading and whole.shape[axis] > 1:
                view.data += rest % result.shape[axis] * whole.strides[axis]
            rest, axis = rest // result.shape[axis], axis - 1


class Replacement(NamedTuple):
    """Both functions take (context, details, arrays): an array for each of `reads`, and then for each result.

    All have the same number of batch axes, of size 1 where they are broadcast. `should_run` uses only the dtypes and
    the shapes, and `run` takes any strides and alignment.
    """

    reads: tuple[Tensor, ...]
    details: Struct
    should_run: Any = _should_run
    run: Any = _run


def replacement(outputs: tuple[Tensor, ...], source: Stage | Routine) -> Replacement | None:
    """Native code that gives `outputs` as `source` does, at the sizes where it is faster."""
    return _of_routine(outputs, source) if isinstance(source, Routine) else _of_product(source)


def _of_routine(outputs: Sequence[Tensor], source: Routine) -> Replacement | None:
    """A routine's axes count as batch axes, so each operand must have them all."""
    if source.native is None or not source.has_operands:
        return None
    if not all(isinstance(function, Function) for function in (source.native.should_run, source.native.run)):
        raise DefinitionError(f"{source.name}: a tvmop.Native holds two functions that have @native")
    tensors, ranks = (*source.operands, *outputs), (*source.ranks, *(t.ndim - len(source.axes) for t in outputs))
    if any(t.ndim - rank != len(source.axes) for t, rank in zip(tensors, ranks, strict=True)):
        return None
    operands = [_Operand(rank=rank, dimensions=tuple(range(-rank, 0)), leading=-rank) for rank in ranks]
    return Replacement(source.operands, _call(source.native, operands))


def _of_product(stage: Stage) -> Replacement | None:
    """A sum over k of a[m, k] * b[k, n], or of a[m, k] * b[k]. Either factor may be transposed.

    The items of a batch may lie along one more axis, which comes first in the tensors that have it.
    """
    value, items = stage.values[0], stage.indices[:-2]
    if len(stage.values) > 1:
        return None
    if stage.combiner != "sum" or len(stage.reduced) != 1 or len(stage.indices) not in (1, 2, 3) or value.op != "mul":
        return None
    if value.dtype not in ("float32", "float64") or any(factor.op != "load" for factor in value.args):
        return None
    (m, n, *_), k = (*stage.indices[len(items) :], None), stage.reduced[0]
    a, b = sorted(value.args, key=lambda load: m not in load.args)
    operands = []
    for given, axes in ((a.args, (m, k)), (b.args, (k, n)), (stage.indices, (m, n))):
        positions = given[1:] if given[:1] == items else given
        if len(set(positions)) != len(positions) or set(positions) != set(axes) - {None}:
            return None
        dimensions = tuple(_NEW if axis is None else positions.index(axis) - len(positions) for axis in axes)
        operands.append(_Operand(rank=2, dimensions=dimensions, leading=-len(positions)))
    if not all(indices.same_shape(load.attr.shape, list(map(indices.extent, load.args))) for load in (a, b)):
        return None
    return Replacement((a.attr, b.attr), _call(_PRODUCT, operands))


def _call(functions: Native, operands: Sequence[_Operand]) -> _Call:
    return _Call(**functions._asdict(), count=len(operands), operands=tuple(operands))


def gpu_limit(source: Stage | Routine) -> tuple[Any, int, str] | None:
    """For tensor_abi.Step.limit: an expression of the sizes, the most that it may be, and what it stands for."""
    if not isinstance(source, Routine) or source.gpu_limit is None or not source.has_operands:
        return None
    description, measure, most = source.gpu_limit
    shapes = (operand.sizes[operand.ndim - rank :] for operand, rank in zip(source.operands, source.ranks, strict=True))
    return indices.expression(indices.index(measure(*shapes)).node), most, description
