"""The gamma function's family."""

from tvmop.language.value import Value
from tvmop.registry.declare import SPECIAL, helper, op
from tvmop.vmath import gamma
from tvmop.vmath import polygamma as orders


@op(SPECIAL, lambda g, y, x: g * digamma(x), aliases=["gammaln"])
def lgamma(x: Value) -> Value:
    """log|gamma(x)|."""
    return gamma.lgamma(x)


@op(SPECIAL, lambda g, y, x: g * polygamma(1, x), aliases=["psi"])
def digamma(x: Value) -> Value:
    """The derivative of lgamma."""
    return gamma.digamma(x)


@helper(lambda g, y, n, x: (0, g * float_polygamma(n + 1, x)))
def float_polygamma(n: Value, x: Value) -> Value:
    return orders.polygamma(n, x)


@op([*(("int64", dtype) for dtype in SPECIAL), *SPECIAL], nondiff="n")
def polygamma(n: Value, x: Value) -> Value:
    """The n-th derivative of digamma. An order that is negative or not whole gives NaN."""
    return float_polygamma(n.astype(x.dtype), x)


@helper(lambda g, y, x, step: (g * (polygamma(1, x + step) - polygamma(1, x)), g * polygamma(1, x + step)))
def digamma_increase(x: Value, step: Value) -> Value:
    return gamma.digamma_increase(x, step)


@op(SPECIAL, lambda g, y, a, b: (-g * digamma_increase(a, b), -g * digamma_increase(b, a)))
def betaln(a: Value, b: Value) -> Value:
    """log|beta(a, b)|."""
    return gamma.betaln(a, b)
