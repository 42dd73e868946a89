"""An interior of a stage: the points at which its tests of indices come out as they do at one point far from its edges.

No index is clamped there, or wraps around. A vector that lies wholly inside needs no tests, and no masks on its loads.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, typical
from tvmop.ir.scalars.simplifying import is_index, simplified
from tvmop.ir.scalars.value import Value, lift
from tvmop.ir.tensors.fused import FusedStage

_MOST_TESTS, _MOST_INTERIORS = 128, 3
_LONG = 32  # steps of an axis that may have several interiors
_PROBES = (0.5, 0.5), (0.2, 0.5), (0.8, 0.5), (0.5, 0.2), (0.5, 0.8)  # how far along the vectors, and the other axes


class Interior(NamedTuple):
    facts: tuple[Node, ...]  # Each is linear along the vectors, so it holds in all lanes if it does at both ends.
    values: tuple[Node, ...]  # the stage's, where they hold


@lru_cache(maxsize=64)
def find(stage: FusedStage, vector: Node) -> list[Interior]:
    """That of the middle comes first. There are more where arrays are joined or split, or a mask is triangular."""
    found = (_around(stage, vector, along, across) for along, across in _PROBES)
    return list(dict.fromkeys(filter(None, found)))[:_MOST_INTERIORS]


def _around(stage: FusedStage, vector: Node, along: float, across: float) -> Interior | None:
    """Settling some tests makes others linear, so it goes on until none is left."""
    lengths = {axis: typical(extent(axis)) for axis in stage.axes}
    shares = {axis: 0.5 if n < _LONG else along if axis is vector else across for axis, n in lengths.items()}
    point = {axis: indices.size(int(lengths[axis] * share)) for axis, share in shares.items()}
    values, outcomes = stage.values, dict[Node, bool]()
    while found := {test: _holds_at(test, point) for test in _tests(stage, values, vector) if test not in outcomes}:
        if len(outcomes := outcomes | found) > _MOST_TESTS:
            return None
        settled = {test: lift(holds).node for test, holds in outcomes.items()}
        for remainder in filter(is_index, graph.find(values, "floormod")):
            if simplified(_in_range([remainder.args]), settled) == (lift(True).node,):
                settled[remainder] = remainder.args[0]
        values = simplified(simplified(values, settled), settled)
    facts = [test if holds else graph.make("le", "bool", *test.args[::-1]) for test, holds in outcomes.items()]
    for fact in list(facts):
        if any(other is not fact and prover.holds(fact, (other,)) for other in facts):
            facts.remove(fact)
    return Interior(tuple(facts), values) if facts else None


def _tests(stage: FusedStage, values: Sequence[Node], vector: Node) -> list[Node]:
    accesses = [(load.attr, load.args) for load in graph.find(values, "load")] + [own[:2] for own in stage.stores]
    pairs = [pair for owner, positions in accesses for pair in zip(positions, owner.shape, strict=True)]
    pairs += (own.args for own in graph.find(values, "floormod") if _may_not_wrap(own))  # type: ignore[misc]
    ranges = _in_range([pair for pair in pairs if not graph.find(pair, "floormod", "select")])
    return [test for test in graph.find([*values, *ranges], "lt") if _is_linear(test, vector)]


def _may_not_wrap(remainder: Node) -> bool:
    """At most points."""
    longest = max(map(typical, map(extent, axes_in([remainder]))), default=0)
    return is_index(remainder) and longest < 2 * typical(remainder.args[1])


def _in_range(pairs: Sequence[Sequence[Node]]) -> tuple[Node, ...]:
    return simplified([indices.inside(*pair).node for pair in pairs])


def _holds_at(test: Node, point: dict[Node, Node]) -> bool:
    return typical((Value(graph.substitute([test], point)[0]).astype("int64") + 1).node) > 1


def _is_linear(test: Node, vector: Node) -> bool:
    is_plain = all(is_index(side) and indices.slope(side, vector) is not None for side in test.args)
    return is_plain and bool(axes_in([test]))
