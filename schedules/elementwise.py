"""Schedules for formulas over scalars.

On the CPU a kernel computes one tile. Fusing axes and spreading tiles over threads depend on a call's strides and
size, so they are decided per call, once for every kernel, in tvmop.runtime.
"""

from tvm import s_tir

from tvmop import dtypes
from tvmop.language import graph
from tvmop.language.graph import Function

# Polynomials are chains of dependent operations. Independent vectors in flight hide their latency.
_VECTORS_IN_FLIGHT = 2


def cpu_lanes(function: Function, vector_bytes: int) -> int:
    """Enough elements to fill whole registers with the widest dtype on the usual path."""
    usual = {node.dtype for node in graph.walk(function.outputs, children=graph.eager_args)} - {graph.TUPLE}
    return _VECTORS_IN_FLIGHT * vector_bytes // max(map(dtypes.itemsize, (*usual, *function.inputs)))


def cpu(schedule: s_tir.Schedule, lanes: int) -> None:
    block = schedule.get_child_blocks(schedule.get_sblock("root"))[0]
    _, columns = schedule.get_loops(block)
    _, lane = schedule.split(columns, [None, lanes])
    schedule.vectorize(lane)
