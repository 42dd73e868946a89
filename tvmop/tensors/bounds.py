"""Every index is proved to be in range, refused, or checked when the op is called."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from math import prod

import numpy as np

from tvmop import shapes
from tvmop.errors import DefinitionError
from tvmop.language import graph
from tvmop.language.graph import Node
from tvmop.language.printing import Printer
from tvmop.language.value import Value, lift, where
from tvmop.tensors import indices, prover, tensor
from tvmop.tensors.indices import extent, index
from tvmop.tensors.program import Check
from tvmop.tensors.tensor import Stage, Tensor

_TRIALS, _LARGEST_SIZE, _MAX_POINTS = 48, 7, 1 << 20


def checks(outputs: Iterable[Tensor]) -> tuple[Check, ...]:
    found: dict[Tensor, Check] = {}
    stages = [owner for owner in tensor.walk(outputs) if isinstance(owner.source, Stage)]
    for owner in stages:
        axes = owner.source.axes
        for position, size, description, guard in _indices(owner):
            if prover.is_inside(position, size, axes, [guard.node]):
                continue
            outside = guard & ~indices.inside(position, size)
            used = [axis for axis in axes if axis in indices.axes_in([outside.node])]
            outside = outside & indices.every(index(extent(axis)) > 0 for axis in axes if axis not in used)
            example = _counterexample(outside.node, used, [size for other in stages for size in other.shape])
            if example is not None:
                raise DefinitionError(
                    f"{owner.name}: the index {Printer().text(position)} can leave {description}, whose size is "
                    f"{Printer().text(size)}, as when {example}. Guard it with if_then_else, or fix the sizes in the "
                    "signature"
                )
            count = tensor.stage("errors", (), used, (), outside.astype("float64").node, batch=frozenset())
            where_found = tensor.define("indices", used, where(outside, index(position), shapes.IN_RANGE).node)
            read = tensor.walk(load.attr for load in graph.find([position], "load"))
            origin = " and ".join(dict.fromkeys(source.name for source in read if source.source is None))
            found.setdefault(count, Check(count, where_found, origin, description, size))
    return tuple(found.values())


def _indices(owner: Tensor) -> Iterator[tuple[Node, Node, str, Value]]:
    """(position, size, what it indexes, the condition under which it counts), with inner ones first."""
    stage, always = owner.source, lift(True)
    ordered, paths = list(graph.walk([*stage.indices, stage.value])), defaultdict(list)
    guards: dict[Node, Value] = {}
    for root in (*stage.indices, stage.value):
        paths[root].append(always)
    for node in reversed(ordered):
        guard = guards[node] = reduce(lambda a, b: a | b, {path.node: path for path in paths[node]}.values())
        arms = [always, Value(node.args[0]), ~Value(node.args[0])] if node.op in ("select", "rare") else None
        for i, arg in enumerate(node.args):
            paths[arg].append(guard & arms[i] if arms else guard)
    for node in ordered:
        if node.op == "bounded":
            yield node.args[0], node.args[1], node.attr, guards[node]
        for axis, position in enumerate(node.args if node.op == "load" else ()):
            yield position, node.attr.shape[axis], f"axis {axis} of {node.attr.name}", guards[node]
    for axis, position in enumerate(stage.indices if stage.scatters else ()):
        yield position, owner.shape[axis], f"axis {axis} of {owner.name}", always


@np.errstate(divide="ignore")
def _counterexample(outside: Node, axes: Sequence[Node], positive: Sequence[Node]) -> str | None:
    """Small sizes at which an index is out of range whatever the data, and no tensor is empty."""
    names = {axis: f" {i}" for i, axis in enumerate(axes)}
    try:
        condition = indices.expression(outside, names)
    except LookupError:
        return None
    symbols = [node.attr for node in graph.find([outside, *positive], "size", "option")]
    involved = [node.attr for node in graph.find([outside], "size", "option")]
    for trial in np.random.default_rng(0).integers(1, _LARGEST_SIZE + 1, (_TRIALS, len(symbols))).tolist():
        values = dict(zip(symbols, trial, strict=True))
        extents = [int(shapes.evaluate(indices.expression(extent(axis)), values)) for axis in axes]
        sizes = [shapes.evaluate(indices.expression(size), values) for size in dict.fromkeys(positive)]
        if min([*extents, *sizes], default=1) > 0 and prod(extents) <= _MAX_POINTS:
            points = dict(zip(names.values(), np.indices(extents, sparse=True), strict=True))
            if np.any(shapes.evaluate(condition, values | points)):
                return ", ".join(f"{name}={values[name]}" for name in involved) or "it is called at all"
    return None
