"""What is timed of the samplers and the distribution functions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numba
import numpy as np
import torch

from benchmarks.peers import jax_call
from benchmarks.rows import Row, no_formula, uniform
from tvmop import ops

_SIZE = (1 << 18) + 5  # JAX takes up to a microsecond for each


@numba.njit(parallel=True)
def _numba_gamma(alpha: np.ndarray) -> np.ndarray:
    draws = np.empty_like(alpha)
    for i in numba.prange(alpha.size):
        draws[i] = np.random.standard_gamma(alpha[i])
    return draws


def _samplers(arrays: Any) -> dict[str, Any]:
    (alpha,) = arrays
    return {
        "numpy": lambda: partial(np.random.default_rng().standard_gamma, alpha, dtype=alpha.dtype),
        "torch": lambda: partial(torch._standard_gamma, torch.from_numpy(alpha)),
        "jax": lambda: jax_call(partial(jax.random.gamma, jax.random.key(0), dtype=alpha.dtype), arrays),
        "numba": lambda: partial(_numba_gamma, alpha),
    }


def _log_samplers(arrays: Any) -> dict[str, Any]:
    return {"jax": lambda: jax_call(partial(jax.random.loggamma, jax.random.key(0), dtype=arrays[0].dtype), arrays)}


def _draw_gradients(arrays: Any) -> dict[str, Any]:
    return {
        "torch": lambda: partial(torch._standard_gamma_grad, *map(torch.from_numpy, arrays)),
        "jax": lambda: jax_call(jax.lax.random_gamma_grad, arrays),
    }


def _with_draws(low: float, high: float, count: int) -> Any:
    """Shape parameters, and a draw from their gamma or beta distribution."""

    def arrays(dtype: str) -> list[np.ndarray]:
        shapes, random = uniform(low, high, *[_SIZE] * count)(dtype), np.random.default_rng(1)
        return [*shapes, (random.gamma if count == 1 else random.beta)(*shapes).astype(dtype)]

    return arrays


def _mean(draws: Any) -> Any:
    return np.mean(draws) / 100  # different generators agree only this far


def rows() -> Iterator[Row]:
    for low, high in (0.1, 100), (0.1, 5):
        label, sampled = (
            f"alpha from {low} to {high}",
            {"keywords": {"seed": 1}, "comparable": _mean, "formula": no_formula},
        )
        yield Row(f"random_gamma, {label}", ops.random_gamma, uniform(low, high, _SIZE), peers=_samplers, **sampled)
        yield Row(
            f"random_loggamma, {label}", ops.random_loggamma, uniform(low, high, _SIZE), peers=_log_samplers, **sampled
        )
        points = _with_draws(low, high, 1)
        yield Row(f"random_gamma_grad, {label}", ops.random_gamma_grad, points, no_formula, peers=_draw_gradients)
        yield Row(f"gammainc, {label}", ops.gammainc, points)
        yield Row(f"gammaincc, {label}", ops.gammaincc, points)
        yield Row(f"betainc, {label}", ops.betainc, _with_draws(low, high, 2))
    yield Row("gammainc, a and x from 0.1 to 100", ops.gammainc, uniform(0.1, 100, _SIZE, _SIZE))
    yield Row("gammainc, forward + backward", ops.gammainc, _with_draws(0.1, 100, 1), wrt=[0, 1])
