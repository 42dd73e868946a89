"""Merges stages over the same axes into one pass, if one reads the other or they share work or memory.

What passes between them then stays in registers. Their totals must be over the same axes.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from tvmop.format import dtypes
from tvmop.fuser import flow
from tvmop.fuser.flow import Flow
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, index
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.tensors import splitting
from tvmop.ir.tensors.fused import FusedStage, Store, converted, fused_stage, substituted
from tvmop.ir.tensors.tensor import Tensor
from tvmop.schedules.job import Job

_MOST_MATCHES = 6  # ways to pair off axes of equal lengths that are tried
_MOST_NODES = 1500
_MOST_TOTALS = 24
_WIDEST_MARGIN = 8
_LOAD = 8  # what a load from memory is worth, in operations


def merged(jobs: Sequence[Job], results: Collection[Tensor]) -> list[Job]:
    """Each job in turn joins the earlier one with which it saves most."""
    done: list[Job] = []
    for job in jobs:
        done.append(job)
        last = len(done) - 1
        while flow.is_fused(done[last]) and (best := _best_partner(done, last)):
            partner, stage = best
            done = [own for n, own in enumerate(done) if n not in (partner, last)] + [flow.job_of(stage)]
            last = len(done) - 1
    return flow.live(done, results)


def _best_partner(jobs: Sequence[Job], last: int) -> tuple[int, FusedStage] | None:
    order, found = Flow([(job,) for job in jobs]), []
    for number in range(len(jobs)):
        first, second = (last, number) if last in order.before(number) else (number, last)
        if number != last and _are_related(jobs[first], jobs[second]) and not order.between(first, second):
            found += [(gain, number, stage) for gain, stage in _mergers(jobs[first].source, jobs[second].source)]
    return max(found, key=lambda own: own[0])[1:] if found else None


def _are_related(first: Job, second: Job) -> bool:
    if not all(map(flow.is_fused, (first, second))) or first.source.domain != second.source.domain:
        return False
    return len(first.axes) == len(second.axes) and not set(second.source.inputs).isdisjoint(first.operands)


def _mergers(first: FusedStage, second: FusedStage) -> Iterator[tuple[int, FusedStage]]:
    """Each way to make one stage of both, with the operations that it saves at a point."""
    if first.combiner and second.combiner and first.combiner != second.combiner:
        return
    if not first.combiner or not second.combiner:
        yield from _embedded(first, second) or _embedded(second, first)
    written = {store.tensor[store.indices].node: store for store in first.stores}
    for names in matches(second, first):
        reduced = first.reduced or tuple(names[axis] for axis in second.reduced)
        if second.reduced and set(reduced) != {names[axis] for axis in second.reduced}:
            continue
        stores = substituted(second.stores, names)
        passed = [load for load in _loads(stores) if load.attr in first.outputs]
        if not all(load in written and not first.is_summed(written[load]) for load in passed):
            continue
        values = {load: graph.cast(written[load].value, load.dtype) for load in passed}
        gain = _LOAD * len(passed) + _shared_work(first, stores)
        if not gain:
            continue
        stores = [*first.stores, *converted(stores, lambda nodes: graph.substitute(nodes, values))]  # noqa: B023
        kept = [axis for axis in first.axes if axis not in reduced]
        if _fits(stage := fused_stage(kept, reduced, stores, first.combiner or second.combiner, first.domain)):
            yield gain, stage


def _embedded(outer: FusedStage, inner: FusedStage) -> list[tuple[int, FusedStage]]:
    """A stage without totals whose axes are a little shorter runs in the middle of the other's, as in a stencil."""
    is_independent = set(outer.inputs).isdisjoint(inner.outputs) and set(inner.inputs).isdisjoint(outer.outputs)
    is_plain = all(store.indices == inner.axes and not inner.is_summed(store) for store in inner.stores)
    if not is_independent or not is_plain or len(inner.axes) != len(outer.axes):
        return []
    pairs = list(zip(inner.axes, outer.axes, strict=True))
    margins = [indices.literal(simplified([(index(extent(b)) - index(extent(a))).node])[0]) for a, b in pairs]
    if not any(margins) or not all(margin is not None and 0 <= margin <= _WIDEST_MARGIN for margin in margins):
        return []
    shifts = {a: (index(b) - (margin or 0) // 2).node for (a, b), margin in zip(pairs, margins, strict=True)}
    stores = substituted(inner.stores, shifts)  # what falls outside their tensors is not stored
    stage, gain = outer.with_stores([*outer.stores, *stores]), _shared_work(outer, stores)
    return [(gain, stage)] if gain and _fits(stage) else []


def matches(stage: FusedStage, model: FusedStage) -> Iterator[dict[Node, Node]]:
    """The ways to name its axes after the model's."""

    def extend(axes: Sequence[Node], unused: Sequence[Node]) -> Iterator[dict[Node, Node]]:
        if not axes:
            yield {}
        for name in unused if axes else ():
            if indices.same(extent(axes[0]), extent(name)):
                yield from ({axes[0]: name} | rest for rest in extend(axes[1:], [a for a in unused if a is not name]))

    return islice(extend(stage.axes, model.axes), _MOST_MATCHES) if len(stage.axes) == len(model.axes) else iter(())


def _loads(stores: Sequence[Store]) -> list[Node]:
    return graph.find((store.value for store in stores), "load")


def _shared_work(stage: FusedStage, stores: Sequence[Store]) -> int:
    """Only what differs from point to point counts. Neighbouring loads of one tensor share its memory."""

    def is_everywhere(node: Node) -> bool:
        return set(axes_in([node])).issuperset(stage.axes)

    common = set(graph.walk(stage.values)).intersection(graph.walk(store.value for store in stores))
    work = cost(tuple(n for n in common if n.dtype in dtypes.FLOATS and is_everywhere(n)))
    mine, theirs = ({_track(load) for load in own if is_everywhere(load)} for own in (stage.loads, _loads(stores)))
    return work + _LOAD * len(mine & theirs)


def _track(load: Node) -> tuple[object, ...]:
    return load.attr, *(frozenset(axes_in([position])) for position in load.args)


def _fits(stage: FusedStage) -> bool:
    """The entry sums the parts of all of a kernel's results alike."""
    kinds = {
        (store.is_total, store.tensor.batch, store.tensor.dtype) for store in stage.stores if stage.is_summed(store)
    }
    is_modest = len(stage.totals) <= _MOST_TOTALS and splitting.count_nodes(stage) <= _MOST_NODES
    return len(kinds) <= 1 and is_modest and splitting.excess(stage.outputs[0], stage) <= 0
