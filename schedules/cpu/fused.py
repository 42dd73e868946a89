"""Stages that the fuser has made for known sizes. It has chosen their vector axis, and laid memory out for it."""

from __future__ import annotations

from math import gcd, prod
from typing import TYPE_CHECKING, Any

from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import extent, literal, typical
from tvmop.ir.tensors.fused import FusedStage
from tvmop.schedules import axes
from tvmop.schedules.cpu import contraction, reduction
from tvmop.schedules.cpu.steps import BLOCK_SUM, LIGHT_VECTORS, MEDIUM_VECTORS, PLAIN, WIDE, Steps
from tvmop.schedules.job import BATCH, Job

if TYPE_CHECKING:
    from tvm.s_tir import Schedule

_LIGHT, _MEDIUM = 24, 400  # operations
_MANY_TERMS, _TILE_STEPS = 2048, 48
_MOST_STRIPS = 8  # of totals on the stack
_PANEL_ROWS, _PANEL_COLUMNS = 64, 128  # totals on the stack
_PLAIN_TERMS = 1024  # of a product, up to which its blocks are added in their own precision


def in_registers(
    sch: Schedule,
    block: Any,
    kept: int,
    vector: int,
    width: int,
    row: int | None,
    height: int,
    is_wide: bool,
    *summing: Any,
) -> None:
    """The loops keep their order, and the totals of a vector, or of a few rows of vectors, stay in registers.

    `summing` is empty, or has the reduced axis whose terms are summed in blocks, their length, and the annotation.
    """
    loops, inner = [[loop] for loop in sch.get_loops(block)], []
    loops[vector][0], lanes = sch.split(loops[vector][0], [None, width])
    outer = [own[0] for own in loops[:kept]]
    if row is not None:  # what goes with the outer of the two stays in the cache
        tiles, rows = sch.split(loops[row][0], [None, height])
        pair = [outer[vector], tiles] if is_wide else [tiles, outer[vector]]
        outer = [*(loop for axis, loop in enumerate(outer) if axis not in (row, vector)), *pair]
        inner = [rows]
    if summing:
        loops[summing[0]] = sch.split(loops[summing[0]][0], [None, summing[1]])
    sch.reorder(*outer, *(loop for own in loops[kept:] for loop in own), *inner, lanes)
    for loop in outer:
        sch.parallel(loop)
    for loop in inner:
        sch.unroll(loop)
    sch.vectorize(lanes)
    if summing:
        sch.annotate(loops[summing[0]][1], BLOCK_SUM, summing[2])


def in_panels(
    sch: Schedule, block: Any, kept: int, vector: int, width: int, row: int, height: int, summed: int, terms: int
) -> None:
    """For a long sum of products. A block of terms serves a panel of tiles while it is in the cache."""
    loops = list(sch.get_loops(block))
    column_panels, columns, lanes = sch.split(loops[vector], [None, max(1, _PANEL_COLUMNS // width), width])
    row_panels, tiles, rows = sch.split(
        loops[row], [None, max(1, _PANEL_ROWS // (1 << (height - 1).bit_length())), height]
    )
    blocks, steps = sch.split(loops[summed], [None, terms])
    outer = [*(loop for axis, loop in enumerate(loops[:kept]) if axis not in (row, vector)), column_panels, row_panels]
    sch.reorder(*outer, *loops[kept:summed], blocks, columns, tiles, steps, *loops[summed + 1 :], rows, lanes)
    for loop in outer:
        sch.parallel(loop)
    sch.unroll(rows)
    sch.vectorize(lanes)
    sch.annotate(steps, BLOCK_SUM, WIDE)


def down_short_columns(sch: Schedule, block: Any, kept: int, vector: int, width: int, length: int, height: int) -> None:
    """As reduction.down_columns, for rows of a `length` that is known. A strip takes in several of those."""
    loops = list(sch.get_loops(block))
    others, reduced = loops[: vector - 1], loops[kept:]
    strips, lines = sch.split(loops[vector - 1], [None, max(1, reduction.STRIP // length)])
    whole, steps, lanes = sch.split(loops[vector], [None, -(-length // width), width])
    tasks, blocks, rows = sch.split(reduced.pop(), [None, max(1, reduction.TASK_ROWS // height), height])
    outer = [*others, *loops[vector + 1 : kept], strips, whole]
    sch.reorder(*outer, *reduced, tasks, blocks, lines, steps, rows, lanes)
    for loop in outer:
        sch.parallel(loop)
    sch.vectorize(lanes)
    sch.annotate(rows, BLOCK_SUM, WIDE)


def has_short_rows(stage: FusedStage) -> bool:
    """Whether it goes down columns in main memory, along rows of a small literal length."""
    length = stage.streams and stage.vector and literal(extent(stage.vector))
    return bool(length and length < reduction.STRIP // 2)


def choose(job: Job, vector_bytes: int) -> Steps:
    stage, register = job.source, job.lanes(vector_bytes)
    kept, vector = len(job.axes) - len(stage.reduced), job.axes.index(stage.vector or BATCH)
    width = register * _vectors(stage, register, vector_bytes)
    if stage.vector in stage.tile:
        width = max(register, gcd(width, stage.grains[stage.tile.index(stage.vector)]))
    if stage.vector in stage.reduced:
        return Steps(reduction.along_rows, (kept, vector, width))
    if stage.streams and len(stage.totals) <= _MOST_STRIPS:
        length, height = literal(extent(stage.vector)), max(2, reduction.ROWS // stage.streams)
        if has_short_rows(stage) and vector > 1:
            return Steps(down_short_columns, (kept, vector, width, length, height))
        return Steps(reduction.down_columns, (kept, vector, width, height))
    row = stage.rows and job.axes.index(stage.rows)
    height = _height(stage, -(-width // register), vector_bytes) if stage.rows else 1
    summing = _summing(job)
    if row and summing and len(stage.totals) == 1 and _terms(stage) >= _MANY_TERMS:
        return Steps(in_panels, (kept, vector, width, row, height, *summing[:2]))
    is_wide = bool(row) and _box(stage, stage.vector) >= _box(stage, stage.rows)
    return Steps(in_registers, (kept, vector, width, row, height, is_wide, *summing))


def _box(stage: FusedStage, axis: Node) -> int:
    """The steps that one run of the kernel is likely to take."""
    length = typical(extent(axis))
    return min(length, _TILE_STEPS) if axis in stage.tile else length


def _terms(stage: FusedStage) -> int:
    """That a result has in one run of the kernel."""
    return prod(typical(extent(axis)) for axis in stage.reduced if axis not in stage.tile)


def _accumulators(stage: FusedStage, vector_bytes: int) -> int:
    """The registers that totals may take. A plain product needs few for anything else."""
    return (12 if axes.is_product(stage) else 8) * (2 if vector_bytes == 64 else 1)


def _vectors(stage: FusedStage, register: int, vector_bytes: int) -> int:
    """In a step. More hide more latency, until the registers run out or the axis does."""
    if stage.vector is None:
        return 1
    work = cost(stage.values)
    count = LIGHT_VECTORS if work <= _LIGHT and not stage.rows else MEDIUM_VECTORS if work <= _MEDIUM else 1
    whole = -(-typical(extent(stage.vector)) // register)
    while count > 1 and (count > whole or count * len(stage.totals) > _accumulators(stage, vector_bytes)):
        count //= 2
    return count


def _height(stage: FusedStage, vectors: int, vector_bytes: int) -> int:
    """As many rows as fit, or a few less if those waste less at the edge."""
    assert stage.rows is not None
    most = max(1, _accumulators(stage, vector_bytes) // (vectors * len(stage.totals)))
    if (length := literal(extent(stage.rows))) is None:
        return most
    return min(range(most, (2 * most - 1) // 3, -1), key=lambda height: -(-length // height) * (height + 0.5))


def _summing(job: Job) -> tuple[Any, ...]:
    """Blocks lie along the innermost reduced axis at which there are enough terms."""
    stage, terms = job.source, 1
    is_product = axes.is_product(stage)
    block = contraction.BLOCK if is_product else reduction.BLOCK
    for axis in reversed(stage.reduced if stage.combiner == "sum" else ()):
        length = literal(extent(axis))
        if length is None or length * terms > 2 * block:
            lengths = [literal(extent(own)) or _PLAIN_TERMS + 1 for own in stage.reduced]
            is_plain = is_product and prod(lengths) <= _PLAIN_TERMS
            return job.axes.index(axis), max(1, block // terms), PLAIN if is_plain else WIDE
        terms *= length
    return ()
