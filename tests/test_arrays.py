"""What a definition written in NumPy may rely on, and what it is told when it asks for more."""

import functools
import math
import threading

import numpy as np
import pytest
from numpy import zeros
from scipy import special

import tvmop
from tests import numpy_cases
from tests.checks import assert_same_bits

TABLE, CALLS = np.array([10.0, 20, 30]), 0
OPTIONS, GENERATOR = {"reduce": np.sum}, np.random.default_rng(0)


def op_of(function, signature="(n)", dtype="float64", **options):
    return tvmop.defop("op", signature=signature, dtype=dtype, **options)(function)


def test_results_may_be_left_out_of_a_signature(tmp_path):
    @tvmop.defop(signature="(n,d),(n),(d)", dtype=[("float32", "int64", "float32")])
    def pooled(x, ids, shift=None, scale=2.0, *, k):
        totals = np.zeros((k, x.shape[1]), x.dtype)
        np.add.at(totals, ids, x if shift is None else x + shift)
        return totals * scale, x[1:, 0]

    x, ids = np.ones((5, 3, 2), "float32"), np.array([0, 2, 2])
    for op in pooled, tvmop.load(tvmop.build(pooled, tmp_path, progress=False)).pooled:
        assert op.interface.alternatives == ("(n,d),(n),(d)->(r0,d),(r1)",)
        totals, rest = op(x, ids, x[0, 0], k=4)
        assert (totals[0, :, 0].tolist(), rest.shape) == ([4, 0, 8, 0], (5, 2))
        assert op(x[0].T, ids, k=3, axes=[(1, 0), 0, (1, 0), 0])[0].tolist() == [[2, 0, 4]] * 2
        with pytest.raises(ValueError, match="size k must not be negative"):
            op(x, ids, k=-1)
        with pytest.raises(ValueError, match=r"scale=3 is not among"):
            op(x, ids, scale=3, k=3)


@pytest.mark.parametrize(
    ("function", "good", "bad", "error", "message"),
    [
        (lambda x, y: x + y, (3, 3), (3, 1), ValueError, r"the shapes \(n\) and \(m\) must broadcast"),
        (
            lambda x, y: x[: len(y)] @ y,
            (5, 3),
            (2, 3),
            ValueError,
            r"must have one size, but they are \(min\(m, n\), m\)",
        ),
        (lambda x, y: x.reshape(-1, len(y)), (6, 3), (7, 3), ValueError, r"\(n\) cannot be reshaped to \(-1, m\)"),
        (lambda x, y: x.reshape(-1, len(y)), (0, 3), (7, 0), ValueError, "cannot be reshaped"),
        (lambda x, y: np.split(x, 3)[1], (6, 0), (7, 0), ValueError, "divide into 3 equal parts"),
        (lambda x, y: np.outer(x, y)[4], (5, 2), (4, 2), IndexError, "out of range: 4, for an axis .* of size n"),
        (lambda x, y: x[100] + y[-2], (101, 2), (100, 2), IndexError, "index 100 is out of range for axis 0 of x"),
        (lambda x, y: TABLE[np.arange(len(x))], (3, 0), (4, 0), IndexError, "index 3 .* whose size is 3"),
        (lambda x, y: np.squeeze(x[:, None]), (2, 0), (1, 0), ValueError, "give it `axis`"),
        (lambda x, y: x[x > 1].max(), (3, 0), (2, 0), ValueError, "no element is left"),
        (lambda x, y: x.argmax(), (3, 0), (0, 0), ValueError, "an empty axis"),
        (lambda x, y: np.average(x, weights=y), (3, 3), (1, 1), ZeroDivisionError, "sum to 0"),
    ],
)
def test_what_sizes_must_meet_is_checked_in_each_call(function, good, bad, error, message):
    op, (x, y) = op_of(function, "(n),(m)"), (np.arange(float(size)) for size in good)
    np.testing.assert_allclose(op(x, y), function(x, y), strict=True)
    with pytest.raises(error, match=f"op: .*{message}"):
        op(*(np.arange(float(size)) for size in bad))


def test_a_test_of_sizes_that_guards_an_error_is_made_in_each_call():
    source = """def guarded(x, y):
        assert len(x) > 1, f"{x.shape} is too short"
        if x.shape != y.shape or len(x) % 2:
            raise ValueError("odd")
        return x[::2]"""
    exec(source, namespace := {})  # pytest would rewrite the assertion
    op = op_of(namespace["guarded"], "(n),(m)")
    assert op(np.ones(4), np.ones(4)).shape == (2,)
    for sizes, message in {(0, 0): "line 2 .* needs 1 < n", (4, 2): "line 3 .* n == m", (3, 3): "line 3"}.items():
        with pytest.raises(ValueError, match=message):
            op(*map(np.ones, sizes))


def test_a_hand_written_backward_has_its_conditions_checked_too():
    op = op_of(lambda x: 2 * x)
    op.backward(lambda grad, x: (2 * grad.reshape(-1, 2).ravel(),), check=False)
    assert op.vjp(np.ones(4), np.ones(4))[0].tolist() == [2] * 4
    with pytest.raises(ValueError, match="cannot be reshaped"):
        op.vjp(np.ones(3), np.ones(3))


@pytest.mark.parametrize("values", [1.0, "x"])
def test_indices_that_are_written_to_are_checked(values):
    def marked(x, ids):
        out = np.zeros(4)
        out[ids] = x if values == "x" else values
        return out

    op = op_of(marked, "(n),(n)", [("float64", "int64")])
    assert op(np.ones(2), [-4, 3]).tolist() == [1, 0, 0, 1]
    for outside in 4, -5, 2**40:
        with pytest.raises(IndexError, match=f"index {outside} "):
            op(np.ones(2), [0, outside])


def into_argument(x):
    x[0] = 1


def into_view_of_argument(x):
    tail = np.asarray(x)[1:]
    tail += 1


def into_outside(x):
    TABLE[0] = x[0]


def into_broadcast(x):
    np.broadcast_to(x * 2, (2, len(x)))[0] = 1


def into_doubtful_reshape(x):
    np.exp(np.outer(x, x).T).reshape(-1)[0] = 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (into_argument, r"cannot write to its arguments: write to a copy"),
        (into_view_of_argument, "cannot write to its arguments"),
        (lambda x: np.add.at(x, [0], 1), "cannot write to its arguments"),
        (lambda x: np.exp(x, out=x), "cannot write to its arguments"),
        (into_outside, "from outside the definition cannot hold symbolic values"),
        (into_broadcast, "broadcast_to is read-only"),
        (into_doubtful_reshape, r"write x.reshape\(...\).copy\(\)"),
        (lambda x: x[x > 0], r"length of x\[mask\] depends on the data"),
        (lambda x: x[x > 0] + x[x < 0], "under the same mask"),
        (lambda x: x + np.random.normal(), "would be drawn once"),
        (lambda x: x + np.random.default_rng().normal(), "would be drawn once"),
        (lambda x: x + GENERATOR.normal(), "would be drawn once"),
        (lambda x: np.unique(x), "np.unique is not available.*np.sort or np.bincount"),
        (lambda x: np.nanmedian(x), "np.nanmedian is not available.*nearest that is there is np.(nanmean|median)"),
        (lambda x: np.fft.rfft(x), "np.fft.rfft is not available.*no complex numbers"),
        (lambda x: special.comb(x, 2), "scipy.special.(comb|binom) is not available"),
        (lambda x: np.multiply.accumulate(x), "np.multiply.accumulate is not available"),
        (lambda x: np.pad(x, 1, "median"), "np.pad: mode='median' is not available: there are constant, edge"),
        (lambda x: x.sum(1), "np.sum: .*axis 1 is out of bounds"),
        (lambda x: np.zeros(x.argmax()), "np.zeros: a size must follow from the arguments' shapes"),
        (lambda x: np.bincount(x > 0), "give minlength"),
        (lambda x: x[x], "must hold integers or booleans"),
        (lambda x: x * np.array([1j]), "real numbers"),
        (lambda x: x[:1] * np.random.default_rng(0).random(3 << 20), "over the limit of 16 MiB"),
    ],
)
def test_a_refusal_has_the_line_and_what_to_write(function, message):
    with pytest.raises(tvmop.DefinitionError, match=rf"test_arrays.py, line \d+\): .*{message}"):
        op_of(function)(np.ones(3))


def padded(x, width=1, make=zeros):
    out = make(len(x) + width)
    out[width:] = x
    return out


def depth(x, count):
    return padded(x) if not count else depth(padded(x), count - 1)


def imports_inside(x):
    import numpy
    from scipy.special import softmax

    return softmax(x) + numpy.ones(len(x))


class Model:
    table = TABLE

    def __call__(self, x):
        return x[::-1] + np.ones(len(x))

    def features(self, x):
        return padded(x)


def in_a_closure():
    ones, weights, features = np.ones, np.array([1.0, 2]), Model().features
    return lambda x: features(ones(len(x)) * weights[(x > 1).astype(int)])


MODEL, WIDER = Model(), functools.partial(padded, width=2)


def type_tests(x):
    tests = isinstance(len(x), int), isinstance(x[0], float), type(x) is np.ndarray, hasattr(x.sum(), "__len__")
    return x * sum(2**k * test for k, test in enumerate((*tests, isinstance(x.sum(), np.ndarray | list))))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: depth(x, 2),
        imports_inside,
        in_a_closure(),
        lambda x: WIDER(MODEL.features(MODEL(x))) + MODEL.table[np.argmin(x)],
        type_tests,
        lambda x: np.stack([*map(padded, [x, -x])]),
        lambda x: numpy_cases.slices_assigned(x, np.outer(x, x))[1],
        lambda x: x * (OPTIONS["reduce"] is np.sum) * isinstance(TABLE, np.ndarray) * isinstance(len(TABLE), int),
        lambda x: x[:, None] * special.roots_legendre(3)[0] + np.linalg.inv(np.diag(TABLE))[0] + tvmop.ops.exp(-TABLE),
        lambda x: x.astype(float) * np.zeros(1, np.float32).itemsize / math.prod(x.shape),
    ],
)
def test_helpers_are_followed(function):
    x = np.arange(4.0)
    np.testing.assert_allclose(op_of(function)(x), function(x), strict=True)


def test_a_definition_assigns_to_the_real_variables():
    count, before = 0, CALLS

    def counted(x):
        global CALLS
        nonlocal count
        CALLS, count = CALLS + 1, count + 1
        return x * CALLS

    assert op_of(counted)(np.ones(1)) == before + 1
    assert (CALLS, count) == (before + 1, 1)


def test_other_threads_see_numpy_itself():
    seen = []

    def look():
        seen.append(type(zeros(2)))

    def function(x, start=threading.Thread(target=look)):  # noqa: B008
        start.start()
        start.join()
        return x + np.zeros(len(x))

    op_of(function)(np.ones(2))
    assert seen == [np.ndarray]


def test_constants_are_stored_in_the_library(tmp_path, run_python):
    table = np.random.default_rng(0).normal(size=(1000, 3)).astype(">f8")[::-1]
    expected = table[[5, -1]].sum()
    tvmop.build(op_of(lambda ids: table[ids].sum(), dtype="int64"), tmp_path / "built", progress=False)
    table[:] = 0
    assert float(run_python("import tvmop; print(tvmop.load('built').op([5, -1]))")) == pytest.approx(expected)


def piecewise(x, k):
    out = np.zeros_like(np.asarray(x))
    out[x > 0] = np.log(x[x > 0])
    out[x < -1] += 1
    return out + TABLE[k] + np.interp(x, [0, 1, 3], TABLE) + np.polyval(TABLE, x)


def test_a_formula_takes_masks_and_tables():
    op, x, k = tvmop.defop(dtype=[("float64", "int64")])(piecewise), np.array([-2, -0.5, 0.5, 2, 9]), np.arange(5) - 2
    np.testing.assert_allclose(op(x, k), piecewise(x, k))
    tvmop.check_grad(op, x, k)
    with pytest.raises(IndexError, match=r"out of range for a table of shape \(3,\)"):
        op(x, 3)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "float16", "float32"])
def test_dtypes_are_numpys(dtype, random):
    def function(x):
        square = x.reshape(-1, 3)
        found = (
            np.sort(x),
            np.pad(x, 1),
            square.T @ square,
            np.einsum("ij,ij->j", square, square),
            x.argmin(),
            np.tril(square),
        )
        return tuple(
            own.astype(own.dtype) for own in (*found, np.concatenate([x, np.int8([1])]), np.nanmax(x), x.cumsum())
        )

    x = random.integers(-3, 4, 12).astype(dtype)
    for got, expected in zip(op_of(function, dtype=dtype)(x), function(x), strict=True):
        assert_same_bits(got + got.dtype.type(0), expected + expected.dtype.type(0))


@pytest.mark.parametrize("shape", [(0,), (1,), (70, 13), (3, 1000), (100_003,)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
def test_a_sort_is_stable_and_has_nan_last(shape, dtype, random):
    x = (random.normal(size=shape) * 30).astype(dtype)
    if dtype != "int8":
        x[random.random(shape) < 0.1] = random.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0])
        x[..., :6] = [np.nan, 0.0, np.inf, -0.0, -np.nan, 0.0][: shape[-1]]
    order, values = op_of(lambda x: (x.argsort(), np.sort(x)), dtype=dtype)(x)
    assert_same_bits(order, x.argsort(stable=True))
    assert_same_bits(values, np.take_along_axis(x, order, -1))


def test_einsum_finds_a_good_order():
    op = op_of(lambda a, v: np.einsum("ij,jk,kl,l->i", a, a, a, v), "(n,n),(n)")
    n = 1500  # in the order written, that would be 5e12 products
    assert op(np.ones((n, n)), np.ones(n))[0] == n**3


def test_views_store_nothing():
    op = op_of(lambda x: (x.T[::2, None].swapaxes(0, 2)[1:] * 2).sum(), "(n,m)")
    assert "whole" not in str(tvmop.profile(op, np.ones((900, 700)))).partition("forward and backward")[0]


@pytest.mark.parametrize("exponent", [-0.5, 1.5, -1.5, -2, 4, 5, -12, 15.5])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_powers_are_within_two_ulp(exponent, dtype, random):
    import mpmath

    op, edges = tvmop.defop("op", dtype=dtype)(lambda x: x**exponent), [0, -0.0, np.inf, -np.inf, np.nan, -2]
    x = np.exp(random.uniform(-1, 1, 300) * random.choice([3, 80], 300)).astype(dtype)
    with np.errstate(all="ignore"), mpmath.workprec(100):
        assert_same_bits(op(np.array(edges, dtype)), np.array(edges, dtype) ** exponent)
        for got, factor, order, limit in (
            (op(x), 1, exponent, 2),
            (op.vjp(np.ones_like(x), x)[0], exponent, exponent - 1, 4),
        ):
            exact = [factor * mpmath.mpf(float(own)) ** order for own in x]
            rounded = np.array(list(map(float, exact))).astype(dtype)
            errors = np.array([float(abs(a - float(b))) for a, b in zip(exact, got, strict=True)]) / np.spacing(
                abs(rounded)
            )
            assert np.all((errors <= limit) | (got == rounded))


def test_joining_honours_casting():
    x = np.array([1.5, -2.5])
    with pytest.raises(tvmop.DefinitionError, match="cannot cast float64 to int32"):
        op_of(lambda x: np.concatenate([x, x], dtype="int32"))(x)
    with pytest.raises(tvmop.DefinitionError, match="cannot cast float64 to float32"):
        op_of(lambda x: np.hstack([x, x], dtype="float32", casting="safe"))(x)
    assert op_of(lambda x: np.concatenate([x, x], dtype="int32", casting="unsafe"))(x).tolist() == [1, -2, 1, -2]
