"""The correction term in Temme's uniform expansion of the incomplete gamma function, as a polynomial in two variables.

With x / a - 1 - log(x / a) = eta**2 / 2, it is F in

    Q(a, x) = erfc(eta * sqrt(a / 2)) / 2 + F(LARGE / a, eta) * x**a * exp(-x) / gamma(a + 1).

Chebyshev interpolation needs fewer terms than the asymptotic series does, and holds down to a smaller a.
"""

from typing import Any

import numpy as np
from mpmath import mp, mpf
from numpy.polynomial.chebyshev import cheb2poly

LARGE, REACH = 10, mpf(3) / 2  # as in tvmop.vmath.incomplete_gamma
NODES = 14, 30
TOLERANCE = {"float32": 2.0**-25, "float64": 2.0**-54}


def correction(inverse: Any, eta: Any) -> Any:
    a = LARGE / inverse
    x = -a * mp.re(mp.lambertw(-mp.exp(-1 - eta**2 / 2), -(eta > 0)))
    with mp.extradps(int(a * eta**2 / 4)):  # so that a far tail can be taken from 1
        lower = mp.hyp1f1(1, a + 1, x, maxterms=10**6)
        scale = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1))
        exact = mp.sign(eta) * mp.sqrt(2 * (x / a - 1 - mp.log(x / a)))
        return mp.erfc(-exact * mp.sqrt(a / 2)) / 2 / scale - lower


def fit() -> dict[str, list[list[float]]]:
    """For each dtype, a row of coefficients in eta for each power of 2 * LARGE / a - 1."""
    angles = [[mpf(2 * i + 1) / (2 * count) for i in range(count)] for count in NODES]
    values = np.array([[correction((1 + mp.cospi(s)) / 2, REACH * mp.cospi(t)) for t in angles[1]] for s in angles[0]])
    left, right = (
        np.array([[mp.cospi(k * angle) * (2 - (k == 0)) / len(own) for angle in own] for k in range(len(own))])
        for own in angles
    )
    chebyshev, tables = left @ values @ right.T, {}
    for dtype, tolerance in TOLERANCE.items():
        kept = np.where(abs(chebyshev) > tolerance, chebyshev, mpf(0))
        for axis, count in enumerate(NODES):
            powers = np.array([np.pad(cheb2poly([0] * k + [1]), (0, count - 1 - k)) for k in range(count)], int)
            kept = np.moveaxis(np.tensordot(powers.astype(object), kept, (0, axis)), 0, axis)
        rows = [np.trim_zeros([float(c / REACH**n) for n, c in enumerate(row)], "b") for row in kept]
        tables[dtype] = [row for row in rows if row]
        print(f"temme {dtype}: {sum(map(len, rows))} terms")
    return tables
