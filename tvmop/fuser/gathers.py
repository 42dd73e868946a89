"""Turns a scatter into a stage that finds, for each element, the points that go to it.

The gradient of a shift, a stride, a window or a reshape then needs no zeros to add to, and fuses as a forward does.
"""

from collections.abc import Sequence

from tvmop.fuser import digits
from tvmop.fuser.measures import elements, points, steps
from tvmop.ir.scalars import indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, index, new_axis
from tvmop.ir.scalars.simplifying import is_index, simplified
from tvmop.ir.scalars.value import Value, where
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.tensor import Stage, Tensor

_NEAR = 5  # steps
_WASTE = 4  # how many times the scatter's points, and its zeros, the gather may visit


def as_gather(owner: Tensor) -> Tensor:
    """Other tensors stay as they are."""
    stage = owner.source
    if not isinstance(stage, Stage) or not stage.scatters:
        return owner
    parts, (*positions, value) = digits.split(stage.axes, [*stage.indices, stage.value])
    axes = [digit for own in parts.values() for digit in own]
    targets, solver = list(map(new_axis, owner.shape)), _Solver(axes)
    for position, target in sorted(zip(positions, targets, strict=True), key=lambda pair: not is_index(pair[0])):
        solver.equate(position, index(target))
    if elements(owner) * points(solver.free) > _WASTE * (points(axes) + elements(owner)):
        return tensor.stage(owner.name, owner.shape, axes, positions, value, "sum", stage.domain, owner.batch)
    (term,) = simplified([where(indices.every(solver.tests), Value(value), 0).node], solver.solved)
    axes = [*targets, *solver.free]
    return tensor.stage(owner.name, owner.shape, axes, targets, term, "sum", stage.domain, owner.batch)


class _Solver:
    def __init__(self, axes: Sequence[Node]) -> None:
        self.free, self.solved = list(axes), dict[Node, Node]()
        self.tests: list[Value] = []  # under which a point goes to the element

    def equate(self, position: Node, target: Value) -> None:
        """Solve `position == target` for as many axes as it settles."""
        (position,) = simplified([position], self.solved)
        slopes = {axis: indices.slope(position, axis) for axis in self.free if axis in axes_in([position])}
        moving = {axis: slope for axis, slope in slopes.items() if slope}
        if not moving or not is_index(position):
            only = next(iter(slopes)) if len(slopes) == 1 else None
            if not (only and (self._rotates(only, position, target) or self._strays(only, position, target))):
                self.tests.append(index(position) == target)
            return
        highest = max(moving, key=lambda axis: abs(moving[axis]))
        lower = simplified([sum((index(a) * slope for a, slope in moving.items() if a is not highest), index(0)).node])
        is_digit = len(moving) > 1 and prover.is_inside(lower[0], indices.size(moving[highest]), ())
        axis = highest if is_digit else max(moving, key=steps)
        rest = index(position) - index(axis) * moving[axis] - (index(lower[0]) if is_digit else 0)
        distance, slope = (target - rest) * (1 if moving[axis] > 0 else -1), abs(moving[axis])
        self._settle(axis, distance // slope if slope > 1 else distance)
        if slope > 1:
            self.equate(lower[0] if is_digit else index(0).node, distance % slope)

    def _rotates(self, axis: Node, position: Node, target: Value) -> bool:
        """Solves `(axis + shift) % length`, as for a periodic boundary, if that is what the position is."""
        is_periodic = position.op == "floormod" and is_index(position) and indices.same(position.args[1], extent(axis))
        if not is_periodic or indices.slope(position.args[0], axis) != 1:
            return False
        self._settle(axis, (target - index(position.args[0]) + index(axis)) % index(extent(axis)))
        self.tests.append(target < index(extent(axis)))
        return True

    def _strays(self, axis: Node, position: Node, target: Value) -> bool:
        """If the position stays near the axis, as a clamped one does, it looks at the few steps near the target."""
        gap = index(position) - index(axis)
        low, high = (next((n for n in range(_NEAR) if prover.holds((gap * sign <= n).node)), None) for sign in (-1, 1))
        if low is None or high is None:
            return False
        self.free.append(step := new_axis(low + high + 1))
        self._settle(axis, target + low - index(step))
        self.tests.append(Value(simplified([(index(position) == target).node], self.solved)[0]))
        return True

    def _settle(self, axis: Node, solution: Value) -> None:
        (found,) = simplified([solution.node])
        self.free.remove(axis)
        self.solved = dict(zip(self.solved, simplified(list(self.solved.values()), {axis: found}), strict=True))
        self.solved[axis] = found
        self.tests.append(indices.inside(found, extent(axis)))
