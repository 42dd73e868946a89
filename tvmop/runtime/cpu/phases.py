"""Plans an op over tensors for the CPU, as a few phases that the driver runs one after another.

Where the batch is large enough, a phase takes a block of it through several steps, and the tensors between them stay
in a thread's cache. Otherwise a phase is one step, cut along its own axes. Cuts depend on shapes alone, never on the
number of threads.
"""

import os
from collections.abc import Sequence
from functools import partial
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tvmop import abi, dtypes
from tvmop.runtime.cpu import launch, libraries, native, planner, rows
from tvmop.runtime.cpu.program import encode
from tvmop.runtime.cpu.tiling import TASK_WORK, Level
from tvmop.runtime.layout import Shape, ceil_div, dense_strides
from tvmop.runtime.spaces import NUMPY, Space
from tvmop.runtime.tensor.arrangements import OF_ROWS
from tvmop.runtime.tensor.planner import Action, Planner, View
from tvmop.tensor_abi import ACROSS, ALONG, KEPT, MAX_LANES, STRIDED, Schedule, Step, combiner_key

_DOUBLE, _BYTE = np.dtype("float64"), np.dtype("uint8")
_MAX_TASKS, _ENOUGH_TASKS = 256, 32
_BLOCK_BYTES, _MAX_SCRATCH = 96 << 10, 4 << 20
_MAX_COPY, _MAX_TEMPORARY = 1 << 16, 4 << 20  # bytes
# A phase needs a few slots of its own. It has fewer steps and arrays than slots, so those fit the driver too.
_STEP_SLOTS = abi.MAX_SLOTS - 16
_ACROSS_BLOCK = 256  # items, so that each row of a block is a few cache lines
_FREE_PARTIALS, _MAX_PARTIALS = 1 << 16, 1 << 23  # bytes


class Run:
    """A plan for the driver, and the arrays that are its arguments."""

    def __init__(self, words: bytes, arrays: tuple[int, ...]) -> None:
        self.words, self.arrays = words, arrays
        self._drive, self._pick = launch.driving(words), itemgetter(*arrays, 0)  # one more, so that it is a tuple

    def __call__(self, space: Space, arrays: Sequence[Any]) -> None:
        if space is NUMPY:
            self._drive(*self._pick(arrays))
        else:
            space.drive(self.words, self._pick(arrays)[:-1])


class _Use(NamedTuple):
    """A step with its sizes. An operand that is a tensor's number, and not a view, lives in scratch memory."""

    step: Step
    schedule: Schedule
    scalars: Shape
    extents: Shape
    work: int  # per item of the batch
    workspace: int
    operands: list[Any]


class _Side(NamedTuple):
    """Of a tile. `axis` is the phase's, or None if a tile has the whole extent."""

    axis: int | None
    extent: int
    size: int


class CpuPlanner(Planner):
    def reads(self, step: Step) -> Sequence[int]:
        return step.library[1] if step.library and self._in_library(step) else step.reads

    def goes_by_tiles(self, tensor: int, view: View) -> bool:
        is_large = prod(view.shape) * self.dtype(tensor).itemsize > _MAX_TEMPORARY
        return is_large and self.binding.arrangement in OF_ROWS and self.program.tensors[tensor].shape == rows.CORE

    def _in_library(self, step: Step) -> bool:
        return libraries.should_run(step, self.program, self.binding)

    def copying(self, source: View, target: View) -> Action:
        kernel = self.loaded.copy_kernel(dtypes.name_of(target.dtype))
        words = planner.plan(kernel, target.shape, (source.layout,), (target.layout,), 0).words
        return Run(words, (source.array, target.array))

    def add_steps(self) -> None:
        # A user's schedule may write a tensor in several phases, so its packed copy must start from it and go back.
        self._homes: dict[int, View] = {}
        self._written: set[int] = set()
        self._choose_lanes()
        self.converted = {t: self.views.pop(t) for t in self._to_convert()}  # a tile at a time, by each reader
        self.recomputed: dict[int, Step] = {}  # likewise
        self.is_streaming = self._should_stream()
        phases = self._phases()
        results = set(self.views) | {tensor for tensor, _ in self.deliveries}
        for phase in reversed(phases):
            elsewhere = {
                t for other in phases if other is not phase for s in other for t in (*s.writes, *self.reads(s))
            }
            for step in phase:
                is_stored = step.scatters or self._sums_batch(step) or len(phase) == 1
                for tensor in step.writes:
                    if tensor not in self.views and (is_stored or tensor in results | elsewhere):
                        self._place(step, tensor, phases, may_recompute=tensor not in results)
        for phase in phases:
            if phase[0].library and self._in_library(phase[0]):
                self.plan.actions.append(libraries.action(phase[0], self.views, len(self.batch)))
            elif phase[0].writes[0] not in self.recomputed:
                self._add_phase([*self._preludes(phase[0]), *phase])
        self.views |= self.converted

    def _is_large(self, tensor: int) -> bool:
        return self.goes_by_tiles(tensor, View(0, self.shape(tensor), (), self.dtype(tensor)))

    def _to_convert(self) -> list[int]:
        """The large arguments that kernels cannot read as they are."""
        written = {tensor for step in self.steps for tensor in step.writes}
        return [
            tensor
            for tensor, view in self.views.items()
            if tensor not in written and self._is_large(tensor)
            if view.dtype != self.dtype(tensor) or (self.across and not self._is_packed(view))
        ]

    def _should_stream(self) -> bool:
        """Whether whole rows cannot be kept in scratch memory. Each step is then a phase, cut along its rows."""
        if any(not self._fits([tensor]) or self.shape(tensor)[-2] > 1 for tensor in self.converted):
            return True
        between = [step for step in self.steps if step.writes[0] not in self.views and self._is_large(step.writes[0])]
        return not all(map(self._can_fuse, between))

    def _place(self, writer: Step, tensor: int, phases: list[list[Step]], *, may_recompute: bool) -> None:
        home = self._shared_home(writer, tensor, phases)
        is_pointwise = writer.combiner is None and not self._sums_batch(writer)
        if home is None and may_recompute and self.is_streaming and is_pointwise and self._is_large(tensor):
            self.recomputed[tensor] = writer
        else:
            self.views[tensor] = home or self._temporary(tensor)

    def _preludes(self, step: Step) -> list[Step]:
        """The steps that run again on each tile of this one, in order."""
        writers = [self.recomputed[tensor] for tensor in step.reads if tensor in self.recomputed]
        return list({s.writes: s for writer in writers for s in (*self._preludes(writer), writer)}.values())

    def _all_reads(self, step: Step) -> set[int]:
        return {tensor for own in (*self._preludes(step), step) for tensor in self.reads(own)}

    def _shared_home(self, writer: Step, tensor: int, phases: list[list[Step]]) -> View | None:
        """The memory of a tensor that replaces this one, element by element, in the last step that reads it."""
        last = next((step for phase in phases[::-1] for step in phase[::-1] if tensor in self._all_reads(step)), None)
        if last is None or writer.scatters or tensor not in last.overwrites or self._sums_batch(last):
            return None
        home = self.views.get(last.writes[0])
        if home is None or (home.shape, home.dtype) != (self.shape(tensor), self.dtype(tensor)):
            return None
        is_taken = any(self.views.get(other) == home for other in self._all_reads(last))
        is_wanted = any(tensor == other for other, _ in self.deliveries)
        return None if is_taken or is_wanted else home

    def _choose_lanes(self) -> None:
        """The batch axis that kernels loop over, and whether their vectors lie across it."""
        largest = max(self.views.values(), key=lambda view: prod(view.shape))
        rank, size = len(self.batch), largest.dtype.itemsize
        packed = [axis for axis in range(rank) if largest.strides[axis] == size]
        # A user's schedule can have no axes, and yet vectors of its own that lie along a last dimension.
        can = all(ACROSS in s.schedules or not (s.extents or s.schedules[ALONG].packed) for s in self.steps)
        self.across = bool(packed) and can and len(largest.shape) > rank
        self.lanes = packed[0] if self.across else max(range(rank), key=lambda axis: (min(self.batch[axis], 16), axis))

    def _schedule(self, step: Step) -> Schedule:
        """A small operand with other strides is copied. A large one is read as it is, if the step can."""
        usual, tensors = step.schedules[ACROSS if self.across and step.extents else ALONG], (*step.writes, *step.reads)
        views = [self.views[tensors[position]] for position in usual.packed if tensors[position] in self.views]
        is_large = any(not self._is_packed(v) and prod(v.shape) * v.dtype.itemsize > _MAX_COPY for v in views)
        return step.schedules.get(STRIDED, usual) if is_large and not self.across else usual

    def _temporary(self, tensor: int) -> View:
        shape = self.shape(tensor)
        order = sorted(range(len(shape)), key=lambda axis: axis == self.lanes) if self.across else None
        return self.allocate(shape, self.dtype(tensor), order)

    def _sums_batch(self, step: Step) -> bool:
        return self.shape(step.writes[0])[: len(self.batch)] != self.batch_shape(step.domain)

    def _work(self, step: Step) -> int:
        return prod(self.extents(step)) * self.binding.evaluate(step.cost)

    def item_bytes(self, tensor: int) -> int:
        return prod(self.shape(tensor)[len(self.batch) :]) * self.dtype(tensor).itemsize

    def _can_fuse(self, step: Step) -> bool:
        batch = self.batch_shape(step.domain)
        if (step.library and self._in_library(step)) or len(self.steps) == 1:
            return False
        if self._sums_batch(step):
            return self._affordable(step, prod(self.shape(step.writes[0]))) >= min(_ENOUGH_TASKS, self._tasks([step]))
        return self._fits(step.writes) and (prod(batch) >= 8 * self._least_block or self._tasks([step]) == 1)

    @property
    def _least_block(self) -> int:
        return _ACROSS_BLOCK if self.across else 1

    def _fits(self, tensors: Sequence[int]) -> bool:
        return self._least_block * sum(map(self.item_bytes, tensors)) <= _MAX_SCRATCH // 4

    def _tasks(self, steps: Sequence[Step]) -> int:
        return _tasks(prod(self.batch_shape(steps[0].domain)) * sum(map(self._work, steps)))

    def _affordable(self, step: Step, size: int) -> int:
        return _affordable(prod(self.batch_shape(step.domain)) * prod(self.extents(step)), size)

    def _phases(self) -> list[list[Step]]:
        """Each step joins the earliest phase that can take it."""
        phases: list[tuple[Any, list[Step], set[Any]]] = []
        ready: dict[int, int] = {}  # the first phase that may use each tensor
        for step in self.steps:
            kind = self.batch_shape(step.domain) if not self.is_streaming and self._can_fuse(step) else None
            first = max((ready.get(tensor, 0) for tensor in (*self.reads(step), *step.writes)), default=0)
            slots = self._slots(step)
            fitting = (n for n in range(first, len(phases)) if kind and phases[n][0] == kind)
            number = next((n for n in fitting if len(phases[n][2] | slots) <= _STEP_SLOTS), len(phases))
            if number == len(phases):
                phases.append((kind, [], set()))
            phases[number][1].append(step)
            phases[number][2].update(slots)
            ready |= dict.fromkeys(step.writes, number + self._sums_batch(step))
        return [steps for _, steps, _ in phases]

    def _slots(self, step: Step) -> set[Any]:
        """A key for each slot that the step may take in a plan with others. Equal keys share a slot."""
        tensors = self.program.tensors
        words = {(t, word) for t in (*step.writes, *step.reads) for word in range(2 + len(tensors[t].shape))}
        own = 1 + self._sums_batch(step) * (2 + len(tensors[step.writes[0]].shape))  # its workspace, and partial sums
        return words | {*step.scalars, *self.extents(step), *((id(step), word, "own") for word in range(own))}

    def _is_packed(self, view: View) -> bool:
        axis = self.lanes if self.across else len(view.shape) - 1
        return view.strides[axis] == view.dtype.itemsize or view.shape[axis] == 1 or 0 in view.shape

    def _add_phase(self, steps: Sequence[Step]) -> None:
        uses, writes = [], dict.fromkeys(tensor for step in steps for tensor in step.writes)
        for step in steps:
            tensors = (*step.writes, *step.reads)
            for position in self._schedule(step).packed:
                tensor = tensors[position]
                if tensor in self.views and not self._is_packed(self.views[tensor]):
                    old, self.views[tensor] = self.views[tensor], self._temporary(tensor)
                    self._homes[tensor] = old
                    if tensor in self._written or tensor not in writes:
                        self.copy(old, self.views[tensor])
        for step in steps:
            sizes = tuple(map(self.binding.__getitem__, step.scalars)), tuple(self.extents(step))
            space = self.binding.evaluate(step.workspace) * MAX_LANES
            operands = [self.views.get(tensor, tensor) for tensor in (*step.writes, *step.reads)]
            uses.append(_Use(step, self._schedule(step), *sizes, self._work(step), space, operands))
            if step.scatters:
                self.zero(self.views[step.writes[0]])
        _Phase(self, self.batch_shape(steps[-1].domain), self.lanes, uses).add()
        self._written.update(writes)
        for tensor in filter(self._homes.__contains__, writes):
            self.copy(self.views[tensor], self._homes[tensor])

    def combine(self, parts: View, target: View, combiner: str | None) -> None:
        """Join the rows of `parts` into a dense tensor."""
        size = prod(target.shape)
        step = self.program.combiners[combiner_key(combiner, *(dtypes.name_of(v.dtype) for v in (parts, target)))]
        sizes = {"size": size, "parts": parts.shape[0]}
        flat = View(target.array, (1, size), (0, target.dtype.itemsize), target.dtype)
        rows = View(parts.array, (1, *parts.shape), (0, *parts.strides), parts.dtype)
        scalars, work = tuple(sizes[name] for name in step.scalars), prod(parts.shape) * step.cost
        use = _Use(
            step._replace(roles=KEPT + "-"),
            step.schedules[ALONG],
            scalars,
            (size, parts.shape[0]),
            work,
            0,
            [flat, rows],
        )
        _Phase(self, (1,), 0, [use]).add()


def _tasks(work: int) -> int:
    return min(work // TASK_WORK, _MAX_TASKS) if work >= abi.MIN_TASKS * TASK_WORK else 1


def _affordable(points: int, size: int) -> int:
    """How many private copies of a result stay small beside the work."""
    return max(1, min(max(_FREE_PARTIALS, points // 2), _MAX_PARTIALS) // max(1, 8 * size))


class _Phase:
    """Its axes are the batch's, and then, if it has one step, that step's. Preludes do not count as steps."""

    def __init__(self, owner: CpuPlanner, batch: Shape, lanes: int, uses: Sequence[_Use]) -> None:
        self.owner, self.batch, self.lanes = owner, batch, lanes
        self.preludes = [use for use in uses if use.operands[0] in owner.recomputed]
        self.uses = uses[len(self.preludes) :]
        self.extents = [*batch, *(uses[-1].extents if len(self.uses) == 1 else ())]
        self.shared = [self._shared_axes(use) for use in self.uses]
        numbers = dict.fromkeys(operand for use in uses for operand in use.operands if not isinstance(operand, View))
        self.converted = [tensor for tensor in numbers if tensor in owner.converted]
        # This phase's axes for the dimensions of the tensors that are made a tile at a time, if it has any such.
        is_tiled = len(self.uses) == 1 and bool(numbers)
        self.core = [len(batch) + axis for axis in rows.core_axes(uses[-1].step)] if is_tiled else []
        self._cut()
        self.slots: dict[Shape, int] = {}
        self.arrays: dict[int, int] = {}
        self.scratch: dict[int, int] = {}
        self.scratch_used = 0
        self.sides = self._sides()
        for number, (axis, extent, _) in enumerate(self.sides, 1):  # the driver counts down its rows and columns
            self._slot(abi.FROM_ZERO, extent, {axis: -1}, strides=(number, 0))

    def _shared_axes(self, use: _Use) -> set[int]:
        """Those along which a step's result stays the same, or may."""
        target, rank = use.operands[0], len(self.batch)
        summed = {a for a in range(rank) if isinstance(target, View) and target.shape[a] != self.batch[a]}
        return summed | {rank + a for a, role in enumerate(use.step.roles) if role != KEPT and len(self.uses) == 1}

    def _cut(self) -> None:
        rank, first, shared = len(self.batch), self.uses[0], set().union(*self.shared)
        tasks = _tasks(prod(self.batch) * sum(use.work for use in (*self.preludes, *self.uses)))
        sizes = [max(1, n) if axis == self.lanes or axis >= rank else 1 for axis, n in enumerate(self.extents)]
        grains = {self.lanes: first.schedule.grains[0]} | dict(enumerate(first.schedule.grains[1:], rank))
        if len(self.uses) > 1:
            tensors = {tensor for use in self.uses for tensor in (*use.step.writes, *use.step.reads)}
            touched = sum(self.owner.item_bytes(t) for t in tensors if self.owner.shape(t)[self.lanes] > 1)
            block = max(1, _BLOCK_BYTES // max(1, touched))
            grains = {
                self.lanes: _ACROSS_BLOCK
                if self.owner.across
                else MAX_LANES
                if first.workspace or block >= 4 * MAX_LANES
                else 1
            }
            sizes[self.lanes] = min(sizes[self.lanes], max(1, block // grains[self.lanes]) * grains[self.lanes])
        if any(map(self._sums_lanes, self.uses)):
            sizes[self.lanes] = min(sizes[self.lanes], _ACROSS_BLOCK)
        if self.core:
            (p, n), lanes = self.core, self.lanes
            sizes[lanes], sizes[p], sizes[n] = rows.tile(sizes[lanes], sizes[p], sizes[n], self.owner.across)

        def split(axes: Sequence[int], wanted: int) -> int:
            for axis in axes:
                if axis in grains and (rank > axis or first.step.roles[axis - rank] != "-"):
                    others = prod(ceil_div(self.extents[a], sizes[a]) for a in axes if a != axis)
                    pieces = max(1, min(ceil_div(wanted, max(1, others)), self.extents[axis] // grains[axis]))
                    even = ceil_div(ceil_div(max(1, self.extents[axis]), pieces), grains[axis]) * grains[axis]
                    sizes[axis] = min(sizes[axis], even)
            return max(1, min(wanted, prod(ceil_div(self.extents[a], sizes[a]) for a in axes)))

        self.groups = split([axis for axis in range(len(sizes)) if axis not in shared], tasks)
        copies = [
            _affordable(prod(self.batch) * prod(use.extents), prod(use.operands[0].shape))
            for use, own in zip(self.uses, self.shared, strict=True) if own
        ]  # fmt: skip
        wanted = min([ceil_div(tasks, self.groups) if self.groups < _ENOUGH_TASKS else 1, *copies])
        self.chunks = split(sorted(shared), wanted)
        self.sizes = sizes
        # An axis of a step that is empty still has one tile, in which a reduction writes its identity.
        levels = [
            Level(a, ceil_div(n, size) or int(a >= rank), size)
            for a, (n, size) in enumerate(zip(self.extents, sizes, strict=True))
        ]
        self.outer, self.inner = (
            [level for level in levels if level.count != 1 and (level.axis in shared) == inner]
            for inner in (False, True)
        )
        if (
            not any(axis < rank for axis in shared) and not first.step.scatters
        ):  # a part is stored, so each needs a place
            self.chunks = prod(level.count for level in self.inner)

    def _sums_lanes(self, use: _Use) -> bool:
        return use.schedule.vector == 0 and self.lanes in self._shared_axes(use)

    def add(self) -> None:
        steps, unfinished = [step for tensor in self.converted for step in self._conversion(tensor)], []
        for use, shared in zip((*self.preludes, *self.uses), [set()] * len(self.preludes) + self.shared, strict=True):
            target = use.operands[0]
            adding = any(axis < len(self.batch) for axis in shared) and not use.step.scatters
            operands = [self._operand(operand) for operand in use.operands]
            if adding or (shared and self.chunks > 1):
                lanes, size = self.sizes[self.lanes] if self._sums_lanes(use) else 1, prod(target.shape)
                dtype = _DOUBLE if adding else target.dtype
                parts = self.owner.allocate((self.chunks * lanes, size), dtype, zeroed=adding or use.step.scatters)
                strides = [stride // target.dtype.itemsize * dtype.itemsize for stride in target.strides]
                own = View(parts.array, target.shape, tuple(strides), dtype)
                operands[0] = self._operand(
                    own, lanes * size * dtype.itemsize, size * dtype.itemsize * self._sums_lanes(use)
                )
                unfinished.append((parts, target, use.step.combiner))
            words = [
                self._constant(adding),
                self._scratch(use.workspace),
                self._constant(0),
                *map(self._constant, use.scalars),
            ]
            core = self._axes_of(use)
            for axis, extent in zip([self.lanes, *core], [self.batch[self.lanes], *use.extents], strict=True):
                moves, size = {axis: 1}, extent if axis is None else self.sizes[axis]
                words += [
                    self._slot(abi.FROM_ZERO, 0, moves),
                    self._slot(abi.FROM_ZERO, size, moves),
                    self._constant(extent),
                ]
            words += [word for operand in operands for word in operand]
            steps.append([self.owner.loaded.address(use.schedule.symbol), 0, -1, 0, 0, 0, 0, 1, len(words), *words])
        self._finish(steps)
        for parts, target, combiner in unfinished:
            self.owner.combine(parts, target, combiner)

    def _axes_of(self, use: _Use) -> Sequence[int | None]:
        """For each axis of a step, that of this phase, or None if the step takes it whole."""
        if use in self.preludes:
            return list(map(dict(zip(rows.CORE, self.core, strict=True)).get, use.step.extents))
        return range(len(self.batch), len(self.extents)) or [None] * len(use.extents)

    def _sides(self) -> list[_Side]:
        """The rows and the columns of a tile that is converted."""
        if not self.converted:
            return [_Side(None, 1, 1)] * 2
        lanes, *core = (_Side(axis, self.extents[axis], self.sizes[axis]) for axis in (self.lanes, *self.core))
        length = self.owner.shape(self.converted[0])[-1]
        p, n = core or (_Side(None, 1, 1), _Side(None, length, length))
        return [n, lanes] if self.owner.across else [p if p.size > 1 else lanes, n]

    def _conversion(self, tensor: int) -> list[list[int]]:
        view, dtype, (height, width) = self.owner.converted[tensor], self.owner.dtype(tensor), self.sides
        moves = dict(zip([*range(len(self.batch)), *(self.core or (-1, None))], view.strides, strict=True))
        slot = partial(self._slot, self._argument(view), 0, moves, 0)
        source = rows.Place(slot, (moves[height.axis], moves[width.axis]), view.dtype)

        def in_scratch(offset: int, dtype: np.dtype) -> rows.Place:
            slot = partial(self._slot, abi.FROM_SCRATCH, offset, None, 0)
            return rows.Place(slot, (width.size * dtype.itemsize, dtype.itemsize), dtype)

        size = height.size * width.size
        self.scratch[tensor] = self._reserve(size * dtype.itemsize)
        raw = target = in_scratch(self.scratch[tensor], dtype)
        if dtypes.name_of(view.dtype) != dtypes.name_of(dtype):
            raw = in_scratch(self._reserve(size * view.dtype.itemsize), view.dtype)
        return rows.conversion(source, raw, target, size)

    def _finish(self, steps: list[list[int]]) -> None:
        heap = (abi.MAX_THREADS, 0, 0)
        if self.scratch_used > abi.SCRATCH_BYTES:
            threads = min(self.groups * self.chunks, max(native.get_num_threads(), len(os.sched_getaffinity(0))))
            self._argument(self.owner.allocate((threads, self.scratch_used + 64), _BYTE))
            heap = (threads, len(self.arrays), self.scratch_used + 64)
        counts = [[level.count for level in levels] for levels in (self.outer, self.inner)]
        tile = self.sides[0].size, self.sides[1].size
        words = encode(counts[0], counts[1], self.groups, self.chunks, self.slots, steps, tile, heap)
        self.owner.plan.actions.append(Run(words.tobytes(), tuple(self.arrays)))

    def _slot(
        self, origin: int, offset: int, moves: dict[Any, int] | None = None, per_chunk: int = 0, strides: Shape = (0, 0)
    ) -> int:
        """`moves` has the change per element of each axis."""
        per_level = [(moves or {}).get(level.axis, 0) * level.size for level in (*self.outer, *self.inner)]
        return self.slots.setdefault((origin, offset, *strides, per_chunk, *per_level[::-1]), len(self.slots))

    def _constant(self, value: int) -> int:
        return self._slot(abi.FROM_ZERO, int(value))

    def _argument(self, view: View) -> int:
        return self.arrays.setdefault(view.array, len(self.arrays))

    def _reserve(self, size: int) -> int:
        self.scratch_used += ceil_div(size, 64) * 64
        return self.scratch_used - ceil_div(size, 64) * 64

    def _scratch(self, size: int) -> int:
        return self._slot(abi.FROM_SCRATCH, self._reserve(size))

    def _operand(self, operand: View | int, per_chunk: int = 0, per_lane: int = 0) -> list[int]:
        """Its address and strides. Memory for one block is offset so that each block starts at its beginning."""
        rank = len(self.batch)
        if isinstance(operand, View):
            moves = dict(enumerate(operand.strides[:rank])) | {self.lanes: -per_lane}
            address = self._slot(self._argument(operand), 0, moves, per_chunk)
            return [address, *map(self._constant, (per_lane or operand.strides[self.lanes], *operand.strides[rank:]))]
        core = [self.sizes[axis] for axis in self.core] or self.owner.shape(operand)[rank:]
        shape, size = (self.sizes[self.lanes], *core), self.owner.dtype(operand).itemsize
        strides = dense_strides(shape, size, [*range(1, len(shape)), 0] if self.owner.across else None)
        if operand not in self.scratch:
            self.scratch[operand] = self._reserve(prod(shape) * size)
        moves = {axis: -stride for axis, stride in zip((self.lanes, *self.core), strides, strict=False)}
        address = self._slot(abi.FROM_SCRATCH, self.scratch[operand], moves)
        return [address, *map(self._constant, strides)]
