"""Reductions that read each element once, and so run at the speed of memory.

A few terms are added in their own dtype, and those blocks are carried in twice the precision, so the error of a sum
does not grow with its length. An entry may cut a reduced axis into partial sums, at the steps of its outermost loop.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tvmop.schedules import axes
from tvmop.schedules.cpu.steps import BLOCK_SUM, REDUCE_IN_LANES, WIDE, Steps, streaming_lanes
from tvmop.schedules.job import Job, is_short

if TYPE_CHECKING:
    from tvm.s_tir import Schedule

BLOCK = 16  # terms that a lane adds up before it carries
TASK = 4096  # terms of a row that a partial sum has at least
STRIP = 1024  # columns whose totals wait in the L1 cache
ROWS = 8  # that are added to a strip at once. Each is a stream for the prefetcher to follow.
TASK_ROWS = 64  # that a partial sum has at least


def along_rows(sch: Schedule, block: Any, kept: int, vector: int, width: int) -> None:
    """The terms of a result lie side by side. Lanes share the result, and are joined at the end."""
    others = list(sch.get_loops(block))
    factors = [None, max(1, TASK // (BLOCK * width)), BLOCK, width]
    tasks, blocks, steps, lanes = sch.split(others.pop(vector), factors)
    sch.reorder(*others, tasks, blocks, steps, lanes)
    sch.parallel(sch.fuse(*others[:kept]))
    sch.annotate(steps, BLOCK_SUM, WIDE)
    sch.annotate(lanes, REDUCE_IN_LANES, True)


def down_columns(sch: Schedule, block: Any, kept: int, vector: int, width: int, height: int) -> None:
    """The results lie side by side. Each lane has one, and a few rows at a time are added to a strip of them."""
    loops = list(sch.get_loops(block))
    others, reduced = loops[:kept], loops[kept:]
    strips, steps, lanes = sch.split(others.pop(vector), [None, max(1, STRIP // width), width])
    tasks, blocks, rows = sch.split(reduced.pop(), [None, max(1, TASK_ROWS // height), height])
    sch.reorder(*others, strips, *reduced, tasks, blocks, steps, rows, lanes)
    sch.parallel(sch.fuse(*others, strips))
    sch.vectorize(lanes)
    sch.annotate(rows, BLOCK_SUM, WIDE)


def in_windows(sch: Schedule, block: Any, kept: int, vector: int, width: int) -> None:
    """Each result has only a few terms, as in pooling, so it stays in a register."""
    loops = list(sch.get_loops(block))
    others, window = loops[:kept], loops[kept:]
    strips, steps, lanes = sch.split(others.pop(vector), [None, max(1, STRIP // width), width])
    sch.reorder(*others, strips, steps, *window, lanes)
    sch.parallel(sch.fuse(*others, strips))
    sch.vectorize(lanes)


def choose(job: Job, flavour: str, vector_bytes: int) -> Steps:
    stage, vector = job.source, axes.of_reduction(job.source, flavour)
    kept, width = len(job.axes) - len(stage.reduced), streaming_lanes(job, vector, flavour, vector_bytes)
    if vector in stage.reduced:
        return Steps(along_rows, (kept, job.axes.index(vector), width))
    if all(map(is_short, stage.reduced)):
        return Steps(in_windows, (kept, job.axes.index(vector), job.lanes(vector_bytes)))
    return Steps(down_columns, (kept, job.axes.index(vector), width, ROWS))
