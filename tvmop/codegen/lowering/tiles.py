"""Gives a tile more rows where a matrix is only one register wide, so that it still has enough sums in flight."""

from functools import partial

from tvmop.codegen.lowering import bounds, nests
from tvmop.codegen.lowering.nests import Nest, axes_of, leaves, length, loop
from tvmop.ir.scalars.indices import axes_in, extent, from_linear, index, new_axis
from tvmop.ir.scalars.polynomials import Algebra
from tvmop.ir.tensors.statements import Statement, converted, flattened

_SUMS_IN_FLIGHT = 8  # two FMA units with a latency of four cycles


def taller(nest: Nest) -> Nest:
    """The nest with twice the rows in a tile, if it is a loop over short tiles that nothing else depends on."""
    if len(nest) != 1 or nest[0].kind not in ("for", "if") or nests.allocated(nest):
        return nest
    return (_doubled(nest[0]) or nest[0]._replace(body=taller(nest[0].body)),)


def _doubled(tiles: Statement) -> Statement | None:
    stores, rows = [leaf for leaf, _ in leaves(tiles.body)], axes_of(flattened(tiles.body), ["unrolled"])
    if tiles.kind != "for" or [store.kind for store in stores] != ["reduce"] or len(rows) != 1:
        return None
    (tile,), (row,), height = tiles.nodes, rows, length(rows[0]) or 1
    edge = next((e for e in bounds.edges(tiles) if e.step == height and [*e.guards.values()] == [{row: 1}]), None)
    if edge is None or not bounds.is_reached(edge, extent(tile)) or 2 * height > _SUMS_IN_FLIGHT:
        return None
    nodes = [node for own in flattened(tiles.body) if own.nodes != (row,) for node in own.nodes]
    by_place = Algebra().substitute(nodes, {row: (index(new_axis(0)) - index(tile) * height).node})
    if row not in axes_in(stores[0].nodes[:1]) or tile in axes_in(by_place):  # it must use only tile * height + row
        return None
    pairs = new_axis((from_linear(edge.room) + (2 * height - 1)) // (2 * height))
    replacements = {tile: (2 * index(pairs)).node, row: new_axis(2 * height)}
    return loop("for", pairs, converted(tiles.body, partial(Algebra().substitute, replacements=replacements)))
