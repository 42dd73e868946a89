"""Reads TVM's scalar expressions into the scalar graph, where arithmetic is IEEE's and the math is tvmop's."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from tvmop import dtypes
from tvmop.errors import DefinitionError
from tvmop.language import graph
from tvmop.language.value import Value, builtin, instruction, kind_of, lift, where
from tvmop.tensors import indices
from tvmop.tensors.combiners import COMBINE, identity
from tvmop.tensors.indices import index


def _truncated(a: Value, b: Value) -> Value:
    quotient = abs(a) // abs(b)
    return where((a < 0) != (b < 0), -quotient, quotient)


def _extreme(name: str, of_indices: Callable[[Any, Any], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: of_indices(a, b) if kind_of(a) is kind_of(b) is int else builtin(name)(a, b)


_BINARY: dict[str, Callable[..., Value]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul,
    "FloorDiv": operator.floordiv, "FloorMod": operator.mod,
    "Div": lambda a, b: a / b if a.is_float else _truncated(a, b),
    "Mod": lambda a, b: instruction("rem", a, b) if a.is_float else a - b * _truncated(a, b),
    "Min": _extreme("minimum", indices.least), "Max": _extreme("maximum", indices.greatest),
    "EQ": operator.eq, "NE": operator.ne, "LT": operator.lt, "LE": operator.le,
    "GT": operator.gt, "GE": operator.ge, "And": operator.and_, "Or": operator.or_,
    "BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor,
    "LShift": operator.lshift, "RShift": operator.rshift,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "if_then_else": where, "likely": lambda condition: condition, "exp10": lambda x: 10**x,
    "fmod": _BINARY["Mod"], "pow": lambda a, b: a ** (b.node.value.item() if b.node.op == "constant" else b),
    "round": np.rint, "nearbyint": np.rint,
}  # fmt: skip
_COMBINERS = {"Add": "sum", "Mul": "prod", "Max": "max", "Min": "min", "Or": "max", "And": "min"}


class Reader:
    """Subclasses say what loads and opaque calls are."""

    def __init__(self) -> None:
        self.known: dict[Any, Value] = {}  # by identity

    def load(self, source: Any, positions: list[Value]) -> Value:
        raise NotImplementedError

    def opaque(self, args: list[Any]) -> Value:
        raise NotImplementedError

    def read(self, expression: Any) -> Value:
        if isinstance(expression, tirx.IterVar):
            expression = expression.var
        elif isinstance(expression, tvm.runtime.ObjectConvertible):
            expression = expression.asobject()
        key = expression.__chandle__()
        if key not in self.known:
            self.known[key] = self._read(expression)
            self.known[key, "alive"] = expression
        return self.known[key]

    def bind(self, variable: Any, value: Value) -> None:
        self.known |= {variable.__chandle__(): value, (variable.__chandle__(), "alive"): variable}

    def _read(self, expression: Any) -> Value:
        kind, dtype = type(expression).__name__, str(expression.ty)
        if kind in _BINARY:
            return _BINARY[kind](self.read(expression.a), self.read(expression.b))
        match kind:
            case "IntImm":
                return index(expression.value) if dtype in dtypes.SIGNED else lift(expression.value, dtype)
            case "FloatImm":
                return lift(expression.value).astype(dtype)
            case "Var":
                return index(graph.make("unbound", "int64", attr=indices.serial()))
            case "Cast":
                value = self.read(expression.value)
                return value if kind_of(value) is int and dtype in ("int32", "int64") else value.astype(dtype)
            case "Not" | "BitwiseNot":
                return ~self.read(expression.a)
            case "Select":
                return where(*map(self.read, (expression.condition, expression.true_value, expression.false_value)))
            case "Let":
                self.bind(expression.var, self.read(expression.value))
                return self.read(expression.body)
            case "TensorLoad" | "BufferLoad":
                return self.load(expression.source, list(map(self.read, expression.indices)))
            case "Reduce":
                return self._reduction(expression)
            case "Call":
                return self._call(expression.op.name.rpartition(".")[2], list(expression.args), dtype)
        raise DefinitionError(f"TVM's {kind} is not supported")

    def _call(self, name: str, args: list[Any], dtype: str) -> Value:
        if name == "tensor_load":
            return self.load(args[0], list(map(self.read, args[1:])))
        if name == "call_pure_extern":
            return self.opaque(args)
        values = list(map(self.read, args))
        if name == "reinterpret":
            return values[0].view(dtype)
        return (_FUNCTIONS.get(name) or builtin(name))(*values)

    def _reduction(self, expression: Any) -> Value:
        reducer, (step, *others) = expression.combiner, expression.combiner.result
        combiner = _COMBINERS.get(type(step).__name__)
        variables = {variable.__chandle__() for variable in (*reducer.lhs, *reducer.rhs)}
        if others or combiner is None or {step.a.__chandle__(), step.b.__chandle__()} != variables:
            raise DefinitionError(
                "a reduction must be a sum, product, max or min of one value; for others use tvmop.routine"
            )
        source = self.read(expression.source[0])
        term = where(self.read(expression.condition), source, identity(combiner, source.node.dtype)).node
        axes: list[Any] = []
        for variable in reversed(expression.axis):
            axis = indices.new_axis(self.read(variable.dom.extent))
            position = (index(axis) + self.read(variable.dom.min)).node
            term, *axes = graph.substitute([term, *axes], {self.read(variable).node: position})
            axes.insert(0, axis)
        result = Value(graph.make("reduce", term.dtype, term, *axes, attr=combiner) if axes else term)
        return COMBINE[combiner](self.read(expression.init[0]), result) if expression.init else result
