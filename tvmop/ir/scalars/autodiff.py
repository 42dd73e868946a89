"""Reverse-mode differentiation of scalar graphs: one walk, with the table of tvmop.ir.scalars.rules."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from tvmop.format import dtypes
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.forward import carried, through_loop
from tvmop.ir.scalars.graph import Function, Node, Primitive
from tvmop.ir.scalars.limits import slopes_of, used_together
from tvmop.ir.scalars.loops import OpenLoop
from tvmop.ir.scalars.rules import by_rule, total
from tvmop.ir.scalars.value import Value, lift, where


class _Gated(NamedTuple):
    """A gradient that is `value` where `live` holds, and exactly zero elsewhere.

    The two travel apart, so that an infinite slope in a branch that is not taken never meets a zero.
    """

    value: Value
    live: Value

    def settle(self) -> Value:
        return where(self.live, self.value, 0)

    def __add__(self, other: Any) -> "_Gated":
        if self.live.node is other.live.node:
            return _Gated(self.value + other.value, self.live)
        return _Gated(self.settle() + other.settle(), self.live | other.live)


def _gate(gradient: Node, live: Value) -> _Gated:
    while gradient.op == "select" and gradient.args[2].op == "constant" and gradient.args[2].value == 0:
        live, gradient = live & Value(gradient.args[0]), gradient.args[1]
    return _Gated(Value(gradient), live)


def pullback(outputs: Sequence[Node], grads: Sequence[Node | None], sources: Sequence[Node]) -> list[Node | None]:
    """The gradient of each source, given one for each output. None stands for zero."""
    active = graph.dependents(outputs, sources)
    incoming: dict[Node, list[_Gated]] = defaultdict(list)
    of_items: dict[Node, dict[int, _Gated]] = defaultdict(dict)

    def send(targets: Sequence[Node], gradients: Sequence[Node | None], live: Value) -> None:
        for target, gradient in zip(targets, gradients, strict=True):
            if gradient is not None and target in active and target.dtype in dtypes.FLOATS:
                incoming[target].append(_gate(graph.cast(gradient, dtypes.compute_type(target.dtype)), live))

    send(outputs, grads, lift(True))
    for node in reversed(list(graph.walk(outputs, set(sources)))):
        if node in of_items:
            for upstream, live in _by_gate(node, of_items[node]):
                if node.op == "call":
                    send(node.args, _through_call(node, upstream), live)
                else:
                    send(node.args, _through_loop(node, upstream, outputs, active, live), live)
        elif node in incoming:
            whole = reduce(_Gated.__add__, incoming[node])
            if node.op == "item":
                of_items[node.args[0]][node.attr] = whole
            else:
                send(node.args, by_rule(node.op, whole.value, node, node.args), whole.live)
    return [reduce(_Gated.__add__, incoming[s]).settle().node if s in incoming else None for s in sources]


def _by_gate(node: Node, gradients: dict[int, _Gated]) -> list[tuple[list[Node | None], Value]]:
    """The gradients of a node's results, in one group per gate."""
    count = len(node.attr.body.outputs) if node.op == "call" else node.attr.state_size
    groups: dict[Node, list[Node | None]] = defaultdict(lambda: [None] * count)
    for index, gradient in sorted(gradients.items()):
        groups[gradient.live.node][index] = gradient.value.node
    return [(upstream, Value(live)) for live, upstream in groups.items()]


def _through_call(node: Node, grads: list[Node | None]) -> Sequence[Node | None]:
    return node.attr.pullback(grads, node.args, graph.items(node, node.attr.body.output_types))


def _through_loop(
    node: Node, grads: list[Node | None], outputs: Sequence[Node], active: set[Node], live: Value
) -> list[Node | None]:
    """By forward mode, in each active argument."""
    positions = range(len(node.args))
    seeds = [i for i, arg in enumerate(node.args) if arg in active and arg.dtype in dtypes.FLOATS]
    graded = {k: Value(grad) for k, grad in enumerate(grads) if grad}
    if isinstance(node.attr, OpenLoop):
        used = used_together(outputs, node)
        slopes = {k: slopes_of(node, seeds, k, used[k], live, carried) for k in graded}
    else:
        units = [[graph.constant(1, node.args[i].dtype) if i == seed else None for i in positions] for seed in seeds]
        found = dict(zip(seeds, through_loop(node, units, live)[1], strict=True))
        slopes = {k: [found[i][k] if i in found else None for i in positions] for k in graded}
    return [total([grad * Value(s) for k, grad in graded.items() if (s := slopes[k][i])]) for i in positions]


def pushforward(function: Function, args: Sequence[Node], tangents: Sequence[Node | None]) -> list[Node | None]:
    """The tangent of each output of `function` at `args`. A zero tangent hides an infinite or undefined slope.

    The result is compiled, and never differentiated: higher orders come from the gradient op.
    """
    inputs = graph.parameters(function.inputs)
    moving = {inputs[i]: Value(tangent) for i, tangent in enumerate(tangents) if tangent is not None}
    results: list[Node | None] = []
    for output in function.outputs:
        slopes = pullback([output], [graph.constant(1, output.dtype)], list(moving))
        found = {source: slope for source, slope in zip(moving, slopes, strict=True) if slope is not None}
        at_args = Function(function.inputs, tuple(found.values()))(*args)
        terms = [(moving[source], Value(slope)) for source, slope in zip(found, at_args, strict=True)]
        results.append(total([lift(where(t != 0, t * slope, 0), output.dtype) for t, slope in terms]))
    return results


_STOPS = {
    dtype: Primitive("nondiff", Function((dtype,), graph.parameters([dtype])), lambda *_: [None])
    for dtype in ("float32", "float64")
}


def stopped(node: Node) -> Node:
    """The same value, through which no gradient passes."""
    if node.dtype not in _STOPS:
        return node
    return graph.items(graph.make("call", graph.TUPLE, node, attr=_STOPS[node.dtype]), [node.dtype])[0]
