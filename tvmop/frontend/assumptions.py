"""What topi assumes of named sizes, and would not notice to be false. It is proved, refused or checked in each call."""

from collections.abc import Iterator, Sequence

from tvmop.errors import DefinitionError
from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import extent, index
from tvmop.ir.scalars.printing import Printer
from tvmop.ir.scalars.requirements import required
from tvmop.ir.scalars.value import Value

# The stages that read the whole of each dimension that they index with an axis of their own.
_READING_WHOLE = (
    "T_concat", "T_stack", "T_matmul", "T_batch_matmul", "T_tensordot", "T_elemwise_sum", "T_where", "T_einsum",
    "T_broadcast_to", "conv", "DepthwiseConv2d", "ScaleShift",
)  # fmt: skip


def checked(name: str, axes: Sequence[Node], value: Node) -> Node:
    """The value of the stage `name`, with what that assumes."""
    for a, b, problem in _equalities(name, axes, value):
        equal = index(a) == index(b)
        if indices.same(a, b) or prover.holds(equal.node):
            continue
        problem = f"{problem}, but {Printer().text(a)} is not {Printer().text(b)}"
        if prover.holds((~equal).node):
            raise DefinitionError(problem)
        value = required(Value(value), equal, ValueError, problem).node
    return value


def _equalities(name: str, axes: Sequence[Node], value: Node) -> Iterator[tuple[Node, Node, str]]:
    if name == "T_reshape":
        for load in graph.find([value], "load"):
            counts = indices.product(load.attr.shape), indices.product(map(extent, axes))
            yield *map(_sorted_product, counts), "a reshape must keep the number of elements"  # type: ignore[misc]
    elif name.startswith(_READING_WHOLE):
        joined = _joined_axes(value) if name == "T_concat" else set()
        for load in graph.find([value], "load"):
            for d, (position, size) in enumerate(zip(load.args, load.attr.shape, strict=True)):
                if position.op == "axis" and position not in joined:
                    yield size, extent(position), f"axis {d} of {load.attr.name} must match the other operands"


def _joined_axes(value: Node) -> set[Node]:
    return {axis for node in graph.find([value], "select") for axis in indices.axes_in(node.args[:1])}


def _sorted_product(count: Value) -> Node:
    """With its factors in a standard order, so that m * n is n * m."""
    return indices.product(sorted(indices.factors(count.node), key=Printer().text)).node
