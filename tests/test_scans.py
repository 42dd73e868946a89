"""A reduction whose extent grows with an outer index takes one pass, and so does its gradient."""

import numpy as np
import pytest
from tvm import te

import tvmop
from tests.checks import assert_close
from tvmop import ops


def running(reducer, bounds, term=lambda x, i, k: x[k]):
    def definition(x):
        def element(i):
            k = te.reduce_axis(bounds(i, x.shape[0]))
            return reducer(term(x, i, k), axis=k)

        return te.compute(x.shape, element)

    return definition


def before(totals, start):
    return np.concatenate([np.full_like(totals[..., :1], start), totals[..., :-1]], -1)


def backwards(accumulate, x):
    return accumulate(x[..., ::-1], -1)[..., ::-1]


CASES = {
    "prefix": (running(te.sum, lambda i, n: (0, i + 1)), lambda x: np.cumsum(x, -1)),
    "exclusive": (running(te.sum, lambda i, n: (0, i)), lambda x: before(np.cumsum(x, -1), 0)),
    "suffix": (running(te.sum, lambda i, n: (i, n)), lambda x: backwards(np.cumsum, x)),
    "counted down": (running(te.sum, lambda i, n: (0, i + 1), lambda x, i, k: x[i - k]), lambda x: np.cumsum(x, -1)),
    "masked": (
        running(te.sum, lambda i, n: (0, n), lambda x, i, k: np.where(k >= i, x[k] ** 2, 0)),
        lambda x: backwards(np.cumsum, x**2),
    ),
    "maximum": (running(te.max, lambda i, n: (0, i + 1)), lambda x: np.maximum.accumulate(x, -1)),
    "minimum of a suffix": (running(te.min, lambda i, n: (i, n)), lambda x: backwards(np.minimum.accumulate, x)),
    "numpy": (lambda x: np.cumsum(np.sin(x)) + x.cumsum(axis=0), lambda x: np.cumsum(np.sin(x) + x, -1)),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, random):
    definition, reference = CASES[name]
    op = tvmop.defop(signature="(n)->(n)", dtype="float64", name="scanned")(definition)
    for shape in (0,), (1,), (11, 7), (2_000_000,):  # the last would take hours as a triangle
        x = random.normal(size=shape)
        np.testing.assert_allclose(op(x), reference(x), rtol=1e-9, atol=1e-9)
        grad, direction, step = random.normal(size=shape), random.normal(size=shape), 1e-9
        change = (op(x + step * direction) - op(x - step * direction)) / (2 * step)
        np.testing.assert_allclose((op.vjp(grad, x)[0] * direction).sum(), (grad * change).sum(), rtol=1e-3, atol=1e-6)


def test_ties_for_a_running_maximum_share_its_gradient():
    op = tvmop.defop(signature="(n)->(n)", name="peaks")(CASES["maximum"][0])
    x, grad = np.array([1.0, 3, 2, 3, 3, 5, np.nan, 9]), np.array([1.0, 2, 4, 8, 3, 7, 10, 20])
    assert_close(op(x), np.maximum.accumulate(x))
    assert_close(op.vjp(grad, x)[0], np.array([1.0, 11, 0, 5, 1, 7, 30, 0]))


def test_second_derivatives(random):
    op = tvmop.defop(signature="(m,n)->(m,n)", name="squares")(lambda x: np.cumsum(x * x, axis=0) ** 2)
    x, grad, direction = random.normal(size=(3, 4, 5))
    found = op.gradient.vjp((direction,), grad, x)[1]
    step = 1e-6
    expected = (op.vjp(grad, x + step * direction)[0] - op.vjp(grad, x - step * direction)[0]) / (2 * step)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def test_the_error_of_a_running_sum_does_not_grow():
    x = np.full(3_000_000, 0.1, "float32")
    np.testing.assert_allclose(ops.cumsum(x), np.arange(1, len(x) + 1) * float(x[0]), rtol=6e-8)
    assert ops.cumsum(np.array([1e16, 1, 1, -1e16])).tolist()[-1] == 2
