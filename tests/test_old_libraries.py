"""Libraries that released versions built open whole, and give right values and gradients."""

import json
import lzma
import os
import pickle
import re
import shutil
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import signal, special

import tvmop
from tests.checks import assert_close, assert_same_bits
from tests.devices import Emulated
from tvmop.codegen import toolchain
from tvmop.codegen.cuda import nvcc
from tvmop.format import manifest, store

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="the stored libraries are for x86-64")
STORED = Path(__file__).with_name("libraries")
REFERENCES = {
    "product": (np.matmul, [[(3, 5, 4), (4, 7)], [(2, 1, 3, 1, 2, 4), (2, 1, 2, 4, 3)], [(120, 110), (110, 100)]]),
    "normalised": (lambda x: (x - x.mean(-1)[..., None]) / x.max(-1)[..., None], [[(5,)], [(700, 90)], [(600_000,)]]),
    "row_sums": (lambda x: x.sum(-1), [[(2, 3, 5)], [(900, 700)], [(4, 0)], [(0, 2, 3)]]),
}


@pytest.fixture(scope="module")
def format_1():
    return tvmop.load(STORED / "format-1")


@pytest.fixture
def format_2(device, tmp_path):
    """For the emulator, the library's CUDA source is compiled again."""
    folder = STORED / "format-2"
    if not isinstance(device, Emulated):
        return tvmop.load(folder)
    objects = []
    for source in lzma.decompress((STORED / "format_2_kernels.cu.xz").read_bytes()).decode().split("\f"):
        kernels = [SimpleNamespace(symbol=name) for name in set(re.findall(r"__global__ void \S+ (\w+)\(", source))]
        with device.emulator.compiling():
            objects.append(store.folder("cuda") / f"format-2-{zlib.crc32(source.encode())}.o")
            if not store.holds(objects[-1]):
                nvcc._compile(source, kernels, (), objects[-1])
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    toolchain.link(objects, tmp_path / "emulated.so")
    record = manifest.read(str(folder))
    record["files"]["cuda"] = {"name": "emulated.so", "size": (tmp_path / "emulated.so").stat().st_size}
    (tmp_path / manifest.FILE_NAME).write_text(json.dumps(record | {"crc32": manifest.checksum(record)}))
    return tvmop.load(tmp_path)


@pytest.fixture(scope="module")
def on_cpu():
    return tvmop.load(STORED / "format-2")


def test_format_1(format_1):
    affine, x = format_1.affine, np.arange(3000, dtype="float32").reshape(1000, 3)
    assert_same_bits(affine(x, shift=1), 2 * x + 1)
    assert_same_bits(affine.vjp(x, x, x[1])[1], (x.astype(float) ** 2).sum(0).astype("float32"))
    assert_same_bits(affine.jvp((x, 3.0), (x, None))[1], 3 * x)
    assert format_1.lookup("affine_backward", "float32", 2).symbol and affine.__doc__ == "x * scale + shift."


def test_format_2_formulas(device, format_2):
    op, x = format_2.monomial, np.arange(5.0)
    assert_same_bits(device.call(op, x, 2.0, power=3.0), 2 * x**3)
    assert_same_bits(device.call(op.gradient.vjp, (np.ones(5), None), np.ones(5), x, 2.0, power=3)[1], 12 * x)
    assert all(format_2.lookup(name, "float64", 1, "cuda").symbol for name in ("monomial", "product_backward"))


@pytest.mark.parametrize(
    "shapes", [[(3, 1, 2, 1, 5), (2, 1, 7, 1)], [(300, 301), ()], [(1, 70_001), (3, 1)], [(0, 3), (3,)]]
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_formulas_broadcast_convert_and_sum(device, format_2, shapes, dtype, random):
    x, scale = random.normal(size=shapes[0]).astype(dtype).T.copy().T, random.normal(size=shapes[1])
    grad = random.normal(size=np.broadcast_shapes(*shapes))
    value, gradients = device.call(format_2.monomial.value_and_vjp, grad, x, np.asarray(scale))
    assert_close(value, scale * x.astype(float) ** 2)
    for found, terms, arg in zip(
        gradients, (2 * grad * scale * x, grad * x.astype(float) ** 2), (x, scale), strict=True
    ):
        axes = tuple(axis for axis in range(-grad.ndim, 0) if -axis > np.ndim(arg) or np.shape(arg)[axis] == 1)
        assert found.dtype == np.asarray(arg).dtype
        assert_close(found, terms.sum(axes).reshape(found.shape), scale=abs(terms).sum(axes).max(initial=1))


def test_out_and_accumulate(device, format_2):
    x = np.arange(6.0).reshape(2, 3)
    own, total, wide = device.put((x.copy(), np.ones(3, "float32"), np.ones((2, 4))))
    format_2.monomial.vjp(own, own, device.put(x[0]), out=(None, total), accumulate=True)
    assert_same_bits(device.get(total), (1 + (x**3).sum(0)).astype("float32"))
    assert format_2.monomial(own, 2.0, out=own) is own
    assert_same_bits(device.get(own), 2 * x**2)
    a, b, grad = device.put((np.ones((5, 3, 2)), np.ones((2, 4)), np.ones((5, 3, 4))))
    format_2.product.vjp(grad, a, b, out=(None, wide), accumulate=True)
    assert (device.get(wide) == 16).all()
    logits, out = device.put((x, np.zeros(2, "float32")))
    format_2.cross_entropy(logits, 0, out=out)
    assert_close(device.get(out), -special.log_softmax(x, -1)[:, 0])


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("order", ["C", "F"])
def test_format_2_tensor_ops(device, format_2, name, order, random):
    op, (reference, cases) = getattr(format_2, name), REFERENCES[name]
    for shapes in cases:
        args = tuple(np.asarray(random.uniform(1, 2, shape), order=order) for shape in shapes)
        assert_close(device.call(op, *args), reference(*args), scale=10)
        tangents, grad = tuple(x * x for x in args), random.normal(size=reference(*args).shape)
        ahead, behind = (reference(*(x + step * x * x for x in args)) for step in (1e-6, -1e-6))
        slope = (ahead - behind) / 2e-6
        np.testing.assert_allclose(device.call(op.jvp, args, tangents)[1], slope, rtol=1e-6, atol=1e-6)
        gradients = device.call(op.vjp, grad, *args)
        assert sum(map(np.vdot, gradients, tangents)) == pytest.approx(np.vdot(grad, slope), rel=1e-5)


def test_format_2_gathers_and_routines(device, format_2, random):
    x, label = random.normal(size=(40, 6)), np.arange(40) % 6
    loss, (dx, _) = device.call(format_2.cross_entropy.value_and_vjp, np.ones(40), x, label)
    assert_close(loss, -special.log_softmax(x, -1)[np.arange(40), label], scale=1)
    assert_close(dx, special.softmax(x, -1) - np.eye(6)[label], scale=1)
    shared = device.call(format_2.cross_entropy.vjp, np.ones(40), x[0], label)[0]
    assert_close(shared, 40 * special.softmax(x[0]) - np.bincount(label), scale=40)
    with pytest.raises(IndexError, match=r"index 6 at position \[5\] of label"):
        device.call(format_2.cross_entropy, x, label + 1)
    assert_close(device.call(format_2.decayed, x), signal.lfilter([1], [1, -0.5], x), scale=1)


def test_the_ufunc(on_cpu):
    ufunc, x = on_cpu.monomial.ufunc, np.arange(1.0, 7.0)
    assert_same_bits(ufunc.outer(x[::2], x), np.multiply.outer(x[::2] ** 2, x))
    assert_same_bits(ufunc.accumulate(x[:4]), np.array([1.0, 2.0, 12.0, 576.0]))
    assert ufunc.reduce(x[:4]) == 576
    assert on_cpu.monomial(np.ma.masked_less(x, 3), 1).tolist() == [None, None, 9, 16, 25, 36]


def test_odd_memory(on_cpu):
    x = np.frombuffer(b"\0" + np.arange(6.0).astype(">f8").tobytes(), ">f8", offset=1).reshape(2, 3)[:, ::-1]
    assert_same_bits(on_cpu.monomial(x, 1), x.astype(float) ** 2)
    assert_same_bits(on_cpu.row_sums(x), np.array([3.0, 12.0]))


def test_specs_lookup_and_pickles(format_1, on_cpu):
    assert on_cpu.product.infer(tvmop.Spec((2, 3, 4), "float64"), np.ones((4, 5))) == tvmop.Spec((2, 3, 5), "float64")
    assert on_cpu.lookup("row_sums", "float64", 2)(np.ones((2, 3))).tolist() == [3, 3]
    affine, product = pickle.loads(pickle.dumps((format_1.affine, on_cpu.product)))
    assert affine(np.float32(3)) == 6 and product.vjp(np.ones((1, 1)), [[2.0]], [[3.0]])[0] == 3


def test_pytorch(on_cpu):
    torch = pytest.importorskip("torch")
    a, b = (torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3, 4), (4, 2)))
    assert torch.autograd.gradcheck(lambda a, b: on_cpu.monomial(on_cpu.product(a, b), b[0]), (a, b))
    assert torch.autograd.gradgradcheck(on_cpu.monomial, (a, b[:, 0]))


def test_jax(format_1, on_cpu):
    jax = pytest.importorskip("jax")
    x = np.linspace(1, 2, 12).reshape(3, 4)
    tiny = jax.jit(format_1.affine)(np.float32(1e-40))
    assert np.asarray(tiny) == 2 * np.float32(1e-40)
    with jax.enable_x64():
        loss = jax.value_and_grad(
            lambda x, s: jax.vmap(on_cpu.cross_entropy)(on_cpu.monomial(x, s), np.arange(3)).sum(), 1
        )
        value, slope = jax.jit(loss)(x, 0.5)
    assert value == pytest.approx(-np.trace(special.log_softmax(x**2 / 2, -1)))
    assert slope == pytest.approx(((special.softmax(x**2 / 2, -1) - np.eye(3, 4)) * x**2).sum())


def test_an_old_built_in_op_is_todays(tmp_path):
    shutil.copytree(STORED / "format-2", tmp_path, dirs_exist_ok=True)
    record = manifest.read(str(tmp_path))
    record["ops"]["max"] = record["ops"]["row_sums"] | {"arrangement": "reduction", "aliases": ["amax"]}
    (tmp_path / manifest.FILE_NAME).write_text(json.dumps(record | {"crc32": manifest.checksum(record)}))
    library, x = tvmop.load(tmp_path), np.arange(6.0).reshape(2, 3)
    assert_same_bits(library.amax(x, axis=0), x[1])
    assert_same_bits(library.lookup("max", "float64", 2)(x), x.max())
    assert_same_bits(library.row_sums(x), x.sum(1))
