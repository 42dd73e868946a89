"""lgamma, digamma and betaln.

Below 3 a function is its roots or poles, as exact factors, times a polynomial, so it keeps its relative accuracy at
the roots. From 3 on it is Stirling's form with a polynomial in 1/x**2. Negative arguments are reflected.
"""

from fractions import Fraction

import numpy as np

from tvmop.language.value import Value, rare, where
from tvmop.vmath.bits import flip_sign, floor, fma, is_positive_finite, precision, rint
from tvmop.vmath.doubleword import DoubleWord, choose, exactly, reciprocal, two_sum, widen
from tvmop.vmath.logarithm import log, log1p, log_parts
from tvmop.vmath.polynomials import (
    DIGAMMA_ROOT, HALF_LOG_2PI, PI, coefficients, polynomial, precise_polynomial,
)  # fmt: skip

FAR = 3


def _stirling_remainder(x: Value) -> Value:
    r = 1 / x
    return r * polynomial("lgamma_far", r * r)


def stirling(x: Value, logarithm: DoubleWord) -> DoubleWord:
    """lgamma(x) for x >= FAR, as precise as the logarithm of x that it is given."""
    product = DoubleWord(logarithm.high - 1, logarithm.low) * (x - 0.5)
    return product + exactly(HALF_LOG_2PI - Fraction(1, 2), x).plus_smaller(_stirling_remainder(x))


def _lgamma_of_size(x: Value) -> Value:
    logarithm, r = log_parts(x), 1 / x
    rest = fma(r, polynomial("lgamma_far", r * r), float(HALF_LOG_2PI) - 0.5)
    far = fma(x - 0.5, logarithm.high - 1, fma(x - 0.5, logarithm.low, rest))
    shifted = x < 0.75  # lgamma(x) = lgamma(x + 1) - log(x)
    roots = (x - 1) * where(shifted, x, x - 2)
    fit = precise_polynomial("lgamma_near", where(shifted, x + 1, x))
    near = fma(roots, fit.high, roots * fit.low)
    return rare(x < FAR, where(shifted, (near - logarithm.low) - logarithm.high, near + 0), far)


def lgamma(x: Value) -> Value:
    size = abs(x)
    positive, offset = _lgamma_of_size(size), abs(size - rint(size))
    # |gamma(-a)| = pi / (a |sin(pi a)| gamma(a)). The terms cancel near the roots, hence the double words.
    whole = choose(size < FAR, widen(positive), stirling(size, log_parts(size)))
    reflected = -(whole + log_parts(size) + log_parts(offset * polynomial("sinc", offset * offset))).rounded()
    edge = where(offset == 0, np.inf, where(size < np.inf, reflected, x))
    return rare(~is_positive_finite(x), edge, positive)


def pi_cotangent(x: Value) -> DoubleWord:
    """pi cot(pi x), for an x that is not a whole number."""
    offset = x - rint(x)
    mirrored = abs(offset) > 0.25  # cot(pi r) = 1 / cot(pi (1/2 - r))
    r = where(mirrored, 0.5 - abs(offset), abs(offset))
    direct = reciprocal(r).plus_smaller(-r * polynomial("cot", r * r))
    size = choose(mirrored, exactly(PI * PI, x) / direct, direct)
    return DoubleWord(*(where(r == 0, 0, flip_sign(part, offset)) for part in (size.high, size.low)))


def _digamma_deficit(x: Value) -> Value:
    """log(x) - digamma(x), for x >= FAR."""
    r = 1 / x
    return r * fma(r, polynomial("digamma_far", r * r), 0.5)


def digamma(x: Value) -> Value:
    size, root = abs(x), exactly(DIGAMMA_ROOT, x)
    logarithm = log_parts(size)
    far = DoubleWord(logarithm.high, logarithm.low - _digamma_deficit(size))
    distance = two_sum(size, -root.high).plus_smaller(-root.low)
    near = distance * precise_polynomial("digamma_near", size).rounded() / size
    positive = rare(size < FAR, near.rounded(), far.rounded())
    tiny = 2.0 ** -(precision(x) + 2)
    # digamma(-a) = digamma(a) + 1/a + pi cot(pi a)
    reflected = (choose(size < FAR, widen(positive), far) + 1 / size + pi_cotangent(size)).rounded()
    edge = where(size < tiny, -1 / x, where(x == np.inf, x, where(floor(x) == x, np.nan, reflected)))
    return rare(~((x >= tiny) & (x < np.inf)), edge, positive)


def digamma_increase(x: Value, step: Value) -> Value:
    """digamma(x + step) - digamma(x), with every term of the difference taken before rounding."""
    total, start = np.zeros_like(x), x
    for k in range(FAR):
        total = total + step / (x + k + step) / (x + k)
    x = x + FAR
    near, far = 1 / x, 1 / (x + step)
    # Horner's rule for the divided difference of w P(w), between w = near**2 and w = far**2.
    value, slope = np.zeros_like(x), np.zeros_like(x)
    for term in reversed(coefficients("digamma_far", x)):
        value = fma(value, near * near, term)
        slope = fma(slope, far * far, value)
    careful = total + fma(step * far * near, fma(slope, near + far, 0.5), log1p(step / x))
    ordinary = is_positive_finite(start) & is_positive_finite(step) & (x + step < np.inf)
    return rare(~ordinary, digamma(start + step) - digamma(start), careful)


def betaln(a: Value, b: Value) -> Value:
    """Stirling's form is subtracted on paper wherever an argument is large. It works in float64 throughout."""
    dtype, a, b = a.dtype, a.astype("float64"), b.astype("float64")
    small, large = where(a < b, a, b), where(a < b, b, a)
    # At a pole of gamma(small) that one of gamma(small + large) cancels, the limit is a beta function again.
    pole = (small <= 0) & (floor(small) == small)
    cancels = pole & (floor(large) == large) & (large > 0) & (small + large <= 0)
    other = where(cancels, 1 - small - large, small)
    small, large = where(other > large, large, other), where(other > large, other, large)

    total = small + large
    shared = _stirling_remainder(large) - _stirling_remainder(total) - (large - 0.5) * log1p(small / large)
    both_large = shared - small * log1p(large / small) + (float(HALF_LOG_2PI) + _stirling_remainder(small) - 0.5 * log(small))
    one_large = shared - small * (log(total) - 1)
    rest = rare((large < FAR) | (total < FAR), lgamma(large) - lgamma(total), one_large)
    result = rare(~(small >= FAR), lgamma(small) + rest, both_large)
    return where(pole & ~cancels, np.inf, where((large == np.inf) & (small > 0), -np.inf, result)).astype(dtype)
