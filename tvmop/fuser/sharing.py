"""Stages that sum along different axes cannot be one pass. If they share costly work, the first stores it for both."""

from collections.abc import Sequence

from tvmop.format import dtypes
from tvmop.fuser import flow, merging
from tvmop.fuser.flow import Flow
from tvmop.fuser.measures import elements, work
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent
from tvmop.ir.tensors import splitting
from tvmop.ir.tensors.fused import FusedStage, Store, converted, substituted
from tvmop.ir.tensors.tensor import Tensor
from tvmop.schedules.job import Job

_WORTH_STORING = 16  # operations
_LARGEST_SUM = 1 << 15  # elements. Every task will have a part of one stage's totals, and its tiles rows as long.


def shared(jobs: Sequence[Job]) -> list[Job]:
    """The jobs are in order, and stay so."""
    done = list(jobs)
    for last in range(len(done)):
        for first in range(last):
            if all(flow.is_fused(done[n]) and done[n].source.totals for n in (first, last)):
                is_free = first not in Flow([(job,) for job in done]).before(last)
                if is_free and (pair := _sharing(done[first].source, done[last].source)):
                    done[first], done[last] = map(flow.job_of, pair)
    return done


def _sharing(first: FusedStage, second: FusedStage) -> tuple[FusedStage, FusedStage] | None:
    if first.domain != second.domain or min(_summed(first), _summed(second)) > _LARGEST_SUM:
        return None
    for names in merging.matches(second, first):
        stores = substituted(second.stores, names)
        if not (chosen := _worth_storing(first, [store.value for store in stores])):
            continue
        shape = tuple(map(extent, first.axes))
        kept = [Store(Tensor("shared", shape, node.dtype, first.domain), first.axes, node, False) for node in chosen]
        loads = {store.value: store.tensor[store.indices].node for store in kept}
        stores = converted(stores, lambda nodes: graph.substitute(nodes, loads))  # noqa: B023
        writer = first.with_stores([*first.stores, *kept])
        reader = second.with_stores(substituted(stores, {new: old for old, new in names.items()}))
        if all(splitting.excess(stage.outputs[0], stage) <= 0 for stage in (writer, reader)):
            return writer, reader
    return None


def _summed(stage: FusedStage) -> int:
    return sum(map(elements, {total.tensor for total in stage.totals}))


def _worth_storing(stage: FusedStage, values: Sequence[Node]) -> list[Node]:
    """The results of the costly operations that both have, from the last: each spares those that only it needed."""
    common, chosen = set(graph.walk(stage.values)), list[Node]()
    for node in reversed(graph.find(values, "item", "div", "sqrt")):
        if node in common and node.dtype in dtypes.FLOATS and set(axes_in([node])).issuperset(stage.axes):
            if _work_without(values, chosen) - _work_without(values, [*chosen, node]) >= _WORTH_STORING:
                chosen.append(node)
    return chosen


def _work_without(values: Sequence[Node], known: Sequence[Node]) -> int:
    return work(graph.substitute(values, dict(zip(known, graph.parameters(n.dtype for n in known), strict=True))))
