"""From a specialised program to its groups of jobs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tvmop.fuser import digits, flow, gathers, inlining, layouts, masks, merging, sharing, tiling, unrolling
from tvmop.fuser.flow import Cluster
from tvmop.fuser.measures import Scale, steps
from tvmop.ir.scalars.graph import Node
from tvmop.ir.tensors import fusion, splitting, tensor
from tvmop.ir.tensors.fused import converted, fused_stage, stores_of
from tvmop.ir.tensors.program import Program, remade
from tvmop.ir.tensors.tensor import Stage, Tensor
from tvmop.schedules import families, packing
from tvmop.schedules.axes import is_product
from tvmop.schedules.job import Job

_LONG_SIDE = 256  # of a product that BLAS does best
_MOST_JOBS = 200  # beyond which the search for groups would take longer than the compiler


class Fused(NamedTuple):
    groups: list[Cluster]  # in order
    plain: dict[Job, Stage]  # the stage of each job that BLAS might take, before any operand was packed
    results: dict[Tensor, Tensor]  # what the outputs and the checks' counts become
    guards: list[Tensor]  # counts that must be 0 for a band to hold


def fused(program: Program, items: int) -> Fused:
    """`items` is the typical number of leading elements that have no axis of their own."""
    roots = [*filter(None, program.outputs), *(check.count for check in program.checks)]
    scale = Scale([*filter(None, program.inputs), *roots], items)
    results = _each_stage(roots, lambda owner: unrolling.without_reduction(gathers.as_gather(owner)))
    results = fusion.fuse(results, partial(inlining.repeats, scale))
    owners = [owner for owner in tensor.walk(results) if owner.source is not None]
    jobs, plain = list[Job](), dict[Job, Stage]()
    for owner in owners:
        job = Job(tuple(tensor.siblings(owner)), owner.source)
        if len(owners) <= _MOST_JOBS and _can_fuse(job, scale):
            jobs.append(_as_fused(job))
        else:
            *copies, job = packing.packed(job)
            jobs += [*copies, job]
            plain[job] = owner.source
    found = dict(zip(roots, results, strict=True))
    if len(owners) > _MOST_JOBS:
        return Fused([(job,) for job in flow.live(jobs, results)], plain, found, [])
    jobs = sharing.shared(merging.merged(flow.live(jobs, results), results))
    groups, guards = masks.with_bands(tiling.grouped(jobs, results, scale), results)
    groups = layouts.laid_out(groups, [*results, *guards], scale)
    return Fused(groups, plain, found, guards)


def _each_stage(roots: Sequence[Tensor], convert: Callable[[Tensor], Tensor]) -> list[Tensor]:
    done: dict[Tensor, Tensor] = {}
    for owner in tensor.walk(roots):
        if owner.source is None:
            done[owner] = owner
        elif owner not in done:
            source = owner.source.only(owner.position) if isinstance(owner.source, Stage) else owner.source
            done |= {old: convert(new) for old, new in remade(owner, source, done).items()}
    return [done[root] for root in roots]


def _can_fuse(job: Job, scale: Scale) -> bool:
    stage = job.source
    if not isinstance(stage, Stage) or stage.scatters or families.gate(job) is not None:
        return False
    is_plain = len(stage.indices) in (2, 3) and len(stage.reduced) == 1 and is_product(stage)
    is_large = is_plain and min(map(steps, stage.axes[-3:])) >= _LONG_SIDE
    return not is_large or any(map(scale.is_pairwise, job.operands))


def _as_fused(job: Job) -> Job:
    stage, parts = job.source, dict[Node, list[Node]]()

    def split(nodes: Sequence[Node]) -> Sequence[Node]:
        found, nodes = digits.split(stage.axes, nodes, may_overrun=stage.indices)
        parts.update(found)
        return nodes

    stores = converted(stores_of(stage, job.outputs), split)
    kept, reduced = ([digit for axis in own for digit in parts[axis]] for own in (stage.indices, stage.reduced))
    fused = unrolling.unrolled(fused_stage(kept, reduced, stores, stage.combiner, stage.domain))
    return flow.job_of(fused) if splitting.excess(job.outputs[0], fused) <= 0 else job
