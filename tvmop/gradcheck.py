"""Gradients against finite differences."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tvmop import dtypes
from tvmop.errors import GradientError
from tvmop.runtime.op import Op

_STEPS = 2.0 ** -np.arange(2, 26, 2)
_TOLERANCE = {"float64": 1e-5, "float32": 1e-2}
_MAX_POINTS = 4096


def check_grad(op: Op, *args: Any, rtol: float | None = None, **kwargs: Any) -> None:
    """Raise GradientError unless `op.vjp` agrees with finite differences of `op` at `args`.

    The check runs in float64 if the op has it. It skips points where differences say nothing (kinks, jumps, NaN),
    and fails if that leaves none.
    """
    operands, attrs = op.interface.parameters.bind(args, kwargs)
    _require_points(op, [_compare(op, operands, attrs, rtol)], "the arguments given")


def check_rule(op: Op, examples: Sequence[Sequence[Any]]) -> None:
    """`check_grad` for every variant of an op: at its examples, or else at seeded points."""
    for variant in op.interface.variants:
        if op.interface.gradient_variant(variant) is not None:
            cases = [list(map(np.asarray, example, variant.inputs)) for example in examples]
            cases = cases or [list(_points(variant.inputs))]
            checked = [_compare(op, case, variant.attrs, None) for case in cases]
            _require_points(op, checked, "its examples" if examples else "seeded points; give defop examples=[...]")


def _require_points(op: Op, counts: list[dict[int, int]], tried: str) -> None:
    name, arguments = op.interface.name, op.interface.parameters.arguments
    if not any(counts):
        raise GradientError(f"{name}: there is no gradient to check at {tried}")
    for i in counts[0]:
        if not sum(count[i] for count in counts):
            raise GradientError(
                f"{name}: the gradient in {arguments[i]} cannot be checked: "
                f"the op is not finite and smooth at any of {tried}"
            )


def _points(signature: Sequence[str]) -> Iterator[np.ndarray]:
    """Every mix of (0, 1), larger and negative values, so that most domains get some."""
    random = np.random.default_rng(0)
    for dtype in signature:
        ranges = np.array([(0.05, 0.95), (1.05, 4), (4, 20), (-0.95, -0.05), (-4, -1.05)])
        low, high = ranges[random.choice(len(ranges), 512, p=[0.4, 0.25, 0.05, 0.15, 0.15])].T
        values = random.uniform(low, high, len(low))
        yield values if dtype in dtypes.FLOATS else values > 0.5 if dtype == "bool" else abs(values).astype(dtype)


def _compare(op: Op, operands: Sequence[Any], attrs: tuple[Any, ...], rtol: float | None) -> dict[int, int]:
    """For each argument with a gradient, the number of points at which it was confirmed."""
    interface, keywords = op.interface, dict(zip(op.interface.parameters.attrs, attrs, strict=True))
    op.infer(*operands, **keywords)
    dtype = "float64" if any("float64" in variant.inputs for variant in interface.variants) else "float32"
    arrays = np.broadcast_arrays(*map(np.asarray, operands))
    chosen = np.random.default_rng(0).choice(arrays[0].size, min(arrays[0].size, _MAX_POINTS), replace=False)
    points = [array.flat[np.sort(chosen)] for array in arrays]
    points = [p.astype(dtype) if dtypes.name_of(p.dtype) in dtypes.FLOATS else p for p in points]
    if dtype == "float32":  # integers beside floats would promote to float64
        signature = next(variant.inputs for variant in interface.variants if dtype in variant.inputs)
        floats = [p.dtype.kind == "f" for p in points]
        points = [p.astype(name) for p, name in zip(points, signature, strict=True)]
    else:
        floats = [True] * len(points)

    def results(at: Sequence[np.ndarray]) -> list[np.ndarray]:
        found = op(*at, **keywords)
        return list(found) if interface.returns_tuple else [found]

    # Upstream gradients other than 1 expose a rule that forgets to multiply by them.
    weights = [
        np.random.default_rng(k).uniform(0.5, 2, y.shape) * (y.dtype.kind not in "biu")
        for k, y in enumerate(results(points))
    ]
    gradients = op.vjp(tuple(weights) if interface.returns_tuple else weights[0], *points, **keywords)
    confirmed = {}
    for i, gradient in enumerate(gradients):
        if gradient is None or not floats[i]:
            continue

        def objective(x: np.ndarray, i: int = i) -> np.ndarray:
            found = results([*points[:i], x, *points[i + 1 :]])
            return np.sum([weight * y for weight, y in zip(weights, found, strict=True)], axis=0)

        agrees, expected = _differences(objective, points[i], gradient, rtol or _TOLERANCE[dtype])
        wrong = np.flatnonzero(~agrees & ~np.isnan(expected))
        if wrong.size:
            j, names = wrong[0], interface.parameters.arguments
            place = ", ".join(
                f"{name}={value}"
                for name, value in [*zip(names, [p[j] for p in points], strict=True), *keywords.items()]
            )
            upstream = ", ".join(f"{weight[j]:.6g}" for weight in weights)
            raise GradientError(
                f"{interface.name}: wrong gradient in {names[i]} at {place} with grad={upstream}: "
                f"the backward gives {gradient[j]:.9g}, but finite differences give {expected[j]:.9g}"
            )
        confirmed[i] = int(agrees.sum())
    return confirmed


@np.errstate(all="ignore")
def _differences(
    objective: Callable[[np.ndarray], np.ndarray], x: np.ndarray, gradient: np.ndarray, rtol: float
) -> tuple[np.ndarray, np.ndarray]:
    """Where some step size confirms `gradient`, and the best estimate of it: NaN where no step size gives one."""
    centre, epsilon = objective(x), np.finfo(x.dtype).eps
    agrees, best, least = np.zeros(x.shape, bool), np.full(x.shape, np.nan), np.full(x.shape, np.inf)
    for step in (*(_STEPS[:, None] * np.maximum(abs(x), 1)), *(_STEPS[:, None] * abs(x))):
        sides = [[(x + sign * step / parts).astype(x.dtype) for sign in (1, -1)] for parts in (1, 2, 4)]
        slopes = np.array([[(objective(side) - centre) / (side - x.astype(float)) for side in pair] for pair in sides])
        central, bend = slopes.mean(axis=1), slopes[:, 0] - slopes[:, 1]
        coarse, fine = (4 * central[1:] - central[:-1]) / 3  # Richardson's extrapolation
        rounding = 16 * epsilon * abs(centre) / step
        error = abs(fine - coarse) + abs(2 * bend[2] - bend[1]) + rounding  # a kink's bend does not shrink
        allowed = rtol * abs(fine) + 4 * rounding
        usable = (error <= allowed) & (rounding <= rtol * np.maximum(abs(fine), abs(centre) / np.maximum(abs(x), 1)))
        agrees |= usable & (abs(gradient - fine) <= allowed)
        better = usable & (error < least)
        best[better], least[better] = fine[better], error[better]
    return agrees, best
