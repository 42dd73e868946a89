"""Ops with more steps, tensors or axes than one kernel or one plan can hold, and with hidden tensors that are empty."""

import jax
import numpy as np
from tvm import te

import tvmop
from tests.checks import assert_close, central_difference


def euler(x, steps):
    for _ in range(steps):
        x = x + 0.01 * np.sin(x)
    return x


def with_arguments(count, body, signature):
    """A definition cannot take *args."""
    names = ", ".join(f"x{i}" for i in range(count))
    return tvmop.defop("op", signature=signature, dtype="float64")(
        eval(f"lambda {names}: body({names})", {"body": body})
    )


def test_hundreds_of_steps(random):
    op = tvmop.defop("op", signature="(n)->(n)", dtype="float64")(lambda x: euler(x, 200))
    for shape in (3,), (40, 5):  # the second goes through many stages a block at a time
        x = random.uniform(1, 2, shape)
        slope = central_difference(lambda x: euler(x, 200), [x], 0, 1e-3)
        value, (gradient,) = op.value_and_vjp(np.ones(shape), x)
        assert_close(value, euler(x, 200), 10)
        assert_close(gradient, slope, 1e5)
    under_xla = jax.jit(jax.grad(lambda x: op(x).sum()))
    with jax.enable_x64():
        assert_close(np.asarray(under_xla(x)), slope, 1e5)


def test_a_stage_that_reads_many_tensors(device, random):
    def total(*xs):
        return te.compute(xs[0].shape, lambda i, j: sum(x[i, j] for x in xs))

    op = device.build("many-terms", with_arguments(50, total, ",".join(["(m,n)"] * 50) + "->(m,n)")).op
    xs = random.normal(size=(50, 2, 3, 5))
    assert_close(device.call(op, *xs), xs.sum(0), scale=10)
    assert_close(device.call(op.vjp, xs[0], *xs)[37], xs[0])


def test_a_scheduled_stage_that_reads_many_tensors(random):
    def total(*xs):
        return te.compute(xs[0].shape, lambda i: sum(x[i] for x in xs), name="c")

    op = with_arguments(64, total, ",".join(["(n)"] * 64) + "->(n)")
    op.schedule("cpu")(lambda sch: sch.parallel(*sch.get_loops(sch.get_sblock("c"))))
    xs = random.normal(size=(64, 2, 5))
    assert_close(op(*xs), xs.sum(0), scale=10)


def test_a_routine_that_reads_many_tensors(device, random):
    def corners(steps, *xs):
        return steps.array(xs[0].shape, "float64", lambda i, j: sum(x[i, j] - x[j, i] * 2 for x in xs[1:]))

    formula = with_arguments(50, lambda *xs: tvmop.routine(corners, *xs), ",".join(["(n,n)"] * 50) + "->(n,n)")
    formula.order = 0
    op, xs = device.build("many-inputs", formula).op, random.normal(size=(50, 2, 3, 3))
    assert_close(device.call(op, *xs), (xs - 2 * xs.swapaxes(2, 3))[1:].sum(0), scale=100)


def test_a_contraction_that_reads_many_tensors(random):
    def products(*xs):
        k = te.reduce_axis((0, xs[0].shape[1]))
        pairs = list(zip(xs[:25], xs[25:], strict=True))
        shape = xs[0].shape[0], xs[-1].shape[1]
        return te.compute(shape, lambda i, j: te.sum(sum(a[i, k] * b[k, j] for a, b in pairs), axis=k))

    op = with_arguments(50, products, ",".join(["(m,k)"] * 25 + ["(k,n)"] * 25) + "->(m,n)")
    a, b = random.normal(size=(25, 2, 3, 7)), random.normal(size=(25, 7, 5))
    assert_close(op(*a, *b), (a @ b[:, None]).sum(0), scale=100)


def test_high_ranks(random):
    rank, count = 8, 18
    core = f"({','.join(f'n{d}' for d in range(rank))})"
    op = with_arguments(count, lambda *xs: sum(xs[1:], xs[0]), ",".join([core] * count) + f"->{core}")
    xs = random.normal(size=(count, 2, *[1] * (rank - 3), 3, 2))
    assert_close(op(*xs), xs.sum(0), scale=10)


def test_sizes_that_go_negative_are_empty():
    @tvmop.defop(signature="(m),(n)->(m,n),()", dtype="float64")
    def op(a, x):
        def tail(i, j):
            k = te.reduce_axis((j + 1, x.shape[0]))
            return te.sum(np.tanh(x[k]), axis=k)

        steps = te.compute((x.shape[0] - 2,), lambda i: x[i + 2] - x[i])
        return te.compute((a.shape[0], x.shape[0]), tail), (steps * steps).sum()

    def reference(x):
        return sum(np.tanh(x[j + 1 :]).sum() * 2 for j in range(len(x))) + ((x[2:] - x[:-2]) ** 2).sum()

    for n in range(4):
        x = np.arange(n) / 2
        (tails, total), (_, gradient) = op.value_and_vjp((np.ones((2, n)), np.ones(())), np.ones(2), x)
        assert tails.shape == (2, n)
        assert_close(tails.sum() + total, reference(x))
        slopes = [central_difference(lambda t, d=d, x=x: reference(x + t * d), [0.0], 0) for d in np.eye(n)]
        assert_close(gradient, slopes, 1e4, scale=1)


def test_a_triangle_inside_a_triangle():
    def formula(total, x, n, i):
        return total(i + 1, n, lambda j: np.tanh(total(j + 1, n, lambda k: x[k] * x[i])))

    def in_te(start, stop, term):
        axis = te.reduce_axis((start, stop))
        return te.sum(term(axis), axis=axis)

    def in_python(start, stop, term):
        return sum(map(term, range(start, stop)), 0.0)

    op = tvmop.defop("op", signature="(n)->(n)", dtype="float64")(
        lambda x: te.compute(x.shape, lambda i: formula(in_te, x, x.shape[0], i))
    )
    for n in 0, 1, 2, 6:
        x = np.linspace(0.1, 0.7, n)
        assert_close(op(x), [formula(in_python, x, n, i) for i in range(n)], 10)
    tvmop.check_grad(op, x)
