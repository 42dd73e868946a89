"""Writes tvmop/vmath/coefficients.json: python scripts/fit_coefficients.py [NAME...]

Each entry is a weighted minimax fit (Remez's exchange), of about the lowest degree that meets its tolerance.
"""

import json
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import fit_temme
import numpy as np
from mpmath import mp, mpf

mp.dps = 70
OUTPUT = Path(__file__).parent.parent / "tvmop" / "vmath" / "coefficients.json"
GRID = 300
Real = Callable[[Any], Any]


class Fit(NamedTuple):
    function: Real
    start: Any
    stop: Any  # or a pair, for float32 and float64
    weight: Real | None = None  # from an error in the polynomial to the result's relative error; by default 1/function
    centre: float = 0.0
    spare_bits: tuple[float, float] = (2, 2)  # how far below the rounding error, in float32 and in float64
    rational: bool = False  # f(centre) + (x - centre) N(x) / D(x): near a pole, that has under half the terms


def of_root(function: Real) -> Real:
    return lambda z: function(mp.sqrt(z))


def of_inverse_root(function: Real) -> Real:
    return lambda w: function(1 / mp.sqrt(w))


def erfcx(x: Any) -> Any:
    return mp.erfc(x) * mp.exp(x * x)


def of_ratio(function: Real) -> Real:
    """In terms of t = (x - 2) / (x + 2), which maps all of x >= 0 to [-1, 1]."""
    return lambda t: function(2 * (1 + t) / (1 - t))


def normal_quantile(w: Any) -> tuple[Any, Any]:
    """For the tail probability p with w = -log(4p(1 - p)): the size of its quantile, and 1/2 - p."""
    half_width = mp.sqrt(-mp.expm1(-w)) / 2
    log_p = -w - mp.log(2 + 4 * half_width)
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) - log_p, mp.sqrt(2 * w)), half_width


def ndtri_tail(log_w: Any) -> Any:
    return normal_quantile(mp.exp(log_w))[0] / mp.exp(log_w / 2)


def digamma_far(x: Any) -> Any:
    return (mp.log(x) - mp.digamma(x) - 1 / (2 * x)) * x * x


def polygamma_near(n: int, x: Any) -> Any:
    return x**n * abs(mp.psi(n, x + 1))


def polygamma_far(n: int, x: Any) -> Any:
    return (abs(mp.psi(n, x)) * x**n - mp.factorial(n - 1) - mp.factorial(n) / (2 * x)) * x * x


HALF_LN2, ATANH_RANGE, OCTANT = mp.log(2) / 2 * 1.001, (3 - 2 * mp.sqrt(2)) ** 2 * 1.001, (mp.pi / 4 * 1.03) ** 2
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)
NINTH = mpf(1) / 9

FITS = {
    "exp": Fit(lambda r: (mp.expm1(r) - r) / r**2, -HALF_LN2, HALF_LN2, lambda r: r * r / mp.exp(r), 0, (3, 3)),
    "expm1": Fit(lambda r: (mp.expm1(r) - r) / r**2, -HALF_LN2, HALF_LN2, abs, 0, (3, 3)),
    "exp2": Fit(lambda r: (2**r - 1) / r, -0.5, 0.5, lambda r: abs(r) / 2**r),
    "log": Fit(of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3), 0, ATANH_RANGE, lambda z: z / 2, 0, (3, 3)),
    "log_precise": Fit(
        of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5), 0, ATANH_RANGE, lambda z: z * z / 2, 0, (10, 13)
    ),
    "cbrt": Fit(lambda f: mp.cbrt(1 + f), -0.3, 0.42, None, 0, (-9, -24)),
    "sin": Fit(of_root(lambda r: (mp.sin(r) - r) / r**3), 0, OCTANT, lambda z: z),
    "cos": Fit(of_root(lambda r: (mp.cos(r) - 1 + r * r / 2) / r**4), 0, OCTANT, lambda z: z * z),
    "arcsin": Fit(of_root(lambda x: (mp.asin(x) - x) / x**3), 0, 0.25, lambda z: z, 0, (3, 3)),
    "arctan": Fit(of_root(lambda x: (mp.atan(x) - x) / x**3), 0, 1, lambda z: z, 0, (3, 3)),
    "sinh": Fit(of_root(lambda x: (mp.sinh(x) - x) / x**3), 0, 1, lambda z: z),
    "tanh": Fit(of_root(lambda x: (mp.tanh(x) - x) / x**3), 0, 0.75**2, lambda z: z),
    "erf_near": Fit(of_root(lambda x: mp.erf(x) / x - 1), 0, 1, lambda z: 1, 0, (0.5, 1)),
    "erf_far": Fit(lambda x: mp.log(mp.erfc(x), 2), 1, (4, 6), mp.erfc, 1, (0.5, 1)),
    "erfcx": Fit(of_ratio(lambda x: erfcx(x) * (x + 0.5)), -1, 1),
    "normal_tail": Fit(
        lambda x: (2 / erfcx(x / mp.sqrt(2)) - 2) / x, 0, 15, lambda x: x * erfcx(x / mp.sqrt(2)) / 2, 2, rational=True
    ),
    "erfcx_slope": Fit(of_ratio(lambda x: (2 / mp.sqrt(mp.pi) - 2 * x * erfcx(x)) * (x + 1) ** 2), -1, 1),
    "ndtri_near": Fit(lambda w: mp.fdiv(*normal_quantile(w)), 0, 6, None, 2),
    "ndtri_far": Fit(ndtri_tail, 1.79, 3.25, None, 2.5),
    "ndtri_extreme": Fit(ndtri_tail, 3.25, (4.7, 6.62), None, 4.5),
    "sinc": Fit(of_root(lambda r: mp.sincpi(r)), 0, 0.25),
    "cot": Fit(of_root(lambda r: (1 / r - mp.pi * mp.cot(mp.pi * r)) / r), 0, 1 / 16, lambda z: z, 0, (4, 4)),
    "lgamma_near": Fit(lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)), 0.75, 3, None, 1.25, rational=True),
    "lgamma_far": Fit(
        of_inverse_root(lambda x: (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x),
        0, NINTH, lambda w: mp.sqrt(w),
    ),
    "digamma_near": Fit(lambda x: x * mp.digamma(x) / (x - DIGAMMA_ROOT), 0, 3, None, 0.5, rational=True),
    "digamma_far": Fit(of_inverse_root(digamma_far), 0, NINTH, lambda w: w, 0, (1, 1)),
    "digamma_far_precise": Fit(of_inverse_root(digamma_far), 0, NINTH, lambda w: w, 0, (6, 9)),
    **{
        f"polygamma{n}_near": Fit(
            partial(polygamma_near, n), 0, 3, partial(lambda n, x: 1 / abs(x**n * mp.psi(n, x)), n), 1.5
        )
        for n in (1, 2, 3)
    },
    **{
        f"polygamma{n}_far": Fit(of_inverse_root(partial(polygamma_far, n)), 0, NINTH, lambda w: w)
        for n in (1, 2, 3)
    },
}  # fmt: skip

CONSTANTS = {
    "pi": mp.pi, "ln2": mp.log(2), "ln10": mp.log(10), "digamma_root": DIGAMMA_ROOT,
    "half_log_2pi": mp.log(2 * mp.pi) / 2,
}  # fmt: skip


def two_over_pi_digits(count: int = 50, bits: int = 24) -> list[int]:
    with mp.workprec(count * bits + 64):
        return [int(mp.ldexp(2 / mp.pi, bits * (i + 1))) % 2**bits for i in range(count)]


def remez(points: list[Any], values: list[Any], weights: list[Any], terms: int, poles: int) -> tuple[Any, ...]:
    """The largest weighted error on the points, then the numerator and the denominator, lowest power first."""
    size = terms + poles + 1
    chosen = [round((i + 0.5) * (len(points) - 1) / size) for i in range(size)]
    best: tuple[Any, ...] = (mp.inf,)
    denominator = [mpf(1)]
    for _ in range(20):
        for _ in range(4 if poles else 1):  # the equations are linear once the error term has the last denominator
            rows = [
                [
                    *(points[i] ** k for k in range(terms)),
                    *(-values[i] * points[i] ** (k + 1) for k in range(poles)),
                    (-1) ** n * at(denominator, points[i]) / weights[i],
                ]
                for n, i in enumerate(chosen)
            ]
            *solved, level = mp.lu_solve(rows, [values[i] for i in chosen])
            numerator, denominator = solved[:terms], [mpf(1), *solved[terms:]]
        errors = [
            w * (y - at(numerator, t) / at(denominator, t)) for t, y, w in zip(points, values, weights, strict=True)
        ]
        worst = max(map(abs, errors))
        best = min(best, (worst, numerator, denominator))
        runs = groupby(range(len(points)), key=lambda i: errors[i] > 0)
        chosen = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
        while len(chosen) > size:
            chosen.pop(0 if abs(errors[chosen[0]]) < abs(errors[chosen[-1]]) else -1)
        if worst < 1.02 * abs(level) or len(chosen) < size:
            break
    return best


def at(coefficients: list[Any], t: Any) -> Any:
    return mp.polyval(coefficients[::-1], t)


def solve(name: str, dtype: type[np.floating]) -> dict[str, Any]:
    fit, column = FITS[name], int(dtype is np.float64)
    stop = fit.stop[column] if isinstance(fit.stop, tuple) else fit.stop
    grid = [fit.start + (stop - fit.start) * mp.sinpi(mpf(2 * i + 1) / (4 * GRID)) ** 2 for i in range(GRID)]
    points, values = [x - fit.centre for x in grid], list(map(fit.function, grid))
    weights = [fit.weight(x) if fit.weight else 1 / abs(y) for x, y in zip(grid, values, strict=True)]
    if fit.rational:
        first = fit.function(mpf(fit.centre))
        values = [(y - first) / t for y, t in zip(values, points, strict=True)]
        points, weights = grid, [w * abs(t) for w, t in zip(weights, points, strict=True)]
    tolerance = 2.0 ** -(np.finfo(dtype).nmant + 1 + fit.spare_bits[column])
    terms, error = 1, mp.inf
    while error > tolerance:
        terms += 1 if error == mp.inf else max(1, int(mp.log(error / tolerance, 2) / 12))
        poles = terms // 2 if fit.rational else 0
        error, numerator, denominator = remez(points, values, weights, terms - poles, poles)
    print(f"{name} {np.dtype(dtype)}: {terms} terms, error 2^{float(mp.log(error, 2)):.1f}")
    exact = [first, *numerator] if fit.rational else numerator

    def rounded(numbers: list[Any]) -> list[float]:
        return [float(dtype(float(number))) for number in numbers]

    record = {"coefficients": rounded(exact), "residue": rounded([exact[0] - rounded(exact)[0]])[0]}
    return record | {"denominator": rounded(denominator)} if fit.rational else record


def solve_both(name: str) -> dict[str, Any]:
    return {"centre": FITS[name].centre, "float32": solve(name, np.float32), "float64": solve(name, np.float64)}


def main(names: list[str]) -> None:
    old = json.loads(OUTPUT.read_text()) if names else {"polynomials": {}}
    chosen = [name for name in names if name != "temme"] if names else list(FITS)
    with ProcessPoolExecutor() as pool:
        fitted = old["polynomials"] | dict(zip(chosen, pool.map(solve_both, chosen), strict=True))
    sections = {
        "polynomials": {name: fitted[name] for name in FITS},
        "temme": old["temme"] if names and "temme" not in names else fit_temme.fit(),
        "constants": {name: mp.nstr(+value, 60) for name, value in CONSTANTS.items()},
        "tables": {
            "two_over_pi": two_over_pi_digits(),
            "euler_maclaurin": [float(mp.bernoulli(2 * j) / mp.factorial(2 * j)) for j in range(1, 13)],
        },
    }
    OUTPUT.write_text(json.dumps(sections, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
