"""Puts jobs into groups that go along shared axes a tile at a time. A tensor that stays within a group is never whole.

A job may sum along such an axis, if nothing in its group reads that sum. A pairwise tensor that two groups need is
computed in each.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import prod

from tvmop.format import dtypes
from tvmop.fuser import flow
from tvmop.fuser.flow import Cluster, Flow
from tvmop.fuser.measures import Scale, byte_count, elements, steps
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import extent
from tvmop.ir.tensors.fused import FusedStage
from tvmop.ir.tensors.tensor import Tensor
from tvmop.schedules.axes import is_product
from tvmop.schedules.job import Job

Alignment = dict[Job, Node]  # one axis of a group, as each of its jobs has it
_ENOUGH_TILES, _PLENTY_OF_TILES = 32, 256
_LARGEST_TILE, _SMALL_TILE = 1 << 20, 1 << 17  # bytes of one tensor
_LARGEST_SUM = 1 << 19  # elements, of which each task may keep a part
_LONG_PRODUCT = 256  # terms. A shorter sum of products is over before its parts have paid.
_MANY_ROWS = 64
_MOST_REPEATS = 4


def grouped(jobs: Sequence[Job], results: Collection[Tensor], scale: Scale) -> list[Cluster]:
    """In order. The stages of a group of several have their `tile`."""
    clusters = _clusters(jobs, scale)
    for _ in range(_MOST_REPEATS):
        if (repeated := next(_with_sources_repeated(jobs, clusters, scale), None)) is None:
            break
        jobs = flow.live(repeated, results)
        clusters = _clusters(jobs, scale)
    return [_with_tiles(cluster, scale) for cluster in clusters]


def _clusters(jobs: Sequence[Job], scale: Scale) -> list[Cluster]:
    """The largest tensors have the first claim. Whatever lies between a writer and a reader must come along."""
    written = {output for job in jobs for output in job.outputs}
    edges = [(read, job) for job in jobs for read in job.source.inputs if read in written]
    order = Flow([(job,) for job in jobs])
    for read, job in sorted(edges, key=lambda edge: -elements(edge[0])):
        first, last = order.writers[read], order.writers[job.outputs[0]]
        chosen = {first, last, *order.between(first, last)}
        joined = tuple(own for own in jobs if order.writers[own.outputs[0]] in chosen)
        if first != last and _is_worth_tiling(joined, _good_alignments(joined, scale), scale):
            order = Flow([joined, *(own for n, own in enumerate(order.clusters) if n not in chosen)])
    return order.ordered()


def _passed(jobs: Cluster) -> list[Tensor]:
    """The tensors that go from one of them to another."""
    read = {own for job in jobs for own in job.source.inputs}
    return [output for job in jobs for output in job.outputs if output in read]


def _is_worth_tiling(jobs: Cluster, alignments: Sequence[Alignment], scale: Scale) -> bool:
    if not alignments:
        return False
    largest, tiles = max(_passed(jobs), key=byte_count), _count_tiles(alignments)
    is_fine = tiles * scale.items >= _ENOUGH_TILES and byte_count(largest) <= tiles * _LARGEST_TILE
    return is_fine or scale.is_pairwise(largest)


def _count_tiles(alignments: Sequence[Alignment]) -> int:
    return prod(steps(next(iter(own.values()))) for own in alignments)


def _good_alignments(jobs: Cluster, scale: Scale) -> list[Alignment]:
    """Short pieces of a matrix's long rows are slow to read, which only a pairwise tensor makes up for."""
    found, passed = list(_alignments(jobs)), _passed(jobs)

    def cuts_rows(stage: FusedStage, axis: Node) -> bool:
        return any(
            owner not in passed and positions[-1:] == (axis,) and elements(owner) >= _MANY_ROWS * steps(axis)
            for owner, positions in flow.accesses(stage)
        )

    if any(map(scale.is_pairwise, passed)):
        return found
    return [own for own in found if not any(cuts_rows(job.source, axis) for job, axis in own.items())]


def _alignments(jobs: Cluster) -> Iterator[Alignment]:
    """The axes along which each job needs only what the others have made at the same step."""
    if not all(flow.is_fused(job) and job.source.domain == jobs[0].source.domain for job in jobs):
        return
    writers = {output: job for job in jobs for output in job.outputs}
    links = [
        (writers[t], job, _link(writers[t].source, job.source, t))
        for job in jobs
        for t in job.source.inputs
        if t in writers
    ]
    links += [(reader, writer, {b: a for a, b in names.items()}) for writer, reader, names in links]
    for axis in jobs[0].source.axes:
        found, waiting = {jobs[0]: axis}, [jobs[0]]
        while waiting and found:
            job = waiting.pop()
            for other, names in ((other, names) for own, other, names in links if own is job):
                waiting += [other] * (other not in found)
                if found[job] not in names or found.setdefault(other, names[found[job]]) is not names[found[job]]:
                    found = {}
                    break
        if len(found) == len(jobs) and all(_can_cut(job.source, own) for job, own in found.items()):
            yield found


def _link(writer: FusedStage, reader: FusedStage, passed: Tensor) -> dict[Node, Node]:
    """Each axis of the writer that indexes a dimension by itself, with the reader's that does."""
    stores = [store.indices for store in writer.stores if store.tensor is passed]
    loads = [load.args for load in reader.loads if load.attr is passed]
    found = {}
    for d, size in enumerate(passed.shape if passed.batch == writer.domain else ()):
        ends = [{positions[d] for positions in own} for own in (stores, loads)]
        if all(len(own) == 1 and all(a.op == "axis" and indices.same(extent(a), size) for a in own) for own in ends):
            found[ends[0].pop()] = ends[1].pop()
    return found if len(set(found.values())) == len(found) else {}


def _can_cut(stage: FusedStage, axis: Node) -> bool:
    if axis in stage.reduced and is_product(stage) and steps(axis) < _LONG_PRODUCT:
        return False
    return axis not in stage.reduced or all(
        stage.combiner == "sum" and total.value.dtype in dtypes.FLOATS and elements(total.tensor) <= _LARGEST_SUM
        for total in stage.totals
    )


def _with_tiles(jobs: Cluster, scale: Scale) -> Cluster:
    """Axes that a job sums along are cut only if the others are not enough. The outermost come first."""
    if len(jobs) == 1:
        return jobs
    largest = max(_passed(jobs), key=byte_count)
    writer, store = next((job, s) for job in jobs for s in job.source.stores if s.tensor is largest)
    found = sorted(_good_alignments(jobs, scale), key=lambda own: store.indices.index(own[writer]))
    sums = [any(axis in job.source.reduced for job, axis in own.items()) for own in found]
    chosen: list[Alignment] = []
    for is_summed, alignment in sorted(zip(sums, found, strict=True), key=lambda pair: pair[0]):
        tiles, wanted = _count_tiles(chosen), _ENOUGH_TILES if is_summed else _PLENTY_OF_TILES
        if not chosen or tiles * scale.items < wanted or byte_count(largest) > tiles * _SMALL_TILE:
            chosen.append(alignment)
    found = [own for own in found if own in chosen]
    return tuple(flow.job_of(replace(job.source, tile=tuple(own[job] for own in found))) for job in jobs)


def _with_sources_repeated(jobs: Sequence[Job], clusters: Sequence[Cluster], scale: Scale) -> Iterator[list[Job]]:
    """For each cluster that reads another's pairwise tensors, all the jobs if it computed those for itself."""
    for cluster in clusters:
        own = {output for job in cluster for output in job.outputs}
        foreign = [t for job in cluster for t in job.source.inputs if t not in own and scale.is_pairwise(t)]
        sources = _pairwise_sources([job for job in jobs if job not in cluster], foreign, scale)
        if not sources or not all(map(flow.is_fused, (*sources, *cluster))):
            continue
        twins = {output: replace(output) for job in sources for output in job.outputs}
        whole = tuple(flow.job_of(_renamed(job.source, twins)) for job in (*sources, *cluster))
        if any(_alignments(whole)):
            yield [*(job for job in jobs if job not in cluster), *whole]


def _pairwise_sources(jobs: Sequence[Job], wanted: Sequence[Tensor], scale: Scale) -> list[Job]:
    """The jobs that make the wanted tensors from ones that are not pairwise."""
    needed, found = set(wanted), []
    for job in reversed(jobs):
        if not needed.isdisjoint(job.outputs):
            found += flow.live([job], [output for output in job.outputs if output in needed])
            needed.update(filter(scale.is_pairwise, found[-1].source.inputs))
    return found[::-1]


def _renamed(stage: FusedStage, twins: dict[Tensor, Tensor]) -> FusedStage:
    def rule(node: Node, args: Sequence[Node]) -> Node:
        return twins[node.attr][args].node if node.op == "load" and node.attr in twins else graph.remake(node, args)

    stores = stage.rewritten(rule).stores
    return stage.with_stores(store._replace(tensor=twins.get(store.tensor, store.tensor)) for store in stores)
