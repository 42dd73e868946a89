"""JAX's transformations, through XLA's FFI."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from tests.checks import assert_close, assert_same_bits
from tests.framework_cases import CASES, arguments
from tvmop import ops


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name, x64):
    function, args = CASES[name][0], list(map(jnp.asarray, arguments(name)))
    for found in function(*args), jax.jit(function)(*args):
        assert isinstance(found, jax.Array)
        assert_same_bits(found, function(*arguments(name)))
    check_grads(jax.jit(function), args, 1)
    check_grads(jax.jit(jax.grad(lambda *xs: jnp.sin(function(*xs)).sum(), range(len(args)))), args, 1)


@pytest.mark.parametrize("name", CASES)
def test_vmap(name, x64):
    function, (_, *rest), batch = CASES[name][0], map(jnp.asarray, arguments(name)), jnp.asarray(arguments(name, 3)[0])
    both = jax.jit(jax.value_and_grad(lambda *xs: jnp.sin(function(*xs)).sum(), range(1 + len(rest))))
    found = jax.vmap(both, [-1, *[None] * len(rest)])(jnp.moveaxis(batch, 0, -1), *rest)
    expected = jax.tree.map(lambda *each: np.stack(each), *(both(x, *rest) for x in batch))
    jax.tree.map(lambda got, right: assert_close(np.asarray(got), right, 100, scale=1), found, expected)
    jacobians = (transform(function)(batch[0], *rest) for transform in (jax.jacfwd, jax.jacrev))
    assert_close(*map(np.asarray, jacobians), 100, scale=1)


def test_it_is_a_custom_call_and_no_callback():
    text = jax.jit(jax.grad(lambda x: ops.lgamma(x).sum())).lower(jnp.ones(3)).as_text()
    assert "custom_call @tvmop" in text and "callback" not in text


def test_dtypes_follow_jax():
    x = jnp.arange(6, dtype=jnp.bfloat16)
    assert ops.exp(x).dtype == jax.jit(ops.multiply)(x, 2.0).dtype == ops.multiply(x, 2.0).dtype == jnp.bfloat16
    assert_same_bits(ops.sum(jnp.arange(5)), np.int32(10))
    assert_close(np.asarray(ops.lgamma(jnp.arange(1, 4))), np.log([1, 1, 2]))
    assert ops.sum(jnp.zeros((0, 2)), axis=0).tolist() == [0, 0]


def test_large_calls(random):
    x, row = (random.uniform(1, 2, shape).astype("float32") for shape in ((900, 700), 700))
    found = jax.grad(lambda x, row: ops.power(x, row).sum(), (0, 1))(jnp.asarray(x), jnp.asarray(row))
    for got, right in zip(found, ops.power.vjp(np.ones_like(x), x, row), strict=True):
        assert_same_bits(got, right)
    assert_close(np.asarray(jax.jit(ops.matmul)(x, x.T)), x @ x.T, 10)
    assert_close(np.asarray(jax.jit(ops.svdvals)(x[:99])), ops.svdvals(x[:99]))


def test_the_ops_own_derivative_methods():
    x, row = jnp.full((2, 3), 2.0), jnp.arange(3.0)
    value, (dx, drow) = jax.jit(lambda x: ops.multiply.value_and_vjp(x, x, row, wrt=[1]))(x)
    assert dx is None and drow.tolist() == [8] * 3 and value.shape == (2, 3)
    assert ops.multiply.jvp((x, row), (x, None))[1].tolist() == value.tolist()
    with pytest.raises(TypeError, match="no out="):
        ops.exp(x, out=x)


def test_higher_derivatives_are_right_or_raise():
    assert float(jax.jacfwd(jax.jacfwd(ops.sin))(1.0)) == pytest.approx(-np.sin(1))
    with pytest.raises(NotImplementedError, match="order 2 were not built"):
        jax.grad(jax.grad(lambda x: ops.betainc(2.0, 3.0, x)))(0.5)


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(Exception, match="take: an index is out of range for axis 0 of x"):
        jax.jit(ops.take)(jnp.ones(3), jnp.array([3])).block_until_ready()


def test_the_sampler_takes_a_key():
    alpha = jnp.array([0.5, 3.0])
    sample = jax.jit(lambda alpha, key: ops.random_gamma(alpha, size=(5, 2), seed=key))
    draws = sample(alpha, jax.random.key(7))
    assert_same_bits(draws, ops.random_gamma(np.asarray(alpha), size=(5, 2), seed=7))
    assert_same_bits(draws, sample(alpha, jax.random.PRNGKey(7)))
    gradient = jax.grad(lambda alpha: sample(alpha, jax.random.key(7)).sum())(alpha)
    assert_close(np.asarray(gradient), np.asarray(ops.random_gamma_grad(alpha, draws).sum(0)))
    keys = jax.random.split(jax.random.key(0), 3)
    assert_same_bits(jax.vmap(sample, (None, 0))(alpha, keys), np.stack([sample(alpha, key) for key in keys]))
