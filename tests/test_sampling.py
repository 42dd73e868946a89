"""The generator against its published answers, and gamma draws against their distribution."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

import tvmop
from tests.checks import assert_close, assert_same_bits, sum_to
from tests.devices import EXAMPLES
from tvmop import ops

ONES = 0xFFFFFFFF
# From Random123, by Salmon, Moraes, Dror and Shaw: key, counter, result.
PHILOX = [
    ((0, 0), (0, 0, 0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((ONES, ONES), (ONES,) * 4, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0xA4093822, 0x299F31D0),
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]
ALPHAS = [1e-3, 0.05, 0.5, 1, 1.5, 8, 300, 1e6]


@pytest.mark.parametrize(("key", "counter", "expected"), PHILOX)
def test_philox(device, key, counter, expected):
    assert tvmop.philox(key, counter) == expected
    joined = (np.array([low | high << 32], "uint64") for low, high in (key, counter[:2], counter[2:]))
    assert_same_bits(np.ravel(device.call(device.ops.philox, *joined)), np.uint32(expected))


def test_philox_in_a_formula():
    uniform = tvmop.defop("uniform", dtype="int64")(lambda seed, i: tvmop.philox(seed, (i, 7))[0] / 2**32)
    assert_same_bits(uniform(5, np.arange(9)), tvmop.philox(5, np.arange(9) + (7 << 32))[0] / 2**32)


def gamma_cdf_of_log(alpha, log_x):
    return np.where(
        log_x < -40,
        np.exp(np.minimum(alpha * log_x - special.gammaln(alpha + 1), 0)),
        special.gammainc(alpha, np.exp(log_x)),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("alpha", ALPHAS)
def test_the_distribution(device, alpha, dtype):
    count, shape = 10_000 if device.is_cuda else 300_000, np.array(alpha, dtype)
    x, log_x = (
        device.call(op, shape, size=count, seed=11) for op in (device.ops.random_gamma, device.ops.random_loggamma)
    )
    assert x.dtype == log_x.dtype == dtype
    slope = device.call(device.ops.random_gamma_grad, shape, x).astype(float)
    x, log_x = x.astype(float), log_x.astype(float)
    assert (
        stats.kstest(special.gammainc(alpha, x) if alpha >= 0.5 else gamma_cdf_of_log(alpha, log_x), "uniform").pvalue
        > 1e-3
    )
    assert_close(x.astype(dtype), np.exp(log_x), 2 * max(8, abs(log_x[x > 0]).max()))
    for values, mean, variance in [  # a sample understates the variance of a heavy tail
        (x, alpha, alpha),
        ((x - alpha) ** 2, alpha, 2 * alpha**2 + 6 * alpha),
        (log_x, special.digamma(alpha), special.polygamma(1, alpha)),
        (slope, 1, slope.var()),
    ]:
        assert abs(values.mean() - mean) < 4.5 * np.sqrt(variance / count)


def test_neighbours_are_uncorrelated():
    draws = np.array([ops.random_gamma(1.2, size=200_000, seed=seed) for seed in (0, 1, 2, 1 << 32)])
    table = np.corrcoef([*draws[:, 2:], draws[0, 1:-1], draws[0, :-2]])
    assert abs(table - np.eye(6)).max() < 4.5 / np.sqrt(200_000)


def test_a_draw_depends_only_on_its_seed_index_and_parameters(device, random):
    alpha, scale = random.uniform(0.1, 5, (40, 3, 33)), random.uniform(1, 2, 33)
    whole = device.call(device.ops.random_gamma, alpha, scale, seed=3)
    assert_close(whole, ops.random_gamma(alpha, scale, seed=3), 100)
    flat = np.broadcast_to(scale, alpha.shape).ravel()
    assert_same_bits(
        device.call(device.ops.random_gamma, alpha.ravel()[77:], flat[77:], seed=3, offset=77), whole.ravel()[77:]
    )
    assert_same_bits(device.call(device.ops.random_gamma, np.asfortranarray(alpha), scale, seed=3), whole)
    column = alpha[:, :1, :1].copy()
    spread = device.call(device.ops.random_gamma, np.broadcast_to(column, alpha.shape).copy(), seed=3)
    assert_same_bits(device.call(device.ops.random_gamma, column, size=(3, 33), seed=3), spread)


def test_threads_change_nothing():
    before, results = tvmop.get_num_threads(), []
    for count in 1, 3:
        tvmop.set_num_threads(count)
        results.append(ops.random_gamma([0.5, 2, 9], size=(100_000, 3), seed=1))
    tvmop.set_num_threads(before)
    assert_same_bits(*results)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_edges(device, dtype):
    alpha, scale = np.array([[1, 0, 0, -1, np.nan, 1, 1, np.inf], [0, 0, 2, 1, 1, -1, np.nan, 1]], dtype)
    expected = np.array([0, 0, 0, *[np.nan] * 4, np.inf], dtype)
    assert_same_bits(device.call(device.ops.random_gamma, alpha, scale, seed=1), expected)
    assert_same_bits(
        device.call(device.ops.random_loggamma, alpha, scale, seed=1), np.where(expected == 0, -np.inf, expected)
    )


@pytest.mark.parametrize("name", ["random_gamma", "random_loggamma"])
def test_gradients_follow_the_quantile(device, name, random):
    op, to_result = getattr(device.ops, name), np.log if name == "random_loggamma" else np.positive
    alpha, scale, grad = random.uniform(0.3, 30, 7), random.uniform(0.5, 2, (50, 1)), random.normal(size=(3, 50, 7))
    options = {"size": grad.shape, "seed": 5}
    x = device.call(device.ops.random_gamma, alpha, **options)
    quantile = special.gammainc(alpha, x)

    def at(alpha, scale):
        return grad * to_result(scale * special.gammaincinv(alpha, quantile))

    expected = [(at(alpha + a, scale + s) - at(alpha - a, scale - s)) / 2e-5 for a, s in 1e-5 * np.eye(2)]
    output = device.put(device.call(op, alpha, scale, **options))
    kept = device.get(output).copy()
    totals = device.put((np.ones(alpha.shape), np.ones(scale.shape)))
    device.call(op.vjp, grad, alpha, scale, **options, out=totals, accumulate=True)
    for found in (
        device.call(op.vjp, grad, alpha, scale, **options),
        device.call(op.value_and_vjp, grad, alpha, scale, **options)[1],
        device.call(op.vjp, grad, alpha, scale, size=grad.shape, seed=random, output=output),
        [total - 1 for total in device.get(totals)],
    ):
        for gradient, terms in zip(found, expected, strict=True):
            assert_close(gradient, sum_to(terms, gradient.shape), 1e7, scale=1)
    assert_same_bits(device.get(output), kept)
    tangent = device.call(op.jvp, (alpha, scale), (np.ones(7), None), **options)[1]
    assert_close(grad * tangent, expected[0], 1e7, scale=1)


def test_the_gradient_in_log_space_survives_underflow():
    alpha = np.full(100_000, 1e-3)
    log_x, (slope, _) = ops.random_loggamma.value_and_vjp(np.ones(alpha.size), alpha, seed=2)
    assert 0.4 < (ops.random_gamma(alpha, seed=2) == 0).mean() < 0.6 and np.isfinite([log_x, slope]).all()
    assert slope.mean() == pytest.approx(special.polygamma(1, 1e-3), 0.02)


def test_a_scale_of_zero_has_the_draw_as_its_gradient():
    zeros = ops.random_gamma(2.0, np.zeros(5), seed=4)
    assert_same_bits(
        ops.random_gamma.vjp(np.ones(5), 2.0, zeros, seed=4, output=zeros)[1], ops.random_gamma(2.0, size=5, seed=4)
    )


def test_a_gradient_too_large_to_sum_in_one_piece(random):
    alpha, grad = random.uniform(1, 2, 300_000), np.ones((20, 300_000))
    x = ops.random_gamma(alpha, size=grad.shape, seed=9)
    assert_close(
        ops.random_gamma.vjp(grad, alpha, size=grad.shape, seed=9)[0], ops.random_gamma_grad(alpha, x).sum(0), 10
    )


def test_generators_specs_and_pickles():
    first, second = np.random.default_rng(1), np.random.default_rng(1)
    draws = [ops.random_gamma(2, size=4, seed=generator) for generator in (first, first, second)]
    assert (draws[0] != draws[1]).all() and (draws[0] == draws[2]).all()
    assert ops.random_gamma.infer(tvmop.Spec(3, "float32"), size=(2, 1)) == tvmop.Spec((2, 3), "float32")
    assert pickle.loads(pickle.dumps(ops.random_gamma)) is ops.random_gamma
    assert ops.lookup("random_gamma", "float32", 1)(np.ones(2, "float32"), seed=1).dtype == np.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.random_gamma(1.0), TypeError, "seed must be an integer, or a numpy.random.Generator"),
        (lambda: ops.random_gamma(1.0, seed=-1), ValueError, "seed must be from 0"),
        (lambda: ops.random_gamma(1.0, size=2.5, seed=1), TypeError, "size must be an integer"),
        (lambda: ops.random_gamma(np.ones(3), size=2, seed=1), ValueError, "the shapes .* do not broadcast"),
        (lambda: ops.random_gamma.vjp(1.0, 1.0, seed=np.random.default_rng()), ValueError, ".*output="),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=f"random_gamma: {message}"):
        call()


def test_the_example_finds_the_posterior(tmp_path):
    printed = subprocess.check_output(
        [sys.executable, EXAMPLES / "gamma_posterior.py", tmp_path / "plot.png"], text=True
    )
    fitted, exact = (np.array(pair, float) for pair in re.findall(r"shape (\S+), rate (\S+)", printed))
    np.testing.assert_allclose(fitted, exact, rtol=0.05)
    assert (tmp_path / "plot.png").stat().st_size
