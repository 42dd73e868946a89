"""What a whole tensor can do in a definition: NumPy's operators, and any function of values on each element."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import new_axis
from tvmop.ir.scalars.scopes import tensors_in_loop
from tvmop.ir.scalars.value import Value, elementwise, lift, native
from tvmop.ir.scalars.vocabulary import builtin
from tvmop.ir.tensors.tensor import as_tensor, broadcast, define, is_tensor, model_of, wrapped

_LOOP_AXES = -1000  # below the numbers of any stage's own


def _borrowed(*names: str) -> list[Any]:
    return [getattr(Value, name) for name in names]


def _method(name: str) -> Any:
    return lambda *args, **kwargs: builtin(name)(*args, **kwargs)


class Operators:
    """The methods that TVM's tensors have inside a definition."""

    __array_ufunc__ = Value.__array_ufunc__
    __tvmop_apply__ = Value.__tvmop_apply__
    clip = Value.clip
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
    __divmod__, __rdivmod__, round = _borrowed("__divmod__", "__rdivmod__", "round")
    __lt__, __le__, __gt__, __ge__ = _borrowed("__lt__", "__le__", "__gt__", "__ge__")
    sum, mean, prod, max, min, var, cumsum = map(_method, ("sum", "mean", "prod", "max", "min", "var", "cumsum"))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.where, np.select, np.clip, np.round, np.copy):
            return Value.__array_function__(self, function, types, args, kwargs)  # type: ignore[arg-type]
        if function in (np.zeros_like, np.ones_like, np.full_like):
            return self.__tvmop_map__(lambda *values: function(*values, *args[len(values) :], **kwargs), args[:1])
        return builtin(function.__name__)(*args, **kwargs)

    def __tvmop_map__(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """`function` of each element of `operands`, which broadcast."""
        function = elementwise(function)
        values = [native(x) for x in operands if not is_tensor(x)]
        if graph.find((x.node for x in values if isinstance(x, Value)), "input"):  # beside the state of a loop
            return function(*map(native, operands))
        shape = broadcast(*(as_tensor(x).shape for x in operands if is_tensor(x)))
        axes = list(map(new_axis, shape))
        found = function(*(_element(x, axes) if is_tensor(x) else x for x in operands))
        results = [x if type(x) is Value else lift(x) for x in (found if isinstance(found, tuple) else [found])]
        if not shape and graph.find((result.node for result in results), "axis", "unbound", "result"):
            return found  # a scalar argument, inside another stage's element or a routine
        tensors = [define("elementwise", axes, result.node) for result in results]
        return wrapped(tensors, isinstance(found, tuple), results)

    def __tvmop_value__(self) -> Value:
        """Its one element; or inside a loop, the element that the loop is running for."""
        own, in_loop = as_tensor(self), tensors_in_loop.get()
        if in_loop is None or not own.ndim:
            return Value(own[()].node, half=model_of(self).half)
        in_loop.append(self)
        return _element(self, [_loop_axis(size, d - own.ndim) for d, size in enumerate(own.shape)])

    def __tvmop_gather__(self, operands: Sequence[Any], found: Any) -> Any:
        """The tensors of what a loop has found for each element of `operands`."""
        shapes = [as_tensor(x).shape for x in operands]
        axes, results = list(map(new_axis, broadcast(*shapes))), list(found) if isinstance(found, tuple) else [found]
        places = {_loop_axis(shape[d], d): axes[d] for shape in shapes for d in range(-len(shape), 0)}
        nodes = graph.substitute([result.node for result in results], places)
        return wrapped([define("loop", axes, node) for node in nodes], isinstance(found, tuple), results)

    def __matmul__(self, other: Any) -> Any:
        return builtin("matmul")(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return builtin("matmul")(other, self)

    def __pos__(self) -> Any:
        return self.copy()

    def copy(self) -> Any:
        return self.__tvmop_map__(Value.copy, [self])

    def __neg__(self) -> Any:
        return builtin("negative")(self)

    def __abs__(self) -> Any:
        return builtin("abs")(self)

    def __invert__(self) -> Any:
        return builtin("invert")(self)

    def astype(self, dtype: Any) -> Any:
        return self.__tvmop_map__(lambda value: value.astype(dtype), [self])

    def view(self, dtype: Any) -> Any:
        return self.__tvmop_map__(lambda value: value.view(dtype), [self])


def _element(operand: Any, axes: Sequence[Node]) -> Value:
    return Value(as_tensor(operand).broadcast(axes).node, half=model_of(operand).half)


def _loop_axis(size: Node, position: int) -> Node:
    """`position` counts from the end, as broadcasting does."""
    return graph.make("axis", "int64", size, attr=_LOOP_AXES + position)
