"""Runs a kernel on NumPy arrays."""

import ctypes
import struct
from collections.abc import Sequence

import numpy as np

from tvmop.runtime.compiled import Compiled
from tvmop.runtime.cpu import native, planner
from tvmop.runtime.layout import Shape

_MAX_ACCUMULATOR_BYTES = 1 << 22
_read_pointer, _DATA_OFFSET = ctypes.c_size_t.from_address, object.__basicsize__


def address(array: np.ndarray) -> int:
    """The data pointer, which NumPy's ABI puts right after the object header. `array.ctypes` takes 8 times as long."""
    return _read_pointer(id(array) + _DATA_OFFSET).value


def run(
    kernel: Compiled, shape: Shape, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray | None], accumulate: int
) -> None:
    plan = planner.plan(
        kernel,
        shape,
        tuple([(a.shape, a.strides, a.dtype) for a in inputs]),
        tuple([None if a is None else (a.shape, a.strides, a.dtype) for a in outputs]),
        accumulate,
    )
    arrays = [*inputs, *[a for a in outputs if a is not None]]
    if not plan.accumulators:
        _execute(plan, arrays)
    elif sum(8 * a.planes * a.size for a in plan.accumulators) > _MAX_ACCUMULATOR_BYTES:
        largest = max(plan.accumulators, key=lambda a: a.planes * a.size).output
        _run_in_parts(kernel, shape, inputs, outputs, accumulate, largest)
    else:
        sums = [np.zeros((a.planes, a.size)) for a in plan.accumulators]
        _execute(plan, arrays + sums)
        for accumulator, planes in zip(plan.accumulators, sums, strict=True):
            target = outputs[accumulator.output]
            assert target is not None
            _finish(planes, accumulator.strides, target, bool(accumulate >> accumulator.output & 1))


def _execute(plan: planner.Plan, arrays: Sequence[np.ndarray]) -> None:
    native.library().tvmop_run(plan.words, struct.pack(f"{len(arrays)}N", *map(address, arrays)))


@np.errstate(all="ignore")
def _finish(planes: np.ndarray, strides: Shape, target: np.ndarray, accumulate: bool) -> None:
    left = len(planes)
    while left > 1:
        half = left // 2
        left -= half
        planes[:half] += planes[left : left + half]
    total = np.ndarray(target.shape, planes.dtype, planes, strides=strides)
    target[...] = total + target if accumulate else total


def _run_in_parts(
    kernel: Compiled,
    shape: Shape,
    inputs: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray | None],
    accumulate: int,
    largest: int,
) -> None:
    """Bound the accumulators' memory, by halving an axis that the largest summed output keeps."""
    padded = [None if a is None else a[(None,) * (len(shape) - a.ndim) + (...,)] for a in (*inputs, *outputs)]
    leader = padded[len(inputs) + largest]
    assert leader is not None
    axis = max((i for i in range(len(shape)) if leader.shape[i] > 1), key=lambda i: abs(leader.strides[i]))
    apart = [a is not None and a.shape[axis] == 1 for a in padded[len(inputs) :]]
    if any(apart):  # sums along that axis get a pass of their own, before any input is overwritten in place
        run(kernel, shape, inputs, [a if alone else None for a, alone in zip(outputs, apart, strict=True)], accumulate)
    for part in slice(shape[axis] // 2), slice(shape[axis] // 2, None):
        cut: list = [a if a is None or a.shape[axis] == 1 else a[(slice(None),) * axis + (part,)] for a in padded]
        part_shape = (*shape[:axis], len(range(shape[axis])[part]), *shape[axis + 1 :])
        rest = [None if alone else a for a, alone in zip(cut[len(inputs) :], apart, strict=True)]
        run(kernel, part_shape, cut[: len(inputs)], rest, accumulate)
