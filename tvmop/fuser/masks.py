"""Finds the columns that a tile of rows can skip, in a program with a causal or banded mask.

Past a test such as `j <= i`, a group may add nothing to any of its totals. That is shown by following the zeros and
infinities there, with all other numbers taken to be finite. So a call skips only if all that the group reads is.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import inf, isfinite
from typing import Any

import numpy as np

from tvmop.format import dtypes
from tvmop.fuser import flow
from tvmop.fuser.flow import Cluster
from tvmop.fuser.measures import steps
from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, index, literal
from tvmop.ir.scalars.simplifying import is_index, simplified
from tvmop.ir.scalars.value import Value, where
from tvmop.ir.tensors.combiners import identity
from tvmop.ir.tensors.fused import Band, FusedStage, Limit, Store, fused_stage
from tvmop.ir.tensors.tensor import Tensor
from tvmop.schedules.job import Job

_LONG = 256  # steps of an axis that is worth skipping along
Known = float | bool | None  # None is any finite number, or either truth value
_ANYTHING = float("nan")
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative}


def with_bands(groups: Sequence[Cluster], results: Collection[Tensor]) -> tuple[list[Cluster], list[Tensor]]:
    """The groups, and the guards: each counts what is not finite in a tensor that a later group with a band reads."""
    done, guards = list[Cluster](), dict[Tensor, Job]()
    for group in groups:
        banded = all(map(flow.is_fused, group)) and _banded(group, flow.outliving(group, groups, results))
        known = {*guards, *(output for job in group for output in job.outputs)}
        for read in dict.fromkeys(read for job in banded or () for read in job.source.inputs):
            if read not in known and read.dtype in dtypes.FLOATS:
                guards[read] = _counting_not_finite(read)
                done.append((guards[read],))
        done.append(banded or group)
    return done, [job.outputs[0] for job in guards.values()]


def _banded(group: Cluster, results: Collection[Tensor]) -> Cluster | None:
    """`results` are all the tensors that outlive the group. A stage alone gets a tile, if that lets it skip."""
    stages = [job.source for job in group]
    for masked in stages:
        for test in graph.find(masked.values, "lt"):
            for row, column in _roles(masked, test):
                tiled = stages if masked.tile else [replace(masked, tile=(row,))]
                if found := _with_band(tiled, stages.index(masked), row, column, results):
                    return tuple(map(flow.job_of, found))
    return None


def _roles(stage: FusedStage, test: Node) -> list[tuple[Node, Node]]:
    axes = axes_in([test])
    if len(axes) != 2 or not all(map(is_index, test.args)):
        return []
    rows = stage.tile or [axis for axis in stage.indices if stage.totals]
    return [
        (row, column) for row, column in (axes, axes[::-1])
        if row in rows and column not in stage.tile and not literal(extent(column)) and steps(column) >= _LONG
    ]  # fmt: skip


def _with_band(
    stages: Sequence[FusedStage], masked: int, row: Node, column: Node, results: Collection[Tensor]
) -> list[FusedStage] | None:
    place, columns = stages[masked].tile.index(row), _columns(stages, masked, column)
    if columns is None:
        return None
    limits: dict[bool, Limit] = {}
    for test in (t for t in graph.find(stages[masked].values, "lt") if (row, column) in _roles(stages[masked], t)):
        for outside in (test, (~Value(test)).node):
            limit = _limit(test, outside is test, row, column)
            facts = [
                c and simplified([outside], {row: s.tile[place], column: c})[0]
                for s, c in zip(stages, columns, strict=True)
            ]
            if limit and _adds_nothing(stages, columns, facts, results):
                limits.setdefault(*limit)
    if not limits:
        return None
    return [
        replace(s, band=None if c is None else Band(place, c, limits.get(False), limits.get(True)))
        for s, c in zip(stages, columns, strict=True)
    ]


def _limit(test: Node, holds_outside: bool, row: Node, column: Node) -> tuple[bool, Limit] | None:
    """Whether it is where the columns stop or where they start, and that column as a function of the row."""
    room = index(test.args[1]) - index(test.args[0])  # positive where the test holds
    (room_inside,) = simplified([(1 - room if holds_outside else room).node])
    along, across = indices.slope(room_inside, column), indices.slope(room_inside, row)
    if along not in (1, -1) or across is None or across * along >= 0:
        return None
    (rest,) = simplified([room_inside], dict.fromkeys((row, column), index(0).node))
    return along < 0, Limit(abs(across), rest if along < 0 else (1 - index(rest)).node)


def _columns(stages: Sequence[FusedStage], masked: int, column: Node) -> list[Node | None] | None:
    """Each stage's own name for the column, if it has that axis. None if some tensor between them is read otherwise."""
    found: list[Node | None] = [column if number == masked else None for number in range(len(stages))]
    written, sides = {output for stage in stages for output in stage.outputs}, dict[Tensor, int]()
    uses = [(number, *own) for number, stage in enumerate(stages) for own in flow.accesses(stage) if own[0] in written]
    for _ in stages:
        for number, owner, positions in uses:
            if found[number] in positions:
                sides.setdefault(owner, positions.index(found[number]))
            elif owner in sides and found[number] is None and positions[sides[owner]].op == "axis":
                found[number] = positions[sides[owner]]
    for number, owner, positions in uses:
        own = found[number]
        expected = [sides[owner]] if owner in sides else []
        if [d for d, p in enumerate(positions) if own in axes_in([p])] != expected or (
            expected and own not in positions
        ):
            return None
    is_alike = all(
        not c or (indices.same(extent(c), extent(column)) and c not in s.tile)
        for s, c in zip(stages, found, strict=True)
    )
    return found if is_alike else None


def _adds_nothing(
    stages: Sequence[FusedStage],
    columns: Sequence[Node | None],
    facts: Sequence[Node | None],
    results: Collection[Tensor],
) -> bool:
    """Whether, where the facts hold, each total gets its identity, and nothing is stored that outlives the group."""
    known: dict[Tensor, Known] = {}
    for stage, column, fact in zip(stages, columns, facts, strict=True):
        for store, value in zip(stage.stores, _evaluated(stage.values, known, fact), strict=True) if fact else ():
            is_summed = store.is_total and (column in stage.reduced or not set(stage.tile).isdisjoint(stage.reduced))
            if is_summed and value != identity(str(stage.combiner), store.value.dtype).node.value:
                return False
            if not is_summed and (store.tensor in results or store.tensor.batch != stage.domain):
                return False
            if not is_summed:
                value = value if not store.is_total or value is None else _ANYTHING
                known[store.tensor] = value if known.get(store.tensor, value) == value else _ANYTHING
    return True


def _evaluated(roots: Sequence[Node], tensors: dict[Tensor, Known], fact: Node) -> list[Known]:
    found: dict[Node, Known] = {}
    for node in graph.walk(roots, children=lambda node: () if node.op == "load" else node.args):
        if node.op == "load":
            found[node] = tensors.get(node.attr)
        elif node.op == "constant":
            found[node] = node.value.item() if node.dtype == "bool" else float(node.value)
        elif node.op == "lt" and all(map(is_index, node.args)):
            is_false = prover.holds((~Value(node)).node, (fact,))
            found[node] = False if is_false else prover.holds(node, (fact,)) or None
        else:
            found[node] = _applied(node, [found[arg] for arg in node.args])
    return [found[root] for root in roots]


def _applied(node: Node, args: Sequence[Known]) -> Known:
    """Only the operations through which a mask passes are known. Any other may give anything, from a special value."""
    are_finite = all(arg is None or isfinite(arg) for arg in args)
    pattern: tuple[Any, ...] = node.op, *args
    match pattern:
        case "select" | "rare", bool(test), first, second:
            return first if test else second
        case "select" | "rare", _, first, second:
            return first if first == second else None if are_finite else _ANYTHING
        case ("and", False, _) | ("and", _, False) | ("or", False, False) | ("xor", True, True):
            return False
        case ("or", True, _) | ("or", _, True) | ("and", True, True) | ("xor", False, True):
            return True
        case "eq" | "ne", *_ if any(arg in (inf, -inf) for arg in args) and None in args:
            return node.op == "ne"
        case "ne", float(first), float(second) if node.args[0] is node.args[1] and first == second:
            return False
        case _ if node.dtype == "bool":
            return None
        case "item" | "cast", only:
            return None if only is None else float(only)
        case "call", only if node.attr.name in ("exp", "exp2") and only == -inf:
            return 0.0
        case "call", _, share if node.attr.name == "unless_zero":
            return share
        case ("mul", 0.0, _) | ("mul", _, 0.0) | ("div", 0.0, None) if are_finite:
            return 0.0
        case "add" | "sub", float(first), None if first in (inf, -inf):
            return first
        case "add", None, float(second) if second in (inf, -inf):
            return second
        case "add" | "sub" | "mul" | "div" | "neg", *_ if None not in args:
            with np.errstate(all="ignore"):
                return float(_ARITHMETIC[node.op](*map(np.float64, args)))
    return None if are_finite and node.op not in ("div", "sqrt", "call", "loop") else _ANYTHING


def _counting_not_finite(owner: Tensor) -> Job:
    axes, count = list(map(indices.new_axis, owner.shape)), Tensor("not_finite", (), "float32", frozenset())
    term = where(abs(owner[axes].astype(dtypes.compute_type(owner.dtype))) < inf, 0, 1).astype("float32").node
    return flow.job_of(fused_stage((), axes, [Store(count, (), term, is_total=True)], "sum", owner.batch))
