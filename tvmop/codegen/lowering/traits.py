"""What an entry must know of a kernel's loops. It needs no TVM once the kernel is in the cache."""

import hashlib
import json
from functools import cache

from tvmop.codegen.cache_keys import generator_digest
from tvmop.codegen.lowering.nests import axes_of
from tvmop.codegen.lowering.outlines import Loops, Outline, outline_of
from tvmop.format import store
from tvmop.format.tensor_abi import CUDA, MAX_LANES
from tvmop.ir.scalars import graph, indices
from tvmop.ir.tensors.fused import FusedStage
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.statements import flattened
from tvmop.schedules import families
from tvmop.schedules.cpu.steps import Steps
from tvmop.schedules.job import Job, Traits, is_short

_WIDEST_VECTOR = 64  # bytes. Grains are those of the widest machine, so every machine cuts its sums alike.


def traits_of(job: Job, flavour: str, loops: Loops | None = None) -> Traits:
    """`loops` are a user's, in place of the default."""
    if isinstance(job.source, Routine):
        return _of_routine(job, flavour)
    if flavour == CUDA:
        threads = families.on_cuda(job)
        vector = None if threads.vector is None else job.axes.index(threads.vector)
        return Traits(vector, tuple(threads.grains.get(axis, 1) for axis in job.axes), ())
    vector, grains = (
        loops[1:] if loops else _of_default(shared_outline(job), families.on_cpu(job, flavour, _WIDEST_VECTOR))
    )
    windows = [axis for axis in job.source.reduced if is_short(axis)]  # never worth partial sums
    grains = tuple(0 if a in (*windows, *job.whole_axes) else grain for a, grain in zip(job.axes, grains, strict=True))
    return Traits(vector, grains, job.packed_along(None if vector is None else job.axes[vector], flavour))


def shared_outline(job: Job) -> Outline:
    """A default schedule does not look at dtypes, so kernels that differ only in those share one."""
    count = 1 if isinstance(job.source, FusedStage) else len(job.outputs)
    return outline_of(job.source)._replace(dtypes=("float32",) * count)


@cache
def _of_default(outline: Outline, steps: Steps) -> tuple[int | None, tuple[int, ...]]:
    name = repr((generator_digest(), outline, steps.function.__name__, steps.arguments))
    path = store.folder("schedules") / f"{hashlib.sha256(name.encode()).hexdigest()[:24]}.json"
    if not store.holds(path):
        from tvmop.codegen.lowering import defaults

        with store.caching(path) as draft:
            draft.write_text(json.dumps(defaults.loops(outline, steps)[1:]) + "\n")
    vector, grains = json.loads(path.read_bytes().partition(b"\n")[0])
    return vector, tuple(grains)


def _of_routine(job: Job, flavour: str) -> Traits:
    last, ones = len(job.axes) - 1, (1,) * len(job.axes)
    if flavour == CUDA:
        return Traits(last, ones, ())
    if not job.source.as_written:
        return Traits(last, (*ones[1:], MAX_LANES), ())
    vectors = set(axes_of(flattened(job.source.statements), ["lanes"]))
    loads = graph.find(job.source.nodes, "load")
    moving = {load.attr for load in loads if vectors.intersection(indices.axes_in(load.args[-1:]))}
    return Traits(None, ones, tuple(number for number, operand in enumerate(job.operands) if operand in moving))
