"""The classes of large calls that get kernels of their own, and how a call is put into one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

from tvmop.format.tensor_abi import Program

ITEMS = "_items"  # the name of the leading axis that becomes an axis of the stages
MAX_ARGUMENTS = 62  # an entry has a bit for each
LARGE_CALL = 1 << 16  # points of all stages, from which the loops of a call matter more than its overhead
_LARGE_ITEM = 1 << 20  # points, from which one item of the batch has work for all lanes and threads
_SHORT, _MEDIUM = 32, 256  # sizes up to which a few values, or one, are compiled in
_SHORT_VALUES = 3
_MOST_NARROW = 12  # classes with narrow ranges, for one variant of an op


class Range(NamedTuple):
    least: int
    most: int
    typical: int

    def holds(self, size: int) -> bool:
        return self.least <= size <= self.most


ANY_SIZE, NO_ITEMS = Range(1, 1 << 62, 768), Range(1, 1, 1)
_RANGES = (
    Range(1, _SHORT, 12), Range(_SHORT + 1, 255, 96), Range(256, 2047, 768), Range(2048, 16383, 6144),
    Range(16384, ANY_SIZE.most, 65536),
)  # fmt: skip
_WIDE_RANGES = Range(1, 255, 64), Range(256, ANY_SIZE.most, 6144)


class Call(NamedTuple):
    """All of a call that its class depends on. Outputs are numbered among the program's."""

    sizes: Mapping[str, int]
    batches: Sequence[tuple[int, ...]]  # each argument's leading shape
    points: int  # for one item of the batch
    wanted: tuple[int, ...]
    saved: tuple[int, ...]

    @property
    def patterns(self) -> dict[tuple[int, ...], int]:
        """Each set of arguments that have a leading axis in common, with the elements of such axes. Most come first."""
        found: dict[tuple[int, ...], int] = {}
        for axis in range(-max(map(len, self.batches)), 0):
            sizes = {i: own[axis] for i, own in enumerate(self.batches) if len(own) >= -axis and own[axis] != 1}
            if sizes:
                found[tuple(sizes)] = found.get(tuple(sizes), 1) * max(sizes.values())
        return dict(sorted(found.items(), key=lambda pair: (-pair[1], pair[0])))

    @property
    def should_lift(self) -> bool:
        """Whether a leading axis is better as an axis of the stages: if items are small, or share some argument."""
        first = next(iter(self.patterns), None)
        return first is not None and (self.points < _LARGE_ITEM or len(first) < len(self.batches))

    @property
    def is_large(self) -> bool:
        return 0 not in self.sizes.values() and self.points * prod(self.patterns.values()) >= LARGE_CALL


class Specialisation(NamedTuple):
    sizes: tuple[tuple[str, Range], ...]
    patterns: tuple[tuple[int, ...], ...]  # as a call has them. It may lack any but the first.
    items: Range  # the elements of the first pattern
    lifts: bool  # whether an axis of that pattern becomes an axis of the stages
    wanted: tuple[int, ...]
    saved: tuple[int, ...]

    def suits(self, call: Call) -> bool:
        patterns = call.patterns
        return (
            (call.wanted, call.saved) == (self.wanted, self.saved)
            and all(bounds.holds(call.sizes[name]) for name, bounds in self.sizes)
            and set(patterns) <= set(self.patterns)
            and self.items.holds(patterns.get(self.patterns[0], 1) if self.patterns else 1)
        )


def class_of(call: Call, earlier: Sequence[Specialisation] = ()) -> Specialisation:
    """A small size is compiled in, until the `earlier` classes show that it varies. After many, it is short or long."""
    is_narrow, patterns = len(earlier) < _MOST_NARROW, call.patterns

    def bounds(name: str, size: int) -> Range:
        others = {own for other in earlier if not (own := dict(other.sizes)[name]).holds(size) or own.most > size}
        if is_narrow and size <= _MEDIUM and len(others) < (_SHORT_VALUES if size <= _SHORT else 1):
            return Range(size, size, size)
        return range_of(size, is_narrow=is_narrow)

    count, lifts = next(iter(patterns.values()), 1), call.should_lift
    items = range_of(count, is_narrow=is_narrow) if patterns else NO_ITEMS
    sizes = tuple((name, bounds(name, size)) for name, size in sorted(call.sizes.items()))
    return Specialisation(sizes, tuple(patterns), items._replace(least=max(items.least, 1 + lifts)), lifts, *call[3:])


def range_of(size: int, *, is_narrow: bool = True) -> Range:
    return next(bounds for bounds in (_RANGES if is_narrow else _WIDE_RANGES) if bounds.holds(size))


def points_of(program: Program) -> Any:
    """The size expression for Call.points."""
    return _joined("add", 0, dict.fromkeys(_joined("mul", 1, step.extents) for step in program.steps))


def _joined(operation: str, start: Any, expressions: Iterable[Any]) -> Any:
    return reduce(lambda total, expression: (operation, total, expression), expressions, start)
