"""Symbolic scalars: what a formula's arguments are while it is traced."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.format import dtypes, promotion
from tvmop.ir.scalars import graph, refusals
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.refusals import refusing
from tvmop.ir.scalars.scopes import is_users_code, stands_for_arrays
from tvmop.ir.scalars.vocabulary import ARRAYS, builtin

_SMALL_POWER = 16
_COMPUTED_IN = tuple(name for name in dtypes.ALL if dtypes.compute_type(name) == name)


def native(operand: Any) -> Any:
    """One of TVM's expressions as a value. Anything else is left as it is."""
    return operand.__tvmop_value__() if hasattr(type(operand), "__tvmop_value__") else operand


def is_plain_array(operand: Any) -> bool:
    """Whether it has axes, and is not symbolic itself: a list, or one of NumPy's arrays."""
    kind = type(operand)
    if issubclass(kind, np.ndarray) or hasattr(kind, "__tvmop_resolved__"):
        return bool(operand.ndim)
    return kind in (list, tuple, range)


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Extend a function of values to TVM's expressions, and to whole tensors, which broadcast."""

    @wraps(function)
    def apply(*operands: Any) -> Any:
        for operand in operands:
            if hasattr(type(operand), "__tvmop_map__"):
                return operand.__tvmop_map__(function, operands)
        if any(map(is_plain_array, operands)):
            return apply(*(ARRAYS.symbolic(x) if is_plain_array(x) else x for x in operands))
        values = list(map(native, operands))
        return _keeping_halves(function(*values), values)

    return apply


def _keeping_halves(result: Any, operands: Sequence[Any]) -> Any:
    """Arithmetic on 16-bit floats is done in float32, but its result has the dtype that NumPy would give it."""
    if type(result) is Value and result.node.dtype == "float32" and any(map(half_of, operands)):
        dtype = _common_dtype(stored_kinds_of(operands), dtypes.ALL)
        if dtype in dtypes.HALVES and not result.requested:
            return Value(result.node, half=dtype)
    return result


def _reflected(method: Callable[[Any, Any], Value]) -> Callable[[Value, Any], Value]:
    return lambda self, other: method(other, self)


def _in_place(name: str) -> Callable[[Value, Any], Any]:
    """`a += b` and the like. They change an array for everyone who holds it, and give a scalar a new value."""

    def apply(self: Value, other: Any) -> Any:
        result = getattr(operator, name)(self, other)
        if self.weak or not stands_for_arrays.get():
            return result
        require_castable(result.dtype, self.dtype)
        self.node, self.requested = graph.cast(result.node, self.node.dtype), None
        return self

    return apply


def require_castable(result: Any, target: Any) -> None:
    found, wanted = (dtypes.compute_type(dtypes.name_of(dtype)) for dtype in (result, target))
    if not np.can_cast(found, wanted, "same_kind"):
        raise DefinitionError(
            f"as in NumPy, an array of {target} cannot be updated in place to {result}: write a = a + b"
        )


def _through(name: str, on_indices: str | None = None) -> Callable[[Any, Any], Value]:
    def apply(a: Any, b: Any) -> Value:
        return instruction(on_indices, a, b) if on_indices and kind_of(a) is kind_of(b) is int else builtin(name)(a, b)

    return elementwise(apply)


def _arithmetic(op: str, on_bool: str | None) -> Callable[[Any, Any], Value]:
    def apply(a: Any, b: Any) -> Value:
        if not kind_of(a) == kind_of(b) == "bool":
            return instruction(op, a, b)
        if on_bool is None:
            raise DefinitionError("booleans cannot be subtracted; use ^, or astype")
        return instruction(on_bool, a, b)

    return elementwise(apply)


def _bitwise(op: str) -> Callable[[Any, Any], Value]:
    def apply(a: Any, b: Any) -> Value:
        result = instruction(op, a, b)
        if result.is_float:
            raise DefinitionError(f"bitwise {op} takes booleans or integers, not {result.dtype}: see defop's dtype=")
        return result

    return elementwise(apply)


def _comparison(op: str) -> Callable[[Any, Any], Value]:
    def apply(a: Any, b: Any) -> Value:
        kinds = [kind_of(a), kind_of(b)]
        if "uint64" in kinds and not set(kinds).isdisjoint(dtypes.SIGNED):  # promoting to float64 would round
            negative = lift(a if kinds[0] in dtypes.SIGNED else b) < 0
            when_negative = op == "ne" or (op != "eq" and kinds[0] in dtypes.SIGNED)
            return where(negative, when_negative, apply(lift(a, "uint64"), lift(b, "uint64")))
        if not any(kind in dtypes.FLOATS for kind in kinds):  # an index need not fit the integer that it meets
            a, b = (lift(side) if isinstance(side, Value) and side.weak else side for side in (a, b))
        try:
            a, b = promote(a, b)
        except OverflowError:  # a Python integer beyond the other side's range compares as any value would
            return lift(getattr(operator, op)(*(0 if isinstance(side, Value) else side for side in (a, b))))
        return Value(graph.make(op, "bool", a.node, b.node))

    return elementwise(apply)


@elementwise
def _true_divide(a: Any, b: Any) -> Value:
    if any(kind_of(side) in dtypes.FLOATS for side in (a, b)):
        return instruction("div", a, b)
    return Value(instruction("div", lift(a, "float64"), lift(b, "float64")).node, weak=_are_weak(a, b))


@elementwise
def power(base: Any, exponent: Any) -> Value:
    if type(exponent) in (int, float) and isinstance(base, Value):
        if exponent in (1, 2, 3) and base.dtype != "bool":
            x, _ = promote(base, exponent)
            return x if exponent == 1 else x * x if exponent == 2 else x * x * x
        if exponent in (0.5, -1) and base.is_float:  # NumPy's shortcuts, so also its bits
            return 1 / base if exponent == -1 else instruction("sqrt", base)
        if base.is_float and 0 < abs(exponent) <= _SMALL_POWER and exponent % 0.5 == 0:
            return Value(builtin("constant_power")(float(exponent))(lift(base)).node)
        if exponent < 0 and type(exponent) is int and not base.is_float:
            raise DefinitionError(f"as in NumPy, {base.dtype} has no negative integer powers: write {exponent}.0")
    return builtin("power")(base, exponent)


class Value:
    """One element of an array. Operators and NumPy's ufuncs on it build the scalar graph."""

    __slots__ = ("half", "node", "requested", "weak")

    def __init__(
        self, node: Node, requested: str | None = None, *, weak: bool = False, half: str | None = None
    ) -> None:
        self.node = node
        self.requested = requested  # set by astype: a result that is cast last keeps that dtype
        self.weak = weak  # an index or a size: like a Python number, it does not widen the floats beside it
        self.half = half if half in dtypes.HALVES else None  # its dtype, if that is only computed as float32

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """In a formula it stands for one of NumPy's arrays, so `isinstance` there must say so."""
        is_array = stands_for_arrays.get() and not self.weak and is_users_code(sys._getframe(1))
        return np.ndarray if is_array else type(self)

    @property
    def dtype(self) -> np.dtype:
        return dtypes.to_numpy(self.half or self.node.dtype)

    @property
    def is_float(self) -> bool:
        return self.node.dtype in dtypes.FLOATS

    @property
    def real(self) -> Value:
        return self

    def converted(self, dtype: str) -> Node:
        """What it becomes when promotion takes it to `dtype`."""
        return graph.cast(self.node, dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Value:
        name = dtypes.name_of(dtype)
        if not copy and self.dtype.name == name and stands_for_arrays.get():
            return self
        return Value(graph.cast(graph.cast(self.node, name), dtypes.compute_type(name)), name, half=name)

    def view(self, dtype: Any) -> Value:
        """The same bits as another dtype of the same size."""
        name = dtypes.name_of(dtype)
        if dtypes.itemsize(name) != self.dtype.itemsize or "bool" in (name, self.node.dtype):
            raise DefinitionError(f"cannot view {self.dtype} as {name}")
        bits = graph.make("bitcast", name, graph.cast(self.node, self.half or self.node.dtype))
        return Value(graph.cast(bits, dtypes.compute_type(name)), name, half=name)

    def copy(self) -> Value:
        return Value(self.node, weak=self.weak, half=self.half)

    __add__, __sub__, __mul__ = _arithmetic("add", "or"), _arithmetic("sub", None), _arithmetic("mul", "and")
    __radd__, __rsub__, __rmul__ = _reflected(__add__), _reflected(__sub__), _reflected(__mul__)
    __truediv__, __rtruediv__, __rpow__ = _true_divide, _reflected(_true_divide), _reflected(power)
    __floordiv__, __mod__ = _through("floor_divide", "floordiv"), _through("remainder", "floormod")
    __rfloordiv__, __rmod__ = _reflected(__floordiv__), _reflected(__mod__)
    __lshift__, __rshift__ = _through("left_shift"), _through("right_shift")
    __rlshift__, __rrshift__ = _reflected(__lshift__), _reflected(__rshift__)
    __and__, __or__, __xor__ = _bitwise("and"), _bitwise("or"), _bitwise("xor")
    __rand__, __ror__, __rxor__ = _reflected(__and__), _reflected(__or__), _reflected(__xor__)
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _reflected(__lt__), _reflected(__le__)
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")  # type: ignore[assignment]
    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("add", "sub", "mul", "truediv"))
    __ifloordiv__, __imod__, __ipow__ = map(_in_place, ("floordiv", "mod", "pow"))
    __iand__, __ior__, __ixor__, __ilshift__, __irshift__ = map(_in_place, ("and_", "or_", "xor", "lshift", "rshift"))

    def __pow__(self, exponent: Any) -> Value:
        """An array's `** 2` is np.square, which makes booleans int8, where np.power makes them int64."""
        is_array = stands_for_arrays.get() or hasattr(type(self), "__tvmop_map__")
        is_square = is_array and type(exponent) is int and exponent == 2
        return builtin("square")(self) if is_square and self.dtype == bool else power(self, exponent)

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Value, Value]:
        return other // self, other % self

    def __neg__(self) -> Value:
        if self.dtype == bool:
            raise DefinitionError("booleans cannot be negated; use ~, or astype")
        return _keeping_halves(instruction("neg", self), [self])

    def __pos__(self) -> Value:
        return self.copy()

    def __abs__(self) -> Value:
        is_signed = self.is_float or self.node.dtype in dtypes.SIGNED
        return _keeping_halves(instruction("abs", self), [self]) if is_signed else self.copy()

    def __invert__(self) -> Value:
        if self.is_float:
            raise DefinitionError(f"~ takes booleans or integers, not {self.dtype}")
        return self ^ ~self.dtype.type(0)

    __bool__, __hash__ = refusing(refusals.TRUTH), refusing(refusals.HASHING)
    __float__ = __int__ = __index__ = __complex__ = __array__ = refusing(refusals.CONVERSION)
    __round__ = __floor__ = __ceil__ = __trunc__ = refusing(refusals.CONVERSION)
    __len__ = __iter__ = __contains__ = refusing(refusals.NO_AXES.format("length"))
    __matmul__ = __rmatmul__ = refusing(refusals.NO_AXES.format("matrix product"))

    def __format__(self, specification: str) -> str:
        return refusing(refusals.FORMATTING)() if specification else repr(self)

    def __getattr__(self, name: str) -> Any:
        return ARRAYS.attribute(self, name)

    def __getitem__(self, key: Any) -> Any:
        return ARRAYS.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        ARRAYS.setitem(self, key, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return ARRAYS.ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return ARRAYS.function(function, args, kwargs)

    def __tvmop_apply__(self, name: str, args: Any, kwargs: Any) -> Any:
        """How a loaded built-in op, which has kernels but no formula, joins a trace."""
        return builtin(name)(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<symbolic {self.dtype}>"


def kind_of(operand: Any) -> promotion.Given:
    operand = native(operand)
    if isinstance(operand, Value):
        return (float if operand.is_float else int) if operand.weak else operand.node.dtype
    if type(operand) in (int, float):
        return type(operand)
    if np.ndim(operand) != 0:
        raise DefinitionError(f"a single value is needed here, not an array of shape {np.shape(operand)}")
    try:
        return dtypes.compute_type(dtypes.name_of(np.asarray(operand).dtype))
    except TypeError:
        raise DefinitionError(f"a formula computes with real numbers, and cannot use {operand!r}") from None


def kinds_of(operands: Sequence[Any]) -> tuple[promotion.Given, ...]:
    """A plain index may not fit a narrow integer, so it adapts only to floats. A user's Number is checked instead."""
    kinds = tuple(map(kind_of, operands))
    if any(kind in dtypes.FLOATS for kind in kinds):
        return kinds
    return tuple("int64" if k is int and type(x) is Value else k for k, x in zip(kinds, operands, strict=True))


def half_of(operand: Any) -> str | None:
    """The operand's dtype, if that is a 16-bit float."""
    if isinstance(operand, np.generic | np.ndarray):
        return operand.dtype.name if operand.dtype.name in dtypes.HALVES else None
    return operand.half if isinstance(operand, Value) else None


def stored_kinds_of(operands: Sequence[Any]) -> tuple[promotion.Given, ...]:
    """As `kinds_of`, but 16-bit floats are themselves."""
    return tuple(half_of(x) or kind for x, kind in zip(operands, kinds_of(operands), strict=True))


def _are_weak(*operands: Any) -> bool:
    return any(isinstance(x, Value) for x in operands) and all(kind_of(x) in (int, float) for x in operands)


def lift(operand: Any, dtype: str | None = None) -> Value:
    """A value or a number as a value, of `dtype` if that is given."""
    operand = native(operand)
    kind = kind_of(operand)
    dtype = dtype or dtypes.name_of(kind)
    if isinstance(operand, Value):
        return Value(operand.converted(dtype))
    return Value(graph.constant(operand, dtype))


def promote(*operands: Any) -> list[Value]:
    dtype = _common_dtype(kinds_of(operands))
    return [lift(operand, dtype) for operand in operands]


@cache
def _common_dtype(kinds: tuple[promotion.Given, ...], among: tuple[str, ...] = _COMPUTED_IN) -> str:
    signatures = tuple((dtype,) * len(kinds) for dtype in among)
    return among[promotion.select_signature("arithmetic", signatures, kinds)]


def instruction(op: str, *operands: Any, attr: Any = None) -> Value:
    """A graph node whose operands and result share one dtype."""
    nodes = [value.node for value in promote(*operands)]
    return Value(graph.make(op, nodes[0].dtype, *nodes, attr=attr), weak=_are_weak(*operands))


def _choice(op: str, condition: Any, chosen: Any, otherwise: Any) -> Value:
    arms = [arm.node for arm in promote(chosen, otherwise)]
    return Value(graph.make(op, arms[0].dtype, lift(condition, "bool").node, *arms), weak=_are_weak(chosen, otherwise))


@elementwise
def where(condition: Any, chosen: Any, otherwise: Any) -> Value:
    return _choice("select", condition, chosen, otherwise)


@elementwise
def rare(condition: Any, chosen: Any, otherwise: Any) -> Value:
    """`where`, but what only `chosen` needs is skipped for a vector in which no element takes it."""
    return _choice("rare", condition, chosen, otherwise)
