"""The classes of large calls that a build compiles for, since it cannot wait to meet them."""

from collections.abc import Sequence
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from tvmop.codegen import programs
from tvmop.codegen.elementwise_entry import hoistable
from tvmop.codegen.programs import Classes
from tvmop.format import dtypes, specialisation
from tvmop.format.interface import Variant
from tvmop.format.specialisation import ANY_SIZE, Call, Range, Specialisation
from tvmop.fuser.measures import Scale
from tvmop.fuser.specialising import specialised
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.indices import extent, literal, typical
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.algorithm import Algorithm
from tvmop.ir.tensors.program import Program
from tvmop.ir.tensors.tensor import Stage, Tensor
from tvmop.schedules.job import SHORT_SIDE

_FEW_ARGUMENTS = 5  # up to which every set of them is a pattern
_FEW_ALONE = 2
_MIDDLING, _LONG, _VERY_LONG = (ANY_SIZE._replace(typical=size) for size in (64, 6144, 65536))


def classes(
    algorithm: Algorithm, variant: Variant, role: str, target: str, examples: Sequence[Sequence[Any]]
) -> Classes:
    """One for each example; and for any sizes, if some are literal or if a pairwise tensor would be whole otherwise."""
    if target == "cpu" and (inputs := hoistable(algorithm, variant, role)):
        return Classes(broadcast=_likely_broadcast(inputs, len(variant.inputs), programs.argument_count(algorithm)))
    is_common = role == "call" and algorithm.order < 2 and not set(variant.outputs).isdisjoint(dtypes.FLOATS)
    if not is_common or not programs.can_specialise(algorithm, role, target):
        return Classes()
    program, count = algorithm.program(variant), programs.argument_count(algorithm)
    arguments = {like: x for like, x in zip(program.like, program.inputs, strict=False) if x and like < count}
    owners = list(tensor.walk(filter(None, (*program.inputs, *program.outputs))))
    names = sorted({size.attr for size in graph.find((n for t in owners for n in t.shape), "size")})
    everything = tuple(range(len(program.outputs)))
    found = [own for example in examples if (own := _of_example(arguments, names, example, owners))]
    found += [own._replace(sizes=tuple(map(_loosened, own.sizes))) for own in found]
    found += _for_any_sizes(program, arguments, names)
    wanted = [everything[: program.gradients], everything] if program.gradients else [everything]
    return Classes(tuple(dict.fromkeys(own._replace(wanted=outputs) for own in found for outputs in wanted)))


def _likely_broadcast(inputs: Sequence[int], count: int, arguments: int) -> tuple[tuple[int, ...], ...]:
    """Parameters mostly follow the data: all the arguments but the first, and then each of a few alone."""
    sets = [tuple(range(count - arguments + 1, count)), *((i,) for i in inputs[::-1][:_FEW_ALONE])]
    return tuple(dict.fromkeys(sets))


def _of_example(
    arguments: dict[int, Tensor], names: Sequence[str], example: Sequence[Any], owners: Sequence[Tensor]
) -> Specialisation | None:
    """Its short sizes are compiled in. Its longest axis stands for a long one, however short it is."""
    shapes, sizes = [np.shape(x) for x in example], dict[str, int]()
    if any(number >= len(shapes) or len(shapes[number]) < x.ndim for number, x in arguments.items()):
        return None
    batches: list[tuple[int, ...]] = [()] * len(shapes)
    for number, x in arguments.items():
        leading = len(shapes[number]) - x.ndim
        batches[number] = shapes[number][:leading]
        sizes |= {own.attr: n for own, n in zip(x.shape, shapes[number][leading:], strict=True) if own.op == "size"}
    patterns = Call(sizes, batches, 0, (), ()).patterns
    longest = max([*sizes.values(), *patterns.values()], default=0)

    def bounds(size: int | None) -> Range:
        if not size:
            return ANY_SIZE
        if size <= SHORT_SIDE and size < longest:
            return Range(size, size, size)
        expected = specialisation.range_of(size).typical
        return ANY_SIZE._replace(typical=max(expected, _LONG.typical) if size == longest else expected)

    ranges = tuple((name, bounds(sizes.get(name))) for name in names)
    lifts = Call(sizes, batches, _points(owners, ranges), (), ()).should_lift
    count = next(iter(patterns.values()), 1)
    items = ANY_SIZE._replace(least=1 + lifts, typical=bounds(count).typical)
    return Specialisation(ranges, tuple(patterns), items if patterns else specialisation.NO_ITEMS, lifts, (), ())


def _loosened(size: tuple[str, Range]) -> tuple[str, Range]:
    """Any short size in place of the example's."""
    name, bounds = size
    return name, specialisation.range_of(bounds.least) if bounds.least == bounds.most else bounds


def _points(owners: Sequence[Tensor], ranges: Sequence[tuple[str, Range]]) -> int:
    sizes = {
        size: graph.constant(dict(ranges)[size.attr].typical, "int64")
        for t in owners
        for size in graph.find(t.shape, "size")
    }
    stages = (owner.source for owner in owners if isinstance(owner.source, Stage))
    return sum(prod(map(typical, graph.substitute(list(map(extent, stage.axes)), sizes))) for stage in stages)


def _for_any_sizes(program: Program, arguments: dict[int, Tensor], names: Sequence[str]) -> list[Specialisation]:
    """Any leading axes must be the first argument's. If it alone has them, labels may too."""
    first, *others = sorted(arguments)
    counts = range(len(others), -1, -1) if len(arguments) <= _FEW_ARGUMENTS else (len(others), 0)
    patterns = tuple((first, *own) for count in counts for own in combinations(others, count))
    sizes, outputs = tuple((name, ANY_SIZE) for name in names), tuple(range(len(program.outputs)))
    general = Specialisation(sizes, patterns, ANY_SIZE._replace(typical=1), False, outputs, ())

    def lifted(pattern: tuple[int, ...]) -> Specialisation:
        return general._replace(patterns=(pattern,), items=ANY_SIZE._replace(least=2), lifts=True)

    has_literals = any((literal(size) or 0) > 1 for x in arguments.values() for size in x.shape)
    if has_literals and not names:
        return [lifted(patterns[0]), lifted(patterns[-1])]
    with_labels = lifted((first, *(number for number in others if arguments[number].dtype not in dtypes.FLOATS)))
    found = _for_pairs(program, general, _LONG) or _for_pairs(program, with_labels, _VERY_LONG)
    return [*found, general] if has_literals and all(own.lifts for own in found) else found


def _for_pairs(program: Program, calls: Specialisation, long: Range) -> list[Specialisation]:
    """The class with the sizes of its pairwise tensors taken to be `long`, and the others not; if it has any such."""
    trial = calls._replace(sizes=tuple((name, _VERY_LONG) for name, _ in calls.sizes))
    program = specialised(program, trial._replace(items=_VERY_LONG) if calls.lifts else trial)
    roots = list(filter(None, (*program.inputs, *program.outputs)))
    found = [graph.find(own.shape, "size") for own in filter(Scale(roots, 1).is_pairwise, tensor.walk(roots))]
    paired = {size.attr for own in found if len(own) == min(map(len, found)) for size in own}
    sizes = tuple((name, long if name in paired else _MIDDLING) for name, _ in calls.sizes)
    return [calls._replace(sizes=sizes)] if found else []
