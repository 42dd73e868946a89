"""The two programs that are derived from a variant's own: its gradient, and its tangent.

A formula is differentiated inside its one stage, so that its derivatives are formulas too. Any other program is
differentiated stage by stage.
"""

from collections.abc import Sequence
from functools import lru_cache

from tvmop.format import dtypes
from tvmop.format.interface import Interface, Variant, graded_outputs, gradient_dtype
from tvmop.ir.scalars import autodiff as scalar_autodiff
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Function, Node
from tvmop.ir.scalars.rules import or_zero
from tvmop.ir.tensors import autodiff, tensor
from tvmop.ir.tensors.elementwise import elementwise_function, elementwise_program
from tvmop.ir.tensors.program import Custom, Program, without_rules
from tvmop.ir.tensors.tensor import Tensor

Positions = tuple[int, ...]


def gradient(interface: Interface, variant: Variant, forward: Program) -> Program:
    """(a gradient per graded output, inputs...) -> (a gradient per differentiable input, outputs...).

    A formula's gradients have an element for each of the results'. Any other's have the shapes of their inputs.
    """
    return _gradient(forward, len(variant.outputs), interface.differentiable, tuple(graded_outputs(interface.variants)))


def tangent(interface: Interface, variant: Variant, forward: Program) -> Program:
    """(inputs..., a tangent per differentiable input) -> (outputs..., a tangent per graded output)."""
    return _tangent(forward, len(variant.outputs), interface.differentiable, tuple(graded_outputs(interface.variants)))


@lru_cache(maxsize=64)  # a formula's 16-bit variants have float32's program, and a tangent is made from a gradient
def _gradient(forward: Program, count: int, moving: Positions, graded: Positions) -> Program:
    """`count` is the number of results, `moving` the inputs that get a gradient, `graded` the results that give one."""
    if (function := elementwise_function(forward)) is None:
        return _gradient_of_stages(forward, count, moving, graded)
    names = (*_named("d_", forward.outputs, graded), *_named("", forward.inputs))
    return elementwise_program(_gradient_of_formula(function, count, moving, graded), names)


@lru_cache(maxsize=64)
def _tangent(forward: Program, count: int, moving: Positions, graded: Positions) -> Program:
    if (function := elementwise_function(forward)) is None:
        return _transposed(_gradient(forward, count, moving, graded), len(moving), len(graded))
    names = (*_named("", forward.inputs), *_named("t_", forward.inputs, moving))
    return elementwise_program(_tangent_of_formula(function, count, moving, graded), names)


def _named(prefix: str, tensors: Sequence[Tensor | None], chosen: Positions | None = None) -> list[str]:
    return [prefix + x.name for i, x in enumerate(tensors) if x and (chosen is None or i in chosen)]


def _gradient_of_formula(function: Function, count: int, moving: Positions, graded: Positions) -> Function:
    types = (*(_gradient_type(function.outputs[k].dtype) for k in graded), *function.inputs)
    inputs = graph.parameters(types)
    grads, args = inputs[: len(graded)], inputs[len(graded) :]
    results = function(*args)[:count]
    found = scalar_autodiff.pullback([results[k] for k in graded], grads, [args[i] for i in moving])
    gradients = (or_zero(dx, _gradient_type(args[i].dtype)) for dx, i in zip(found, moving, strict=True))
    return Function(types, (*gradients, *results))


def _tangent_of_formula(function: Function, count: int, moving: Positions, graded: Positions) -> Function:
    function = Function(function.inputs, function.outputs[:count])
    types = (*function.inputs, *(_gradient_type(function.inputs[i]) for i in moving))
    inputs = graph.parameters(types)
    args, given = inputs[: len(function.inputs)], dict(zip(moving, inputs[len(function.inputs) :], strict=True))
    tangents = scalar_autodiff.pushforward(function, args, [given.get(i) for i in range(len(args))])
    found = (or_zero(tangents[k], _gradient_type(function.outputs[k].dtype)) for k in graded)
    return Function(types, (*function.outputs, *found))


def _gradient_type(dtype: str) -> str:
    return dtypes.compute_type(gradient_dtype(dtype))


def _gradient_of_stages(forward: Program, count: int, moving: Positions, graded: Positions) -> Program:
    results = [forward.outputs[k] for k in graded]
    grads = [y and placeholder(f"d_{y.name}", y) for y in results]
    pairs = [(widened(y), widened(g)) for y, g in zip(results, grads, strict=True) if y and g]
    sources = [forward.inputs[i] for i in moving]
    present = list(filter(None, sources))
    found = autodiff.pullback([y for y, _ in pairs], [g for _, g in pairs], present)
    gradients = {x: tensor.cast(dx, gradient_dtype(x.dtype)) for x, dx in zip(present, found, strict=True)}
    of_inputs, of_outputs = forward.like[: len(forward.inputs)], forward.like[len(forward.inputs) :]
    like = (*(of_outputs[k] for k in graded), *of_inputs, *(of_inputs[i] for i in moving), *of_outputs[:count])
    outputs = (*(x and gradients[x] for x in sources), *forward.outputs[:count])
    nonempty = tuple((_needed_by_rules([y for y, _ in pairs]) | dict(forward.nonempty)).items())
    return Program((*grads, *forward.inputs), outputs, like, forward.checks, len(moving), nonempty=nonempty)


def _needed_by_rules(results: Sequence[Tensor]) -> dict[Node, str]:
    """The conditions on sizes that hand-written gradients have."""
    sources = dict.fromkeys(owner.source for owner in tensor.walk(results) if isinstance(owner.source, Custom))
    return {
        graph.substitute([size], dict(custom.sizes))[0]: reason
        for custom in sources
        for size, reason in (custom.rule().nonempty if custom.rule else ())
    }


def _transposed(backward: Program, moving: int, graded: int) -> Program:
    """A gradient is linear in the upstream gradient, so differentiating it in that gives the tangent."""
    count = len(backward.inputs)
    grads, gradients = backward.inputs[:graded], backward.outputs[:moving]
    tangents = [dx and placeholder(f"t_{dx.name}", dx) for dx in gradients]
    pairs = [(widened(dx), widened(t)) for dx, t in zip(gradients, tangents, strict=True) if dx and t]
    present = list(filter(None, grads))
    found = autodiff.pullback([dx for dx, _ in pairs], [t for _, t in pairs], present)
    done = {g: tensor.cast(tensor.zeros(g.shape, g.dtype), g.dtype) for g in present}
    slopes = dict(zip(present, without_rules(found, done), strict=True))
    like = (*backward.like[graded : count + moving], *backward.like[count + moving :], *backward.like[:graded])
    outputs = (*backward.outputs[moving:], *(g and tensor.cast(slopes[g], g.dtype) for g in grads))
    return Program((*backward.inputs[graded:], *tangents), outputs, like, backward.checks, nonempty=backward.nonempty)


def placeholder(name: str, model: Tensor) -> Tensor:
    return Tensor(name, model.shape, gradient_dtype(model.dtype) if name != model.name else model.dtype, model.batch)


def widened(stored: Tensor) -> Tensor:
    return tensor.cast(stored, dtypes.compute_type(stored.dtype))
