"""Errors in ULPs against mpmath, over whole domains. The tests take a few points, and `make accuracy` many."""

import numpy as np
from mpmath import mp

from tests.references import REFERENCES

SLOPE_ULPS = 8
MEASURED = [name for name, reference in REFERENCES.items() if reference.exact]


def sample(random, count, dtype):
    """Every binade, the ranges that people use, and the neighbourhoods of roots and poles."""
    info = np.finfo(dtype)
    signs, unit = random.choice([-1, 1, 1], count), random.random(count)
    nudge = random.normal(size=count) * 2.0 ** random.uniform(-info.nmant, -1, count)
    kinds = [
        signs * 2.0 ** random.uniform(info.minexp - info.nmant, info.maxexp, count),
        signs * 2.0 ** random.uniform(-60, 60, count),
        *(signs * unit * reach for reach in (1, 1.5, 4, 10, 40, 0.75 * info.maxexp)),
        random.choice([-1, 0.5, 1, 1, 2, 1.4616321449683623], count) * (1 + nudge),
        random.integers(-40, 8, count) / 2 * (1 + nudge),
        np.round(2.0 ** random.uniform(0, 30, count)) * (np.pi / 2) * (1 + nudge * 1e-6),
    ]
    with np.errstate(over="ignore"):
        return np.choose(random.integers(len(kinds), size=count), kinds).astype(dtype)


def points(name, count, dtype, arity, seed=0):
    random = np.random.default_rng(seed)
    args = [sample(random, count, dtype) for _ in range(arity)]
    if name == "polygamma":
        args[0] = random.choice([0, 1, 1, 2, 2, 3, 3, 4, 5, 8, 21], count)
    keep = np.isfinite(args).all(axis=0) & np.all([arg != 0 for arg in args if arg.dtype == dtype], axis=0)
    if REFERENCES[name].domain:
        keep &= REFERENCES[name].domain(*args)
    return [arg[keep] for arg in args]


def real(function, *args):
    """None at a pole or outside the domain."""
    try:
        value = function(*args)
    except (ValueError, ZeroDivisionError):
        return None
    return None if isinstance(value, mp.mpc) or mp.isnan(value) else value


def exact_value(function, args):
    with mp.workprec(160):
        return real(function, *(mp.mpf(float(arg)) for arg in args))


def exact_slope(function, args, index):
    """A central difference, at a precision that is raised until the difference has bits enough."""
    args = [mp.mpf(float(arg)) for arg in args]
    if (centre := exact_value(function, args)) is None or not mp.isfinite(centre):
        return None
    step = mp.ldexp(min(abs(args[index]), 1) or 1e-40, -110)
    for extra in 0, 300, 1200, 2400:
        with mp.workprec(300 + max(0, mp.mag(args[index])) + extra):
            sides = [real(function, *args[:index], args[index] + move, *args[index + 1 :]) for move in (step, -step)]
            if None in sides or not all(map(mp.isfinite, sides)):
                return None
            slope, noise = (sides[0] - sides[1]) / (2 * step), mp.ldexp(abs(sides[0]) / step, 80 - mp.prec)
            if max(abs(slope), mp.ldexp(1, -1074)) > noise:
                return slope
    return None


def ulps(got, exact, floor=0):
    """Each element's error. It is 0 where `exact` is None."""
    info, errors = np.finfo(got.dtype), np.zeros(got.shape)
    overflow = mp.ldexp(1, info.maxexp)
    for i, (value, right, least) in enumerate(zip(got, exact, np.broadcast_to(floor, got.shape), strict=True)):
        if right is not None:
            value, right = (max(-overflow, min(overflow, x)) for x in (mp.mpf(float(value)), right))
            size = min(max(abs(right), float(least), float(info.tiny)), float(info.max))
            errors[i] = np.inf if np.isnan(got[i]) else mp.ldexp(abs(value - right), info.nmant + 1 - mp.frexp(size)[1])
    return errors


class Sweep:
    """Exact values and slopes at seeded points, against which any build of the op can be measured."""

    def __init__(self, op, dtype, count, slope_count, seed=0):
        self.reference = REFERENCES[op.__name__]
        self.args = points(op.__name__, count, dtype, len(op.interface.parameters.arguments), seed)
        self.values = [exact_value(self.reference.exact, point) for point in zip(*self.args, strict=True)]
        self.slope_args = [arg[:slope_count] for arg in self.args]
        self.slopes = {
            i: [exact_slope(self.reference.exact, point, i) for point in zip(*self.slope_args, strict=True)]
            for i in op.interface.differentiable
        }

    def worst(self, op, plain=np.asarray, given=np.asarray):
        """(what, error, limit, arguments) for each kind of limit. `given` and `plain` move arrays."""
        reference, found = self.reference, []

        def record(what, limit, errors, args):
            found.append((what, errors.max(), limit, [arg[errors.argmax()].item() for arg in args]))

        floor = reference.floor(*self.args) if reference.floor else np.zeros(len(self.values))
        errors = ulps(plain(op(*map(given, self.args))), self.values, floor)
        if not floor.all():
            record("value", reference.ulps, np.where(floor, 0, errors), self.args)
        if reference.floor:
            record("floored value", reference.floor_ulps, np.where(floor, errors, 0), self.args)
        args = self.slope_args
        floor = reference.slope_floor(*args) if reference.slope_floor else np.zeros(args[0].shape)
        gradients = op.vjp(given(np.ones_like(args[-1])), *map(given, args))
        errors = np.max([ulps(plain(gradients[i]), exact, floor) for i, exact in self.slopes.items()], axis=0)
        record("gradient", SLOPE_ULPS, np.where(floor, 0, errors), args)
        if reference.slope_floor:
            record("floored gradient", reference.floor_ulps, np.where(floor, errors, 0), args)
        return found
