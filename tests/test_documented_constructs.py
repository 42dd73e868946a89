"""What the docs say that an op over tensors can use, in the combinations that users reach for."""

import numpy as np
import pytest
from tvm import te, topi

import tvmop
from tests.checks import assert_close, assert_same_bits
from tests.test_promise import by_element, vector_op
from tvmop import ops

WITH_INDICES = [("float64", "int64")]


def summed(size, term):
    k = te.reduce_axis((0, size))
    return te.sum(term(k), axis=k)


@pytest.mark.parametrize(
    ("outside", "reference"),
    [
        (te.sqrt, np.sqrt),
        (te.exp, np.exp),
        (lambda total: te.if_then_else(total > 1, total, 0.0), lambda total: np.where(total > 1, total, 0)),
        (lambda total: te.max(te.abs(total), 1.0), lambda total: np.maximum(total, 1)),
        (lambda total: -total + te.power(total, 2.0), lambda total: total**2 - total),
    ],
)
def test_a_reduction_inside_a_function(outside, reference):
    op, x = by_element(lambda x, i, n: outside(summed(i + 1, lambda k: x[k] * x[k]))), np.array([0.5, 2, 1])
    assert_close(op(x), reference(np.cumsum(x * x)))
    tvmop.check_grad(op, x)


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8"])
def test_a_routines_index_can_be_clipped(dtype):
    def body(steps, x, i):
        return steps.array((), x.dtype, lambda: x[np.clip(i[()], 0, x.shape[0] - 1)])

    op = vector_op(lambda x, i: tvmop.routine(body, x, i), "(n),()->()", [("float64", dtype)], order=0)
    assert_same_bits(op(np.arange(3.0), np.array([7, 1, 0], dtype)), [2.0, 1, 0])
    with pytest.raises((IndexError, OverflowError), match=r"op: x is empty|cannot hold"):
        op(np.ones(0), np.zeros(1, dtype))


def test_philox_of_an_index():
    op = by_element(lambda x, i, n: x[i] * (tvmop.philox(n, (i, 3))[0] & 255) + tvmop.philox(7, i + 1)[1])
    expected = (tvmop.philox(9, (np.arange(9), 3))[0] & 255) + tvmop.philox(7, np.arange(1, 10))[1].astype(float)
    assert_same_bits(op(np.ones(9)), expected)


def cube(c):
    return tvmop.while_loop(lambda t, s: t < 3, lambda t, s: (t + 1, c * s), (0, 1.0), max_steps=9)[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, c: x**3 * cube(c),
        lambda x, c: cube(x * c),
        lambda x, c: te.compute(x.shape, lambda i: cube(x[i] * c)),
        lambda x, c: tvmop.while_loop(lambda y, t: t < 2, lambda y, t: (y * x * c, t + 1), (x * c, 0), max_steps=9)[0],
    ],
)
def test_a_loop_in_an_op_over_tensors(function):
    op, x, c = vector_op(function, "(n),()->(n)"), np.linspace(1, 2, 38).reshape(2, 19), np.array([0.5, 3])
    assert_close(op(x, c), (x * c[:, None]) ** 3)
    tvmop.check_grad(op, x, c)


def test_a_loop_cannot_reduce_over_its_own_elements():
    op = vector_op(lambda x: tvmop.while_loop(lambda y: ops.sum(y) > 1, lambda y: y / 2, x, max_steps=9))
    with pytest.raises(tvmop.DefinitionError, match="each element runs by itself"):
        op(np.ones(3))


def gathered(x, index):
    return te.compute(index.shape, lambda j: x[index[j]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: te.compute(index.shape, lambda j: np.where(index[j] < 50, x[index[j]], 0.0)),
        lambda x, index: np.where(index < 50, gathered(x, index), 0.0),
        lambda x, index: np.where(index >= 50, 0.0, np.log(np.exp(ops.take(x, index)))),
        lambda x, index: te.compute(
            index.shape, lambda j: np.where(index[j] < 50, summed(2, lambda k: x[index[j]] / 2), 0.0)
        ),
    ],
)
def test_an_index_counts_only_where_its_branch_is_taken(function):
    op, x = vector_op(function, "(n),(k)->(k)", WITH_INDICES), np.array([1.0, 2, 3])
    index = np.array([[2, 10**15, 0], [50, 1, 1]])
    assert_close(op(x, index), [[3, 0, 1], [0, 2, 2]])
    assert_close(op.vjp(np.ones((2, 3)), x, index)[0], [1, 2, 1])
    with pytest.raises(IndexError, match="index 7 "):
        op(x, np.array([99, 7]))


def test_a_label_can_be_ignored():
    def loss(logits, label):
        return np.where(label >= 0, ops.logsumexp(logits) - logits[label], 0.0)

    assert_close(vector_op(loss, "(c),()->()", WITH_INDICES)(np.zeros((2, 4)), [-100, 1]), [0, np.log(4)])


def test_an_index_that_a_result_also_needs_is_checked():
    def both(x, index):
        picked = gathered(x, index)
        return np.where(index < 50, picked, 0.0) + ops.sum(picked)

    with pytest.raises(IndexError):
        vector_op(both, "(n),(k)->(k)", WITH_INDICES)(np.ones(3), [1, 99])


def test_what_topi_assumes_of_sizes_is_checked():
    reshaped = vector_op(lambda x: topi.reshape(x, (3, 4)), "(n)->(3,4)")
    assert_same_bits(reshaped.vjp(np.ones((3, 4)), np.ones(12))[0], np.ones(12))
    joined = vector_op(lambda a, b: topi.concatenate([a, b], 0), "(m,2),(p,3)->(r,s)")
    product = vector_op(lambda a, b: topi.matmul(a, b), "(m,2),(3,q)->(r,s)")
    for call in (
        lambda: reshaped(np.ones(5)),
        lambda: reshaped(np.ones(13)),
        lambda: joined(np.ones((2, 2)), np.ones((2, 3))),
        lambda: product(np.ones((2, 2)), np.ones((3, 3))),
    ):
        with pytest.raises(ValueError, match=r"op.*(must keep the number of elements|must match the other operands)"):
            call()
    with pytest.raises(tvmop.DefinitionError, match="must keep the number of elements"):
        vector_op(lambda x: topi.reshape(x, (3, 4)), "(5)->(3,4)")(np.ones(5))
