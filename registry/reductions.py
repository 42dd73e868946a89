"""Reductions over any axes, as NumPy's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tvmop.registry.declare import ALL, Tensor, tensor_op
from tvmop.registry.sizes import greatest

REDUCTION = "(...)->()"
_EXTREME: dict[str, Any] = {
    "combine": "repeat",
    "nonempty": {"...": "an empty axis has no largest or smallest element"},
}


def chosen(x: Tensor, axis: Any) -> list[int]:
    return sorted(range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim))


def reducer(name: str, dtype: Any) -> Any:
    """A "peak" is a max that passes over NaN, which takes half the instructions."""
    from tvm import te, tirx

    if dtype == "bool" and name in ("max", "min"):  # TVM has no largest or smallest truth value
        join = tirx.Or if name == "max" else tirx.And
        return te.comm_reducer(lambda total, term: join(total, term), lambda own: tirx.const(name == "min", own), name)
    if name == "prod":
        return te.comm_reducer(lambda total, term: total * term, lambda own: tirx.const(1, own), name)
    if name == "peak":
        return te.comm_reducer(lambda total, term: tirx.Select(term > total, term, total), te.min_value, name)
    return getattr(te, name)


def reduced(
    name: str, x: Tensor, axis: Any, keepdims: bool = True, term: Callable[[Any], Any] = lambda value: value
) -> Tensor:
    """The sum, prod, max, min or peak of `term` of each element."""
    from tvm import te

    inner = {a: te.reduce_axis((0, x.shape[a])) for a in chosen(x, axis)}
    kept = [a for a in range(x.ndim) if keepdims or a not in inner]

    def element(*outer: Any) -> Any:
        at = dict(zip(kept, outer, strict=True)) | inner
        value = term(x[tuple(at[a] for a in range(x.ndim))])
        return reducer(name, x.dtype)(value, axis=list(inner.values())) if inner else value

    return te.compute([1 if a in inner else x.shape[a] for a in kept], element, name)


def _count(x: Tensor, axis: Any) -> Any:
    return math.prod(x.shape[a] for a in chosen(x, axis))


def _is_whole(value: Any) -> bool:
    return np.dtype(value.dtype).kind in "biu"


def summable(value: Any) -> Any:
    return value.astype("uint64" if np.dtype(value.dtype).kind == "u" else "int64") if _is_whole(value) else value


def _real(value: Any) -> Any:
    return value.astype("float64") if _is_whole(value) else value


@tensor_op(REDUCTION, ALL, name="sum", combine="repeat")
def total(x: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum. Its error does not grow with the number of terms."""
    return reduced("sum", x, axis, keepdims, summable)


@tensor_op(REDUCTION, ALL, combine="repeat")
def prod(x: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The product, with no overflow or underflow on the way. Its gradient is right at zeros."""
    return reduced("prod", x, axis, keepdims, summable)


@tensor_op(REDUCTION, ALL, name="max", aliases=["amax"], **_EXTREME)
def largest(x: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if there is one. Ties share the gradient evenly."""
    return reduced("max", x, axis, keepdims)


@tensor_op(REDUCTION, ALL, name="min", aliases=["amin"], **_EXTREME)
def smallest(x: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one. Ties share the gradient evenly."""
    return reduced("min", x, axis, keepdims)


@tensor_op(REDUCTION, ALL, combine="average")
def mean(x: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The mean. Integers give float64."""
    return reduced("sum", x, axis, keepdims, _real) / _count(x, axis)


@tensor_op(REDUCTION, ALL, attrs={"ddof": int})
def var(x: Tensor, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Tensor:
    """The variance, about the mean, divided by the count less `ddof`."""
    centre = mean(x, axis, keepdims=True)
    squares = reduced("sum", x - centre, axis, keepdims, lambda deviation: deviation * deviation)
    return squares / greatest(_count(x, axis) - ddof, 0)
