"""Sizes, indices, a loop's integers, and what is computed from them alone. These are Python's numbers, not NumPy's.

Python's integers never overflow, and a negative power of one is a float. A Number is held as an int64, which wraps.
Where that could matter, it is computed again as a float to meet floats, and checked in each call to meet integers.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.requirements import is_required, required
from tvmop.ir.scalars.value import Value, instruction, lift, native, where
from tvmop.ir.scalars.vocabulary import ARRAYS, builtin

_SIZE_BITS = 31  # of a size or an index, in judging what may overflow
_SMALL_POWER = 8
_COUNTS = "size", "axis", "unbound", "cast"  # the last is what `small` makes
_FLOAT_OPERATIONS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg, "abs": abs}


class _Growth(NamedTuple):
    """A bound on a polynomial: the bits of its coefficients, and its degree in each variable."""

    coefficient_bits: int
    degrees: Counter[Node]

    @property
    def bits(self) -> int:
        """Different indices multiply to no more than the work that is done, so they count for less than a square."""
        highest = max(self.degrees.values(), default=0)
        return self.coefficient_bits + max(_SIZE_BITS * highest, _SIZE_BITS // 2 * self.degrees.total())


def _called(node: Node) -> str | None:
    return node.args[0].attr.name if node.op == "item" and node.args[0].op == "call" else None


@lru_cache(maxsize=1 << 12)
def _growth(node: Node) -> _Growth:
    if node.op == "constant":
        return _Growth((max(1, abs(int(node.value))) - 1).bit_length(), Counter())
    if _called(node) == "power":
        base = node.args[0].args[0]
        return _Growth(0 if base.op == "constant" and abs(base.value) == 1 else 64, Counter())
    if node.op == "mul":
        a, b = map(_growth, node.args)
        return _Growth(a.coefficient_bits + b.coefficient_bits, a.degrees + b.degrees)
    if node.op in _FLOAT_OPERATIONS or (node.op == "select" and not is_required(node)):
        parts = [_growth(arg) for arg in node.args if arg.dtype == "int64"]
        carry = node.op in ("add", "sub") and all(part.bits == 63 for part in parts)
        bits = max(part.coefficient_bits for part in parts) + carry
        return _Growth(bits, reduce(operator.or_, (part.degrees for part in parts)))
    return _Growth(63 - _SIZE_BITS if _has_any_size(node) else 0, Counter([node]))


@lru_cache(maxsize=1 << 12)
def _has_any_size(node: Node) -> bool:
    """Whether it comes from a loop's state or from an integer keyword, which may be any int64."""
    if node.op == "floormod":
        return _growth(node.args[1]).bits > _SIZE_BITS
    is_state = node.op in ("input", "option") or (node.op == "item" and node.args[0].op == "loop")
    return node.dtype == "int64" and (is_state or any(map(_has_any_size, node.args)))


def small(node: Node) -> Number:
    """A number that is known to be no larger than an index, so that arithmetic on it needs fewer checks."""
    return Number(graph.cast(graph.cast(node, "int32"), "int64"))


def _may_overflow(node: Node) -> bool:
    return node.dtype == "int64" and _growth(node).bits > 63


@lru_cache(maxsize=1 << 12)
def _estimate(node: Node) -> Node:
    """The same arithmetic in float64."""
    if not _may_overflow(node):
        return graph.cast(node, "float64")
    if node.op == "select":
        return where(Value(node.args[0]), *(Value(_estimate(arm)) for arm in node.args[1:])).node
    operation: Any = builtin("power") if _called(node) else _FLOAT_OPERATIONS[node.op]
    return operation(*(Value(_estimate(arg)) for arg in (node.args[0] if _called(node) else node).args)).node


def _is_exact(node: Node) -> Value:
    """Whether the int64 is the true value. Wrapping takes it far from the estimate, and so does dropping a fraction."""
    estimate = Value(_estimate(node))
    is_near = abs(estimate - Value(graph.cast(node, "float64"))) < 2.0**62
    return is_near & (np.floor(estimate) == estimate)


def number(value: Any) -> Any:
    """A value as a Number, or as Python's own number if it is known."""
    node = lift(value).node if not isinstance(value, Value) else value.node
    return node.value.item() if node.op == "constant" else Number(node)


def _as_number(operand: Any) -> Number | None:
    if hasattr(type(operand), "__tvmop_map__"):
        return None
    operand = native(operand)
    if type(operand) is int and not -(2**63) <= operand < 2**63:
        raise DefinitionError(f"sizes and indices have 64 bits, which {operand} does not fit in: write it as a float")
    if type(operand) in (bool, int, float):
        return Number(lift(operand).node)
    return operand if isinstance(operand, Number) else None


def _operator(name: str, on_integers: Callable[[Number, Number], Any]) -> tuple[Callable[..., Any], ...]:
    """A method and its reflection. Beside an array's element, a Number does what a Python number would."""
    method = getattr(Value, f"__{name}__")

    def apply(a: Any, b: Any) -> Any:
        left, right = _as_number(a), _as_number(b)
        if left is None or right is None:
            return method(a, b)
        if left.is_float or right.is_float:
            return number(method(left.real_value(), b if type(b) in (int, float) else right.real_value()))
        return number(on_integers(left, right))

    return apply, lambda self, other: apply(other, self)


def _wrapping(operation: Callable[[Value, Value], Value]) -> Callable[[Number, Number], Value]:
    return lambda a, b: operation(a.wrapped(), b.wrapped())


def _remainder(a: Number, b: Number) -> Value:
    keeps_low_bits = b.node.op == "constant" and b.node.value > 0 and int(b.node.value).bit_count() == 1
    return (a.wrapped() if keeps_low_bits else a.exact()) % b.exact()


def _power(base: Number, exponent: Number) -> Value:
    form = indices.linear(exponent.wrapped().node)
    if form and max(form.values()) < 0 and all(term is None or term.op in _COUNTS for term in form):
        return base.real_value() ** (form[None] if list(form) == [None] else exponent.real_value())
    if set(form) <= {None} and form.get(None, 0) <= _SMALL_POWER:
        return indices.product([base.wrapped()] * form.get(None, 0))
    return builtin("power")(base.wrapped(), exponent.exact())


def _shift_left(a: Number, b: Number) -> Value:
    is_known = b.node.op == "constant" and 0 <= b.node.value < 63
    return a.wrapped() * (1 << int(b.node.value) if is_known else builtin("power")(2, b.exact()))


def _shift_right(a: Number, b: Number) -> Value:
    is_known = b.node.op == "constant" and 0 <= b.node.value < 63
    return a.exact() // (1 << int(b.node.value)) if is_known else a.exact() >> b.exact()


def _bitwise(operation: Callable[[Value, Value], Value]) -> Callable[[Number, Number], Value]:
    def apply(a: Number, b: Number) -> Value:
        if a.node.dtype == b.node.dtype == "bool":
            return operation(Value(a.node), Value(b.node))
        is_masked = operation is operator.and_ and any(x.node.op == "constant" and x.node.value >= 0 for x in (a, b))
        return operation(a.wrapped(), b.wrapped()) if is_masked else operation(a.exact(), b.exact())

    return apply


def _comparison(operation: Callable[[Value, Value], Value]) -> Callable[[Number, Number], Value]:
    def apply(a: Number, b: Number) -> Value:
        exact = indices.every(_is_exact(x.node) for x in (a, b) if _may_overflow(x.node))
        return where(exact, operation(a.wrapped(), b.wrapped()), operation(a.real_value(), b.real_value()))

    return apply


def _as_ratio(node: Node) -> tuple[Value, int] | None:
    """n / 4 as n and 4, so that rounding it is arithmetic on integers, and can be a size."""
    if node.op != "div" or node.args[0].op != "cast" or node.args[1].op != "constant":
        return None
    above, below = node.args[0].args[0], float(node.args[1].value)
    is_exact = above.dtype == "int64" and _growth(above).bits < 53 and below.is_integer() and 0 < below < 2**31
    return (indices.index(above), int(below)) if is_exact else None


def _rounding(name: str) -> Callable[..., Any]:
    def apply(self: Number, digits: None = None) -> Any:
        if digits is not None:
            raise DefinitionError("round() of a size or an index takes no digits here: use np.round")
        if name != "rint" and (ratio := _as_ratio(self.node)):
            above, below = ratio
            down, up = above // below, -(-above // below)
            return number({"floor": down, "ceil": up, "trunc": where(above < 0, up, down)}[name])
        return number(lift(builtin(name)(self.real_value()), "int64")) if self.is_float else +self

    return apply


class Number(Value):
    """A bool, an int or a float of Python's."""

    __slots__ = ()

    def __init__(self, node: Node) -> None:
        super().__init__(node, weak=node.dtype != "bool")

    def wrapped(self) -> Value:
        """Its low 64 bits, which is all that sums and products need."""
        return Value(graph.cast(self.node, "int64"), weak=True)

    def exact(self, dtype: str = "int64") -> Value:
        """As an integer. The call fails where NumPy would refuse to convert it."""
        fits = _is_exact(self.node) if _may_overflow(self.node) else lift(True)
        if dtypes.itemsize(dtype) < 8 and self.weak:
            fits = fits & (self.wrapped() >= np.iinfo(dtype).min) & (self.wrapped() <= np.iinfo(dtype).max)
        problem = f"a Python integer has grown so that {dtype} cannot hold it; make it a float"
        checked = required(self.wrapped(), fits, OverflowError, problem)
        return Value(graph.cast(checked.node, dtype), weak=dtype == "int64")

    def real_value(self) -> Value:
        converted = Value(graph.cast(self.node, "float64"))
        if not _may_overflow(self.node):
            return converted
        return where(_is_exact(self.node), converted, Value(_estimate(self.node)))

    def converted(self, dtype: str) -> Node:
        if dtype in dtypes.INTEGERS and not self.is_float:
            return self.exact(dtype).node
        return graph.cast(self.real_value().node if _may_overflow(self.node) else self.node, dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Value:
        """As for one of NumPy's int64s, a narrower integer wraps."""
        is_float = dtypes.name_of(dtype) in dtypes.FLOATS
        return (self.real_value() if is_float else Value(self.converted(self.node.dtype))).astype(dtype)

    __add__, __radd__ = _operator("add", _wrapping(operator.add))
    __sub__, __rsub__ = _operator("sub", _wrapping(operator.sub))
    __mul__, __rmul__ = _operator("mul", _wrapping(operator.mul))
    __truediv__, __rtruediv__ = _operator("truediv", lambda a, b: a.real_value() / b.real_value())
    __floordiv__, __rfloordiv__ = _operator("floordiv", lambda a, b: a.exact() // b.exact())
    __mod__, __rmod__ = _operator("mod", _remainder)
    __pow__, __rpow__ = _operator("pow", _power)
    __lshift__, __rlshift__ = _operator("lshift", _shift_left)
    __rshift__, __rrshift__ = _operator("rshift", _shift_right)
    __and__, __rand__ = _operator("and", _bitwise(operator.and_))
    __or__, __ror__ = _operator("or", _bitwise(operator.or_))
    __xor__, __rxor__ = _operator("xor", _bitwise(operator.xor))
    __lt__, __gt__ = _operator("lt", _comparison(operator.lt))
    __le__, __ge__ = _operator("le", _comparison(operator.le))
    __eq__, __ne__ = (_operator(name, _comparison(getattr(operator, name)))[0] for name in ("eq", "ne"))
    __hash__ = Value.__hash__
    __round__, __floor__, __ceil__, __trunc__ = map(_rounding, ("rint", "floor", "ceil", "trunc"))

    def bit_length(self) -> Any:
        size = self if prover.holds((self.wrapped() >= 0).node) else abs(self)
        return number(instruction("bit_length", size.exact()))

    def __pos__(self) -> Any:
        return number(self if self.is_float else self.wrapped())

    def __neg__(self) -> Any:
        return number(-(Value(self.node) if self.is_float else self.wrapped()))

    def __abs__(self) -> Any:
        if self.is_float:
            return number(abs(Value(self.node)))
        return number(where(self < 0, -self.wrapped(), self.wrapped()))

    def __invert__(self) -> Any:
        """On a comparison it is `not`, as in NumPy and `te`. Python's own ~True is -2, and is deprecated."""
        return number(super().__invert__()) if self.is_float or self.node.dtype == "bool" else -1 - self

    def __bool__(self) -> bool:
        """What holds for all sizes has an answer, such as that two sizes with one name are equal."""
        truth = lift(self != 0 if self.node.dtype != "bool" else self)
        for answer, claim in (True, truth), (False, ~truth):
            if prover.holds(claim.node):
                return answer
        assumed = ARRAYS.assumed(truth)
        return super().__bool__() if assumed is None else assumed
