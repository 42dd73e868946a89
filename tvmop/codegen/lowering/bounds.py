"""Turns the guards that `split` leaves into the bounds of loops, so that a step tests nothing."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from tvmop.codegen.lowering.nests import Path, axes_of, leaves
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import Linear, combine, index, least, linear
from tvmop.ir.scalars.value import Value, instruction
from tvmop.ir.tensors.statements import Statement

Key = frozenset[tuple[Node | None, int]]  # equal for equal linear forms


class Edge(NamedTuple):
    """A guard that every statement in a loop has: `step * the loop's axis + a sum over inner axes < room`."""

    step: int
    room: Linear
    guards: dict[Node, dict[Node, int]]  # as each statement has it, with the coefficients of its inner axes


def key(form: Linear) -> Key:
    return frozenset(form.items())


def slack(guard: Node) -> Linear | None:
    """A form that is positive exactly where the guard holds."""
    if guard.op not in ("lt", "le") or guard.args[0].dtype != "int64":
        return None
    return combine((1, linear(guard.args[1])), (-1, linear(guard.args[0])), (int(guard.op == "le"), {None: 1}))


def without(form: Linear, axes: Iterable[Node]) -> Linear:
    dropped = set(axes)
    return {term: factor for term, factor in form.items() if term not in dropped}


def edges(loop: Statement) -> list[Edge]:
    found = [_edges_of(loop.nodes[0], path) for _, path in leaves(loop.body)]
    return [
        edge._replace(guards={guard: inner for own in found for guard, inner in own[name].guards.items()})
        for first in found[:1]
        for name, edge in first.items()
        if all(name in own for own in found)
    ]


def _edges_of(axis: Node, path: Path) -> dict[tuple[int, Key], Edge]:
    found, axes = {}, [axis, *axes_of(path)]
    for guard in axes_of(path, ["if"]):
        form = slack(guard) or {}
        room, steps = without(form, axes), {own: -form[own] for own in axes if own in form}
        rest = set(graph.walk(filter(None, room)))
        if axis in steps and min(steps.values()) > 0 and rest.isdisjoint(axes) and not graph.find(rest, "load"):
            step = steps.pop(axis)
            found[step, key(room)] = Edge(step, room, {guard: steps})
    return found


def step_count(loop: Statement, found: Sequence[Edge]) -> Value:
    """How many of the loop's steps do anything."""
    extent = indices.extent(loop.nodes[0])
    counts = [] if any(is_reached(edge, extent) for edge in found) else [index(extent)]
    counts += [quotient(indices.from_linear(edge.room) + (edge.step - 1), edge.step) for edge in found]
    return reduce(least, counts)


def is_reached(edge: Edge, extent: Node) -> bool:
    """Whether the extent is the edge's room in whole tiles, as `split` makes it, and so says nothing more."""
    form = linear(extent)
    tiles = next(iter(form), None)
    if len(form) != 1 or tiles is None or tiles.op != "floordiv" or tiles.args[1].op != "constant":
        return False
    size = int(tiles.args[1].value)
    return form[tiles] * edge.step >= size > 0 and linear(tiles.args[0]) == combine(
        (1, edge.room), (size - 1, {None: 1})
    )


def quotient(dividend: Value, divisor: int) -> Value:
    """Rounded down."""
    if divisor & (divisor - 1) or dividend.node.op == "constant":
        return dividend // divisor
    return instruction("shr", dividend, divisor.bit_length() - 1) if divisor > 1 else dividend
