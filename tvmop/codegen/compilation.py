"""What must be compiled for one variant of an op, and how the runtime will know it."""

from collections.abc import Sequence
from typing import NamedTuple

from tvmop.codegen import elementwise_entry, entries, programs, user_schedule
from tvmop.codegen.entries import Entry
from tvmop.codegen.programs import NO_CLASSES, Classes
from tvmop.codegen.units import NestUnit, Unit, unit_for, with_nest
from tvmop.format import tensor_abi
from tvmop.format.interface import Kernel, Variant
from tvmop.ir.tensors.algorithm import Algorithm
from tvmop.ir.tensors.elementwise import elementwise_function


class Compilation(NamedTuple):
    description: Kernel | tensor_abi.Program
    units: Sequence[Unit | NestUnit]
    entry: Entry | None  # on the CPU


def of(algorithm: Algorithm, variant: Variant, role: str, target: str, classes: Classes = NO_CLASSES) -> Compilation:
    """An elementwise program takes a fast path: one kernel, for any layout of its arguments."""
    if elementwise_function(algorithm.program(variant)) is None:
        return Compilation(*programs.lower(algorithm, variant, role, target, classes))
    unit = scheduled_unit(algorithm, variant, role, target)
    if target != "cpu":
        return Compilation(unit.kernel, [unit], None)
    table, others = elementwise_entry.table_for(algorithm, variant, role, unit, classes)
    entry = entries.entry(elementwise_entry.run, table)
    return Compilation(unit.kernel._replace(entry=entry.symbol), [unit, *others], entry)


def scheduled_unit(algorithm: Algorithm, variant: Variant, role: str, target: str, *, checked: bool = True) -> Unit:
    """The kernel of a formula, in the user's schedule if there is one."""
    unit, schedule = unit_for(algorithm, variant, role), algorithm.schedules.get(target)
    if role != "call" or schedule is None:
        return unit
    nest = user_schedule.of_formula(unit.function, schedule, target, algorithm.interface.name, checked=checked)
    return unit if nest is None else with_nest(unit, nest)
