"""What is timed on a GPU. Each row has its formula in PyTorch, for the peers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from benchmarks import workload_formulas

SQUARE = (8192, 8192)


class Row(NamedTuple):
    label: str
    op: str  # in tvmop.ops, or in the benchmark's own library
    shapes: Sequence[tuple[int, ...]]
    formula: Callable[..., Any]
    dtype: torch.dtype = torch.float32
    keywords: Mapping[str, Any] = {}
    wrt: Sequence[int] = ()
    bounds: tuple[float, float] = (0.1, 8)


def built_in() -> Iterator[Row]:
    for dtype in torch.float32, torch.float64, torch.bfloat16:
        for label, other in ("add", SQUARE), ("add, row", SQUARE[1:]), ("add, column", (SQUARE[0], 1)):
            yield Row(label, "add", [SQUARE, other], torch.add, dtype)
        yield Row("exp", "exp", [SQUARE], torch.exp, dtype)
        yield Row("lgamma", "lgamma", [SQUARE], torch.lgamma, dtype)
    yield Row("multiply by a row, f+b", "multiply", [SQUARE, SQUARE[1:]], torch.mul, wrt=[0, 1])
    for label, axis in ("all axes", (0, 1)), ("first axis", 0), ("last axis", 1):
        yield Row(f"sum, {label}", "sum", [SQUARE], partial(torch.sum, dim=axis), keywords={"axis": axis})
    yield Row("max, last axis", "max", [SQUARE], partial(torch.amax, dim=1), keywords={"axis": 1})
    rows, softmax = [(16384, 4096)], partial(torch.softmax, dim=-1)
    yield Row("softmax", "softmax", rows, softmax)
    yield Row("softmax, f+b", "softmax", rows, softmax, wrt=[0])
    yield Row("matmul, batches of 8 x 8", "matmul", [(1 << 18, 8, 8)] * 2, torch.matmul)
    yield Row("matmul, one 2048 x 2048", "matmul", [(2048, 2048)] * 2, torch.matmul)
    yield Row("svdvals, batches of 3 x 3", "svdvals", [(100_000, 3, 3)], torch.linalg.svdvals)


def _negbin(k: Any, r: Any, p: Any) -> Any:
    return (k + r).lgamma() - r.lgamma() - (k + 1).lgamma() + r * p.log() + k * (-p).log1p()


def workloads() -> Iterator[Row]:
    """Forward and backward, in every argument but `negbin`'s counts."""
    yield Row("negbin", "negbin", [(4096, 4096), (4096,), (4096, 4096)], _negbin, wrt=[1, 2], bounds=(0.05, 0.95))
    for name, shapes in {
        "rms_norm": [(16384, 2048), (2048,)],
        "attention": [(4, 12, 1024, 64)] * 3,
        "kernel_matvec": [(12000, 3), (10000, 3), (10000,)],
        "gaussian_mixture": [(400_000, 10), (24, 10), (24, 10), (24,)],
        "dirichlet_multinomial": [(1_000_000, 12), (12,)],
        "heat_step": [(5500, 4500)] * 2,
        "depthwise_silu": [(32, 768, 1400), (768, 4)],
        "conv3x3": [(32, 64, 56, 56), (64, 64, 3, 3)],
        "gravity": [(8000, 3), (8000,)],
        "cox": [(20000,)] * 2,
        "logistic_regression": [(2_000_000, 25), (2_000_000,), (25,)],
        "rotary": [(16, 16, 2048, 64), (2048, 32)],
    }.items():
        formula = partial(getattr(workload_formulas, name), workload_formulas.Torch())
        yield Row(name, name, shapes, formula, wrt=range(len(shapes)), bounds=(0.05, 1))
