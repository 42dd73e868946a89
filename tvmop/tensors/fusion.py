"""Decides which tensors are stored. The others are computed where they are read."""

from collections.abc import Sequence
from dataclasses import replace

from tvmop.language import graph
from tvmop.language.cost import cost
from tvmop.language.graph import Node
from tvmop.tensors import indices, products, tensor
from tvmop.tensors.program import remade, without_rules
from tvmop.tensors.routine import Routine
from tvmop.tensors.statements import converted
from tvmop.tensors.tensor import Stage, Tensor

_CHEAP, _FEW_SITES = 8, 3
_BY_PRODUCT_OF = {"svdvals": ("svd", 1)}


def fuse(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The same outputs, from stages and routines alone."""
    outputs = without_rules(outputs, {})
    if by_products := _by_products(outputs):
        outputs = without_rules(outputs, by_products)
    ordered = list(tensor.walk(outputs))
    sources: dict[Tensor, Stage | Routine] = {}
    for owner in reversed(ordered):
        readers = {reader: source for reader, source in sources.items() if owner in source.inputs}
        if owner not in outputs and _should_inline(owner, list(readers.values())):
            sources |= {reader: _inline(owner, source) for reader, source in readers.items()}
        elif owner.source is not None:
            sources[owner] = owner.source
    done = {owner: owner for owner in ordered if owner.source is None}
    for owner, source in reversed(sources.items()):
        if source is owner.source and all(done[read] is read for read in source.inputs):
            done.setdefault(owner, owner)
        elif owner not in done:
            done |= remade(owner, source, done)
        done[owner] = products.in_range(done[owner])
    return [done[output] for output in outputs]


def _by_products(outputs: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """The results of routines that another routine finds along the way."""
    routines = {(t.source.library, t.inputs): t.source for t in tensor.walk(outputs) if isinstance(t.source, Routine)}
    return {
        own.outputs[0]: routines[_BY_PRODUCT_OF[name][0], inputs].outputs[_BY_PRODUCT_OF[name][1]]
        for (name, inputs), own in routines.items()
        if name in _BY_PRODUCT_OF and (_BY_PRODUCT_OF[name][0], inputs) in routines
    }


def _should_inline(owner: Tensor, readers: list[Stage | Routine]) -> bool:
    stage = owner.source
    if not isinstance(stage, Stage) or stage.combiner is not None or stage.domain != owner.batch:
        return False
    bare = stage.value.args[0] if stage.value.op == "cast" else stage.value
    if bare.op in ("load", "constant") and not graph.find(bare.args, "floordiv", "floormod"):
        return True
    if any(isinstance(reader, Routine) for reader in readers):
        return False
    sites = [(reader, load) for reader in readers for load in graph.find(reader.nodes, "load") if load.attr is owner]
    if any(_is_reused(reader, load) for reader, load in sites):
        return False
    return len(sites) <= (_FEW_SITES if cost((stage.value,)) <= _CHEAP else 1)


def _is_reused(reader: Stage | Routine, load: Node) -> bool:
    """Whether several points of the reader may load one element: by a broadcast, or through a sliding window."""
    axes = [axis for axis in reader.axes if not indices.is_one(indices.extent(axis))]
    return len(axes) > len(load.args) or not set(axes) <= set(indices.axes_in(load.args))


def _inline(owner: Tensor, reader: Stage | Routine) -> Stage | Routine:
    def rule(node: Node, args: Sequence[Node]) -> Node:
        if node.op == "load" and node.attr is owner:
            return graph.substitute([owner.source.value], dict(zip(owner.source.axes, args, strict=True)))[0]
        return graph.remake(node, args)

    if isinstance(reader, Routine):
        return replace(reader, statements=converted(reader.statements, lambda nodes: graph.rewrite(nodes, rule)))
    *positions, value = graph.rewrite([*reader.indices, reader.value], rule)
    return replace(reader, indices=tuple(positions), value=value)
