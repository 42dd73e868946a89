"""Reductions that `te` can state and NumPy cannot: by any function of several values, and over ranges from data."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import logsumexp
from tvm import te, tirx, topi

import tvmop


def _join_moments(a, b):
    count, gap = a[0] + b[0], b[1] - a[1]
    return count, a[1] + gap * b[0] / count, a[2] + b[2] + gap * gap * a[0] * b[0] / count


@tvmop.defop(signature="(n,m)", dtype="float64")
def welford(x):
    moments = te.comm_reducer(_join_moments, lambda *types: tuple(tirx.const(0, own) for own in types))
    k, one, zero = te.reduce_axis((0, x.shape[1])), tirx.const(1, "float64"), tirx.const(0, "float64")
    count, mean, squares = te.compute(x.shape[:1], lambda i: moments((one, x[i, k], zero), axis=k))
    return mean, squares / count


@tvmop.defop(signature="(n,m)", dtype="float64")
def log_total(x):
    join = te.comm_reducer(lambda a, b: te.logaddexp(a, b), lambda own: tirx.const(-np.inf, own))
    i, j = (te.reduce_axis((0, size)) for size in x.shape)
    return te.compute((), lambda: join(x[i, j], axis=[i, j], where=x[i, j] > -1))


@tvmop.defop(signature="(n,m)", dtype="float64")
def positions(x):
    return topi.argmax(x, 1), topi.argmin(x, 0, keepdims=True)


def over_rows(reducer, offsets, term, *columns):
    def element(i, *rest):
        k = te.reduce_axis((offsets[i], offsets[i + 1]))
        return reducer(term(k, *rest), axis=k)

    return te.compute((offsets.shape[0] - 1, *columns), element if columns else lambda i: element(i))


@tvmop.defop(signature="(z),(z),(r),(n,c)", dtype=[("float64", "int32", "int32", "float64")])
def csr_product(data, columns, offsets, x):
    return over_rows(te.sum, offsets, lambda k, c: data[k] * x[columns[k], c], x.shape[1])


@tvmop.defop(signature="(z),(r)", dtype=[("float64", "int64")])
def segment_max(data, offsets):
    return over_rows(te.max, offsets, lambda k: data[k])


@tvmop.defop(signature="(n,m),(n),(n)", dtype=[("float64", "int64", "int64")])
def ragged_sum(x, starts, lengths):
    def element(i):
        k = te.reduce_axis((0, lengths[i]))
        return te.sum(x[i, starts[i] + k] * (k + 1), axis=k)

    return te.compute(x.shape[:1], element)


@pytest.fixture
def library(device):
    return device.build("reducers", [welford, log_total, positions, csr_product, segment_max, ragged_sum])


def test_reducers_of_several_values(device, library, random):
    x = random.normal(size=(2, 11, 37))
    np.testing.assert_allclose(device.call(library.welford, x), (x.mean(-1), x.var(-1)))
    np.testing.assert_allclose(device.call(library.log_total, x), logsumexp(x, (1, 2), x > -1))
    largest, smallest = device.call(library.positions, x)
    np.testing.assert_array_equal(largest, x.argmax(-1))
    np.testing.assert_array_equal(smallest, x.argmin(-2, keepdims=True))
    (slopes,) = device.call(library.welford.vjp, (np.ones((2, 11)), np.ones((2, 11))), x)
    np.testing.assert_allclose(slopes, (1 + 2 * (x - x.mean(-1, keepdims=True))) / 37)


def test_a_reducer_has_derivatives_of_any_order(random):
    x = random.normal(size=(3, 5))
    tvmop.check_grad(welford, x)
    tvmop.check_grad(log_total, x)
    tvmop.check_grad(log_total.gradient, np.array(2.0), x)
    assert log_total(np.ones((0, 3))) == -np.inf


@pytest.mark.parametrize("shape", [(40, 30), (1, 5), (0, 3)])
def test_a_csr_product(device, library, shape, random):
    dense = np.where(random.random(shape) < 0.06, random.normal(size=shape), 0)
    matrix, x, grad = (
        scipy.sparse.csr_array(dense),
        random.normal(size=(shape[1], 9)),
        random.normal(size=(shape[0], 9)),
    )
    args = matrix.data, matrix.indices.astype("int32"), matrix.indptr.astype("int32"), x
    np.testing.assert_allclose(device.call(library.csr_product, *args), dense @ x)
    d_data, _, _, d_x = device.call(library.csr_product.vjp, grad, *args)
    np.testing.assert_allclose(d_data, (grad @ x.T)[dense != 0])
    np.testing.assert_allclose(d_x, dense.T @ grad)


def test_adjacent_ranges_cost_no_more_than_their_terms():
    offsets = np.arange(0, 1_000_001, 2)  # under a mask, that would be 5e11 terms
    value, (gradient, _) = segment_max.value_and_vjp(np.ones(500_000), np.arange(1e6), offsets)
    np.testing.assert_array_equal(value, offsets[1:] - 1)
    np.testing.assert_array_equal(gradient, np.arange(1e6) % 2)


def test_each_segment_has_its_own_maximum(device, library):
    data, offsets = np.array([9.0, 1, 5, 5, 5, 2, 7]), np.array([1, 3, 3, 6])
    assert device.call(library.segment_max, data, offsets).tolist() == [5, -np.inf, 5]
    assert device.call(library.segment_max.vjp, np.array([1.0, 2, 4]), data, offsets)[0].tolist() == [
        0,
        0,
        1,
        2,
        2,
        0,
        0,
    ]


def test_ragged_rows(device, library, random):
    x, starts, lengths = random.normal(size=(4, 6)), np.array([0, 2, 9, 1]), np.array([6, 3, 0, -2])
    expected = [x[0] @ np.arange(1, 7), x[1, 2:5] @ [1, 2, 3], 0, 0]
    np.testing.assert_allclose(device.call(library.ragged_sum, x, starts, lengths), expected)
    tvmop.check_grad(ragged_sum, x, starts, lengths)


def test_ranges_are_checked():
    with pytest.raises(IndexError, match=r"index 6 .* axis 1 of x, whose size is 6"):
        ragged_sum(np.ones((1, 6)), [2], [5])
    with pytest.raises(IndexError, match=r"index -1 .* axis 0 of data"):
        segment_max(np.ones(4), [-1, 2])
    with pytest.raises(ValueError, match="offsets must not decrease"):
        segment_max(np.ones(4), [0, 3, 2, 4])
    with pytest.raises(IndexError, match="axis 0 of x"):
        csr_product(np.ones(2), np.int32([0, 3]), np.int32([0, 2]), np.ones((3, 1)))
