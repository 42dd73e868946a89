"""Turns a program of stages into its steps, the kernels that those need, and the entry that runs them."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

from tvmop.codegen import program_entry, rows, tile_groups, user_schedule
from tvmop.codegen.entries import Entry
from tvmop.codegen.program_entry import CpuProgram
from tvmop.codegen.steps import StepWriter
from tvmop.codegen.units import NestUnit
from tvmop.format import dtypes, tensor_abi
from tvmop.format.interface import Interface, Variant
from tvmop.format.specialisation import MAX_ARGUMENTS, Specialisation
from tvmop.format.tensor_abi import ACROSS, ALONG, CUDA, STRIDED
from tvmop.fuser import pipeline, specialising
from tvmop.ir.scalars.indices import expression, extent
from tvmop.ir.tensors import fusion, sparse, tensor
from tvmop.ir.tensors.algorithm import Algorithm, Gradient
from tvmop.ir.tensors.program import Program
from tvmop.ir.tensors.tensor import Stage, Tensor
from tvmop.schedules import packing
from tvmop.schedules.job import Job


def traced(algorithm: Algorithm, variant: Variant, role: str) -> Program:
    """16-bit floats have kernels of their own up to the first gradient. Beyond it, the entry converts them."""
    if role in sparse.ROLES:
        return sparse.program(algorithm, variant, role)
    if not _is_common(algorithm, role):
        wide = Variant(variant.attrs, *(tuple(map(dtypes.compute_type, part)) for part in variant[1:]))
        variant = wide if wide in algorithm.interface.variants else variant
    return algorithm.program(variant, role)


def _is_common(algorithm: Algorithm, role: str) -> bool:
    return role == "call" and algorithm.order < 2


def jobs_of(program: Program) -> tuple[dict[Job, Any], dict[Tensor, Tensor]]:
    """The jobs in order, and what the outputs and checks become.

    With each job is its source as it was before any operand was packed, which BLAS might take instead.
    """
    fused = fusion.fuse_program(program)
    jobs: dict[Job, Any] = {}
    for owner in tensor.walk(fused.values()):
        if owner.source is None:
            continue
        *copies, job = packing.packed(Job(tuple(tensor.siblings(owner)), owner.source))
        jobs |= dict.fromkeys(copies) | {job: owner.source}
    return jobs, fused


class Lowered(NamedTuple):
    program: tensor_abi.Program
    units: list[NestUnit]
    entry: Entry | None  # on the CPU


class Classes(NamedTuple):
    """The classes of large calls that get kernels of their own on the CPU."""

    specialisations: tuple[Specialisation, ...] = ()
    declines: bool = False  # whether the entry leaves other large calls to a caller that can compile more
    broadcast: tuple[tuple[int, ...], ...] = ()  # for a formula, sets of inputs whose own work is done once


NO_CLASSES = Classes()


def can_specialise(algorithm: Algorithm, role: str, target: str) -> bool:
    """A user's schedule is honoured at every size. Ops for any axes have kernels for each layout instead."""
    interface = algorithm.interface
    is_plain = not (interface.takes_any_axes or interface.draws or interface.is_elementwise or role in sparse.ROLES)
    is_scheduled = target in algorithm.schedules or user_schedule.may_round_differently(algorithm, target)
    return target == "cpu" and is_plain and not is_scheduled and argument_count(algorithm) <= MAX_ARGUMENTS


def lower(
    algorithm: Algorithm,
    variant: Variant,
    role: str,
    target: str,
    classes: Classes = NO_CLASSES,
    *,
    checked: bool = True,
) -> Lowered:
    """A user's schedule is compared with the default, unless `checked` is false."""
    schedule = algorithm.schedules.get(target) if role == "call" else None
    any_axes = algorithm.interface.takes_any_axes and _is_common(algorithm, role)
    flavours = (CUDA,) if target == "cuda" else (ALONG, ACROSS, STRIDED) if any_axes else (ALONG,)
    may_differ = user_schedule.may_round_differently(algorithm, target) or (algorithm.order > 0 and any(classes))
    program = traced(algorithm, variant, role)
    own, default, units = _general(algorithm, program, flavours, schedule, checked, role == "call" and may_differ)
    if target == "cuda":
        return Lowered(own.program, units, None)
    found = [(calls, *specialised(algorithm, program, calls)) for calls in classes.specialisations]
    units = [*([] if found and classes.declines else units), *(unit for *_, more in found for unit in more)]
    count, broadcasts = argument_count(algorithm), algorithm.interface.auto_broadcast
    entrance = program_entry.Entrance(count, broadcasts, default, [pair[:2] for pair in found], classes.declines)
    entry, options = program_entry.entry(own, entrance)
    return Lowered(own.program._replace(entry=entry.symbol, options=options), units, entry)


def argument_count(algorithm: Algorithm) -> int:
    """Of the op that was written, however often it has been differentiated."""
    while isinstance(algorithm, Gradient):
        algorithm = algorithm.forward
    return len(algorithm.interface.parameters.arguments)


@lru_cache(maxsize=16)  # 16-bit variants share programs
def _general(
    algorithm: Algorithm, program: Program, flavours: tuple[str, ...], schedule: Any, checked: bool, recomputes: bool
) -> tuple[CpuProgram, CpuProgram | None, list[NestUnit]]:
    """The program for calls of any sizes, and if that is in a user's schedule, the default one too."""
    interface, name, target = algorithm.interface, algorithm.interface.name, "cuda" if CUDA in flavours else "cpu"
    writer, finished = StepWriter(name, flavours), partial(user_schedule.recomputing, program, recomputes)
    own, default, units = _described(interface, program, writer, *finished(*jobs_of(program))), None, writer.units
    if schedule:
        jobs, fused, loops = user_schedule.of_program(program, schedule, target, name, jobs_of, checked=checked)
        writer = StepWriter(name, flavours, loops)
        own, default, units = _described(interface, program, writer, *finished(jobs, fused)), own, writer.units + units
        stages = (t.source for t in tensor.walk(filter(None, program.outputs)) if isinstance(t.source, Stage))
        reduced = tuple(expression(extent(axis)) for stage in stages for axis in stage.reduced)
        own = own._replace(program=own.program._replace(fallback=(reduced, default.program)))
    return own, default, units


def specialised(algorithm: Algorithm, program: Program, calls: Specialisation) -> tuple[CpuProgram, list[NestUnit]]:
    program, writer = specialising.specialised(program, calls), StepWriter(algorithm.interface.name, [ALONG])
    fused = pipeline.fused(program, 1 if calls.lifts else calls.items.typical)
    jobs = {job: fused.plain.get(job) for group in fused.groups for job in group}
    own = _described(algorithm.interface, program, writer, jobs, fused.results)
    return tile_groups.described(own, fused, writer.numbers), writer.units


def _described(
    interface: Interface, program: Program, writer: StepWriter, jobs: dict[Job, Any], fused: dict[Tensor, Tensor]
) -> CpuProgram:
    """A check whose indices are not among the `fused` tensors can only be counted."""

    def number(owner: Tensor | None) -> Any:
        return owner and writer.number(owner)

    inputs = tuple(map(number, program.inputs))
    steps = tuple(map(writer.step, jobs))
    replaceable = enumerate(() if CUDA in writer.flavours else jobs.items())
    replaced = {n: table for n, (job, source) in replaceable if source and (table := writer.library(job, source))}
    outputs = tuple(number(y and fused[y]) for y in program.outputs)
    checks = tuple(
        tensor_abi.Check(
            number(fused[c.count]), number(fused.get(c.found)), c.origin, c.description, expression(c.size)
        )
        for c in program.checks
    )
    tensors = tuple(
        tensor_abi.Tensor(t.dtype, tuple(map(expression, t.shape)), tuple(sorted(t.batch))) for t in writer.numbers
    )
    nonempty = tuple((expression(size), reason) for size, reason in program.nonempty)
    matrices = [x.shape for x in program.inputs if x and x.ndim == 2 and interface.takes_any_axes]
    found = rows.find(matrices[0], jobs) if matrices else rows.Rows()
    return CpuProgram(
        tensor_abi.Program(tensors, inputs, outputs, program.like, checks, steps, writer.combiners(jobs), nonempty),
        list(jobs),
        [owner.name for owner in writer.numbers],
        libraries=replaced,
        row_tensors={n for owner, n in writer.numbers.items() if owner.shape == found.shape},
        row_axes={n: found.axes[job] for n, job in enumerate(jobs) if job in found.axes},
    )
