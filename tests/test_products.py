"""Products and their derivatives keep their range, against exact fractions."""

import math
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from scipy import special
from tvm import te, topi

import tvmop
from tvmop import ops

NAN, INF = np.nan, np.inf
DTYPES = ["float32", "float64"]


def exact(row, dtype, without=()):
    terms = [float(term) for i, term in enumerate(row) if i not in without]
    special = [term for term in terms if term == 0 or not math.isfinite(term)]
    product = reduce(Fraction.__mul__, (Fraction(term) for term in terms if term and math.isfinite(term)), Fraction(1))
    if special or abs(product) > float(np.finfo(dtype).max):
        return math.prod(special or [INF]) * (1 if product > 0 else -1)
    return float(product)


def assert_near(got, expected, eps=20):
    info = np.finfo(got.dtype)
    np.testing.assert_allclose(got, expected, rtol=eps * info.eps, atol=float(info.smallest_subnormal))


def wild_rows(dtype, random, count=60, length=5):
    """Terms from every binade, with some zeros, infinities and NaN."""
    info, shape = np.finfo(dtype), (count, length)
    x = random.choice([-1, 1], shape) * 2 ** random.uniform(info.minexp - 10, info.maxexp - 1, shape)
    return np.where(random.random(shape) < 0.12, random.choice([0, 0, INF, -INF, NAN], shape), x).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1])
def test_values_and_two_derivatives(device, dtype, axis, random):
    rows = wild_rows(dtype, random)
    op, ones, places = device.ops.prod, np.ones(len(rows), dtype), range(rows.shape[1])

    def laid_out(array):
        return np.ascontiguousarray(array if axis else array.T)

    value, (gradient,) = device.call(op.value_and_vjp, ones, laid_out(rows), axis=axis)
    assert_near(value, [exact(row, dtype) for row in rows])
    assert_near(gradient, laid_out(np.array([[exact(row, dtype, [i]) for i in places] for row in rows])))
    for k in places:
        direction = laid_out(np.tile(np.eye(len(places), dtype=dtype)[k], (len(rows), 1)))
        second = device.call(op.gradient.vjp, (direction,), ones, laid_out(rows), axis=axis)[1]
        expected = [[0 if i == k else exact(row, dtype, [i, k]) for i in places] for row in rows]
        assert_near(second, laid_out(np.array(expected)))


def test_a_tiny_term_does_not_drown_the_second_derivative(device):
    x, ones = np.array([1e-300, 1e-200, 3]), np.ones(3)
    assert_near(device.call(device.ops.prod.gradient.vjp, (ones,), np.array(1.0), x)[1], [3, 3, 1e-200])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [4, 128, 300_000])
def test_any_order_of_large_and_small_terms(device, dtype, length):
    large = 2.0 ** (np.finfo(dtype).maxexp - 10)
    for row in np.tile([large, 1 / large], length // 2), np.repeat([1 / large, large], length // 2):
        x = np.stack([np.append(row, 3), np.append(row, -0.0), np.append(np.ones(length), 5)]).astype(dtype)
        for got in device.call(device.ops.prod, x, axis=1), device.call(device.ops.prod, x.T.copy(), axis=0):
            np.testing.assert_array_equal(got, [3, 0, 5])
            assert np.signbit(got[1])
        (gradient,) = device.call(device.ops.prod.vjp, np.ones(3, dtype), x, axis=1)
        np.testing.assert_array_equal(gradient[0], 3 / x[0])
        np.testing.assert_array_equal(gradient[1], np.append(np.zeros(length), 1))


def test_a_partial_product_that_is_subnormal_loses_no_digits(device):
    x = np.float32([1.2345678e-22, 1.2345678e-22, 1e30, 1e14])
    assert_near(device.call(device.ops.prod, x), exact(x, "float32"), 2)


def test_a_users_pairwise_product(random):
    multiply = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype))

    @tvmop.defop(signature="(n),(m)->(n)", dtype="float64")
    def polynomial(x, roots):
        k = te.reduce_axis((0, roots.shape[0]))
        return te.compute(x.shape, lambda i: multiply(x[i] - roots[k], axis=k))

    x, roots = np.array([0, 1e-300, 1e-299]), np.repeat([1e200, -1e-200], 20)
    assert_near(polynomial(x, roots), [exact(at - roots, "float64") for at in x])
    slopes = [-exact(-roots, "float64", [i]) for i in range(len(roots))]
    assert_near(polynomial.vjp(np.array([1.0, 0, 0]), x, roots)[1], slopes)
    tvmop.check_grad(polynomial, random.normal(size=(2, 5)), random.normal(size=4))


def test_third_derivatives_at_zeros():
    op = tvmop.defop("product", signature="(n)->()", dtype="float64", order=3)(lambda x: topi.prod(x, 0))
    x, unit = np.array([[0, 0, 0, 5], [0, 2, 3, 5], [7, 2, 3, 5.0]]), np.eye(4)[:, None].repeat(3, 1)
    third = op.gradient.gradient.vjp((None, unit[1]), unit[0], np.ones(3), x)[2]
    assert_near(third, [[0, 0, 5, 0], [0, 0, 5, 3], [0, 0, 5, 3]])


def test_a_product_of_terms_that_read_many_tensors():
    def product(x, softmax=ops.softmax):
        return sum(softmax(x * scale) for scale in range(70)).prod()

    op, x = tvmop.defop("op", signature="(n)->()", dtype="float64")(lambda x: product(x)), np.array([0.1, 0.2, 0.15])
    assert op(x) == pytest.approx(product(x, special.softmax))
    tvmop.check_grad(op, x)
