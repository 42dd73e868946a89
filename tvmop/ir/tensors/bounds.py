"""Every index is proved to be in range, refused, or checked when the op is called."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.format import shapes
from tvmop.format.tensor_abi import NO_SIZE
from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import extent, index
from tvmop.ir.scalars.printing import Printer
from tvmop.ir.scalars.requirements import guards
from tvmop.ir.scalars.value import Value, lift, where
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.demand import Demand
from tvmop.ir.tensors.program import Check
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.statements import Statement
from tvmop.ir.tensors.tensor import Stage, Tensor

_TRIALS, _LARGEST_SIZE, _MAX_POINTS = 48, 7, 1 << 20
_LARGE = 1 << 16  # a size beyond any literal index


def checks(outputs: Sequence[Tensor], *, is_strict: bool = False) -> tuple[Check, ...]:
    """An index that seems to be out of range at every size is refused; or if this `is_strict`, at any."""
    found: dict[Tensor, Check] = {}
    stages, demand = [owner for owner in tensor.walk(outputs) if isinstance(owner.source, Stage)], Demand(outputs)
    for owner in (own for own in stages if not own.source.is_bounded):
        axes = owner.source.axes
        for position, size, description, guard in _indices(owner):
            if prover.is_inside(position, size, axes, [guard.node]):
                continue
            outside, used = _somewhere(guard & ~indices.inside(position, size), axes)
            trials = list(_trials(outside.node, used, [size for other in stages for size in other.shape]))
            example = next((sizes for sizes, fails in trials if fails), None)
            if example and (is_strict or (all(fails for _, fails in trials) and _fails_when_large(outside.node, used))):
                raise DefinitionError(
                    f"{owner.name}: the index {Printer().text(position)} can leave {description}, whose size is "
                    f"{indices.show(size)}, as when {example}. Guard it with if_then_else, or fix the sizes in the "
                    "signature"
                )
            outside, used = _somewhere(guard & demand.at(owner) & ~indices.inside(position, size), axes)
            if outside.node is lift(False).node:
                continue
            count = _count(outside, used)
            where_found = tensor.define("indices", used, where(outside, index(position), shapes.IN_RANGE).node)
            read = tensor.walk(load.attr for load in graph.find([position], "load"))
            origin = " and ".join(dict.fromkeys(source.name for source in read if source.source is None))
            found.setdefault(count, Check(count, where_found, origin, description, size))
    return tuple(found.values())


def requirements(outputs: Sequence[Tensor]) -> list[Node]:
    """The `holds` nodes in all that computes the outputs."""
    return graph.find((n for owner in tensor.walk(outputs) for n in getattr(owner.source, "nodes", ())), "holds")


def requirement_checks(outputs: Sequence[Tensor]) -> tuple[Check, ...]:
    found, demand = {}, Demand(outputs)
    for owner in tensor.walk(outputs):
        if isinstance(owner.source, Stage):
            counts = guards(owner.source.nodes)
            for node in graph.find(owner.source.nodes, "holds"):
                fails = counts[node] & demand.at(owner) & ~Value(node.args[0])
                found[_count(*_somewhere(fails, owner.source.axes))] = node.attr
        elif isinstance(owner.source, Routine):
            found |= dict(_in_statements(owner.source.statements, owner.source.axes, lift(True)))
    return tuple(Check(count, count, kind, message, index(NO_SIZE).node) for count, (kind, message) in found.items())


def _in_statements(statements: Sequence[Statement], axes: Sequence[Node], guard: Value) -> Iterator[tuple[Tensor, Any]]:
    """Loops are taken to run to their ends, as only data could stop them."""
    for statement in statements:
        for node in graph.find(statement.nodes, "holds"):
            fails, used = _somewhere(guard & ~Value(node.args[0]), axes)
            terms = fails.astype("float64").node
            total = graph.make("reduce", "float64", terms, *used, attr="sum") if used else terms
            yield tensor.define("errors", (), total), node.attr
        inner = (*axes, statement.nodes[0]) if statement.kind == "for" else axes
        yield from _in_statements(
            statement.body, inner, guard & Value(statement.nodes[0]) if statement.kind == "if" else guard
        )


def _somewhere(condition: Value, axes: Sequence[Node]) -> tuple[Value, list[Node]]:
    """The condition over only the axes that it needs. The others matter only in not being empty."""
    used = [axis for axis in axes if axis in indices.axes_in([condition.node])]
    rest = [axis for axis in axes if axis not in used and not indices.axes_in(axis.args)]
    return condition & indices.every(index(extent(axis)) > 0 for axis in rest), used


def _count(condition: Value, axes: Sequence[Node]) -> Tensor:
    return tensor.stage("errors", (), axes, (), condition.astype("float64").node, batch=frozenset())


def indices_in(roots: Sequence[Node]) -> Iterator[tuple[Node, Node, str, Value]]:
    """(position, size, what it indexes, the condition under which it counts), with inner ones first."""
    counts = guards(roots)
    for node in graph.walk(roots):
        if node.op == "bounded":
            yield node.args[0], node.args[1], node.attr, counts[node]
        for axis, position in enumerate(node.args if node.op == "load" else ()):
            yield position, node.attr.shape[axis], f"axis {axis} of {node.attr.name}", counts[node]


def _indices(owner: Tensor) -> Iterator[tuple[Node, Node, str, Value]]:
    stage = owner.source
    yield from indices_in([*stage.indices, *stage.values])
    for axis, position in enumerate(stage.indices if stage.scatters else ()):
        yield position, owner.shape[axis], f"axis {axis} of {owner.name}", lift(True)


def _trials(outside: Node, axes: Sequence[Node], positive: Sequence[Node]) -> Iterator[tuple[str, bool]]:
    """Small sizes at which no tensor is empty, each with whether an index is then out of range whatever the data."""
    names = {axis: f" {i}" for i, axis in enumerate(axes)}
    try:
        condition = indices.expression(outside, names)
    except LookupError:
        return
    symbols = [node.attr for node in graph.find([outside, *positive], "size", "option")]
    involved = [node.attr for node in graph.find([outside], "size", "option")]
    for trial in np.random.default_rng(0).integers(1, _LARGEST_SIZE + 1, (_TRIALS, len(symbols))).tolist():
        values = dict(zip(symbols, trial, strict=True))
        extents = [int(_evaluated(indices.expression(extent(axis)), values)) for axis in axes]
        sizes = [_evaluated(indices.expression(size), values) for size in dict.fromkeys(positive)]
        if min([*extents, *sizes], default=1) > 0 and prod(extents) <= _MAX_POINTS:
            points = dict(zip(names.values(), np.indices(extents, sparse=True), strict=True))
            shown = ", ".join(f"{name}={values[name]}" for name in involved) or "it is called at all"
            yield shown, bool(np.any(_evaluated(condition, values | points)))


def _fails_when_large(outside: Node, axes: Sequence[Node]) -> bool:
    """At a corner of the stage, with all sizes equal. x[100] is out of range only at small ones."""
    large = dict.fromkeys(graph.find([outside], "size", "option"), indices.size(_LARGE))
    if not large:
        return True
    ends = [graph.substitute([index(0).node, (index(extent(axis)) - 1).node], large) for axis in axes]
    corners = (large | dict(zip(axes, corner, strict=True)) for corner in product(*ends))
    return any(graph.substitute([outside], corner)[0] is lift(True).node for corner in corners)


_evaluated = np.errstate(divide="ignore")(shapes.evaluate)
