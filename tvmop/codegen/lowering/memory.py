"""The loads and stores of a nest, wherever its arrays live."""

from collections.abc import Sequence

from tvmop.codegen.lowering import prefetch
from tvmop.codegen.lowering.caches import Registers, Stack
from tvmop.codegen.lowering.frame import Frame, Point, box_start
from tvmop.codegen.lowering.nests import TRUE
from tvmop.codegen.lowering.outlines import RESULT
from tvmop.codegen.lowering.scopes import Scope
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index
from tvmop.ir.scalars.value import Value, lift, where
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.tensor import Tensor
from tvmop.schedules.cpu import fused
from tvmop.schedules.job import BATCH


class Memory:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def is_result(self, array: Tensor) -> bool:
        """Whether it stands for an output of a stage's kernel."""
        return array.name == RESULT and not isinstance(self._frame.source, Routine)

    def values(self, nodes: Sequence[Node], scope: Scope) -> list[Value]:
        """The nodes as they are at this moment."""
        frame, at = self._frame, dict(scope.at)
        stage_values: dict[tuple[Node, ...], list[Value]] = {}
        for node in graph.find(nodes, "point", "load"):
            if node.op == "point" and frame.is_fused:  # no result replaces an input, so each value can wait its turn
                facts, values = scope.interior or ((), frame.source.values)
                at[node] = frame.lower(values[node.attr], self.point(node.args, scope), scope.mask, facts)
            elif node.op == "point":
                if node.args not in stage_values:
                    stage_values[node.args] = frame.values(self.point(node.args, scope), scope.mask)
                at[node] = stage_values[node.args][node.attr]
            elif node.attr not in frame.source.inputs:  # it may change, so it is read in its turn
                place = self._place(node, scope._replace(at=at))
                at[node] = frame.read(place, frame.width(place))
        return [frame.lower(node, at, scope.mask, scope.given) for node in nodes]

    def value(self, node: Node, scope: Scope) -> Value:
        return self.values([node], scope)[0]

    def store(self, element: Node, value: Value, scope: Scope) -> None:
        frame = self._frame
        if self.is_result(element.attr):
            point, facts = self.point(element.args, scope), scope.interior.facts if scope.interior else ()
            frame.store(point, value, scope.mask, output=element.attr.position, given=facts)
            return
        positions = self.values(element.args, scope) if graph.find(element.args, "load") else []
        at = scope.at | {old: new for old, new in zip(element.args, positions, strict=False) if old.op != "constant"}
        place = self._place(element, scope._replace(at=at))
        if place.op == "variable" and place.attr[1] > 1 and scope.mask.node is not TRUE:
            value = where(scope.mask, lift(value, place.dtype), frame.read(place, place.attr[1]))
        frame.write(place, value)

    def prefetch(self, nodes: Sequence[Node], scope: Scope) -> None:
        """Ask for the rows that these nodes will gather, or scatter to, at a later item."""
        frame, points = self._frame, graph.find(nodes, "point")
        if isinstance(frame.source, Routine):
            prefetch.gathered_rows(frame, graph.find(nodes, "load"), scope.at, scope.mask)
        elif frame.is_fused and frame.source.rows is not None:
            if scope.vector and points[0].attr == 0 and not any(scope.steps.values()):  # once for each term of a tile
                prefetch.next_columns(frame, self.point(points[0].args, scope.moved(scope.vector, index(0))))
        elif frame.is_fused and fused.has_short_rows(frame.source) and points:
            if points[0].attr == 0:
                prefetch.short_rows(frame, frame.source.loads, self.point(points[0].args, scope))
        elif points and frame.vector is not BATCH:
            stage = frame.source
            scattered = [frame.job.outputs[0][stage.indices].node] if stage.scatters else []
            prefetch.gathered_rows(frame, [*stage.loads, *scattered], self.point(points[0].args, scope), scope.mask)

    def point(self, positions: Sequence[Node], scope: Scope) -> Point:
        """Places in the box, as places on the stage's axes."""
        frame, pairs = self._frame, enumerate(zip(self._frame.job.axes, positions, strict=False))
        return {axis: index(frame.lower((index(box_start(d)) + index(p)).node, scope.at)) for d, (axis, p) in pairs}

    def _place(self, element: Node, scope: Scope) -> Node:
        frame, array = self._frame, element.attr
        cache = scope.caches.get(array)
        if self.is_result(array):
            return frame.result(self.point(element.args, scope), scope.mask, array.position)
        if isinstance(cache, Registers):
            return cache.place(element, scope.steps)
        positions = [frame.lower(position, scope.at, scope.mask, scope.given).node for position in element.args]
        axes = [axis for axis in scope.at if axis.op == "axis"]
        in_range = frame.in_range(array, element.args, positions, axes, scope.given)
        if isinstance(cache, Stack):
            return cache.place(positions, scope.mask, in_range)
        if array in frame.operands:
            return frame.place(array, positions, scope.at, scope.mask, in_range)
        return frame.in_workspace(array, positions, scope.mask, in_range)
