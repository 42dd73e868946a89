"""Each stage of an op's compilation, as text: `tvmop show`."""

from collections.abc import Iterator, Sequence
from typing import Any

from tvmop.codegen import compilation, cpu, kernel_schedules, programs
from tvmop.codegen.cuda import kernel
from tvmop.codegen.lowering import formulas, kernels
from tvmop.codegen.lowering.outlines import outline_of
from tvmop.codegen.units import NestUnit, Unit, unit_for
from tvmop.format import machine
from tvmop.format.interface import Variant
from tvmop.format.machine import InstructionSet
from tvmop.format.tensor_abi import ALONG
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Function, Node
from tvmop.ir.scalars.printing import Printer
from tvmop.ir.tensors.algorithm import Algorithm
from tvmop.ir.tensors.elementwise import elementwise_function
from tvmop.ir.tensors.statements import LOOPS, Statement
from tvmop.schedules import families
from tvmop.schedules.cpu import elementwise
from tvmop.schedules.cpu.steps import Steps
from tvmop.schedules.job import Job
from tvmop.tools import steps


def show(algorithm: Algorithm, variant: Variant, stage: str, *, of_gradient: bool = False) -> str:
    if stage == "backward" or of_gradient:
        derived, stage = algorithm.interface.gradient_variant(variant), "expr" if stage == "backward" else stage
        return "It has no gradient." if derived is None else show(algorithm.gradient, derived, stage)
    header = f"{'//' if stage == 'cuda' else '#'} {algorithm.interface.name}({', '.join(variant.inputs)})"
    function, isa = elementwise_function(algorithm.program(variant)), machine.runnable()[0]
    if stage == "expr":
        lines = _stages(algorithm, variant) if function is None else _formula(algorithm, variant, function)
    elif stage == "schedule":
        lines = _default_schedule(algorithm, variant, machine.INSTRUCTION_SETS[isa])
    elif stage == "cuda":
        units = _units(algorithm, variant, "cuda")
        lines = iter([kernel.module_source(units)] if units else [])
    elif stage == "asm":
        lines = (cpu.compile_kernel(unit, isa).inspect_source("asm") for unit in _units(algorithm, variant, "cpu"))
    else:
        lines = (line for u in _units(algorithm, variant, "cpu") for line in _loops(u, machine.INSTRUCTION_SETS[isa]))
    return "\n".join([header, *lines])


def _units(algorithm: Algorithm, variant: Variant, target: str) -> Sequence[Unit | NestUnit]:
    """Those of a call, in the user's schedule if there is one, which is not checked."""
    if elementwise_function(algorithm.program(variant)) is not None:
        return [compilation.scheduled_unit(algorithm, variant, "call", target, checked=False)]
    program, found, _ = programs.lower(algorithm, variant, "call", target, checked=False)
    own = {schedule.symbol for step in program.steps for schedule in step.schedules.values()}
    return list({unit.symbol: unit for unit in found if unit.symbol in own}.values())


def _default_schedule(algorithm: Algorithm, variant: Variant, target: InstructionSet) -> Iterator[str]:
    program = programs.traced(algorithm, variant, "call")
    decorator = f'@op{".gradient" * algorithm.order}.schedule("cpu", fused=True)'
    yield f"# To edit these steps, paste them into a function of `sch` under {decorator}"
    if elementwise_function(program) is not None:
        unit = unit_for(algorithm, variant, "call")
        default = Steps(elementwise.formula, (cpu.formula_lanes(unit, target),))
        yield from steps.lines(algorithm.interface.name, formulas.outline(unit.function.output_types), default)
        return
    jobs, fused = programs.jobs_of(program)
    named = kernel_schedules.by_name(jobs, (fused[output] for output in program.outputs if output))
    for name, job in named.items():
        yield ""
        yield from steps.lines(name, outline_of(job.source), families.on_cpu(job, ALONG, target.vector_bytes))
    if not named:
        yield "# It has only routines and scatters, which take no schedule."


def _formula(algorithm: Algorithm, variant: Variant, function: Function) -> Iterator[str]:
    names = algorithm.interface.parameters.arguments
    printer = Printer(dict(zip(graph.parameters(function.inputs), names, strict=True)))
    outputs = function.outputs[: len(variant.outputs)]
    if [node.op for node in graph.walk(outputs) if node.args] == ["call", "item"] and len(outputs) == 1:
        outputs = outputs[0].args[0].attr.body(*outputs[0].args[0].args)  # its name alone would say nothing
    yield from printer.definitions(outputs)
    yield f"return {printer.listed(outputs)}"


def _stages(algorithm: Algorithm, variant: Variant) -> Iterator[str]:
    program = algorithm.program(variant)
    program = program._replace(outputs=program.outputs[: len(variant.outputs)], checks=())
    jobs, fused = programs.jobs_of(program)
    names: dict[Any, str] = {}
    for owner in (*filter(None, program.inputs), *(output for job in jobs for output in job.outputs)):
        taken = sum(other.name == owner.name for other in names)
        names[owner] = f"{owner.name}_{taken}" if taken else owner.name
        yield from [f"{names[owner]}: {owner.dtype}{indices.show_shape(owner.shape)}"] * (owner.source is None)
    for job in jobs:
        yield ""
        yield from _stage(job, Printer(dict(names)))
    yield f"\nreturn {', '.join(names[fused[output]] if output else 'None' for output in program.outputs)}"


def _stage(job: Job, printer: Printer) -> Iterator[str]:
    source = job.source
    declared = ", ".join(f"{printer.names[t]}: {t.dtype}{indices.show_shape(t.shape)}" for t in job.outputs)
    yield declared + "  # summed over the leading axes that it lacks" * job.may_sum_batch
    loops = ", ".join(f"{printer.text(axis)} < {printer.text(indices.extent(axis))}" for axis in source.axes)
    yield from [f"for {loops}:"] * bool(loops)
    if hasattr(source, "statements"):
        lines = list(_statements(source.statements, printer))
    else:
        sign = {None: "=", "sum": "+=", "prod": "*="}.get(source.combiner, f"{source.combiner}=")
        lines = [*printer.definitions(source.values)]
        for owner, value in zip(job.outputs, source.values, strict=True):
            lines.append(f"{printer.names[owner]}[{printer.listed(source.indices)}] {sign} {printer.text(value)}")
    yield from ("    " * bool(loops) + line for line in lines)


def _loops(unit: Unit | NestUnit, target: InstructionSet) -> Iterator[str]:
    if isinstance(unit, Unit):
        function = unit.function
        yield cpu.tile_function(len(function.inputs), function.output_types, cpu.formula_nest(unit, target)).script()
        return
    frame = kernels.written(unit.job, unit.flavour, target.vector_bytes, unit.loops)
    yield f"\n# {unit.job.outputs[0].name}, with vectors {unit.flavour}"
    yield from _statements(frame.blocks[0], Printer(frame.names()))


def _statements(statements: Sequence[Statement], printer: Printer) -> Iterator[str]:
    def place(node: Node) -> str:
        if node.op != "fetch":
            return printer.text(node)
        base, offset, _, mask = node.args
        lanes, masked = f" x{node.attr}" * (node.attr > 1), f" if {printer.text(mask)}" * (mask.op != "constant")
        return f"{printer.text(base)}[{printer.text(offset)}{lanes}{masked}]"

    for kind, nodes, body in statements:
        for node in graph.walk(nodes, printer.names):
            if node.op == "fetch":
                printer.names[node] = place(node)
        yield from printer.definitions(nodes)
        if kind in LOOPS:
            yield f"for {printer.text(nodes[0])} in range({printer.listed(nodes[1:] or nodes[0].args)}):"
        elif kind in ("if", "while"):
            yield f"if {printer.text(nodes[0])}:" if kind == "if" else f"stop_unless({printer.text(nodes[0])})"
        elif kind in ("prefetch", "poll", "return", "bypass"):
            yield f"{kind}({printer.listed(nodes)})"
        elif kind == "read" and nodes[1].op == "variable":
            printer.names[nodes[0]] = printer.text(nodes[1])
        else:
            yield f"{printer.text(nodes[0])} {'+=' if kind == 'add' else '='} {printer.text(nodes[1])}"
        yield from (f"    {line}" for line in _statements(body, printer))
