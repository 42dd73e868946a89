"""Arrays whose values are known while the op is traced: constants from outside, and those of a literal size.

Each acts as the NumPy array that it holds. When a symbolic value is written to one, it and all that share its memory
become symbolic.
"""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import views
from tvmop.frontend.arrays.elements import Array, defined, holding, is_symbolic
from tvmop.ir.scalars.scopes import is_users_code, stands_for_arrays
from tvmop.ir.scalars.value import Value
from tvmop.ir.scalars.vocabulary import ARRAYS
from tvmop.ir.tensors import constants
from tvmop.ir.tensors.tensor import as_tensor, model_of

_FROM_OUTSIDE = "an array from outside the definition cannot hold symbolic values: write to a .copy() of it"
_IN_A_FORMULA = (
    "a formula sees one element, so an array from outside can only be indexed, as in table[k], or given to np.polyval, "
    "np.interp or np.searchsorted. Pass it as an argument, or give defop a signature"
)


def constant(values: np.ndarray) -> Array:
    """A symbolic array that has these values now, and cannot be written to."""
    views.watch(found := _tabulated(values), _refuse_write)
    return found


def _tabulated(values: np.ndarray) -> Array:
    if stands_for_arrays.get():
        raise DefinitionError(_IN_A_FORMULA)
    own, model = defined("constant", values.shape, lambda *point: constants.element(values, point))
    found = holding(own, model)
    if not values.flags.c_contiguous:
        views.mark_reordered(found)
    return found


def _refuse_write() -> None:
    raise DefinitionError(_FROM_OUTSIDE)


class Known:
    """`_derive` makes the symbolic array of a view from that of its parent."""

    def __init__(
        self, values: np.ndarray, parent: Known | None = None, derive: Any = None, *, is_outside: bool = False
    ) -> None:
        self._values, self._derive = values, derive
        self._root: Known = parent._root if parent is not None else self
        self._is_outside = is_outside
        self._twin: Array | None = None  # the symbolic array, once it has been needed
        self._twins_bytes = b""
        self._sharers = list[weakref.ref[Known]]()
        self._root._sharers.append(weakref.ref(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray if is_users_code(sys._getframe(1)) else type(self)

    def __tvmop_resolved__(self) -> Any:
        return self._values

    def symbolic(self) -> Array:
        """It shares this array's memory, as it were."""
        if self._root._is_outside:
            return constant(self._values)
        if self._root is not self and self._twin is None:
            self._twin = self._derive()
        elif self._twin is None:
            self._twin, self._twins_bytes = _tabulated(self._values), self._values.tobytes()
            views.watch(self._twin, self._become_symbolic)
        return self._twin

    def _become_symbolic(self) -> None:
        for reference in self._sharers:
            if (sharer := reference()) is not None:
                vars(object)["__class__"].__set__(sharer, _Written)

    def _update_twin(self) -> None:
        """After NumPy has had the array, and may have written to it."""
        if self._twin is not None and self._values.tobytes() != self._twins_bytes:
            self._twins_bytes = self._values.tobytes()
            views.refresh(self._twin, as_tensor(_tabulated(self._values)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not callable(getattr(self.__tvmop_resolved__(), name)):
            return _forwarding(lambda own: getattr(own, name))(self)
        return partial(_forwarding(lambda own, *args, **kwargs: getattr(own, name)(*args, **kwargs)), self)

    @property
    def flat(self) -> Any:
        """NumPy's own would take no symbolic value."""
        return self.reshape(-1) if self._values.flags.c_contiguous else self.__getattr__("flat")

    def __getitem__(self, key: Any) -> Any:
        return called(operator.getitem, ARRAYS.getitem, (self, key), {})

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.__tvmop_resolved__(), dtype, copy=copy)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return called(function, lambda *args, **kwargs: ARRAYS.function(function, args, kwargs), args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        lowered = lambda *args, **kwargs: ARRAYS.ufunc(ufunc, method, args, kwargs)  # noqa: E731
        return called(getattr(ufunc, method), lowered, args, kwargs)

    def __tvm_ffi_object__(self) -> Array:
        return self.symbolic()

    def __deepcopy__(self, _: Any = None) -> Any:
        return self.copy()

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return repr(self.__tvmop_resolved__())

    __hash__ = None  # type: ignore[assignment]


class _Written(Known):
    """What a known array has become."""

    __tvmop_resolved__ = Known.symbolic
    __tvmop_apply__ = Value.__tvmop_apply__

    def __tvmop_tensor__(self) -> Any:
        return as_tensor(self.symbolic())

    def __tvmop_model__(self) -> Value:
        return model_of(self.symbolic())

    def __tvmop_value__(self) -> Value:
        return self.symbolic().__tvmop_value__()

    def __tvmop_map__(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        return self.symbolic().__tvmop_map__(function, operands)


def _forwarding(operation: Callable[..., Any]) -> Callable[..., Any]:
    """A method, which does the same to NumPy's array or to the symbolic one."""

    def on_symbolic(*args: Any, **kwargs: Any) -> Any:
        return operation(*(x.symbolic() if isinstance(x, Known) else x for x in args), **kwargs)

    return lambda *args, **kwargs: called(operation, on_symbolic, args, kwargs)


def _in_place(operation: Callable[..., Any]) -> Callable[..., Any]:
    def update(self: Known, other: Any) -> Any:
        found = _forwarding(operation)(self, other)
        return self if self.ndim else found

    return update


def _reflected(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: operation(other, self)


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul".split():
    setattr(Known, f"__{_name}__", _forwarding(getattr(operator, f"__{_name}__")))
    setattr(Known, f"__r{_name}__", _forwarding(_reflected(getattr(operator, f"__{_name}__"))))
    setattr(Known, f"__i{_name}__", _in_place(getattr(operator, f"__i{_name}__")))
for _name in "lt le gt ge eq ne neg pos abs invert setitem contains index".split():
    setattr(Known, f"__{_name}__", _forwarding(getattr(operator, f"__{_name}__")))
for _function in len, bool, int, float, complex, str, format, divmod:
    setattr(Known, f"__{_function.__name__}__", _forwarding(_function))


def leaves(item: Any) -> Iterator[Any]:
    """What is inside nested tuples, lists, slices and keywords."""
    if type(item) in (tuple, list, dict, slice):
        parts = (
            (item.start, item.stop, item.step) if type(item) is slice else item.values() if type(item) is dict else item
        )
        for part in parts:
            yield from leaves(part)
    else:
        yield item


def resolved(item: Any) -> Any:
    """With NumPy's own arrays in place of known ones. A container that holds none is not copied."""
    if isinstance(item, Known):
        return item.__tvmop_resolved__()
    if type(item) not in (tuple, list, dict) or not any(isinstance(leaf, Known) for leaf in leaves(item)):
        return item
    return (
        {key: resolved(part) for key, part in item.items()} if type(item) is dict else type(item)(map(resolved, item))
    )


def called(
    concrete: Callable[..., Any], symbolic: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """`symbolic` of the arguments if any is symbolic. Otherwise `concrete` of them, with its arrays as known ones."""
    operands = list(leaves((tuple(args), kwargs)))
    if any(map(is_symbolic, operands)):
        return symbolic(*args, **kwargs)
    found = concrete(*resolved(tuple(args)), **resolved(kwargs))
    for operand in operands:
        if isinstance(operand, Known):
            operand._root._update_twin()

    def again() -> Any:
        twins = [x.symbolic() if isinstance(x, Known) else x for x in args]
        return symbolic(*twins, **kwargs)

    return _adopted(found, [x for x in operands if isinstance(x, Known | np.ndarray)], again)


def _adopted(found: Any, operands: Sequence[Any], again: Callable[[], Any]) -> Any:
    if type(found) in (tuple, list) and any(type(part) is np.ndarray for part in found):
        return type(found)(_adopted(part, operands, lambda i=i: again()[i]) for i, part in enumerate(found))  # type: ignore[misc]
    if type(found) is not np.ndarray or found.dtype.kind not in "biufV":
        return found
    for operand in operands:
        if found is resolved(operand) or np.may_share_memory(found, resolved(operand)):
            if not isinstance(operand, Known):
                return Known(found, is_outside=True)
            return operand if found is resolved(operand) else Known(found, operand, again)
    return Known(found)
