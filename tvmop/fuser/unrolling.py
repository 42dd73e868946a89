"""Writes out axes of a few steps, so that what the steps share is computed once, and lanes can go along a long axis."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product

from tvmop.format import dtypes
from tvmop.fuser import flow
from tvmop.fuser.measures import points, work
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, literal
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.scalars.value import Value
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.combiners import identity
from tvmop.ir.tensors.fused import FusedStage, fused_stage, substituted
from tvmop.ir.tensors.tensor import Stage, Tensor
from tvmop.ir.tensors.totals import with_term
from tvmop.schedules.axes import is_product

TINY = 4  # steps of an axis that is always worth writing out
_MOST_COPIES = 16
_CHEAP_TERM, _MOST_WORK = 8, 3000  # operations
_PLAIN_COMBINERS = ("sum", "max", "min", "peak")


def is_tiny(axis: Node) -> bool:
    return 1 <= (literal(extent(axis)) or 0) <= TINY


def without_reduction(owner: Tensor) -> Tensor:
    """A reduction of a few terms as a stage that has none, which can then be inlined. Others stay as they are."""
    stage = owner.source
    if not isinstance(stage, Stage) or stage.combiner not in _PLAIN_COMBINERS or not stage.reduced:
        return owner
    kept = stage.indices
    if stage.value is identity(stage.combiner, stage.value.dtype).node:  # as a check is that these sizes settle
        return tensor.stage(owner.name, owner.shape, kept, kept, stage.value, None, stage.domain, owner.batch)
    if any((literal(extent(axis)) or 0) < 1 for axis in stage.reduced) or stage.value.op == "rare":
        return owner
    if points(stage.reduced) > (_MOST_COPIES if work(stage.values) <= _CHEAP_TERM else TINY):
        return owner
    value = _combined(stage.combiner, [simplified(stage.values, at)[0] for at in _points_of(stage.reduced)])
    return tensor.stage(owner.name, owner.shape, kept, kept, value, None, stage.domain, owner.batch)


def unrolled(stage: FusedStage) -> FusedStage:
    """With a store for each step of its tiny kept axes, and a term that covers its tiny reduced ones."""
    chosen: list[Node] = []
    for axis in filter(is_tiny, reversed(stage.axes)):
        copies = points([axis, *chosen])
        if copies <= _MOST_COPIES and copies * work(stage.values) <= _MOST_WORK and _gains(stage, axis):
            chosen.insert(0, axis)
    inner = [axis for axis in chosen if axis in stage.reduced and stage.combiner in _PLAIN_COMBINERS]
    if inner and is_product(stage):  # its terms are single instructions already
        inner = []
    outer = [axis for axis in chosen if axis not in stage.reduced]
    if not inner and not outer:
        return stage
    terms = zip(*(substituted(stage.stores, at) for at in _points_of(inner)), strict=True)
    stores = [
        own[0]._replace(value=_combined(stage.combiner, [s.value for s in own])) if inner else own[0] for own in terms
    ]
    stores = [store for at in _points_of(outer) for store in substituted(stores, at)]
    kept, reduced = ([axis for axis in own if axis not in inner + outer] for own in (stage.indices, stage.reduced))
    return fused_stage(kept, reduced, stores, stage.combiner, stage.domain)


def _gains(stage: FusedStage, axis: Node) -> bool:
    """Whether it moves along a tensor's short side, decides a branch or an index, or has steps that share work."""
    for owner, positions in flow.accesses(stage):
        first = next((d for d, position in enumerate(positions) if axis in axes_in([position])), None)
        if first is not None and all((literal(size) or TINY + 1) <= TINY for size in owner.shape[first + 1 :]):
            return True
    nodes = list(graph.walk(stage.values))
    varying = graph.dependents(stage.values, [axis])
    decides = any(n.op in ("lt", "eq", "ne", "floordiv", "floormod") and _is_only_of(n, axis) for n in nodes)
    shared = tuple(n for n in nodes if n not in varying and n.dtype in dtypes.FLOATS)
    return decides or cost(shared) > _CHEAP_TERM


def _is_only_of(node: Node, axis: Node) -> bool:
    return axis in axes_in([node]) and not graph.find([node], "load")


def _points_of(axes: Sequence[Node]) -> list[dict[Node, Node]]:
    ranges = (map(indices.size, range(points([axis]))) for axis in axes)
    return [dict(zip(axes, point, strict=True)) for point in product(*ranges)]


def _combined(combiner: str | None, terms: Sequence[Node]) -> Node:
    return reduce(partial(with_term, str(combiner)), map(Value, terms), identity(str(combiner), terms[0].dtype)).node
