"""Turns a kernel and its operands' layouts into launches (see tvmop.cuda_abi).

A launch sums along one axis, a few terms per thread, into a small buffer. Launches of the copy kernel sum that
buffer in the same way, until the output's shape is left. The order of additions depends on the shapes alone.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from tvmop import cuda_abi, dtypes
from tvmop.cuda_abi import LANES, RANK, THREADS
from tvmop.runtime.layout import Axis, Layout, Shape, ceil_div, merge_axes

_MAX_BLOCKS = 1 << 16
_MAX_TERMS = 32
_ENOUGH_ITEMS = 1 << 17  # to fill a large GPU


class Place(NamedTuple):
    """An operand of a launch. `array` counts the call's arrays, then the plan's buffers. None is not there."""

    array: int | None
    dtype: str


class Launch(NamedTuple):
    copy: str | None  # the dtype of the copy kernel to run, or None for the op's own kernel
    blocks: int
    parameters: list[int]  # with offsets where the addresses go
    arrays: list[tuple[int, int]]  # (position among the parameters, array)


class Plan(NamedTuple):
    launches: list[Launch]
    buffers: list[tuple[int, str]]  # (elements, dtype)


@lru_cache(maxsize=1024)
def plan(
    result_types: tuple[str, ...], shape: Shape, layouts: tuple[Layout | None, ...], immediate: int, accumulate: int
) -> Plan:
    """`layouts` are the inputs, then the outputs. Bit i of `immediate` says that input i is passed by value."""
    inputs = len(layouts) - len(result_types)
    present = [i for i, layout in enumerate(layouts) if layout is not None]
    filled = [layout or Layout((), (), dtypes.to_numpy("uint8")) for layout in layouts]
    axes = merge_axes(shape, filled, leaders=sorted(present, key=lambda i: i < inputs))
    places = [Place(i if i in present else None, dtypes.name_of(layout.dtype)) for i, layout in enumerate(filled)]
    planner = _Planner(len(layouts))
    planner.add(None, result_types, axes or [Axis(1, (0,) * len(layouts))], places, immediate, accumulate)
    return Plan(planner.launches, planner.buffers)


class _Planner:
    def __init__(self, arrays: int) -> None:
        self.arrays = arrays
        self.launches: list[Launch] = []
        self.buffers: list[tuple[int, str]] = []

    def add(
        self,
        copy: str | None,
        result_types: Sequence[str],
        axes: list[Axis],
        places: list[Place],
        immediate: int,
        accumulate: int,
    ) -> None:
        """One pass per axis that is summed along. Full-size outputs go last, as they may overwrite an input."""
        inputs = len(places) - len(result_types)
        pending = {i for i in range(inputs, len(places)) if places[i].array is not None}
        while pending:
            users = [{i for i in pending if axis.extent > 1 and not axis.strides[i]} for axis in axes]
            summed = set().union(*users)
            along = max(range(len(axes)), key=lambda a: (min(axes[a].extent, _MAX_TERMS) * len(users[a]), -a))
            now = pending if users[along] == summed else users[along]
            chosen = [place if i < inputs or i in now else Place(None, place.dtype) for i, place in enumerate(places)]
            masks = immediate, accumulate
            self._pass(copy, result_types, axes, chosen, *masks, along if summed else None, users[along])
            pending = pending - now

    def _pass(
        self,
        copy: str | None,
        result_types: Sequence[str],
        axes: list[Axis],
        places: list[Place],
        immediate: int,
        accumulate: int,
        along: int | None,
        summed: set[int],
    ) -> None:
        inputs, last, columns = len(places) - len(result_types), len(axes) - 1, axes[-1].extent
        lanes = 1 if along == last and columns <= _MAX_TERMS else LANES
        counts = [*(axis.extent for axis in axes[:-1]), ceil_div(columns, lanes)]  # of items along each axis
        units = [*[1] * last, lanes]  # elements from one item to the next
        extents, terms, term_step = [axis.extent for axis in axes], 1, 0
        if along is not None:
            plenty = min(_MAX_TERMS, max(16 if copy else 4, prod(counts) // _ENOUGH_ITEMS))
            terms = (
                counts[along] if counts[along] <= _MAX_TERMS and (copy or lanes == 1 or counts[along] <= 16) else plenty
            )
            counts[along] = ceil_div(counts[along], terms)
            extents[along] = counts[along] * units[along]
            # Along a row, terms lie far apart so that neighbouring threads read neighbouring vectors.
            term_step, units[along] = (extents[along], lanes) if along == last else (1, terms)

        columnwise = [list(steps) for steps in zip(*(axis.strides for axis in axes), strict=True)]
        operands, later, places = [], [], list(places)
        for i, strides in enumerate(columnwise):
            per_item = [stride * unit for stride, unit in zip(strides, units, strict=True)]
            if i in summed and any(extent > 1 and not stride for extent, stride in zip(extents, strides, strict=True)):
                dtype, added = result_types[i - inputs], accumulate >> i - inputs & 1
                packed = [dtypes.itemsize(dtype) * prod(extents[a + 1 :]) for a in range(len(axes))]
                pairs = [Axis(extent, (new, old)) for extent, new, old in zip(extents, packed, strides, strict=True)]
                buffer = Place(self.arrays + len(self.buffers), dtype)
                self.buffers.append((prod(extents), dtype))
                later.append((dtype, [dtype], _merged(pairs), [buffer, places[i]], 0, added))
                places[i], accumulate = buffer, accumulate & ~(1 << i - inputs)
                strides, per_item = packed, [*packed[:-1], packed[-1] * lanes]
            term_stride = 0 if along is None or i in summed else strides[along] * term_step
            operands.append((strides[-1], term_stride, per_item))

        order = sorted(range(len(axes)), key=lambda a: (a != last, a != along, -a))  # innermost first
        rows = axes[along].extent if along not in (None, last) else 1 << 62
        wanted = sum(1 << k for k, place in enumerate(places[inputs:]) if place.array is not None)
        for starts, sizes in _pieces([counts[a] for a in order]):
            items = prod(sizes)
            blocks = min(ceil_div(items, THREADS), _MAX_BLOCKS)
            header = cuda_abi.Launch(
                ceil_div(items, blocks * THREADS), blocks, items, lanes, terms, columns - starts[0] * lanes,
                term_step * (along == last), rows - sum(starts[1:2]) * terms, wanted, accumulate & wanted,
            )  # fmt: skip
            parameters = [*header, *(word for size in (sizes + [1] * RANK)[: RANK - 1] for word in _divisor(size))]
            arrays = []
            for i, (place, (column_stride, term_stride, per_item)) in enumerate(zip(places, operands, strict=True)):
                steps = [per_item[a] for a in order]
                code = cuda_abi.IMMEDIATE if immediate >> i & 1 else cuda_abi.DTYPE_CODES[place.dtype]
                if place.array is not None:
                    arrays.append((len(parameters), place.array))
                offset = sum(start * step for start, step in zip(starts, steps, strict=True))
                parameters += cuda_abi.Operand(offset, code, column_stride, term_stride, *(steps + [0] * RANK)[:RANK])
            self.launches.append(Launch(copy, blocks, parameters, arrays))
        for rest in later:
            self.add(*rest)


def _merged(axes: list[Axis]) -> list[Axis]:
    shape, byte = tuple(axis.extent for axis in axes), dtypes.to_numpy("uint8")
    return merge_axes(
        shape, [Layout(shape, strides, byte) for strides in zip(*(a.strides for a in axes), strict=True)], [0]
    )


def _divisor(extent: int) -> cuda_abi.Axis:
    """Granlund and Montgomery's division by a constant."""
    shift = 31 + (extent - 1).bit_length()
    return cuda_abi.Axis(extent, (1 << shift) // extent + 1, shift)


def _pieces(counts: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The starts and sizes of boxes that each fit one launch: at most RANK axes, and MAX_ITEMS items."""
    stack = [([0] * len(counts), counts)]
    while stack:
        starts, sizes = stack.pop()
        axis = max((a for a, size in enumerate(sizes) if size > 1), default=0)
        if axis < RANK and prod(sizes) <= cuda_abi.MAX_ITEMS:
            yield starts, sizes
            continue
        half = sizes[axis] // 2
        for start, size in (starts[axis], half), (starts[axis] + half, sizes[axis] - half):
            stack.append(([*starts[:axis], start, *starts[axis + 1 :]], [*sizes[:axis], size, *sizes[axis + 1 :]]))
