"""The statements of a job's kernel, for either target."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from tvmop.codegen.lowering import caches, defaults, gating, nests, routines, stores, versions
from tvmop.codegen.lowering.frame import Frame, box_length, box_start
from tvmop.codegen.lowering.nests import FALSE, Nest, leaves, loop
from tvmop.codegen.lowering.outlines import RESULT, Loops
from tvmop.codegen.lowering.scopes import Scope
from tvmop.codegen.lowering.totals import reductions
from tvmop.codegen.lowering.traits import shared_outline, traits_of
from tvmop.codegen.lowering.writer import Writer
from tvmop.errors import DefinitionError
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index, new_axis
from tvmop.ir.scalars.value import Value
from tvmop.ir.tensors import interior
from tvmop.ir.tensors.combiners import identity
from tvmop.ir.tensors.fused import FusedStage
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.statements import LOOPS, converted
from tvmop.ir.tensors.tensor import Stage, Tensor
from tvmop.schedules import families
from tvmop.schedules.job import BATCH, Job

_CHEAP_TERM = 4  # operations


def written(job: Job, flavour: str, vector_bytes: int, loops: Loops | None = None) -> Frame:
    """`vector_bytes` is 0 for a GPU, and `loops` are a user's, in place of the default."""
    frame = Frame(job, traits_of(job, flavour, loops), vector_bytes)
    if isinstance(job.source, Routine):
        (_write_scheduled if job.source.as_written else routines.write)(frame)
        return frame
    gate = families.gate(job)
    with nullcontext() if gate is None else frame.when(gating.fill(frame, gate)):
        if frame.is_cuda:
            families.on_cuda(job).write(frame)
        else:
            own = loops or defaults.loops(shared_outline(job), families.on_cpu(job, flavour, vector_bytes))
            if isinstance(job.source, FusedStage):
                _write_fused(frame, stores.with_stores(own.nest, job.source))
            else:
                _write_stage(frame, _for_stage(own.nest, job.source), polls=loops is not None)
    return frame


def _write_fused(frame: Frame, nest: Nest) -> None:
    """A tile of rows repeats its last at an edge, which a test made before the vector would not know."""
    stage = frame.source
    interiors = interior.find(stage, stage.vector) if stage.vector and not stage.rows else []
    Writer(frame, nest, interiors=interiors).write(nest, Scope({}))


def _write_stage(frame: Frame, nest: Nest, *, polls: bool) -> None:
    job, stage = frame.job, frame.source
    for array in nests.allocated(nest):
        if not caches.fits_the_stack(array):
            raise DefinitionError(
                f"the cache {array.name} must have a constant size of at most {caches.MAX_STACK_BYTES} bytes: "
                "move it into a tile, with reverse_compute_at"
            )
    if _reduces_in_place(nest):
        if job.may_sum_batch or job.outputs[0].dtype != stage.value.dtype:
            raise DefinitionError(
                f"{job.outputs[0].name} may be summed over leading axes, so it cannot hold its own running totals: "
                "inside a reduced loop, split the loops over results to constant lengths, and use cache_write before "
                "decompose_reduction"
            )
        lengths = [frame.sized(box_length(job.axes.index(axis))) for axis in stage.reduced]
        with frame.when(~indices.every(length > 0 for length in lengths)):  # no step would start the totals
            gating.fill(frame)
    _write_versions(frame, nest, (), cost(stage.values), polls=polls)


def _reduces_in_place(nest: Nest) -> bool:
    for leaf, path in leaves(nest):
        if leaf.kind == "reduce" and leaf.nodes[0].attr.name == RESULT:
            moving = indices.axes_in(leaf.nodes[:1])
            depth = next((d for d, own in enumerate(path) if own.kind in LOOPS and own.nodes[0] not in moving), None)
            has_stack = not nests.axes_of(path[:depth], ["lanes"])
            if leaf.nodes[2] is FALSE or depth is None or not any(reductions(path[depth], has_stack=has_stack)):
                return True
    return False


def _for_stage(nest: Nest, stage: Stage) -> Nest:
    """With the stage's own dtypes and combiner, in place of those of its outline."""
    arrays: dict[Tensor, Tensor] = {}

    def rule(node: Node, args: Sequence[Node]) -> Node:
        match node.op:
            case "point":
                return graph.make("point", stage.values[node.attr].dtype, *args, attr=node.attr)
            case "term":
                return graph.make("term", stage.value.dtype, *args, attr=stage.combiner)
            case "identity":
                return identity(str(stage.combiner), stage.value.dtype).node
            case "load" if stage.reduced:
                return arrays.setdefault(node.attr, replace(node.attr, dtype=stage.value.dtype))[args].node
        return graph.remake(node, args)

    return converted(nest, lambda nodes: graph.rewrite(nodes, rule))


def _write_scheduled(frame: Frame) -> None:
    """A user's nest of unfused stages. The job's axes are its parallel loops."""
    nest, axes = frame.source.statements, frame.source.axes
    if frame.is_cuda:
        for at in frame.each(frame.others(axes)):
            Writer(frame, nest).write(nest, Scope(at))
        return
    steps = [new_axis(box_length(number)) for number in range(1, 1 + len(axes))]
    places = {axis: (index(box_start(d + 1)) + index(steps[d])).node for d, axis in enumerate(axes)}
    nest = nests.nested([loop("for", step) for step in steps], nests.substituted(nest, places))
    given = tuple((index(place) < index(indices.extent(axis))).node for axis, place in places.items())
    terms = tuple(leaf.nodes[1].args[0] for leaf, _ in leaves(nest) if leaf.kind == "reduce")
    _write_versions(frame, nest, given, cost(terms), polls=True)


def _write_versions(frame: Frame, nest: Nest, given: tuple[Node, ...], term_cost: int, *, polls: bool) -> None:
    is_cheap = term_cost <= _CHEAP_TERM and bool(frame.packed)  # a strided loop has no registers to spare
    item = BATCH if frame.job.outputs[0].ndim == 2 else None
    for version in *versions.for_tiny_sizes(nest, frame.native, is_cheap=is_cheap, item=item), versions.Version(nest):
        applies = indices.every(map(Value, graph.substitute(version.conditions, frame.scalars)))
        writer = Writer(frame, version.nest, polls=polls and not version.conditions)
        scope = Scope({}, (*given, *version.conditions), version.positive)
        with frame.when(applies) if version.conditions else nullcontext():
            for at in frame.each([BATCH] if isinstance(frame.source, Routine) else []):
                writer.write(version.nest, scope._replace(at=at))
            if version.conditions:  # so that its loops keep no register for the later versions
                frame.add("return", nests.TRUE)
