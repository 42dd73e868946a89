"""What a formula means: NumPy's arithmetic, bit for bit, and the gradients that follow from it."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import tvmop
from tests.checks import assert_close, assert_same_bits, central_difference
from tvmop import ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EDGES = np.array([0.0, -0.0, 1.0, -1.0, 0.1, 2.6, -3.5, 1e-20, 1e-42, 5e-324, 1e30, 1e308, np.inf, -np.inf, np.nan])

# Each of these is rewritten by TVM's simplifier, by LLVM or by nvcc, unless something stops them.
TRAPS = [
    lambda x, y: x - x,
    lambda x, y: x * 0,
    lambda x, y: x + 0,
    lambda x, y: x / 0.0,
    lambda x, y: x / x,
    lambda x, y: (x + 12582912.0) - 12582912.0,
    lambda x, y: ~(x < 1),
    lambda x, y: x != y,
    lambda x, y: x * y - (x * 0.5) * (y * 2),
    lambda x, y: x * y + 0.1,
    lambda x, y: x + 1e-20,
    lambda x, y: np.maximum(x, 2),
    lambda x, y: np.where((x < y) & (y < 3) | (x == 1), x, np.nan),
    lambda x, y: x**2 + y**0.5 - x**-1,
    lambda x, y: x // y + x % y,
    lambda x, y: np.clip(x, None, 0.5) * np.sign(y),
    lambda x, y: x.astype("float16").astype(x.dtype),
    lambda x, y: np.round(x, 1),
]


@tvmop.defop()
def traps(x, y):
    return tuple(trap(x, y) for trap in TRAPS)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arithmetic_is_done_as_written(device, dtype, random):
    x, y = (np.concatenate([grid.ravel(), random.normal(size=200)]).astype(dtype) for grid in np.meshgrid(EDGES, EDGES))
    for got, trap in zip(device.call(device.build("traps", traps).traps, x, y), TRAPS, strict=True):
        assert_same_bits(got, trap(x, y))


def expressions(unary, binary):
    leaves = st.sampled_from([lambda x, y: x, lambda x, y: y])
    constants = st.sampled_from([0, 1, 2, -1, 0.0, -0.0, 0.1, 1e10]).map(lambda c: lambda x, y: c)

    def grow(parts):
        return st.one_of(
            st.builds(lambda f, a: lambda x, y: f(a(x, y)), st.sampled_from(unary), parts),
            st.builds(
                lambda f, a, b: lambda x, y: f(a(x, y), b(x, y)), st.sampled_from(binary), parts, parts | constants
            ),
            st.builds(lambda a, b, c: lambda x, y: np.where(a(x, y) < b(x, y), c(x, y), b(x, y)), parts, parts, parts),
        )

    return st.lists(st.recursive(leaves, grow, max_leaves=12), min_size=6, max_size=6)


def as_op(formulas):
    return tvmop.defop("several")(lambda x, y: tuple(formula(x, y) for formula in formulas))


ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(expressions([operator.neg, abs, np.sqrt, np.floor, np.square, np.rint], [*ARITHMETIC, operator.mod]))
def test_random_formulas_give_numpys_bits(formulas):
    op = as_op(formulas)
    for dtype in "float32", "float64":
        x, y = EDGES.astype(dtype), EDGES.astype(dtype)[:, None]
        for got, formula in zip(op(x, y), formulas, strict=True):
            assert_same_bits(got, np.broadcast_to(formula(x, y), got.shape))


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(expressions([operator.neg, np.sin, np.tanh, special.expit, special.erf], [*ARITHMETIC[:3], np.logaddexp]))
def test_random_formulas_have_right_gradients(formulas):
    tvmop.check_grad(as_op(formulas), *np.random.default_rng(0).normal(size=(2, 50)))


def chain(x, y):
    values = [x, y]
    for i in range(500):
        values.append((values[-1] * 0.5 + values[-2] * values[i // 2]) * 0.75)
    return values[-1] + x


def test_a_formula_of_2000_operations_builds(tmp_path, random):
    op = tvmop.load(tvmop.build(tvmop.defop(dtype="float64")(chain), tmp_path, progress=False)).chain
    args = random.uniform(0.1, 0.5, (2, 40))
    assert_same_bits(op(*args), chain(*args))
    assert_close(op.vjp(np.ones(40), *args)[0], central_difference(chain, list(args), 0), 1e5)


def total_of(count):
    names = [f"x{i}" for i in range(count)]
    return tvmop.defop("total", dtype="float64")(eval(f"lambda {', '.join(names)}: {' + '.join(names)}"))


def test_the_limit_on_arguments_is_reached_and_enforced(random):
    grad = random.integers(0, 9, (3000, 70)).astype(float)
    args = [np.ones((3000, 140), ">f4")[:, ::2] if i % 2 else np.ones(70, "float16") for i in range(31)]
    op = total_of(31)
    assert (op(*args) == 31).all() and (op.ufunc(*args) == 31).all()
    for arg, gradient in zip(args, op.vjp(grad, *args), strict=True):
        np.testing.assert_array_equal(gradient, (grad if arg.ndim == 2 else grad.sum(0)).astype(arg.dtype))
    with pytest.raises(tvmop.DefinitionError, match="66 operands, and the limit is 64"):
        total_of(32).vjp(1.0, *[1.0] * 32)


def test_an_untaken_branch_leaves_no_nan_in_derivatives():
    @tvmop.defop()
    def guarded(x):
        return np.where(x > 0, np.sqrt(x) * np.log(x), 3 * x) + np.maximum(np.sqrt(abs(x)), 5)

    x, ones = np.array([-1.0, 0.0, 1.0]), np.ones(3)
    assert_same_bits(guarded.vjp(ones, x)[0], [3.0, 3.0, 1.0])
    assert_same_bits(guarded.jvp((x,), (ones,))[1], [3.0, 3.0, 1.0])
    assert_close(guarded.gradient.vjp((ones,), ones, x)[1], np.zeros(3), scale=1)


def test_outputs_dtypes_per_argument_and_nondiff(random):
    @tvmop.defop(dtype=[("int64", "float32", "float32")], nondiff="shift")
    def mixed(count, x, shift):
        return count * x + shift * x, count % 2 == 0, x.astype("float64")

    count, x = np.arange(5), random.normal(size=5).astype("float32")
    scaled, even, wide = mixed(count, x, 2.0)
    assert (scaled.dtype, even.dtype, wide.dtype) == (np.float32, bool, np.float64)
    assert_close(scaled, (count + 2) * x)
    assert_same_bits(even, count % 2 == 0)
    no_count, dx, no_shift = mixed.vjp((np.ones(5), None, np.full(5, 10.0)), count, x, 2.0)
    assert no_count is None and no_shift is None
    assert_same_bits(dx, (count + 12).astype("float32"))


def test_a_lone_tuple_of_dtypes_that_repeats_is_one_signature():
    op = tvmop.defop("weighted", dtype=("int64", "float32", "float32"))(lambda k, a, b: k * a + b)
    assert_same_bits(op(np.arange(2), np.float32(3), 1), np.float32([1, 4]))


def test_widening_part_of_a_formula_keeps_the_inputs_dtype():
    @tvmop.defop()
    def rising(r, k):
        return ops.lgamma(r.astype("float64") + k) - special.gammaln(r.astype("float64"))

    got = rising(np.float32(1e6), np.float32(2))
    assert got.dtype == np.float32
    assert_close(got, math.log(1e6 * (1e6 + 1)))


def test_attrs_defaults_and_calls_to_other_ops(tmp_path):
    @tvmop.defop(attrs={"kind": ["square", "cube"]})
    def lifted(x, scale=2.0, *, kind="square"):
        return scale * (x**2 if kind == "square" else x**3)

    @tvmop.defop()
    def outer(x):
        return lifted(x, kind="cube") + lifted(x, 1)

    x, library = np.arange(4.0), tvmop.load(tvmop.build([lifted, outer], tmp_path, progress=False))
    for op in lifted, library.lifted:
        assert_same_bits(op(x), 2 * x**2)
        assert_same_bits(op(x, scale=x, kind="cube"), x**4)
        assert_same_bits(op.vjp(np.ones(4), x, 1.0, kind="cube")[0], 3 * x**2)
        with pytest.raises(ValueError, match=r"lifted: kind='fourth' is not among"):
            op(x, kind="fourth")
    assert_same_bits(library.outer.vjp(np.ones(4), x)[0], 6 * x**2 + 2 * x)


def test_a_definition_has_derivatives_of_any_order():
    op, x, one = tvmop.defop("wave")(lambda x: np.sin(2 * x)), np.linspace(0, 1, 5), np.ones(5)
    third = op.gradient.gradient.vjp((0 * one, one), one, one, x)[2]
    assert_close(third, -8 * np.cos(2 * x))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x if x > 0 else -x, "np.where"),
        (lambda x: math.exp(x), "not math functions"),
        (lambda x: np.sum(x), "np.sum is not available"),
        (lambda x: special.j0(x), "j0 is not available"),
        (lambda x: x + np.ones(3), "Pass it as an argument"),
        (lambda x: None, "must return a value"),
    ],
)
def test_what_cannot_be_traced_says_why(formula, message):
    with pytest.raises(tvmop.DefinitionError, match=f"^faulty.*{message}"):
        tvmop.defop("faulty")(formula)(1.0)


def test_an_error_points_at_the_definition():
    with pytest.raises(tvmop.DefinitionError, match=r"test_formulas\.py, line \d+"):
        tvmop.defop("faulty")(lambda x: max(x, 0))(1.0)


def test_an_unknown_derivative_is_an_error_and_not_zero():
    op = tvmop.defop("nudged", dtype="float32")(lambda x: (x.view("int32") + 1).view("float32"))
    assert op(np.float32(1)) == np.nextafter(np.float32(1), 2)
    with pytest.raises(tvmop.DefinitionError, match=r"nudged.*`view` has no derivative"):
        op.vjp(np.float32(1), np.float32(1))


@pytest.mark.parametrize(
    "options",
    [
        {"name": "lookup"}, {"name": "f_backward"}, {"name": "a b*/"}, {"dtype": ["complex64"]},
        {"dtype": [("float32", "float32")]}, {"nondiff": ["y"]}, {"attrs": {"y": [1]}}, {"target": "tpu"},
    ],
)  # fmt: skip
def test_bad_declarations_are_refused(options):
    with pytest.raises(tvmop.DefinitionError):
        tvmop.defop(**{"name": "f"} | options)(lambda x: x)


def test_an_op_over_tensors_is_refused_in_a_formula():
    with pytest.raises(tvmop.DefinitionError, match="a formula sees one element"):
        tvmop.defop("op")(lambda x: ops.softmax(x))(np.ones(3))
