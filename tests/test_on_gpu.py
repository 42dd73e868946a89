"""What only a real GPU can show. `make gpu-check` names this file; plain pytest does not collect it."""

import cupy
import pytest
import torch

from tvmop import ops


def test_work_is_queued_on_the_current_stream_without_waiting():
    x, stream = torch.zeros(1 << 20, device="cuda"), torch.cuda.Stream()
    ops.add.vjp(ops.add(x, 1.0), x, 1.0)  # load the kernels first: that may wait
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**9)
        x.fill_(2)
        y = ops.add(x, 1.0)
        assert not stream.query()
    stream.synchronize()
    assert (y == 3).all()


def test_cupy_streams():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        y = ops.multiply(cupy.full(1 << 24, 2.0), 3.0)
    stream.synchronize()
    assert isinstance(y, cupy.ndarray) and (y == 6).all()


def test_autograd():
    x, y = (torch.rand(s, dtype=torch.float64, device="cuda").add(0.5).requires_grad_() for s in ((4, 3), (3,)))
    assert torch.autograd.gradcheck(ops.power, (x, y), check_forward_ad=True)


def test_mixed_devices_are_refused():
    for other in torch.ones(3), cupy.ones(3):
        with pytest.raises(ValueError, match="move it there"):
            ops.add(torch.ones(3, device="cuda"), other)
