"""A rough count of the operations that a graph takes per element, weighted by their width."""

from functools import lru_cache

from tvmop.format import dtypes
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node

_SLOW = {"div": 6, "sqrt": 8, "rem": 16, "lookup": 8, "floordiv": 16, "floormod": 16}
_TYPICAL_STEPS = 8


def _usual_args(node: Node) -> tuple[Node, ...]:
    if node.op == "select" and node.args[0].op == "feature":
        return (node.args[2 if node.args[0].attr == "cuda" else 1],)
    return () if node.op in ("load", "axis", "size") else tuple(graph.eager_args(node))


@lru_cache(maxsize=1024)
def cost(outputs: tuple[Node, ...]) -> int:
    total = 0
    for node in graph.walk(outputs, children=_usual_args):
        if node.op == "call":
            total += cost(node.attr.body.outputs)
        elif node.op == "loop":
            total += min(node.attr.max_steps, _TYPICAL_STEPS) * cost(node.attr.step.outputs)
        elif _usual_args(node):
            total += _SLOW.get(node.op, 1) * max(1, dtypes.itemsize(node.dtype) // 4)
            total += 16 * (node.op == "rare")  # taken now and then
    return total
