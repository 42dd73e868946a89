"""Python's own functions, and NumPy's scalar types, on sizes and single values."""

import math
import operator
import typing
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.frontend.arrays.selections import Selection
from tvmop.frontend.lowerings.creation import arange, new_array
from tvmop.frontend.lowerings.table import lowers
from tvmop.ir.scalars import refusals
from tvmop.ir.scalars.numbers import Number, number
from tvmop.ir.scalars.scopes import stands_for_arrays
from tvmop.ir.scalars.value import Value, lift, native, where
from tvmop.ir.scalars.vocabulary import builtin
from tvmop.ir.tensors import tensor

_MATH = (
    "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf "
    "erfc lgamma fabs pow hypot copysign radians degrees isnan isinf isfinite"
).split()


def _single(operand: Any, refusal: str = refusals.CONVERSION) -> Any:
    """A formula's values stand for arrays, which Python's functions refuse."""
    is_array = (
        operand.ndim
        if tensor.is_tensor(operand)
        else stands_for_arrays.get() and isinstance(operand, Value) and not operand.weak
    )
    if is_array:
        raise DefinitionError(refusal)
    return native(operand)


@lowers("builtins.len", in_formulas=True)
def _len(x: Any, /) -> Any:
    return x.shape[0] if tensor.is_tensor(x) and x.ndim else len(x)


@lowers("builtins.range")
def _range(*bounds: Any) -> Any:
    """It can index an array, as in p[range(n), labels]. A loop over it is refused."""
    return arange(*bounds)


@lowers("builtins.sum", in_formulas=True)
def _sum(terms: Any, /, start: Any = 0) -> Any:
    return start + terms.sum(0) if tensor.is_tensor(terms) and terms.ndim else sum(terms, start)


@lowers("builtins.float", in_formulas=True)
def _float(x: Any, /) -> Any:
    return number(lift(_single(x), "float64"))


@lowers("builtins.int", in_formulas=True)
def _int(x: Any, /) -> Any:
    value = _single(x)
    return math.trunc(value) if isinstance(value, Number) else number(lift(value, "int64"))


def _specimen(x: Any) -> Any:
    """A thing of the type that it stands for."""
    if not (tensor.is_tensor(x) or isinstance(x, Selection) or isinstance(native(x), Value)):
        return x
    own = x if isinstance(x, Selection) or tensor.is_tensor(x) else native(x)
    if isinstance(own, Number):
        return own.dtype.type(1).item()
    return np.ones(1, own.dtype) if stands_for_arrays.get() or own.ndim else own.dtype.type(1)


@lowers("builtins.isinstance", in_formulas=True)
def _isinstance(x: Any, kinds: Any, /) -> bool:
    """It is one of TVM's tensors or expressions too."""
    listed = kinds if isinstance(kinds, tuple) else typing.get_args(kinds) or (kinds,)
    of_tvm = tuple(kind for kind in listed if kind.__module__.startswith("tvm"))
    return isinstance(_specimen(x), kinds) or isinstance(x, of_tvm)


@lowers("builtins.type", in_formulas=True)
def _type(x: Any, /) -> type:
    return type(_specimen(x))


@lowers("builtins.hasattr", in_formulas=True)
def _hasattr(x: Any, name: str, /) -> bool:
    return hasattr(_specimen(x), name) or (not name.startswith("_") and hasattr(x, name))


def _best(is_better: Callable[[Any, Any], Any], reduction: Any, operands: Any) -> Any:
    """The first of the best, as in Python."""
    if len(operands) == 1 and tensor.is_tensor(operands[0]) and operands[0].ndim == 1:
        return reduction(operands[0])
    values = [_single(own, refusals.TRUTH) for own in (operands[0] if len(operands) == 1 else operands)]
    found = reduce(lambda best, other: where(is_better(other, best), other, best), values)
    return number(found) if isinstance(found, Value) and found.weak else found


@lowers("builtins.min", in_formulas=True)
def _min(*operands: Any) -> Any:
    return _best(operator.lt, np.min, operands)


@lowers("builtins.max", in_formulas=True)
def _max(*operands: Any) -> Any:
    return _best(operator.gt, np.max, operands)


@lowers("math.log", in_formulas=True)
def _log(x: Any, base: Any = None, /) -> Any:
    return _in_math("log", x) if base is None else _in_math("log", x) / _in_math("log", base)


def _in_math(name: str, *operands: Any) -> Any:
    return number(builtin(name)(*(lift(_single(x), "float64") for x in operands)))


for _name in _MATH:
    lowers(f"math.{_name}", in_formulas=True)(lambda *operands, own=_name: _in_math(own, *operands))
for _name in set(dtypes.ALL) - {"bfloat16"}:
    lowers(f"np.{_name}", in_formulas=True)(lambda x, /, own=_name: new_array(x).astype(own))
