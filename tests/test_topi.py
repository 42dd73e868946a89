"""topi's operators give in a definition what TVM's own compiler makes of them, and have right gradients."""

import numpy as np
import pytest
import tvm
from tvm import te, topi

import tvmop
from tests.topi_cases import CASES, NEED_LITERAL_SIZES
from tvmop.frontend import numpy_scalars
from tvmop.frontend.patching import Patches, always

# Each costs a second or so. `--thorough` runs the rest, and literal sizes too.
QUICK = (
    "clip", "leaky_relu", "softplus", "mod", "fast_exp", "slice_scatter", "sparse_to_dense", "prelu", "batch_matmul",
    "conv2d", "global_pool", "instance_norm", "upsampling, nearest_neighbor", "resize2d, doubled", "resize2d, linear",
    "strided_slice", "strided_slice, backwards", "reflect_pad", "group conv2d", "adaptive avg pool", "group_norm",
)  # fmt: skip


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        named = [(name, name not in NEED_LITERAL_SIZES) for name in CASES]
        if metafunc.config.getoption("thorough"):
            metafunc.parametrize(("case", "has_names"), sorted({*named, *((name, False) for name in CASES)}))
        else:
            metafunc.parametrize(
                ("case", "has_names"), [(name, True) for name in QUICK] + [("resize2d, doubled", False)]
            )


def by_tvm(function, args):
    placeholders = [te.placeholder(x.shape, x.dtype.name) for x in args]
    numpy_scalars.accept(patches := Patches(), always)
    with patches.installed():
        output = function(*placeholders)
    result = tvm.runtime.empty([int(size) for size in output.shape], str(output.dtype))
    tvm.compile(te.create_prim_func([*placeholders, output]), "llvm")(*map(tvm.runtime.tensor, args), result)
    return result.numpy()


def as_op(function, args, rank, has_names):
    cores = (",".join(f"n{size}" if has_names and size > 1 else str(size) for size in x.shape) for x in args)
    signature = f"({'),('.join(cores)})->({','.join(f'r{axis}' for axis in range(rank))})"
    wrappers = [lambda a: function(a), lambda a, b: function(a, b), lambda a, b, c: function(a, b, c)]
    return tvmop.defop("op", signature=signature, dtype=[[x.dtype for x in args]])(wrappers[len(args) - 1])


def test_an_operator(case, has_names, random):
    function, *shapes = CASES[case]
    args = [shape if isinstance(shape, np.ndarray) else random.uniform(0.1, 0.9, shape) for shape in shapes]
    expected = by_tvm(function, args)
    op = as_op(function, args, expected.ndim, has_names)
    np.testing.assert_allclose(op(*args), expected, rtol=1e-5, atol=1e-6)
    if expected.dtype == np.float64:
        tvmop.check_grad(op, *args)


def summed_over(x, count):
    k = te.reduce_axis((count - 2, count))
    return te.compute((count,), lambda i: te.sum(x[te.max(i, count - 1), k], axis=k))


@pytest.mark.parametrize(
    "function",
    [
        summed_over,
        lambda x, n: te.compute((n,), lambda i: x[te.floordiv(i, n), te.const(n, "int64")]),
        lambda x, n: topi.sum(x, axis=n - 1),
        lambda x, n: topi.reshape(topi.nn.pad(x, [n, n]), (n * 28,)),
        lambda x, n: topi.max(topi.clip(x, n / 8, n / 4), axis=[n - 2]),
    ],
)
def test_numpys_scalars_stand_for_pythons(function, random):
    x = random.uniform(size=(3, 4))
    expected = by_tvm(lambda x: function(x, 2), [x])
    np.testing.assert_allclose(as_op(lambda x: function(x, np.int64(2)), [x], 1, False)(x), expected)


def test_batch_to_space_undoes_space_to_batch(random):
    x = random.normal(size=(3, 4, 5, 2))
    spread = by_tvm(lambda x: topi.nn.space_to_batch_nd(x, [2, 3], [0, 1], [2, 0]), [x])
    op = as_op(lambda x: topi.nn.batch_to_space_nd(x, [2, 3], [0, 1], [2, 0]), [spread], 4, True)
    np.testing.assert_array_equal(op(spread), x)


def test_sparse_to_dense_refuses_a_repeated_position():
    args = [np.ones(2), np.array([3, 3])]
    with pytest.raises(ValueError, match="one position twice"):
        as_op(CASES["sparse_to_dense"][0], args, 1, True)(*args)
