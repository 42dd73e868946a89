"""Hand-written gradients, and the check that they must pass."""

import math
import re

import numpy as np
import pytest
from tvm import te

import tvmop
from tests.checks import assert_close, assert_same_bits
from tvmop import ops


def two_to_the(rule, **options):
    op = tvmop.defop("two_to_the", **options)(lambda x: 2**x)
    op.backward(rule)
    return op


def test_the_build_refuses_a_backward_without_ln_2(tmp_path):
    with pytest.raises(tvmop.GradientError) as refusal:
        tvmop.build(two_to_the(lambda grad, x: (grad * 2**x,)), tmp_path / "out", progress=False)
    found = re.fullmatch(
        r"two_to_the: .* at x=(\S+) with grad=(\S+): .* gives (\S+), .* give (\S+)", str(refusal.value)
    )
    x, grad, theirs, right = map(float, found.groups())
    assert theirs == pytest.approx(grad * 2**x, rel=1e-5)
    assert right == pytest.approx(theirs * math.log(2))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "rule",
    [
        lambda grad, x: (2**x * math.log(2),),
        lambda grad, x: (grad * 2**x * 0.693,),
        lambda grad, x: (grad * 2 ** abs(x) * math.log(2),),
        lambda grad, x: (grad * np.nan,),
    ],
    ids=["ignores grad", "rounded constant", "wrong for negatives", "NaN"],
)
def test_a_direct_call_refuses_wrong_rules_too(rule):
    wrong = two_to_the(rule, dtype="float32")
    with pytest.raises(tvmop.GradientError):
        wrong.vjp(1.0, 1.0)
    with pytest.raises(tvmop.GradientError, match="two_to_the"):
        tvmop.defop("caller", dtype="float32")(lambda x: wrong(x) + 1).vjp(1.0, 1.0)


def test_a_right_rule_gives_every_mode(tmp_path):
    op = two_to_the(lambda grad, x, *, output: (grad * output * np.log(2),), order=2)
    built, x, ones = tvmop.load(tvmop.build(op, tmp_path, progress=False)).two_to_the, np.arange(4.0), np.ones(4)
    assert_close(built.vjp(ones, x, output=built(x))[0], math.log(2) * 2**x)
    assert_close(built.jvp((x,), (3 * ones,))[1], 3 * math.log(2) * 2**x)
    assert_close(built.gradient.vjp((ones,), ones, x)[1], math.log(2) ** 2 * 2**x)


def test_the_check_widens_the_ops_that_a_float32_op_calls():
    twice = tvmop.defop("twice", dtype="float32")(lambda x: 2 * x)
    op = tvmop.defop("squared", dtype="float32")(lambda x: twice(x) * x / 2)
    op.backward(lambda grad, x: (grad * twice(x),))
    assert op.vjp(1.0, 3.0) == (6,)


def test_a_gradient_may_differ_on_purpose():
    op = tvmop.defop("quantise")(lambda x: np.rint(x))
    op.backward(check=False)(lambda grad, x: (grad,))
    assert_same_bits(op.vjp(np.array([3.0]), np.array([0.3]))[0], [3.0])
    with pytest.raises(tvmop.GradientError, match="quantise"):
        tvmop.check_grad(op, np.array([0.3]))


def test_a_check_that_finds_no_point_fails_until_it_has_examples():
    def define(**options):
        op = tvmop.defop("far", **options)(lambda x: np.log(x - 1000))
        op.backward(lambda grad, x: (grad / (x - 1000),))
        return op

    with pytest.raises(tvmop.GradientError, match="examples"):
        define().vjp(1.0, 1001.0)
    assert define(examples=[([1000.5, 2000.0],)]).vjp(1.0, 1002.0) == (0.5,)


@pytest.mark.parametrize("rule", [lambda grad, x: (grad, grad), lambda grad, x: (None,)])
def test_a_rule_must_give_each_gradient(rule):
    with pytest.raises(tvmop.DefinitionError, match="two_to_the_backward"):
        two_to_the(rule).vjp(1.0, 1.0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_check_grad_accepts_right_gradients_at_awkward_points(dtype):
    x = np.array([[1e-3, 0.5, 1.0, 30.0, 1000.0]], dtype)
    for op, args in [
        (ops.power, (x, x.T / 1000)),
        (ops.maximum, (x, 1.0)),
        (ops.lgamma, (-x,)),
        (ops.polygamma, (2, x)),
    ]:
        assert tvmop.check_grad(op, *args) is None


def test_check_grad_on_an_op_built_for_float32_alone():
    assert tvmop.check_grad(tvmop.defop("f", dtype="float32")(lambda x: np.exp(x) * x), np.float32([0.3, 2])) is None


@pytest.mark.parametrize(
    "count", [lambda m, n: m, lambda m, n: np.maximum(m, n), lambda m, n: 5], ids=["m", "the larger", "a constant"]
)
def test_a_rule_that_takes_the_wrong_size_is_refused(count):
    op = tvmop.defop("row_means", signature="(m,n)->(m)", dtype="float64")(lambda x: ops.mean(x, axis=1))
    op.backward(lambda grad, x: (te.compute(x.shape, lambda i, j: grad[i] / count(*x.shape)),))
    with pytest.raises(tvmop.GradientError, match=r"examples=.*shapes \(\d, \d\)"):
        op.vjp(np.ones(2), np.ones((2, 3)))


def test_the_check_finds_sizes_that_an_op_takes():
    @tvmop.defop(signature="(n),(k)->(m)", dtype="float64", nondiff="w")
    def trimmed(x, w):
        return te.compute((x.shape[0] - w.shape[0],), lambda i: 3 * x[i])

    trimmed.backward(
        lambda g, x, w: (te.compute(x.shape, lambda i: te.if_then_else(i < g.shape[0], 3 * g[i], 0.0)), None)
    )
    assert trimmed.vjp(np.ones(1), np.ones(2), np.ones(1))[0].tolist() == [3, 0]


@pytest.mark.parametrize(
    ("formula", "slope"),
    [
        (lambda x: np.log(1 + np.exp(-9 * x)), lambda x: -9 / (1 + np.exp(9 * x))),
        (lambda x: (x + 1e7) - 1e7, lambda x: 1),
        (lambda x: np.exp(x.astype("float32")).astype("float64"), np.exp),
        (lambda x: x + np.sin(1e8 * x) * 1e-8, lambda x: 1 + np.cos(1e8 * x)),
        (lambda x: np.sin(2 * np.pi * 1024 * x), lambda x: 2 * np.pi * 1024 * np.cos(2 * np.pi * 1024 * x)),
    ],
    ids=["lost beside 1", "cancelled", "rounded", "rippled", "periodic"],
)
def test_a_right_rule_is_not_blamed_where_differences_mean_nothing(formula, slope):
    def define(factor):
        op = tvmop.defop("awkward", dtype="float64")(formula)
        op.backward(lambda grad, x: (factor * grad * slope(x),))
        return op

    assert define(1).vjp(1.0, 0.0)[0] == pytest.approx(slope(np.float64(0)))
    with pytest.raises(tvmop.GradientError):
        define(1.1).vjp(1.0, 0.0)


def test_a_change_that_a_huge_term_swallows_is_not_taken_for_none():
    op = tvmop.defop("lopsided", signature="(n),(n)->(n)", dtype="float64")(lambda x, y: np.exp(20 * x) + y)
    op.backward(lambda grad, x, y: (grad * 20 * np.exp(20 * x), grad))
    assert op.vjp(np.ones(1), np.zeros(1), np.zeros(1)) == (20, 1)
