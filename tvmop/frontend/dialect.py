"""One dialect: inside a definition, TVM's tensors and expressions act as tvmop's values do, and TVM takes those.

A value passes through TVM as an opaque call, which nothing there can simplify, and is found again when the stage is
read. tvmop.frontend.patches sends TVM's operators and functions here while a definition is traced.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

import numpy as np
from tvm import te, tirx

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.frontend import assumptions
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.numbers import Number
from tvmop.ir.scalars.scopes import is_users_code
from tvmop.ir.scalars.value import Value, lift, native
from tvmop.ir.tensors import folds, ragged, tensor
from tvmop.ir.tensors.reader import INDEX_OPERATIONS, Reader
from tvmop.ir.tensors.tensor import Tensor

_INSTEAD = "A tensor is an argument, or comes from te.compute, tvmop.routine or tvmop.scatter_add"
_OPAQUE = "tvmop_value"
current: ContextVar[Translator | None] = ContextVar("translator", default=None)


def translator() -> Translator:
    found = current.get()
    if found is None:
        raise DefinitionError("TVM's tensors and expressions work with tvmop only inside a defop that has a signature")
    return found


class _Array(te.Tensor):
    """A tensor that tvmop gives to a definition."""

    __slots__ = ("_link",)  # for tvmop.frontend.arrays.views

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """It stands for one of NumPy's arrays, so `isinstance` in the definition must say so."""
        return np.ndarray if self.ndim and is_users_code(sys._getframe(1)) else te.Tensor


class Translator(Reader):
    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[Any, tuple[Tensor, Value]] = {}  # each with a value that has its elements' dtype
        self.written: dict[Any, Any] = {}
        self.hidden: list[Value] = []

    def value(self, expression: Any) -> Value:
        """An expression as the definition's own code sees it."""
        found = self.read(expression)
        return Number(found.node) if found.weak else found

    def write(self, value: Value) -> Any:
        """TVM can compare shapes only if it sees into them. Everything else is hidden from it."""
        node = value.node
        if node.op in ("size", "axis"):
            if node not in self.written:
                self.written[node] = te.var(node.attr if node.op == "size" else "i", "int64")
                self.bind(self.written[node], indices.index(node))
            return self.written[node]
        key = (node, type(value), value.weak, value.requested, value.half)
        if key not in self.written:
            if node.op == "constant" and node.dtype == "int64":
                self.written[key] = tirx.const(int(node.value), "int64")
            elif node.op in INDEX_OPERATIONS and node.op != "neg" and node.args[-1].dtype == "int64":
                operands = (Value(arg, weak=value.weak and arg.dtype == "int64") for arg in node.args)
                self.written[key] = INDEX_OPERATIONS[node.op](*map(self.write, operands))
            else:
                self.written[key] = self.hide(value)
            self.bind(self.written[key], value)
        return self.written[key]

    def hide(self, value: Value) -> Any:
        self.hidden.append(value)
        return tirx.call_pure_extern(value.node.dtype, _OPAQUE, len(self.hidden) - 1)

    def hide_element(self, element: Any) -> Any:
        """What the function of a te.compute returns. TVM would round its floats, and refuse a reduction inside it."""
        value = native(element)
        return self.hide(value if type(value) is Value and not value.weak else lift(value))

    def opaque(self, args: list[Any]) -> Value:
        if args[0].value != _OPAQUE:
            raise DefinitionError(f"the external function {args[0].value} is not supported")
        return self.hidden[args[1].value]

    def load(self, source: Any, positions: Any) -> Value:
        if not isinstance(source, te.Tensor):
            raise DefinitionError(f"a te.ExternOp is not supported. {_INSTEAD}")
        own, model = self.tensor(source)
        return Value(own[positions].node, half=model.half)

    def wrap(self, own: Tensor, model: Value | None = None) -> Any:
        foreign = _Array.__new__(_Array)
        foreign.__move_handle_from__(te.placeholder([self.write(size) for size in own.sizes], own.dtype, own.name))
        self.tensors[foreign.op.__chandle__(), 0] = own, lift(0, own.dtype) if model is None else model
        self.known[foreign.op.__chandle__(), "alive"] = foreign.op
        return foreign

    def tensor(self, foreign: Any) -> tuple[Tensor, Value]:
        operation = foreign.op
        key = (operation.__chandle__(), foreign.value_index)
        if key not in self.tensors:
            if isinstance(operation, te.PlaceholderOp):
                raise DefinitionError(f"{operation.name} is a placeholder, or belongs to another op. {_INSTEAD}")
            if not isinstance(operation, te.ComputeOp):
                raise DefinitionError(f"{operation.name}: a te.{type(operation).__name__} is not supported. {_INSTEAD}")
            axes = {self.read(a).node: indices.new_axis(self.read(a.dom.extent)) for a in operation.axis}
            try:
                model = self.read(operation.body[foreign.value_index])
                (value,) = graph.substitute([model.node], axes)
                (value,) = ragged.lowered(operation.name, folds.lowered(operation.name, [value]))
                value = assumptions.checked(operation.name, list(axes.values()), value)
            except DefinitionError as error:
                error.args = error.args if str(error).startswith("stage ") else (f"stage {operation.name}: {error}",)
                raise
            if operation.name == "pad_temp" and value.dtype in dtypes.FLOATS:  # pooling pads with a finite stand-in
                lowest = graph.constant(np.finfo(value.dtype).min, value.dtype)
                (value,) = graph.substitute([value], {lowest: graph.constant(-np.inf, value.dtype)})
            self.tensors[key] = tensor.define(operation.name, list(axes.values()), value), model
            self.known[key[0], "alive"] = operation
        return self.tensors[key]
