"""PyTorch's CPU tensors. Its CUDA tensors are covered by `make gpu-check`."""

import numpy as np
import pytest
import torch

from tvmop import ops
from tvmop.runtime.cuda import dlpack


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int32])
def test_tensors_give_tensors(dtype):
    x = torch.arange(6).reshape(2, 3).to(dtype).T
    torch.testing.assert_close(ops.multiply(x, x[0]), x * x[0], rtol=0, atol=0)
    assert ops.add(x, 1, out=x) is x and x[2, 1] == 6


def test_autograd_in_both_modes():
    x, y = (torch.rand(shape, dtype=torch.float64).add(0.5).requires_grad_() for shape in ((4, 3), (3,)))
    assert torch.autograd.gradcheck(ops.power, (x, y), check_forward_ad=True)
    assert torch.autograd.gradcheck(lambda x: ops.polygamma(1, x), (x,))


def test_second_derivatives():
    x, y = (torch.rand(shape, dtype=torch.float64).add(0.5).requires_grad_() for shape in ((4, 3), (3,)))
    assert torch.autograd.gradgradcheck(ops.power, (x, y))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_torch_compile_runs_an_op_outside_its_graph():
    x = torch.rand(5, requires_grad=True)
    torch.compile(lambda x: ops.exp(x + 1) * 2, backend="aot_eager")(x).sum().backward()
    torch.testing.assert_close(x.grad, 2 * torch.exp(x + 1))


def test_a_call_that_autograd_cannot_follow_raises():
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(ValueError, match="exp: x: autograd tracks it"):
        ops.exp(x, out=torch.ones(3))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32])
def test_dlpack_is_read_as_pytorch_writes_it(dtype):
    for tensor in torch.zeros(4, 6, dtype=dtype)[1:, ::2].T, torch.zeros((), dtype=dtype):
        found = dlpack.describe(tensor, torch.utils.dlpack.to_dlpack(tensor))
        assert (found.address, found.shape, f"torch.{found.dtype}") == (tensor.data_ptr(), tensor.shape, str(dtype))
        assert found.strides == tuple(np.multiply(tensor.stride(), tensor.itemsize))
