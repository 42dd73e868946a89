"""A program for one class of calls: see tvmop.format.specialisation."""

from collections.abc import Sequence
from dataclasses import replace

from tvmop.format.specialisation import ITEMS, Range, Specialisation
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.program import Program, remade, without_rules
from tvmop.ir.tensors.tensor import Batch, Stage, Tensor


def specialised(program: Program, calls: Specialisation) -> Program:
    """It has only the outputs that are wanted, and as inputs in their places those that are worth reading back."""
    counts = [check.count for check in program.checks]
    roots = [*filter(None, program.outputs), *counts]
    plain = dict(zip(roots, without_rules(roots, {}), strict=True))
    wanted = {k: plain[y] for k, y in enumerate(program.outputs) if y and k in calls.wanted}
    roots = [*wanted.values(), *map(plain.__getitem__, counts)]
    saved = {k: plain[y] for k, y in enumerate(program.outputs) if y and k in calls.saved}
    saved = {k: y for k, y in saved.items() if _is_worth_reading(y, roots)}
    mover = _Mover(calls, tensor.batch_of(filter(None, program.inputs)), roots)
    done = {given: mover.given(given) for given in (*filter(None, program.inputs), *saved.values())}
    for owner in tensor.walk(roots, set(done)):
        if owner not in done:
            done |= mover.computed(owner, done)
    outputs = {k: done[y] for k, y in (wanted | saved).items()}
    return program._replace(
        inputs=tuple(x and done[x] for x in program.inputs),
        outputs=tuple(map(outputs.get, range(len(program.outputs)))),
        checks=tuple(c._replace(count=done[plain[c.count]]) for c in program.checks),
        nonempty=(),
    )


def _is_worth_reading(saved: Tensor, roots: Sequence[Tensor]) -> bool:
    """The gradient of a maximum goes to the term that equals it, so both must come from the same loops."""
    stages = [owner.source for owner in tensor.walk(roots) if owner.source]
    compares = any(test.args[0].dtype.startswith("float") for s in stages for test in graph.find(s.nodes, "eq"))
    is_costly = saved.source is not None and (not isinstance(saved.source, Stage) or bool(saved.source.reduced))
    return is_costly and not compares and saved not in roots


def _choices_in_sizes(roots: Sequence[Tensor]) -> list[Node]:
    """Such as the length of x[2:], max(n - 2, 0), which the least sizes of a class may settle."""
    owners = list(tensor.walk(roots))
    axes = [axis for owner in owners if owner.source for axis in owner.source.axes]
    return graph.find([*(size for owner in owners for size in owner.shape), *axes], "select")


def _size(name: str, bounds: Range) -> Node:
    if bounds.least == bounds.most:
        return indices.size(bounds.least)
    return indices.expected_size(name, bounds.least, bounds.typical)


class _Mover:
    def __init__(self, calls: Specialisation, arguments: Batch, roots: Sequence[Tensor]) -> None:
        self._sizes = {indices.size(name): _size(name, bounds) for name, bounds in calls.sizes}
        choices = _choices_in_sizes(roots)
        self._sizes |= zip(choices, simplified(choices, self._sizes), strict=True)
        self._patterns, self._arguments = list(map(frozenset, calls.patterns)), arguments
        self._lifted = self._patterns[0] if calls.lifts else frozenset()
        self._items = _size(ITEMS, calls.items)

    def given(self, old: Tensor) -> Tensor:
        shape = (*self._leading(old.batch), *simplified(old.shape, self._sizes))
        return Tensor(old.name, shape, old.dtype, self._widest(old.batch))

    def computed(self, old: Tensor, done: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        domain, batch = self._widest(old.source.domain), self._widest(old.batch)
        leading = tuple(map(indices.new_axis, self._leading(domain)))
        found = remade(old, replace(old.source, domain=domain), done, leading, self._sizes, keeps_domain=True)
        if batch == domain:
            return found
        whole = found[old]
        if not isinstance(whole.source, Stage) or whole.source.domain != domain or whole is done.get(old):
            axes = list(map(indices.new_axis, whole.shape))
            stage = Stage(tuple(axes), tuple(axes), (whole[axes].node,), None, scatters=False, domain=domain)
        else:
            stage = whole.source.only(whole.position)
        lost = len(leading) - len(self._leading(batch))
        shape, positions = whole.shape[lost:], stage.indices[lost:]
        return {old: tensor.stage(old.name, shape, stage.axes, positions, stage.value, "sum", domain, batch)}

    def _leading(self, batch: Batch) -> tuple[Node, ...]:
        return (self._items,) if batch & self._lifted else ()

    def _widest(self, batch: Batch) -> Batch:
        """With every argument that adds no leading axis, so that sets with equal leading axes are equal."""
        lacking = [pattern for pattern in self._patterns if not pattern & batch]
        return self._arguments.difference(*lacking)
