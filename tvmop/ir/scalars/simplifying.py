"""Brings index arithmetic into one form, so that equal indices are one node, and settles what the axes' ranges do."""

from collections.abc import Sequence
from functools import lru_cache

from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import Linear, combine, index, linear
from tvmop.ir.scalars.polynomials import Algebra
from tvmop.ir.scalars.value import Value, lift

_DIVISIONS, _COMPARISONS = ("floordiv", "floormod"), ("lt", "le", "eq", "ne")
_CHOOSING = "minimum", "maximum"  # ops whose bodies are a choice between indices


def simplified(roots: Sequence[Node], replacements: dict[Node, Node] | None = None) -> tuple[Node, ...]:
    """graph.substitute, and then all that follows from the ranges of the axes."""

    def rule(old: Node, args: Sequence[Node]) -> Node:
        if old.op == "axis":  # another extent would make it another axis
            return old
        new = graph.remake(old, args)
        if new.op == "item" and new.args[0].op == "call" and all(map(_is_index_or_choice, new.args[0].args)):
            if new.dtype == "int64" and new.args[0].attr.name in _CHOOSING:
                return simplified(new.args[0].attr.body(*new.args[0].args))[new.attr]
        if new.op in ("lt", "le", "eq") and sorted(map(_is_choice, new.args)) == [False, True]:
            return _by_cases(new)
        return _simplest(new) if new.args and is_index(new.args[-1]) else new

    return graph.rewrite(roots, rule, replacements)


@lru_cache(maxsize=1 << 14)
def is_index(node: Node) -> bool:
    """Whether it is arithmetic on axes and sizes, which cannot overflow as that on data may."""
    if node.op in ("axis", "size", "option", "constant"):
        return node.dtype == "int64"
    return node.op in ("add", "sub", "neg", "mul", *_DIVISIONS) and all(map(is_index, node.args))


@lru_cache(maxsize=1 << 14)
def _simplest(node: Node) -> Node:
    if not all(map(is_index, node.args)):
        return node
    if node.op in _COMPARISONS:
        return _comparison(node)
    if node.op in _DIVISIONS:
        return _division(node)
    return _ordered(linear(node)).node if is_index(node) else node


def _is_choice(node: Node) -> bool:
    return node.op == "select" and all(map(_is_index_or_choice, node.args[1:]))


def _is_index_or_choice(node: Node) -> bool:
    return is_index(node) or _is_choice(node)


def _by_cases(test: Node) -> Node:
    """As for a band, abs(i - j) <= width: a test of indices for each arm."""
    choice = next(filter(_is_choice, test.args))
    first, second = (Value(simplified([test], {choice: arm})[0]) for arm in choice.args[1:])
    return ((Value(choice.args[0]) & first) | (~Value(choice.args[0]) & second)).node


def _ordered(form: Linear) -> Value:
    def rank(term: Node | None) -> tuple[bool, bool, str]:
        return form[term] < 0, term is None, repr(term and [(n.op, n.attr) for n in graph.walk([term])])

    return indices.from_linear({term: form[term] for term in sorted(form, key=rank)})


def _comparison(node: Node) -> Node:
    """Integers differ by at least 1, so `<=` becomes `<`."""
    gap = combine((1, linear(node.args[1])), (-1, linear(node.args[0])), (node.op == "le", {None: 1}))
    low, high = (_ordered({t: sign * f for t, f in gap.items() if sign * f > 0}).node for sign in (-1, 1))
    test = graph.make("lt" if node.op == "le" else node.op, "bool", low, high)
    if test.op != "constant" and (prover.holds(test) or prover.holds((~Value(test)).node)):
        return lift(prover.holds(test)).node
    return test


def _division(node: Node) -> Node:
    dividend, divisor = node.args
    if divisor.op != "constant" or divisor.value <= 0:
        return Algebra().divided(node)
    whole, is_quotient = int(divisor.value), node.op == "floordiv"
    form = linear(dividend)
    for unit in sorted({whole, *(f for t, f in form.items() if t and f > 1 and whole % f == 0)}, reverse=True):
        high, low = _in_units(form, unit)
        if prover.is_inside(low.node, indices.size(unit), ()):  # it is a digit of its own
            upper = _divided(high, whole // unit, is_quotient=is_quotient)
            return _ordered(linear((upper if is_quotient else upper * unit + low).node)).node
    high, low = _in_units(form, whole)
    return _ordered(linear((high + low // whole if is_quotient else low % whole).node)).node


def _divided(dividend: Value, divisor: int, *, is_quotient: bool) -> Value:
    if divisor == 1:
        return dividend if is_quotient else index(0)
    return index(_simplest((dividend // divisor if is_quotient else dividend % divisor).node))


def _in_units(form: Linear, unit: int) -> tuple[Value, Value]:
    """The form as high * unit + low."""
    high = {term: factor // unit for term, factor in form.items() if term is None or factor % unit == 0}
    high = combine((1, high))
    return _ordered(high), _ordered(combine((1, form), (-unit, high)))
