"""What the families share: how a schedule is handed over, how wide its vectors are, and two annotations."""

from collections.abc import Callable
from typing import NamedTuple

from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Node
from tvmop.schedules.job import Job

# s_tir vectorises no reduced loop. With this annotation each lane sums terms of its own, and they are joined last.
REDUCE_IN_LANES = "reduce_in_lanes"
# The terms of this loop are summed apart, and then added to the total, which keeps a long sum's error down.
BLOCK_SUM = "block_sum"
PLAIN, WIDE = "plain", "wide"  # whether that total has the terms' precision, or twice as much

LIGHT_VECTORS, MEDIUM_VECTORS = 4, 2  # per step. More hide more latency, but a longer body runs out of registers.
_LIGHT, _MEDIUM = 40, 400  # operations


class Steps(NamedTuple):
    """A schedule with its choices made: `function(sch, block, *arguments)`.

    The block's loops are those of `Job.axes`: the batch, the kept axes, then the reduced ones.
    """

    function: Callable[..., None]
    arguments: tuple[int | str | None, ...]


def streaming_lanes(job: Job, vector: Node, flavour: str, vector_bytes: int) -> int:
    """Elements per step of a loop that reads each element once."""
    work, register = cost(job.source.values), job.lanes(vector_bytes)
    if not job.packed_along(vector, flavour):  # gathers are bulky
        return register * (1 if work else MEDIUM_VECTORS)
    if work <= _LIGHT * vector_bytes // 32:
        return register * LIGHT_VECTORS
    return register * (MEDIUM_VECTORS if work <= _MEDIUM else 1)
