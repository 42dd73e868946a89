"""x[mask], whose length only a call knows. It is held as the whole array, beside the mask."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays.elements import Array, array, shape_of
from tvmop.frontend.arrays.operators import Operators
from tvmop.frontend.arrays.sizes import is_whole
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.numbers import Number
from tvmop.ir.scalars.value import Value, elementwise, native, require_castable
from tvmop.ir.scalars.vocabulary import ARRAYS
from tvmop.ir.tensors.tensor import as_tensor

_LIMITS = (
    "the length of x[mask] depends on the data, as may that of a slice whose bounds come from data or floats. "
    "It can only go through elementwise functions, and then into a sum, mean, var, max or the like, or be assigned "
    "under the same mask. Otherwise use np.where(mask, x, 0)"
)


class Selection(Operators):
    """The mask covers the axes of `whole` from `place` on, which count as one. In a formula both are values."""

    def __init__(self, whole: Any, mask: Any, place: int = 0) -> None:
        self.whole, self.mask, self.place = whole, mask, place

    @property
    def dtype(self) -> np.dtype:
        return self.whole.dtype

    @property
    def ndim(self) -> int:
        return int(self.whole.ndim - self.mask.ndim + 1)

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes, count = shape_of(self.whole), Number(native(self.mask.sum()).node)
        return (*sizes[: self.place], count, *sizes[self.place + self.mask.ndim :])

    @property
    def _trailing(self) -> int:
        """The number of axes after the mask's."""
        return 0 if isinstance(self.mask, Value) else self.ndim - self.place - 1

    def full_mask(self) -> Any:
        """It broadcasts against `whole`."""
        return self.mask[(..., *[None] * self._trailing)] if self._trailing else self.mask

    def spread(self, operand: Any) -> Any:
        """What broadcasts against `whole`, in place of something that broadcasts against the selection."""
        if isinstance(operand, Selection):
            if _identity(operand.mask) is not _identity(self.mask) or operand._trailing != self._trailing:
                self.refuse()
            return operand.whole
        if isinstance(self.mask, Value):
            return operand
        if np.ndim(operand) <= self._trailing:
            return operand
        own = array(operand)
        if not indices.is_one(as_tensor(own).shape[-1 - self._trailing]):
            self.refuse()
        return own[(..., *[None] * (self.mask.ndim - 1), *[slice(None)] * self._trailing)]

    def __tvmop_map__(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        found = elementwise(function)(*map(self.spread, operands))
        return tuple(map(self._like, found)) if isinstance(found, tuple) else self._like(found)

    def _like(self, whole: Any) -> Selection:
        place = 0 if isinstance(self.mask, Value) else whole.ndim - self._trailing - self.mask.ndim
        return Selection(whole, self.mask, place)

    def reduced(self, function: Callable[..., Any], axis: Any, **options: Any) -> Any:
        """`function` is a reduction that takes `axis`, `keepdims` and `where`."""
        chosen, width = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim), self.mask.ndim
        axes = tuple(a + (width - 1) * (a > self.place) for a in chosen if a != self.place)
        if self.place not in chosen:
            place = self.place - (0 if options.get("keepdims") else sum(a < self.place for a in chosen))
            return Selection(function(self.whole, axis=axes, **options), self.mask, place)
        if options.get("keepdims") and width > 1:
            self.refuse()
        options["where"] = self.full_mask() & self.spread(options.get("where", True))
        return function(self.whole, axis=(*axes, *range(self.place, self.place + width)), **options)

    def __tvmop_update__(self, result: Selection) -> Selection:
        require_castable(result.dtype, self.dtype)
        self.whole = result.whole.astype(self.dtype).copy()
        return self

    def __getitem__(self, key: Any) -> Selection:
        first, *rest = key if isinstance(key, tuple) else (key,)
        is_basic = all(part is None or isinstance(part, int | slice) for part in rest)
        if self.place or not (is_whole(first) and is_basic):
            self.refuse()
        return Selection(self.whole[(*[first] * self.mask.ndim, *rest)], self.mask)

    def __getattr__(self, name: str) -> Any:
        return ARRAYS.attribute(self, name)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise DefinitionError(_LIMITS)

    __tvmop_tensor__ = __tvmop_model__ = __tvmop_value__ = __tvm_ffi_object__ = refuse
    __array__ = __bool__ = __len__ = __iter__ = __setitem__ = refuse
    __eq__, __ne__ = Value.__eq__, Value.__ne__
    __tvmop_selects__ = True  # so that it, and not an array beside it, maps a function


class Positions(Selection):
    """Those along one axis of the elements that a mask has, as np.nonzero gives them."""

    def __init__(self, whole: Array, mask: Array, axis: int) -> None:
        super().__init__(whole, mask)
        self._axis, self._unchanged = axis, whole

    def stands_for_mask(self, parts: Sequence[Any]) -> bool:
        """Whether a key goes on with all the positions of this mask, in order."""
        own = parts[: self.mask.ndim]
        is_mine = (isinstance(p, Positions) and p.mask is self.mask and p.whole is p._unchanged for p in own)
        return all(is_mine) and [part._axis for part in own] == list(range(self.mask.ndim))


def _identity(mask: Array) -> Any:
    return mask.node if isinstance(mask, Value) else as_tensor(mask)
