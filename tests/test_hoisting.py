"""A formula's work on broadcast arguments alone is done once for each of their elements, and changes no bit."""

import numpy as np
import pytest

import tvmop
from examples.negbin_ops import negbin
from tests.checks import assert_same_bits
from tvmop import ops
from tvmop.codegen import hoisting
from tvmop.ir.scalars import graph
from tvmop.ir.tensors.elementwise import elementwise_function

WHOLE = 301, 257


def test_only_what_depends_on_the_broadcast_arguments_goes_early():
    variant = next(own for own in negbin.interface.variants if set(own.inputs) == {"float64"})
    parts = hoisting.split(elementwise_function(negbin.algorithm.program(variant)), [1])
    assert [call.attr.name for call in graph.find(parts.early.outputs, "call")] == ["lgamma"]
    assert [call.attr.name for call in graph.find(parts.rest.outputs, "call")].count("lgamma") == 2


@pytest.mark.parametrize("is_built", [False, True])
def test_results_are_those_of_whole_arrays(is_built, random, tmp_path):
    @tvmop.defop(dtype="float32")
    def density(x, shape, rate):
        return shape * np.log(rate) - ops.lgamma(shape) + (shape - 1) * np.log(x) - rate * x

    op = tvmop.load(tvmop.build(density, tmp_path, progress=False)).density if is_built else density
    grad = random.normal(size=WHOLE).astype("float32")
    for shapes in (WHOLE, (257,), WHOLE), (WHOLE, (257,), ()), (WHOLE, (257,), (301, 1)), ((301, 1), WHOLE, WHOLE):
        arrays = [random.uniform(0.5, 9, shape).astype(">f4") for shape in shapes]
        expected, slopes = op.value_and_vjp(grad, *(np.broadcast_to(x, WHOLE).copy() for x in arrays))
        for _ in range(2):  # the second call is prepared
            value, gradients = op.value_and_vjp(grad, *arrays)
            assert_same_bits(value, expected)
            assert_same_bits(op(*arrays), expected)
            for x, got, slope in zip(arrays, gradients, slopes, strict=True):
                axes = tuple(axis for axis, n in enumerate((1, 1, *x.shape)[-2:]) if n == 1)
                np.testing.assert_allclose(got, slope.sum(axes, dtype=float).reshape(x.shape), rtol=1e-5, atol=1e-3)
