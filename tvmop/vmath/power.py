"""Powers and roots."""

import numpy as np

from tvmop.ir.scalars.loops import while_loop
from tvmop.ir.scalars.value import Value, rare, where
from tvmop.vmath.bits import (
    copysign,
    flip_sign,
    floor,
    fma,
    is_between,
    is_finite,
    is_finite_from,
    is_odd,
    is_positive_finite,
    like,
    on_cuda,
    power_of_two,
    rint,
    shift_right,
    sqrt,
)  # fmt: skip
from tvmop.vmath.doubleword import residual, two_product, two_sum, widen
from tvmop.vmath.exponential import exp_of
from tvmop.vmath.logarithm import decompose, precise_log, with_edges
from tvmop.vmath.polynomials import polynomial


def power(x: Value, y: Value) -> Value:
    """exp(y log|x|) in double words, so results that a float can hold come out exact. The edges are C's."""
    size = abs(x)
    usual = exp_of(precise_log(size) * y)
    unbounded = (size == 0) | (size == np.inf) | (abs(y) == np.inf)
    edge = where(size == 1, 1, where(unbounded, where((size < 1) == (y < 0), np.inf, 0), usual)).astype(x.dtype)
    whole = floor(y) == y
    edge = where(whole & is_odd(y), flip_sign(edge, x), edge)
    undefined = (x != x) | (y != y) | (is_positive_finite(-x) & ~whole)
    edge = where((x == 1) | (y == 0), 1, where(undefined, np.nan, edge))
    return rare(~(is_positive_finite(x) & is_finite(y)), edge, usual)


def is_moderate(x: Value, exponent: float) -> Value:
    """Whether `by_squaring` takes it, and neither the power nor its slope comes near the ends of the range."""
    limit = 2.0 ** ((np.finfo(x.dtype).maxexp - 18) // (abs(exponent) + 1))
    size = abs(x) if exponent % 1 == 0 else x
    return is_between(size, 1 / limit, limit)


def by_squaring(x: Value, exponent: float) -> Value:
    """For a multiple of 1/2. Products are in double words, so only a root and the result are rounded."""
    whole, found = int(abs(exponent)), widen(x)
    for bit in f"{whole:b}"[1:]:
        found = two_product(x, x) if found.high is x else found * found
        found = found * x if bit == "1" else found
    if exponent % 1:
        found = widen(sqrt(x)) if not whole else two_product(x, sqrt(x)) if whole == 1 else found * sqrt(x)
    if exponent > 0 or not whole:
        return found.rounded() if exponent > 0 else 1 / found.high
    inverse = 1 / found.high
    return fma(inverse, fma(-found.low, inverse, residual(1, inverse, found.high)), inverse)


def base_slope(x: Value, y: Value) -> Value:
    """y * x**(y - 1), from the power that the forward pass computes wherever no factor overflows or underflows."""
    result, ratio, least = power(x, y), y / x, float(np.finfo(x.dtype).tiny)
    scaled_last = flip_sign(flip_sign(exp_of(precise_log(abs(x)) * two_sum(y, -1), y), result), x)
    lower = power(x, y - 1)
    at_edge = where((lower == 0) & (abs(y) == np.inf), 0, y * lower)
    careful = where(is_positive_finite(abs(x)) & is_finite(y) & (result == result), scaled_last, at_edge)
    ordinary = is_finite_from(abs(result), least) & (is_finite_from(abs(ratio), least) | (abs(y) < 2.0**-20))
    return where(y == 0, 0, rare(~ordinary & (y != 0), careful, ratio * result))


def exponent_slope(x: Value, y: Value) -> Value:
    """x**y * log(x), with the logarithm and the mantissa of the forward pass."""
    logarithm = precise_log(abs(x))
    edge = where(((x == 0) & (y >= 0)) | ((x == np.inf) & (y < 0)), 0, power(x, y) * with_edges(x, logarithm.high))
    return rare(~(is_positive_finite(x) & is_finite(y)), edge, exp_of(logarithm * y, logarithm.high))


def integer_power(x: Value, y: Value) -> Value:
    """By squaring, wrapping on overflow. A negative exponent truncates toward zero."""

    def step(result: Value, square: Value, bits: Value) -> tuple[Value, ...]:
        return where((bits & 1) != 0, result * square, result), square * square, shift_right(bits, 1)

    width = 8 * x.dtype.itemsize
    exponent = where(y < 0, y & 1, y)
    result = while_loop(lambda _, __, bits: bits != 0, step, (like(x, 1), x, exponent), max_steps=width)[0]
    return where((y < 0) & (abs(x) != 1), 0, result)


@on_cuda("cbrt")
def cbrt(x: Value) -> Value:
    """A polynomial gives half the bits, and one step of Newton's method the rest."""
    k, f = decompose(abs(x))
    thirds = rint(k * (1 / 3))
    left = fma(thirds, -3, k)
    root = polynomial("cbrt", f) * fma(
        left, fma(left, (2 ** (1 / 3) + 2 ** (-1 / 3)) / 2 - 1, (2 ** (1 / 3) - 2 ** (-1 / 3)) / 2), 1
    )
    square = two_product(root, root)
    error = fma(-square.low, root, residual((1 + f) * power_of_two(left), square.high, root))
    root = (root + error / (3 * square.high)) * power_of_two(thirds)
    return where(is_positive_finite(abs(x)), copysign(root, x), x)


def hypot(x: Value, y: Value) -> Value:
    a, b = abs(x), abs(y)
    larger, smaller = where(a > b, a, b), where(a > b, b, a)
    edge, jump = (2.0 ** (np.finfo(x.dtype).maxexp * fraction // 8) for fraction in (3, 6))

    def rescale(value: Value, factor: float) -> Value:
        return where(larger > edge, value * (1 / factor), where(larger < 1 / edge, value * factor, value))

    a, b = rescale(larger, jump), rescale(smaller, jump)
    careful = where((abs(x) == np.inf) | (abs(y) == np.inf), np.inf, rescale(sqrt(fma(a, a, b * b)), 1 / jump))
    plain = sqrt(fma(larger, larger, smaller * smaller))
    return rare(~((plain < edge) & (plain > 1 / edge)), careful, plain)
