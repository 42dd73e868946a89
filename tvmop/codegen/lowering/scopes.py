"""What is known at one place in a nest while it is being written."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tvmop.codegen.lowering.bounds import Key
from tvmop.codegen.lowering.caches import Registers, Stack
from tvmop.codegen.lowering.frame import Point
from tvmop.codegen.lowering.nests import length
from tvmop.codegen.lowering.totals import Totals, lanes_for
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.value import Value, lift
from tvmop.ir.tensors.interior import Interior
from tvmop.ir.tensors.tensor import Tensor


class Scope(NamedTuple):
    at: Point  # where each loop is
    given: tuple[Node, ...] = ()  # the guards around this place, from which loads are proved to be in range
    positive: frozenset[Key] = frozenset()  # forms that are known to be over 0
    holding: frozenset[Node] = frozenset()  # guards that the loops' bounds have made true
    steps: Mapping[Node, int] = {}  # where each unrolled loop is, even if `at` is clamped to an edge
    vector: Node | None = None  # the axis of the vector around this place
    lanes: int = 1
    mask: Value = lift(True)  # the lanes that exist
    terms: Value = lift(True)  # the lanes that add to their totals. Others may too, if nothing reads those.
    tail: Value | None = None  # in the tail of a loop: which of a vector's steps its first lane has
    interior: Interior | None = None  # if all the vector's lanes are in it
    totals: Mapping[Tensor, Totals] = {}
    caches: Mapping[Tensor, Registers | Stack] = {}
    visit: Callable[["Scope"], None] | None = None  # what a `visit` statement does

    def moved(self, axis: Node, position: Value) -> "Scope":
        return self._replace(at=self.at | {axis: position})

    def lanes_of(self, vector: Node, native: int) -> int:
        """In a tail, a vector is one register wide."""
        return native if self.tail is not None else lanes_for(length(vector) or 1)
