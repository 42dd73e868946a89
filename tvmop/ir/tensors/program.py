"""A traced op, and how one is copied into another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import expression, extent, greatest, index, new_axis, same_shape
from tvmop.ir.scalars.value import Value
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.statements import converted
from tvmop.ir.tensors.tensor import Shape, Stage, Tensor


class Check(NamedTuple):
    """An index that only a call can check. `found` has it where it is out of range, and IN_RANGE elsewhere."""

    count: Tensor  # type: ignore[assignment]
    found: Tensor
    origin: str
    description: str
    size: Node


class Program(NamedTuple):
    """None stands for an argument that this form of the op does without.

    `like` has a number for each input, then each output: the argument or (counting on) the result of the original op
    whose shape it has.
    """

    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor | None, ...]
    like: tuple[int, ...] = ()
    checks: tuple[Check, ...] = ()
    gradients: int = 0  # how many of its first outputs are gradients, each of which may be all that a caller wants
    is_formula: bool = False  # whether it was written for one element: see tvmop.ir.tensors.elementwise
    nonempty: tuple[tuple[Node, str], ...] = ()  # sizes that a call must make positive, each with the reason


@dataclass(frozen=True)
class Custom:
    """`values`, computed from `args`, with a gradient of their own: none at all, if there is no rule.

    The rule is a program (a gradient per value, args, values) -> a gradient per argument, in terms of `sizes`.
    """

    values: tuple[Tensor, ...]
    args: tuple[Tensor, ...] = ()
    rule: Callable[[], Program] | None = None
    sizes: tuple[tuple[Node, Node], ...] = ()

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (*self.values, *self.args)

    @property
    def outputs(self) -> list[Tensor]:
        batch = tensor.batch_of(self.inputs)
        return [tensor.result_of(self, v.name, v.shape, v.dtype, batch, k) for k, v in enumerate(self.values)]


def without_gradient(value: Tensor) -> Tensor:
    return Custom((value,)).outputs[0]


def with_gradient_of(value: Tensor, twin: Tensor) -> Tensor:
    """`twin` has the same elements. It is computed only if its own gradient needs it."""
    grad, *others = (Tensor(twin.name, twin.shape, twin.dtype, twin.batch) for _ in range(3))
    rule, sizes = Program((grad, *others), (grad,)), graph.find(twin.shape, "size", "option")
    return Custom((value,), (twin,), lambda: rule, tuple(zip(sizes, sizes, strict=True))).outputs[0]


def without_rules(outputs: Sequence[Tensor], replacements: dict[Tensor, Tensor]) -> list[Tensor]:
    """The outputs with no Custom left, for when nothing will be differentiated again."""
    done = dict(replacements)
    for owner in tensor.walk(outputs, replacements):
        if isinstance(owner.source, Custom):
            done[owner] = done[owner.source.values[owner.position]]
        elif all(done[read] is read for read in owner.inputs):
            done[owner] = owner
        elif owner not in done:
            done |= remade(owner, owner.source, done)
    return [tensor.rebatched(done[output], output.batch, output.batch) for output in outputs]


def instantiate(
    program: Program, operands: Sequence[Tensor | None], sizes: dict[Node, Node], leading: Shape
) -> list[Tensor | None]:
    """The program's outputs for other operands, whose extra axes broadcast to `leading`."""
    done = {own: given for own, given in zip(program.inputs, operands, strict=True) if own and given}
    for old in tensor.walk(filter(None, program.outputs), set(done)):
        if old in done:
            continue
        own, extra = old.source, tensor.broadcast(*(done[t].shape[: done[t].ndim - t.ndim] for t in old.inputs))
        if isinstance(own, Custom):
            values = tuple(expanded(done[value], extra, value.ndim) for value in own.values)
            inner = tuple((name, graph.substitute([size], sizes)[0]) for name, size in own.sizes)
            new = Custom(values, tuple(done[arg] for arg in own.args), own.rule, inner)
            done |= zip(own.outputs, new.outputs, strict=True)
        else:
            done |= remade(old, own, done, tuple(map(new_axis, extra)), sizes)
    return [old and expanded(done[old], leading, old.ndim) for old in program.outputs]


def expanded(value: Tensor, leading: Shape, rank: int) -> Tensor:
    """`value`, whose last `rank` axes are its core, with the others broadcast to `leading`."""
    if value.ndim == rank + len(leading) and same_shape(value.shape[: len(leading)], leading):
        return value
    shape = (*leading, *value.shape[value.ndim - rank :])
    return tensor.compute(shape, lambda *i: value.broadcast(i[: len(leading)], *i[len(leading) :]), value.name)


def not_negative(size: Node) -> Value:
    """How many elements a dimension has. One such as n - 2 is empty at small sizes."""
    return index(size) if size.op == "size" else greatest(size, 0)


def is_known_in_advance(size: Node) -> bool:
    """Whether a call can work it out from the shapes alone."""
    try:
        expression(size)
    except LookupError:
        return False
    return True


def rewritten(source: Stage | Routine, rule: Callable[[Node, Sequence[Node]], Node]) -> Stage | Routine:
    """`source`, with its nodes rebuilt by a rule for graph.rewrite that keeps its axes."""
    if isinstance(source, Routine):
        return replace(source, statements=converted(source.statements, lambda nodes: graph.rewrite(nodes, rule)))
    nodes, rank = graph.rewrite([*source.indices, *source.values], rule), len(source.indices)
    return replace(source, indices=nodes[:rank], values=nodes[rank:])


def remade(
    old: Tensor,
    source: Stage | Routine,
    tensors: dict[Tensor, Tensor],
    leading: tuple[Node, ...] = (),
    sizes: dict[Node, Node] | None = None,
    *,
    keeps_domain: bool = False,
) -> dict[Tensor, Tensor]:
    """What becomes of `old` and its siblings, if `source` computes them from `tensors`, with more leading axes.

    With `sizes` it moves to another op, in which its batch is that of its new inputs, unless it `keeps_domain`.
    """

    def shape_of(core: Shape, axes: tuple[Node, ...]) -> Shape:
        return (*map(extent, axes), *graph.substitute(core, sizes or {}))

    def resized(array: Tensor, shape: Shape) -> Tensor:
        """One that stays as it is keeps its identity, so that equal routines are one."""
        return array if shape == array.shape else replace(array, shape=shape)

    arrays = {
        array: resized(array, shape_of(array.shape, leading if k < source.results else ()))
        for k, array in enumerate(source.arrays)
    } if isinstance(source, Routine) else {}  # fmt: skip

    def rule(node: Node, args: Sequence[Node]) -> Node:
        if node.op != "load":
            return graph.remake(node, args)
        new = arrays.get(node.attr) or tensors[node.attr]
        return (
            new[(*leading[: new.ndim - len(args)], *args)] if node.attr in arrays else new.broadcast(leading, *args)
        ).node

    def convert(nodes: Sequence[Node]) -> tuple[Node, ...]:
        return graph.rewrite(nodes, rule, sizes)

    domain = source.domain if sizes is None or keeps_domain else tensor.batch_of(tensors[t] for t in source.inputs)
    if isinstance(source, Routine):
        axes, statements = (*leading, *convert(source.axes)), converted(source.statements, convert)
        new = replace(source, axes=axes, statements=statements, arrays=tuple(arrays.values()), domain=domain)
        new = replace(new, operands=tuple(tensors.get(operand, operand) for operand in source.operands))
        return dict(zip(old.source.outputs, new.outputs, strict=True))
    nodes, count, shape = convert(source.nodes), len(source.values), shape_of(old.shape, leading)
    axes, positions = (*leading, *nodes[: len(source.axes)]), (*leading, *nodes[len(source.axes) : -count])
    if count == 1:
        batch = old.batch if sizes is None else None
        parts = shape, axes, positions, nodes[-1], source.combiner, domain, batch
        return {old: tensor.stage(old.name, *parts, is_bounded=source.is_bounded)}
    stage = tensor.standard_stage(shape, axes, positions, nodes[-count:], source.combiner, domain)
    results, batches = tensor.siblings(old), source.batches if sizes is None else [stage.domain] * count
    return dict(zip(results, tensor.results_of(stage, shape, [own.name for own in results], batches), strict=True))
