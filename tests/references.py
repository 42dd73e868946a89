"""What each built-in op should compute. An op that has no line here fails the suite."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mpmath import mp
from scipy import special


class Reference(NamedTuple):
    numpy: Callable  # gives result dtypes and special values
    exact: Callable | None = None  # in mpmath; None if the op must equal `numpy` bit for bit
    ulps: float = 0
    # Near a root that no formula can resolve, errors count in ULPs of max(|y|, floor(args)), against `floor_ulps`.
    floor: Callable | None = None
    floor_ulps: float = 16
    slope_floor: Callable | None = None
    domain: Callable | None = None  # where mpmath is quick
    relative: float = 0  # a limit in float64 that tests/test_incomplete.py measures, instead of one in ULPs


def negative(*args):
    return args[-1] < 0


def ndtr(x):
    return erfc(-x / mp.sqrt(2)) / 2


def erfc(x):
    return mp.erfc(x) if abs(x) < 1e6 else erfcx(x) * mp.exp(-x * x) if x > 0 else mp.mpf(2)


def erfcx(x):
    if abs(x) < 1e6:
        return mp.erfc(x) * mp.exp(x * x)
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if x > 0 else mp.inf


def log_ndtr(x):
    return mp.log1p(-ndtr(-x)) if x > 0 else mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def ndtri(p):
    if not 0 < p < 1:
        return mp.nan
    tail = min(p, 1 - p)
    x = mp.mpf(special.ndtri_exp(float(mp.log(tail))))
    for _ in range(mp.prec.bit_length() - 4):
        x -= (ndtr(x) - tail) / mp.npdf(x)
    return x if p < 0.5 else -x


def lgamma(x):
    return mp.re(mp.loggamma(x))


def betaln(a, b):
    with mp.extraprec(max(0, mp.mag(a), mp.mag(b)) + 10):
        return lgamma(a) + lgamma(b) - lgamma(a + b)


def softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def as_special(function):
    """scipy.special's promotion, for a function that it lacks: integers become float64."""
    return lambda x: function(np.asarray(x, np.result_type(x, 0.0)))


def bitwise(*names):
    return {name: Reference(getattr(np, name)) for name in names}


REFERENCES = {
    **bitwise("add", "subtract", "multiply", "divide", "negative", "abs", "sign", "copysign", "square", "reciprocal"),
    **bitwise("deg2rad", "rad2deg", "maximum", "minimum", "clip", "where", "sqrt"),
    **bitwise("floor", "ceil", "trunc", "rint", "floor_divide", "remainder"),
    **bitwise("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isnan", "isinf", "isfinite"),
    **bitwise("logical_and", "logical_or", "logical_xor", "logical_not"),
    **bitwise("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    "exp": Reference(np.exp, mp.exp, 2),
    "exp2": Reference(np.exp2, lambda x: mp.exp(x * mp.ln2), 2),
    "expm1": Reference(np.expm1, mp.expm1, 2),
    "log": Reference(np.log, mp.log, 2),
    "log2": Reference(np.log2, lambda x: mp.log(x, 2), 2),
    "log10": Reference(np.log10, mp.log10, 2),
    "log1p": Reference(np.log1p, mp.log1p, 2),
    "xlogy": Reference(special.xlogy, lambda x, y: x * mp.log(y), 2),
    "xlog1py": Reference(special.xlog1py, lambda x, y: x * mp.log1p(y), 2),
    "power": Reference(np.power, mp.power, 2, domain=lambda x, y: abs(y) < 1e19),
    "rsqrt": Reference(lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x), 2),
    "cbrt": Reference(np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), 2),
    "hypot": Reference(np.hypot, mp.hypot, 2),
    "sin": Reference(np.sin, mp.sin, 2),
    "cos": Reference(np.cos, mp.cos, 2),
    "tan": Reference(np.tan, mp.tan, 2),
    "arcsin": Reference(np.arcsin, mp.asin, 2),
    "arccos": Reference(np.arccos, mp.acos, 2),
    "arctan": Reference(np.arctan, mp.atan, 2),
    "arctan2": Reference(np.arctan2, mp.atan2, 2),
    "sinh": Reference(np.sinh, mp.sinh, 2),
    "cosh": Reference(np.cosh, mp.cosh, 2),
    "tanh": Reference(np.tanh, mp.tanh, 2),
    "arcsinh": Reference(np.arcsinh, mp.asinh, 2),
    "arccosh": Reference(np.arccosh, mp.acosh, 2),
    "arctanh": Reference(np.arctanh, mp.atanh, 2),
    "sigmoid": Reference(special.expit, lambda x: 1 / (1 + mp.exp(-x)), 4),
    "softplus": Reference(as_special(lambda x: np.logaddexp(x, 0)), softplus, 4),
    "log_sigmoid": Reference(special.log_expit, lambda x: -softplus(-x), 4),
    "logit": Reference(special.logit, lambda p: mp.log(p / (1 - p)), 2),
    "logaddexp": Reference(
        np.logaddexp, lambda a, b: max(a, b) + softplus(-abs(a - b)), 2, lambda a, b: -np.maximum(a, b).clip(max=0), 4
    ),
    "erf": Reference(special.erf, lambda x: mp.erf(x) if abs(x) < 1e6 else mp.sign(x), 4),
    "erfc": Reference(special.erfc, erfc, 4),
    "erfcx": Reference(special.erfcx, erfcx, 4),
    "ndtr": Reference(special.ndtr, ndtr, 4),
    "log_ndtr": Reference(special.log_ndtr, log_ndtr, 4),
    "ndtri": Reference(as_special(special.ndtri), ndtri, 4),
    "gelu": Reference(
        as_special(lambda x: np.where(x == -np.inf, -0.0, x * special.ndtr(x))), lambda x: x * ndtr(x), 4,
        slope_floor=lambda x: 0.25 * (abs(x + 0.9) < 0.5),
    ),
    "lgamma": Reference(special.gammaln, lgamma, 4, negative, slope_floor=negative),
    "digamma": Reference(special.digamma, mp.digamma, 4, negative, slope_floor=negative),
    "polygamma": Reference(
        special.polygamma, lambda n, x: mp.psi(int(n), x), 4, negative, slope_floor=negative,
        domain=lambda n, x: x > -200,
    ),
    **{name: Reference(getattr(special, name), relative=1e-12) for name in ("gammainc", "gammaincc", "betainc")},
    "betaln": Reference(
        special.betaln, betaln, 16, lambda a, b: np.ones_like(a), 16, domain=lambda a, b: (a > 0) & (b > 0)
    ),
}  # fmt: skip
# These have nothing in NumPy or SciPy to equal. Their tests are in test_sampling.py and test_incomplete.py.
SAMPLING = {"philox", "random_gamma", "random_loggamma", "random_gamma_grad"}
