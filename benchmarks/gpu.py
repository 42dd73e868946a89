"""tvmop on a GPU, beside eager PyTorch, torch.compile and a device copy. `make gpu-check` runs it."""

import os
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch

import tvmop
from benchmarks.gpu_rows import Row, built_in, workloads
from tvmop import ops

ROWS = [*built_in(), *workloads()]
torch.backends.cudnn.allow_tf32 = False  # every contender computes in the dtype that it is given


@cache
def library() -> tvmop.Library:
    return tvmop.load(Path(__file__).parent.parent / "libraries" / "benchmark")


def milliseconds(call: Callable[[], Any]) -> float:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times = []
    for _ in range(5):
        start.record()
        for _ in range(10):
            call()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / 10)
    return median(times)


@cache
def copy_milliseconds_per_byte() -> float:
    x = torch.rand(1 << 26, device="cuda")
    return milliseconds(partial(torch.empty_like(x).copy_, x)) / (2 * x.nbytes)


def contenders(row: Row) -> tuple[list[Any], list[Callable[[], Sequence[Any]]]]:
    """What the row reads; and tvmop's call, eager PyTorch's and torch.compile's, which give the value and gradients."""
    torch.compiler.reset()
    torch.manual_seed(0)
    args = [torch.empty(shape, device="cuda").uniform_(*row.bounds).to(row.dtype) for shape in row.shapes]
    op = getattr(ops, row.op, None) or getattr(library(), row.op)
    formulas = row.formula, torch.compile(lambda *tensors: row.formula(*tensors))
    if not row.wrt:
        calls = partial(op, **row.keywords), *formulas
        return args, [lambda call=call: [call(*args)] for call in calls]
    grad, wrt = torch.rand_like(op(*args)), list(row.wrt)
    leaves = [x.detach().requires_grad_(i in wrt) for i, x in enumerate(args)]

    def ours() -> list[Any]:
        value, gradients = op.value_and_vjp(grad, *args, wrt=wrt)
        return [value, *(gradients[i] for i in wrt)]

    def peer(formula: Callable[..., Any]) -> list[Any]:
        value = formula(*leaves)
        return [value.detach(), *torch.autograd.grad(value, [leaves[i] for i in wrt], grad)]

    return [grad, *args], [ours, *(partial(peer, formula) for formula in formulas)]


def compile_peer(number: int) -> None:
    """Fills torch.compile's cache on disk, so that the rows compile side by side."""
    contenders(ROWS[number])[1][-1]()


def report(row: Row) -> float:
    """Prints the row, and returns its speed over torch.compile's."""
    inputs, calls = contenders(row)
    results, expected, _ = (call() for call in calls)
    for got, right in zip(results, expected, strict=True):
        tolerance = 2e-2 if row.dtype == torch.bfloat16 else 2e-3
        assert (got - right).abs().max() <= tolerance * right.abs().max(), f"{row.label} differs from PyTorch"
    least = sum(x.nbytes for x in (*inputs, *results)) * copy_milliseconds_per_byte()
    own, eager, compiled = map(milliseconds, calls)
    cells = f"{own:.3f} | {least / own:.0%} | {eager / own:.2f} | {compiled / own:.2f}"
    print(f"| {row.label} | {str(row.dtype).removeprefix('torch.')} | {cells} |")
    return compiled / own


def small_calls() -> None:
    x, table = torch.rand(16, device="cuda"), torch.rand(4, 4, device="cuda")
    leaf = x.clone().requires_grad_()
    calls: dict[str, Callable[[Any], Any]] = {
        "add(x, x)": lambda xp: xp.add(x, x),
        "multiply(x, 2.5)": lambda xp: xp.multiply(x, 2.5),
        "sum(table, 1)": lambda xp: xp.sum(table, 1),
        "exp(x).backward(x)": lambda xp: xp.exp(leaf).backward(x),
    }
    print("\n| On 16 elements | tvmop, µs | PyTorch, µs |\n|---|---|---|")
    for label, call in calls.items():
        times = (min(timeit.repeat(partial(call, xp), number=1000, repeat=5)) * 1000 for xp in (ops, torch))
        print(f"| `{label}` | {' | '.join(f'{time:.1f}' for time in times)} |")


def main() -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(compile_peer, reversed(range(len(ROWS)))))
    bandwidth = 1e-9 / copy_milliseconds_per_byte()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; a copy moves {bandwidth:.2f} TB/s")
    for rows in built_in(), workloads():
        print("\n| Row | dtype | ms | Of copy bandwidth | Over eager | Over `torch.compile` |\n" + "|---" * 6 + "|")
        print(f"\nGeometric mean over torch.compile: {geometric_mean(map(report, rows)):.2f}")
    small_calls()


if __name__ == "__main__":
    main()
