"""Second derivatives of special functions at the edges of their domains, and at tiny and huge arguments."""

import numpy as np
import pytest
from mpmath import mp, mpf

INF = np.inf
TRIGAMMA_OF_2 = np.pi**2 / 6 - 1


def hessian(device, name, points, dtype="float64"):
    """As a framework finds it: a row at a time, with zeros for the other gradients. The last axis is the point."""
    op, args = getattr(device.ops, name), np.array(points, dtype).reshape(len(points), -1).T.copy()
    units = np.eye(len(args), dtype=dtype)[..., None].repeat(len(points), -1)
    found = np.array([device.call(op.gradient.vjp, tuple(unit), units[0, 0], *args) for unit in units])
    np.testing.assert_allclose(found[:, 0], device.call(op.vjp, units[0, 0], *args), 1e-5)
    return found[:, 1:]


def differenced(function, point):
    """In the logarithms of the arguments, so that a step suits any size."""

    def entry(i, j):
        orders = [(k == i) + (k == j) for k in range(len(point))]
        scaled = mp.diff(lambda *t: function(*map(mp.fmul, t, point)), [1] * len(point), orders, h=mpf(10) ** -30)
        return float(scaled / point[i] / point[j])

    return [[entry(i, j) for j in range(len(point))] for i in range(len(point))]


def gammainc(a, x):
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x)


INSIDE = {
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [[3.9], [4.1], [30], [1e4], [1e10]]),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), [[1e10, 1], [2.5, 1e-30], [1e-10, 1e10], [1e-9, 1e-8], [3, 7]]),
    "gammainc": (gammainc, [[1.5, 1e-250], [1e-30, 0.3], [1e-30, 5], [0.5, 1e-100], [1, 1e-30], [3e4, 3.01e4]]),
    "hypot": (mp.hypot, [[1, 1e-10], [1e-200, 3e-200], [1e200, 2e200]]),
    "arctan2": (mp.atan2, [[1, 1e-10], [1e-150, 3e-150]]),
    "xlogy": (lambda x, y: x * mp.log(y), [[1e100, 1e-100]]),
}


@pytest.mark.parametrize("name", INSIDE)
def test_tiny_and_huge_arguments(device, name):
    function, points = INSIDE[name]
    with mp.workdps(140):
        expected = np.array([differenced(function, point) for point in points])
    np.testing.assert_allclose(hessian(device, name, points).transpose(2, 0, 1), expected, 1e-8, 1e-300)


LIMITS = [
    *((name, x, 0) for name in ("erf", "erfc", "ndtr", "gelu", "arcsinh") for x in (-INF, INF)),
    ("gelu", 1e30, 0),
    ("erfcx", INF, 0),
    ("log_ndtr", INF, 0),
    ("log_ndtr", -1e30, -1),
    ("log_ndtr", -INF, -1),
    ("logit", 0, -INF),
    ("logit", 1, INF),
    ("sqrt", 0, -INF),
    ("cbrt", 0, -INF),
    ("cbrt", INF, 0),
    ("xlogy", (2, 0), [[0, INF], [INF, -INF]]),
    ("xlog1py", (2, -1), [[0, INF], [INF, -INF]]),
    ("hypot", (INF, 1), [[0, 0], [0, 0]]),
    ("power", (0, 0.5), [[-INF, -INF], [-INF, 0]]),
    ("power", (0, 2), [[2, 0], [0, 0]]),
    ("power", (0.5, INF), [[0, 0], [0, 0]]),
    ("power", (-3, 2), [[2, np.nan], [np.nan, np.nan]]),
    ("betaln", (2, 0), [[0, -TRIGAMMA_OF_2], [-TRIGAMMA_OF_2, INF]]),
    ("gammainc", (3, 0), [[0, 0], [0, 0]]),
    ("gammainc", (2, 0), [[0, 0], [0, 1]]),
    ("gammaincc", (1.5, 0), [[0, 0], [0, -INF]]),
    ("gammainc", (1, 0), [[0, 0], [-INF, -1]]),
    ("gammainc", (0.5, 0), [[0, 0], [-INF, -INF]]),
    ("gammainc", (3, INF), [[0, 0], [0, 0]]),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_limits(device, dtype):
    for name, point, expected in LIMITS:
        got = hessian(device, name, [point], dtype)[..., 0]
        np.testing.assert_allclose(got, np.atleast_2d(expected), 1e-6, err_msg=f"{name}{point}")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_polygamma_overflows_to_an_infinity(device, dtype):
    """The nearest pole gives the sign. Halfway between two, an even order has only what is left of them."""
    n, x = np.array([[200, 200, 201, 200, 1e37, 1e37], [-0.3, -0.7, -0.3, -1.5, 1, 3e38]], dtype)
    np.testing.assert_array_equal(device.call(device.ops.polygamma, n[:3], x[:3]), [INF, -INF, INF])
    with mp.workdps(30), np.errstate(over="ignore"):
        expected = np.array([float(mp.psi(200, 2.5)), -INF, 0]).astype(dtype)
    np.testing.assert_allclose(device.call(device.ops.polygamma, n[3:], x[3:]), expected, 1e-12)
