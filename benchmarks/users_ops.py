"""Ops that users write, forward and backward in every argument, beside the same formula in PyTorch and JAX."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np
import torch

from benchmarks import further_workloads, numpy_workloads, workload_formulas, workloads
from tvmop.tools.benchmark import race

# A shape for each argument, whose elements are normal; or a shape and a function of such elements.
TUNED = {
    "gravity": [(1800, 3), ((1800,), abs)],
    "kernel_matvec": [(3000, 3), (2500, 3), (2500,)],
    "gaussian_mixture": [(20000, 10), (24, 10), ((24, 10), lambda x: x / 4), (24,)],
    "rotary": [(4, 12, 400, 64), (400, 32)],
    "dirichlet_multinomial": [((50000, 12), lambda x: abs(x) * 5), ((12,), lambda x: abs(x) + 0.3)],
    "depthwise_silu": [(8, 192, 700), (192, 4)],
    "rms_norm": [(1500, 768), (768,)],
    "heat_step": [(1100, 900)] * 2,
    "logistic_regression": [(60000, 25), ((60000,), lambda x: x > 0), ((25,), lambda x: x / 5)],
    "cox": [(20000,), ((20000,), lambda x: x > 0)],
    "attention": [(1, 6, 768, 48)] * 3,
    "conv3x3": [(4, 48, 28, 28), (48, 48, 3, 3)],
}
FURTHER = {
    "total_variation": [(3, 600, 800)],
    "focal_loss": [(12000, 80), ((12000, 80), lambda x: x > 1)],
    "cosine_distance": [(2500, 384)] * 2,
    "adapter": [(2000, 512), ((512, 16), lambda x: x / 20), (16, 512)],
    "dilated_conv": [(8, 32, 2000), (32, 32, 3)],
    "chamfer": [(2048, 3), (1500, 3)],
    "screened_coulomb": [(2000, 3), (2000,)],
    "quaternion_rotate": [(200_000, 4), (200_000, 3)],
    "box_overlap": [(150_000, 4)] * 2,
    "soft_quantise": [(50000, 6), (14, 6)],
}


class Jax:
    rsqrt, lgamma = staticmethod(jax.lax.rsqrt), staticmethod(jax.lax.lgamma)

    def __getattr__(self, name: str) -> Any:
        return getattr(jax.numpy if hasattr(jax.numpy, name) else jax.nn, name)

    def rms_norm(self, x: Any, scale: Any) -> Any:
        return x * self.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale

    def attention(self, queries: Any, keys: Any, values: Any) -> Any:
        return self.softmax(queries @ keys.mT * 0.125) @ values

    def depthwise(self, x: Any, taps: Any) -> Any:
        length = x.shape[-1] - taps.shape[1] + 1
        return sum(x[..., r : r + length] * taps[:, r, None] for r in range(taps.shape[1]))

    def conv(self, x: Any, filters: Any, padding: int = 0, dilation: int = 1) -> Any:
        rank = x.ndim - 2
        return jax.lax.conv_general_dilated(x, filters, [1] * rank, [(padding,) * 2] * rank, None, [dilation] * rank)


def arguments(shapes: Sequence[Any], random: np.random.Generator) -> list[np.ndarray]:
    pairs = (own if callable(own[-1]) else (own, np.asarray) for own in shapes)
    return [convert(random.normal(size=shape)).astype("float32") for shape, convert in pairs]


def _in_torch(function: Callable[..., Any], arrays: Sequence[Any], grad: Any) -> Callable[[], Any]:
    leaves, upstream = [torch.from_numpy(x).requires_grad_() for x in arrays], torch.from_numpy(grad)
    return lambda: (y := function(*leaves), torch.autograd.grad(y, leaves, upstream))


def _in_jax(function: Callable[..., Any], arrays: Sequence[Any], grad: Any) -> Callable[[], Any]:
    @jax.jit
    def both(upstream: Any, *args: Any) -> Any:
        value, pull_back = jax.vjp(function, *args)
        return value, pull_back(upstream)

    held = list(map(jax.numpy.asarray, (grad, *arrays)))
    return lambda: jax.block_until_ready(both(*held))


def _flat(value: Any, gradients: Sequence[Any]) -> list[np.ndarray]:
    return [np.asarray(x.detach() if isinstance(x, torch.Tensor) else x) for x in (value, *gradients)]


def _measure(name: str, shapes: Sequence[Any], without: Sequence[str]) -> tuple[str, list[float]]:
    op, random = getattr(workloads if name in TUNED else further_workloads, name), np.random.default_rng(0)
    arrays, formula, start = arguments(shapes, random), getattr(workload_formulas, name), time.perf_counter()
    grad = np.asarray(random.normal(size=op(*arrays).shape), "float32")
    expected, first = _flat(*op.value_and_vjp(grad, *arrays)), time.perf_counter() - start
    in_torch = partial(formula, workload_formulas.Torch())
    torch.compiler.reset()
    ours = {
        "on arrays": partial(op.value_and_vjp, grad, *arrays),
        "in PyTorch": _in_torch(op, arrays, grad),
        "in JAX": _in_jax(op, arrays, grad),
    }
    rewritten = (
        {"in NumPy": partial(getattr(numpy_workloads, name).value_and_vjp, grad, *arrays)} if name in TUNED else {}
    )
    peers = {
        "torch": _in_torch(in_torch, arrays, grad),
        "torch.compile": _in_torch(torch.compile(in_torch, dynamic=False), arrays, grad),
        "jax": _in_jax(partial(formula, Jax()), arrays, grad),
    }
    peers = {peer: call for peer, call in peers.items() if peer not in without}
    for label, call in (ours | rewritten | peers).items():
        for found, wanted in zip(_flat(*call()), expected, strict=True):
            if np.mean(abs(found - wanted) <= 2e-3 * abs(wanted).max()) < 0.999:  # rounding may move a kink
                raise SystemExit(f"{name}: {label} disagrees with tvmop on arrays")
    times = race(ours | rewritten | peers)
    fastest = min(peers, key=times.__getitem__)
    ratios = [times[fastest] / times[way] for way in ours | rewritten]
    cells = f"{times['on arrays'] * 1e3:.3g}", f"{times[fastest] * 1e3:.3g} {fastest}", *(f"{r:.2f}" for r in ratios)
    return f"| {name} | {' | '.join(cells)} | {first:.1f} |", ratios


def lines(is_wanted: Callable[[str], Any], without: Sequence[str]) -> Iterator[str]:
    for title, table in ("Workload", TUNED), ("Further workload", FURTHER):
        chosen, found = [name for name in table if is_wanted(name) or is_wanted("workloads")], []
        if not chosen:
            continue
        ways = ["Ratio", "Through PyTorch", "Through JAX", *["Written in NumPy"] * (table is TUNED)]
        yield f"\n| {title} | tvmop, ms | Fastest peer | {' | '.join(ways)} | First call, s |"
        yield "|---" * (4 + len(ways)) + "|"
        for name in chosen:
            line, ratios = _measure(name, table[name], without)
            found.append(ratios)
            yield line
        means = (f"{geometric_mean(column):.2f}" for column in zip(*found, strict=True))
        yield f"| Geometric mean | | | {' | '.join(means)} | |"
