"""Which jobs need which. A job reads and writes tensors, and each tensor has one writer."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache

from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.tensors.fused import FusedStage
from tvmop.ir.tensors.tensor import Tensor
from tvmop.schedules.job import Job

Cluster = tuple[Job, ...]


def job_of(stage: FusedStage) -> Job:
    return Job(stage.outputs, stage)


def is_fused(job: Job) -> bool:
    return isinstance(job.source, FusedStage)


def accesses(stage: FusedStage) -> list[tuple[Tensor, tuple[Node, ...]]]:
    """The tensor and the indices of each store, and then of each load."""
    return [(store.tensor, store.indices) for store in stage.stores] + [(load.attr, load.args) for load in stage.loads]


def live(jobs: Iterable[Job], results: Collection[Tensor]) -> list[Job]:
    """Those that the results need, each after its sources, and without stores that nothing reads."""
    writers = {output: job for job in jobs for output in job.outputs}
    last = [writers[result] for result in results if result in writers]
    ordered = graph.walk(last, children=lambda job: [writers[t] for t in job.source.inputs if t in writers])  # type: ignore
    needed, found = set(results), list[Job]()
    for job in reversed(list[Job](ordered)):  # type: ignore[arg-type]
        if needed.isdisjoint(job.outputs):
            continue
        if is_fused(job) and not needed.issuperset(job.outputs):
            job = job_of(job.source.with_stores(own for own in job.source.stores if own.tensor in needed))
        needed.update(job.source.inputs)
        found.append(job)
    return found[::-1]


def outliving(cluster: Cluster, clusters: Iterable[Cluster], results: Collection[Tensor]) -> set[Tensor]:
    """The results, and all that the other clusters read."""
    return {
        *results,
        *(read for other in clusters if other is not cluster for job in other for read in job.source.inputs),
    }


class Flow:
    """Clusters of jobs, each of which runs as a whole."""

    def __init__(self, clusters: Sequence[Cluster]) -> None:
        self.clusters = clusters
        self.writers = {output: n for n, own in enumerate(clusters) for job in own for output in job.outputs}
        self._sources = [
            list(
                dict.fromkeys(self.writers[t] for job in own for t in job.source.inputs if self.writers.get(t, n) != n)
            )
            for n, own in enumerate(clusters)
        ]
        self.before = cache(self._before)

    def ordered(self) -> list[Cluster]:
        numbers = graph.walk(range(len(self.clusters)), children=self._sources.__getitem__)  # type: ignore
        return [self.clusters[n] for n in numbers]  # type: ignore[call-overload]

    def between(self, first: int, last: int) -> list[int]:
        """The clusters that must run after one and before the other."""
        return sorted(n for n in self.before(last) if first in self.before(n))

    def _before(self, number: int) -> frozenset[int]:
        return frozenset(self._sources[number]).union(*map(self.before, self._sources[number]))
