"""Large calls get kernels of their own, fused along any shared axis. Their results are those of small calls."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import special
from tvm import te, topi

import tvmop
from benchmarks import further_workloads, workload_formulas, workloads
from tests.checks import assert_same_bits
from tvmop import ops
from tvmop.format import specialisation
from tvmop.tools.benchmark import memory_usage

SHAPES = {
    "gravity": [(301, 3), (301,)],
    "kernel_matvec": [(2, 333, 3), (410, 3), (410,)],
    "gaussian_mixture": [(1003, 10), (24, 10), (24, 10), (24,)],
    "rotary": [(3, 5, 301, 64), (301, 32)],
    "dirichlet_multinomial": [(9001, 12), (12,)],
    "depthwise_silu": [(3, 41, 703), (41, 4)],
    "rms_norm": [(301, 771), (771,)],
    "heat_step": [(311, 293)] * 2,
    "logistic_regression": [(9001, 25), (9001,), (25,)],
    "cox": [(20011,)] * 2,
    "attention": [(2, 3, 301, 40), (2, 3, 277, 40), (2, 3, 277, 40)],
    "conv3x3": [(3, 18, 13, 21), (20, 18, 3, 3)],
    "total_variation": [(3, 260, 301)],
    "focal_loss": [(1201, 81)] * 2,
    "cosine_distance": [(301, 385)] * 2,
    "adapter": [(301, 260), (260, 13), (13, 260)],
    "dilated_conv": [(3, 10, 401), (11, 10, 3)],
    "chamfer": [(401, 3), (333, 3)],
    "screened_coulomb": [(403, 3), (403,)],
    "quaternion_rotate": [(20011, 4), (20011, 3)],
    "box_overlap": [(70001, 4)] * 2,
    "soft_quantise": [(5003, 6), (14, 6)],
}


def assert_agrees(op, formula, arrays, tolerance=2e-4):
    """With PyTorch in float64, for the value and every gradient."""
    leaves = [
        torch.tensor(x.astype(float), requires_grad=True) if x.dtype.kind == "f" else torch.tensor(x) for x in arrays
    ]
    expected = formula(*leaves)
    grad = np.asarray(np.random.default_rng(1).normal(size=expected.shape), arrays[0].dtype)
    slopes = torch.autograd.grad(expected, [x for x in leaves if x.requires_grad], torch.tensor(grad.astype(float)))
    value, gradients = op.value_and_vjp(grad, *arrays)
    found = op(*arrays), value, *(x for x in gradients if x is not None)
    for got, wanted in zip(found, (expected, expected, *slopes), strict=True):
        wanted = wanted.detach().numpy()
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * abs(wanted).max())


def drawn(random, *shapes, dtype="float32"):
    return [random.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("name", SHAPES)
def test_workloads_agree_with_pytorch_on_any_number_of_threads(name, random):
    op = getattr(workloads, name, None) or getattr(further_workloads, name)
    arrays = drawn(random, *SHAPES[name])
    arrays = [abs(x) + 0.3 for x in arrays] if name == "dirichlet_multinomial" else arrays
    formula = partial(getattr(workload_formulas, name), workload_formulas.Torch())
    if name == "kernel_matvec":
        formula = torch.vmap(formula, (0, None, None))
    assert_agrees(op, formula, arrays)
    grad, threads, found = op(*arrays), tvmop.get_num_threads(), []
    try:
        for count in 1, 5:
            tvmop.set_num_threads(count)
            found.append(op.value_and_vjp(grad, *arrays)[1])
    finally:
        tvmop.set_num_threads(threads)
    for pair in zip(*found, strict=True):
        assert_same_bits(*pair)


def attend(q, k, v):
    return ops.softmax(q @ topi.transpose(k) * 0.125) @ v


def linear_cross_entropy(x, weights, label):
    logits = x @ weights
    return ops.logsumexp(logits) - logits[label]


def kernel_sum(x, y, b):
    return workloads.kernel_matvec(x, y, b)


PAIRWISE = {  # each n x m matrix would take over 60 MB
    attend: ("(t,d),(s,d),(s,e)->(t,e)", ["float32"] * 3, [(2, 3000, 16)] * 3),
    linear_cross_entropy: ("(d),(d,v),()->()", ["float32", "float32", "int64"], [(800, 16), (16, 20000), (800,)]),
    kernel_sum: ("(m,3),(n,3),(n)->(m)", ["float32"] * 3, [(5000, 3), (4000, 3), (4000,)]),
}


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize("function", PAIRWISE)
def test_pairwise_programs_never_hold_their_matrix(function, is_built, random, tmp_path):
    signature, dtypes, shapes = PAIRWISE[function]
    op = tvmop.defop(signature=signature, dtype=[tuple(dtypes)])(function)
    if is_built:
        op = getattr(tvmop.load(tvmop.build(op, tmp_path, progress=False)), function.__name__)
    arrays = [abs(x).astype(dtype) for x, dtype in zip(drawn(random, *shapes), dtypes, strict=True)]
    grad = op(*arrays)
    for call in partial(op, *arrays), partial(op.vjp, grad, *arrays), partial(op.value_and_vjp, grad, *arrays):
        call()
        assert memory_usage(call).temporary < 12e6 + 8e6 * tvmop.get_num_threads()
    formulas = {
        attend: partial(torch.nn.functional.scaled_dot_product_attention, scale=0.125),
        linear_cross_entropy: lambda x, w, label: torch.nn.functional.cross_entropy(x @ w, label, reduction="none"),
        kernel_sum: lambda x, y, b: (-(torch.cdist(x, y) ** 2)).exp() @ b,
    }
    assert_agrees(op, formulas[function], arrays)


def test_a_pairwise_maximum_that_is_computed_twice_finds_its_term(random):
    @tvmop.defop(signature="(n,d),(d,v)->(n)", dtype="float32")
    def best(x, weights):
        return ops.max(x @ weights, axis=1)

    assert_agrees(best, lambda x, w: (x @ w).amax(1), drawn(random, (300, 40), (40, 17000)))


MASKS = {"causal": lambda i, j: j <= i, "banded": lambda i, j: abs(i - j) <= 20, "strict": lambda i, j: j < i - 70}


def masked_attention(mask):
    @tvmop.defop(signature="(t,d),(s,d),(s,e)->(t,e)", dtype="float64")
    def masked(q, k, v):
        scores = q @ topi.transpose(k)
        return ops.softmax(te.compute(scores.shape, lambda i, j: np.where(mask(i, j), scores[i, j], -np.inf))) @ v

    return masked


@pytest.mark.parametrize("name", ["causal", "banded"])
def test_masked_columns_are_skipped(name, random):
    op, arrays = masked_attention(MASKS[name]), drawn(random, *[(2, 613, 8)] * 3, dtype="float64")
    allowed = torch.tensor(MASKS[name](*np.ogrid[:613, :613]))
    assert_agrees(op, lambda q, k, v: (q @ k.mT).where(allowed, -np.inf).softmax(-1) @ v, arrays, 1e-12)
    profile = tvmop.profile(op, *arrays)
    assert all("not_finite" in [kernel.name for kernel in own.kernels] for own in profile[1:])  # a band's guard


@pytest.mark.parametrize("name", MASKS)
def test_skipping_keeps_numpys_nans(name, random):
    """From a value that is masked out for some rows, and from rows with no column at all."""
    op, (q, k, v) = masked_attention(MASKS[name]), drawn(random, *[(613, 8)] * 3, dtype="float64")
    for special_value in 1.0, np.inf:
        v[600, 3] = special_value
        with np.errstate(invalid="ignore"):
            expected = special.softmax(np.where(MASKS[name](*np.ogrid[:613, :613]), q @ k.T, -np.inf), 1) @ v
        np.testing.assert_allclose(op(q, k, v), expected, atol=1e-12)


def test_a_reshape_becomes_loops_over_its_digits(random):
    @tvmop.defop(signature="(c,h,w)->(c,h,w)", dtype="float64")
    def group_norm(x):
        c, h, w = x.shape
        groups = topi.reshape(x, (4, c // 4 * h * w))
        centred = groups - groups.mean(axis=1, keepdims=True)
        return topi.reshape(centred / np.sqrt(groups.var(axis=1, keepdims=True) + 1e-5), x.shape)

    for shape in (9, 12, 27, 29), (1, 8, 259, 263):
        assert_agrees(
            group_norm, lambda x: torch.nn.functional.group_norm(x, 4), drawn(random, shape, dtype=float), 1e-12
        )


def test_the_gradient_of_strided_windows_is_a_gather(random):
    @tvmop.defop(signature="(n),(3)->(m)", dtype="float64")
    def strided(x, taps):
        r = te.reduce_axis((0, 3))
        return te.compute(((x.shape[0] - 1) // 2,), lambda i: te.sum(x[2 * i + r] * taps[r], axis=r))

    for n in 1000, 1001:
        assert_agrees(strided, lambda x, w: x.unfold(1, 3, 2) @ w, drawn(random, (90, n), 3, dtype=float), 1e-12)


def test_sums_over_tiles_keep_their_accuracy(random):
    x, labels, weights = np.full((2_000_003, 3), 0.1, "float32"), np.ones(2_000_003, "float32"), np.zeros(3, "float32")
    total, (_, _, slope) = workloads.logistic_regression.value_and_vjp(np.float32(1), x, labels, weights)
    np.testing.assert_allclose(total, -np.log(2) * len(x), rtol=4e-7)
    np.testing.assert_allclose(slope, 0.5 * float(x[0, 0]) * len(x), rtol=4e-7)


def scaled_rows():
    return tvmop.defop(signature="(n),(n)->(n)", name="scaled")(lambda x, w: x * w / (x * x).sum())


def test_any_layout_or_dtype_gives_the_same(random):
    op, (x, w, grad) = scaled_rows(), drawn(random, (30, 700, 5), 5, (30, 700, 5))
    expected = op.vjp(grad, x, w)
    spread = np.repeat(x, 2, axis=2)[..., ::2]
    for awkward in np.asfortranarray(x), spread, x.astype(">f4"), x.swapaxes(0, 1).copy().swapaxes(0, 1):
        outs = np.ones_like(awkward), np.ones_like(w)
        op.vjp(grad, awkward, w, out=outs, accumulate=True)
        for got, wanted in zip(outs, expected, strict=True):
            np.testing.assert_allclose(got, wanted + 1, rtol=1e-5, atol=1e-5)


def test_a_bounded_number_of_classes_serves_all_sizes(random, monkeypatch):
    """Calls of other classes go through the same prepared functions, which must decline them."""
    op, made, class_of = scaled_rows(), [], specialisation.class_of
    monkeypatch.setattr(specialisation, "class_of", lambda *args: made.append(class_of(*args)) or made[-1])
    for n in [*range(2, 41), 2, 3, 300]:
        for count in 3, 40_000:
            x, w = drawn(random, (count, n), n, dtype="float64")
            np.testing.assert_allclose(op(x, w), x * w / (x * x).sum(1, keepdims=True), rtol=1e-12)
    assert [dict(own.sizes)["n"][:2] for own in made] == [(2, 2), (3, 3), (4, 4), (1, 32), (33, 255), (256, 2047)]


def test_a_large_call_names_an_index_that_is_out_of_range(random):
    op = tvmop.defop(signature="(d),(d,v),()->()", dtype=[("float32", "float32", "int64")])(linear_cross_entropy)
    x, weights = drawn(random, (500, 8), (8, 40))
    label = np.where(np.arange(500) == 321, 40, 0)
    with pytest.raises(IndexError, match=r"index 40 at position \[321\] of label"):
        op(x, weights, label)


def test_a_build_compiles_for_its_examples_and_literal_sizes(random, tmp_path):
    def spread(x, centres):
        return ops.logsumexp(-((x - centres) ** 2).sum(axis=-1))

    with_examples = tvmop.defop(
        signature="(d),(k,d)->()", dtype="float32", examples=[(np.ones((99, 3)), np.ones((5, 3)))]
    )
    built = tvmop.build([with_examples(spread), further_workloads.quaternion_rotate], tmp_path, progress=False)
    library, kernels = tvmop.load(built), {}
    for d in 3, 7, 50:
        arrays = drawn(random, (30000, d), (5, d))
        assert_agrees(library.spread, lambda x, c: (-((x[:, None] - c) ** 2).sum(-1)).logsumexp(-1), arrays)
        kernels[d] = tvmop.profile(library.spread, *arrays).forward.kernels
        assert all(own.kept == "tile" for kernel in kernels[d] for own in kernel.intermediates if own.nbytes > 1e4)
    assert len(kernels[3]) < len(kernels[7])  # three terms are written out
    arrays = drawn(random, (30000, 4), (30000, 3))
    assert_agrees(library.quaternion_rotate, partial(workload_formulas.quaternion_rotate, torch), arrays)
    assert len(tvmop.profile(library.quaternion_rotate, *arrays).backward.kernels) == 1


def test_results_past_the_cache_are_whole_at_any_alignment(random):
    op, (x, w) = scaled_rows(), drawn(random, (2100, 1027), 1027)
    out = np.empty(x.size + 1, "float32")[1:].reshape(x.shape)
    np.testing.assert_allclose(op(x, w, out=out), x * w / (x * x).sum(1, keepdims=True), rtol=1e-5)


def _neighbours(u, at):
    return te.compute(u.shape, lambda i, j: at(i + 1, j) * at(i, j - 2) + np.sin(at(i - 1, j + 1)))


def _padded_neighbours(u, mode):
    padded = torch.nn.functional.pad(u[None], (2, 2, 2, 2), mode=mode)[0]
    return padded[3:-1, 2:-2] * padded[2:-2, :-4] + padded[1:-3, 3:-1].sin()


def periodic(u):
    return _neighbours(u, lambda i, j: u[i % u.shape[0], j % u.shape[1]])


def clamped(u):
    return _neighbours(u, lambda i, j: u[np.clip(i, 0, u.shape[0] - 1), np.clip(j, 0, u.shape[1] - 1)])


def gated(u):
    half = u.shape[1] // 2
    halves = te.compute((u.shape[0], half), lambda i, j: u[i, j] * np.tanh(u[i, j + half]))
    return topi.concatenate([halves, u], 1)


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (periodic, partial(_padded_neighbours, mode="circular")),
        (clamped, partial(_padded_neighbours, mode="replicate")),
        (gated, lambda u: torch.cat([u[:, : (n := u.shape[1] // 2)] * u[:, n : 2 * n].tanh(), u], 1)),
    ],
)
def test_edges_and_interiors_agree(function, formula, random):
    op = tvmop.defop(signature="(h,w)->(p,q)", dtype="float64")(function)
    for shape in (263, 301), (9000, 9), (3, 30001):
        assert_agrees(op, formula, drawn(random, shape, dtype=float), 1e-12)


def test_a_tiles_copy_does_not_serve_a_stage_that_reads_all_rows(random):
    @tvmop.defop(signature="(n,d)->(n)", dtype="float64")
    def affinity(x):
        (n, d), c, e = x.shape, te.reduce_axis((0, x.shape[1])), te.reduce_axis((0, x.shape[1]))
        mixed = te.compute((n, d), lambda i, k: te.sum(np.sin(x[i, c] * k), axis=c))
        return ops.logsumexp(te.compute((n, n), lambda i, j: te.sum(mixed[i, e] * x[j, e], axis=e)), axis=1)

    def formula(x):
        return ((x[:, None] * torch.arange(x.shape[1])[:, None]).sin().sum(-1) @ x.T).logsumexp(1)

    assert_agrees(affinity, formula, drawn(random, (700, 19), dtype=float), 1e-12)
