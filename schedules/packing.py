"""What a contraction needs before it is scheduled: operands that its vectors can load whole."""

from dataclasses import replace

from tvmop.ir.scalars import graph
from tvmop.ir.scalars.indices import extent
from tvmop.ir.tensors import splitting, tensor
from tvmop.ir.tensors.tensor import Stage, Tensor
from tvmop.schedules.axes import of_contraction
from tvmop.schedules.job import Job, is_permutation


def packed(job: Job) -> list[Job]:
    """A job for each copy that it needs, and then the job itself, reading those."""
    owner, source = job.outputs[0], job.source
    if not isinstance(source, Stage) or not source.reduced:
        return [job]
    if splitting.excess(owner, source := _with_packed_operands(owner)) > 0:
        return [job]
    return [
        *(Job((copy,), copy.source) for copy in source.inputs if copy not in owner.inputs),
        Job(job.outputs, source),
    ]


def _with_packed_operands(owner: Tensor) -> Stage:
    """The stage, reading a transposed copy of each operand that its vectors would otherwise gather from."""
    stage = owner.source
    if (axes := of_contraction(stage)) is None:
        return stage
    (rows, columns), copies = axes, {}
    for load in filter(is_permutation, stage.loads):
        if columns in load.args[:-1] and rows not in load.args:
            order = [*(axis for axis in load.args if axis is not columns), columns]
            copy = tensor.stage(f"{load.attr.name}_packed", tuple(map(extent, order)), order, order, load)
            copies[load] = copy[order].node
    return replace(stage, values=graph.substitute(stage.values, copies))
