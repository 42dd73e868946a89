"""Symbolic scalars: what a formula's arguments are while it is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from tvmop import dtypes, promotion
from tvmop.errors import DefinitionError
from tvmop.language import graph
from tvmop.language.graph import Node

_EVERY_DTYPE = tuple(name for name in dtypes.ALL if dtypes.compute_type(name) == name)


def builtins() -> dict[str, Any]:
    """The built-in definitions. They are looked up late, since the registry is written in this language."""
    return import_module("tvmop.registry").DEFINITIONS


def builtin(name: str) -> Any:
    definition = builtins().get(name)
    if definition is None:
        raise DefinitionError(f"{name} is not available in a formula; see dir(tvmop.ops) for what is")
    return definition


def native(operand: Any) -> Any:
    """One of TVM's expressions as a value. Anything else is left as it is."""
    return operand.__tvmop_value__() if hasattr(type(operand), "__tvmop_value__") else operand


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Extend a function of values to TVM's expressions, and to whole tensors, which broadcast."""

    def apply(*operands: Any) -> Any:
        for operand in operands:
            if hasattr(type(operand), "__tvmop_map__"):
                return operand.__tvmop_map__(function, operands)
        return function(*map(native, operands))

    return apply


def _reflected(method: Callable[[Any, Any], Value]) -> Callable[[Value, Any], Value]:
    return lambda self, other: method(other, self)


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
            raise DefinitionError(f"bitwise {op} takes booleans or integers, not {result.dtype}")
        return result

    return elementwise(apply)


def _comparison(op: str) -> Callable[[Any, Any], Value]:
    def apply(a: Any, b: Any) -> Value:
        kinds = [kind_of(a), kind_of(b)]
        if "uint64" in kinds and not set(kinds).isdisjoint(dtypes.SIGNED):  # promoting to float64 would round
            negative = lift(a if kinds[0] in dtypes.SIGNED else b) < 0
            when_negative = op == "ne" or (op != "eq" and kinds[0] in dtypes.SIGNED)
            return where(negative, when_negative, apply(lift(a, "uint64"), lift(b, "uint64")))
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
def _power(base: Any, exponent: Any) -> Value:
    if type(exponent) in (int, float) and isinstance(base, Value):
        if exponent in (1, 2, 3) and base.dtype != "bool":
            x, _ = promote(base, exponent)
            return x if exponent == 1 else x * x if exponent == 2 else x * x * x
        if exponent in (0.5, -1) and base.is_float:  # NumPy's shortcuts, so also its bits
            return 1 / base if exponent == -1 else instruction("sqrt", base)
    return builtin("power")(base, exponent)


class Value:
    """One element of an array. Operators and NumPy's ufuncs on it build the scalar graph."""

    __slots__ = ("node", "requested", "weak")
    shape, ndim, size = (), 0, 1

    def __init__(self, node: Node, requested: str | None = None, *, weak: bool = False) -> None:
        self.node = node
        self.requested = requested  # set by astype: a result that is cast last keeps that dtype
        self.weak = weak  # an index or a size: like a Python number, it does not widen the floats beside it

    @property
    def dtype(self) -> np.dtype:
        return dtypes.to_numpy(self.node.dtype)

    @property
    def is_float(self) -> bool:
        return self.node.dtype in dtypes.FLOATS

    def astype(self, dtype: Any) -> Value:
        name = dtypes.name_of(dtype)
        return Value(graph.cast(graph.cast(self.node, name), dtypes.compute_type(name)), name)

    def view(self, dtype: Any) -> Value:
        """The same bits as another dtype of the same size."""
        name = dtypes.name_of(dtype)
        if dtypes.itemsize(name) != self.dtype.itemsize or "bool" in (name, self.node.dtype):
            raise DefinitionError(f"cannot view {self.dtype} as {name}")
        return Value(graph.cast(graph.make("bitcast", name, self.node), dtypes.compute_type(name)))

    def clip(self, min: Any = None, max: Any = None) -> Value:  # noqa: A002 (NumPy's names)
        raised = self if min is None else builtin("maximum")(self, min)
        return raised if max is None else builtin("minimum")(raised, max)

    __add__, __sub__, __mul__ = _arithmetic("add", "or"), _arithmetic("sub", None), _arithmetic("mul", "and")
    __radd__, __rsub__, __rmul__ = _reflected(__add__), _reflected(__sub__), _reflected(__mul__)
    __truediv__, __pow__ = _true_divide, _power
    __rtruediv__, __rpow__ = _reflected(__truediv__), _reflected(__pow__)
    __floordiv__, __mod__ = _through("floor_divide", "floordiv"), _through("remainder", "floormod")
    __rfloordiv__, __rmod__ = _reflected(__floordiv__), _reflected(__mod__)
    __lshift__, __rshift__ = _through("left_shift"), _through("right_shift")
    __rlshift__, __rrshift__ = _reflected(__lshift__), _reflected(__rshift__)
    __and__, __or__, __xor__ = _bitwise("and"), _bitwise("or"), _bitwise("xor")
    __rand__, __ror__, __rxor__ = _reflected(__and__), _reflected(__or__), _reflected(__xor__)
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _reflected(__lt__), _reflected(__le__)
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    def __neg__(self) -> Value:
        if self.dtype == bool:
            raise DefinitionError("booleans cannot be negated; use ~, or astype")
        return instruction("neg", self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return instruction("abs", self) if self.dtype.kind in "fi" else self

    def __invert__(self) -> Value:
        if self.is_float:
            raise DefinitionError(f"~ takes booleans or integers, not {self.dtype}")
        return self ^ ~self.dtype.type(0)

    def __bool__(self) -> NoReturn:
        raise DefinitionError(
            "a formula runs on whole arrays, so `if`, `and`, `or`, min() and max() cannot test a value: "
            "use np.where(condition, a, b), & and |, np.minimum and np.maximum"
        )

    def _refuse_conversion(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise DefinitionError(
            "a formula's values are symbolic and cannot become numbers or arrays: "
            "call NumPy's ufuncs or tvmop.ops on them, not math functions or np.asarray; cast with x.astype"
        )

    __float__ = __int__ = __index__ = __array__ = _refuse_conversion

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            raise DefinitionError(f"in a formula, {ufunc.__name__} takes its operands only: no method or keyword")
        return _UFUNCS[ufunc](*args) if ufunc in _UFUNCS else builtin(ufunc.__name__)(*args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _FUNCTIONS:
            raise DefinitionError(f"np.{function.__name__} is not available in a formula, which sees one element")
        return _FUNCTIONS[function](*args, **kwargs)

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
        raise DefinitionError("a formula can use scalars from outside, but arrays must be passed as arguments")
    return dtypes.compute_type(dtypes.name_of(np.asarray(operand).dtype))


def kinds_of(operands: Sequence[Any]) -> tuple[promotion.Given, ...]:
    """An index may not fit a narrow integer, so it adapts only to floats."""
    kinds = tuple(map(kind_of, operands))
    if any(kind in dtypes.FLOATS for kind in kinds):
        return kinds
    return tuple("int64" if k is int and type(x) is not int else k for k, x in zip(kinds, operands, strict=True))


def _are_weak(*operands: Any) -> bool:
    return any(isinstance(x, Value) for x in operands) and all(kind_of(x) in (int, float) for x in operands)


def lift(operand: Any, dtype: str | None = None) -> Value:
    """A value or a number as a value, of `dtype` if that is given."""
    operand = native(operand)
    kind = kind_of(operand)
    dtype = dtype or dtypes.name_of(kind)
    if isinstance(operand, Value):
        return Value(graph.cast(operand.node, dtype))
    return Value(graph.constant(operand, dtype))


def promote(*operands: Any) -> list[Value]:
    dtype = _common_dtype(kinds_of(operands))
    return [lift(operand, dtype) for operand in operands]


@cache
def _common_dtype(kinds: tuple[promotion.Given, ...]) -> str:
    signatures = tuple((dtype,) * len(kinds) for dtype in _EVERY_DTYPE)
    return _EVERY_DTYPE[promotion.select_signature("arithmetic", signatures, kinds)]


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


def _full_like(like: Any, fill_value: Any, dtype: Any = None) -> Value:
    return lift(fill_value).astype(dtype or lift(like).dtype)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Value:
    return Value.clip(a, bounds.get("min", a_min), bounds.get("max", a_max))


def _round(a: Any, decimals: int = 0) -> Value:
    if not a.is_float and decimals >= 0:
        return a
    scale = 10.0 ** abs(decimals)
    return lift(np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale, a.node.dtype)


# The operators know more than the ops do: small powers, and comparisons with any Python integer.
_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.power: _power, np.positive: operator.pos, np.divmod: Value.__divmod__,
    np.less: Value.__lt__, np.less_equal: Value.__le__, np.equal: Value.__eq__, np.not_equal: Value.__ne__,
    np.greater: Value.__gt__, np.greater_equal: Value.__ge__,
}  # fmt: skip
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: where, np.select: _select, np.clip: _clip, np.full_like: _full_like,
    np.round: _round, np.around: _round,
    np.zeros_like: lambda like, dtype=None: _full_like(like, 0, dtype),
    np.ones_like: lambda like, dtype=None: _full_like(like, 1, dtype),
}  # fmt: skip
