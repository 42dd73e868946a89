"""The regularised incomplete gamma and beta functions, with gradients in every argument.

They work in float64. For narrower dtypes `precise` is false, and their series stop sooner.
"""

from functools import partial
from typing import Any

import numpy as np

from tvmop.language.value import Value, where
from tvmop.registry.declare import SPECIAL, helper, op
from tvmop.registry.gamma import digamma, digamma_increase
from tvmop.vmath import incomplete_beta, incomplete_gamma

_WIDE: dict[str, Any] = {"dtype": "float64", "attrs": {"precise": [True, False]}}


def widened(*args: Value) -> tuple[Any, ...]:
    """The arguments as float64, and whether they were."""
    return *(arg.astype("float64") for arg in args), args[0].dtype == np.float64


@helper(lambda g, y, a, x: (g * y * (np.log(x) - digamma(a + 1)), g * y * ((a - x) / x)), **_WIDE)
def gamma_weight(a: Value, x: Value, precise: bool) -> Value:
    return incomplete_gamma.weight(a, x, precise)


@helper(lambda g, y, a, x: (g * y * (np.log(x) - digamma(a)), g * y * ((a - 1 - x) / x)), **_WIDE)
def gamma_density(a: Value, x: Value, precise: bool) -> Value:
    return incomplete_gamma.density(a, x, precise)


@helper(**_WIDE)
def weighted_slope(a: Value, x: Value, log_x: Value, precise: bool) -> Value:
    """dP/da over the weight. The weight cancels in a draw's gradient, so that cannot underflow."""
    return incomplete_gamma.weighted_slope(a, x, log_x, precise)


def _gamma_gradient(g: Value, y: Value, *args: Value) -> tuple[Value, Value]:
    a, x, precise = widened(*args)
    in_a = gamma_weight(a, x, precise) * weighted_slope(a, x, np.log(x), precise)
    is_flat = (x == np.inf) | (a == np.inf)
    slopes = where(is_flat | (x == 0), 0, in_a), where(is_flat | (a == 0), 0, gamma_density(a, x, precise))
    return g * where(y != y, y, slopes[0]), g * where(y != y, y, slopes[1])


@op(SPECIAL, _gamma_gradient)
def gammainc(a: Value, x: Value) -> Value:
    """P(a, x), the distribution function of a standard gamma variable."""
    return incomplete_gamma.tail(*widened(a, x), upper=False)


@op(SPECIAL, lambda g, y, a, x: _gamma_gradient(-g, y, a, x))
def gammaincc(a: Value, x: Value) -> Value:
    """Q(a, x) = 1 - P(a, x), accurate where it is small."""
    return incomplete_gamma.tail(*widened(a, x), upper=True)


@helper(lambda g, y, a, b, x: (g * (1 - x), -g * x, -g * (a + b)), dtype="float64")
def imbalance(a: Value, b: Value, x: Value) -> Value:
    return incomplete_beta.imbalance(a, b, x).high


def _log_slopes(a: Value, b: Value, x: Value, shift: int) -> tuple[Value, Value]:
    """In a and b, of the logarithm of the density or, with a shift of 1, of the weight."""
    return np.log(x) + digamma_increase(a + shift, b), np.log1p(-x) + digamma_increase(b + shift, a)


def _power_gradient(shift: int) -> Any:
    def gradient(g: Value, y: Value, a: Value, b: Value, x: Value) -> tuple[Value, ...]:
        in_x = (a - 1 + shift) / x - (b - 1 + shift) / (1 - x)
        return tuple(g * y * slope for slope in (*_log_slopes(a, b, x, shift), in_x))

    return gradient


@helper(_power_gradient(1), **_WIDE)
def beta_weight(a: Value, b: Value, x: Value, precise: bool) -> Value:
    return incomplete_gamma.from_log(incomplete_beta.log_binomial(a, b, x, precise))


@helper(_power_gradient(0), **_WIDE)
def beta_density(a: Value, b: Value, x: Value, precise: bool) -> Value:
    return incomplete_beta.density(a, b, x, precise)


@helper(**_WIDE)
def shape_slopes(a: Value, b: Value, x: Value, precise: bool) -> tuple[Value, ...]:
    side, weight = incomplete_beta.side_of(a, b, x, imbalance(a, b, x)), beta_weight(a, b, x, precise)
    slopes = (
        incomplete_beta.by_region(side, precise, partial(incomplete_gamma.weighted, variable=of, log_weight_slope=own))
        for own, of in zip(_log_slopes(a, b, x, 1), (a, b), strict=True)
    )
    return tuple(where(weight == 0, 0, weight * where(side.upper, -slope, slope)) for slope in slopes)


def _beta_gradient(g: Value, y: Value, *args: Value) -> tuple[Value, ...]:
    a, b, x, precise = widened(*args)
    is_flat = ~((a > 0) & (b > 0) & (a + b < np.inf))
    slopes = (*shape_slopes(a, b, x, precise), beta_density(a, b, x, precise))
    return tuple(g * where(y != y, y, where(is_flat, 0, slope)) for slope in slopes)


@op(SPECIAL, _beta_gradient, order=1)  # differentiating its loops twice takes minutes to compile
def betainc(a: Value, b: Value, x: Value) -> Value:
    """I_x(a, b), the distribution function of a beta variable."""
    return incomplete_beta.lower_tail(*widened(a, b, x))
