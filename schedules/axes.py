"""The axis along which a stage's lanes lie on the CPU, and its neighbouring threads on a GPU."""

from itertools import product
from typing import NamedTuple

from tvmop.format.tensor_abi import ACROSS
from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, is_one, typical
from tvmop.ir.tensors.fused import FusedStage
from tvmop.ir.tensors.tensor import Stage
from tvmop.schedules.job import BATCH, is_permutation, is_short, stride_along

_GAINS = {1: 1, 0: 0}  # of a load, by its stride along the axis
_GATHER = -3  # any other stride costs more than a whole vector gains
_FEW_TOTALS, _CHEAP = 3, 8  # of a stage with a tile in registers, and the operations for each
_TALL = 24  # rows, from which those at the edge of a tile hardly matter


class Tile(NamedTuple):
    rows: Node
    columns: Node


def of_elementwise(stage: Stage, flavour: str) -> Node | None:
    """The last. A scatter's lanes must not meet, so it only takes one that moves to neighbouring elements."""
    if stage.scatters:
        return next((a for a in reversed(stage.axes) if stride_along(stage.indices, a) == 1 and not is_short(a)), None)
    return BATCH if flavour == ACROSS else next((a for a in reversed(stage.axes) if not is_one(extent(a))), BATCH)


def of_reduction(stage: Stage, flavour: str) -> Node:
    """The one along which most is contiguous. Loads count by their number of axes."""

    def merit(axis: Node) -> tuple[int, ...]:
        strides = [(stride_along(load.args, axis), len(axes_in(load.args))) for load in stage.loads]
        gain = sum((_GATHER if stride is None else _GAINS.get(stride, _GATHER)) * size for stride, size in strides)
        return not is_short(axis), gain, stage.axes.index(axis)

    return BATCH if flavour == ACROSS else max(stage.axes, key=merit)


def of_contraction(stage: Stage) -> Tile | None:
    """Two axes such that what a vector of columns loads serves every row. None if it is no contraction."""
    found = []
    for rows, columns in product(stage.indices, repeat=2) if stage.reduced else ():
        moving = [load for load in stage.loads if columns in axes_in(load.args)]
        if rows is not columns and not is_short(columns) and any(rows not in axes_in(load.args) for load in moving):
            merit = all(map(is_permutation, moving)), stage.axes.index(columns), not is_short(rows)
            found.append((*merit, stage.axes.index(rows), Tile(rows, columns)))
    return max(found)[-1] if found else None


def is_product(stage: Stage) -> bool:
    """Whether each term is one multiplication, of two elements that are each used many times."""

    def is_reused(factor: Node) -> bool:
        load = factor.args[0] if factor.op == "cast" else factor
        return load.op == "load" and len(axes_in(load.args)) < len(stage.axes)

    return stage.combiner == "sum" and all(own.op == "mul" and all(map(is_reused, own.args)) for own in stage.values)


def rows_of(stage: FusedStage, vector: Node | None) -> Node | None:
    """A kept axis whose steps can share the vectors that each term loads, if its terms are cheap enough to gain."""
    if not 0 < len(stage.totals) == len(stage.stores) <= _FEW_TOTALS or cost(stage.values) > _CHEAP * len(stage.totals):
        return None
    used = [set(axes_in(load.args)) for load in stage.loads]
    moving = [own for own in used if vector in own and not own.isdisjoint(stage.reduced)]
    found = [axis for axis in stage.indices if axis is not vector and any(axis not in own for own in moving)]
    return max(reversed(found), key=lambda axis: min(typical(extent(axis)), _TALL), default=None)
