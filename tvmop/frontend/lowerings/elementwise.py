"""Elementwise functions that are not built-in ops, or that mean more than the op of the same name."""

import math
import operator
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.frontend.arrays import known
from tvmop.frontend.arrays.elements import array, cast, common_dtype, holding, is_symbolic
from tvmop.frontend.arrays.indexing import wrapped_around
from tvmop.frontend.lowerings.table import borrow, lowers
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.requirements import required
from tvmop.ir.scalars.scopes import stands_for_arrays
from tvmop.ir.scalars.value import Value, elementwise, kind_of, lift, power, promote, where
from tvmop.ir.scalars.vocabulary import builtin
from tvmop.ir.tensors import constants, folds
from tvmop.ir.tensors.tensor import as_tensor
from tvmop.vmath.bits import sign_bit

borrow(__name__, "np.polynomial.polynomial.polyval np.polynomial.chebyshev.chebval np.polynomial.legendre.legval")


def formula(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A function of single values, which works on whole arrays too. Its keywords are not arrays."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def apply(*operands: Any, **options: Any) -> Any:
            return elementwise(lambda *values: function(*values, **options))(*operands)

        return lowers(names, in_formulas=True)(apply)

    return register


def real(value: Any) -> Value:
    return value if isinstance(value, Value) and value.is_float and not value.weak else lift(value, "float64")


def looked_up(table: np.ndarray, key: Any) -> Value:
    """table[key] in a formula."""
    given = key if isinstance(key, tuple) else (key,)
    if len(given) != table.ndim or not all(isinstance(part, Value | int | np.integer) for part in given):
        raise DefinitionError("in a formula, an array from outside takes one integer for each axis")
    places = [wrapped_around(indices.index(p), indices.index(n)) for p, n in zip(given, table.shape, strict=True)]
    is_inside = indices.every(map(indices.inside, places, table.shape))
    problem = f"an index is out of range for a table of shape {table.shape}"
    return required(constants.element(table, places), is_inside, IndexError, problem)


# The operators know more than the ops do: small powers, and comparisons with any Python integer.
for _name, _operator in {
    "power": power, "positive": operator.pos, "divmod": Value.__divmod__, "less": Value.__lt__,
    "less_equal": Value.__le__, "equal": Value.__eq__, "not_equal": Value.__ne__, "greater": Value.__gt__,
    "greater_equal": Value.__ge__,
}.items():  # fmt: skip
    lowers(f"np.{_name}", in_formulas=True)(lambda *operands, own=_operator: own(*operands))


@lowers("np.where", in_formulas=True)
def _where(condition: Any, x: Any, y: Any, /) -> Any:
    """NumPy's gives an array, even of Python's numbers."""
    return elementwise(lambda *values: Value(where(*values).node))(condition, x, y)


@lowers("np.select", in_formulas=True)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


@lowers("np.choose", in_formulas=True)
def _choose(a: Any, choices: Any) -> Any:
    *others, last = choices
    checked = elementwise(lambda k: required(k, (k >= 0) & (k <= len(others)), ValueError, "a choice is out of range"))(
        a
    )
    return _select([checked == k for k in range(len(others))] or [checked == 0], others or [last], last)


@lowers("np.piecewise", in_formulas=True)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any) -> Any:
    """The last condition that holds counts. A function sees all the elements."""
    conditions = list(condlist) if isinstance(condlist, list | tuple) else [condlist]
    choices = [own(x, *args) if callable(own) else own for own in funclist]
    default = choices.pop() if len(choices) > len(conditions) else 0
    return _select(conditions[::-1], choices[::-1], default).astype(x.dtype).copy()


@elementwise
def _clipped(a: Any, low: Any, high: Any) -> Value:
    if kind_of(a) in dtypes.INTEGERS:  # NumPy ignores a Python integer that is beyond the dtype's range
        low = None if type(low) is int and low <= np.iinfo(kind_of(a)).min else low
        high = None if type(high) is int and high >= np.iinfo(kind_of(a)).max else high
    raised = lift(a) if low is None else builtin("maximum")(a, low)
    return raised if high is None else builtin("minimum")(raised, high)


@lowers("np.clip", in_formulas=True)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Value:  # noqa: A002
    return _clipped(a, a_min if min is None else min, a_max if max is None else max)


@formula("np.round np.around")
def _round(a: Any, decimals: int = 0) -> Value:
    if not a.is_float and decimals >= 0:
        return a.copy()
    scale = 10.0 ** abs(decimals)
    return lift(np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale, lift(a).node.dtype)


@lowers("np.real", in_formulas=True)
def _real_part(val: Any) -> Any:
    return val


@lowers("np.conjugate", in_formulas=True)
def _conjugate(x: Any, /) -> Any:
    return x.copy()


@lowers("np.isrealobj", in_formulas=True)
def _is_real(x: Any) -> bool:
    return True


@lowers("np.iscomplexobj", in_formulas=True)
def _is_complex(x: Any) -> bool:
    return False


@lowers("np.iterable")
def _is_iterable(y: Any) -> bool:
    return bool(np.ndim(y))


@lowers("np.isscalar", in_formulas=True)
def _is_scalar(element: Any) -> bool:
    return not stands_for_arrays.get() and np.ndim(element) == 0


@lowers("np.result_type", in_formulas=True)
def _result_type(*operands: Any) -> np.dtype:
    return np.result_type(*(own.dtype if is_symbolic(own) else own for own in operands))


@formula("np.nan_to_num")
def _nan_to_num(x: Value, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Value:
    if not x.is_float:
        return x.copy()
    most = float(np.nextafter(x.dtype.type(np.inf), x.dtype.type(0)))
    finite = where(
        x == np.inf, most if posinf is None else posinf, where(x == -np.inf, -most if neginf is None else neginf, x)
    )
    return cast(where(x != x, nan, finite), x.dtype)


@formula("np.fmax")
def _fmax(a: Any, b: Any) -> Value:
    a, b = promote(a, b)
    return where(b != b, a, where(a != a, b, np.maximum(a, b)))


@formula("np.fmin")
def _fmin(a: Any, b: Any) -> Value:
    a, b = promote(a, b)
    return where(b != b, a, where(a != a, b, np.minimum(a, b)))


@formula("np.fmod")
def _fmod(a: Any, b: Any) -> Value:
    """It has the sign of `a`."""
    a, b = promote(a, b)
    if a.is_float:
        sign = np.copysign(1, a)
        return sign * (sign * a % abs(b))
    return where((a % b != 0) & ((a < 0) != (b < 0)), a % b - b, a % b)


@formula("np.float_power")
def _float_power(a: Any, b: Any) -> Value:
    return power(lift(a, "float64"), b if type(b) in (int, float) else lift(b, "float64"))


@formula("np.heaviside")
def _heaviside(x: Any, at_zero: Any) -> Value:
    x, at_zero = promote(x * 1.0, at_zero)
    return where(x == 0, at_zero, where(x != x, x, lift(x > 0, x.node.dtype)))


@formula("np.signbit")
def _signbit(x: Value) -> Value:
    return sign_bit(lift(real(x)))


@formula("np.isposinf")
def _isposinf(x: Value) -> Value:
    return x == np.inf


@formula("np.isneginf")
def _isneginf(x: Value) -> Value:
    return x == -np.inf


@formula("np.isclose")
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Value:
    a, b = promote(a, b * 1.0)
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b) | ((a != a) & (b != b) & equal_nan)


@formula("np.sinc")
def _sinc(x: Value) -> Value:
    angle = np.pi * real(x)
    return where(x == 0, 1 - angle * angle / 6, np.sin(angle) / angle)


@formula("np.logaddexp")
def _logaddexp(a: Any, b: Any) -> Value:
    """With 0 it is NumPy's spelling of softplus, which takes less work."""
    for zero, x in (a, b), (b, a):
        if type(zero) in (int, float) and zero == 0 and kind_of(x) in dtypes.FLOATS:
            return builtin("softplus")(x)
    return builtin("logaddexp")(a, b)


@formula("np.logaddexp2")
def _logaddexp2(a: Any, b: Any) -> Value:
    return np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)


@lowers("np.polyval", in_formulas=True)
def _polyval(p: Any, x: Any) -> Any:
    """By Horner's rule."""
    values, count = x if is_symbolic(x) else array(x), p.shape[0] if is_symbolic(p) else len(p)
    if isinstance(count, int):
        coefficients = p if any(map(is_symbolic, known.leaves(p))) else np.asarray(p)
        return reduce(lambda total, own: total * values + own, coefficients, np.zeros_like(values))
    terms = np.broadcast_arrays(p, array(values)[..., None])
    model = cast(lift(0), common_dtype(terms))
    operands = [as_tensor(own.astype(model.dtype)) for own in terms]
    total, coefficient, place = map(Value, graph.parameters(types := [model.node.dtype] * 3))
    horner = folds.Fold(graph.Function(tuple(types), ((total * place + coefficient).node,)), (model.node,))
    return holding(folds.totals("polyval", horner, operands)[0], model)
