"""Where a call's arrays live. A space adopts the caller's arrays, allocates results, and runs kernels on both."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from tvmop.runtime.compiled import Compiled
from tvmop.runtime.cpu import launch, memory, native
from tvmop.runtime.layout import Shape

Array = Any  # has NumPy's shape, strides, dtype, ndim and size, wherever its data is


class Space:
    """NumPy's arrays, and whatever converts to them."""

    target = "cpu"

    def track(self, op: Any, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        """The call's result, if the framework's autodiff or compiler is following it, or else None."""
        return None

    def track_backward(
        self, op: Any, grads: Sequence[Any], operands: Sequence[Any], attrs: dict[str, Any], wrt: Any
    ) -> Any:
        """The gradients by position, if the framework must make them itself, or else None."""
        return None

    def track_tangent(self, op: Any, operands: Sequence[Any], tangents: Sequence[Any], attrs: dict[str, Any]) -> Any:
        """Likewise for `jvp`."""
        return None

    def random_key(self, seed: Any, from_integer: Callable[[Any], Any]) -> Any:
        """A sampler's key, as two 32-bit words. A framework may take it from its own generator."""
        return from_integer(seed)

    def overwritten(self, operand: Any) -> None:
        """Tell the framework that one of its arrays has new values."""

    def adopt(self, operand: Any) -> Array:
        """The operand as an array, without a copy if it is one."""
        if type(operand) is not np.ndarray and is_on_a_device(operand):
            raise ValueError("it is on a device, and the call is not: use CuPy or PyTorch for all of its arrays")
        if is_labelled(operand):
            raise TypeError(f"a {type(operand).__name__} would lose its mask or labels here; pass its plain values")
        return np.asarray(operand)

    def adopt_output(self, operand: Any) -> Array:
        if not isinstance(operand, np.ndarray):
            raise TypeError(f"it must be a NumPy array, like the inputs, not {type(operand).__name__}")
        if not operand.flags.writeable:
            raise ValueError("it is read-only")
        return self.adopt(operand)

    def export(self, array: Array) -> Any:
        """A result that this space allocated, as the caller's kind of array."""
        return array if array.ndim else array[()]

    def empty(self, shape: Shape, dtype: np.dtype, order: Sequence[int] | None) -> Array:
        return empty_in_order(memory.empty, shape, dtype, order)

    def zeros(self, shape: Shape, dtype: np.dtype, order: Sequence[int] | None) -> Array:
        return empty_in_order(memory.zeros, shape, dtype, order)

    def resident(self, array: Array) -> Array:
        """An array of this space, or one on the host, where a kernel can read it."""
        return array

    def to_host(self, array: Array) -> np.ndarray:
        """The values of an array that this space allocated. On a device, this waits for them."""
        return array

    def is_zero(self, count: Array, message: str) -> bool:
        """A space that cannot know yet says yes, and fails with the message later."""
        return not self.to_host(count).any()

    def is_natural(self, array: Array, message: str) -> bool:
        """Whether no element is negative. As with `is_zero`, a space may say yes and fail later."""
        return not np.any(array < 0)

    def drive(self, words: bytes, arrays: Sequence[Array]) -> None:
        launch.driving(words)(*arrays)

    def in_python(self, function: Callable[[Sequence[np.ndarray]], None], arrays: Sequence[Array]) -> None:
        with native.ieee_mode():
            function(arrays)

    def copy(self, array: Array) -> Array:
        return array.copy("K")

    def clear(self, array: Array) -> None:
        array[...] = 0

    def address(self, array: Array) -> int:
        return launch.address(array)

    def run(
        self, kernel: Compiled, shape: Shape, inputs: Sequence[Array], outputs: Sequence[Array | None], accumulate: int
    ) -> None:
        launch.run(kernel, shape, inputs, outputs, accumulate)


NUMPY = Space()
_FRAMEWORKS = {name: name for name in ("torch", "cupy", "jax", "dask", "xarray", "pandas")} | {"jaxlib": "jax"}
_PRECEDENCE = {"tvmop.frameworks.xarray": 1, "tvmop.frameworks.pandas": -1}
_DLPACK_CPU = 1
_PLAIN = (np.ndarray, np.memmap, int, float, bool, list, tuple, type(None))


def empty_in_order(empty: Callable[..., Any], shape: Shape, dtype: np.dtype, order: Sequence[int] | None) -> Any:
    """A new array from NumPy's `empty` or one like it, with its axes in `order` in memory."""
    if order is None:
        return empty(shape, dtype)
    return empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order).tolist())


def is_on_a_device(operand: Any) -> bool:
    return hasattr(operand, "__dlpack_device__") and operand.__dlpack_device__()[0] != _DLPACK_CPU


def is_labelled(operand: Any) -> bool:
    """Whether the operand carries more than values (a mask, an index, units) and has NumPy's hooks to keep it."""
    kind = type(operand)
    return kind not in _PLAIN and getattr(kind, "__array_ufunc__", None) is not None


def space_of(operands: Sequence[Any]) -> Space:
    """The space of the first framework that an operand comes from. xarray wraps others, and pandas gives way."""
    for operand in operands:
        if hasattr(type(operand), "__tvmop_space__"):
            return operand.__tvmop_space__()
    frameworks = [own for x in operands if (own := _framework_of(type(x)))]  # type: ignore[arg-type]
    if not frameworks:
        return NUMPY
    return max(frameworks, key=lambda own: _PRECEDENCE.get(own.__name__, 0)).space_of(operands)


@lru_cache(maxsize=256)
def _framework_of(kind: type) -> Any:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return next(
        (import_module(f"tvmop.frameworks.{own}") for name, own in _FRAMEWORKS.items() if name in packages), None
    )
