"""What a signature can say: optional arguments, run-time sizes, chosen axes and alternatives."""

import inspect
import math
from functools import partial

import dask.array as da
import numpy as np
import pytest
from tvm import te

import tvmop
from tests.checks import assert_close, assert_same_bits
from tests.gufunc_ops import inner, product, running
from tvmop import ops
from tvmop.registry import DEFINITIONS

defop = partial(tvmop.defop, dtype="float64")


@defop(signature="(n),(n),(n)->(n)")
def normalised(x, scale=None, shift=None):
    y = x / np.sqrt(ops.mean(x * x))
    y = y if scale is None else y * scale
    return y if shift is None else y + shift


@defop(signature="(n),(n)->(k)", dtype=[("float64", "int64")])
def segment_sum(x, ids, *, k):
    return tvmop.scatter_add((k,), x, lambda i: ids[i])


@defop(signature="(n)->(n)", attrs={"by": int})
def rolled(x, by=1):
    return te.compute(x.shape, lambda i: x[(i - by) % x.shape[0]])


@defop(signature="(n)->()", attrs={"step": int})
def wrapped(x, step):
    return x[step * 8 % x.shape[0]]


@defop(signature="(...)->()", combine="repeat")
def norm(x, axis=None, *, keepdims=False):
    return np.sqrt(np.sum(x * x, axis=axis, keepdims=keepdims))


@defop(signature="(...),[]()->(...)")
def tempered(x, log_scale, axis=-1):
    return ops.softmax(x * np.exp(log_scale), axis)


@pytest.fixture
def built(device):
    return device.build("signatures", [normalised, segment_sum, rolled, norm, tempered])


def test_optional_arguments(device, built, random):
    x, scale, shift = random.normal(size=(3, 5)), random.normal(size=5), random.normal(size=5)
    plain = x / np.sqrt((x * x).mean(-1, keepdims=True))
    assert_close(device.call(built.normalised, x), plain)
    assert_close(device.call(built.normalised, x, None, shift), plain + shift, scale=1)
    assert_close(device.call(built.normalised, x.T, scale, axes=[0, 0, 0]), (plain * scale).T)
    dx, dscale, dshift = device.call(built.normalised.vjp, x, x, None, shift)
    assert dx.shape == x.shape and dscale is None
    assert_close(dshift, x.sum(0), scale=1)


@pytest.mark.parametrize("is_right", [True, False])
def test_a_hand_written_backward_is_checked_with_and_without_an_argument(is_right):
    @defop(signature="(n),(n)->(k)", attrs={"power": int})
    def scaled(x, weight=None, *, k, power=2):
        return te.compute((k,), lambda j: j * power * ops.sum(x if weight is None else x * weight)[()])

    @scaled.backward
    def _(grad, x, weight, *, k, power):
        total = ops.sum(te.compute((k,), lambda j: j * power * grad[j]))
        return (total * (x * 0 + is_right), None) if weight is None else (total * weight, total * x)

    if is_right:
        assert scaled.vjp(np.ones(3), np.ones(2), k=3, power=5)[0].tolist() == [15, 15]
    else:
        with pytest.raises(tvmop.GradientError, match="wrong gradient in x"):
            scaled.vjp(np.ones(3), np.ones(2), np.ones(2), k=3)


def test_sizes_and_integers_are_given_in_each_call(device, built, random):
    x, ids = random.normal(size=(2, 6)), np.array([0, 3, 3, 1, 0, 3])
    for k in 4, 9, np.int8(5):
        assert_close(
            device.call(built.segment_sum, x, ids, k=k), np.array([np.bincount(ids, row, k) for row in x]), scale=1
        )
    assert_same_bits(device.call(built.segment_sum.vjp, x[:, :4], x, ids, k=4)[0], x[:, ids])
    assert segment_sum.infer(x.T, ids, k=7, axes=[0, 0, 0]).shape == (7, 2)
    for by in -7, 0, 2:
        assert_same_bits(device.call(built.rolled, x, by, axis=0), np.roll(x, by, 0))
    assert len(segment_sum.interface.variants) == len(rolled.interface.variants) == 1


def test_a_schedule_serves_every_size_and_form():
    @defop(signature="(n),(n)->(k)", attrs={"start": int})
    def moments(x, weight=None, *, k, start=0):
        i, y = te.reduce_axis((0, x.shape[0])), x if weight is None else x * weight
        return te.compute((k,), lambda j: te.sum(y[i] * (j + start), axis=i), name="moments")

    @moments.schedule("cpu")
    def in_fours(sch):
        sch.vectorize(sch.split(sch.get_loops(sch.get_sblock("moments"))[-2], [None, 4])[1])

    assert moments(np.ones(3), k=6).tolist() == [0, 3, 6, 9, 12, 15]
    assert moments(np.ones(3), np.full(3, 2.0), k=2, start=-1).tolist() == [-6, 0]


def test_a_reduction_over_any_axes(device, built, random):
    x = random.normal(size=(3, 4, 5)).transpose(1, 2, 0)
    for axis, keepdims in (None, False), ((0, 2), True), (-2, False), ((), False):
        expected = np.sqrt((x * x).sum(axis, keepdims=keepdims))
        assert_close(np.asarray(device.call(built.norm, x, axis, keepdims=keepdims)), expected)


@pytest.mark.parametrize("shape", [(2, 3), (40, 70)])
def test_any_axes_beside_an_argument_with_no_leading_axes(device, built, shape, random):
    x, grad, log_scale = random.normal(size=shape), random.normal(size=shape), np.array(0.5)
    for axis in 0, 1, None:
        y = ops.softmax(x * np.exp(log_scale), axis)
        assert_close(device.call(built.tempered, x, log_scale, axis), y, 10)
        dz = ops.softmax.vjp(grad, x * np.exp(log_scale), axis)[0] * np.exp(log_scale)
        for got, right in zip(
            device.call(built.tempered.vjp, grad, x, log_scale, axis), (dz, np.vdot(dz, x)), strict=True
        ):
            assert_close(np.asarray(got), right, 10, 1)


def test_dask_combines_a_users_reduction_without_joining_chunks(random):
    x = random.normal(size=(9, 4))
    lazy = norm(da.from_array(x, 2), axis=0)
    assert not any("concatenate" in str(task) for task in dict(lazy.dask).values())
    assert lazy.chunks == ((2, 2),)
    assert_close(lazy.compute(), np.linalg.norm(x, axis=0))
    assert ops.mean(da.full(10, 1.7e308, chunks=1)).compute() == 1.7e308


def test_a_sampler_with_a_signature_takes_the_keywords_and_dask_arrays(random):
    @defop(signature="(n),(n)->(k)")
    def draws(x, weight=None, *, k, seed):
        return ops.random_gamma(ops.sum(x if weight is None else x * weight), size=k, seed=seed)

    x = random.uniform(1, 2, (10, 3))
    expected = draws(x, k=4, seed=1)
    assert len(np.unique(expected)) == 40
    assert_same_bits(draws(x.T, k=4, seed=1, axes=[0, 0]), expected.T)
    assert_same_bits(draws(da.from_array(x, (4, 2)), k=4, seed=1).compute(), expected)
    assert_same_bits(draws(da.from_array(x.T, (2, 4)), np.ones(3), k=4, seed=1, axes=[0, 0, 1]).compute(), expected)


def test_alternatives_are_chosen_by_rank(random):
    @defop(signature=["(m,n),(n)->(m,n)", "(n),(n)->(n)"], nonempty="n")
    def centred(x, centre):
        return (x - centre) / (x.shape[0] if x.ndim == 2 else 1)

    x = random.normal(size=(2, 4, 3))
    assert_close(centred(x, x[0, 0]), (x - x[0, 0]) / 4)
    assert_close(centred(x[0, 1], x[0, 0]), x[0, 1] - x[0, 0])
    with pytest.raises(ValueError, match=r"centred: x has shape \(2, 0\), and the op is not defined where n is empty"):
        centred.infer(np.ones((2, 0)), np.ones(0))


@defop(signature="(m,n)->(m)", dtype="float64")
def largest_step(x):
    return te.compute((x.shape[0], x.shape[1] - 1), lambda i, j: x[i, j + 1] - x[i, j]).max(axis=1)


@defop(signature="(a,b)->(a)", dtype="float64")
def twice_largest_step(x):
    return 2 * largest_step(x)


@pytest.mark.parametrize("op", [largest_step, twice_largest_step])
def test_an_empty_axis_is_refused_inside_a_definition_too(op, tmp_path):
    x = np.array([[1.0, 4.0, 5.0]])
    for own in op, getattr(tvmop.load(tvmop.build([op], tmp_path, progress=False)), op.__name__):
        for _ in range(2):  # the first leaves a prepared call, which asks the entry
            assert own(x) == own(x[:, :2]) > 0
            assert own(x[:0]).shape == (0,)
            for call in own, own.infer, lambda x, own=own: own.vjp(np.ones(1), x):
                with pytest.raises(ValueError, match=r"x \(1, 1\), it calls max, and an empty axis has no"):
                    call(x[:, :1])


def test_a_built_library_agrees_with_the_definitions(tmp_path, random):
    library = tvmop.load(tvmop.build([normalised, segment_sum, norm], tmp_path, progress=False))
    x, ids = random.normal(size=(4, 3)), np.array([1, 0, 1, 1])
    for name, args, keywords in (
        ("normalised", (x,), {"axis": 0}),
        ("normalised", (x, None, x[0]), {}),
        ("segment_sum", (x, ids), {"k": 2, "axes": [0, 0, 0]}),
        ("norm", (x, 0), {"keepdims": True}),
    ):
        built, direct = getattr(library, name), globals()[name]
        y = direct(*args, **keywords)
        assert_same_bits(built(*args, **keywords), y)
        assert_same_bits(built.vjp(y, *args, **keywords)[0], direct.vjp(y, *args, **keywords)[0])
    assert_same_bits(
        library.lookup("segment_sum", ("float64", "int64"), 1, k=3)(x[:, 0], ids), segment_sum(x[:, 0], ids, k=3)
    )


INSIDE = {
    "axis": lambda x, ids: running(x, axis=0) * inner(x, x, axis=0, keepdims=True),
    "axes": lambda x, ids: ops.matmul(x, x, axes=[(1, 0), (0, 1), (0, 1)]) + ops.trace(x, axes=[(1, 0)]),
    "axes of a reduction": lambda x, ids: ops.softmax(x, axes=[0, 1]),
    "optional dimension": lambda x, ids: product(x, ops.sum(x, 0)) * 1 + ops.sum(product(ops.sum(x, 1), x)),
    "optional argument": lambda x, ids: normalised(x) + normalised(x, shift=x),
    "literal size": lambda x, ids: segment_sum(x, ids, k=4),
    "named size": lambda x, ids: segment_sum(x, ids, k=x.shape[0] + x.shape[1]),
    "named integer": lambda x, ids: rolled(x, x.shape[0]) + ops.sum(ops.diagonal(x, x.shape[1] - x.shape[0])),
    "any axes": lambda x, ids: x / norm(x, 0, keepdims=True),
    "leading axes in brackets": lambda x, ids: ops.hsigmoid_loss(ops.sum(x, 0), ops.max(ids), x),
}


@pytest.mark.parametrize("name", INSIDE)
def test_a_call_inside_a_definition_gives_what_it_gives_outside(name, random):
    x, ids = random.normal(size=(3, 4)), np.array([1, 0, 3, 1])
    if name == "leading axes in brackets":
        expected = ops.hsigmoid_loss(x.sum(0)[None], ids.max()[None], x)[0]
    else:
        expected = INSIDE[name](x, ids)
    result = ",".join("pq"[: np.ndim(expected)])
    op = defop("outer", signature=f"(n,m),(m)->({result})", dtype=[("float64", "int64")])(INSIDE[name])
    assert_close(np.asarray(op(x, ids)), expected, 10, 1)
    tvmop.check_grad(op, x, ids)


@pytest.mark.parametrize("name", ["var", "max", "logsumexp", "matmul", "diag", "take", "hsigmoid_loss"])
def test_a_user_can_declare_what_a_built_in_op_does(name, random):
    builtin = DEFINITIONS[name]
    interface = builtin.interface
    twin = tvmop.defop(
        name,
        signature=interface.alternatives,
        dtype=[next(variant.inputs for variant in interface.variants if variant.inputs[0] == "float64")],
        attrs={key: int for key in ("ddof", "k") if key in interface.parameters.attrs},
        together=interface.together,
        nonempty={"...": "it is empty"} if interface.nonempty else (),
        combine=interface.combine,
    )(builtin.__wrapped__)
    x, ids = random.normal(size=(3, 3)), np.array([2, 0, 1])
    args = {"matmul": (x, x[0]), "take": (x, ids, 0), "hsigmoid_loss": (x, ids, x)}.get(name, (x, 1))
    assert_same_bits(twin(*args), getattr(ops, name)(*args))


def test_stop_gradient_and_checked_index():
    rounded = defop("rounded")(lambda x: x + tvmop.stop_gradient(np.rint(x) - x))
    assert rounded(np.array([1.25])) == 1 and rounded.vjp(np.array([3.0]), np.array([1.25]))[0] == 3
    shifted = defop("shifted", signature="(n)->(n)")(lambda x: x - tvmop.stop_gradient(ops.max(x)))
    assert shifted.vjp(np.ones(3), np.arange(3.0))[0].tolist() == [1, 1, 1]

    @defop(signature="()->(k)", dtype="int64")
    def one_hot(label, *, k):
        return te.compute((k,), lambda j: j == tvmop.checked_index(label[()], k, "the classes"))

    assert one_hot([2, 0], k=3).tolist() == np.eye(3, dtype=bool)[[2, 0]].tolist()
    with pytest.raises(IndexError, match=r"index 3 at position \[1\] of label is out of range for the classes"):
        one_hot([2, 3], k=3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: segment_sum(x, [0, 0, 0]), TypeError, r"segment_sum\(x, ids, \*, k\): missing .* 'k'"),
        (lambda x: segment_sum(x, [0, 0, 0], k=-1), ValueError, "segment_sum: k is a size, so it must be from 0"),
        (lambda x: segment_sum.infer(x, [0, 0, 0], k=2**40), ValueError, "segment_sum: k is a size"),
        (lambda x: segment_sum(x, [0, 0, 0], k=2.0), TypeError, "segment_sum: k must be an integer, not 2.0"),
        (lambda x: segment_sum(x, [0, 0, 2], k=2), IndexError, "index 2 .* whose size is 2"),
        (lambda x: rolled(x, 2**63), TypeError, "rolled: by must be an integer below"),
        (lambda x: inner(x, x.T, axis=0), ValueError, r"inner: b must have the core axes \(i\), where i is 2"),
        (lambda x: inner(x, x[0], axis=1), np.exceptions.AxisError, "inner: b: axis 1 is out of bounds"),
        (lambda x: inner(x, None), TypeError, "inner: b"),
        (lambda x: ops.take(x, [0], axes=[0, 0, 0]), TypeError, "take: .* its own axis"),
        (lambda x: ops.sum(x, 0, axes=[1]), TypeError, "sum: cannot specify both"),
        (lambda x: wrapped(x, 2**61), OverflowError, "wrapped: a Python integer has grown"),
        (lambda x: ops.softmax(x, keepdims=True), TypeError, "softmax: .* keepdims"),
        (lambda x: ops.hsigmoid_loss(x, x.astype(int), x), ValueError, r"label .* does not fit \[n\]\(1\?\)"),
        (lambda x: ops.hsigmoid_loss(x[0], [0], x), ValueError, "hsigmoid_loss: x must have 2 axes"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 3)))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x, w=None: x, {}, r'to make it optional, give a signature such as "\(\),\(\)->\(\)"'),
        (lambda x, a=None, b=None, c=None, d=None, e=None: x, {"signature": "()," * 5 + "()->()"}, "up to 4 optional"),
        (lambda x, k: x, {"signature": "(n)->(k)"}, r"a shape for each of 2 arguments \(x, k\)"),
        (lambda x, *, n: x, {"signature": "(n)->(n)"}, "an argument has the size n"),
        (lambda x, k: x, {"attrs": {"k": int}}, "needs a signature"),
        (lambda x: x, {"signature": "(...)->()"}, "needs a parameter `axis`"),
        (lambda x, y, axis=0: x, {"signature": "(...),(...)->()"}, "first argument alone"),
        (lambda x, y: x, {"signature": "(n*),(n*)->()"}, r"n\* must stand in exactly one argument"),
        (lambda x: x, {"signature": "(n?)->(n)"}, r"n must be written n\? each time"),
        (lambda x: x, {"signature": ["(n)->(n)", "(n)->(n),()"]}, "numbers of arguments and results"),
        (lambda x: x, {"signature": "(n)->(n)", "nonempty": "m"}, "nonempty names 'm'"),
        (lambda x: x, {"signature": "(n)->()", "combine": "repeat"}, "needs the signature"),
        (lambda x, y: x, {"signature": "(),()->()", "together": ("x", "y")}, "must name optional arguments"),
        (lambda x: inner(x, x, axis=1), {"signature": "(n)->()"}, "line .*inner: a: axis 1 is out of bounds"),
        (lambda x: ops.diag(x), {"signature": "(a,b,c)->()"}, r"diag: x must have 1 or 2 axes, not shape \(a, b, c\)"),
        (lambda x: ops.matmul(x, x), {"signature": "(a,b)->(a,b)"}, r"the shapes \(a, b\) and \(a, b\) do not fit"),
    ],
)
def test_bad_definitions(function, options, message):
    with pytest.raises(tvmop.DefinitionError, match=message):
        assert defop("op", **options)(function).interface


@pytest.mark.parametrize("extra", [{}, {"req": ["kWriteTo", "kAddTo"], "attrs": ["req"], "target": "gpu"}])
def test_a_definition_in_mxnets_style_is_shown_the_form_to_use(extra):
    def exp2(dtype, ndim):
        x = te.placeholder([te.var() for _ in range(ndim)], dtype)
        return None, [x, te.compute(x.shape, lambda *i: 2 ** x[i])]

    options = {"name": "exp2", "target": "cpu", "auto_broadcast": True, "dtype": ["float32"], "ndim": [5]} | extra
    with pytest.raises(tvmop.DefinitionError, match="style of MXNet") as raised:
        tvmop.defop(**options)(exp2)
    shown, scope = str(raised.value).split("\n\n")[1:-1], {"tvmop": tvmop}
    exec(inspect.cleandoc("\n" + "\n".join(shown)), scope)
    assert scope["exp2"](np.array([[3.0]])) == math.exp2(3)


def test_filled_tensors():
    def filled(x):
        return np.ones_like(x).sum() + np.full_like(x, 2.5) + np.zeros_like(x, dtype="int32")

    x = np.arange(4.0)
    np.testing.assert_array_equal(tvmop.defop(signature="(n)->(n)", dtype="float64")(filled)(x), filled(x))


def test_a_size_from_jax():
    import jax

    @tvmop.defop(signature="(n),(n),(n)->(k)", dtype=[("float32", "int32", "float32")])
    def counts(x, ids, weights=None, *, k):
        return tvmop.scatter_add((k,), x if weights is None else x * weights, lambda i: ids[i])

    x, ids = jax.numpy.ones(3), jax.numpy.array([0, 2, 2], "int32")
    assert counts(x, ids, k=ids.max() + 1).tolist() == [1, 0, 2]
    with pytest.raises(TypeError, match="k is traced"):
        jax.jit(lambda k: counts(x, ids, k=k))(3)
    with pytest.raises(TypeError, match=r"no kernel takes \(float64, int32, None\)"):
        counts(np.ones(3), np.zeros(3, "int32"), k=1)
