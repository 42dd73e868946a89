"""Applies a function of values to each element of whole arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.frontend.arrays import assignment
from tvmop.frontend.arrays.elements import array, broadcast_shape, looked_through, stretched
from tvmop.frontend.arrays.operators import Operators
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import new_axis, show_shape
from tvmop.ir.scalars.scopes import tensors_in_loop
from tvmop.ir.scalars.value import Value, elementwise, is_plain_array, lift, native
from tvmop.ir.tensors.tensor import Tensor, as_tensor, define, is_tensor, model_of, wrapped

_LOOP_AXES = -1000  # below the numbers of any stage's own


class WholeArray(Operators):
    """The methods that TVM's tensors have inside a definition."""

    def __tvmop_map__(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """`function` of each element of `operands`, which broadcast."""
        for operand in operands:
            if hasattr(type(operand), "__tvmop_selects__"):
                return operand.__tvmop_map__(function, operands)
        function, operands = elementwise(function), [array(x) if is_plain_array(x) else x for x in operands]
        values = [native(x) for x in operands if not is_tensor(x)]
        if graph.find((x.node for x in values if isinstance(x, Value)), "input"):  # beside the state of a loop
            return function(*map(native, operands))
        axes = list(map(new_axis, broadcast_shape(filter(is_tensor, operands))))
        found = function(*(_element(x, axes) if is_tensor(x) else x for x in operands))
        results = [x if type(x) is Value else lift(x) for x in (found if isinstance(found, tuple) else [found])]
        if not axes and graph.find((result.node for result in results), "axis", "unbound", "result"):
            return found  # a scalar argument, inside another stage's element or a routine
        return wrapped([_tensor(axes, result.node) for result in results], isinstance(found, tuple), results)

    def __tvmop_update__(self, result: Any) -> Any:
        """NumPy's reductions give scalars, which are never changed."""
        return assignment.update(self, result, may_be_argument=True) if as_tensor(self).ndim else result

    def __tvmop_value__(self) -> Value:
        """Its one element; or inside a loop, the element that the loop is running for."""
        own, in_loop = as_tensor(self), tensors_in_loop.get()
        if in_loop is None or not own.ndim:
            if own.ndim:
                raise DefinitionError(f"a single value is needed here, not an array of shape {show_shape(own.shape)}")
            return _element(self, ())
        in_loop.append(self)
        return _element(self, [_loop_axis(size, d - own.ndim) for d, size in enumerate(own.shape)])

    def __tvmop_gather__(self, operands: Sequence[Any], found: Any) -> Any:
        """The tensors of what a loop has found for each element of `operands`."""
        shapes, axes = [as_tensor(x).shape for x in operands], list(map(new_axis, broadcast_shape(operands)))
        results = list(found) if isinstance(found, tuple) else [found]
        places = {_loop_axis(shape[d], d): axes[d] for shape in shapes for d in range(-len(shape), 0)}
        nodes = graph.substitute([result.node for result in results], places)
        return wrapped(
            [define("loop", axes, node, is_bounded=False) for node in nodes], isinstance(found, tuple), results
        )


def _element(operand: Any, axes: Sequence[Node]) -> Value:
    """Arithmetic on positions, as from np.arange, is seen as that. So it can be proved in range, or be found a mask."""
    own = as_tensor(operand)
    load = own[stretched(own, axes)].node
    return Value(load if own.inputs else looked_through(load), half=model_of(operand).half)


def _tensor(axes: Sequence[Node], value: Node) -> Tensor:
    is_of_positions = bool(axes) and value.dtype not in dtypes.FLOATS and not graph.find([value], "load", "bounded")
    return define("elementwise", axes, value, is_bounded=is_of_positions)


def _loop_axis(size: Node, position: int) -> Node:
    """`position` counts from the end, as broadcasting does."""
    return graph.make("axis", "int64", size, attr=_LOOP_AXES + position)
