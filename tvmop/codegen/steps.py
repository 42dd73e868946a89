"""Describes each job as a step of tvmop.format.tensor_abi, and gathers the kernels that those need."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from tvmop.codegen import libraries
from tvmop.codegen.lowering.outlines import Loops
from tvmop.codegen.native.stages.tables import LibraryTable
from tvmop.codegen.units import NestUnit, nest_unit, traits
from tvmop.errors import DefinitionError
from tvmop.format import tensor_abi
from tvmop.format.tensor_abi import ACROSS, ALONG, CUDA, STRIDED
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.indices import expression, extent
from tvmop.ir.tensors import splitting, tensor
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.tensor import Stage, Tensor
from tvmop.schedules import families, sequential
from tvmop.schedules.job import Job


class StepWriter:
    def __init__(self, name: str, flavours: Sequence[str], loops: dict[Job, Loops] | None = None) -> None:
        """A job with a user's `loops` has no other flavour."""
        self.name, self.flavours, self.loops = name, flavours, loops or {}
        self.numbers: dict[Tensor, int] = {}
        self.units: list[NestUnit] = []

    def number(self, owner: Tensor) -> int:
        return self.numbers.setdefault(owner, len(self.numbers))

    def step(self, job: Job) -> tensor_abi.Step:
        source, flavours = job.source, [ALONG] if job in self.loops else self.flavours
        if splitting.excess(job.outputs[0], source) > 0:
            raise DefinitionError(
                f"{self.name}: the stage {job.outputs[0].name} has {len(source.axes)} axes and writes "
                f"{len(job.outputs)} tensors, which is more than one kernel can take: merge some axes or results"
            )
        return tensor_abi.Step(
            writes=tuple(map(self.number, job.outputs)),
            reads=tuple(map(self.number, source.inputs)),
            domain=tuple(sorted(source.domain)),
            scalars=tuple(scalar.attr for scalar in job.scalars),
            extents=tuple(expression(extent(axis)) for axis in source.axes),
            roles=families.roles(job),
            combiner=getattr(source, "combiner", None),
            scatters=getattr(source, "scatters", False),
            cost=expression(families.cost_per_point(job).node),
            workspace=expression(sequential.workspace(source)[-1].node) if isinstance(source, Routine) else 0,
            schedules={flavour: self._schedule(job, flavour) for flavour in flavours if _needs(job, flavour)},
            overwrites=tuple(map(self.number, _read_in_place(job))),
            limit=libraries.gpu_limit(source) if CUDA in self.flavours else None,
        )

    def library(self, job: Job, source: Stage | Routine) -> LibraryTable | None:
        """What BLAS or LAPACK could do in its place. `source` is the job's own before any operand was packed."""
        if not (isinstance(source, Routine) or len(job.outputs) == 1):
            return None
        if (found := libraries.replacement(job.outputs, source)) is None:
            return None
        reads = tuple(map(self.number, found.reads))
        functions = {"should_run": found.should_run, "run": found.run}
        return LibraryTable(**functions, details=found.details, read_count=len(reads), reads=reads)

    def combiners(self, jobs: Iterable[Job]) -> dict[str, tensor_abi.Step]:
        """The steps that join the parts of these jobs' results."""
        found = {}
        for key in dict.fromkeys(key for job in jobs for key in _join_keys(job, self.flavours[0])):
            found[tensor_abi.combiner_key(*key)], units = _combiner(*key, self.flavours[0])
            self.units += units
        return found

    def _schedule(self, job: Job, flavour: str) -> tensor_abi.Schedule:
        self.units.append(nest_unit(job, flavour, self.loops.get(job)))
        return tensor_abi.Schedule(self.units[-1].symbol, *traits(self.units[-1]))


def _needs(job: Job, flavour: str) -> bool:
    if flavour == STRIDED:
        return any(job.operands[i].source is None for i in traits(nest_unit(job, ALONG)).packed)
    return flavour != ACROSS or bool(job.source.axes)


def _read_in_place(job: Job) -> list[Tensor]:
    stage = job.source
    if type(stage) is not Stage or stage.combiner is not None or len(job.outputs) > 1:
        return []
    return [t for t in stage.inputs if all(load.args == stage.indices for load in stage.loads if load.attr is t)]


def _join_keys(job: Job, flavour: str) -> Iterator[tuple[str, str, str]]:
    """(combiner, dtype of the parts, dtype of the result). Sums over the batch are kept in float64."""
    dtype, combiner = job.outputs[0].dtype, getattr(job.source, "combiner", None)
    if combiner:
        yield combiner, dtype, dtype
    if job.may_sum_batch and not job.source.scatters:
        yield "sum", "float64", dtype
        if flavour == CUDA:  # it joins parts in several rounds
            yield "sum", "float64", "float64"


@cache
def _combiner(combiner: str, source: str, target: str, flavour: str) -> tuple[tensor_abi.Step, list[NestUnit]]:
    parts = Tensor("parts", (indices.size("parts"), indices.size("size")), source, frozenset())
    total = tensor.compute(parts.shape[1:], lambda i: tensor.over(combiner, parts.shape[:1], lambda k: parts[k, i]))
    writer = StepWriter("combine", [flavour])
    step = writer.step(Job((Tensor("total", total.shape, target, frozenset()),), total.source))
    return step, writer.units
