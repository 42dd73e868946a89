"""What is timed of the ops over whole tensors."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numba
import numpy as np
import torch

from benchmarks import peers
from benchmarks.rows import SQUARE, Row, uniform
from examples import tensor_ops
from tvmop import ops

_CLASSES = 100_000
_BOTH = "forward + backward"


@numba.njit(parallel=True, fastmath=True)
def _numba_sqdist(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    result = np.empty((len(a), len(b)), a.dtype)
    for i in numba.prange(len(a)):
        for j in range(len(b)):
            total = a.dtype.type(0)
            for d in range(a.shape[1]):
                total += (a[i, d] - b[j, d]) ** 2
            result[i, j] = total
    return result


def _cumsum(axis: int | None, _: Any, x: Any) -> Any:
    return (x.ravel() if axis is None else x).cumsum(axis or 0)


def _sqdist(_: Any, a: Any, b: Any) -> Any:
    return ((a[:, None] - b[None]) ** 2).sum(-1)


def _layer_norm(xp: Any, x: Any, scale: Any, shift: Any) -> Any:
    if xp is peers.TORCH:
        return torch.nn.functional.layer_norm(x, x.shape[-1:], scale, shift)
    return (x - x.mean(-1, keepdims=True)) * xp.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale + shift


def _conv2d(xp: Any, image: Any, filters: Any) -> Any:
    if xp is peers.TORCH:
        return torch.nn.functional.conv2d(image, filters, stride=2, padding=1)
    return jax.lax.conv(image, filters, (2, 2), [(1, 1)] * 2)


def _cross_entropy(xp: Any, logits: Any, label: Any) -> Any:
    if xp is peers.TORCH:
        return torch.nn.functional.cross_entropy(logits, label, reduction="none")
    return xp.logsumexp(logits, -1) - logits[np.arange(len(logits)), label]


def _words(dtype: str) -> list[np.ndarray]:
    x, weight, bias = uniform(-0.2, 0.2, (4096, 128), (_CLASSES - 1, 128), (_CLASSES - 1, 1))(dtype)
    return [x, np.random.default_rng(0).integers(0, _CLASSES, (4096, 1)), weight, bias]


def _hsigmoid_loss(xp: Any, x: Any, label: Any, weight: Any, bias: Any) -> Any:
    path = (label + _CLASSES) >> (torch if xp is peers.TORCH else np).arange(_CLASSES.bit_length())
    is_step = path > 1
    node = ((path >> 1) - 1) * is_step
    z = (weight[node] * x[:, None]).sum(-1) + bias[node, 0]
    return ((xp.softplus(z) - (path & 1 == 1) * z) * is_step).sum(-1)


def _with_indices(shape: tuple[int, ...], bound: int, count: int) -> Any:
    return lambda dtype: [*uniform(-4, 4, shape)(dtype), np.random.default_rng(0).integers(0, bound, count)]


def rows() -> Iterator[Row]:
    for name in "sum", "mean", "max", "var":
        for where, axis in ("first axis", 0), ("last axis", 1), ("all axes", (0, 1)):
            yield Row(f"{name}, {where}", getattr(ops, name), uniform(-8, 8, SQUARE), keywords={"axis": axis})
    for where, axis in ("all axes", None), ("first axis", 0), ("last axis", 1):
        yield Row(
            f"cumsum, {where}", ops.cumsum, uniform(0, 1, SQUARE), partial(_cumsum, axis), keywords={"axis": axis}
        )
    yield Row("min, last axis", ops.min, uniform(-8, 8, SQUARE), keywords={"axis": 1})
    yield Row("prod, last axis", ops.prod, uniform(0.9, 1.1, SQUARE), keywords={"axis": 1})
    for shape, axis in (
        ((349_001, 3), 0),
        ((349_001, 3), 1),
        ((37, 29, 31, 33), (0, 2, 3)),
        ((5003, 6007), 0),
        ((101, 103), 1),
    ):
        yield Row(f"sum, {shape} over {axis}", ops.sum, uniform(-8, 8, shape), keywords={"axis": axis})
    yield Row("sum, transposed", ops.sum, lambda dtype: [uniform(-8, 8, SQUARE)(dtype)[0].T], keywords={"axis": 1})
    yield Row(
        "sum, every other",
        ops.sum,
        lambda dtype: [uniform(-8, 8, (1021, 2053))(dtype)[0][:, ::2]],
        keywords={"axis": 1},
    )
    yield Row(
        "sum, other dtypes", ops.sum, uniform(0, 9, SQUARE), keywords={"axis": 1}, dtypes=["float16", "int8", "int64"]
    )
    for name in "softmax", "logsumexp", "log_softmax":
        op, cases = getattr(ops, name), [(SQUARE, 1), (SQUARE, 0), ((100_003, 10), 1), ((21, 50_257), 1)]
        yield Row(name, op, uniform(-8, 8, SQUARE), keywords={"axis": 1})
        for shape, axis in cases[: 1 if name == "log_softmax" else None]:
            yield Row(
                f"{name}, {_BOTH}, {shape} over {axis}", op, uniform(-8, 8, shape), wrt=[0], keywords={"axis": axis}
            )
    for n in 2, 3, 4, 8, 13, 16:
        shape = ((1 << 20) // n**2, n, n)
        yield Row(f"matmul, batches of {n} x {n}", ops.matmul, uniform(-1, 1, shape, shape))
    for n in 64, 200, 1000:
        yield Row(f"matmul, one {n} x {n}", ops.matmul, uniform(-1, 1, (n, n), (n, n)))
    yield Row(f"matmul, {_BOTH}, batches of 8 x 8", ops.matmul, uniform(-1, 1, *[(16_001, 8, 8)] * 2), wrt=[0, 1])
    yield Row(
        "take, rows", ops.take, _with_indices((10_007, 100), 10_007, 10_001), lambda _, x, i: x[i], keywords={"axis": 0}
    )
    yield Row("diagonal", ops.diagonal, uniform(-1, 1, (4001, 16, 16)), lambda _, x: x.diagonal(0, 1, 2) * 1)
    yield Row("trace", ops.trace, uniform(-1, 1, (4001, 16, 16)), lambda _, x: x.diagonal(0, 1, 2).sum(-1))
    yield Row("diag", ops.diag, uniform(-1, 1, 1021))
    yield Row("diag_embed", ops.diag_embed, uniform(-1, 1, (4001, 16)))

    points = uniform(-1, 1, (512, 64), (512, 64))
    yield Row(
        "sqdist",
        tensor_ops.sqdist,
        points,
        _sqdist,
        peers=lambda arrays: {"numba": lambda: partial(_numba_sqdist, *arrays)},
    )
    yield Row(f"sqdist, {_BOTH}", tensor_ops.sqdist, points, _sqdist, wrt=[0, 1])
    yield Row(
        f"layer_norm, {_BOTH}",
        tensor_ops.layer_norm,
        uniform(-2, 2, SQUARE, SQUARE[1], SQUARE[1]),
        _layer_norm,
        wrt=[0, 1, 2],
    )
    yield Row(
        f"conv2d, {_BOTH}", tensor_ops.conv2d, uniform(-1, 1, (16, 32, 33, 35), (48, 32, 3, 3)), _conv2d, wrt=[0, 1]
    )
    yield Row(
        f"cross_entropy, {_BOTH}",
        tensor_ops.cross_entropy,
        _with_indices(SQUARE, SQUARE[1], SQUARE[0]),
        _cross_entropy,
        wrt=[0],
    )
    yield Row(
        f"embedding, {_BOTH}",
        tensor_ops.embedding,
        _with_indices((10_007, 100), 10_007, 10_001),
        lambda _, x, i: x[i],
        wrt=[0],
    )

    for count, n in (20_000, 3), (10_000, 5), (5000, 8), (2000, 16), (500, 32), (1, 256):
        matrices, label = uniform(-1, 1, (count, n, n)), f"{count} of {n} x {n}"
        yield Row(f"svdvals, {label}", ops.svdvals, matrices, lambda xp, x: xp.svdvals(x))
        yield Row(f"svdvals, {_BOTH}, {label}", ops.svdvals, matrices, lambda xp, x: xp.svdvals(x), wrt=[0])
    yield Row(
        "svd, 5000 of 8 x 8",
        ops.svd,
        uniform(-1, 1, (5000, 8, 8)),
        lambda xp, x: tuple(xp.svd(x, full_matrices=False)),
        comparable=abs,
    )
    loss = {"op": ops.hsigmoid_loss, "arrays": _words, "formula": _hsigmoid_loss}
    yield Row("hsigmoid_loss", **loss)
    yield Row(f"hsigmoid_loss, {_BOTH}", **loss, wrt=[0, 2, 3])
    yield Row(f"hsigmoid_loss, {_BOTH}, sparse", **loss, wrt=[0, 2, 3], keywords={"sparse_grad": True})
