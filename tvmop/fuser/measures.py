"""The typical sizes that the fuser's choices rest on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import prod

from tvmop.format import dtypes
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import extent, typical
from tvmop.ir.tensors.tensor import Tensor

_OVERSIZED = 2  # times the largest argument or result
_HUGE = 64 << 20  # bytes


def steps(axis: Node) -> int:
    return typical(extent(axis))


def points(axes: Iterable[Node]) -> int:
    return prod(map(steps, axes))


def elements(owner: Tensor) -> int:
    return prod(map(typical, owner.shape))


def byte_count(owner: Tensor) -> int:
    return elements(owner) * dtypes.itemsize(owner.dtype)


def work(values: Sequence[Node]) -> int:
    """Their operations, without those on indices alone, which loops mostly spare."""
    on_data = graph.dependents(values, graph.find(values, "load", "input"))
    return cost(tuple(values)) - cost(tuple(n for n in graph.walk(values) if n not in on_data and n.dtype == "bool"))


class Scale:
    """How a program's tensors compare with its arguments and results."""

    def __init__(self, given: Iterable[Tensor], items: int) -> None:
        """`items` is the typical number of leading elements that have no axis of their own."""
        self._given, self.items = list(given), items
        self._largest = max(map(elements, self._given))

    def is_oversized(self, owner: Tensor) -> bool:
        return elements(owner) >= _OVERSIZED * self._largest or self.is_pairwise(owner)

    def is_pairwise(self, owner: Tensor) -> bool:
        """Whether it grows with a product of sizes that no argument or result does, and so must never be whole."""
        own = _long_sizes(owner)
        if own.total() < 2 or any(own <= _long_sizes(other) for other in self._given):
            return False
        return elements(owner) >= _OVERSIZED * self._largest or byte_count(owner) >= _HUGE


def _long_sizes(owner: Tensor) -> Counter[str]:
    return Counter(size.attr for side in owner.shape for size in graph.find([side], "size"))
