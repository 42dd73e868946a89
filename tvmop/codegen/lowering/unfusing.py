"""Undoes `fuse`, so that no step divides to find its place, and undoes a `split` whose halves stayed together.

Both keep the order of the steps. A loop that they cannot take apart stays as it is, and is only slower.
"""

from collections.abc import Iterator
from functools import partial

from tvmop.codegen.lowering.nests import Nest, Path, axes_of, leaves, length, loop, nested
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, index, new_axis
from tvmop.ir.scalars.polynomials import Algebra
from tvmop.ir.tensors.statements import LOOPS, Statement, converted, nodes_in

_PLAIN = ("for", "parallel")


def unfused(nest: Nest) -> Nest:
    return tuple(map(_unfused, nest))


def _unfused(statement: Statement) -> Statement:
    for run in _runs(statement):
        if (new := _taken_apart(run)) is not None:
            return _unfused(new)
    return statement._replace(body=unfused(statement.body))


def _runs(statement: Statement) -> Iterator[Path]:
    """The loops from this one down that could be the parts of one split: ever more of them."""
    run = [statement]
    while run[-1].kind in LOOPS:
        yield tuple(run)
        if run[-1].kind not in _PLAIN or len(run[-1].body) != 1:
            return
        run.append(run[-1].body[0])


def _taken_apart(run: Path) -> Statement | None:
    """If the run counts a number that its body divides, a loop for each digit of that number."""
    algebra, axes, last = Algebra(), axes_of(run), run[-1]
    divisions = graph.find(nodes_in(last.body), "floordiv", "floormod")
    is_marked = last.kind in ("lanes", "unrolled") and len(run) > 1 and length(axes[-1]) is not None
    if not any(set(axes) <= set(axes_in(division.args[:1])) for division in divisions):
        return None
    if last.kind not in _PLAIN and not is_marked:
        return None
    whole: Statement | None = last
    for outer in reversed(run[:-1]):
        whole = whole and _merged(algebra, outer.nodes[0], whole)
    digits, body = _digits(algebra, whole.nodes[0], whole.body) if whole else ([], ())
    if len(digits) < 2:
        return None
    kind = "parallel" if any(own.kind == "parallel" for own in run) else "for"
    innermost = loop(kind, digits[-1], body)  # a vector, or unrolled steps, now lie along the last digit
    return nested([loop(kind, axis) for axis in digits[:-1]], (split(innermost, last) if is_marked else innermost,))[0]


def _merged(algebra: Algebra, outer: Node, inner: Statement) -> Statement | None:
    """One loop for the number that two count together, or None if their body needs either by itself.

    It stops at the guard that every statement has on that number, if there is one.
    """
    (axis,) = inner.nodes
    higher = index(outer) * index(extent(axis))
    limits = [
        [guard.args[1] for guard in axes_of(path, ["if"]) if _is_limit(algebra, guard, (higher + index(axis)).node)]
        for _, path in leaves(inner.body)
    ]
    shared = [n for own in limits[:1] for n in own if all(n in other for other in limits) and not axes_in([n])]
    product = indices.product(map(extent, (outer, axis))).node
    whole = new_axis(next((limit for limit in shared if _is_split_of(limit, outer, axis)), product))
    body = converted(inner.body, partial(algebra.substitute, replacements={axis: (index(whole) - higher).node}))
    if outer in axes_in([*nodes_in(body), whole]):
        return None
    return loop("for", whole, _without_guard(body, (index(whole) < index(extent(whole))).node, algebra))


def _is_split_of(limit: Node, outer: Node, inner: Node) -> bool:
    """Whether the loops could be the halves of one that went to `limit`: a split rounds a symbolic half up."""
    sizes = limit, extent(outer), extent(inner)
    if all(size.op == "constant" for size in sizes):
        return bool(limit.value <= sizes[1].value * sizes[2].value)
    return any(size.op == "floordiv" for size in sizes[1:])


def _is_limit(algebra: Algebra, guard: Node, number: Node) -> bool:
    return guard.op == "lt" and algebra.is_same(guard.args[0], number)


def _without_guard(nest: Nest, guard: Node, algebra: Algebra) -> Nest:
    found: list[Statement] = []
    for statement in nest:
        body, test = _without_guard(statement.body, guard, algebra), statement.nodes[0]
        is_it = statement.kind == "if" and test.op == "lt" and all(map(algebra.is_same, test.args, guard.args))
        found += body if is_it else [statement._replace(body=body)]
    return tuple(found)


def _digits(algebra: Algebra, axis: Node, body: Nest) -> tuple[list[Node], Nest]:
    """The axes that a loop was fused from, and its body in terms of them."""
    divisions = graph.find(nodes_in(body), "floordiv", "floormod")
    divisors = [own.args[1] for own in divisions if own.args[0] is axis and not axes_in(own.args[1:])]
    factors = {own: sum(algebra.exact_quotient(own, other) is not None for other in divisors) for own in divisors}
    for divisor in sorted(factors, key=factors.__getitem__, reverse=True):  # the highest digit first
        if (count := algebra.exact_quotient(extent(axis), divisor)) is not None:
            high, low = new_axis(count), new_axis(divisor)
            number = (index(high) * index(divisor) + index(low)).node
            body = converted(body, partial(algebra.substitute, replacements={axis: number}))
            outer, body = _digits(algebra, high, body)
            inner, body = _digits(algebra, low, body)
            return [*outer, *inner], body
    return [axis], body


def split(whole: Statement, model: Statement) -> Statement:
    """A loop as two, of which the inner has the kind and the length of `model`."""
    (axis,), factor = whole.nodes, index(extent(model.nodes[0]))
    outer, inner = new_axis((index(extent(axis)) + factor - 1) // factor), new_axis(factor)
    position = index(outer) * factor + index(inner)
    guard = Statement("if", ((position < index(extent(axis))).node,))

    def guarded(nest: Nest) -> Nest:
        """As TVM has it: the guard lies inside all loops."""
        if len(nest) == 1 and nest[0].kind in LOOPS:
            return (nest[0]._replace(body=guarded(nest[0].body)),)
        return (guard._replace(body=nest),)

    body = converted(whole.body, partial(Algebra().substitute, replacements={axis: position.node}))
    return loop(whole.kind, outer, (loop(model.kind, inner, guarded(body)),))


def coalesced(nest: Nest) -> Nest:
    """With parallel loops made plain, as a task runs them, and two that count one number made one."""
    return tuple(map(_coalesced, nest))


def _coalesced(statement: Statement) -> Statement:
    kind, body = "for" if statement.kind == "parallel" else statement.kind, coalesced(statement.body)
    if kind == "for" and len(body) == 1 and body[0].kind == "for" and length(body[0].nodes[0]) is not None:
        if (whole := _merged(Algebra(), statement.nodes[0], body[0])) is not None:
            return whole
    return Statement(kind, statement.nodes, body)
