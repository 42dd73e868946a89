"""Turns a kernel and its operands' layouts into a plan, once for each combination."""

from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from tvmop import abi, dtypes
from tvmop.runtime.compiled import Compiled
from tvmop.runtime.cpu import tiling
from tvmop.runtime.cpu.program import Program, Tile
from tvmop.runtime.layout import Axis, Layout, Shape, merge_axes

_DOUBLE = np.dtype("float64")
_CACHE_BYTES = 33 << 10
_MEMORY_COST = 2  # of moving a byte, in units of Kernel.cost


class Accumulator(NamedTuple):
    """Partial sums of one output, as float64 planes that add up to it."""

    output: int
    planes: int
    size: int
    strides: Shape  # of a plane, along the output's own axes


class Plan(NamedTuple):
    """The driver's arguments are the inputs, the outputs that are wanted, then the accumulators."""

    words: bytes
    accumulators: tuple[Accumulator, ...]


def cost_of(kernel: Compiled, operands: Sequence[np.dtype]) -> int:
    return kernel.cost + _MEMORY_COST * sum(dtype.itemsize for dtype in operands)


@lru_cache(maxsize=1024)
def plan(
    kernel: Compiled,
    shape: Shape,
    inputs: tuple[tuple[Shape, Shape, np.dtype], ...],
    outputs: tuple[tuple[Shape, Shape, np.dtype] | None, ...],
    accumulate: int,
) -> Plan:
    """An output smaller than `shape` is summed into. Bit k of `accumulate` adds to output k instead of writing it."""
    wanted = [k for k, output in enumerate(outputs) if output is not None]
    layouts = [Layout(*layout) for layout in (*inputs, *outputs) if layout is not None]
    written = range(len(inputs), len(layouts))
    axes = merge_axes(shape, layouts, leaders=[*written, *range(len(inputs))])
    itemsizes = tuple(layout.dtype.itemsize for layout in layouts)
    cost = cost_of(kernel, [layout.dtype for layout in layouts])
    accumulators: list[Accumulator] = []

    def attempt(budget: int) -> Program:
        accumulators.clear()
        program = Program(tiling.cut(axes, itemsizes, written, cost, budget))
        cut = program.tiling
        tiles = [program.operand(i, _strides(cut.axes, i), layout.dtype) for i, layout in enumerate(layouts)]
        targets = {k: tiles[operand] for k, operand in zip(wanted, written, strict=True)}
        summed = {k for k, o in zip(wanted, written, strict=True) if cut.kept_size(o) < prod(shape)}
        later = {k for k in wanted if k in summed or accumulate >> k & 1}
        results = call_kernel(program, kernel, tiles[: len(inputs)], targets, later)
        for k, operand in zip(wanted, written, strict=True):
            if k not in later:
                continue
            target = targets[k]
            result, region = program.sum(results[k], rows=not target.row_stride, columns=not target.column_stride)
            if operand in cut.accumulated:
                accumulator, totals = _accumulator(program, k, operand, layouts, len(accumulators), result.dtype)
                accumulators.append(accumulator)
                program.update("accumulate" if len(totals) > 1 else "add_float64", "float64", totals, result, region)
            elif accumulate >> k & 1:
                dtype = dtypes.common(result.dtype, target.dtype)
                program.update(f"add_{dtype}", dtype, [target], result, region)
            else:
                program.deliver(result, target, region)
        return program

    return Plan(fit(attempt, cost).tobytes(), tuple(accumulators))


def fit(attempt: Callable[[int], Program], cost: int) -> "array[int]":
    """The plan with the largest tiles whose buffers fit the first-level cache."""
    budget = tiling.tile_size(cost)
    while (program := attempt(budget)).scratch_used > (_CACHE_BYTES if budget > 64 else abi.SCRATCH_BYTES):
        budget = max(1, min(budget * 3 // 4, budget * _CACHE_BYTES // program.scratch_used))
    return program.encode()


def call_kernel(
    program: Program, kernel: Compiled, inputs: Sequence[Tile], targets: dict[int, Tile], held: set[int]
) -> dict[int, Tile]:
    """Add the kernel's step. The outputs in `held` are left in buffers, and the rest go to their targets."""
    region = program.region
    fetched = [program.fetch(t, dtype, region, constant=True) for t, dtype in zip(inputs, kernel.inputs, strict=True)]
    results = {
        k: program.buffer(kernel.outputs[k], region) if k in held else program.destination(t, kernel.outputs[k], region)
        for k, t in targets.items()
    }
    unused = next(iter(results.values()))
    written = [results.get(k, unused) for k in range(len(kernel.outputs))]
    program.call(kernel.address, [*fetched, *written], region, option=sum(1 << k for k in targets))
    for k in targets.keys() - held:
        program.deliver(results[k], targets[k], region)
    return results


def _strides(axes: Sequence[Axis], operand: int) -> Shape:
    return tuple(axis.strides[operand] for axis in axes)


def _accumulator(
    program: Program, output: int, operand: int, layouts: Sequence[Layout], number: int, dtype: str
) -> tuple[Accumulator, list[Tile]]:
    """Float32 terms add up exactly enough in float64. Float64 terms get a second plane for the rounding errors."""
    cut, layout = program.tiling, layouts[operand]
    own, size, words = _strides(cut.axes, operand), cut.kept_size(operand), 1 + (dtype == "float64")
    # Packed in the order that the output has in memory, so that axes which merged for it merge here too.
    steps = {abs(stride): extent for extent, stride in zip(*layout[:2], strict=True) if extent > 1}

    def packed(stride: int) -> int:
        return 8 * prod(extent for step, extent in steps.items() if step < abs(stride)) if stride else 0

    strides = tuple(map(packed, own))
    tiles = [
        program.operand(len(layouts) + number, strides, _DOUBLE, per_chunk=8 * size, offset=8 * size * cut.chunks * i)
        for i in range(words)
    ]
    return Accumulator(output, cut.chunks * words, size, tuple(map(packed, layout.strides))), tiles
