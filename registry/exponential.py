"""Exponentials, logarithms, powers and roots."""

import math

import numpy as np

from tvmop.language.value import Value, rare, where
from tvmop.registry.declare import FLOATS, NUMBERS, SPECIAL, helper, op
from tvmop.vmath import bits, exponential, logarithm
from tvmop.vmath import power as powers


@op(FLOATS, lambda g, y, x: g * y)
def exp(x: Value) -> Value:
    """e**x."""
    return exponential.exp(x)


@helper(lambda g, y, x: g * math.log(2) * y)
def exp2_slope(x: Value) -> Value:
    mantissa, exponent = exponential.exp2_parts(x)
    return exponent.scale(mantissa * math.log(2))


@op(FLOATS, lambda g, y, x: g * exp2_slope(x))
def exp2(x: Value) -> Value:
    """2**x."""
    return exponential.exp2(x)


@op(FLOATS, lambda g, y, x: g * exp(x))
def expm1(x: Value) -> Value:
    """e**x - 1, accurate for small x."""
    return exponential.expm1(x)


@op(FLOATS, lambda g, y, x: g / x)
def log(x: Value) -> Value:
    """The natural logarithm."""
    return logarithm.log(x)


@op(FLOATS, lambda g, y, x: g * math.log2(math.e) / x)
def log2(x: Value) -> Value:
    """The logarithm to base 2."""
    return logarithm.log2(x)


@op(FLOATS, lambda g, y, x: g * math.log10(math.e) / x)
def log10(x: Value) -> Value:
    """The logarithm to base 10."""
    return logarithm.log10(x)


@op(FLOATS, lambda g, y, x: g / (1 + x))
def log1p(x: Value) -> Value:
    """log(1 + x), accurate for small x."""
    return logarithm.log1p(x)


def _times_log(x: Value, logarithm: Value, y: Value) -> Value:
    return where((x == 0) & (y == y), 0, x * logarithm)


def _times_log_gradient(g: Value, x: Value, logarithm: Value, y: Value) -> tuple[Value, Value]:
    return where((x != 0) | ~(y <= 0), g * logarithm, 0), where((x != 0) | (y != 0), g * x / y, 0)


@op(SPECIAL, lambda g, _, x, y: _times_log_gradient(g, x, log(y), y))
def xlogy(x: Value, y: Value) -> Value:
    """x * log(y), and 0 where x is 0."""
    return _times_log(x, log(y), y)


@op(SPECIAL, lambda g, _, x, y: _times_log_gradient(g, x, log1p(y), 1 + y))
def xlog1py(x: Value, y: Value) -> Value:
    """x * log1p(y), and 0 where x is 0."""
    return _times_log(x, log1p(y), y)


def _mixed_slope(x: Value, y: Value) -> Value:
    return power(x, y - 1) + y * exponent_slope(x, y - 1)


@helper(lambda g, _, x, y: (where(y != 0, g * y * base_slope(x, y - 1), 0), g * _mixed_slope(x, y)))
def base_slope(x: Value, y: Value) -> Value:
    return powers.base_slope(x, y)


@helper(lambda g, slope, x, y: (g * _mixed_slope(x, y), where(slope != 0, g * slope * log(x), 0)))
def exponent_slope(x: Value, y: Value) -> Value:
    return powers.exponent_slope(x, y)


@op(NUMBERS, lambda g, _, x, y: (g * base_slope(x, y), g * exponent_slope(x, y)), aliases=["pow"], natural=(1,))
def power(x: Value, y: Value) -> Value:
    """x**y. The gradient in x is 0 where y is 0, and that in y is 0 where x is 0 and y is not negative."""
    return powers.power(x, y) if x.is_float else powers.integer_power(x, y)


@op(FLOATS)
def sqrt(x: Value) -> Value:
    """The square root."""
    return bits.sqrt(x)


@op(FLOATS, lambda g, y, x: -0.5 * g * y / x)
def rsqrt(x: Value) -> Value:
    """1 / sqrt(x)."""
    return 1 / bits.sqrt(x)


@op(FLOATS, lambda g, y, x: g / (3 * y * y))
def cbrt(x: Value) -> Value:
    """The real cube root."""
    return powers.cbrt(x)


def _direction(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, ...]:
    """a / y and b / y, from a rescaled point where y has underflowed or overflowed."""
    scale = where(y > 1, 0.5, bits.like(y, 2.0**60))
    extreme = ~bits.is_finite_from(y, float(np.finfo(y.dtype).tiny))
    return tuple(where(y != 0, g * rare(extreme, x * scale / hypot(a * scale, b * scale), x / y), 0) for x in (a, b))


@op(FLOATS, _direction)
def hypot(a: Value, b: Value) -> Value:
    """sqrt(a**2 + b**2), with no overflow on the way. Its gradient at the origin is 0."""
    return powers.hypot(a, b)
