"""An operand whose elements are their own flat indices. It takes no memory: kernels count instead of loading."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

from tvmop.runtime.layout import Shape

SHIFT = 3  # a position is its element's offset in bytes, shifted by this


@dataclass(frozen=True)
class Counting:
    """Stands for the dtype, so that plans know the operand by its layout."""

    start: int  # in bytes
    itemsize = 1 << SHIFT
    isnative = True

    def __str__(self) -> str:
        return "uint64"


class Positions:
    def __init__(self, shape: Shape, strides: Shape | None = None, start: int = 0) -> None:
        """`strides` and `start` are in bytes. The default is C order."""
        self.shape, self.ndim, self.size, self.dtype = shape, len(shape), prod(shape), Counting(start)
        self.strides = (
            tuple(prod(shape[axis + 1 :]) << SHIFT for axis in range(len(shape))) if strides is None else strides
        )
        self.address = start

    def __repr__(self) -> str:
        return f"Positions({self.shape}, {self.strides}, {self.address})"

    def __getitem__(self, key: tuple[Any, ...]) -> Positions:
        """New leading axes, or slices with no step."""
        added = key.count(None)
        shape, strides, start = [1] * added + list(self.shape), (0,) * added + self.strides, self.address
        for axis, part in enumerate(key):
            if isinstance(part, slice):
                chosen = range(shape[axis])[part]
                shape[axis], start = len(chosen), start + chosen.start * strides[axis]
        return Positions(tuple(shape), strides, start)
