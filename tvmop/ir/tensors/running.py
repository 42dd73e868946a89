"""Finds the reductions whose terms are a prefix or a suffix of one sequence, and makes scans of them.

Such a one has a term `where(k < count, ..., identity)`, or the same with a least k. See tvmop.ir.tensors.triangles.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tvmop.ir.scalars import indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, index, least
from tvmop.ir.scalars.simplifying import is_index, simplified
from tvmop.ir.scalars.value import Value, where
from tvmop.ir.tensors import scans, tensor
from tvmop.ir.tensors.combiners import identity
from tvmop.ir.tensors.program import Custom, remade
from tvmop.ir.tensors.tensor import Stage, Tensor


def with_scans(outputs: Sequence[Tensor]) -> list[Tensor]:
    done: dict[Tensor, Tensor] = {}
    for owner in tensor.walk(outputs):
        source = owner.source
        if owner in done:
            continue
        if all(done[read] is read for read in owner.inputs):
            done[owner] = owner
        elif isinstance(source, Custom):
            values, args = (tuple(map(done.__getitem__, own)) for own in (source.values, source.args))
            done |= zip(source.outputs, replace(source, values=values, args=args).outputs, strict=True)
        else:
            done |= remade(owner, source, done)
        done[owner] = _as_scan(done[owner])
    return [done[output] for output in outputs]


def _as_scan(owner: Tensor) -> Tensor:
    stage = owner.source
    if not isinstance(stage, Stage) or len(stage.reduced) != 1 or stage.combiner not in scans.COMBINERS:
        return owner
    (step,), nothing = stage.reduced, identity(stage.combiner, owner.dtype)
    if stage.value.op != "select" or nothing.node not in stage.value.args[1:] or stage.domain != owner.batch:
        return owner
    for count, term in _prefixes(stage.value, step, nothing.node):
        growing = set(axes_in([count.node])) - set(axes_in([term]))
        if growing and growing == set(axes_in([count.node])):
            others = [axis for axis in stage.indices if axis in axes_in([term])]
            is_read = indices.every(index(extent(axis)) > 0 for axis in stage.indices if axis not in others)
            if not prover.holds((is_read | (index(extent(step)) <= 0)).node):
                term = where(is_read, Value(term), nothing).node
            totals = scans.scan(owner.name, stage.combiner, tensor.define(owner.name, [*others, step], term), -1)
            is_within = prover.holds((count <= index(extent(step))).node)
            last = (count if is_within else least(count, extent(step))) - 1
            (value,) = simplified([where(last >= 0, totals[[*others, last]], nothing).node])
            return tensor.stage(owner.name, owner.shape, stage.indices, stage.indices, value, None, stage.domain)
    return owner


def _prefixes(value: Node, step: Node, nothing: Node) -> Iterator[tuple[Value, Node]]:
    """Ways to see a masked reduction as one of the first so many terms of a sequence."""
    test, term = value.args[0], value.args[1 + (value.args[1] is nothing)]
    if test.op not in ("lt", "le") or not all(map(is_index, test.args)):
        return
    room = index(test.args[1]) - index(test.args[0]) + (test.op == "le")  # positive where the test holds
    room, length = 1 - room if value.args[1] is nothing else room, index(extent(step))
    slope = indices.slope(room.node, step)
    if slope == 1:
        backwards = {step: (length - 1 - index(step)).node}
        room, term = index(simplified([room.node], backwards)[0]), simplified([term], backwards)[0]
    if slope in (1, -1):
        count = index(simplified([(room + index(step)).node])[0])
        yield count, simplified([term])[0]
        if prover.holds((count <= length).node):
            yield count, simplified([term], {step: (count - 1 - index(step)).node})[0]
