"""Decides which tensors are stored. The others are computed where they are read."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Node
from tvmop.ir.tensors import merging, products, splitting, tensor
from tvmop.ir.tensors.program import Program, remade, rewritten, without_rules
from tvmop.ir.tensors.routine import Routine, by_products
from tvmop.ir.tensors.tensor import Stage, Tensor

_CHEAP, _FEW_SITES = 8, 3
# Whether a tensor is worth computing again at all these loads, each in its stage, beyond those that always are.
Repeats = Callable[[Tensor, Sequence[tuple[Any, Node]]], bool]


def fuse_program(program: Program) -> dict[Tensor, Tensor]:
    """What each output of a program, and each tensor of its checks, becomes. Stages that share work are merged."""
    outputs, gradients = (list(filter(None, own)) for own in (program.outputs, program.outputs[: program.gradients]))
    wanted = [*outputs, *(own for check in program.checks for own in (check.count, check.found))]
    fused = fuse(wanted)
    return dict(zip(wanted, merging.merge(fused[: len(outputs)], len(gradients), fused[len(outputs) :]), strict=True))


def fuse(outputs: Sequence[Tensor], repeats: Repeats = lambda *_: False) -> list[Tensor]:
    """The same outputs, from routines and from stages with one value each."""
    outputs = without_rules(outputs, {})
    if found_anyway := by_products(tensor.walk(outputs)):
        outputs = without_rules(outputs, found_anyway)
    ordered = list(tensor.walk(outputs))
    done = {owner: owner for owner in ordered if owner.source is None}
    for owner, source in reversed(_stored(ordered, set(outputs), repeats).items()):
        if owner in done:
            continue
        if source is owner.source and all(done[read] is read for read in source.inputs):
            found = {own: own for own in (source.outputs if isinstance(source, Routine) else [owner])}
        else:
            found = remade(owner, source, done)
        done |= zip(found, splitting.fitted(list(found.values())), strict=True)
        if (product := products.in_range(done[owner])) is not done[owner]:
            done[owner] = splitting.all_fitted(product, done[owner].inputs)
    return [done[output] for output in outputs]


def _stored(ordered: Sequence[Tensor], outputs: set[Tensor], repeats: Repeats) -> dict[Tensor, Stage | Routine]:
    """The tensors that are kept, last first, each with a source that has taken in the others."""
    sources: dict[Tensor, Stage | Routine] = {}
    readers: dict[Tensor, dict[Tensor, None]] = defaultdict(dict)
    for owner in reversed(ordered):
        old = {reader: sources[reader] for reader in readers[owner] if owner in sources[reader].inputs}
        new = {} if owner.source is None else {owner: _own_source(owner)}
        if owner not in outputs and _should_inline(owner, list(old.values()), repeats):
            inlined = {reader: _inline(owner, source) for reader, source in old.items()}
            if all(_stays_modest(reader, old[reader], source) for reader, source in inlined.items()):
                new = inlined
        sources |= new
        for read in owner.inputs:
            readers[read] |= dict.fromkeys(new)
    return sources


def _own_source(owner: Tensor) -> Stage | Routine:
    """The results of a stage go their own ways here."""
    return owner.source.only(owner.position) if isinstance(owner.source, Stage) else owner.source


def _stays_modest(reader: Tensor, old: Stage | Routine, new: Stage | Routine) -> bool:
    """Whether the kernel still has room for its parameters, and compiles quickly. One that grows no worse passes."""
    count = splitting.count_nodes(new)
    if count > splitting.MAX_NODES and isinstance(new, Stage) and count > splitting.count_nodes(old):
        return False
    over = splitting.excess(reader, new)
    return over <= 0 or over <= splitting.excess(reader, old)


def _should_inline(owner: Tensor, readers: list[Stage | Routine], repeats: Repeats) -> bool:
    stage = _own_source(owner)
    if not isinstance(stage, Stage) or stage.combiner is not None or stage.domain != owner.batch:
        return False
    if any(isinstance(reader, Routine) and reader.needs_operands for reader in readers):
        return False
    bare = stage.value.args[0] if stage.value.op == "cast" else stage.value
    if bare.op in ("load", "constant") and not graph.find(bare.args, "floordiv", "floormod"):
        return True
    if any(isinstance(reader, Routine) for reader in readers):
        return False
    sites = [(reader, load) for reader in readers for load in graph.find(reader.nodes, "load") if load.attr is owner]
    if repeats(owner, sites):
        return True
    if any(_is_reused(reader, load) for reader, load in sites):
        return False
    return len(sites) <= (_FEW_SITES if cost((stage.value,)) <= _CHEAP else 1)


def _is_reused(reader: Stage | Routine, load: Node) -> bool:
    """Whether several points of the reader may load one element: by a broadcast, or through a sliding window."""
    axes = [axis for axis in reader.axes if not indices.is_one(indices.extent(axis))]
    return len(axes) > len(load.args) or not set(axes) <= set(indices.axes_in(load.args))


def _inline(owner: Tensor, reader: Stage | Routine) -> Stage | Routine:
    value = owner.source.values[owner.position]

    def rule(node: Node, args: Sequence[Node]) -> Node:
        if node.op == "load" and node.attr is owner:
            return graph.substitute([value], dict(zip(owner.source.axes, args, strict=True)))[0]
        return graph.remake(node, args)

    return rewritten(reader, rule)
