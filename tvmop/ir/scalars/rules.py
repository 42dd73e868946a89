"""The derivative of each operation of the scalar graph. Both modes of differentiation use this one table."""

from collections.abc import Callable, Sequence
from functools import reduce

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.value import Value, instruction, lift, where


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
    "sqrt": lambda g, y, a: (g / (y + y + 0),),  # + 0 makes a zero positive
    "copysign": lambda g, y, a, b: (where(a != 0, g * _sign(a) * _sign(b), 0), None),
    "cast": lambda g, y, a: (lift(g, dtypes.compute_type(a.node.dtype)),),
    "select": _select,
    "rare": _select,
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "lookup"), lambda g, y, a: (None,)),
}


def by_rule(op: str, gradient: Value, result: Node, args: Sequence[Node]) -> list[Node | None]:
    if op not in _RULES:
        raise DefinitionError(
            f"`{'view' if op == 'bitcast' else op}` has no derivative; give the op one with @op.backward"
        )
    return [None if g is None else g.node for g in _RULES[op](gradient, Value(result), *map(Value, args))]


def total(terms: list[Value]) -> Node | None:
    return reduce(lambda a, b: a + b, terms).node if terms else None


def or_zero(gradient: Node | None, dtype: str) -> Node:
    return graph.constant(0, dtype) if gradient is None else gradient
