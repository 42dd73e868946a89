"""CuPy's arrays."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from tvmop.runtime.cuda import dlpack
from tvmop.runtime.cuda.space import CudaSpace
from tvmop.runtime.layout import Shape
from tvmop.runtime.spaces import Array, Space, empty_in_order

_NO_SYNCHRONISATION = -1


def space_of(operands: Sequence[Any]) -> Space:
    return _CupySpace(next(x for x in operands if isinstance(x, cupy.ndarray)).device.id)


class _CupySpace(CudaSpace):
    def owns(self, operand: Any) -> bool:
        return isinstance(operand, cupy.ndarray) and operand.device.id == self.ordinal

    def describe(self, operand: Any) -> dlpack.DeviceArray:
        return dlpack.describe(operand, operand.__dlpack__(stream=_NO_SYNCHRONISATION))

    def allocate(self, shape: Shape, dtype: np.dtype, order: Sequence[int] | None) -> Any:
        with cupy.cuda.Device(self.ordinal):
            return empty_in_order(cupy.empty, shape, dtype, order)

    def stream(self) -> int:
        with cupy.cuda.Device(self.ordinal):
            return cupy.cuda.get_current_stream().ptr

    def copy(self, array: Array) -> Array:
        with cupy.cuda.Device(self.ordinal):
            return self.describe(array.owner.copy())

    def clear(self, array: Array) -> None:
        with cupy.cuda.Device(self.ordinal):
            array.owner.fill(0)
