"""What tvmop puts into TVM's Python classes and modules while it traces a definition, and only then.

The definition's own code gets Python's and NumPy's meanings. TVM's code, such as topi, still gets TVM's expressions
and compares them as it always did; only its arithmetic on floats becomes tvmop's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
import tvm
from tvm import te, tirx

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.frontend import dialect, numpy_scalars, topi_operators
from tvmop.frontend.arrays import assignment, indexing
from tvmop.frontend.arrays.mapping import WholeArray
from tvmop.frontend.arrays.operators import Operators
from tvmop.frontend.dialect import translator
from tvmop.frontend.lowerings import methods
from tvmop.frontend.patching import Condition, Patches, always, from_user, is_tracing
from tvmop.ir.scalars import refusals
from tvmop.ir.scalars.numbers import Number
from tvmop.ir.scalars.scopes import setting
from tvmop.ir.scalars.value import Value, lift, native
from tvmop.ir.tensors import reader, tensor
from tvmop.ir.tensors.tensor import Tensor

_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()
_COMPARISONS = "lt le gt ge eq ne".split()
_ONLY_FOR_USERS = ["__copy__", "__deepcopy__", *(f"__i{name}__" for name in (*_BINARY, "matmul"))]
_PATCHES = Patches()


@contextmanager
def speaking() -> Iterator[Callable[[Tensor, Value], Any]]:
    """TVM has the patches inside this block. It yields the function that gives one of tvmop's tensors to TVM."""
    own = dialect.Translator()
    with _PATCHES.installed(), setting(dialect.current, own), setting(tensor.wrapping, own.wrap):
        yield own.wrap


def _on_floats(frame: FrameType, *operands: Any) -> bool:
    """TVM keeps index arithmetic, which it needs for shapes, and that on a reducer's variables or its own constants."""
    if str(frame.f_globals.get("__name__")).startswith("tvm.topi.") and all(map(_is_constant, operands)):
        return False
    floats = (str(getattr(x, "ty", "")) in dtypes.FLOATS and not isinstance(x, tirx.Var) for x in operands)
    return any(floats) or any(isinstance(x, Value | float | np.floating) or tensor.is_tensor(x) for x in operands)


def _is_constant(operand: Any) -> bool:
    return isinstance(operand, int | float | tirx.IntImm | tirx.FloatImm)


def _getitem(foreign: Any, key: Any) -> Any:
    return _Row(foreign, ())[key] if indexing.is_per_element(key) else indexing.getitem(foreign, key)


class _Row:
    """What x[i] is on the way to x[i][j], where `i` belongs to a te.compute or a loop."""

    def __init__(self, foreign: Any, positions: tuple[Any, ...]) -> None:
        self.foreign, self.positions = foreign, positions

    def __getitem__(self, more: Any) -> Any:
        positions = (*self.positions, *(more if isinstance(more, tuple) else (more,)))
        if not all(map(indexing.is_integer, positions)) or len(positions) > self.foreign.ndim:
            return translator().load(self.foreign, positions)
        if len(positions) < self.foreign.ndim:
            return _Row(self.foreign, positions)
        return indexing.element(self.foreign, positions)

    def __tvmop_value__(self, *_: Any, **__: Any) -> Value:
        """It raises, with the number of indices that an element takes."""
        return translator().load(self.foreign, self.positions)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.__tvmop_value__()

    __tvm_ffi_object__ = __array_ufunc__ = __array_function__ = __tvmop_apply__ = __tvmop_value__
    __bool__ = __iter__ = __len__ = __neg__ = __abs__ = __matmul__ = __setitem__ = __tvmop_value__


for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_COMPARISONS):
    setattr(_Row, f"__{_name}__", _Row.__tvmop_value__)


def _shape(foreign: Any) -> tuple[Any, ...]:
    """A literal size is one of Python's integers."""
    sizes = tensor.as_tensor(foreign).sizes
    return tuple(int(size.node.value) if size.node.op == "constant" else translator().write(size) for size in sizes)


def _length(foreign: Any) -> int:
    if not foreign.ndim or not isinstance(length := _shape(foreign)[0], int):
        raise DefinitionError(
            "Python cannot loop over a named size: work on the whole axis, use te.reduce_axis or steps.range, or make "
            "the size a number in the signature. "
            "In a function that is reached through `self`, a list or a dict, write x.shape[0] for len(x)"
        )
    return length


def _attribute(foreign: Any, name: str) -> Any:
    """One that TVM's tensors lack."""
    if not is_tracing() or name.startswith("_") or not from_user(sys._getframe(1)):
        raise AttributeError(f"{type(foreign).__name__!r} object has no attribute {name!r}")
    return methods.attribute(foreign, name)


def _patch_tensors() -> None:
    _PATCHES.add(te.Tensor, "__tvmop_tensor__", lambda foreign: translator().tensor(foreign)[0])
    _PATCHES.add(te.Tensor, "__tvmop_model__", lambda foreign: translator().tensor(foreign)[1])
    _PATCHES.put(te.Tensor, "__getattr__", _attribute)
    for name, method in (vars(Operators) | vars(WholeArray)).items():
        if callable(method):
            _PATCHES.function(te.Tensor, name, method, from_user if name in _ONLY_FOR_USERS else always)
    for name in "__eq__", "__ne__":  # TVM's compare the tensors themselves, and give a plain False
        _PATCHES.function(te.Tensor, name, getattr(Value, name), from_user)
    _PATCHES.function(te.Tensor, "__len__", _length)
    _PATCHES.function(te.Tensor, "__iter__", lambda foreign: iter([foreign[i] for i in range(_length(foreign))]))
    _PATCHES.function(te.Tensor, "__array__", refusals.refusing(refusals.CONVERSION), from_user)
    _PATCHES.function(te.Tensor, "__bool__", refusals.refusing(refusals.TRUTH))
    _PATCHES.function(te.Tensor, "__hash__", refusals.refusing(refusals.HASHING), from_user)
    _PATCHES.function(te.Tensor, "__getitem__", _getitem)
    _PATCHES.function(te.Tensor, "__call__", lambda foreign, *positions: translator().load(foreign, positions))
    _PATCHES.function(te.Tensor, "__setitem__", assignment.setitem)
    _PATCHES.attribute(te.Tensor, "shape", _shape)
    _PATCHES.attribute(te.Tensor, "dtype", lambda foreign: translator().tensor(foreign)[1].dtype)


def _as_value(name: str, foreign: Any, *others: Any, **keywords: Any) -> Any:
    """A method of the value that the expression stands for."""
    own = native(foreign)
    if name in ("__eq__", "__ne__") and (others[0] is None or isinstance(others[0], str)):
        return name == "__ne__"
    return getattr(own, name)(*others, **keywords)


def _is_a_cast_by_name(frame: FrameType, *_: Any) -> bool:
    """topi's other casts are back to the dtype that it sees, which for 16-bit floats is float32."""
    return from_user(frame) or frame.f_code.co_qualname.startswith("cast.")


def _is_not_tvms(frame: FrameType, *operands: Any) -> bool:
    return _on_floats(frame, *operands) or (from_user(frame) and not _in_reducer(frame))


def _has_no_meaning_in_tvm(frame: FrameType, *operands: Any) -> bool:
    """For operators that TVM has only for floats, if at all."""
    return _is_not_tvms(frame, *operands) or not any(isinstance(x, tirx.FloatImm | float) for x in operands)


def _patch_expressions() -> None:
    operators: dict[Condition, list[str]] = {
        _has_no_meaning_in_tvm: "truediv rtruediv pow rpow abs".split(),
        from_user: "invert pos divmod rdivmod bool round floor ceil trunc".split(),
    }
    arithmetic = (*_BINARY, *(f"r{name}" for name in _BINARY), *_COMPARISONS, "neg")
    operators[_is_not_tvms] = [name for name in arithmetic if name not in operators[_has_no_meaning_in_tvm]]
    for kind in tvm.ir.expr.ExprOperand, tirx.expr.ExprOp:
        _PATCHES.add(kind, "__tvmop_value__", lambda foreign: translator().value(foreign))
        for name in "__tvmop_apply__", "__array_function__", "__array_ufunc__":
            _PATCHES.function(kind, name, getattr(Value, name))
        for applies, names in operators.items():
            for name in names:
                _PATCHES.function(kind, f"__{name}__", partial(_as_value, f"__{name}__"), applies)
        _PATCHES.function(
            kind, "astype", lambda foreign, dtype, span=None: native(foreign).astype(dtype), _is_a_cast_by_name
        )
        _PATCHES.function(kind, "bit_length", partial(_as_value, "bit_length"), from_user)
    for name in "__eq__", "__ne__":
        _PATCHES.function(tirx.IntImm, name, partial(_as_value, name), from_user)
    for kind in tirx.Var, tirx.IterVar, tvm.ir.Call, tirx.Reduce, tirx.expr.BinaryOpExpr, tirx.Select:
        _PATCHES.function(kind, "__hash__", refusals.refusing(refusals.HASHING), from_user)
        for name in "__float__", "__int__", "__index__":
            _PATCHES.function(kind, name, refusals.refusing(refusals.CONVERSION), from_user)


def _in_reducer(frame: FrameType) -> bool:
    """Whether this is the user's function for a te.comm_reducer, which must give TVM's own expression."""
    return frame.f_back is not None and frame.f_back.f_code.co_name == "_make_reduce"


def _calling(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """One of te's functions, without the span that it passes last. Python's numbers alone give another."""

    def call(*args: Any) -> Any:
        operands = [Number(lift(x).node) if type(x) in (int, float) else native(x) for x in args[:count]]
        return reader.applied(function, operands)

    return call


def _patch_functions() -> None:
    """TVM would make a float32 of each Python float that these are given, and of each index beside it."""
    for module in tvm.ir.prim._ffi_api, tirx._ffi_api:
        for name, (function, count) in reader.TE_FUNCTIONS.items():
            if hasattr(module, name):
                _PATCHES.function(module, name, _calling(function, count), _is_function_of_floats)
    _PATCHES.function(tirx, "convert", lambda x: Number(lift(x).node), lambda _, x: type(x) is float)
    _PATCHES.function(te.operation, "convert", lambda body: [translator().hide_element(x) for x in body], _is_compute)
    for module, replacements in topi_operators.REPLACEMENTS.items():
        for name, replacement in replacements.items():
            _PATCHES.function(module, name, partial(replacement, _PATCHES.current(module, name)))


def _is_function_of_floats(frame: FrameType, *operands: Any) -> bool:
    """TVM's operators end in the same C++ functions, with what was left to them."""
    return frame.f_globals is vars(tirx.op) and _on_floats(frame, *operands)


def _is_compute(frame: FrameType, body: Any) -> bool:
    return frame.f_code.co_name == "compute" and len(body) == 1


Value.__tvm_ffi_object__ = lambda value: translator().write(value)  # type: ignore[attr-defined]
numpy_scalars.accept(_PATCHES)
_patch_tensors()
_patch_expressions()
_patch_functions()
