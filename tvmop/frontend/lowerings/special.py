"""SciPy's special functions that are no built-in op, and what SciPy's own code calls."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tvmop.frontend.arrays.elements import Array, array, cast, is_symbolic
from tvmop.frontend.arrays.selections import Selection
from tvmop.frontend.intrinsics import stop_gradient
from tvmop.frontend.lowerings.elementwise import formula
from tvmop.frontend.lowerings.table import lowers
from tvmop.ir.scalars.value import Value, elementwise, lift, promote, where
from tvmop.ir.scalars.vocabulary import builtin


def _op(name: str) -> Callable[..., Value]:
    return lambda *operands: builtin(name)(*operands)


lgamma, betaln, betainc, xlogy, xlog1py = map(_op, ("lgamma", "betaln", "betainc", "xlogy", "xlog1py"))
gammainc, gammaincc = _op("gammainc"), _op("gammaincc")


def special(names: str) -> Callable[[Callable[..., Value]], Any]:
    """It is computed in float64, and rounded to float32 if that is all that it was given."""

    def register(function: Callable[..., Value]) -> Any:
        def apply(*operands: Any) -> Value:
            is_single = promote(*operands, 1.0)[0].node.dtype == "float32"
            return cast(function(*(lift(x, "float64") for x in operands)), "float32" if is_single else "float64")

        return formula(" ".join(f"scipy.special.{name}" for name in names.split()))(apply)

    return register


@lowers("scipy.special.softmax")
def _softmax(x: Any, axis: Any = None) -> Array:
    return builtin("softmax")(array(x), axis)


@lowers("scipy.special.log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Array:
    return builtin("log_softmax")(array(x), axis)


@lowers("scipy.special.logsumexp")
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    if isinstance(a, Selection) and b is None and not return_sign:
        return a.reduced(
            lambda x, axis, where=True, **more: _logsumexp(np.where(where, x, -np.inf), axis, **more),
            axis,
            keepdims=keepdims,
        )
    if b is None and not return_sign:
        return builtin("logsumexp")(array(a), axis, keepdims=keepdims)
    weights = 1 if b is None else b
    x = array(a) * 1.0 + np.zeros_like(array(a) * weights)
    peak = np.max(np.where(weights != 0, x, -np.inf), axis, keepdims=True, initial=-np.inf)
    shift = stop_gradient(np.where(np.isfinite(peak), peak, 0))
    powers = np.exp(x - shift)
    total = np.sum(np.where((weights == 0) & ~np.isfinite(powers), 0, weights * powers), axis, keepdims=True)
    found = np.log(abs(total) if return_sign else total) + shift, np.sign(total)
    found = found if keepdims else tuple(np.sum(own, axis) for own in found)
    return found if return_sign else found[0]


@lowers("scipy.special.polygamma", in_formulas=True)
def _polygamma(n: Any, x: Any) -> Any:
    return builtin("polygamma")(n, x)


@lowers("scipy.apply_where", in_formulas=True)
def _apply_where(cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None) -> Any:
    operands = args if isinstance(args, tuple) else (args,)
    if not is_symbolic(cond) and not np.ndim(cond):
        return f1(*operands) if cond else fill_value if f2 is None else f2(*operands)
    return np.where(cond, f1(*operands), fill_value if f2 is None else f2(*operands))


@lowers("scipy._lazyselect", in_formulas=True)
def _lazy_select(condlist: Any, choicelist: Any, arrays: Any, default: Any = 0) -> Any:
    """The last condition that holds counts."""
    for condition, choice in zip(condlist, choicelist, strict=True):
        default = np.where(condition, choice(*arrays), default)
    return default


@lowers("scipy.xp_promote", in_formulas=True)
def _promoted(*args: Any, force_floating: bool = False, xp: Any = None) -> Any:
    found = elementwise(lambda *values: tuple(promote(*values, *[1.0] * force_floating)[: len(args)]))(*args)
    return found if len(args) > 1 else found[0]


def _is_pole(x: Value) -> Value:
    return (x <= 0) & (np.floor(x) == x)


def _gamma_sign(x: Value) -> Value:
    return where((x < 0) & (np.floor(x) % 2 == 1), -1.0, lift(1.0))


@special("gamma")
def _gamma(x: Value) -> Value:
    return where(x == 0, 1 / x, where(_is_pole(x), np.nan, _gamma_sign(x) * np.exp(lgamma(x))))


@special("rgamma")
def _rgamma(x: Value) -> Value:
    return _gamma_sign(x) * np.exp(-lgamma(x))


@special("beta")
def _beta(a: Value, b: Value) -> Value:
    return _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * np.exp(betaln(a, b))


@special("poch")
def _poch(z: Value, m: Value) -> Value:
    """betaln keeps the digits that a difference of lgammas would lose."""
    general = _gamma_sign(z + m) * _gamma_sign(z) * np.exp(lgamma(z + m) - lgamma(z))
    at_poles = (1 - 2 * (m % 2)) * np.exp(lgamma(1 - z) - lgamma(1 - z - m))
    return where(
        (z > 0) & (m > 0), np.exp(lgamma(m) - betaln(z, m)), where(_is_pole(z) & _is_pole(z + m), at_poles, general)
    )


@special("cosm1")
def _cosm1(x: Value) -> Value:
    return -2 * np.sin(x / 2) ** 2


@special("exprel")
def _exprel(x: Value) -> Value:
    series = reduce(lambda total, k: 1 + total * x / k, range(12, 1, -1), lift(1.0))
    return where(abs(x) < 0.1, series, where(x == np.inf, x, np.expm1(x) / x))


@special("entr")
def _entr(x: Value) -> Value:
    return where(x < 0, -np.inf, -xlogy(x, x))


@special("rel_entr")
def rel_entr(x: Value, y: Value) -> Value:
    ratio = x / y
    logarithm = where((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y), np.log(x) - np.log(y))
    return where((x < 0) | (y < 0), np.inf, where((x == 0) & (y == y), 0, x * logarithm))


def _box_cox(logarithm: Value, power: Value) -> Value:
    at_ends = where(power == 0, logarithm, np.expm1(power * logarithm) / power)
    return where(np.isfinite(logarithm), logarithm * _exprel(power * logarithm), at_ends)


@special("boxcox")
def _boxcox(x: Value, power: Value) -> Value:
    return _box_cox(np.log(x), power)


@special("boxcox1p")
def _boxcox1p(x: Value, power: Value) -> Value:
    return _box_cox(np.log1p(x), power)


def _inverse_box_cox_logarithm(y: Value, power: Value) -> Value:
    product = power * y
    series = reduce(lambda total, k: 1 / k - total * product, range(6, 0, -1), lift(0.0))
    return where(abs(product) < 1e-3, y * series, where(power == 0, y, np.log1p(product) / power))


@special("inv_boxcox")
def _inv_boxcox(y: Value, power: Value) -> Value:
    return np.exp(_inverse_box_cox_logarithm(y, power))


@special("inv_boxcox1p")
def _inv_boxcox1p(y: Value, power: Value) -> Value:
    return np.expm1(_inverse_box_cox_logarithm(y, power))


@special("stdtr")
def _stdtr(df: Value, t: Value) -> Value:
    """Near 0 it is the complement that keeps its digits. At 0 itself, only the density gives the right slope."""
    square = t * t
    centre = np.copysign(betainc(0.5, df / 2, square / (df + square)), t) / 2
    centre = where(abs(t) < 1e-9, t * np.exp(-betaln(df / 2, 0.5)) / np.sqrt(df), centre)
    tail = betainc(df / 2, 0.5, df / (df + square)) / 2
    found = where(square < np.minimum(df, 4), 0.5 + centre, where(t > 0, 1 - tail, tail))
    return where(df == np.inf, builtin("ndtr")(t), found)


@special("chdtr")
def _chdtr(df: Value, x: Value) -> Value:
    return gammainc(df / 2, x / 2)


@special("chdtrc")
def _chdtrc(df: Value, x: Value) -> Value:
    return gammaincc(df / 2, x / 2)


@special("pdtr")
def _pdtr(k: Value, mean: Value) -> Value:
    return gammaincc(np.floor(k) + 1, mean)


@special("pdtrc")
def _pdtrc(k: Value, mean: Value) -> Value:
    return gammainc(np.floor(k) + 1, mean)


@special("fdtr")
def _fdtr(above: Value, below: Value, x: Value) -> Value:
    return betainc(above / 2, below / 2, 1 / (1 + below / (above * x)))


@special("fdtrc")
def _fdtrc(above: Value, below: Value, x: Value) -> Value:
    return betainc(below / 2, above / 2, below / (below + above * x))


@special("betaincc")
def _betaincc(a: Value, b: Value, x: Value) -> Value:
    return where(x < a / (a + b), 1 - betainc(a, b, x), betainc(b, a, 1 - x))


@special("_beta_pdf")
def _beta_pdf(x: Value, a: Value, b: Value) -> Value:
    return np.exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))


@special("_binom_pmf")
def _binom_pmf(k: Value, n: Value, p: Value) -> Value:
    return _beta_pdf(p, k + 1, n - k + 1) / (n + 1)


@special("_binom_cdf")
def _binom_cdf(k: Value, n: Value, p: Value) -> Value:
    return where(k < n, _betaincc(k + 1, n - k, p), 1)


@special("_binom_sf")
def _binom_sf(k: Value, n: Value, p: Value) -> Value:
    return where(k < n, betainc(k + 1, n - k, p), 0)


@special("_nbinom_pmf")
def _nbinom_pmf(k: Value, n: Value, p: Value) -> Value:
    return _beta_pdf(p, n, k + 1) * p / (n + k)


@special("_nbinom_cdf")
def _nbinom_cdf(k: Value, n: Value, p: Value) -> Value:
    return betainc(n, k + 1, p)


@special("_nbinom_sf")
def _nbinom_sf(k: Value, n: Value, p: Value) -> Value:
    return _betaincc(n, k + 1, p)


@formula("scipy.stats._log_gauss_mass")
def _log_normal_mass(a: Any, b: Any) -> Value:
    """Between a and b. SciPy's own goes through complex numbers."""
    low, high = where(a > 0, -b, a), where(a > 0, -a, b)
    log_ndtr, ndtr = _op("log_ndtr"), _op("ndtr")
    in_tail = log_ndtr(high) + where(low > -np.inf, np.log(-np.expm1(log_ndtr(low) - log_ndtr(high))), 0)
    return where(high <= 0, in_tail, np.log1p(-ndtr(low) - ndtr(-high)))
