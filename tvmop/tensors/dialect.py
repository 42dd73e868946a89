"""One dialect: inside a definition, TVM's tensors and expressions act as tvmop's values do, and TVM takes those.

A value passes through TVM as an opaque call, which nothing there can simplify, and is found again when the stage is
read. The operators that make this work are put on TVM's classes once, and act only while a definition is traced.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import tvm
from tvm import te, tirx, topi  # noqa: F401 (topi gives te's tensors their operators)

from tvmop import dtypes
from tvmop.errors import DefinitionError
from tvmop.language import graph
from tvmop.language.graph import Node
from tvmop.language.value import Value
from tvmop.tensors import indices, tensor
from tvmop.tensors.reader import Reader
from tvmop.tensors.tensor import Operators, Tensor

_INSTEAD = "A tensor is an argument, or comes from te.compute, tvmop.routine or tvmop.scatter_add"
_OPAQUE = "tvmop_value"
INDEX_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul, "floordiv": tirx.FloorDiv, "floormod": tirx.FloorMod,
    "lt": tirx.LT, "le": tirx.LE, "eq": tirx.EQ, "ne": tirx.NE, "select": tirx.Select, "neg": lambda a: -a,
}  # fmt: skip
_current: ContextVar[Translator | None] = ContextVar("translator", default=None)


class Translator(Reader):
    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[Any, Tensor] = {}
        self.written: dict[Node, Any] = {}
        self.hidden: list[Value] = []

    def write(self, value: Value) -> Any:
        """TVM can compare shapes only if it sees into them. Everything else is hidden from it."""
        node = value.node
        if node not in self.written:
            if node.op == "constant" and node.dtype == "int64":
                self.written[node] = tirx.const(int(node.value), "int64")
            elif node.op in ("size", "axis"):
                self.written[node] = te.var(node.attr if node.op == "size" else "i", "int64")
                self.bind(self.written[node], indices.index(node))
            elif node.op in INDEX_OPERATIONS and node.args[-1].dtype == "int64":
                self.written[node] = INDEX_OPERATIONS[node.op](*(self.write(Value(arg)) for arg in node.args))
            else:
                self.written[node] = tirx.call_pure_extern(node.dtype, _OPAQUE, len(self.hidden))
                self.hidden.append(value)
        return self.written[node]

    def opaque(self, args: list[Any]) -> Value:
        if args[0].value != _OPAQUE:
            raise DefinitionError(f"the external function {args[0].value} is not supported")
        return self.hidden[args[1].value]

    def load(self, source: Any, positions: list[Value]) -> Value:
        if not isinstance(source, te.Tensor):
            raise DefinitionError(f"a te.ExternOp is not supported. {_INSTEAD}")
        return self.tensor(source)[positions]

    def wrap(self, own: Tensor) -> Any:
        foreign = te.placeholder([self.write(size) for size in own.sizes], own.dtype, own.name)
        self.tensors[foreign.op.__chandle__(), 0] = own
        self.known[foreign.op.__chandle__(), "alive"] = foreign
        return foreign

    def tensor(self, foreign: Any) -> Tensor:
        operation = foreign.op
        key = (operation.__chandle__(), foreign.value_index)
        if key not in self.tensors:
            if not isinstance(operation, te.ComputeOp):
                raise DefinitionError(f"{operation.name}: a te.{type(operation).__name__} is not supported. {_INSTEAD}")
            axes = {self.read(a).node: indices.new_axis(self.read(a.dom.extent)) for a in operation.axis}
            try:
                (value,) = graph.substitute([self.read(operation.body[foreign.value_index]).node], axes)
            except DefinitionError as error:
                error.args = (f"stage {operation.name}: {error}",)
                raise
            if operation.name == "pad_temp" and value.dtype in dtypes.FLOATS:  # pooling pads with a finite stand-in
                lowest = graph.constant(np.finfo(value.dtype).min, value.dtype)
                (value,) = graph.substitute([value], {lowest: graph.constant(-np.inf, value.dtype)})
            self.tensors[key] = tensor.define(operation.name, list(axes.values()), value)
            self.known[key[0], "alive"] = foreign
        return self.tensors[key]


@contextmanager
def speaking() -> Iterator[Callable[[Tensor], Any]]:
    """Yields the function that gives one of tvmop's tensors to TVM."""
    translator = Translator()
    token = _current.set(translator)
    try:
        yield translator.wrap
    finally:
        _current.reset(token)


def _translator() -> Translator:
    translator = _current.get()
    if translator is None:
        raise DefinitionError("TVM's tensors and expressions work with tvmop only inside a defop that has a signature")
    return translator


def _as_objects(_: Any, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    boxed = [np.array([x, None])[:1].reshape(()) if hasattr(x, "__tvmop_value__") else x for x in args]
    return getattr(ufunc, method)(*boxed, **kwargs)


# What NumPy does with an object that has none of its hooks.
_WITHOUT_HOOK: dict[str, Callable[..., Any]] = {
    "__array_ufunc__": _as_objects,
    "__array_function__": lambda _, function, types, args, kwargs: function.__wrapped__(*args, **kwargs),
}


def _override(
    owner: type, name: str, method: Callable[..., Any], applies: Callable[..., bool] = lambda *_: True
) -> None:
    original = getattr(owner, name, None) or _WITHOUT_HOOK.get(name, lambda *_, **__: NotImplemented)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if _current.get() is not None and applies(*args):
            return method(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, dispatch)


def _is_arithmetic(*operands: Any) -> bool:
    """Index arithmetic stays TVM's, which needs it for shapes. So does that on a reducer's variables."""
    floats = (str(getattr(x, "ty", "")) in dtypes.FLOATS and not isinstance(x, tirx.Var) for x in operands)
    return any(floats) or any(isinstance(x, Value | float | np.floating) or tensor.is_tensor(x) for x in operands)


class _Row:
    """What x[i] is on the way to x[i][j]."""

    def __init__(self, foreign: Any, positions: tuple[Any, ...]) -> None:
        self.foreign, self.positions = foreign, positions

    def __getitem__(self, more: Any) -> Any:
        positions = (*self.positions, *(more if isinstance(more, tuple) else (more,)))
        return _Row(self.foreign, positions) if len(positions) < self.foreign.ndim else self.__tvmop_value__(positions)

    def __tvmop_value__(self, positions: tuple[Any, ...] | None = None) -> Value:
        return _translator().tensor(self.foreign)[self.positions if positions is None else positions]

    def __tvm_ffi_object__(self) -> Any:
        return _translator().write(self.__tvmop_value__())


def _install() -> None:
    Value.__tvm_ffi_object__ = lambda value: _translator().write(value)  # type: ignore[attr-defined]
    te.Tensor.__tvmop_tensor__ = lambda foreign: _translator().tensor(foreign)
    te.Tensor.__tvmop_wrap__ = lambda _, own: _translator().wrap(own)
    for name, method in vars(Operators).items():
        if callable(method):
            _override(te.Tensor, name, method)
    for name in "__eq__", "__ne__":  # TVM's compare the tensors themselves, and give a plain False
        _override(te.Tensor, name, getattr(Value, name))
    _override(te.Tensor, "__getitem__", lambda foreign, positions: _Row(foreign, ())[positions])
    _override(te.Tensor, "__call__", lambda foreign, *positions: _translator().tensor(foreign)[positions])
    for expression in tvm.ir.expr.ExprOperand, tirx.expr.ExprOp:
        expression.__tvmop_value__ = lambda foreign: _translator().read(foreign)
        for name in "__tvmop_apply__", "__array_function__", "__pow__", "__rpow__", "__truediv__", "__rtruediv__":
            _override(expression, name, getattr(Value, name))
        _override(expression, "__array_ufunc__", Value.__array_ufunc__)
        _override(expression, "__abs__", lambda foreign: abs(foreign.__tvmop_value__()))
        _override(expression, "__neg__", lambda foreign: -foreign.__tvmop_value__(), _is_arithmetic)
        for name in "add radd sub rsub mul rmul lt le gt ge and or".split():
            _override(expression, f"__{name}__", getattr(Value, f"__{name}__"), _is_arithmetic)


_install()
