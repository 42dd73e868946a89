"""The distributions of scipy.stats.

Their public methods pick out the valid elements in ways that depend on the data, so those are written here. The
formulas, the supports and the checks of arguments are SciPy's own, traced.
"""

import inspect
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import known
from tvmop.frontend.arrays.elements import is_symbolic
from tvmop.ir.scalars.scopes import in_distribution, setting, stands_for_arrays
from tvmop.ir.scalars.value import Value, elementwise, lift, where


class _Limits(NamedTuple):
    """What a method gives on each side of the support."""

    below: float
    above: float


_DENSITIES = {"pdf": 0.0, "logpdf": -np.inf, "pmf": 0.0, "logpmf": -np.inf}  # outside the support
_CUMULATIVE = {"cdf": _Limits(0, 1), "logcdf": _Limits(-np.inf, 0), "sf": _Limits(1, 0), "logsf": _Limits(0, -np.inf)}
METHODS = (*_DENSITIES, *_CUMULATIVE, "ppf")


def is_distribution(item: Any) -> bool:
    """Without importing SciPy."""
    names = (f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(item).__mro__)
    return not {"scipy.rv_generic", "scipy.rv_frozen"}.isdisjoint(names)


def stand_in(real: Any, substitute: Callable[[Any], Any]) -> Any:
    """`substitute` gives what a traced function is to see in place of a function."""
    if hasattr(real, "kwds"):
        return _Frozen(substitute(real.dist), real.args, real.kwds)

    def attribute(twin: Any, name: str) -> Any:
        found = object.__getattribute__(twin, name)
        if not inspect.ismethod(found) or name.startswith(("__", "_parse_args")):
            return found
        if name.startswith("_"):
            return MethodType(substitute(found.__func__), twin)
        if name == "freeze":
            return lambda *args, **kwargs: _Frozen(twin, args, kwargs)
        return lambda *args, **kwargs: known.called(getattr(real, name), partial(_lowered, twin, name), args, kwargs)

    twin: Any = object.__new__(type(type(real).__name__, (type(real),), {"__getattribute__": attribute}))
    twin.__dict__ = vars(real)
    return twin


class _Frozen:
    def __init__(self, dist: Any, args: Any, kwds: Any) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return lambda x: getattr(self.dist, name)(x, *self.args, **self.kwds)
        real = type(self.dist).__base__.freeze  # type: ignore[union-attr]
        return getattr(real(self.dist, *known.resolved(self.args), **known.resolved(self.kwds)), name)


def _lowered(dist: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    label = f"scipy.stats.{dist.name}.{method}"
    if method not in METHODS:
        raise DefinitionError(f"{label} is not available in a definition: there are {', '.join(METHODS)}")
    x = (
        args[0]
        if args
        else kwargs.pop(next(iter(inspect.signature(getattr(type(dist), method)).parameters.keys() & kwargs)))
    )
    shapes, loc, scale = dist._parse_args(*args[1:], **kwargs)

    def on_values(*values: Any) -> Value:
        """In float64, as SciPy's. Its code sees each value as an array, as a formula does."""
        wide = [lift(own, "float64") if is_symbolic(own) else np.float64(own) for own in values]
        with setting(stands_for_arrays, True), setting(in_distribution, True), np.errstate(all="ignore"):
            return lift(_evaluated(dist, method, lift(wide[0]), *wide[1:]), "float64")

    try:
        return elementwise(on_values)(x, loc, scale, *shapes)
    except Exception as error:
        raise DefinitionError(f"{label} is not available, as SciPy's code for it cannot be traced: {error}") from error


def _evaluated(dist: Any, method: str, given: Value, loc: Any, scale: Any, *shapes: Any) -> Any:
    is_discrete, (low, high) = hasattr(dist, "pmf"), dist._get_support(*shapes)
    x = given if method == "ppf" else (given - loc) / scale
    found = getattr(dist, f"_{method}")(x.copy(), *(own.copy() for own in shapes))
    if is_discrete and method in ("pmf", "cdf", "sf"):
        found = np.clip(found, 0, 1)
    if method == "ppf":
        ends = where(x == 0, low - is_discrete, where(x == 1, high, np.nan))
        found = where((x > 0) & (x < 1), found, ends) * scale + loc
    elif method in _CUMULATIVE:
        is_inside = (x >= low) & (x < high) & (x > -np.inf) if is_discrete else dist._open_support_mask(x, *shapes)
        found = where(is_inside, found, where(x >= high, *_CUMULATIVE[method][::-1]))
    elif is_discrete:
        found = where((x >= low) & (x <= high) & dist._nonzero(x, *shapes), found, _DENSITIES[method])
    else:
        found = found / scale if method == "pdf" else found - np.log(scale)
        found = where(dist._support_mask(x, *shapes), found, _DENSITIES[method])
    return where((x == x) & (scale > 0) & (dist._argcheck(*shapes) != 0), found, np.nan)
