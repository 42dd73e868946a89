"""Polynomials in two variables for the incomplete gamma function, where a is large and x is near it.

The variables are 1 / a and Temme's eta, with x / a - 1 - log(x / a) = eta**2 / 2. With w = x**a exp(-x) / gamma(a + 1),

    Q(a, x) = erfc(eta * sqrt(a / 2)) / 2 + correction * w        dQ/da = slope * w

Chebyshev interpolation needs fewer terms than the asymptotic series do, and holds down to a smaller a.
"""

from typing import Any

import numpy as np
from mpmath import mp, mpf
from numpy.polynomial.chebyshev import cheb2poly

REACH = mpf(3) / 2  # of eta
NODES = 18, 30


def correction(a: Any, x: Any, eta: Any) -> Any:
    return mp.erfc(-eta * mp.sqrt(a / 2)) / 2 / weight(a, x) - mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def slope(a: Any, x: Any, _: Any) -> Any:
    return -mp.diff(lambda b: weight(b, x) * mp.hyp1f1(1, b + 1, x, maxterms=10**6), a) / weight(a, x)


def weight(a: Any, x: Any) -> Any:
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1))


def sampled(function: Any, a: Any, eta: Any) -> Any:
    with mp.extradps(int(a * eta**2 / 4)):  # so that a far tail can be taken from 1
        return function(a, -a * mp.re(mp.lambertw(-mp.exp(-1 - eta**2 / 2), -(eta > 0))), eta)


def fit() -> dict[str, Any]:
    return {"correction": surface(correction, 10, (25, 54)), "slope": surface(slope, 4, (24, 46))}


def surface(function: Any, least: int, bits: tuple[int, int]) -> dict[str, Any]:
    """For a from `least` on: in each dtype, a row of coefficients in eta for each power of 2 * least / a - 1."""
    angles = [[mpf(2 * i + 1) / (2 * count) for i in range(count)] for count in NODES]
    values = np.array(
        [[sampled(function, 2 * least / (1 + mp.cospi(s)), REACH * mp.cospi(t)) for t in angles[1]] for s in angles[0]]
    )
    left, right = (
        np.array([[mp.cospi(k * angle) * (2 - (k == 0)) / len(own) for angle in own] for k in range(len(own))])
        for own in angles
    )
    chebyshev, tables = left @ values @ right.T, {"least": least}
    for dtype, count in zip(("float32", "float64"), bits, strict=True):
        kept = np.where(abs(chebyshev) > 2.0**-count, chebyshev, mpf(0))
        for axis, size in enumerate(NODES):
            powers = np.array([np.pad(cheb2poly([0] * k + [1]), (0, size - 1 - k)) for k in range(size)], int)
            kept = np.moveaxis(np.tensordot(powers.astype(object), kept, (0, axis)), 0, axis)
        rows = [np.trim_zeros([float(c / REACH**n) for n, c in enumerate(row)], "b") for row in kept]
        tables[dtype] = [row for row in rows if row]
        print(f"{function.__name__} {dtype}: {sum(map(len, rows))} terms")
    return tables
