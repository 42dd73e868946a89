"""Forward-mode differentiation of scalar graphs, which is how a loop is differentiated: no step need be stored.

A rule is linear in its gradient, so the reverse-mode rules serve here too.
"""

from collections.abc import Sequence

from tvmop import dtypes
from tvmop.language import autodiff, graph
from tvmop.language.graph import Function, Node
from tvmop.language.loops import loop
from tvmop.language.value import Value, instruction, lift, where

Tangents = Sequence[Node | None]
_LOOSEST = 1e-3  # a constant up to this, in a comparison, is taken for a tolerance
_AT_REST = 2.0**-16
_POLYNOMIAL = ("add", "sub", "mul", "fma", "neg", "abs")


def with_derivative(result: Value, variable: Value) -> tuple[Value, Value]:
    """`result` and its derivative, from the same loops. It is for loops that are known to converge."""
    (value,), (slope,) = _carried([result.node], {variable.node: graph.constant(1, variable.node.dtype)}, careful=False)
    return Value(value), Value(autodiff.or_zero(slope, value.dtype))


def _carried(
    roots: Sequence[Node], seeds: dict[Node, Node], *, careful: bool = True
) -> tuple[Sequence[Node], Tangents]:
    """If `careful`, a tangent of zero hides an infinite slope, and loops give the values that they would alone."""
    values: dict[Node, Node] = {node: node for node in seeds}
    tangents: dict[Node, Node | None] = dict(seeds)
    results: dict[Node, tuple[Sequence[Node], Tangents]] = {}
    for old in graph.walk(roots, seeds):
        args, moving = [values.get(arg, arg) for arg in old.args], [tangents.get(arg) for arg in old.args]
        if old.op == "item" and old.args[0] in results:
            values[old], tangents[old] = (part[old.attr] for part in results[old.args[0]])
            continue
        node = values[old] = graph.remake(old, args)
        if old.op == "bitcast" and old.dtype in dtypes.FLOATS and not set(seeds).isdisjoint(graph.walk([old])):
            autodiff.by_rule(old.op, Value(node), node, args)  # it raises
        if not any(moving):
            continue
        if old.op == "loop":
            plain = graph.items(node, node.attr.step.inputs[: node.attr.state_size])
            state, (slopes,) = through_loop(node, [moving], range(len(plain)) if careful else (), lift(True))
            results[old] = plain if careful else state, slopes
        elif old.op == "call":
            own = graph.items(node, node.attr.body.output_types)
            results[old] = own, [_of_call(node, own, k, moving, careful) for k in range(len(own))]
        elif old.op in ("select", "rare") and old.dtype in dtypes.FLOATS:
            arms = (autodiff.or_zero(tangent, old.dtype) for tangent in moving[1:])
            tangents[old] = graph.make(old.op, old.dtype, args[0], *arms)
        elif old.op == "cast" and old.dtype in dtypes.FLOATS:
            tangents[old] = graph.cast(moving[0], dtypes.compute_type(old.dtype))  # type: ignore[arg-type]
        elif old.dtype in dtypes.FLOATS:
            shares = [(t, autodiff.by_rule(old.op, Value(t), node, args)[i]) for i, t in enumerate(moving) if t]
            tangents[old] = _total(shares, old.dtype, careful and old.op not in _POLYNOMIAL)
    return [values.get(root, root) for root in roots], [tangents.get(root) for root in roots]


def _of_call(node: Node, results: Sequence[Node], k: int, moving: Tangents, careful: bool) -> Node | None:
    if results[k].dtype not in dtypes.FLOATS:
        return None
    unit = [graph.constant(1, result.dtype) if j == k else None for j, result in enumerate(results)]
    slopes = zip(moving, node.attr.pullback(unit, node.args, results), strict=True)
    return _total(
        [(t, (Value(t) * Value(slope)).node) for t, slope in slopes if t and slope], results[k].dtype, careful
    )


def _total(shares: Sequence[tuple[Node, Node | None]], dtype: str, hiding: bool) -> Node | None:
    terms = [where(Value(t) != 0, Value(share), 0) if hiding else Value(share) for t, share in shares if share]
    return autodiff.total([lift(term, dtypes.compute_type(dtype)) for term in terms])


def through_loop(
    node: Node, directions: Sequence[Tangents], watched: Sequence[int], live: Value
) -> tuple[Sequence[Node], list[Tangents]]:
    """A second loop, which also carries the state's derivative along each direction. It runs where `live` holds.

    Once the `watched` values are at rest, it goes on for as long as derivatives fail the loop's own tolerance.
    """
    step, size = node.attr.step, node.attr.state_size
    carried = [(d, i) for d, own in enumerate(directions) for i in _reached(step, size, own)]

    def augmented(state: Sequence[Node]) -> list[Node]:
        invariants = [graph.make("input", arg.dtype, attr=object()) for arg in node.args[size:]]
        args, slopes = [*state[:size], *invariants], dict(zip(carried, state[size:], strict=True))
        going, *after = step(*args)
        seeds = [
            {arg: t for i, arg in enumerate(args) if (t := slopes.get((d, i)) if i < size else own[i])}
            for d, own in enumerate(directions)
        ]
        following = [_carried(after, own, careful=bool(watched))[1] for own in seeds]
        unsettled = _or_derivatives(going, seeds)
        for i in (i for i in watched if unsettled.node is not going and args[i].dtype in dtypes.FLOATS):
            unsettled &= abs(Value(after[i]) - Value(args[i])) <= _AT_REST * abs(Value(args[i]))
        condition = live & (Value(going) | unsettled if watched and unsettled.node is not going else unsettled)
        results = [condition.node, *after, *(autodiff.or_zero(following[d][i], args[i].dtype) for d, i in carried)]
        return list(graph.substitute(results, dict(zip(invariants, node.args[size:], strict=True))))

    initial = [*node.args[:size], *(autodiff.or_zero(directions[d][i], node.args[i].dtype) for d, i in carried)]
    final = loop(initial, augmented, node.attr.max_steps)
    slopes = dict(zip(carried, final[size:], strict=True))
    return final[:size], [[slopes.get((d, i)) for i in range(size)] for d in range(len(directions))]


def _reached(step: Function, size: int, direction: Tangents) -> list[int]:
    """The float state values that a direction has an influence on."""
    inputs, reached = graph.parameters(step.inputs), {i for i, tangent in enumerate(direction) if tangent}
    for _ in range(size):
        varying = graph.dependents(step.outputs, (inputs[i] for i in reached))
        reached |= {i for i, node in enumerate(step.outputs[1:]) if node in varying and node.dtype in dtypes.FLOATS}
    return sorted(i for i in reached if i < size)


def _or_derivatives(condition: Node, seeds: Sequence[dict[Node, Node]]) -> Value:
    """A loop's condition, in which each test `abs(error) > tolerance` also holds if it does for a derivative."""
    if condition.op in ("and", "or"):
        return instruction(condition.op, *(_or_derivatives(part, seeds) for part in condition.args))
    result = Value(condition)
    if condition.op not in ("lt", "le") or condition.args[0].dtype not in dtypes.FLOATS:
        return result
    tolerance, error = condition.args
    factors = tolerance.args if tolerance.op == "mul" else [tolerance]
    if error.op == "abs" or any(factor.op == "constant" and 0 < factor.value <= _LOOSEST for factor in factors):
        for own in seeds:
            scale, change = _carried([tolerance, error.args[0] if error.op == "abs" else error], own)[1]
            size = abs(Value(tolerance))
            if change is not None:  # a relative tolerance is taken relative to the derivative
                result |= abs(Value(change)) > (size if scale is None else abs(Value(scale)) + size * 2.0**-24)
    return result
