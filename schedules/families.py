"""Which schedule a stage gets, and what an entry must know of a job whatever its schedule."""

from tvmop.format import tensor_abi
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index
from tvmop.ir.scalars.value import Value
from tvmop.ir.tensors.combiners import identity
from tvmop.ir.tensors.fused import FusedStage
from tvmop.ir.tensors.routine import Routine
from tvmop.schedules import axes, sequential
from tvmop.schedules.cpu import contraction, elementwise, fused, reduction
from tvmop.schedules.cpu.steps import Steps
from tvmop.schedules.cuda import contraction as cuda_contraction
from tvmop.schedules.cuda import elementwise as cuda_elementwise
from tvmop.schedules.cuda import reduction as cuda_reduction
from tvmop.schedules.cuda.thread import Threads
from tvmop.schedules.job import Job


def on_cpu(job: Job, flavour: str, vector_bytes: int) -> Steps:
    if isinstance(job.source, FusedStage):
        return fused.choose(job, vector_bytes)
    if not job.source.reduced:
        return elementwise.choose(job, flavour, vector_bytes)
    if axes.of_contraction(job.source) and flavour != tensor_abi.ACROSS:
        return contraction.choose(job, flavour, vector_bytes)
    return reduction.choose(job, flavour, vector_bytes)


def on_cuda(job: Job) -> Threads:
    if not job.source.reduced:
        return cuda_elementwise.choose(job)
    return cuda_contraction.choose(job) if axes.of_contraction(job.source) else cuda_reduction.choose(job)


def roles(job: Job) -> str:
    source = job.source
    if getattr(source, "scatters", False):
        return "".join(tensor_abi.KEPT if _separates(job, a) else tensor_abi.CONFLICTING for a in source.axes)
    return "".join(tensor_abi.REDUCED if a in getattr(source, "reduced", ()) else tensor_abi.KEPT for a in source.axes)


def _separates(job: Job, axis: Node) -> bool:
    """Whether points that differ along `axis` always go to different elements."""
    return any(indices.axes_in([p]) == [axis] and indices.slope(p, axis) for p in job.source.indices)


def gate(job: Job) -> Node | None:
    """For a reduction that is seldom needed, its condition: each term is `rare(condition, term, identity)`."""
    stage = job.source
    if not getattr(stage, "reduced", ()) or isinstance(stage, FusedStage) or stage.value.op != "rare":
        return None
    condition, _, otherwise = stage.value.args
    is_idle = otherwise is identity(stage.combiner, otherwise.dtype).node
    return condition if is_idle and set(indices.axes_in([condition])).isdisjoint(stage.reduced) else None


def cost_per_point(job: Job) -> Value:
    if isinstance(job.source, Routine):
        return sequential.work(job.source.statements)
    if gate(job) is not None:
        return index(1)
    is_contraction = job.source.rows if isinstance(job.source, FusedStage) else axes.of_contraction(job.source)
    return index(cost(job.source.values) if is_contraction else job.streaming_cost())
