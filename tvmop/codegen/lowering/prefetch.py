"""Asks for memory ahead of time, where the CPU cannot guess what comes next."""

from collections.abc import Iterable
from math import prod

from tvmop.codegen.lowering.frame import Frame, Point
from tvmop.format import dtypes
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import least
from tvmop.ir.scalars.value import Value
from tvmop.schedules.job import BATCH

_LINE = 64  # bytes
_NEAR = 1 << 19  # bytes that stay in a core's own cache
_ITEMS_AHEAD = _LINES_AHEAD = 2
_BYTES_AHEAD, _ROWS_AHEAD = 4096, 1024  # bytes
_CACHED = 4 << 20  # bytes of results, up to which the operands are likely to be in a cache


def gathered_rows(frame: Frame, loads: Iterable[Node], at: Point, mask: Value) -> None:
    """Rows that data picks are far apart. Ask for those of a later item of the batch."""
    later = at | {BATCH: least(at[BATCH] + _ITEMS_AHEAD, frame.span(BATCH)[1] - 1)}
    for load in loads:
        inner = graph.find(load.args, "load")
        if not inner or any(own.attr not in frame.operands for own in (load, *inner)):
            continue
        place = frame.lower(load, later, mask).node
        if place.attr > 1 and frame.width(place.args[1]) == 1:
            for line in range(0, place.attr * dtypes.itemsize(load.dtype), _LINE):
                frame.add("prefetch", (Value(place.args[0]) + Value(place.args[1]) + line).node)


def small_matrices(frame: Frame, item: Value, rows: list[Value]) -> None:
    """The CPU loses track of the jumps within small matrices, so each tile asks for its share of a later one.

    `rows` has the tile's first row, the one past its last, and the number in all. If it is empty the matrices are so
    small that a loop would cost more than it saves.
    """
    ahead = [
        (base + item * stride + _BYTES_AHEAD, least(stride, _BYTES_AHEAD))
        for base, stride, *_ in frame.operands.values()
    ]
    if not rows:
        for address, _ in ahead:
            frame.add("prefetch", address.node)
        return
    first, last, height = rows
    with frame.when(frame.batch_size * ahead[0][1] > _CACHED):
        for address, size in ahead:
            share = size // height
            for line in frame.loop(address + first * share, address + least(last, height) * share, _LINE):
                frame.add("prefetch", line.node)


def next_columns(frame: Frame, at: Point) -> None:
    """A tile of a product goes down the columns of a large operand, a row apart. Ask for those of a later tile."""
    stage = frame.source
    for load in stage.loads:
        last = indices.axes_in(load.args[-1:])
        is_large = prod(map(indices.typical, load.attr.shape)) * dtypes.itemsize(load.dtype) > _NEAR
        is_tiled = bool(stage.tile) and set(stage.tile) <= set(load.args)
        if is_large and not is_tiled and load.attr.ndim > 1 and last in ([stage.vector], [stage.rows]):
            base, offset, *_ = frame.lower(load, at).node.args
            frame.add("prefetch", (Value(base) + Value(offset) + _LINES_AHEAD * _LINE).node)


def short_rows(frame: Frame, loads: Iterable[Node], at: Point) -> None:
    """A step that takes a short row in pieces, and several such rows far apart, leaves no pattern to follow."""
    stage = frame.source
    for load in loads:
        if load.attr in frame.operands and not set(stage.reduced).isdisjoint(load.args):
            place = frame.lower(load, at).node
            if frame.width(place.args[1]) == 1:
                for line in range(0, place.attr * dtypes.itemsize(load.dtype), _LINE):
                    frame.add("prefetch", (Value(place.args[0]) + Value(place.args[1]) + _ROWS_AHEAD + line).node)
