"""A routine's loops, as they are written. Each lane or thread runs one item of the batch."""

from collections.abc import Sequence
from typing import Any

from tvmop.codegen.lowering.frame import ONE_LANE, Frame, Lanes, Point, lanes_from
from tvmop.format.tensor_abi import MAX_LANES
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.value import Value, where
from tvmop.ir.tensors.scans import Scan
from tvmop.ir.tensors.statements import Statement, Variable
from tvmop.ir.tensors.tensor import Tensor
from tvmop.schedules.sequential import is_stoppable


def write(frame: Frame) -> None:
    vector = None if frame.is_cuda else frame.vector
    for at in frame.each(frame.others(frame.source.axes, vector)):
        if vector is None:
            _Writer(frame, ONE_LANE).block(frame.source.statements, at, ONE_LANE.mask, (), None)
            continue
        start, stop, _ = frame.span(vector)
        for count, is_masked in _widths(frame):
            end = stop if is_masked else start + ((stop - start) & -count)
            for position in frame.loop(start, end, count):
                lanes = lanes_from(position, count, stop if is_masked else None) if count > 1 else ONE_LANE
                point = at | {vector: lanes.positions if count > 1 else position}
                _Writer(frame, lanes).block(frame.source.statements, point, lanes.mask, (), None)
            start = end


def _widths(frame: Frame) -> list[tuple[int, bool]]:
    """The lanes of each loop over the items in turn, and whether those are masked.

    With no arrays of its own, a routine's arithmetic takes less time than masks would. A scan that goes down columns
    takes whole cache lines of them.
    """
    native, source = min(frame.native, MAX_LANES), frame.source
    if not source.has_lanes:
        return [(1, False)]
    if len(source.arrays) > source.results:
        return [(native, True)]
    is_down_columns = isinstance(source, Scan) and source.dimension != -1
    return [(count, False) for count in dict.fromkeys([MAX_LANES if is_down_columns else native, native, 1])]


class _Writer:
    def __init__(self, frame: Frame, lanes: Lanes) -> None:
        self.frame, self.lanes = frame, lanes
        self.variables: dict[Node, tuple[Node, Any]] = {}  # each with the loop that it was made in

    def _place(self, array: Tensor, positions: Sequence[Node], at: Point, mask: Value, in_range: Value) -> Node:
        if array in self.frame.job.operands:
            return self.frame.place(array, positions, at, mask, in_range)
        return self.frame.in_workspace(array, positions, ONE_LANE.mask, in_range, self.lanes.count)

    def block(
        self, statements: Sequence[Statement], at: Point, mask: Value, given: tuple[Node, ...], alive: Variable | None
    ) -> None:
        """`alive` holds the lanes that have not left the loop around this block. The others must not change."""
        frame, at = self.frame, dict(at)
        for statement in statements:
            first, *rest = statement.nodes

            def lower(node: Node) -> Value:
                return (
                    Value(self.variables[node][0])
                    if node.op == "variable"
                    else frame.lower(node, at, mask, given, self._place)
                )

            if statement.kind == "for":
                inner = (
                    frame.variable(mask if alive is None else alive.value, self.lanes.count)
                    if is_stoppable(statement)
                    else alive
                )
                for position in frame.loop(0, lower(first.args[0])):
                    self.block(statement.body, at | {first: position}, mask, given, inner)
            elif statement.kind == "if" and frame.width(lower(first).node) > 1:
                with frame.when(lower(first) & mask):
                    self.block(statement.body, at, mask & lower(first), (*given, first), alive)
            elif statement.kind == "if":
                with frame.when(lower(first)):
                    self.block(statement.body, at, mask, (*given, first), alive)
            elif statement.kind == "while":
                assert alive is not None
                alive.value = alive.value & lower(first)
                frame.add("while", alive.value.node)
            elif statement.kind == "read":
                place = lower(rest[0]).node
                at[first] = frame.read(place, frame.width(place))
            elif first.op == "variable" and first not in self.variables:
                self.variables[first] = frame.variable(lower(rest[0]), self.lanes.count).place, alive
            else:
                place, value = lower(first).node, lower(rest[0])
                if alive is not None and self.variables.get(first, (None, None))[1] is not alive:
                    value = where(alive.value, value, frame.read(place, frame.width(place)))
                frame.write(place, value)
