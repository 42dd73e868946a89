"""What is timed on a GPU. Each row has its formula in PyTorch, for the peers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional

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


def _rms_norm(x: Any, scale: Any) -> Any:
    return functional.rms_norm(x, scale.shape, scale, 1e-6)


def _kernel_matvec(x: Any, y: Any, weights: Any) -> Any:
    return (-((x[:, None] - y) ** 2).sum(-1)).exp() @ weights


def _gaussian_mixture(x: Any, means: Any, log_scales: Any, log_weights: Any) -> Any:
    squares = (((x[:, None] - means) * (-log_scales).exp()) ** 2).sum(-1)
    return (log_weights - log_scales.sum(-1) - 0.5 * squares).logsumexp(-1)


def _dirichlet_multinomial(counts: Any, alpha: Any) -> Any:
    terms = (alpha + counts).lgamma() - alpha.lgamma()
    return alpha.sum().lgamma() - (alpha + counts).sum(-1).lgamma() + terms.sum(-1)


def _heat_step(u: Any, rate: Any) -> Any:
    centre = u[1:-1, 1:-1]
    return centre + rate[1:-1, 1:-1] * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre)


def _depthwise_silu(x: Any, taps: Any) -> Any:
    return functional.silu(functional.conv1d(x, taps[:, None], groups=len(taps)))


def _gravity(x: Any, mass: Any) -> Any:
    apart = x - x[:, None]
    return (apart * (mass * ((apart * apart).sum(-1) + 0.01).rsqrt() ** 3)[..., None]).sum(1)


def _cox(risk: Any, event: Any) -> Any:
    return (event * (risk - risk.exp().cumsum(0).log())).sum()


def _logistic_regression(x: Any, labels: Any, weights: Any) -> Any:
    logits = x @ weights
    return (labels * logits - functional.softplus(logits)).sum()


def _rotary(x: Any, angle: Any) -> Any:
    (low, high), cosine, sine = x.chunk(2, -1), angle.cos(), angle.sin()
    return torch.cat([low * cosine - high * sine, high * cosine + low * sine], -1)


def workloads() -> Iterator[Row]:
    """Forward and backward, in every argument but `negbin`'s counts."""
    yield Row("negbin", "negbin", [(4096, 4096), (4096,), (4096, 4096)], _negbin, wrt=[1, 2], bounds=(0.05, 0.95))
    for name, shapes, formula in (
        ("rms_norm", [(16384, 2048), (2048,)], _rms_norm),
        ("attention", [(4, 12, 1024, 64)] * 3, partial(functional.scaled_dot_product_attention, scale=0.125)),
        ("kernel_matvec", [(12000, 3), (10000, 3), (10000,)], _kernel_matvec),
        ("gaussian_mixture", [(400_000, 10), (24, 10), (24, 10), (24,)], _gaussian_mixture),
        ("dirichlet_multinomial", [(1_000_000, 12), (12,)], _dirichlet_multinomial),
        ("heat_step", [(5500, 4500)] * 2, _heat_step),
        ("depthwise_silu", [(32, 768, 1400), (768, 4)], _depthwise_silu),
        ("conv3x3", [(32, 64, 56, 56), (64, 64, 3, 3)], partial(functional.conv2d, padding=1)),
        ("gravity", [(8000, 3), (8000,)], _gravity),
        ("cox", [(20000,)] * 2, _cox),
        ("logistic_regression", [(2_000_000, 25), (2_000_000,), (25,)], _logistic_regression),
        ("rotary", [(16, 16, 2048, 64), (2048, 32)], _rotary),
    ):
        yield Row(name, name, shapes, formula, wrt=range(len(shapes)), bounds=(0.05, 1))
