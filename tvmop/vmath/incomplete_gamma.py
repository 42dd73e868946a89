"""The incomplete gamma function, in float64.

The smaller of its tails is a ratio of modest size times the weight x**a exp(-x) / gamma(a + 1). The ratio is a series
for small x, Legendre's continued fraction for large x, and Temme's uniform expansion where a is large and x near it.
Everything in the ratio can be differentiated.
"""

from collections.abc import Callable
from math import factorial, pi, sqrt

import numpy as np

from tvmop.language.value import Value, builtin, rare, where
from tvmop.vmath import bits, gamma
from tvmop.vmath.bits import at_least, fma
from tvmop.vmath.convergent import continued_fraction, converged
from tvmop.vmath.doubleword import DoubleWord, choose, two_sum, widen
from tvmop.vmath.exponential import exp, exp_of, expm1
from tvmop.vmath.logarithm import log, log_parts, precise_log
from tvmop.vmath.polynomials import HALF_LOG_2PI, TEMME, evaluate, polynomial

LARGE = 10
_NEAR = 0.14, 3.3  # x / a, between which |eta| < 3/2
_SERIES_REACH = 2.5  # the fraction is slow below this
_MAX_STEPS = 64
_SMALLEST = 5e-324


def curvature(mu: Value) -> Value:
    """2 (mu - log1p(mu)) / mu**2, for |mu| up to 1/8."""
    inverse = 1 / (2 + mu)
    s = mu * inverse
    return 2 * inverse * fma(-2 * s * inverse, evaluate([1 / (2 * k + 3) for k in range(7)], s * s), 1)


def log_weight(a: Value, x: DoubleWord, excess: DoubleWord, precise: bool) -> DoubleWord:
    """`excess` is x - a. For a large a, the terms that cancel are subtracted on paper."""
    is_large = a >= LARGE
    scaled = x / where(is_large, a, 1)
    base = at_least(scaled.high, _SMALLEST)
    logarithm = (precise_log(base) if precise else log_parts(base).normalised()) + scaled.low / base
    power, mu = logarithm * a - choose(is_large, excess, x), excess.high / a
    is_flat = (a > 2.0**20) & (abs(mu) < 2.0**-7)
    power = DoubleWord(rare(is_flat, -0.5 * excess.high * mu * curvature(mu), power.high), where(is_flat, 0, power.low))
    stirling = fma(0.5, log(a), float(HALF_LOG_2PI)) + gamma.stirling_remainder(a)
    return power - rare(~is_large, gamma.lgamma(a + 1), stirling)


def from_log(logarithm: DoubleWord) -> Value:
    """What overflows on the way to a logarithm is the sign of a weight that is 0."""
    return where(logarithm.high > -1000, exp_of(logarithm.normalised()), 0)


def weight(a: Value, x: Value, precise: bool) -> Value:
    return from_log(log_weight(a, widen(x), two_sum(x, -a), precise))


def density(a: Value, x: Value, precise: bool) -> Value:
    inside = from_log(log_weight(a, widen(x), two_sum(x, -a), precise) + log(a) - log(x))
    return where(x == 0, where(a < 1, np.inf, (a == 1).astype(a.dtype)), inside)


def log_weight_slope(a: Value, x: Value, log_x: Value) -> Value:
    """In a: log(x) - digamma(a + 1)."""
    inverse = 1 / a
    log_ratio = where(abs(x - a) < a / 2, np.log1p((x - a) * inverse), log_x - np.log(a))
    far = fma(inverse, fma(inverse, polynomial("digamma_far_precise", inverse * inverse), -0.5), log_ratio)
    return rare(a < LARGE, log_x - builtin("digamma")(a + 1), far)


def is_upper(a: Value, x: Value) -> Value:
    """Which tail the ratio is for."""
    return where(a >= LARGE, x > a, x > at_least(a + 1, _SERIES_REACH))


def by_region(a: Value, x: Value, precise: bool, of: Callable[[Value], Value] = lambda ratio: ratio) -> Value:
    """`of` the ratio. It is applied to each form apart, so that only the forms that some lane needs are computed."""
    is_near, upper = (a >= LARGE) & (x >= _NEAR[0] * a) & (x <= _NEAR[1] * a), is_upper(a, x)
    is_usual = (a >= 0) & (x >= 0) & (a + x < np.inf) | is_near
    result = rare(is_near, of(_uniform(a, x, precise)), 0)
    result = rare(is_usual & ~is_near & ~upper, of(_series(a, x, precise)), result)
    return rare(is_usual & ~is_near & upper, of(_fraction(a, x, precise)), result)


def _series(a: Value, x: Value, precise: bool) -> Value:
    def step(n: Value, term: Value, total: Value) -> tuple[Value, ...]:
        common = term * (x / (a + n) / (a + (n + 1)))
        return n + 2, common * x, fma(common, a + (n + 1) + x, total)

    one = bits.like(a, 1)
    return converged(step, (one, one, one), precise, _MAX_STEPS)


def _fraction(a: Value, x: Value, precise: bool) -> Value:
    """Each level is divided by x, so that nothing overflows."""
    z = 1 / x
    first = (x - a + 1) * z
    return (
        a * z * continued_fraction(first, lambda n: (n * z * ((a - n) * z), fma(n, z + z, first)), precise, _MAX_STEPS)
    )


def _uniform(a: Value, x: Value, precise: bool) -> Value:
    mu, inverse, sign = (x - a) / a, 1 / a, where(x > a, bits.like(a, 1), -1)
    eta = mu * bits.sqrt(where(abs(mu) < 0.125, curvature(mu), 2 * (mu - np.log1p(mu)) / (mu * mu)))
    rows = [evaluate(row, eta) for row in TEMME["float64" if precise else "float32"]]
    correction = evaluate(rows, fma(inverse, 2 * LARGE, -1))
    over_stirling = evaluate([1 / factorial(k) for k in range(7)], gamma.stirling_remainder(a))
    root = bits.sqrt(a / 2)
    return fma(sqrt(pi) * root * over_stirling, builtin("erfcx")(sign * eta * root), sign * correction)


def small_complement(log_leading: Value, a: Value, ratio: Callable[[Value], Value], precise: bool) -> Value:
    """1 - leading * (1 + a * sum(t_n / (a + n))), with t_n = t_(n-1) * ratio(n), for an a so small that this cancels."""

    def step(n: Value, term: Value, total: Value) -> tuple[Value, ...]:
        term = term * ratio(n)
        return n + 1, term, total + term / (a + n)

    first = ratio(bits.like(a, 1))
    return -expm1(log_leading) - exp(log_leading) * a * converged(
        step, (2.0, first, first / (a + 1)), precise, 4 * _MAX_STEPS
    )


def tail(a: Value, x: Value, precise: bool, *, upper: bool) -> Value:
    """P(a, x), or Q(a, x), with SciPy's values at the edges."""
    small = weight(a, x, precise) * by_region(a, x, precise)
    result = where(is_upper(a, x) == upper, small, 1 - small)
    if upper:
        log_leading = a * log(x) - gamma.lgamma_increase(bits.like(a, 1), a)
        result = rare(
            (a < 0.25) & (x > 0) & (a > 0) & ~is_upper(a, x),
            small_complement(log_leading, a, lambda n: -x / n, precise),
            result,
        )
    is_full, is_empty = (a == 0) | (x == np.inf), (x == 0) | (a == np.inf)
    edge = where((a >= 0) & (x >= 0) & (is_full != is_empty), (is_empty if upper else is_full).astype(a.dtype), np.nan)
    return rare(~(bits.is_positive_finite(a) & bits.is_positive_finite(x)), edge, bits.at_most(result, 1))
