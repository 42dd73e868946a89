"""An axis that is divided, as in a reshape, a rotation or a join, becomes one for quotient and one for remainder."""

from collections.abc import Sequence
from math import gcd

from tvmop.fuser.measures import steps
from tvmop.fuser.unrolling import TINY
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import extent, index, new_axis, typical
from tvmop.ir.scalars.polynomials import Algebra
from tvmop.ir.scalars.simplifying import is_index, simplified

_MOST_AXES = 10


def split(
    axes: Sequence[Node], nodes: Sequence[Node], may_overrun: Sequence[Node] = ()
) -> tuple[dict[Node, list[Node]], tuple[Node, ...]]:
    """The digits of each axis, from the highest, and the nodes in terms of those.

    The digits of an axis that `may_overrun` can count past its end.
    """
    digits, nodes = {axis: [axis] for axis in axes}, simplified(nodes)
    while sum(map(len, digits.values())) < _MOST_AXES:
        found = [(axis, radix) for axis, radix in _radices(nodes) if _count(axis, radix, may_overrun)]
        if not found:
            break
        axis, radix = min(found, key=lambda pair: typical(pair[1]))
        high, low = new_axis(_count(axis, radix, may_overrun)), new_axis(radix)
        nodes = simplified(nodes, {axis: (index(high) * index(radix) + index(low)).node})
        for own in digits.values():
            own[:] = [new for old in own for new in ((high, low) if old is axis else (old,))]
    return digits, nodes


def _radices(nodes: Sequence[Node]) -> list[tuple[Node, Node]]:
    """Each axis that a division has, with the number of its steps after which the remainder repeats."""
    found = []
    for division in filter(is_index, graph.find(nodes, "floordiv", "floormod")):
        dividend, divisor = division.args
        for axis, factor in indices.linear(dividend).items():
            if axis is None or axis.op != "axis" or indices.axes_in([divisor]):
                continue
            if divisor.op != "constant":
                found += [(axis, divisor)] * (factor == 1 and extent(axis) is not divisor)
            elif 1 < (period := int(divisor.value) // gcd(int(divisor.value), factor)) < steps(axis):
                found.append((axis, indices.size(period)))
    return found + _equal_parts(nodes)


def _equal_parts(nodes: Sequence[Node]) -> list[tuple[Node, Node]]:
    """Each axis that a test cuts at the end of the first of a few equal parts, as joining halves does."""
    found = []
    for test in graph.find(nodes, "lt"):
        low, high = test.args
        if not (is_index(low) and is_index(high)):
            continue
        axis, cut = (low, high) if low.op == "axis" else (high, (index(low) + 1).node)
        if axis.op == "axis" and not indices.axes_in([cut]):
            count = Algebra().exact_quotient(extent(axis), cut)
            found += [(axis, cut)] * (count is not None and 1 < (indices.literal(count) or 0) <= TINY < typical(cut))
    return found


def _count(axis: Node, radix: Node, may_overrun: Sequence[Node]) -> Node | None:
    if (exact := Algebra().exact_quotient(extent(axis), radix)) is not None:
        return None if indices.is_one(exact) else exact
    if axis in may_overrun and radix.op == "constant":
        return simplified([((index(extent(axis)) + index(radix) - 1) // index(radix)).node])[0]
    return None
