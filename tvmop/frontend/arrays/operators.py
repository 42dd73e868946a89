"""Python's operators on whole arrays."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tvmop.ir.scalars.value import Value, elementwise
from tvmop.ir.scalars.vocabulary import builtin


def _borrowed(*names: str) -> list[Any]:
    return [getattr(Value, name) for name in names]


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.__tvmop_update__(getattr(operator, f"__{name}__")(self, other))


class Operators:
    """For a class with `__tvmop_map__`, which applies a function of values, and `__tvmop_update__`, for `+=`."""

    __array_ufunc__ = Value.__array_ufunc__
    __tvmop_apply__ = Value.__tvmop_apply__
    __array_function__ = Value.__array_function__
    __add__, __radd__ = _borrowed("__add__", "__radd__")
    __sub__, __rsub__ = _borrowed("__sub__", "__rsub__")
    __mul__, __rmul__ = _borrowed("__mul__", "__rmul__")
    __truediv__, __rtruediv__ = _borrowed("__truediv__", "__rtruediv__")
    __floordiv__, __rfloordiv__ = _borrowed("__floordiv__", "__rfloordiv__")
    __mod__, __rmod__ = _borrowed("__mod__", "__rmod__")
    __pow__, __rpow__ = _borrowed("__pow__", "__rpow__")
    __and__, __rand__ = _borrowed("__and__", "__rand__")
    __or__, __ror__ = _borrowed("__or__", "__ror__")
    __xor__, __rxor__ = _borrowed("__xor__", "__rxor__")
    __lshift__, __rlshift__ = _borrowed("__lshift__", "__rlshift__")
    __rshift__, __rrshift__ = _borrowed("__rshift__", "__rrshift__")
    __divmod__, __rdivmod__ = _borrowed("__divmod__", "__rdivmod__")
    __lt__, __le__, __gt__, __ge__ = _borrowed("__lt__", "__le__", "__gt__", "__ge__")
    __iadd__, __isub__, __imul__, __itruediv__, __imatmul__ = map(_in_place, ("add", "sub", "mul", "truediv", "matmul"))
    __ifloordiv__, __imod__, __ipow__ = map(_in_place, ("floordiv", "mod", "pow"))
    __iand__, __ior__, __ixor__, __ilshift__, __irshift__ = map(_in_place, ("and", "or", "xor", "lshift", "rshift"))

    def __matmul__(self, other: Any) -> Any:
        return np.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return np.matmul(other, self)

    def __pos__(self) -> Any:
        return self.copy()

    def copy(self) -> Any:
        return elementwise(Value.copy)(self)

    def __deepcopy__(self, _: Any = None) -> Any:
        return self.copy()

    __copy__ = __deepcopy__

    def __neg__(self) -> Any:
        return builtin("negative")(self)

    def __abs__(self) -> Any:
        return builtin("abs")(self)

    def __invert__(self) -> Any:
        return builtin("invert")(self)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return elementwise(lambda value: value.astype(dtype))(self) if copy or self.dtype != dtype else self  # type: ignore[attr-defined]

    def view(self: Any, dtype: Any = None) -> Any:
        return self[...] if dtype is None else elementwise(lambda value: value.view(dtype))(self)
