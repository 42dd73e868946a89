"""Reductions by any function of a few values, such as an argmax or Welford's variance. They take their terms in order.

fold    a node: its first argument has the terms, which `attr` joins over the axes that follow
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.format.interface import gradient_dtype
from tvmop.ir.scalars import autodiff as scalar_autodiff
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Function, Node
from tvmop.ir.scalars.indices import axes_in, extent, index, new_axis
from tvmop.ir.scalars.rules import or_zero
from tvmop.ir.scalars.value import Value, where
from tvmop.ir.tensors import autodiff, tensor
from tvmop.ir.tensors.derivatives import placeholder
from tvmop.ir.tensors.program import Custom, Program
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.statements import Builder
from tvmop.ir.tensors.tensor import Tensor

Tensors = Sequence[Tensor]


class Fold(NamedTuple):
    step: Function  # (state..., terms...) -> state...
    start: tuple[Node, ...]
    is_reversed: bool = False


def lowered(name: str, roots: Sequence[Node]) -> tuple[Node, ...]:
    """With loads in place of the results of `fold` nodes."""

    def rule(node: Node, args: Sequence[Node]) -> Node:
        if node.op != "item" or args[0].op != "fold":
            return graph.remake(node, args)
        terms, *axes = args[0].args
        if graph.find(map(extent, axes), "axis", "load"):
            raise DefinitionError("this te.comm_reducer needs axes of fixed sizes: mask its terms with `where=`")
        kept, flat = (
            [axis for axis in axes_in([terms]) if axis not in axes],
            new_axis(indices.product(map(extent, axes))),
        )
        digits = indices.digits(index(flat), [index(extent(axis)) for axis in axes])
        values = graph.substitute(terms.args, {axis: digit.node for axis, digit in zip(axes, digits, strict=True)})
        operands = [tensor.define(f"{name}_terms", [*kept, flat], value) for value in values]
        return totals(name, args[0].attr, operands)[node.attr][kept].node

    return graph.rewrite(roots, rule)


def totals(name: str, fold: Fold, terms: Tensors) -> list[Tensor]:
    """The state after all the terms along their last axis. Only a gradient stores the states before that."""

    def gradients(grads: Tensors, operands: Tensors, _: Tensors) -> Tensors:
        before, last = _states(name, fold, operands), operands[0].sizes[-1] - 1
        axes = list(map(new_axis, operands[0].shape[:-1]))
        after = fold.step(*(own[(*axes, last)].node for own in (*before, *operands)))
        ends = [
            tensor.define(name, axes, where(last >= 0, Value(y), Value(y0)).node, is_bounded=True)
            for y, y0 in zip(after, fold.start, strict=True)
        ]
        graded = [k for k, end in enumerate(ends) if end.dtype in dtypes.FLOATS]
        return autodiff.pullback([ends[k] for k in graded], [grads[k] for k in graded], operands)

    return _with_gradients(_routine(name, fold, terms, keeps_all=False), terms, gradients)


def _states(name: str, fold: Fold, terms: Tensors) -> list[Tensor]:
    """The state before each term. Its gradient is the same kind of pass, the other way."""
    count = len(fold.start)

    def gradients(grads: Tensors, operands: Tensors, states: Tensors) -> Tensors:
        back, shares = _transposed(fold)
        inputs = [*states, *operands, *grads]
        later, axes = _states(f"d_{name}", back, inputs), list(map(new_axis, states[0].shape))
        found = shares(*(own[axes].node for own in (*later, *inputs)))
        return [tensor.define(f"d_{name}", axes, share) for share in found[count:]]

    return _with_gradients(_routine(name, fold, terms, keeps_all=True), terms, gradients)


def _transposed(fold: Fold) -> tuple[Fold, Function]:
    """The fold that carries the gradient of the state, and the function that gives each input's share of that.

    Both take (the gradient of the next state..., the step's inputs..., the upstream gradient of this state...).
    """
    count, carried = len(fold.start), [gradient_dtype(own.dtype) for own in fold.start]
    types = (*carried, *fold.step.inputs, *carried)
    nodes = graph.parameters(types)
    later, inputs, upstream = nodes[:count], nodes[count:-count], nodes[-count:]
    found = scalar_autodiff.pullback(fold.step(*inputs), later, inputs)
    shares = tuple(or_zero(share, gradient_dtype(own.dtype)) for share, own in zip(found, inputs, strict=True))
    step = Function(types, tuple((Value(a) + Value(b)).node for a, b in zip(shares, upstream, strict=False)))
    return Fold(step, tuple(graph.constant(0, own) for own in carried), not fold.is_reversed), Function(types, shares)


def _with_gradients(
    values: Tensors, terms: Tensors, gradients: Callable[[Tensors, Tensors, Tensors], Tensors]
) -> list[Tensor]:
    @cache
    def rule() -> Program:
        grads, operands, results = (
            [placeholder(prefix + x.name, x) for x in part]
            for prefix, part in (("d_", values), ("", terms), ("", values))
        )
        found = zip(gradients(grads, operands, results), terms, strict=True)
        return Program(
            (*grads, *operands, *results), tuple(dx if x.dtype in dtypes.FLOATS else None for dx, x in found)
        )

    sizes = graph.find(terms[0].shape, "size", "option")
    return Custom(tuple(values), tuple(terms), rule, tuple(zip(sizes, sizes, strict=True))).outputs


def _routine(name: str, fold: Fold, terms: Tensors, *, keeps_all: bool) -> list[Tensor]:
    shape, builder = terms[0].shape, Builder()
    *axes, step = map(new_axis, shape)
    results = [Tensor(name, shape if keeps_all else shape[:-1], own.dtype, frozenset()) for own in fold.start]
    state = [builder.variable(Value(own)) for own in fold.start]
    with builder.block("for", step):
        point = (*axes, index(shape[-1]) - 1 - index(step) if fold.is_reversed else step)
        held = [own.value for own in state]
        for result, value in zip(results if keeps_all else (), held, strict=False):
            builder.write(result[point].node, value)
        for own, new in zip(state, fold.step(*(x.node for x in held), *(x[point].node for x in terms)), strict=True):
            own.value = Value(new)
    for result, own in zip(() if keeps_all else results, state, strict=False):
        builder.write(result[axes].node, own.value)
    statements = tuple(builder.blocks[0])
    return Routine(name, tuple(axes), statements, tuple(results), len(results), tensor.batch_of(terms)).outputs
