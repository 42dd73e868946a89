"""A definition gives what the same Python gives on NumPy arrays, or is refused with a reason."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from tvm import te, topi

import tvmop
from tests.checks import assert_close, assert_same_bits
from tvmop import ops


def vector_op(function, signature="(n)->(n)", dtype="float64", **options):
    return tvmop.defop("op", signature=signature, dtype=dtype, **options)(function)


def by_element(element, signature="(n)->(n)", dtype="float64"):
    return vector_op(lambda x: te.compute(x.shape, lambda i: element(x, i, x.shape[0])), signature, dtype)


def in_python(element, x):
    return np.array([element(x, i, len(x)) for i in range(len(x))])


def source_of(function):
    return str(function.__code__.co_firstlineno)


@pytest.mark.parametrize(
    "element",
    [
        lambda x, i, n: x[i] * 2**-i,
        lambda x, i, n: x[i] * n**-1 + (i + 1) ** -2,
        lambda x, i, n: x[i] / 2**i + 3 ** (i - 5) / (1 << i),
        lambda x, i, n: x[i] * (-1) ** i * (i * 10**9) ** 3,
        lambda x, i, n: x[i] * ((2**i + 1) - 2**i) * (2**i > n),
        lambda x, i, n: x[i] / n**0.5 + i**1.5,
        lambda x, i, n: x[i] * ((i > 0) + (i < n - 1)) - (i == 3),
        lambda x, i, n: x[math.floor(i / 2)] + round(i / 4) + math.ceil(n / 7) + divmod(i - 9, 4)[0],
        lambda x, i, n: x[i >> 1] + (i * 2654435761 * 40503 * 977 & 0xFF) + ~i + abs(i - 9),
        lambda x, i, n: x[max(i - 1, 0)] / math.sqrt(n) + x.T[int(i / 2)] * len(x),
        lambda x, i, n: x[i] if n == x.shape[0] and n >= 0 else 0,
    ],
    ids=source_of,
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sizes_and_indices_are_pythons_numbers(element, dtype):
    x = np.linspace(1, 2, 100, dtype=dtype)
    got, expected = by_element(element, dtype=dtype)(x), in_python(element, x)
    assert got.dtype == dtype
    assert_close(got, expected)


def test_an_index_takes_the_dtype_of_the_integers_beside_it():
    op, x = by_element(lambda x, i, n: x[i] + i, dtype="int8"), np.full(100, 100, "int8")
    assert_same_bits(op(x), x + np.arange(100, dtype="int8"))
    assert_same_bits(by_element(lambda x, i, n: x[i] < i, dtype="int8")(np.zeros(300, "int8")), np.arange(300) > 0)
    with pytest.raises(OverflowError, match=r"op: .* int8 cannot hold it"):
        op(np.zeros(300, "int8"))


@pytest.mark.parametrize("element", [lambda x, i, n: 3**i % 7, lambda x, i, n: 2**i, lambda x, i, n: i**12 // 5])
def test_an_integer_past_64_bits_raises_rather_than_wraps(element):
    assert_same_bits(by_element(element)(np.ones(30)), in_python(element, np.ones(30)))
    with pytest.raises(OverflowError, match="int64 cannot hold it"):
        by_element(element)(np.ones(70))


def test_a_literal_size_is_a_plain_integer():
    op = vector_op(lambda x: sum(x[i] for i in range(x.shape[0]) if i in {0, 2}) / math.sqrt(x.shape[0]), "(4)->()")
    assert op(np.arange(4.0)) == 1


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (lambda x, i, n: x[i] if i == 0 else 0, "np.where"),
        (lambda x, i, n: x[i] if n != 1 else 0, "np.where"),
        (lambda x, i, n: x[i] if i else 0, "np.where"),
        (lambda x, i, n: x[i] if x.shape == (3,) else 0, "np.where"),
        (lambda x, i, n: np.where(not i == 1, x[i], 0), "np.where"),
        (lambda x, i, n: np.where(i in (0, 2), x[i], 0), "np.where"),
        (lambda x, i, n: np.where(i in range(2), x[i], 0), "np.where"),
        (lambda x, i, n: np.where(i in {0, 2}, x[i], 0), "a set, a dict"),
        (lambda x, i, n: {0: 1.0}.get(i + 1, 2.0), "a set, a dict"),
        (lambda x, i, n: x[i] if te.abs(x[i]) == 1 else 0, "np.where"),
        (lambda x, i, n: x[i] / math.factorial(n), "cannot become a number"),
        (lambda x, i, n: sum(x[j] for j in range(n)), "te.reduce_axis"),
        (lambda x, i, n: [1.0, 2.0][i], "cannot become a number"),
        (lambda x, i, n: sum(term for term in x), "named size"),
        (lambda x, i, n: x[i:].sum(), "one integer for each axis"),
        (lambda x, i, n: x.flags, "an array has no `flags`"),
        (lambda x, i, n: x[i].sum(), "has no `sum`"),
    ],
    ids=lambda part: source_of(part) if callable(part) else "",
)
def test_what_has_no_answer_for_all_elements_is_refused(element, message):
    with pytest.raises(tvmop.DefinitionError, match=rf"(?s)test_promise.py, line \d+.*({message})"):
        by_element(element)(np.ones(3))


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        (lambda x, i, n: x[i] * te.if_then_else(i > 0, 1e60, 1e-60), [1e-60, 1e60]),
        (lambda x, i, n: x[i] * te.sqrt(2.0) * te.max(0.1, 0.05), [2**0.5 * 0.1] * 2),
        (lambda x, i, n: te.power(0.1, i + 1) + te.abs(-0.3), [0.4, 0.31]),
        (lambda x, i, n: te.log(n) * te.floor(16777217.5), [math.log(2) * 16777217] * 2),
        (lambda x, i, n: 0.1, [0.1] * 2),
        (lambda x, i, n: te.sum(0.1, axis=te.reduce_axis((0, n))), [0.2] * 2),
        (lambda x, i, n: te.const(0.1, "float32") * x[i], [float(np.float32(0.1))] * 2),
    ],
)
def test_pythons_floats_keep_their_bits_in_te(element, expected):
    assert_close(by_element(element)(np.ones(2)), expected, 0.01)


def test_topi_folds_nothing_and_rounds_nothing():
    assert_same_bits(vector_op(lambda x: topi.multiply(x, 0.0))(np.array([np.nan, -1])), [np.nan, -0.0])
    assert_same_bits(vector_op(lambda x: topi.multiply(0.1, x), dtype="int32")(np.int32([1, 3])), [0.1, 0.1 * 3])


def test_booleans_are_counted():
    x = np.array([-1.0, 2, 3])
    k = lambda x: te.reduce_axis((0, x.shape[0]))  # noqa: E731
    assert vector_op(lambda x: te.compute((), lambda: te.sum(x[(j := k(x))] > 0, axis=j)), "(n)->()")(x) == 2
    assert vector_op(lambda x: topi.sum(x > 0), "(n)->()")(x) == 2
    assert vector_op(lambda x: topi.any(x > 0), "(n)->()")(x) is np.True_
    assert vector_op(lambda x: tvmop.scatter_add((1,), x > 0, lambda i: 0), "(n)->(1)")(x) == 2


def subtract_prior(log_p, x):
    log_p -= x * x / 2


def aliased(x):
    log_p = np.log(x)
    kept, copied, held = log_p, +log_p, [log_p]
    before = log_p * 2
    subtract_prior(log_p, x)
    held[0] *= np.float64(3)
    return kept, copied, before


@pytest.mark.parametrize("signature", [None, "(n)->(n),(n),(n)"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_update_in_place_reaches_every_alias_and_no_copy(signature, dtype):
    x, op = np.array([1.5, 2], dtype), tvmop.defop(signature=signature, dtype=dtype)(aliased)
    for got, expected in zip(op(x), aliased(x), strict=True):
        assert_close(got, expected)
    tvmop.check_grad(op, x)


def test_elements_are_scalars_and_arguments_are_left_alone():
    def element(x, i, n):
        total = first = x[i]
        total += 1
        return total * first

    def doubled(x):
        x *= 2
        return x

    x = np.arange(3.0)
    assert_same_bits(by_element(element)(x), (x + 1) * x)
    assert_same_bits(tvmop.defop()(doubled)(x), np.arange(3.0) * 2)
    assert_same_bits(x, np.arange(3.0))
    with pytest.raises(tvmop.DefinitionError, match="int64 cannot be updated in place to float64"):
        tvmop.defop("op", dtype="int64")(lambda k: k.__iadd__(0.5))(1)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x / x.size, "has no `size`"),
        (lambda x: x * len(x), "has no length"),
        (lambda x: x[0], "has no indices"),
        (lambda x: x - x.mean(), "has no `mean`"),
        (lambda x: x @ x, "has no matrix product"),
        (lambda x: round(x), "cannot become a number"),
        (lambda x: x * (x in {0.0}), "a set, a dict"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: x.astype("int64") ** -1, "no negative integer powers"),
        (lambda x: np.clip(x, 0, 1, out=x), "np.clip cannot be called this way"),
        (lambda x: np.where(x), "np.nonzero is not available in a formula"),
    ],
)
def test_what_a_formula_cannot_answer_is_refused(formula, message):
    with pytest.raises(tvmop.DefinitionError, match=message):
        tvmop.defop("op")(formula)(np.ones(3))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("signature", [None, "(n),(n)->(n)"])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, w: (x * w).astype(x.dtype),
        lambda x, w: w.astype((-abs(x) * 2).dtype),
        lambda x, w: w.astype(np.where(w > 0, x, np.exp(x)).dtype),
        lambda x, w: x.astype(w.dtype),
        lambda x, w: (x.astype("float32") * 300).astype("float32"),
        lambda x, w: w * x.dtype.itemsize,
        lambda x, w: x.view("uint16"),
    ],
    ids=source_of,
)
def test_sixteen_bit_floats_know_their_dtype(formula, signature, half):
    x, w = np.array([3, 8], half), np.float32([1.001, 2])
    assert_same_bits(tvmop.defop("op", signature=signature, dtype=[(half, "float32")])(formula)(x, w), formula(x, w))


@pytest.mark.parametrize(
    ("formula", "dtype"),
    [
        (lambda x: (x * x).astype("float32"), "float32"),
        (lambda x: topi.cast(x * x, "float32"), "float32"),
        (lambda x: te.compute(x.shape, lambda i: (x[i] * x[i]).astype("float32")), "float32"),
        (lambda x: (x.astype("float64") * x / 300).astype(ops.sum(x).dtype), "float16"),
        (lambda x: topi.cast(topi.full_like(x, 300.0), x.dtype), "float16"),
        (lambda x: topi.nn.relu(x) + te.const(0, x.dtype), "float16"),
    ],
)
def test_a_last_cast_sets_the_dtype(formula, dtype):
    expected = np.array([90000 if dtype == "float32" else 300], dtype)
    assert_same_bits(vector_op(formula, dtype="float16")(np.float16([300])), expected)


def test_attrs_that_compare_equal_are_told_apart(tmp_path):
    scaled = tvmop.defop("scaled", dtype="int64", attrs={"s": [2, 2.0, True, 1]})(lambda x, s: x * s + (s is True))
    signed = tvmop.defop("signed", attrs={"s": [0.0, -0.0, 2.0]})(lambda x, s: np.copysign(x, s))
    whole = tvmop.defop("whole", signature="(n)->(n)", dtype="int64", attrs={"s": [2, 2.0]})(lambda x, s: x * s)
    x = np.array([2**62])
    for own in (
        SimpleNamespace(scaled=scaled, signed=signed, whole=whole),
        tvmop.load(tvmop.build([scaled, signed, whole], tmp_path, progress=False)),
    ):
        for s in 2, 2.0, True, 1, np.float64(2), 2:
            assert_same_bits(own.scaled(x, s=s), x * s + (s is True))
        assert [own.whole(x, s=s).dtype for s in (2, 2.0, 2)] == ["int64", "float64", "int64"]
        assert [own.signed.vjp(1.0, 1.0, s=s)[0] for s in (0.0, -0.0, 2, 0)] == [1, -1, 1, 1]
        with pytest.raises(ValueError, match=r"s=1\.0 is not among"):
            own.scaled(x, s=1.0)


@pytest.mark.parametrize("signature", [None, "(n)->(n)"])
def test_all_of_an_op_sees_its_variables_as_they_were_at_its_first_use(signature):
    scale = [2.0]
    inner = tvmop.defop("inner", signature=signature)(lambda x: scale[0] * x)
    inner.backward(lambda grad, x: (scale[0] * grad,))
    x = np.ones(2)
    assert tvmop.defop("outer", signature=signature, dtype="float64")(lambda x: inner(x))(x)[0] == 2
    scale[0] = 7.0
    assert [inner(x.astype("float32"))[0], inner.vjp(x, x)[0][0], inner.jvp((x,), (x,))[1][0]] == [2] * 3


@pytest.mark.parametrize("signature", [None, "(n)->(n)"])
def test_a_backward_reaches_callers_that_have_already_run(signature):
    inner = tvmop.defop("inner", dtype="float64")(lambda x: np.rint(x))
    middle = tvmop.defop("middle", signature=signature, dtype="float64")(lambda x: 2 * inner(x))
    outer = tvmop.defop("outer", signature=signature, dtype="float64")(lambda x: 3 * middle(x))
    x = np.ones(2)
    assert outer.vjp(x, x)[0][0] == 0
    inner.backward(lambda grad, x: (grad,), check=False)
    assert [op.vjp(x, x)[0][0] for op in (inner, middle, outer)] == [1, 2, 6]


def running_total(steps, x, y):
    total = 0
    for i in steps.range(x.shape[0]):
        total = total + x[i]
        y[i] = total


def counted_after(steps, x, y):
    count = 0
    for _ in steps.grid(x.shape[0]):
        count += 1
    for i in steps.range(x.shape[0]):
        y[i] = count


def in_a_list(steps, x, y):
    previous = [0.0]
    for i in steps.range(x.shape[0]):
        y[i], previous[0] = previous[0], x[i]


def enumerated(steps, x, y):
    for count, i in enumerate(steps.range(x.shape[0])):
        y[i] = count


def from_an_iterator(steps, x, y):
    signs = itertools.cycle([1, -1])
    for i in steps.range(x.shape[0]):
        y[i] = next(signs)


def assigned_under_a_condition(steps, x, y):
    for i in steps.range(x.shape[0]):
        sign = 1.0
        with steps.when(x[i] < 0):
            sign = -1.0
        y[i] = sign


def reusing_names(steps, x, y):
    for i in steps.range(x.shape[0]):
        term = x[i] * 2
        y[i] = term
    for i in steps.range(x.shape[0]):
        term = steps.variable(0.0)
        for j in steps.range(i + 1):
            term.value += x[j] * 2**-j
        with steps.when(x[i] > 0):
            scratch = term = term.value
            y[i] += scratch


def as_routine(fill):
    def body(steps, x):
        y = steps.array(x.shape, x.dtype)
        fill(steps, x, y)
        return y

    return vector_op(lambda x: tvmop.routine(body, x), order=0)


@pytest.mark.parametrize(
    "fill", [running_total, counted_after, in_a_list, enumerated, from_an_iterator, assigned_under_a_condition]
)
def test_pythons_variables_cannot_carry_a_routines_state(fill):
    with pytest.raises(tvmop.DefinitionError, match=r"traced once.*steps.variable"):
        as_routine(fill)(np.ones(3))


def test_a_routine_may_use_a_name_again():
    assert_same_bits(as_routine(reusing_names)(np.array([1.0, -2, 4])), [3.0, -4, 9])


def test_isinstance_sees_arrays():
    def doubled(x):
        return 2 * x if isinstance(x, np.ndarray) and isinstance(x + 1, np.ndarray) else x

    x = np.arange(3.0)
    assert_same_bits(tvmop.defop(doubled)(x), 2 * x)
    assert_same_bits(vector_op(doubled)(x), 2 * x)
    assert_same_bits(by_element(lambda x, i, n: doubled(x[i]))(x), x)
    assert_same_bits(vector_op(lambda x: x * isinstance(x, te.Tensor))(x), x)
