"""Libraries that released versions built open whole, and give right values and gradients."""

import os
from pathlib import Path

import numpy as np
import pytest
from scipy import signal, special

import tvmop
from tests.checks import assert_close, assert_same_bits

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="the stored libraries are for x86-64")
STORED = Path(__file__).with_name("libraries")
REFERENCES = {
    "product": (np.matmul, [[(3, 5, 4), (4, 7)], [(120, 110), (110, 100)]]),
    "normalised": (lambda x: (x - x.mean(-1)[..., None]) / x.max(-1)[..., None], [[(5,)], [(700, 90)], [(600_000,)]]),
    "row_sums": (lambda x: x.sum(-1), [[(2, 3, 5)], [(900, 700)]]),
}


def test_format_1():
    library = tvmop.load(STORED / "format-1")
    x = np.arange(3000, dtype="float32").reshape(1000, 3)
    assert_same_bits(library.affine(x, shift=1), 2 * x + 1)
    assert_same_bits(library.affine.vjp(x, x, x[1])[1], (x.astype(float) ** 2).sum(0).astype("float32"))
    assert_same_bits(library.affine.jvp((x, 3.0), (x, None))[1], 3 * x)
    assert library.lookup("affine_backward", "float32", 2).symbol and library.affine.__doc__ == "x * scale + shift."


@pytest.fixture(scope="module")
def format_2():
    return tvmop.load(STORED / "format-2")


def test_format_2_formulas(format_2):
    op, x = format_2.monomial, np.arange(5.0)
    assert_same_bits(op(x, 2.0, power=3.0), 2 * x**3)
    assert_same_bits(op.gradient.vjp((np.ones(5), None), np.ones(5), x, 2.0, power=3)[1], 12 * x)
    assert all(format_2.lookup(name, "float64", 1, "cuda").symbol for name in ("monomial", "product_backward"))


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("order", ["C", "F"])
def test_format_2_tensor_ops(format_2, name, order, random):
    op, (reference, cases) = getattr(format_2, name), REFERENCES[name]
    for shapes in cases:
        args = [np.asarray(random.uniform(1, 2, shape), order=order) for shape in shapes]
        assert_close(op(*args), reference(*args), scale=10)
        tangents, grad = [x * x for x in args], random.normal(size=op(*args).shape)
        ahead, behind = (reference(*(x + step * x * x for x in args)) for step in (1e-6, -1e-6))
        slope = (ahead - behind) / 2e-6
        np.testing.assert_allclose(op.jvp(args, tangents)[1], slope, rtol=1e-6, atol=1e-6)
        assert sum(map(np.vdot, op.vjp(grad, *args), tangents)) == pytest.approx(np.vdot(grad, slope), rel=1e-5)


def test_format_2_gathers_and_routines(format_2, random):
    x, label = random.normal(size=(40, 6)), np.arange(40) % 6
    loss, (dx, _) = format_2.cross_entropy.value_and_vjp(np.ones(40), x, label)
    assert_close(loss, -special.log_softmax(x, -1)[np.arange(40), label], scale=1)
    assert_close(dx, special.softmax(x, -1) - np.eye(6)[label], scale=1)
    with pytest.raises(IndexError, match="label"):
        format_2.cross_entropy(x, label + 1)
    assert_close(format_2.decayed(x), signal.lfilter([1], [1, -0.5], x), scale=1)
