"""The interior of a stage: the points at which its tests of indices come out as they do in the middle of its axes.

A vector that lies wholly there runs a copy of the stage that has neither those tests nor masks on its loads.
"""

from typing import NamedTuple

from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, index, typical
from tvmop.ir.scalars.simplifying import is_index, simplified
from tvmop.ir.scalars.value import Value, lift
from tvmop.ir.tensors.fused import FusedStage

_MOST_TESTS = 64


class Interior(NamedTuple):
    facts: tuple[Node, ...]  # Each is linear along the vectors, so it holds in all lanes if it does at both ends.
    values: tuple[Node, ...]  # the stage's, where they hold


def find(stage: FusedStage) -> Interior | None:
    if stage.vector is None or stage.rows is not None:
        return None
    accesses = [(load.attr, load.args) for load in stage.loads] + [(own.tensor, own.indices) for own in stage.stores]
    ranges = [
        indices.inside(*pair).node for owner, positions in accesses for pair in zip(positions, owner.shape, strict=True)
    ]
    tests = [test for test in graph.find([*stage.values, *simplified(ranges)], "lt") if _is_linear(test, stage.vector)]
    if not tests or len(tests) > _MOST_TESTS:
        return None
    middle = {axis: indices.size(typical(extent(axis)) // 2) for axis in stage.axes}
    outcomes = {
        test: typical(index(Value(graph.substitute([test], middle)[0]).astype("int64") + 1).node) > 1 for test in tests
    }
    facts = [test if holds else graph.make("le", "bool", *test.args[::-1]) for test, holds in outcomes.items()]
    for fact in list(facts):
        if any(other is not fact and prover.holds(fact, (other,)) for other in facts):
            facts.remove(fact)
    return Interior(
        tuple(facts), graph.substitute(stage.values, {t: lift(holds).node for t, holds in outcomes.items()})
    )


def _is_linear(test: Node, vector: Node) -> bool:
    is_plain = all(is_index(side) and indices.slope(side, vector) is not None for side in test.args)
    return is_plain and len(axes_in([test])) >= 1
