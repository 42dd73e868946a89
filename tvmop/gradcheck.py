"""Gradients against finite differences."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tvmop import dtypes, shapes
from tvmop.errors import GradientError
from tvmop.interface import Interface
from tvmop.runtime.op import Op

_STEPS = 2.0 ** -np.arange(2, 26, 2)
_TOLERANCE = {"float64": 1e-5, "float32": 1e-2}
_MAX_POINTS = 4096
_MAX_ELEMENTS = 24  # of a tensor, each of which takes calls of its own
_SIZE = 5


def check_grad(op: Op, *args: Any, rtol: float | None = None, **kwargs: Any) -> None:
    """Raise GradientError unless `op.vjp` agrees with finite differences of `op` at `args`.

    The check runs in float64 if the op has it. It skips points where differences say nothing (kinks, jumps, NaN),
    and fails if that leaves none.
    """
    operands, attrs = op.interface.parameters.bind(args, kwargs)
    _require_points(
        op,
        [_compare(op, operands, op.interface.parameters.named(attrs), rtol)],
        "the arguments given",
    )


def check_rule(op: Op, examples: Sequence[Sequence[Any]]) -> None:
    """`check_grad` for every variant of an op: at its examples, or else at seeded points."""
    for variant in op.interface.variants:
        if op.interface.gradient_variant(variant) is not None:
            cases = [list(map(np.asarray, example, variant.inputs)) for example in examples]
            keywords = {} if op.interface.arrangement else op.interface.parameters.named(variant.attrs)
            checked = [_compare(op, case, keywords, None) for case in cases or _seeded(op.interface, variant.inputs)]
            _require_points(op, checked, "its examples" if examples else "seeded points; give defop examples=[...]")


def check_loaded(op: Op) -> str:
    """`check_rule` for an op of a built library, at its examples if they are small. Returns what was done."""
    interface = op.interface
    if not any(map(interface.gradient_variant, interface.variants)):
        return "no gradient"
    if interface.arrangement not in (None, "core"):
        return "not checked: it needs particular arguments"
    try:
        check_rule(op, getattr(op, "examples", ()))
    except NotImplementedError:
        return "no gradient was built"
    return "ok"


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


def _seeded(interface: Interface, signature: Sequence[str]) -> list[list[np.ndarray]]:
    if not interface.forms:
        return [list(_points(signature))]
    # One bad element can spoil a whole tensor, so each case keeps to one range. Integers are taken for indices.
    random, cases = np.random.default_rng(0), []
    cores: Any = shapes.parse(interface.forms[0][1])[0]
    for low, high in (0.05, 0.95), (1.05, 4), (-2, 2):
        draws = (random.uniform(low, high, [_SIZE if isinstance(n, str) else n for n in core]) for core in cores)
        cases.append(
            [
                x if d in dtypes.FLOATS else random.integers(0, _SIZE, x.shape).astype(d)
                for x, d in zip(draws, signature, strict=True)
            ]
        )
    return cases


def _points(signature: Sequence[str]) -> Iterator[np.ndarray]:
    """Every mix of (0, 1), larger and negative values, so that most domains get some."""
    random = np.random.default_rng(0)
    for dtype in signature:
        ranges = np.array([(0.05, 0.95), (1.05, 4), (4, 20), (-0.95, -0.05), (-4, -1.05)])
        low, high = ranges[random.choice(len(ranges), 512, p=[0.4, 0.25, 0.05, 0.15, 0.15])].T
        values = random.uniform(low, high, len(low))
        yield values if dtype in dtypes.FLOATS else values > 0.5 if dtype == "bool" else abs(values).astype(dtype)


def _compare(op: Op, operands: Sequence[Any], keywords: dict[str, Any], rtol: float | None) -> dict[int, int]:
    """For each argument with a gradient, the number of points at which it was confirmed."""
    interface, names = op.interface, op.interface.parameters.arguments
    op.infer(*operands, **keywords)
    dtype = "float64" if any("float64" in variant.inputs for variant in interface.variants) else "float32"
    points: list[Any] = [x if x is None else np.asarray(x) for x in operands]
    if not interface.forms:
        points = np.broadcast_arrays(*points)  # type: ignore[assignment]
        points = [array.flat[_chosen(array.size, _MAX_POINTS)] for array in points]
    floats = [p is not None and dtypes.name_of(p.dtype) in dtypes.FLOATS for p in points]
    points = [p.astype(dtype) if is_float else p for p, is_float in zip(points, floats, strict=True)]
    if dtype == "float32":  # integers beside floats would promote to float64
        signature = next(variant.inputs for variant in interface.variants if dtype in variant.inputs)
        points = [p.astype(name) for p, name in zip(points, signature, strict=True)]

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

        def terms(x: np.ndarray, i: int = i) -> list[np.ndarray]:
            return [weight * y for weight, y in zip(weights, results([*points[:i], x, *points[i + 1 :]]), strict=True)]

        chosen = _chosen(points[i].size, _MAX_ELEMENTS if interface.forms else _MAX_POINTS)
        objective = _one_by_one(terms, points[i], chosen) if interface.forms else lambda x: np.sum(terms(x), axis=0)
        given = np.asarray(gradient).flat[chosen]
        agrees, expected = _differences(objective, points[i].flat[chosen], given, rtol or _TOLERANCE[dtype])
        for j in np.flatnonzero(~agrees & ~np.isnan(expected))[:1]:
            if interface.forms:
                place = f"index {tuple(map(int, np.unravel_index(chosen[j], points[i].shape)))}"
            else:
                listed = [*zip(names, [p[j] for p in points], strict=True), *keywords.items()]
                upstream = ", ".join(f"{weight[j]:.6g}" for weight in weights)
                place = ", ".join(f"{name}={value}" for name, value in listed) + f" with grad={upstream}"
            raise GradientError(
                f"{interface.name}: wrong gradient in {names[i]} at {place}: "
                f"the backward gives {given[j]:.9g}, but finite differences give {expected[j]:.9g}"
            )
        confirmed[i] = int(agrees.sum())
    return confirmed


def _chosen(size: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(size, min(size, most), replace=False))


def _one_by_one(
    terms: Callable[[np.ndarray], list[np.ndarray]], x: np.ndarray, chosen: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """The objective with each chosen element moved alone. It leaves out the terms that the element has no part in."""

    def moved(position: int, value: Any) -> np.ndarray:
        other = x.copy()
        other.flat[position] = value
        return np.concatenate([np.ravel(term) for term in terms(other)])

    centre = np.concatenate([np.ravel(term) for term in terms(x)])
    reach = (_STEPS[0] * max(1, abs(x.flat[p])) for p in chosen)
    parts = [
        np.isfinite(centre) & ((moved(p, x.flat[p] + r) != centre) | (moved(p, x.flat[p] - r) != centre))
        for p, r in zip(chosen, reach, strict=True)
    ]
    unusable = 0 if np.isfinite(centre).any() else np.nan

    def objective(values: np.ndarray) -> np.ndarray:
        changes = (
            (moved(p, value)[part] - centre[part], centre[part])
            for p, value, part in zip(chosen, values, parts, strict=True)
        )
        return np.array([change.sum() + abs(size).sum() + unusable for change, size in changes])

    return objective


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
        if agrees.all():
            break
    return agrees, best
