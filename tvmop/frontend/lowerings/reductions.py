"""Reductions and running totals."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays.elements import (
    Array,
    array,
    at,
    holding,
    require_stretching,
    shape_of,
    sizes_of,
    tabulated,
)
from tvmop.frontend.arrays.selections import Selection
from tvmop.frontend.lowerings.joining import concatenate
from tvmop.frontend.lowerings.shapes import along, expand_dims, moveaxis, with_axis
from tvmop.frontend.lowerings.table import borrow, lowers
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.indices import index, new_axis
from tvmop.ir.scalars.numbers import Number
from tvmop.ir.scalars.requirements import required
from tvmop.ir.scalars.value import Value, elementwise, native
from tvmop.ir.scalars.value import where as choose
from tvmop.ir.scalars.vocabulary import builtin
from tvmop.ir.tensors import conditions, ragged, scans
from tvmop.ir.tensors.combiners import identity
from tvmop.ir.tensors.tensor import as_tensor, is_tensor, model_of

borrow(__name__, "np.trapezoid")


def reduction(names: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The function gets an array, or for x[mask] the whole of x with `where`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def apply(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
            if isinstance(a, Selection):
                return a.reduced(lambda x, axis, **more: function(x, axis, *args, **more), axis, **options)
            return function(x := array(a), None if axis in (0, -1) and not x.ndim else axis, *args, **options)

        return lowers(names)(apply)

    return register


def requiring(x: Array, condition: Array, problem: str) -> Array:
    """`x`, in a call that raises a ValueError unless the condition holds for each element."""
    return elementwise(lambda value, holds: required(value, holds, ValueError, problem))(x, condition)


def _masked(x: Array, where: Any, nothing: Any) -> Array:
    if where is True:
        return x
    require_stretching(array(where), sizes_of(x))
    return np.where(where, x, nothing)


def _count(x: Array, axis: Any, keepdims: bool, where: Any) -> Any:
    """Of the terms of each result. It does not widen the floats beside it."""
    if where is True:
        return math.prod(shape_of(x)[d] for d in normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))
    found = builtin("sum")(np.broadcast_to(array(where), shape_of(x)), axis, keepdims=keepdims)
    return found.astype("float64" if x.dtype.itemsize == 8 or x.dtype.kind not in "fV" else "float32").copy()


def _as(dtype: Any, x: Array) -> Array:
    return x if dtype is None else x.astype(dtype)


@reduction("np.sum")
def total(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    found = builtin("sum")(_masked(_as(dtype, a), where, False), axis, keepdims=keepdims)
    return _as(dtype, found if initial is None else found + array(initial).astype(found.dtype))


@reduction()
def prod(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    found = builtin("prod")(_masked(_as(dtype, a), where, True), axis, keepdims=keepdims)
    return _as(dtype, found if initial is None else found * array(initial).astype(found.dtype))


@lowers("np.prod")
def _prod_or_size(a: Any, *args: Any, **options: Any) -> Any:
    """That of a shape is a size."""
    is_shape = type(a) in (tuple, list) and all(not is_tensor(n) and isinstance(native(n), int | Number) for n in a)
    return math.prod(a) if is_shape and not (args or options) else prod(a, *args, **options)


def _extreme(name: str, x: Array, axis: Any, keepdims: bool, initial: Any, where: Any) -> Array:
    if initial is None and where is True:
        return builtin(name)(x, axis, keepdims=keepdims)
    chosen = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    terms = _masked(x, where, identity(name, as_tensor(x).dtype).astype(x.dtype).copy())

    def element(*outer: Value) -> Value:
        places = iter(outer)
        inner = {d: new_axis(sizes_of(x)[d]) for d in chosen}
        term = at(terms, [inner[d] if d in inner else next(places) for d in range(x.ndim)])
        return (
            Value(graph.make("reduce", term.node.dtype, term.node, *inner.values(), attr=name), half=term.half)
            if inner
            else term
        )

    found = tabulated(name, [size for d, size in enumerate(sizes_of(x)) if d not in chosen], element)
    found = expand_dims(found, chosen) if keepdims else found
    if initial is None:
        return requiring(found, _count(x, axis, keepdims, where) > 0, f"no element is left to take the {name} of")
    return builtin(f"{name}imum")(found, array(initial).astype(x.dtype).copy())


@reduction("np.max np.amax")
def largest(a: Array, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Array:
    return _extreme("max", a, axis, keepdims, initial, where)


@reduction("np.min np.amin")
def smallest(a: Array, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Array:
    return _extreme("min", a, axis, keepdims, initial, where)


@reduction("np.ptp")
def _ptp(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return largest(a, axis, keepdims=keepdims, where=where) - smallest(a, axis, keepdims=keepdims, where=where)


@reduction("np.any")
def some(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return largest(a.astype(bool), axis, keepdims=keepdims, initial=False, where=where)


@reduction("np.all")
def every(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return smallest(a.astype(bool), axis, keepdims=keepdims, initial=True, where=where)


@lowers("np.allclose")
def _allclose(a: Any, b: Any, **tolerances: Any) -> Array:
    return every(np.isclose(a, b, **tolerances))


@reduction("np.count_nonzero")
def _count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return total(a.astype(bool), axis, keepdims=keepdims, where=where)


def _real(x: Array) -> Array:
    return x if x.dtype.kind in "fV" else x.astype(float).copy()


def _like(x: Array, found: Array) -> Array:
    """A count in float32 does not widen 16-bit floats."""
    return elementwise(lambda value: Value(value.node, half=model_of(x).half))(found)


@reduction("np.mean")
def mean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    if where is True:
        return _as(dtype, builtin("mean")(_as(dtype, a), axis, keepdims=keepdims))
    x = _real(_as(dtype, a))
    return _as(dtype, _like(x, total(x, axis, keepdims=keepdims, where=where) / _count(x, axis, keepdims, where)))


@reduction("np.var")
def var(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Array:
    x, lost = _real(_as(dtype, a)), ddof if correction is None else correction
    if where is True and not isinstance(lost, float):
        return _as(dtype, builtin("var")(x, axis, ddof=lost, keepdims=keepdims))
    squares = total((x - mean(x, axis, keepdims=True, where=where)) ** 2, axis, keepdims=keepdims, where=where)
    left = _count(x, axis, keepdims, where) - lost
    return _as(dtype, _like(x, squares / (left * (left > 0))))


@lowers("np.std")
def _std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Array:
    return _as(dtype, np.sqrt(var(a, axis, dtype, **options)))


def log_of_total(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return builtin("logsumexp")(array(a), axis, keepdims=keepdims)


def _without_nan(function: Callable[..., Array]) -> Callable[..., Array]:
    def apply(a: Any, *args: Any, where: Any = True, **options: Any) -> Array:
        x = a if isinstance(a, Selection) else array(a)
        return function(x, *args, where=(x == x) & where, **options)

    return apply


for _name, _function in {"sum": total, "prod": prod, "mean": mean, "var": var, "std": _std}.items():
    lowers(f"np.nan{_name}")(_without_nan(_function))


def _nan_extreme(name: str, x: Array, axis: Any, keepdims: bool, where: Any) -> Array:
    """NaN where there is nothing else."""
    if x.dtype.kind not in "fV":
        return _extreme(name, x, axis, keepdims, None, where)
    found = _extreme(name, np.where(x == x, x, -np.inf if name == "max" else np.inf), axis, keepdims, None, where)
    return np.where(some(x == x, axis, keepdims=keepdims, where=where), found, np.nan)


@reduction("np.nanmax")
def _nanmax(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return _nan_extreme("max", a, axis, keepdims, where)


@reduction("np.nanmin")
def _nanmin(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return _nan_extreme("min", a, axis, keepdims, where)


@lowers("np.average")
def _average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    if weights is None:
        found = mean(a, axis, keepdims=keepdims)
        return (found, np.ones_like(found) * _count(array(a), axis, keepdims, True)) if returned else found
    x, w = (own if isinstance(own, Selection) else array(own) for own in (a, weights))
    if w.ndim != x.ndim:
        if axis is None or len(chosen := normalize_axis_tuple(axis, x.ndim)) != w.ndim:
            raise DefinitionError("the weights must have the shape of the array, or of the axes that `axis` names")
        w = moveaxis(w[(..., *[None] * (x.ndim - w.ndim))], range(w.ndim), chosen)
    dtype = np.result_type(x.dtype, w.dtype, *([] if x.dtype.kind in "fV" else [float]))
    scale = total(w.astype(dtype).copy(), axis, keepdims=keepdims)
    scale = elementwise(lambda own: required(own, own != 0, ZeroDivisionError, "the weights of np.average sum to 0"))(
        scale
    )
    found = total(x.astype(dtype) * w.astype(dtype), axis, keepdims=keepdims) / scale
    return (found, scale * np.ones_like(found)) if returned else found


def running(combiner: str, a: Any, axis: int | None, dtype: Any = None) -> Array:
    x, axis = with_axis(_as(dtype, array(a)), axis)
    if combiner == "sum":
        return _as(dtype, builtin("cumsum")(x, axis))
    return holding(scans.scan(combiner, combiner, as_tensor(x), axis), model_of(x))


@lowers("np.cumsum")
def _cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return running("sum", a, axis, dtype)


@lowers("np.nancumsum")
def _nancumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return running("sum", np.where(a == a, a, False), axis, dtype)


@lowers("np.cumulative_sum")
def _cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Array:
    found = running("sum", x, axis, dtype)
    return np.pad(found, {axis or 0: (1, 0)}) if include_initial else found


@lowers("np.gradient")
def _gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    x = _real(array(f))
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if any(map(np.ndim, spacings)):
        raise DefinitionError("it takes even spacings here, as numbers")
    found = []
    for d, step in zip(axes, (spacings or (1,)) * len(axes) if len(spacings) < 2 else spacings, strict=True):
        conditions.require(sizes_of(x)[d] > 1, f"np.gradient needs two elements along axis {d}")
        slopes = np.empty_like(x)
        slopes[along(d, slice(1, -1))] = (x[along(d, slice(2, None))] - x[along(d, slice(-2))]) / (2 * step)
        for edge, low, high in (0, 0, 1), (-1, -2, -1):
            slopes[along(d, edge)] = (x[along(d, high)] - x[along(d, low)]) / step
        found.append(slopes)
    return found[0] if len(found) == 1 else tuple(found)


def segments(combiner: str, x: Array, starts: Array, axis: int) -> Array:
    """A ufunc's `reduceat`, for starts that do not decrease. As in NumPy, an empty segment gives its first element."""
    x = moveaxis(x.astype(np.sum(np.zeros(0, x.dtype)).dtype).copy() if combiner == "sum" else x, axis, 0)
    bounds, firsts = as_tensor(concatenate([starts.astype(int), [shape_of(x)[0]]])), np.take(x, starts, 0)

    def element(i: Value, *rest: Value) -> Value:
        k = new_axis(bounds[i + 1] - bounds[i])
        term = as_tensor(x)[(index(k) + bounds[i], *rest)].node
        (found,) = ragged.lowered("reduceat", [graph.make("reduce", term.dtype, term, k, attr=combiner)])
        return choose(bounds[i + 1] > bounds[i], Value(found, half=model_of(x).half), at(firsts, (i, *rest)))

    return moveaxis(tabulated("reduceat", sizes_of(firsts), element, is_bounded=False), 0, axis)
