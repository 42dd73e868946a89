"""Sizes and slice bounds, in a form in which equal ones are mostly one node."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tvmop.errors import DefinitionError
from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import greatest, index, least
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.scalars.value import Value, lift, native, where
from tvmop.ir.tensors import conditions
from tvmop.ir.tensors.program import is_known_in_advance

_LARGE = 1 << 20
_FAR = 1 << 61  # no axis is longer, and sums with it do not overflow


def integer(operand: Any) -> Value:
    """One of Python's or NumPy's, or a symbolic one."""
    value = native(operand)
    if not isinstance(value, Value):
        return index(max(-_FAR, min(operator.index(value), _FAR)))
    node = index(value).node
    if graph.find([node], "load"):
        return index(node)
    return index(simplified([node], dict.fromkeys(graph.find([node], "holds"), lift(True).node))[0])


def in_advance(operand: Any) -> Value:
    """An integer that a call can work out from the shapes."""
    if not is_known_in_advance((found := integer(operand)).node):
        raise DefinitionError(
            "a size must follow from the arguments' shapes by integer arithmetic, as (n + 1) // 2 does. It cannot come "
            "from data or from floats. For a size that the caller gives, add a keyword-only parameter: def f(x, *, k)"
        )
    return found


def size(operand: Any) -> Value:
    found = settled(in_advance(operand))
    conditions.require(found >= 0, f"the size {indices.show(found.node)} must not be negative")
    return found


def listed(given: Any) -> list[Any]:
    """One integer, or several."""
    return list(given) if isinstance(given, Iterable) and getattr(given, "ndim", None) != 0 else [given]


def shape(given: Any) -> list[Value]:
    return list(map(size, listed(given)))


def settled(value: Value, given: Sequence[Value] = ()) -> Value:
    """What it is at large sizes, if that is so wherever the `given` conditions hold, or is but for a floor of 0."""
    (node,) = simplified([value.node])
    if not graph.find([node], "select") or graph.find([node], "load"):
        return index(node)
    large = dict.fromkeys(graph.find([node], "size", "option"), indices.size(_LARGE))

    def usual_arm(old: Node, args: Sequence[Node]) -> Node:
        return graph.remake(old, [*graph.substitute(args[:1], large), *args[1:]] if old.op == "select" else args)

    usual, facts = index(simplified(graph.rewrite([node], usual_arm))[0]), tuple(fact.node for fact in given)
    for candidate in simplified([usual.node, greatest(usual, 0).node]):
        if prover.holds((index(candidate) == index(node)).node, facts):
            return index(candidate)
    return index(node)


def count_of_steps(distance: Value, step: Value) -> Value:
    """The length of range(0, distance, step), for a positive step."""
    return settled(greatest(distance if indices.is_one(step.node) else (distance + step - 1) // step, 0))


def direction(step: Value) -> int:
    """A step whose sign is not known is taken to be positive."""
    if prover.holds((step < 0).node):
        return -1
    conditions.require(step > 0, "a step cannot be zero, and one that is not a literal must be positive")
    return 1


class Span(NamedTuple):
    """The elements that a slice takes."""

    start: Value
    step: Value
    length: Value


def clamped(bound: Any, length: Value, low: int = 0) -> Value:
    """A bound of a slice, counted from the start. `low` is -1 for a slice that goes backwards."""
    own = integer(bound)
    return settled(where(own < 0, greatest(own + length, low), least(own, length + low)))


def is_whole(part: Any) -> bool:
    """Whether it is a bare colon."""
    return isinstance(part, slice) and part.start is part.stop is part.step is None


def span(part: slice, length: Value) -> Span:
    step = in_advance(1 if part.step is None else part.step)
    sign = direction(step)
    defaults = (index(0), length) if sign > 0 else (length - 1, index(-1))
    start, stop = (
        default if bound is None else clamped(bound, length, min(sign, 0))
        for bound, default in zip((part.start, part.stop), defaults, strict=True)
    )
    if is_whole(part):
        return Span(start, step, length)
    count = count_of_steps((stop - start) * sign, settled(step * sign))
    return Span(settled(start, [count > 0]), step, count)
