"""The entry of an elementwise op: a table that describes its kernel, and a function that hands it to the support."""

from collections.abc import Iterable
from typing import Any

from tvmop.codegen import hoisting
from tvmop.codegen.native.elementwise.entry import run_elementwise
from tvmop.codegen.native.language import Symbol, native
from tvmop.codegen.programs import Classes
from tvmop.codegen.units import Unit, formula_unit, unit_for
from tvmop.format import dtypes
from tvmop.format.abi import DTYPE_CODES, Array, Context
from tvmop.format.interface import Variant, graded_outputs
from tvmop.format.structs import Pointer
from tvmop.format.tile_abi import CALL_SHAPE, NO_AXES, Checks, ElementwiseKernel, Hoisting
from tvmop.ir.tensors.algorithm import Algorithm, Gradient


@native
def run(table: ElementwiseKernel, context: Context, arrays: Pointer[Array], _options: Pointer[int]) -> int:
    return run_elementwise(table, context, arrays)


def table_for(
    algorithm: Algorithm, variant: Variant, role: str, unit: Unit, classes: Classes
) -> tuple[ElementwiseKernel, list[Unit]]:
    """The table for the unit of this variant and role, and the other units that it refers to."""
    if role == "check":
        return _counter(unit), []
    inputs, outputs = len(unit.function.inputs), len(unit.function.outputs)
    checked, first, summed_to = algorithm, 0, None
    if isinstance(algorithm, Gradient) and role == "call":
        checked, first = algorithm.forward, len(graded_outputs(algorithm.forward.interface.variants))
        models = [first + position for position in checked.interface.differentiable]
        summed_to = (*models, *[CALL_SHAPE] * (outputs - len(models)))
    checks, others = _checks(checked, variant, first)
    optional = sum(1 << i for i in range(inputs) if not first <= i < len(variant.inputs))  # gradients and tangents
    fields: dict[str, Any] = {"optional": optional, "summed_to": summed_to}
    hoistings = []
    for parts in filter(None, (hoisting.split(unit.function, own) for own in classes.broadcast)):
        name = algorithm.interface.name
        early, rest = formula_unit(name, parts.early, sums=False), formula_unit(name, parts.rest, sums=unit.sums)
        kernels = {
            "early": _describe(early, auto_broadcast=True),
            "rest": _describe(rest, auto_broadcast=True, **fields),
        }
        hoistings.append(Hoisting(inputs=_bits(parts.broadcast), **kernels))
        others += early, rest
    unhoisted = set(hoistable(algorithm, variant, role) if classes.declines else ()).difference(*classes.broadcast)
    fields |= {"hoisting_count": len(hoistings), "hoistings": hoistings or None, "unhoisted": _bits(unhoisted)}
    return _describe(unit, auto_broadcast=algorithm.interface.auto_broadcast, checks=checks, **fields), others


def hoistable(algorithm: Algorithm, variant: Variant, role: str) -> list[int]:
    """The inputs of a formula that have work of their own, which is wasted where they are broadcast."""
    interface = algorithm.interface
    is_plain = interface.is_elementwise and interface.auto_broadcast and not (interface.draws or algorithm.schedules)
    if not is_plain or role != "call" or algorithm.order > 1 or len(variant.inputs) < 2:
        return []
    first = len(graded_outputs(algorithm.forward.interface.variants)) if isinstance(algorithm, Gradient) else 0
    function = unit_for(algorithm, variant, role).function
    return [i for i in range(first, len(variant.inputs)) if hoisting.split(function, [i])]


def _bits(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in numbers)


def _describe(unit: Unit, **fields: Any) -> ElementwiseKernel:
    kernel = unit.kernel
    return ElementwiseKernel(
        function=Symbol(kernel.symbol),
        inputs=len(kernel.inputs),
        outputs=len(kernel.outputs),
        dtypes=tuple(DTYPE_CODES[dtype] for dtype in kernel.inputs + kernel.outputs),
        cost=kernel.cost,
        is_parallel=unit.is_parallel,
        **fields,
    )


def _counter(check: Unit) -> ElementwiseKernel:
    return _describe(check, auto_broadcast=True, summed_to=(NO_AXES,) * len(check.function.outputs))


def _checks(algorithm: Algorithm, variant: Variant, first: int) -> tuple[Checks | None, list[Unit]]:
    """Those of an op whose arguments are the variant's inputs from number `first` on."""
    interface, types = algorithm.interface, variant.inputs[first:]
    natural = tuple(i if types[i] in dtypes.SIGNED else -1 for i in interface.natural)
    if not interface.requirements and max(natural, default=-1) < 0:
        return None, []
    own = next(v for v in interface.variants if v.inputs == types and v.attrs == variant.attrs)
    units = [unit_for(algorithm, own, "check")] if interface.requirements else []
    names, problems = interface.parameters.arguments, [problem for _, problem in interface.requirements]
    problems += [f"with integers, {names[i]} may not be negative; use a float" for i in interface.natural]
    checks = Checks(
        first_argument=first,
        counter=_counter(*units) if units else None,
        natural=natural or None,
        natural_count=len(natural),
        messages=tuple(f"{interface.name}: {problem}" for problem in problems),
    )
    return checks, units
