"""Differentiation of scalar graphs: one table of rules, and one reverse walk."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from tvmop import dtypes
from tvmop.errors import DefinitionError
from tvmop.language import graph
from tvmop.language.graph import Function, Node
from tvmop.language.loops import loop
from tvmop.language.value import Value, instruction, lift, where

_LOOSEST = 1e-3  # a constant up to this, in a comparison, is taken for a tolerance
_AT_REST = 2.0**-16


def _sign(x: Value) -> Value:
    return instruction("copysign", 1, x)


def _select(g: Value, y: Value, condition: Value, a: Value, b: Value) -> tuple[Value | None, ...]:
    return None, where(condition, g, 0), where(~condition, g, 0)


# (upstream gradient, result, arguments...) -> a gradient per argument, None where it is zero.
_RULES: dict[str, Callable[..., Sequence[Value | None]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -(g / b) * y),
    "fma": lambda g, y, a, b, c: (g * b, g * a, g),
    "neg": lambda g, y, a: (-g,),
    "abs": lambda g, y, a: (where(a != 0, g * _sign(a), 0),),
    "sqrt": lambda g, y, a: (g / abs(y + y),),
    "copysign": lambda g, y, a, b: (where(a != 0, g * _sign(a) * _sign(b), 0), None),
    "cast": lambda g, y, a: (lift(g, dtypes.compute_type(a.node.dtype)),),
    "select": _select,
    "rare": _select,
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), lambda g, y, a: (None,)),
}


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
                found = (
                    _through_call(node, upstream) if node.op == "call" else _through_loop(node, upstream, active, live)
                )
                send(node.args, found, live)
        elif node in incoming:
            total = reduce(_Gated.__add__, incoming[node])
            if node.op == "item":
                of_items[node.args[0]][node.attr] = total
            elif node.op in _RULES:
                gradients = _RULES[node.op](total.value, Value(node), *map(Value, node.args))
                send(node.args, [None if g is None else g.node for g in gradients], total.live)
            else:
                construct = "view" if node.op == "bitcast" else node.op
                raise DefinitionError(f"`{construct}` has no derivative; give the op one with @op.backward")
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


def _through_loop(node: Node, grads: list[Node | None], active: set[Node], live: Value) -> list[Node | None]:
    """A second loop carries the derivative of the state in each active argument, so no step need be stored.

    Once the results have stopped moving, it goes on for as long as their derivatives fail the loop's tolerance.
    """
    step, size = node.attr.step, node.attr.state_size
    seeds = [i for i, arg in enumerate(node.args) if arg in active and arg.dtype in dtypes.FLOATS]
    carried = [(seed, i) for seed in seeds for i in _reached(step, size, seed)]

    def unit(seed: int, index: int) -> Node | None:
        return graph.constant(1, node.args[index].dtype) if index == seed else None

    def augmented(state: Sequence[Node]) -> list[Node]:
        args, slopes = [*state[:size], *node.args[size:]], dict(zip(carried, state[size:], strict=True))
        tangents = [[slopes.get((seed, i)) if i < size else unit(seed, i) for i in range(len(args))] for seed in seeds]
        following = {seed: pushforward(step, args, own)[1:] for seed, own in zip(seeds, tangents, strict=True)}
        going, *after = step(*args)
        relaxed = _or_derivatives(step.outputs[0], step.inputs, args, tangents)
        unsettled = lift(False) if relaxed.node is going else relaxed
        for i in (i for i, grad in enumerate(grads) if grad is not None):
            unsettled &= abs(Value(after[i]) - Value(args[i])) <= _AT_REST * abs(Value(args[i]))
        condition = live & (Value(going) | unsettled)
        return [condition.node, *after, *(or_zero(following[seed][i], args[i].dtype) for seed, i in carried)]

    initial = [*node.args[:size], *(or_zero(unit(seed, i), node.args[i].dtype) for seed, i in carried)]
    final = dict(zip(carried, loop(initial, augmented, node.attr.max_steps)[size:], strict=True))
    return [
        _total([Value(g) * Value(final[seed, i]) for i, g in enumerate(grads) if g is not None and (seed, i) in final])
        for seed in range(len(node.args))
    ]


def _or_derivatives(
    condition: Node, types: tuple[str, ...], args: Sequence[Node], tangents: Sequence[Sequence[Node | None]]
) -> Value:
    """A loop's condition, in which each test `abs(error) > tolerance` also holds if it does for a derivative."""
    if condition.op in ("and", "or"):
        return instruction(condition.op, *(_or_derivatives(part, types, args, tangents) for part in condition.args))
    result = Value(*Function(types, (condition,))(*args))
    if condition.op not in ("lt", "le") or condition.args[0].dtype not in dtypes.FLOATS:
        return result
    tolerance, error = condition.args
    factors = tolerance.args if tolerance.op == "mul" else [tolerance]
    if error.op == "abs" or any(factor.op == "constant" and 0 < factor.value <= _LOOSEST for factor in factors):
        sides = Function(types, (tolerance, error.args[0] if error.op == "abs" else error))
        size = abs(Value(sides(*args)[0]))
        for own in tangents:
            scale, change = pushforward(sides, args, own)
            if change is not None:  # a relative tolerance is taken relative to the derivative
                result |= abs(Value(change)) > (size if scale is None else abs(Value(scale)) + size * 2.0**-24)
    return result


def _reached(step: Function, size: int, seed: int) -> list[int]:
    """The float state values that argument `seed` of a loop has an influence on."""
    inputs, reached = graph.parameters(step.inputs), {seed}
    for _ in range(size):
        varying = graph.dependents(step.outputs, (inputs[i] for i in reached))
        reached |= {i for i, node in enumerate(step.outputs[1:]) if node in varying and node.dtype in dtypes.FLOATS}
    return sorted(i for i in reached if i < size)


def pushforward(function: Function, args: Sequence[Node], tangents: Sequence[Node | None]) -> list[Node | None]:
    """The tangent of each output of `function` at `args`. A zero tangent hides an infinite or undefined slope."""
    inputs = graph.parameters(function.inputs)
    moving = {inputs[i]: Value(tangent) for i, tangent in enumerate(tangents) if tangent is not None}
    results: list[Node | None] = []
    for output in function.outputs:
        slopes = pullback([output], [graph.constant(1, output.dtype)], list(moving))
        found = {source: slope for source, slope in zip(moving, slopes, strict=True) if slope is not None}
        at_args = Function(function.inputs, tuple(found.values()))(*args)
        terms = [(moving[source], Value(slope)) for source, slope in zip(found, at_args, strict=True)]
        results.append(_total([lift(where(t != 0, t * slope, 0), output.dtype) for t, slope in terms]))
    return results


def derivative(result: Value, variable: Value) -> Value:
    (slope,) = pullback([result.node], [graph.constant(1, result.node.dtype)], [variable.node])
    return Value(or_zero(slope, variable.node.dtype))


def _total(terms: list[Value]) -> Node | None:
    return reduce(lambda a, b: a + b, terms).node if terms else None


def or_zero(gradient: Node | None, dtype: str) -> Node:
    return graph.constant(0, dtype) if gradient is None else gradient
