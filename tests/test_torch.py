"""PyTorch's CPU tensors. Its CUDA tensors are covered by `make gpu-check`."""

import numpy as np
import pytest
import torch
from torch import func

from tests.framework_cases import CASES, arguments
from tvmop import ops
from tvmop.frameworks import torch_autograd
from tvmop.frameworks.application import Application
from tvmop.runtime.cuda import dlpack


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int32])
def test_tensors_give_tensors(dtype):
    x = torch.arange(6).reshape(2, 3).to(dtype).T
    torch.testing.assert_close(ops.multiply(x, x[0]), x * x[0], rtol=0, atol=0)
    assert ops.add(x, 1, out=x) is x and x[2, 1] == 6


def tensors(name, *leading):
    return tuple(torch.tensor(x, requires_grad=True) for x in arguments(name, *leading))


@pytest.mark.parametrize("name", CASES)
def test_autograd_in_both_modes_and_twice(name):
    function, args = CASES[name][0], tensors(name)
    torch.testing.assert_close(function(*args), torch.tensor(function(*arguments(name))))
    assert torch.autograd.gradcheck(function, args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, args, check_fwd_over_rev=True)


@pytest.mark.parametrize("name", CASES)
def test_functional_transforms(name):
    function, (x, *rest), batch = CASES[name][0], tensors(name), tensors(name, 5)[0].detach()

    def loss(x):
        return function(x, *rest).sin().sum()

    jacobian = torch.autograd.functional.jacobian(lambda x: function(x, *rest), x)
    for transform in func.jacrev, func.jacfwd:
        torch.testing.assert_close(transform(function)(x, *rest), jacobian)
    torch.testing.assert_close(func.hessian(loss)(x), torch.autograd.functional.hessian(loss, x))
    each = [(loss(own), *torch.autograd.grad(loss(own), own)) for own in batch.clone().requires_grad_()]
    found = func.vmap(func.grad_and_value(loss), in_dims=-1)(batch.movedim(0, -1))
    torch.testing.assert_close(found[::-1], tuple(map(torch.stack, zip(*each, strict=True))))


def test_forward_mode_twice():
    second = func.jacfwd(func.jacfwd(ops.sin))(torch.tensor(1.0))
    torch.testing.assert_close(second, -torch.tensor(1.0).sin())
    with pytest.raises(NotImplementedError, match="reverse mode"):
        func.jacfwd(func.jacfwd(ops.logsumexp))(torch.ones(2))


@pytest.mark.parametrize("name", CASES)
def test_compile_with_a_full_graph(name):
    torch.compiler.reset()
    function, args = CASES[name][0], tensors(name)
    backend = "inductor" if name == "power" else "aot_eager"
    losses = [f(*args) for f in (function, torch.compile(lambda *xs: function(*xs), fullgraph=True, backend=backend))]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sin().sum(), args) for loss in losses))


def test_compile_as_the_first_call_and_with_changing_shapes(run_python):
    program = """
    import torch
    from tvmop import ops
    f = torch.compile(lambda x: ops.lgamma(x + 1) * ops.multiply(2.0, x), fullgraph=True, backend="aot_eager")
    print(all(torch.allclose(f(x), (x + 1).lgamma() * 2 * x, atol=1e-6) for x in map(torch.rand, range(2, 14))))
    """
    assert run_python(program) == "True"


@pytest.mark.parametrize(("op", "name", "attrs"), [(ops.power, "power", {}), (ops.softmax, "softmax", {"axis": 0})])
def test_opcheck(op, name, attrs):
    application, args = Application.of(op, "call", tensors(name), attrs, torch.Tensor)
    found = torch.library.opcheck(torch.ops.tvmop.apply, (torch_autograd.recorded(application), args))
    assert set(found.values()) == {"SUCCESS"}


def test_bfloat16_gradients():
    x = torch.rand(3, 40, dtype=torch.bfloat16, requires_grad=True)
    found, expected = (torch.autograd.grad(f(x.exp(), -1).sum(), x)[0] for f in (ops.logsumexp, torch.logsumexp))
    torch.testing.assert_close(found, expected, rtol=0.05, atol=1e-3)


def test_a_derivative_that_was_not_built_is_never_zero():
    x = torch.tensor(0.5, dtype=torch.float64)
    for twice in (
        func.grad(func.grad(lambda x: ops.betainc(2.0, 3.0, x))),
        func.hessian(lambda x: ops.betainc(x, 3.0, 0.5)),
    ):
        with pytest.raises(NotImplementedError, match="order 2 were not built"):
            twice(x)


def test_sparse_adam_takes_a_sparse_gradient():
    x, label, weight = torch.randn(8, 4), torch.arange(8), torch.nn.Parameter(torch.zeros(999, 4))
    optimiser, losses = torch.optim.SparseAdam([weight], lr=0.1), []
    for _ in range(3):
        optimiser.zero_grad()
        losses.append(ops.hsigmoid_loss(x, label, weight, sparse_grad=True).sum())
        losses[-1].backward()
        dense = ops.hsigmoid_loss.vjp(torch.ones(8), x, label, weight.detach())[2]
        torch.testing.assert_close(weight.grad.to_dense(), dense)
        optimiser.step()
    assert weight.grad.is_sparse and losses[2] < losses[1] < losses[0]


def test_the_sampler_follows_manual_seed():
    alpha, draws = torch.tensor([0.5, 3.0], requires_grad=True), []
    compiled = torch.compile(lambda a: ops.random_gamma(a, size=(9, 2)), fullgraph=True, backend="aot_eager")
    for seed, sample in (1, compiled), (1, lambda a: ops.random_gamma(a, size=(9, 2))), (2, compiled):
        torch.manual_seed(seed)
        draws.append(sample(alpha))
    assert torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[2])
    expected = ops.random_gamma_grad(alpha.detach(), draws[0].detach()).sum(0)
    for own in draws[:2]:
        torch.testing.assert_close(torch.autograd.grad(own.sum(), alpha)[0], expected)
    assert func.vmap(ops.random_gamma, randomness="different")(torch.ones(4)).unique().numel() == 4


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
