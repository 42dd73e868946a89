"""tvmop on a GPU, beside eager PyTorch, torch.compile and a device copy. `make gpu-check` runs it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import tvmop
from benchmarks.rows import negbin_arrays, negbin_formula
from tvmop import ops

SHAPE = (8192, 8192)


def milliseconds(call: Callable[[], Any]) -> float:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times = []
    for _ in range(4):  # the first round also compiles and warms up
        start.record()
        for _ in range(10):
            call()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / 10)
    return min(times)


def report(label: str, ours: Callable[[], Any], peer: Callable[[Any], Callable[[], Any]], copy_time: float) -> None:
    """`peer` takes a wrapper for its formula. `copy_time` is that of a copy of as many bytes."""
    torch.compiler.reset()
    eager, compiled = peer(lambda formula: formula), peer(torch.compile)
    torch.testing.assert_close(ours(), eager(), rtol=2e-2, atol=2e-2)
    own = milliseconds(ours)
    ratios = " | ".join(f"{milliseconds(call) / own:.2f}" for call in (eager, compiled))
    print(f"| {label} | {own:.3f} | {copy_time / own:.0%} | {ratios} |", flush=True)


def elementwise(dtype: torch.dtype) -> None:
    x, y = (torch.rand(SHAPE, device="cuda").mul(8).add(0.1).to(dtype) for _ in range(2))
    per_array = milliseconds(partial(torch.empty_like(x).copy_, x)) / 2
    cases = {"add": (x, y), "add, row": (x, y[0]), "add, column": (x, y[:, :1]), "exp": (x,), "lgamma": (x,)}
    for label, args in cases.items():
        name = label.split(",")[0]

        def peer(wrap: Any, name: str = name, args: Any = args) -> Callable[[], Any]:
            return partial(wrap(lambda *tensors: getattr(torch, name)(*tensors)), *args)

        arrays = 1 + sum(arg.shape == SHAPE for arg in args)
        report(f"{label}, {dtype}", partial(getattr(ops, name), *args), peer, arrays * per_array)


def negbin() -> None:
    op = tvmop.load(Path(__file__).parent.parent / "examples" / "negbin").negbin
    k, r, p = (torch.from_numpy(array).cuda() for array in negbin_arrays("float32", (4096, 4096)))
    grad, leaves = torch.rand_like(p), (r.clone().requires_grad_(), p.clone().requires_grad_())

    def ours() -> Any:
        value, (_, dr, dp) = op.value_and_vjp(grad, k, r, p, wrt=[1, 2])
        return value, dr, dp

    def peer(wrap: Any) -> Callable[[], Any]:
        formula = wrap(lambda *args: negbin_formula(torch, *args))

        def call() -> Any:
            value = formula(k, *leaves)
            return value.detach(), *torch.autograd.grad(value, leaves, grad)

        return call

    report("negbin, forward + backward", ours, peer, 2.5 * milliseconds(partial(torch.empty_like(p).copy_, p)))


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    print("| Row | ms | Of copy bandwidth | Against eager | Against torch.compile |\n|---|---|---|---|---|")
    for precision in torch.float32, torch.float64, torch.bfloat16:
        elementwise(precision)
    negbin()
