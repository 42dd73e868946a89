"""Decides which stages go over the batch together, so that the tensors between them stay in the cache.

Any argument may be the one with the leading axes. So there is an order for each, and a call picks among them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tvmop.format.tensor_abi import Program, Step


class Order(NamedTuple):
    steps: tuple[int, ...]
    groups: tuple[int, ...]  # for each place


def orders(program: Program, groups: Sequence[int] = ()) -> dict[Order, set[int]]:
    """Each with the arguments that it is for. A specialised program's steps are in order, and have their `groups`."""
    if groups:
        return {Order(tuple(range(len(groups))), tuple(groups)): set()}
    found: dict[Order, set[int]] = {}
    for leader in sorted({argument for step in program.steps for argument in step.domain}) or [0]:
        found.setdefault(_order(program, leader), set()).add(leader)
    return found


def _order(program: Program, leader: int) -> Order:
    """Each step joins the earliest group of its kind that comes after all that it needs."""
    kinds: list[tuple[int, ...]] = []
    group_of: dict[int, int] = {}
    whole_from: dict[int, int] = {}  # the first group that may read each tensor
    read_until: dict[int, int] = {}  # under a user's schedule, a later step may write it again
    for number in _independent_first(program.steps, leader):
        step = program.steps[number]
        kind = (leader,) if leader in step.domain else step.domain
        first = max(whole_from.get(tensor, 0) for tensor in (*step.reads, *step.writes))
        first = max(first, *(read_until.get(tensor, 0) for tensor in step.writes))
        group = group_of[number] = next((g for g in range(first, len(kinds)) if kinds[g] == kind), len(kinds))
        kinds += [kind] * (group == len(kinds))
        whole_from |= dict.fromkeys(step.writes, group + _sums_batch(program, step, kind))
        read_until |= {tensor: max(group, read_until.get(tensor, 0)) for tensor in step.reads}

    def place(number: int) -> tuple[int, bool]:
        """A sum over the batch may have to run by itself. At the end of its group, that parts no others."""
        return group_of[number], _sums_batch(program, program.steps[number], kinds[group_of[number]])

    steps = sorted(group_of, key=place)
    return Order(tuple(steps), tuple(map(group_of.__getitem__, steps)))


def _sums_batch(program: Program, step: Step, kind: tuple[int, ...]) -> bool:
    return not set(kind) <= set(program.tensors[step.writes[0]].batch)


def _independent_first(steps: Sequence[Step], leader: int) -> list[int]:
    """Work on the other arguments alone, such as packing weights, would otherwise come between the leader's steps."""
    dependent: set[int] = set()
    for step in steps:
        if leader in step.domain or not dependent.isdisjoint(step.reads):
            dependent.update(step.writes)
    return sorted(range(len(steps)), key=lambda number: not dependent.isdisjoint(steps[number].writes))
