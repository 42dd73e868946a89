"""Splits a formula, so that what depends only on broadcast arguments is computed once for each of their elements."""

from collections.abc import Sequence
from typing import NamedTuple

from tvmop.format import tile_abi
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Function, Node

_WORTH_STORING = 8  # operations
_LEAST_GAIN = 0.1  # of the formula's work


class Split(NamedTuple):
    broadcast: tuple[int, ...]  # the inputs of `early`, among the formula's
    early: Function
    rest: Function  # takes the formula's inputs, and then the results of `early`


def split(function: Function, broadcast: Sequence[int]) -> Split | None:
    """None if it would save too little. The operations stay the same, and so does every bit of the results."""
    inputs = graph.parameters(function.inputs)
    varying = graph.dependents(function.outputs, (x for i, x in enumerate(inputs) if i not in broadcast))
    fixed = graph.dependents(function.outputs, inputs) - varying

    def parts(node: Node) -> Sequence[Node]:
        return () if node in fixed and node.dtype != graph.TUPLE else graph.eager_args(node)

    found = [n for n in graph.walk(function.outputs, children=parts) if n in fixed and not parts(n)]
    early = [node for node in found if cost((node,)) >= _WORTH_STORING]
    types = (*function.inputs, *(node.dtype for node in early))
    rest = graph.substitute(function.outputs, dict(zip(early, graph.parameters(types)[len(inputs) :], strict=True)))
    if cost(rest) >= (1 - _LEAST_GAIN) * cost(function.outputs) or len(types) + len(rest) > tile_abi.MAX_OPERANDS:
        return None
    own = tuple(function.inputs[i] for i in broadcast)
    renamed = graph.substitute(early, dict(zip((inputs[i] for i in broadcast), graph.parameters(own), strict=True)))
    return Split(tuple(broadcast), Function(own, renamed), Function(types, rest))
