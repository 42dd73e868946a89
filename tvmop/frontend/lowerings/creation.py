"""Making arrays."""

import operator
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from tvmop.frontend.arrays import known, sizes, views
from tvmop.frontend.arrays.elements import (
    Array,
    array,
    at,
    cast,
    is_symbolic,
    require_stretching,
    scalar,
    sizes_of,
    stretched_at,
    tabulated,
)
from tvmop.frontend.arrays.selections import Positions, Selection
from tvmop.frontend.lowerings.joining import stack
from tvmop.frontend.lowerings.table import borrow, lowers
from tvmop.ir.scalars.indices import greatest, index
from tvmop.ir.scalars.numbers import number
from tvmop.ir.scalars.value import Value, elementwise, is_plain_array, lift
from tvmop.ir.tensors import conditions, tensor

borrow(__name__, "np.meshgrid np.ix_ np.logspace")


def symbolic(operand: Any) -> Array:
    """A list, which may hold symbolic values, or one of NumPy's arrays."""
    if isinstance(operand, known.Known):
        return operand.symbolic()
    if any(map(is_symbolic, known.leaves(operand))):
        return stack(operand)
    return known.constant(np.asarray(operand))


@lowers("np.array", in_formulas=True)
def new_array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0, subok: bool = False) -> Any:  # noqa: A002
    found = object if isinstance(object, Selection) else scalar(object) if isinstance(object, Value) else array(object)
    if dtype is not None and found.dtype != dtype:
        found = found.astype(dtype)
    elif copy:
        found = found.copy()
    return found[(None,) * (ndmin - found.ndim)] if ndmin and ndmin > found.ndim else found


@lowers("np.asarray np.asanyarray", in_formulas=True)
def as_array(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    return new_array(a, dtype, copy=copy)


@lowers("np.ascontiguousarray")
def _contiguous(a: Any, dtype: Any = None) -> Array:
    return new_array(a, dtype, copy=not views.is_row_major(array(a)), ndmin=1)


@lowers("np.copy", in_formulas=True)
def _copy(a: Any) -> Any:
    return new_array(a)


@lowers("np.astype", in_formulas=True)
def _astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return x.astype(dtype, copy=copy)


@lowers("np.full")
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    own, lengths = array(fill_value), sizes.shape(shape)
    require_stretching(own, lengths)
    return tabulated("full", lengths, lambda *point: cast(stretched_at(own, point), dtype or own.dtype))


@lowers("np.zeros np.empty")
def zeros(shape: Any, dtype: Any = None) -> Array:
    return tabulated("zeros", sizes.shape(shape), lambda *_: cast(lift(0), dtype or float))


@lowers("np.ones")
def _ones(shape: Any, dtype: Any = None) -> Array:
    return tabulated("ones", sizes.shape(shape), lambda *_: cast(lift(1), dtype or float))


@lowers("np.full_like", in_formulas=True)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if isinstance(a, Selection) or not (shape is not None or tensor.is_tensor(a) or is_plain_array(a)):
        found = elementwise(lambda like, fill: cast(lift(fill), dtype or scalar(like).dtype))(a, fill_value)
    else:
        found = full(sizes_of(array(a)) if shape is None else shape, fill_value, dtype or array(a).dtype)
    return found.astype(dtype) if dtype else found


@lowers("np.zeros_like np.empty_like", in_formulas=True)
def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 0, dtype, shape=shape)


@lowers("np.ones_like", in_formulas=True)
def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 1, dtype, shape=shape)


def _by_diagonals(
    name: str, rows: Any, columns: Any, k: Any, dtype: Any, test: Callable[[Value, Value], Value]
) -> Array:
    shape, offset = sizes.shape([rows, rows if columns is None else columns]), sizes.in_advance(k)
    return tabulated(name, shape, lambda i, j: cast(test(j, i + offset), dtype or float))


@lowers("np.eye")
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Array:
    return _by_diagonals("eye", N, M, k, dtype, operator.eq)


@lowers("np.identity")
def _identity(n: Any, dtype: Any = None) -> Array:
    return _eye(n, dtype=dtype)


@lowers("np.tri")
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Array:
    return _by_diagonals("tri", N, M, k, dtype, operator.le)


@lowers("np.arange")
def arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    """Floats must be whole, so that the length follows from the sizes."""
    given = (0, start, step) if stop is None else (0 if start is None else start, stop, step)
    dtype = dtype or (float if any(isinstance(own, float) for own in given) else int)
    first, end, stride = (sizes.in_advance(int(x) if isinstance(x, float) and x.is_integer() else x) for x in given)
    sign = sizes.direction(stride)
    length = sizes.count_of_steps((end - first) * sign, sizes.settled(stride * sign))
    return tabulated("arange", [length], lambda i: cast(Value((first + stride * i).node), dtype))


@lowers("np.linspace")
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    count = sizes.size(num)
    ends = [(array(x) if is_plain_array(x) else x) * 1.0 for x in (start, stop)]
    parts = count - 1 if endpoint else count
    distance = array(ends[1] - ends[0])
    steps = arange(count)[(..., *[None] * distance.ndim)]
    found = steps.astype(distance.dtype) * (distance / greatest(parts, 1)) + ends[0]
    if endpoint:
        found = np.where((steps == parts) & (parts > 0), ends[1], found)
    found = np.moveaxis(found, 0, axis).copy()
    if dtype is not None:
        found = (np.floor(found) if np.dtype(dtype).kind in "iu" else found).astype(dtype)
    return (found, np.where(parts > 0, distance / parts, np.nan)) if retstep else found


@lowers("np.vander")
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Array:
    values = array(x).astype(np.promote_types(array(x).dtype, int)).copy()
    count = number(sizes.size(values.shape[0] if N is None else N))
    if isinstance(count, int) and count:
        powers = stack(list(accumulate([values] * (count - 1), operator.mul, initial=np.ones_like(values))), -1)
    else:
        powers = values[:, None] ** arange(count)
    return (powers if increasing else powers[:, ::-1]).copy()


@lowers("np.indices")
def _indices(dimensions: Any, dtype: Any = int) -> Array:
    shape = sizes.shape(dimensions)
    return stack(
        [tabulated("indices", shape, lambda *i, d=d: cast(Value(i[d].node), dtype)) for d in range(len(shape))]
    )


@lowers("np.fromfunction")
def _from_function(function: Callable[..., Any], shape: Any, *, dtype: Any = float) -> Any:
    return function(*_indices(shape, dtype))


@lowers("np.nonzero")
def _nonzero(a: Any) -> tuple[Selection, ...]:
    mask = array(a) != 0
    return tuple(Positions(own, mask, axis) for axis, own in enumerate(_indices(sizes_of(mask))))


@lowers("np.flatnonzero")
def _flatnonzero(a: Any) -> Selection:
    return _nonzero(np.ravel(a))[0]


@lowers("np.diag_indices")
def _diag_indices(n: Any, ndim: int = 2) -> tuple[Array, ...]:
    return (arange(n),) * ndim


def _triangle(side: Value) -> tuple[Array, Array]:
    """The row and the column of each element of a lower triangle in turn."""

    def row_of(number: Value) -> Value:
        return index(lift((np.sqrt(8 * lift(number, "float64") + 1) - 1) / 2, "int64"))

    count = side * (side + 1) // 2
    rows = tabulated("rows", [count], lambda t: Value(row_of(t).node))
    return rows, tabulated("columns", [count], lambda t: t - at(rows, [t]) * (at(rows, [t]) + 1) // 2)


@lowers("np.tril_indices")
def _tril_indices(n: Any, k: Any = 0) -> tuple[Array, Array]:
    offset = sizes.in_advance(k)
    conditions.require(offset <= 0, "with a named size, the triangle cannot reach past the diagonal")
    rows, columns = _triangle(sizes.settled(greatest(sizes.size(n) + offset, 0)))
    return rows - offset, columns


@lowers("np.triu_indices")
def triu_indices(n: Any, k: Any = 0) -> tuple[Array, Array]:
    rows, columns = _tril_indices(n, -sizes.in_advance(k))
    return sizes.size(n) - 1 - rows[::-1], sizes.size(n) - 1 - columns[::-1]
