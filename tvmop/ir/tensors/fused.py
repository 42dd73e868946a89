"""A stage that the fuser has made of several: one pass over its axes, which writes to any places of any tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tvmop.format.lazy import lazy
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import extent, index, is_one
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.tensors.tensor import Batch, Stage, Tensor


class Store(NamedTuple):
    """At each point, `value` goes to `tensor[indices]`. A total is combined over the stage's reduced axes."""

    tensor: Tensor
    indices: tuple[Node, ...]
    value: Node
    is_total: bool


class Limit(NamedTuple):
    """The column `slope * row + offset`."""

    slope: int
    offset: Node


class Band(NamedTuple):
    """The steps of an axis that add to any total, for a row. They begin at `start`, and end before `stop`."""

    row: int  # among the axes of the tile
    column: Node
    start: Limit | None
    stop: Limit | None


@dataclass(frozen=True)
class FusedStage(Stage):
    """Its `indices` are its kept axes, and its `values` those of its stores. Between them, those reach each element of
    their tensors once. Its tensors only name memory: their own sources no longer count.

    The fuser also settles how it meets that memory. Those fields are axes, or are by axis.
    """

    stores: tuple[Store, ...] = ()  # those that are summed in parts come first
    tile: tuple[Node, ...] = ()  # along which its group is cut
    grains: tuple[int, ...] = ()  # for each of those, what its steps are multiples of
    band: Band | None = None
    vector: Node | None = None
    rows: Node | None = None  # of a tile of totals that stays in registers
    final: tuple[Tensor, ...] = ()  # results that it writes in long runs, and that no stage reads
    streams: int = 0  # how many tensors it walks through in main memory as it goes along its reduced axes

    @lazy
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(store.tensor for store in self.stores))

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (*self.axes, *(position for store in self.stores for position in store.indices), *self.values)

    @property
    def totals(self) -> list[Store]:
        return [store for store in self.stores if store.is_total]

    def is_summed(self, store: Store) -> bool:
        """Whether several tasks may add to it."""
        return store.is_total or store.tensor.batch != self.domain

    def with_stores(self, stores: Iterable[Store]) -> FusedStage:
        """If no total is left, no axis is reduced."""
        ordered = tuple(sorted(stores, key=lambda store: not self.is_summed(store)))
        own = replace(self, stores=ordered, values=tuple(store.value for store in ordered))
        return own if own.totals else replace(own, indices=own.axes, combiner=None)

    def rewritten(self, rule: Callable[[Node, Sequence[Node]], Node]) -> FusedStage:
        return self.with_stores(converted(self.stores, lambda nodes: graph.rewrite(nodes, rule)))


def converted(stores: Sequence[Store], convert: Callable[[Sequence[Node]], Sequence[Node]]) -> list[Store]:
    """`convert` gets all their nodes at once."""
    new = iter(convert([node for store in stores for node in (*store.indices, store.value)]))
    return [store._replace(indices=tuple(next(new) for _ in store.indices), value=next(new)) for store in stores]


def substituted(stores: Sequence[Store], replacements: dict[Node, Node]) -> list[Store]:
    return converted(stores, lambda nodes: simplified(nodes, replacements))


def fused_stage(
    kept: Sequence[Node], reduced: Sequence[Node], stores: Sequence[Store], combiner: str | None, domain: Batch
) -> FusedStage:
    """Axes of one step are dropped, and the rest get standard names."""
    units = {axis: index(0).node for axis in (*kept, *reduced) if is_one(extent(axis))}
    axes = [axis for axis in (*kept, *reduced) if axis not in units]
    names = {axis: graph.make("axis", "int64", *simplified(axis.args), attr=-1 - i) for i, axis in enumerate(axes)}
    if not set(reduced) - set(units):
        stores = [store._replace(is_total=False) for store in stores]
    own = tuple(names[axis] for axis in kept if axis in names)
    stage = FusedStage(tuple(names.values()), own, (), combiner, scatters=False, domain=domain)
    return stage.with_stores(substituted(stores, names | units))


def stores_of(stage: Stage, outputs: Sequence[Tensor]) -> tuple[Store, ...]:
    if isinstance(stage, FusedStage):
        return stage.stores
    pairs = zip(outputs, stage.values, strict=True)
    return tuple(Store(output, stage.indices, value, bool(stage.reduced)) for output, value in pairs)
