"""Users' ops over whole tensors, with no schedule and no backward, against PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from tvm import te, topi

import tvmop
from examples import index_expressions, tensor_ops
from tests.checks import assert_close, assert_same_bits
from tests.devices import Emulated
from tvmop import ops


def count_loss(counts, r, logits):
    p = logits.softmax(-1)
    return -((counts + r).lgamma() - r.lgamma() - (counts + 1).lgamma() + r * p.log() + counts * (-p).log1p()).sum(
        (-2, -1)
    )


EXAMPLES = {
    "sqdist": (
        lambda a, b: ((a[..., None, :] - b[..., None, :, :]) ** 2).sum(-1),
        [[(9, 21), (70, 21)], [(2, 1, 3, 4), (5, 2, 4)]],
    ),
    "layer_norm": (
        lambda x, scale, shift: functional.layer_norm(x, x.shape[-1:]) * scale + shift,
        [[(37,)] * 3, [(300, 37), (37,), (37,)], [(5,), (2, 3, 5), (3, 5)]],
    ),
    "conv2d": (
        lambda image, filters: functional.conv2d(image, filters, stride=2, padding=1),
        [[(3, 9, 12), (5, 3, 3, 2)], [(4, 2, 7, 40), (19, 2, 3, 3)]],
    ),
    "max_pool": (lambda images: functional.max_pool2d(images, 3, 2, 1), [[(2, 3, 9, 41)]]),
    "embedding": (lambda table, word: table[word], [[(11, 70), np.arange(60).reshape(6, 10) % 7]]),
    "cross_entropy": (
        lambda logits, label: functional.cross_entropy(logits, label, reduction="none"),
        [[(40, 13), np.arange(40) % 13]],
    ),
    "count_loss": (count_loss, [[(6, 5), (5,), (6, 5)], [(3, 6, 5), (5,), (6, 5)]]),
}


def assert_matches_torch(op, reference, args, call=lambda function, *args: function(*args), factor=30):
    tensors = [
        torch.tensor(x.astype(float), requires_grad=True) if x.dtype.kind == "f" else torch.tensor(x) for x in args
    ]
    expected = reference(*tensors)
    grad = np.asarray(np.random.default_rng(1).normal(size=expected.shape), args[0].dtype)
    expected.backward(torch.tensor(grad.astype(float)))
    pairs = [(call(op, *args), expected.detach())]
    for gradient, tensor in zip(call(op.vjp, grad, *args), tensors, strict=True):
        if tensor.requires_grad:
            pairs.append((gradient, torch.zeros_like(tensor) if tensor.grad is None else tensor.grad))
    for got, right in pairs:
        assert_close(np.asarray(got), right.numpy(), factor, scale=1 + np.max(abs(right.numpy()), initial=0))


def drawn(shapes, random, dtype="float64"):
    return [np.asarray(random.uniform(0.2, 2, s), dtype) if isinstance(s, tuple) else s for s in shapes]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(device, name, dtype, random):
    op, (reference, cases) = getattr(device.build("tensor_ops", tensor_ops), name), EXAMPLES[name]
    for shapes in cases:
        assert_matches_torch(op, reference, drawn(shapes, random, dtype), device.call)


def summed(shape, term):
    axes = [te.reduce_axis((0, size)) for size in shape]
    return te.sum(term(*axes), axis=axes)


def padded(x):
    return te.compute(
        (x.shape[0], x.shape[1] + 3), lambda i, j: te.if_then_else(te.all(j >= 2, j < x.shape[1] + 2), x[i, j - 2], 0.5)
    )


def running_sum(x):
    return te.compute(x.shape, lambda i, j: summed([j + 1], lambda k: x[i, k]))


# Each maps a matrix to a matrix, in tvmop and in PyTorch.
PIECES = {
    "tanh": (topi.tanh, torch.tanh),
    "square": (lambda x: x * x / 3, lambda x: x * x / 3),
    "transpose": (topi.transpose, lambda x: x.mT),
    "flip": (lambda x: topi.flip(x, 1), lambda x: x.flip(-1)),
    "pad": (padded, lambda x: functional.pad(x, (2, 1), value=0.5)),
    "stride": (
        lambda x: te.compute((x.shape[0], (x.shape[1] + 1) // 2), lambda i, j: x[i, 2 * j]),
        lambda x: x[..., ::2],
    ),
    "repeat": (
        lambda x: te.compute((x.shape[0], 2 * x.shape[1]), lambda i, j: x[i, j // 2]),
        lambda x: x.repeat_interleave(2, -1),
    ),
    "roll": (lambda x: te.compute(x.shape, lambda i, j: x[i, (j + 1) % x.shape[1]]), lambda x: x.roll(-1, -1)),
    "join": (lambda x: topi.concatenate([x, np.sin(x)], 1), lambda x: torch.cat([x, x.sin()], -1)),
    "centre": (lambda x: x - ops.mean(x, 0, keepdims=True) / 2, lambda x: x - x.mean(-2, keepdim=True) / 2),
    "peak": (lambda x: x + topi.max(x, 1, keepdims=True), lambda x: x + x.amax(-1, keepdim=True)),
    "least": (lambda x: x * ops.min(x), lambda x: x * x.amin((-2, -1), keepdim=True)),
    "prod": (lambda x: x + topi.prod(np.cos(x), 0, keepdims=True), lambda x: x + x.cos().prod(-2, keepdim=True)),
    "gram": (lambda x: np.tanh(x @ topi.transpose(x)), lambda x: (x @ x.mT).tanh()),
    "softmax": (lambda x: ops.softmax(x, 0), lambda x: x.softmax(-2)),
    "topi softmax": (topi.nn.softmax, lambda x: x.softmax(-1)),
    "running sum": (running_sum, lambda x: x.cumsum(-1)),
    "relu": (lambda x: topi.nn.relu(x - 0.7) + x / 4, lambda x: (x - 0.7).relu() + x / 4),
    "distance": (lambda x: tensor_ops.sqdist(x, x / 2) / 9, lambda x: EXAMPLES["sqdist"][0](x, x / 2) / 9),
    "norm": (
        lambda x: tensor_ops.layer_norm(x, ops.mean(x, 0), x),
        lambda x: functional.layer_norm(x, x.shape[-1:]) * x.mean(-2, keepdim=True) + x,
    ),
}


def composition(names):
    def apply(side, x):
        for name in names:
            x = PIECES[name][side](x)
        return x

    op = tvmop.defop("composed", signature="(m,n),(n)->(p,q)", dtype="float64")(lambda x, w: apply(0, x * w))
    return op, lambda x, w: apply(1, x * w[..., None, :])


@pytest.mark.parametrize("name", PIECES)
def test_each_piece(name, random):
    op, reference = composition([name])
    for shapes in [(5, 19), (19,)], [(3, 1, 4, 3), (2, 3)]:
        assert_matches_torch(op, reference, drawn(shapes, random))


@pytest.mark.parametrize("emulated", [False, True])
def test_random_compositions(emulated, random):
    device = Emulated("emulated")

    @settings(max_examples=4 if emulated else 15, deadline=None, derandomize=True, database=None)
    @given(st.lists(st.sampled_from(list(PIECES)), min_size=2, max_size=4), st.integers(2, 9), st.integers(2, 37))
    def check(names, m, n):
        op, reference = composition(names)
        args = drawn([(3, m, n), (n,)], random)
        if emulated:
            device.prepare()
            with device.emulator.compiling():
                assert_matches_torch(op, reference, args, device.call, 1e4)
        else:
            assert_matches_torch(op, reference, args, factor=1e4)

    check()


def vector_op(formula, signature="(n)->(n)", **options):
    return tvmop.defop("op", signature=signature, **{"dtype": "float64"} | options)(formula)


def each(element):
    return vector_op(lambda x: te.compute(x.shape, lambda i: element(x[i])))


def test_arithmetic_is_ieee_through_te_and_topi():
    x = np.array([np.nan, np.inf, 1e-30, -0.0])
    with np.errstate(all="ignore"):
        assert_same_bits(each(lambda v: te.abs(v) * 0.0)(x), abs(x) * 0.0)
        assert_same_bits(each(lambda v: (v + 1.0) - 1.0)(x), (x + 1) - 1)
        assert_same_bits(each(lambda v: v / 0.0)(x), x / 0.0)
        assert_same_bits(each(lambda v: te.max(v, 2.0))(x), np.maximum(x, 2))
        assert_same_bits(vector_op(lambda t: topi.subtract(t, t))(x), x - x)
        assert_same_bits(vector_op(lambda t: topi.not_equal(t, t))(x), x != x)
        assert_same_bits(vector_op(topi.tanh)(x), ops.tanh(x))
        assert_same_bits(vector_op(topi.sinh)(x), ops.sinh(x))
    largest = vector_op(lambda t: topi.max(t), "(n)->()")
    assert_same_bits(largest([[1, np.nan], [-np.inf, -np.inf]]), [np.nan, -np.inf])
    assert largest(np.zeros(0)) == -np.inf
    assert (tensor_ops.max_pool(np.full((1, 1, 2, 2), -np.inf)) == -np.inf).all()


def test_sizes_and_indices_are_like_python_numbers():
    op = vector_op(
        lambda x: te.compute(x.shape, lambda i: x[i] * (1.0 / x.shape[0]) + i / 3), dtype=["float32", "float64"]
    )
    assert_same_bits(op(np.ones(3)), 1 / 3 + np.arange(3) / 3)
    assert op(np.ones(3, "float32")).dtype == np.float32


def test_whole_tensors_compare_by_element():
    assert_same_bits(vector_op(lambda x: np.where(x == 0, 5.0, x != 2))(np.arange(3.0)), [5.0, 1, 0])


def test_tvm_is_unchanged_outside_a_definition():
    tensor_ops.sqdist.infer(np.ones((2, 2)), np.ones((2, 2)))
    x = te.placeholder((4,), "float32")
    assert isinstance(x[0], te.TensorSlice)
    assert (np.int64(2) * te.var("n")).ty == "int32"


def test_an_untaken_branch_in_a_later_stage_puts_no_nan_in_the_gradient():
    def masked(x):
        roots = topi.sqrt(x)
        return te.compute((), lambda: summed(x.shape, lambda k: te.if_then_else(x[k] > 0, roots[k], 0.0)))

    assert_same_bits(vector_op(masked, "(n)->()").vjp(1.0, np.array([4.0, -1.0, 0.0]))[0], [0.25, 0, 0])


def test_a_gather_backward_does_not_grow_with_batch_times_table(random):
    op = vector_op(
        lambda table, i: tensor_ops.embedding(np.tanh(table), i), "(v,d),()->(d)", dtype=[("float64", "int64")]
    )
    table, words = (
        random.normal(size=(200_000, 2)),
        random.integers(0, 200_000, 300_000),
    )  # their product fits no memory
    assert_matches_torch(op, lambda table, i: table.tanh()[i], [table, words])


def test_gradients_summed_over_a_long_batch_are_accurate():
    x, ones = np.tile(np.float32([-1, 1]), (1_000_001, 1)), np.ones(2, "float32")
    *_, shift = tensor_ops.layer_norm.vjp(np.full(x.shape, 0.1, "float32"), x, ones, ones)
    np.testing.assert_allclose(shift, 100_000.1, rtol=2e-7)


def test_scalar_arguments_several_results_and_attrs(random):
    @tvmop.defop(signature="(n),()->(n),()", attrs={"power": [1, 2]})
    def scaled(x, factor, power=1):
        y = te.compute(x.shape, lambda i: x[i] ** power * factor)
        return y, topi.sum(y) * factor

    x = random.normal(size=(900, 4))
    y, total = scaled(x, 3.0, power=2)
    assert_close(y, 3 * x**2)
    assert_close(total, 9 * (x**2).sum(1))
    assert scaled.vjp((None, np.ones(900)), x, 3.0)[1] == pytest.approx(6 * x.sum())
    tvmop.check_grad(scaled, x[:3], np.array([1.0, 2.0, 3.0]), power=2)


def test_scatter_add(device, random):
    @tvmop.defop(signature="(n,d),(n),(k)->(k,d)", dtype=[("float64", "int64", "float64")])
    def segment_sum(x, segment, like):
        return tvmop.scatter_add((like.shape[0], x.shape[1]), x, lambda i, j: (segment[i], j))

    op, args = device.build("segment_sum", segment_sum).segment_sum, drawn([(50, 9), np.arange(50) % 4, (5,)], random)
    assert_matches_torch(op, lambda x, segment, _: x.new_zeros(5, 9).index_add(0, segment, x), args, device.call)
    with pytest.raises(IndexError, match=r"index 3 at position \[3\]"):
        device.call(op, *args[:2], np.zeros(3))


def test_a_hand_written_backward_is_checked_and_composes(random):
    def norm_with(rule):
        norm = vector_op(lambda x: np.sqrt(ops.sum(x * x)), "(n)->()")
        norm.backward(rule)
        return norm

    right = norm_with(lambda grad, x, *, output: (x * (grad / output),))
    outer = vector_op(lambda x: right(x) * 2, "(m,n)->(m)")
    assert_matches_torch(outer, lambda x: 2 * x.norm(dim=-1), drawn([(2, 3, 5)], random))
    tvmop.check_grad(right.gradient, 1.5, random.normal(size=4))
    with pytest.raises(tvmop.GradientError, match=r"wrong gradient in x at index \(0,\)"):
        norm_with(lambda grad, x: (x * grad,)).vjp(1.0, np.ones(3))


@pytest.mark.parametrize(
    ("formula", "signature", "message"),
    [
        (
            lambda x: te.compute(x.shape, lambda i: x[i + 1], "next"),
            "(n)->(n)",
            r"next: the index i \+ 1 can leave axis 0 of x",
        ),
        (lambda x: te.compute(x.shape, lambda i: x[i - 1]), "(n)->(n)", "can leave axis 0 of x"),
        (lambda x: x[None], "(n)->(n)", r"a result has shape \(1, n\), but the signature says \(n\)"),
        (lambda x: x + topi.transpose(x), "(2,3)->(2,3)", "must broadcast"),
        (lambda x: topi.cumsum(x), "(n)->(n)", "te.ExternOp"),
        (lambda x: te.compute(x.shape, lambda i: x[i] if x[i] > 0 else 0), "(n)->(n)", "np.where"),
        (lambda x: x, "(n)->(n", "is not a signature"),
        (lambda x: x, "(n),(n)->(n)", "a shape for each of 1 arguments"),
    ],
)
def test_bad_definitions(formula, signature, message):
    with pytest.raises(tvmop.DefinitionError, match=message):
        vector_op(formula, signature).infer(np.ones((2, 2)))


def test_what_cannot_be_differentiated_names_its_stage():
    op = vector_op(lambda x: te.compute(x.shape, lambda i: (x[i].view("int64") + 1).view("float64"), "nudge"))
    with pytest.raises(tvmop.DefinitionError, match=r"op.*stage nudge: `view` has no derivative.*@op.backward"):
        op.vjp(np.ones(2), np.ones(2))


def test_bad_shapes():
    with pytest.raises(ValueError, match=r"sqdist: b must end in \(n,d\), where d is 3"):
        tensor_ops.sqdist(np.ones((2, 3)), np.ones((2, 4)))
    with pytest.raises(ValueError, match=r"sqdist: the leading axes .* do not broadcast"):
        tensor_ops.sqdist(np.ones((2, 2, 3)), np.ones((3, 2, 3)))
    with pytest.raises(ValueError, match=r"conv2d: .* would make a tensor of shape"):
        index_expressions.conv2d(np.ones((1, 1, 1)), np.ones((1, 1, 9, 9)))
    with pytest.raises(IndexError, match="index 0 is out of range for axis 0 of x, whose size is 0"):
        vector_op(lambda x: x[0], "(n)->()")(np.ones(0))
