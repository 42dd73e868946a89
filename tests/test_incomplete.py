"""The incomplete gamma and beta functions and their gradients, against mpmath and the tables that SciPy ships."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from mpmath import mp, mpf
from scipy import special

import tvmop
from tvmop import ops

TABLES = Path(special.__file__).parent / "tests/data"
VALUE, GRADIENT = {"float32": 1e-5, "float64": 1e-12}, {"float32": 1e-5, "float64": 1e-11}
POINTS = 150


def gamma_tails(a, x):
    """Call it with digits enough to take the far tail from 1."""
    lower = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
    return lower, 1 - lower


def beta_tail(a, b, x, upper):
    """The lower tail, or minus the upper, by the textbook fraction from the bottom up."""
    if upper:
        return -beta_tail(b, a, 1 - x, False)
    fraction = 1
    for m in range(int(250 + 10 * mp.sqrt(min(a, b))), -1, -1):
        fraction = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / fraction
        fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction if m else fraction
    return x**a * (1 - x) ** b / (a * mp.beta(a, b) * fraction)


def slopes(function, args):
    def slope(i):
        step = args[i] * mpf(10) ** -20
        return (
            function(*args[:i], args[i] + step, *args[i + 1 :]) - function(*args[:i], args[i] - step, *args[i + 1 :])
        ) / (2 * step)

    return [slope(i) for i in range(len(args))]


def quantiles(random, count):
    """The bulk, and tails down to 1e-250."""
    return np.where(
        random.random(count) < 0.5, random.uniform(0.01, 0.5, count), 10 ** -(250 * random.random(count) ** 3)
    )


@cache
def gamma_points():
    """Float32 arguments, with P, Q, P's gradients and a draw's."""
    random, rows = np.random.default_rng(0), []
    a, tail = 10 ** random.uniform(-3, 4, 2 * POINTS), quantiles(random, 2 * POINTS)
    x = np.where(random.random(a.size) < 0.5, special.gammaincinv(a, tail), special.gammainccinv(a, tail))
    x = np.where(x < 1e-37, 10 ** random.uniform(-6, 0.6, a.size), x)
    args = np.float32([a, x])
    for point, size in zip(args.T.tolist(), tail, strict=True):
        with mp.workdps(60 - int(np.log10(size))):
            a, x = map(mpf, point)
            in_a, in_x = slopes(lambda *at: gamma_tails(*at)[0], [a, x])
            rows.append([*gamma_tails(a, x), in_a, in_x, -in_a / in_x])
    return args, np.array(rows, float).T


@cache
def beta_points():
    random, rows = np.random.default_rng(0), []
    (a, b), tail = 10 ** random.uniform(-3, 4, (2, POINTS)), quantiles(random, POINTS)
    a[:6], b[:6] = 10 ** random.uniform(4.4, 5, (2, 6))
    x = np.where(random.random(a.size) < 0.5, special.betaincinv(a, b, tail), special.betainccinv(a, b, tail))
    x = np.where((x > 1e-37) & (x < 1 - 1e-7), x, random.random(a.size))
    args = np.float32([a, b, x])
    with mp.workdps(50):
        for point in args.T.tolist():
            a, b, x = map(mpf, point)
            upper = x > (a + 1) / (a + b + 2)
            rows.append(
                [beta_tail(a, b, x, upper) + upper, *slopes(lambda *at, upper=upper: beta_tail(*at, upper), [a, b, x])]
            )
    return args, np.array(rows, float).T


def assert_within(got, expected, tolerance):
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(
            got, expected.astype(got.dtype), rtol=tolerance[got.dtype.name], atol=np.finfo(got.dtype).tiny
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gamma_against_mpmath(device, dtype):
    args, (lower, upper, in_a, in_x, of_draw) = gamma_points()
    a, x = args.astype(dtype)
    for op, expected, sign in (device.ops.gammainc, lower, 1), (device.ops.gammaincc, upper, -1):
        value, gradients = device.call(op.value_and_vjp, np.ones_like(a), a, x)
        assert_within(value, expected, VALUE)
        assert_within(np.array(gradients), sign * np.array([in_a, in_x]), GRADIENT)
    assert_within(device.call(device.ops.random_gamma_grad, a, x), of_draw, GRADIENT)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_beta_against_mpmath(device, dtype):
    args, expected = beta_points()
    value, gradients = device.call(device.ops.betainc.value_and_vjp, np.ones(POINTS, dtype), *args.astype(dtype))
    assert_within(value, expected[0], VALUE)
    assert_within(np.array(gradients), expected[1:], GRADIENT)


@pytest.mark.parametrize(
    ("name", "table", "column", "tolerance"),
    [
        *(
            (name, f"igamma_{part}_data", column, 1e-12)
            for name, column in (("gammainc", 5), ("gammaincc", 3))
            for part in ("small", "med", "int", "big")
        ),
        *(("betainc", f"ibeta_{part}data", 5, 1e-12) for part in ("small_", "", "int_", "large_")),
    ],
)
def test_boost_tables(device, name, table, column, tolerance):
    data = np.load(TABLES / "boost.npz")[f"{table}_ipp-{table}"]
    got = device.call(getattr(device.ops, name), *data.T[: 3 if name == "betainc" else 2].copy())
    np.testing.assert_allclose(got, data[:, column], rtol=tolerance, atol=1e-307)


@pytest.mark.parametrize("size", [1e6, 1e12, 1e30, 1e300])
def test_huge_parameters_tend_to_the_normal(device, size):
    z = np.array([-6, -3, -0.5, 0, 1, 5])
    x, t = size + z * np.sqrt(size), 0.25 + z * np.sqrt(3 / 64 / size)
    rtol = 200 / np.sqrt(size) + 1e-13
    np.testing.assert_allclose(
        device.call(device.ops.gammainc, np.array(size), x), special.ndtr((x - size) / np.sqrt(size)), rtol
    )
    a = 2.0 ** round(np.log2(size))
    np.testing.assert_allclose(
        device.call(device.ops.betainc, np.array(a), np.array(3 * a), t),
        special.ndtr((t - 0.25) / np.sqrt(3 / 64 / a)),
        rtol,
    )
    np.testing.assert_allclose(device.call(device.ops.random_gamma_grad, np.array(size), x), 1, rtol)
    np.testing.assert_allclose(
        device.call(device.ops.betainc, np.array(2.5), np.array(size), (z + 7) / size),
        special.gammainc(2.5, z + 7),
        rtol,
    )


def test_every_binade_gives_a_probability(device, random):
    a, b, x = 10 ** random.uniform(-300, 300, (3, 3000)) ** 1
    t = np.where(random.random(3000) < 0.5, random.random(3000), 10 ** random.uniform(-320, 0, 3000))
    lower, upper = device.call(device.ops.gammainc, a, x), device.call(device.ops.gammaincc, a, x)
    np.testing.assert_allclose(lower + upper, 1, 1e-13)
    for p in lower, upper, device.call(device.ops.betainc, a, b, t):
        assert ((p >= 0) & (p <= 1)).all()


@pytest.mark.parametrize(
    ("alpha", "x", "expected"),
    [
        ([0.001, 0.001, 0.5], [1e-300, 0.81, 0.79], [6.901999559664034e-295, 556.1826909516449, 1.6825808113482377]),
        ([1, 2.5, 10000], [1, 2, 10000], [1.1735630272247268, 0.9534627029186165, 1.000016666833324]),
        ([10000, 100, 0.001], [5000, 1e-05, 30], [0.6931585511940409, 1.6123088915034048e-06, 972.6052615379465]),
        ([1, 0, -1, 1, np.nan], [0, 0, 1, -1, 1], [0, 0, np.nan, np.nan, np.nan]),
    ],
)
def test_known_gradients_of_a_draw(device, alpha, x, expected):
    np.testing.assert_allclose(
        device.call(device.ops.random_gamma_grad, np.array(alpha, float), np.array(x, float)), expected, 1e-11
    )


def test_edges(device):
    a, x = np.array([0, 0, 0.5, 1, 2, 2.0]), np.array([1, 0, 0, 0, 0, np.inf])
    value, (in_a, in_x) = device.call(device.ops.gammainc.value_and_vjp, np.ones(6), a, x)
    np.testing.assert_array_equal(value, [1, np.nan, 0, 0, 0, 1])
    np.testing.assert_allclose(in_a, [-special.exp1(1), np.nan, 0, 0, 0, 0], 1e-14)
    np.testing.assert_array_equal(in_x, [0, np.nan, np.inf, 1, 0, 0])
    found = device.call(
        device.ops.betainc.vjp, np.ones(3), np.array([1, 2, 3.0]), np.array([3, 1, 3.0]), np.array([0, 1, 1.0])
    )
    np.testing.assert_array_equal(found, [[0] * 3, [0] * 3, [3, 2, 0]])


@pytest.mark.parametrize("tiny", [1e-100, 1e-30, 1e-8, 5e-3])
def test_beta_gradients_for_a_tiny_shape(device, tiny):
    points = [(1, tiny, 0.9), (1.5, tiny, 0.9), (tiny, 40, 1e-3), (tiny, 3 * tiny, 0.3), (2, tiny, 0.2)]
    with mp.workdps(170):
        expected = [
            slopes(lambda *at, upper=x > (a + 1) / (a + b + 2): beta_tail(*at, upper), list(map(mpf, (a, b, x))))
            for a, b, x in points
        ]
    got = device.call(device.ops.betainc.vjp, np.ones(len(points)), *np.array(points).T.copy())
    assert_within(np.array(got), np.array(expected, float).T, GRADIENT)


def test_beta_with_shapes_whose_sum_overflows(device):
    got = device.call(device.ops.betainc, np.array(1.5e308), np.array(1.5e308), np.array([0.4, 0.5, 0.6]))
    np.testing.assert_allclose(got, [0, 0.5, 1], 1e-12)


def test_a_draws_gradient_has_gradients_too(random):
    alpha = 10 ** random.uniform(-1, 2, 60)
    tvmop.check_grad(ops.random_gamma_grad, alpha, random.gamma(alpha) + 0.01)
