"""A ufunc's call, its keywords and its methods."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import assignment
from tvmop.frontend.arrays.elements import Array, array
from tvmop.frontend.lowerings import reductions, table
from tvmop.ir.scalars.scopes import stands_for_arrays
from tvmop.ir.scalars.value import elementwise, lift
from tvmop.ir.scalars.vocabulary import BUILTINS

_REDUCTIONS: dict[Any, Any] = {
    np.add: reductions.total, np.multiply: reductions.prod, np.maximum: reductions.largest,
    np.minimum: reductions.smallest, np.logical_and: reductions.every, np.logical_or: reductions.some,
    np.logaddexp: reductions.log_of_total,
}  # fmt: skip
_RUNNING: dict[Any, str] = {np.add: "sum", np.maximum: "max", np.minimum: "min"}
_SUBTRACTS: dict[Any, bool] = {np.add: False, np.subtract: True}


def call(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if method == "__call__" and not kwargs:
        name = table.name_of(ufunc)
        if name in table.TABLE:
            return table.call(ufunc, args, {})
        if ufunc.__name__ not in BUILTINS:
            raise table.missing(name)
        return BUILTINS[ufunc.__name__](*args)
    label = table.name_of(ufunc) + f".{method}" * (method != "__call__")
    if stands_for_arrays.get():
        raise DefinitionError(f"in a formula, {ufunc.__name__} takes its operands only: no method or keyword")
    try:
        return _METHODS[method](ufunc, *args, **kwargs)
    except KeyError:
        known = "reduce of add, multiply, maximum, minimum, logaddexp and the logical ones; accumulate of add, maximum "
        raise DefinitionError(f"{label} is not available: there is outer; {known}and minimum; and np.add.at") from None
    except TypeError as error:
        raise DefinitionError(f"{label}: {error}") from error


def _with_keywords(ufunc: np.ufunc, *args: Any, out: Any = (None,), where: Any = True, dtype: Any = None) -> Any:
    (target,) = out
    found = ufunc(*(args if dtype is None else (elementwise(lambda v: lift(v).astype(dtype))(array(x)) for x in args)))
    found = found if dtype is None else found.astype(dtype)
    if target is None and where is not True:
        raise DefinitionError("`where` needs `out`, which has the other elements")
    if target is None:
        return found
    return table.into(table.name_of(ufunc), target, found if where is True else np.where(where, found, target))


def _reduce(ufunc: np.ufunc, x: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Array:
    return _REDUCTIONS[ufunc](x, axis=axis, **options, **({} if dtype is None else {"dtype": dtype}))


def _accumulate(ufunc: np.ufunc, x: Any, axis: int = 0, dtype: Any = None) -> Array:
    return reductions.running(_RUNNING[ufunc], x, axis, dtype)


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Array:
    return ufunc(array(a)[(..., *[None] * np.ndim(b))], array(b))


def _at(ufunc: np.ufunc, x: Any, key: Any, value: Any = None) -> None:
    assignment.add_at(array(x), key, -value if _SUBTRACTS[ufunc] else value)


def _reduceat(ufunc: np.ufunc, x: Any, starts: Any, axis: int = 0) -> Array:
    return reductions.segments(_RUNNING[ufunc], array(x), array(starts), axis)


_METHODS: dict[str, Any] = {
    "__call__": _with_keywords, "reduce": _reduce, "accumulate": _accumulate, "outer": _outer, "at": _at,
    "reduceat": _reduceat,
}  # fmt: skip
