"""Index arithmetic as polynomials, in which a division by a product of sizes can be carried out."""

from collections.abc import Sequence
from functools import reduce

from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index

Monomial = tuple[int, ...]  # the numbers of its factors, sorted
Polynomial = dict[Monomial, int]
_ONE: Polynomial = {(): 1}


def _sum(a: Polynomial, b: Polynomial, sign: int = 1) -> Polynomial:
    total = {term: a.get(term, 0) + sign * b.get(term, 0) for term in a | b}
    return {term: factor for term, factor in total.items() if factor}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    return reduce(_sum, ({tuple(sorted(x + y)): p * q} for x, p in a.items() for y, q in b.items()), {})


def _degree(term: Monomial) -> tuple[int, Monomial]:
    return len(term), term


def _without(term: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(term)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _long_division(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """The quotient and the remainder."""
    leading, quotient, remainder = max(divisor, key=_degree), Polynomial(), Polynomial()
    while dividend:
        term = max(dividend, key=_degree)
        rest = _without(term, leading)
        if rest is None or dividend[term] % divisor[leading]:
            part = {term: dividend[term]}
            remainder, dividend = _sum(remainder, part), _sum(dividend, part, -1)
        else:
            part = {rest: dividend[term] // divisor[leading]}
            quotient, dividend = _sum(quotient, part), _sum(dividend, _product(part, divisor), -1)
    return quotient, remainder


class Algebra:
    """Any node that is not a sum or a product is a factor. Factors are numbered as they are met."""

    def __init__(self) -> None:
        self._numbers: dict[Node, int] = {}

    def is_same(self, a: Node, b: Node) -> bool:
        return self._of(a) == self._of(b)

    def exact_quotient(self, dividend: Node, divisor: Node) -> Node | None:
        if not self._of(divisor):
            return None
        quotient, remainder = _long_division(self._of(dividend), self._of(divisor))
        return None if remainder else self._node(quotient)

    def substitute(self, roots: Sequence[Node], replacements: dict[Node, Node]) -> tuple[Node, ...]:
        """graph.substitute, with the arithmetic that it changes multiplied out, and divided where that is exact."""

        def rule(old: Node, args: Sequence[Node]) -> Node:
            new = graph.remake(old, args)
            if new is old or new.dtype != "int64":
                return new
            return self.divided(new) if new.op in ("floordiv", "floormod") else self._node(self._of(new))

        return graph.rewrite(roots, rule, replacements)

    def divided(self, division: Node) -> Node:
        """A quotient or a remainder, with the whole multiples of the divisor taken out."""
        if not (divisor := self._of(division.args[1])):
            return division
        quotient, remainder = _long_division(self._of(division.args[0]), divisor)
        if self._is_digits_below(remainder, divisor):
            return self._node(quotient if division.op == "floordiv" else remainder)
        rest = graph.remake(division, [self._node(remainder), division.args[1]])
        return self._node(_sum(quotient, self._of(rest))) if division.op == "floordiv" else rest

    def _is_digits_below(self, number: Polynomial, bound: Polynomial) -> bool:
        """Whether it is a sum of axes times strides, which stays below `bound` with each axis at its last step."""
        factors = list(self._numbers)
        strides: dict[Node, Polynomial] = {}
        for term, coefficient in number.items():
            axes = [factor for factor in term if factors[factor].op == "axis"]
            if len(axes) != 1:
                return False
            stride = {tuple(factor for factor in term if factor != axes[0]): coefficient}
            strides[factors[axes[0]]] = _sum(strides.get(factors[axes[0]], {}), stride)
        room = _sum(bound, _ONE, -1)
        for axis, stride in strides.items():
            room = _sum(room, _product(stride, _sum(self._of(indices.extent(axis)), _ONE, -1)), -1)
        is_rising = all(stride[max(stride, key=_degree)] > 0 for stride in strides.values())
        return not number or (is_rising and set(room) <= {()} and room.get((), 0) >= 0)

    def _of(self, node: Node) -> Polynomial:
        total: Polynomial = {}
        for term, coefficient in indices.linear(node).items():
            if term is None:
                part = _ONE
            elif term.op == "mul":
                part = _product(*map(self._of, term.args))
            else:
                part = {(self._numbers.setdefault(term, len(self._numbers)),): 1}
            total = _sum(total, part, coefficient)
        return total

    def _node(self, polynomial: Polynomial) -> Node:
        factors, total = list(self._numbers), index(0)
        for term in sorted(polynomial, key=_degree, reverse=True):
            part = indices.product(factors[factor] for factor in term) * abs(polynomial[term])
            total = total + part if polynomial[term] > 0 else total - part
        return total.node
