"""Exponentials, logarithms, powers and roots."""

import math
from functools import cache
from typing import Any

import numpy as np

from tvmop.ir.scalars.value import Value, rare, where
from tvmop.ir.scalars.vocabulary import BUILTINS
from tvmop.registry.declare import FLOATS, NUMBERS, SPECIAL, helper, op
from tvmop.registry.slopes import chained, derivative, fading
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


@derivative(lambda ratio, x, y: (1 / y, -ratio / y))
def quotient(x: Value, y: Value) -> Value:
    return x / y


@derivative(lambda _, y: [1 / y])
def log_factor(y: Value) -> Value:
    return log(y)


@derivative(lambda _, y: [1 / (1 + y)])
def log1p_factor(y: Value) -> Value:
    return log1p(y)


def _times_log_gradient(g: Value, x: Value, logarithm: Value, y: Value) -> tuple[Value, Value]:
    in_x, in_y = chained(g, logarithm), chained(g, quotient(x, y))
    return where((x != 0) | ~(y <= 0), in_x, 0), where((x != 0) | (y != 0), in_y, 0)


@op(SPECIAL, lambda g, _, x, y: _times_log_gradient(g, x, log_factor(y), y))
def xlogy(x: Value, y: Value) -> Value:
    """x * log(y), and 0 where x is 0."""
    return _times_log(x, log(y), y)


@op(SPECIAL, lambda g, _, x, y: _times_log_gradient(g, x, log1p_factor(y), 1 + y))
def xlog1py(x: Value, y: Value) -> Value:
    """x * log1p(y), and 0 where x is 0."""
    return _times_log(x, log1p(y), y)


def _mixed_slope(x: Value, y: Value) -> Value:
    return fading(power(x, y - 1), 1 + xlogy(y, x))


@derivative(lambda _, x, y: (where(y != 0, fading(base_slope(x, y - 1), y), 0), _mixed_slope(x, y)))
def base_slope(x: Value, y: Value) -> Value:
    return powers.base_slope(x, y)


@derivative(lambda slope, x, y: (_mixed_slope(x, y), fading(slope, log(x))))
def exponent_slope(x: Value, y: Value) -> Value:
    return powers.exponent_slope(x, y)


def _power_gradient(g: Value, _: Value, x: Value, y: Value) -> tuple[Value, Value]:
    return chained(g, base_slope(x, y)), chained(g, exponent_slope(x, y))


@op(NUMBERS, _power_gradient, aliases=["pow"], natural=(1,))
def power(x: Value, y: Value) -> Value:
    """x**y. The gradient in x is 0 where y is 0, and that in y is 0 where x is 0 and y is not negative."""
    return powers.power(x, y) if x.is_float else powers.integer_power(x, y)


@cache
def constant_power(exponent: float) -> Any:
    """x**exponent for a small multiple of 1/2, which needs no logarithm."""

    def gradient(g: Value, result: Value, x: Value, y: Value) -> tuple[Value, None]:
        return chained(g, rare(~powers.is_moderate(x, exponent), base_slope(x, y), y * result / x)), None

    @helper(gradient, name="power", nondiff="y")
    def small_power(x: Value, y: Value) -> Value:
        return rare(~powers.is_moderate(x, exponent), powers.power(x, y), powers.by_squaring(x, exponent))

    return lambda x: small_power(x, exponent)


BUILTINS["constant_power"] = constant_power


@op(FLOATS)
def sqrt(x: Value) -> Value:
    """The square root."""
    return bits.sqrt(x)


@op(FLOATS, lambda g, y, x: -0.5 * g * y / x)
def rsqrt(x: Value) -> Value:
    """1 / sqrt(x)."""
    return 1 / bits.sqrt(x)


@helper(lambda g, slope, x: g * (-2 / 3) * slope / x)
def cbrt_slope(x: Value) -> Value:
    return 1 / (3 * cbrt(x) * cbrt(x))


@op(FLOATS, lambda g, y, x: g * cbrt_slope(x))
def cbrt(x: Value) -> Value:
    """The real cube root."""
    return powers.cbrt(x)


def _turning(unit: tuple[Value, Value], a: Value, b: Value) -> tuple[tuple[Value, Value], ...]:
    (cosine, sine), y = unit, hypot(a, b)
    in_a, mixed, in_b = (where(y != 0, p / y * q, 0) for p, q in ((sine, sine), (-sine, cosine), (cosine, cosine)))
    return (in_a, mixed), (mixed, in_b)


@derivative(_turning)
def direction(a: Value, b: Value) -> tuple[Value, ...]:
    """a and b over their hypot, from a rescaled point where that has underflowed or overflowed."""
    y = hypot(a, b)
    scale = where((abs(a) == np.inf) | (abs(b) == np.inf), 0, where(y > 1, 0.5, bits.like(y, 2.0**60)))
    point = [where(abs(x) == np.inf, bits.copysign(1.0, x), x * scale) for x in (a, b)]
    extreme = ~bits.is_finite_from(y, float(np.finfo(y.dtype).tiny))
    return tuple(where(y != 0, rare(extreme, t / hypot(*point), x / y), 0) for x, t in zip((a, b), point, strict=True))


@op(FLOATS, lambda g, y, a, b: [where(y != 0, g * slope, 0) for slope in direction(a, b)])
def hypot(a: Value, b: Value) -> Value:
    """sqrt(a**2 + b**2), with no overflow on the way. Its gradient at the origin is 0."""
    return powers.hypot(a, b)
