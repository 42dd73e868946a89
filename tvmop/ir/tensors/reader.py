"""Reads TVM's scalar expressions into the scalar graph, where arithmetic is IEEE's and the math is tvmop's."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Function, Node
from tvmop.ir.scalars.indices import index
from tvmop.ir.scalars.numbers import Number
from tvmop.ir.scalars.value import Value, kind_of, lift, promote, where
from tvmop.ir.scalars.vocabulary import BUILTINS, builtin
from tvmop.ir.tensors.combiners import COMBINE, identity
from tvmop.ir.tensors.folds import Fold


def _truncated(a: Value, b: Value) -> Value:
    quotient = abs(a) // abs(b)
    return where((a < 0) != (b < 0), -quotient, quotient)


def _extreme(name: str, of_indices: Callable[[Any, Any], Value]) -> Callable[[Value, Value], Value]:
    return lambda a, b: of_indices(a, b) if kind_of(a) is kind_of(b) is int else builtin(name)(a, b)


def _divided(a: Value, b: Value) -> Value:
    return a / b if a.is_float or b.is_float else _truncated(a, b)


def _remainder(a: Value, b: Value) -> Value:
    """C's, which has the sign of `a`."""
    if not (a.is_float or b.is_float):
        return a - b * _truncated(a, b)
    sign = np.copysign(1, promote(a, b)[0])
    return sign * (sign * a % abs(b))


def _power(a: Value, b: Value) -> Value:
    return a ** (b.node.value.item() if b.node.op == "constant" else b)


def _math(name: str) -> Callable[..., Value]:
    return lambda *operands: builtin(name)(*operands)


def applied(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """One of te's functions. Of Python's numbers alone it gives another, which keeps its 64 bits and widens nothing."""
    numbers = [Number(x.node) if isinstance(x, Value) and x.weak else x for x in operands]
    result = function(*numbers)
    values = operands[1:] if function is where else operands
    is_weak = all(isinstance(x, Value) and x.weak for x in values)
    return Number(lift(result).node) if is_weak and not isinstance(result, Number) else result


_LEAST, _GREATEST = _extreme("minimum", indices.least), _extreme("maximum", indices.greatest)
_BINARY: dict[str, Callable[..., Value]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul,
    "FloorDiv": operator.floordiv, "FloorMod": operator.mod, "Div": _divided, "Mod": _remainder,
    "Min": _LEAST, "Max": _GREATEST, "EQ": operator.eq, "NE": operator.ne, "LT": operator.lt, "LE": operator.le,
    "GT": operator.gt, "GE": operator.ge, "And": operator.and_, "Or": operator.or_,
    "BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor,
    "LShift": operator.lshift, "RShift": operator.rshift,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "likely": lambda condition: condition, "exp10": lambda x: 10**x, "fmod": _remainder, "pow": _power,
    "round": np.rint, "nearbyint": np.rint,
}  # fmt: skip
# By the names of the C++ functions behind them, with their numbers of operands.
TE_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "_OpIfThenElse": (where, 3), "_OpMin": (_LEAST, 2), "_OpMax": (_GREATEST, 2), "_OpPow": (_power, 2),
    "_OpDiv": (_divided, 2), "_OpFloorDiv": (operator.floordiv, 2), "_OpFloorMod": (operator.mod, 2),
    "_OpLogAddExp": (_math("logaddexp"), 2), "round": (np.rint, 1), "nearbyint": (np.rint, 1),
    **{name: (_math(name), 1) for name in ("floor", "ceil", "trunc", "abs", "isnan", "isinf", "isfinite")},
}  # fmt: skip
INDEX_OPERATIONS: dict[str, Any] = {
    "add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul, "floordiv": tirx.FloorDiv, "floormod": tirx.FloorMod,
    "lt": tirx.LT, "le": tirx.LE, "eq": tirx.EQ, "ne": tirx.NE, "select": tirx.Select, "neg": lambda a: -a,
}  # fmt: skip
_COMBINERS = {"Add": "sum", "Mul": "prod", "Max": "max", "Min": "min", "Or": "max", "And": "min"}


def _combiner(step: Any, total: Any, term: Any) -> str | None:
    """Which of ours a reducer's step is. `Select(term > total, term, total)` is a max that passes over NaN."""
    if tvm_ffi.structural_equal(step, tirx.Select(tirx.GT(term, total), term, total)):
        return "peak"
    if type(step).__name__ not in _COMBINERS:
        return None
    operands, variables = ({x.__chandle__() for x in pair} for pair in ((step.a, step.b), (total, term)))
    return _COMBINERS[type(step).__name__] if operands == variables else None


class Reader:
    """Subclasses say what loads and opaque calls are."""

    def __init__(self) -> None:
        self.known: dict[Any, Value] = {}  # by identity
        self._names: dict[Node, str] = {}  # of TVM's variables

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
                return lift(expression.value).astype(dtype).copy()
            case "Var":  # the index of a stage, or an argument of a reducer
                node = graph.make("unbound", "int64" if dtype in dtypes.SIGNED else dtype, attr=indices.serial())
                self._names[node] = expression.name
                return index(node) if dtype in dtypes.SIGNED else Value(node)
            case "Cast":
                value = self.read(expression.value)
                if kind_of(value) is int and dtype in ("int32", "int64"):
                    return value
                return (Number(value.node) if value.weak else value).astype(dtype)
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
        if name == "if_then_else":
            return where(*values)
        if name not in _FUNCTIONS and name not in BUILTINS:
            raise DefinitionError(f"TVM's {name} is not supported")
        result = applied(_FUNCTIONS.get(name) or builtin(name), values)
        return result if isinstance(result, Value) else Number(lift(result).node)

    def _reduction(self, expression: Any) -> Value:
        reducer, k = expression.combiner, expression.value_index
        step = reducer.result[k]
        combiner = _combiner(step, reducer.lhs[k], reducer.rhs[k])
        if combiner is None:
            return self._fold(expression)
        source = self.read(expression.source[k])
        if source.node.dtype == "bool" and type(step).__name__ in ("Add", "Mul"):  # they are counted, as in np.sum
            source = lift(source, "int64")
        term = where(self.read(expression.condition), source, identity(combiner, source.node.dtype)).node
        term, *axes = self._over_axes(expression, term)
        node = graph.make("reduce", term.dtype, term, *axes, attr=combiner) if axes else term
        result = Value(node, weak=source.weak, half=source.half)
        return COMBINE[combiner](self.read(expression.init[k]), result) if expression.init else result

    def _over_axes(self, expression: Any, term: Node) -> list[Node]:
        """The term, and then the axes that it is reduced over. Each starts at 0."""
        axes: list[Any] = []
        for variable in reversed(expression.axis):
            axis = indices.new_axis(self.read(variable.dom.extent))
            position = (index(axis) + self.read(variable.dom.min)).node
            term, *axes = graph.substitute([term, *axes], {self.read(variable).node: position})
            axes.insert(0, axis)
        return [term, *axes]

    def _fold(self, expression: Any) -> Value:
        """Any other reducer, with any number of values."""
        reducer, sources = expression.combiner, [self.read(own) for own in expression.source]
        if expression.init:
            raise DefinitionError("a te.comm_reducer that is not a sum, product, max or min takes no `init`")
        types = [source.node.dtype for source in sources]
        *variables, counts = map(Value, graph.parameters([*types, *types, "bool"]))
        named = {own.name: value.node for own, value in zip([*reducer.lhs, *reducer.rhs], variables, strict=True)}
        joined = (lift(self.read(result), dtype) for result, dtype in zip(reducer.result, types, strict=True))
        kept = [where(counts, *pair).node for pair in zip(joined, variables, strict=False)]
        # TVM has replaced the variables that the user's function saw with others of the same names.
        bound = {
            own: graph.cast(named[self._names[own]], own.dtype)
            for own in graph.find(kept, "unbound")
            if self._names[own] in named
        }
        step = Function((*types, *types, "bool"), graph.substitute(kept, bound))
        if graph.find(step.outputs, "load", "size", "option", "unbound"):
            raise DefinitionError(
                "a te.comm_reducer can use only its own arguments: pass anything else as another value"
            )
        start = tuple(
            lift(self.read(own), dtype).node for own, dtype in zip(reducer.identity_element, types, strict=True)
        )
        terms = graph.make("terms", graph.TUPLE, *(x.node for x in sources), lift(self.read(expression.condition)).node)
        whole = graph.make("fold", graph.TUPLE, *self._over_axes(expression, terms), attr=Fold(step, start))
        return Value(graph.items(whole, types)[expression.value_index], half=sources[expression.value_index].half)
