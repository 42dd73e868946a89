"""An array's attributes, methods and subscripts."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import assignment, indexing, views
from tvmop.frontend.arrays.elements import Array, array, cast, is_symbolic
from tvmop.frontend.arrays.selections import Selection
from tvmop.frontend.lowerings import table
from tvmop.frontend.lowerings.elementwise import looked_up
from tvmop.ir.scalars import graph, refusals
from tvmop.ir.scalars.scopes import in_distribution, stands_for_arrays, tensors_in_loop
from tvmop.ir.scalars.value import Value, lift, where

# Those that are NumPy's function of the same name.
METHODS = (
    "all any argmax argmin argpartition argsort choose clip cumsum diagonal dot max mean min nonzero prod ravel repeat "
    "round searchsorted squeeze std sum swapaxes take trace var"
).split()
_OF_ANY_VALUE = ("clip", "round", "conj")
_OF_A_SCALAR = {"shape": (), "ndim": 0, "size": 1}


def _gathered(args: tuple[Any, ...]) -> Any:
    """x.reshape(2, 3) is x.reshape((2, 3))."""
    return args[0] if len(args) == 1 else args


def _sort(x: Array, *args: Any, **kwargs: Any) -> None:
    assignment.assign(x, np.sort(x, *args, **kwargs))


ATTRIBUTES: dict[str, Callable[[Array], Any]] = {
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "size": lambda x: math.prod(x.shape),
    "itemsize": lambda x: x.dtype.itemsize,
    "real": lambda x: x,
    "conj": lambda x: lambda: x,
    "flat": np.ravel,
    "reshape": lambda x: lambda *shape, **options: np.reshape(x, _gathered(shape), **options),
    "transpose": lambda x: lambda *axes: np.transpose(x, _gathered(axes) if axes else None),
    "flatten": lambda x: lambda order="C": np.ravel(x, order).copy(),
    "fill": lambda x: partial(assignment.assign, x),
    "sort": lambda x: partial(_sort, x),
    "item": lambda x: lambda: np.reshape(x, ())[()],
}


def attribute(x: Any, name: str) -> Any:
    """Of a value, `shape`, `ndim` and `size` too: a scalar's would not be those of the array that it stands for."""
    if name.startswith("_"):
        raise AttributeError(name)
    if name == "ndim" and in_distribution.get():
        return 1
    if name not in _OF_ANY_VALUE and isinstance(x, Value):
        if name in _OF_A_SCALAR and not stands_for_arrays.get():
            return _OF_A_SCALAR[name]
        if stands_for_arrays.get() or graph.find([x.node], "axis", "unbound", "input", "result"):
            reason = refusals.IN_A_LOOP if tensors_in_loop.get() else refusals.NO_AXES
            raise refusals.MissingAttribute(reason.format(f"`{name}`"))
    if name in METHODS:
        return partial(getattr(np, name), x)
    if name in ATTRIBUTES:
        return ATTRIBUTES[name](x)
    raise refusals.MissingAttribute(f"an array has no `{name}` here. {table.missing(f'np.{name}')}")


def getitem(x: Any, key: Any) -> Any:
    if not stands_for_arrays.get():
        return indexing.getitem(array(x), key)
    if not is_symbolic(x):
        return looked_up(np.asarray(x), key)
    return x if key is ... or (type(key) is tuple and not key) else Selection(x.copy(), _mask(key))


def setitem(x: Any, key: Any, value: Any) -> None:
    """In a formula, `x` stands for an array. In an op over tensors a value is one element, which never changes."""
    if not stands_for_arrays.get() or x.weak:
        raise DefinitionError("a single element has no indices to assign to")
    views.refuse_argument(x)
    selection = Selection(x, lift(True) if key is ... else _mask(key))
    x.node, x.requested = where(selection.mask, cast(lift(selection.spread(value)), x.dtype), x).node, None


def _mask(key: Any) -> Value:
    if not (isinstance(key, Value) and key.node.dtype == "bool"):
        raise DefinitionError(refusals.NO_AXES.format("indices") + ", or choose with np.where or a mask")
    return key.copy()
