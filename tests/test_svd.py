"""Singular values and vectors, on matrices that are hard for LAPACK and for Jacobi."""

import numpy as np
import pytest
from mpmath import mp
from scipy.linalg import hadamard

import tvmop
from tests.checks import assert_close, assert_same_bits
from tvmop import ops

SHAPES = [(2, 2), (3, 3), (7, 4), (3, 8), (13, 13), (20, 33)]


def hard_matrices(shape, random):
    (m, n), k = shape, min(shape)
    u, v = (np.linalg.qr(random.normal(size=(side, k)))[0] for side in shape)
    spectra = np.ones(k), np.arange(k) // 2, 10.0 ** -np.arange(k), np.arange(k) == 0, 1 + 1e-7 * np.arange(k)
    plain = random.normal(size=shape)
    return np.stack([
        plain, np.zeros(shape), np.ones(shape), np.eye(m, n), np.eye(m, n, 1), np.triu(np.ones(shape)),
        plain * np.logspace(-12, 0, n), plain * np.logspace(0, -12, m)[:, None], plain * (np.arange(n) % 2),
        *((u * spectrum) @ v.T for spectrum in spectra),
    ])  # fmt: skip


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES)
def test_hard_matrices_at_every_scale(device, shape, dtype, random):
    x = np.stack([hard_matrices(shape, random) * scale for scale in (1e-30, 1, 1e30)]).astype(dtype)
    eps, expected = np.finfo(dtype).eps, np.linalg.svd(x.astype(float)).S  # np.linalg.svdvals is less accurate
    allowed = 20 * eps * expected[..., :1]
    u, s, vh = (part.astype(float) for part in device.call(device.ops.svd, x))
    for values in s, device.call(device.ops.svdvals, x):
        assert (abs(values - expected) <= allowed).all() and (np.diff(values) <= 0).all()
    assert (abs((u * s[..., None, :]) @ vh - x) <= allowed[..., None]).all()
    for gram in u.mT @ u, vh @ vh.mT:
        assert abs(gram - np.eye(min(shape))).max() <= 20 * eps

    grad = random.normal(size=s.shape).astype(dtype)
    dx = device.call(device.ops.svdvals.vjp, grad, x)[0].astype(float)
    assert (abs((dx * x).sum((-2, -1)) - (grad * expected).sum(-1)) <= allowed[..., 0] * abs(grad).sum(-1)).all()
    np.testing.assert_allclose(np.linalg.norm(dx, axis=(-2, -1)), np.linalg.norm(grad, axis=-1), rtol=20 * eps)


def assert_within_20_eps(device, x, expected):
    for values in device.call(device.ops.svdvals, x), device.call(device.ops.svd, x)[1]:
        assert (abs(values - expected) <= 20 * np.finfo(x.dtype).eps * expected[..., :1]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sparse_and_badly_scaled_matrices(device, dtype, random):
    """Sorting the columns within a sweep hides some pairs from it."""
    x = random.normal(size=(40, 3, 3)) * 10 ** random.uniform(-30, 30, (40, 3, 3))
    x[0] = [[0, 1, 3], [0, 0, 0], [2, 0, 0]]
    x = x.astype(dtype)
    with mp.workdps(30):
        expected = np.array([list(mp.svd_r(mp.matrix(matrix), compute_uv=False)) for matrix in x.tolist()], float)
    assert_within_20_eps(device, x, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(8, 2000, 4), (8, 13, 900), (1, 256, 256), (1, 20000, 3)])
def test_long_runs_of_equal_entries(device, shape, dtype, random):
    if device.is_cuda and shape[0] == 1:
        pytest.skip("these are for LAPACK")
    count, m, n = shape
    entry, expected = random.uniform(0.5, 1, count).astype(dtype), np.zeros((count, min(m, n)))
    expected[:, 0] = entry.astype(float) * np.sqrt(m * n)
    assert_within_20_eps(device, np.ones(shape, dtype) * entry[:, None, None], expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("small", [0, 4])
def test_crowded_values_in_lapack(dtype, small, random):
    """Hadamard's matrices are exactly orthogonal, and these values have few enough bits that x is exact."""
    side = hadamard(32) / 4
    for _ in range(150):
        values = 1 + random.integers(0, 256, 32) / 2**15
        values[:small] = 2.0**-6
        x = ((side * values) @ side[random.permutation(32)]).astype(dtype)
        assert abs(ops.svdvals(x) - 2 * np.sort(values)[::-1]).max() <= 20 * np.finfo(dtype).eps * 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_ends_of_the_range(device, dtype):
    info, x = np.finfo(dtype), np.array([[3, 0], [4, 5]], dtype)
    for scale in info.max / 8, info.tiny:
        assert_close(device.call(device.ops.svdvals, x * scale), np.sqrt([45, 5]) * scale)


@pytest.mark.parametrize("shape", [(3, 3), (14, 13), (70, 70)])
def test_a_matrix_that_is_not_finite_spoils_only_itself(device, shape, random):
    x = random.normal(size=(9, *shape))
    clean = device.call(device.ops.svdvals, x)
    x[1, 0, 0], x[4, -1, 1] = np.nan, -np.inf
    spoiled = np.isin(np.arange(9), [1, 4])
    s = device.call(device.ops.svdvals, x)
    assert_same_bits(s[~spoiled], clean[~spoiled])
    for result in s, *device.call(device.ops.svdvals.vjp, clean, x):
        assert np.isnan(result[spoiled]).all() and np.isfinite(result[~spoiled]).all()


@pytest.mark.parametrize(("shape", "k"), [((0, 3, 2), 2), ((2, 0, 3), 0), ((3, 0), 0)])
def test_empty(device, shape, k):
    x = np.zeros(shape)
    s = device.call(device.ops.svdvals, x)
    assert s.shape == (*shape[:-2], k) and device.call(device.ops.svdvals.vjp, s, x)[0].shape == shape


@pytest.mark.parametrize(
    ("x", "grad", "expected"),
    [
        ([[0, 2], [2, 0]], [1, 1], [[0, 1], [1, 0]]),
        (
            [[1, 2], [1, 3], [4, 6]],
            [1, 2],
            [
                [-0.23148267824517588, 0.4577890459353207],
                [-1.299557785058956, 1.220721122309871],
                [1.2102195006468566, 0.30529203099218205],
            ],
        ),
    ],
)
def test_known_gradients(device, x, grad, expected):
    (dx,) = device.call(device.ops.svdvals.vjp, np.array(grad, float), np.array(x, float))
    np.testing.assert_allclose(dx, expected, rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_large_matrices(dtype, random):
    x = random.normal(size=(2, 90, 130)).astype(dtype)
    u, expected, vh = np.linalg.svd(x.astype(float), full_matrices=False)
    s, (dx,) = ops.svdvals.value_and_vjp(np.ones((2, 90), dtype), x)
    for values in s, ops.svdvals(x), ops.svdvals(x.mT):
        assert_close(values, expected, scale=expected.max())
    assert_close(dx, u @ vh, 4, scale=1)


def test_it_composes(random):
    nuclear = tvmop.defop("nuclear", signature="(b,m,n)->()")(lambda x: ops.sum(ops.svdvals(2 * x)))
    x = random.normal(size=(2, 19, 4, 3))
    assert_close(nuclear(x), 2 * np.linalg.svdvals(x).sum((1, 2)))
    tvmop.check_grad(nuclear, x)


def test_limits(device):
    with pytest.raises(ValueError, match=r"svdvals: x has shape \(3,\), but needs the 2 axes"):
        device.call(device.ops.svdvals, np.ones(3))
    if device.is_cuda:
        with pytest.raises(ValueError, match=r"svdvals: on a GPU .* Move it to the CPU"):
            device.call(device.ops.svdvals, np.ones((300, 300)))
