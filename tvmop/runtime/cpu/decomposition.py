"""Singular values and vectors of large matrices, by LAPACK.

Its values are within a few eps of the largest, with two exceptions. Rounding errors add up, to 80 eps and more, over
long runs of equal entries. And without vectors, values that crowd together are found only to 50 eps. Matrices that
show signs of either are done again in another way. Float32 values alone are taken from a float64 Gram matrix.
"""

from collections.abc import Sequence

import numpy as np
from numpy.linalg import _umath_linalg

_NOISE = 1000  # in eps of the largest value
_CLUSTER = 8  # values
# Values down to these fractions of the largest keep the digits of their dtype as the roots of float64 eigenvalues.
_LEAST_ROOT32, _LEAST_ROOT64 = 1e-5, 0.25


@np.errstate(all="ignore")
def decompose(x: np.ndarray, results: Sequence[np.ndarray]) -> None:
    """`results` are the values, or u, the values and vh. They have the leading axes of x, and at least one."""
    x = x.astype(results[0].dtype, copy=False)
    spoiled = ~np.isfinite(x).all((-2, -1))  # LAPACK may never return from these
    for at in np.ndindex(spoiled.shape) if x.size else ():
        if not spoiled[at]:
            (_values if len(results) == 1 else _factors)(x[at], *(result[at] for result in results))
    for result in results:
        result[spoiled] = np.nan


def _factors(x: np.ndarray, *results: np.ndarray) -> None:
    _lapack(x, results)
    if _has_drifted(x, results[1]):
        _again(x, results)


def _values(x: np.ndarray, values: np.ndarray) -> None:
    if x.dtype == np.float32:
        values[:] = _roots(x.astype(float))
        if values[-1] < _LEAST_ROOT32 * values[0]:
            _again(x, [values])
        return
    _lapack(x, [values])
    has_drifted = _has_drifted(x, values)
    if not has_drifted and values[-1] > _LEAST_ROOT64 * values[0]:
        values[:] = _roots(x / values[0]) * values[0]
    elif has_drifted or _is_crowded(values):
        _again(x, [values])


def _lapack(x: np.ndarray, results: Sequence[np.ndarray]) -> None:
    """np.linalg.svd would widen float32, and take twice as long."""
    (_umath_linalg.svd if len(results) == 1 else _umath_linalg.svd_s)(x, out=tuple(results))


def _roots(x: np.ndarray) -> np.ndarray:
    """Of the eigenvalues of the smaller Gram matrix, descending. Taking their mean out first shrinks their errors."""
    rows = x.T if len(x) > len(x.T) else x
    gram, squares = rows @ rows.T, np.square(rows, order="C").sum(-1)  # NumPy sums pairwise, and BLAS does not
    mean = squares.mean()
    np.fill_diagonal(gram, squares - mean)
    return np.sqrt(np.maximum(np.linalg.eigvalsh(gram)[::-1] + mean, 0))


def _has_drifted(x: np.ndarray, values: np.ndarray) -> bool:
    """Whether some values may be only noise, or their squares do not add up to those of x."""
    if not 0 < values[0] < np.inf:
        return False
    eps, relative, scaled = np.finfo(x.dtype).eps, values.astype(float) / values[0], x / values[0]
    total = np.square(scaled, out=scaled).sum(dtype=float)
    return bool(relative[-1] < _NOISE * eps or abs(np.square(relative).sum() - total) > eps * (22 + 8 * total))


def _is_crowded(values: np.ndarray) -> bool:
    """Whether the large values lie much closer than even spacing would put them, all of them or a few."""
    large, notable = values[values > values[0] / 3], values[values > values[0] / 10]
    spans = large[:-_CLUSTER] - large[_CLUSTER:]
    return len(large) > max(3, 0.75 * len(notable)) or bool((spans < values[0] * _CLUSTER / (3 * len(values))).any())


def _again(x: np.ndarray, results: Sequence[np.ndarray]) -> None:
    """Float32 in float64. Float64 as u' x v, whose error is the square of the vectors'."""
    if x.dtype == np.float32:
        return _lapack(x.astype(float), results)
    u, values, vh = results if len(results) == 3 else _umath_linalg.svd_s(x)
    exponent = np.frexp(values[0])[1]
    left, right = np.ascontiguousarray(u.T), np.ascontiguousarray(vh)  # NumPy sums pairwise only along rows
    overlaps = (left * _accurate_product(right, np.ldexp(x.T, -exponent))).sum(-1)
    found = abs(overlaps) / np.sqrt(np.square(left).sum(-1) * np.square(right).sum(-1))
    results[len(results) // 2][:] = np.ldexp(np.sort(found)[::-1], exponent)


def _accurate_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of entries up to 1. Their leading bits are few enough that the products of those add up exactly."""
    shifter = 1.5 * 2.0 ** (52 - (52 - len(b).bit_length()) // 2)
    a_high, b_high = (a + shifter) - shifter, (b + shifter) - shifter
    return a_high @ b_high + (a_high @ (b - b_high) + (a - a_high) @ b)
