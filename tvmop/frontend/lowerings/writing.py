"""Writing to an array."""

from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import assignment
from tvmop.frontend.arrays.elements import array, sizes_of
from tvmop.frontend.lowerings.creation import arange
from tvmop.frontend.lowerings.joining import along_axis_key
from tvmop.frontend.lowerings.table import lowers
from tvmop.ir.scalars.scopes import stands_for_arrays
from tvmop.ir.scalars.value import Value


@lowers("np.copyto", in_formulas=True)
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    if stands_for_arrays.get():
        dst[... if where is True else where] = src
    else:
        assignment.assign(array(dst), src, where)


@lowers("np.putmask", in_formulas=True)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    if not stands_for_arrays.get() and np.ndim(values) not in (0, np.ndim(a)):
        raise DefinitionError("the values must be one number, or have the array's shape")
    _copyto(a, values, where=mask != 0 if isinstance(mask, Value) else mask)


@lowers("np.put_along_axis")
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    assignment.setitem(array(arr), along_axis_key(array(arr), array(indices), axis), values)


@lowers("np.fill_diagonal")
def _fill_diagonal(a: Any, val: Any) -> None:
    if np.ndim(a) != 2:
        raise DefinitionError("it takes a matrix here")
    x, (rows, columns) = array(a), sizes_of(array(a))
    values = array(val)[:, None] if np.ndim(val) else val
    assignment.assign(x, values, arange(rows)[:, None] == arange(columns))
