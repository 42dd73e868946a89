"""Proves facts about indices for every size, by splitting cases and eliminating variables (Fourier and Motzkin).

It may fail to prove what is true. It never proves what is false.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import gcd

from tvmop.format import dtypes
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import Linear, combine, extent, index, inside, linear, nodes_of, same
from tvmop.ir.scalars.requirements import is_required
from tvmop.ir.scalars.value import Value, where

_WITHIN_INT64 = set(dtypes.INTEGERS) - {"uint64"}
_MAX_CASES = 400
_MAX_INEQUALITIES = 200
Claim = tuple[Node, bool]


def is_inside(position: Node, bound: Node, axes: Sequence[Node], given: Sequence[Node] = ()) -> bool:
    """Whether 0 <= position < bound wherever `axes` are in range and the conditions `given` hold."""
    if position.op == "axis" and same(extent(position), bound):
        return True
    return holds(inside(position, bound).node, (*(inside(axis, extent(axis)).node for axis in axes), *given))


@lru_cache(maxsize=1 << 14)
def holds(condition: Node, given: tuple[Node, ...] = ()) -> bool:
    cases = _cases([*((fact, True) for fact in given), (condition, False)], [], [], frozenset())
    return not any(possible or number >= _MAX_CASES for number, possible in enumerate(cases))


def _cases(claims: list[Claim], choices: list[list[Claim]], known: list[Linear], seen: frozenset) -> Iterator[bool]:
    """For each way to make all `claims` and one of each of `choices` true, whether it may be possible.

    `known` are forms that are at least 0, and `seen` the terms whose own properties are among all these.
    """
    while claims:
        node, truth = claims.pop()
        if node.op in ("constant", "holds"):
            if (node.op == "holds" or bool(node.value)) != truth:
                return
        elif node.op == "xor" and node.args[1].op == "constant":
            claims.append((node.args[0], truth != bool(node.args[1].value)))
        elif node.op in ("and", "or"):
            parts = [(arg, truth) for arg in node.args]
            claims += parts if (node.op == "and") == truth else []
            choices = choices if (node.op == "and") == truth else [*choices, parts]
        elif node.op in ("eq", "ne") and node.args[0].dtype in _WITHIN_INT64:
            a, b = map(index, node.args)
            claims.append((((a <= b) & (b <= a)).node, truth == (node.op == "eq")))
        elif node.op in ("lt", "le") and node.args[0].dtype in _WITHIN_INT64:
            low, high = map(linear, nodes_of(node.args if truth else node.args[::-1]))
            form = combine((1, high), (-1, low), (-((node.op == "lt") == truth), {None: 1}))
            claims += [(fact.node, True) for term in form if term and term not in seen for fact in _properties(term)]
            known, seen = [*known, form], seen.union(form)
    possible = _is_feasible(known)
    if not possible or not choices:
        yield possible
        return
    for claim in choices[0]:
        yield from _cases([claim], choices[1:], known, seen)


def _properties(term: Node) -> list[Value]:
    value, args = index(term), list(map(Value, term.args))
    match term.op:
        case "size":
            return [value >= (args[0] if args else 0)]
        case "axis":
            return [inside(value, args[0])]
        case "bounded":
            return [value == args[0]]
        case "item" if term.args[0].op == "call":
            return [value == Value(term.args[0].attr.body(*term.args[0].args)[term.attr])]
        case "cast" if term.args[0].dtype in _WITHIN_INT64:
            return _of_narrow(value, term.args[0])
        case "select":
            return [(args[0] & (value == args[1])) | (~args[0] & (value == args[2]))]
        case "floordiv" if term.args[1].op == "constant" and term.args[1].value > 0:
            return [inside(args[0] - value * args[1], args[1])]
        case "floormod":
            return [(args[1] <= 0) | inside(value, args[1])]
        case "mul":
            return [((args[0] != 0) & (args[1] != 0)) | (value == 0)]
    return []


def _of_narrow(value: Value, narrow: Node) -> list[Value]:
    """What is known of `value`, which is an integer of a narrower dtype, widened."""
    facts = [value >= 0] if narrow.dtype in dtypes.UNSIGNED else []
    if narrow.op == "item" and narrow.args[0].op == "call":
        facts.append(value == index(narrow.args[0].attr.body(*narrow.args[0].args)[narrow.attr]))
    elif narrow.op == "select":
        facts.append(value == where(Value(narrow.args[0]), *map(index, narrow.args[1:])))
    elif narrow.op == "cast" and is_required(narrow.args[0]):  # a size that the call has checked to fit
        facts.append(value == index(narrow.args[0]))
    return facts


def _is_feasible(forms: list[Linear]) -> bool:
    while True:
        forms = list({frozenset(form.items()): form for form in map(_tightened, forms)}.values())
        if any(set(form) == {None} and form[None] < 0 for form in forms):
            return False
        sides: dict[Node, tuple[list[Linear], list[Linear]]] = {}
        for form in forms:
            for term in filter(None, form):
                sides.setdefault(term, ([], []))[form[term] < 0].append(form)
        if not sides or len(forms) > _MAX_INEQUALITIES:
            return True
        term = min(sides, key=lambda term: len(sides[term][0]) * len(sides[term][1]))
        pairs = [combine((-upper[term], lower), (lower[term], upper)) for lower, upper in product(*sides[term])]
        forms = [form for form in forms if term not in form] + pairs


def _tightened(form: Linear) -> Linear:
    """The terms are integers, so the constant can be rounded down."""
    divisor = gcd(*(coefficient for term, coefficient in form.items() if term)) or 1
    return {term: coefficient // divisor for term, coefficient in form.items()}
