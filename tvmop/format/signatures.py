"""Signatures as `defop` takes them, such as "(m?,k),(k,n)->(m?,n)". docs/tensor-ops.md explains each mark.

A *form* is a signature as it is compiled: it has only names and numbers, and `_` for an argument that is left out.
Several signatures may share one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

ABSENT = "_"
OPTIONAL, MERGED, AT_AXIS, CHOSEN = "?", "*", "@", "..."

_NAME = r"[^\W\d]\w*"
_DIMENSION = rf"(?:@{_NAME}|{_NAME}[?*]?|1\?|\d+)"
_LEADING = rf"\[(?:{_NAME}(?:,{_NAME})*)?\]"
_SHAPE = rf"\(\.\.\.\)|(?:{_LEADING})?\((?:{_DIMENSION}(?:,{_DIMENSION})*,?)?\)|{ABSENT}"
_SIDE = rf"(?:{_SHAPE})(?:,(?:{_SHAPE}))*"
_SIGNATURE = f"{_SIDE}(?:->{_SIDE})?"


class Dimension(NamedTuple):
    name: str | int
    mark: str = ""

    def __str__(self) -> str:
        return f"@{self.name}" if self.mark == AT_AXIS else f"{self.name}{self.mark}"


UNIT = Dimension(1, OPTIONAL)  # an axis of size 1 that a caller may leave out, and that programs never have


class Pattern(NamedTuple):
    """What a signature says of one argument or result."""

    dimensions: tuple[Dimension, ...]
    leading: tuple[str, ...] | None = None  # if its leading axes are given in brackets, their names

    def __str__(self) -> str:
        leading = "" if self.leading is None else f"[{','.join(self.leading)}]"
        return "(...)" if self.has(CHOSEN) else f"{leading}({','.join(map(str, self.dimensions))})"

    def has(self, *marks: str) -> bool:
        return any(dimension.mark in marks for dimension in self.dimensions)

    @property
    def core(self) -> tuple[str | int, ...]:
        """The dimensions that a program has."""
        return tuple(dimension.name for dimension in self.dimensions if dimension != UNIT)


class Signature(NamedTuple):
    arguments: tuple[Pattern | None, ...]
    results: tuple[Pattern | None, ...] = ()  # none, in a definition that leaves them to be traced

    def __str__(self) -> str:
        return "->".join(",".join(str(pattern or ABSENT) for pattern in side) for side in self if side)

    def patterns(self) -> Iterator[Pattern]:
        return filter(None, (*self.arguments, *self.results))

    def has(self, *marks: str) -> bool:
        return any(pattern.has(*marks) for pattern in self.patterns())

    @property
    def is_for_any_rank(self) -> bool:
        """Whether a dimension may stand for several axes."""
        return self.has(MERGED, AT_AXIS, CHOSEN)

    def form(self, given: Sequence[bool]) -> str:
        """What is compiled for a call with the arguments that are `given`."""

        def plain(pattern: Pattern | None, is_given: bool = True) -> Pattern | None:
            return Pattern(tuple(map(Dimension, pattern.core))) if pattern and is_given else None

        return str(Signature(tuple(map(plain, self.arguments, given)), tuple(map(plain, self.results))))


@cache
def parse(signature: str) -> Signature:
    text = re.sub(r"\s*([][(),]|->)\s*", r"\1", signature)
    if not re.fullmatch(_SIGNATURE, text):
        raise ValueError(f'{signature!r} is not a signature: write one such as "(m,d),(n,d)->(m,n)"')
    chosen = Pattern(tuple(Dimension(_unused(name, text), CHOSEN) for name in "pn"))
    sides = (re.findall(_SHAPE, side) for side in text.split("->"))
    return Signature(*(tuple(chosen if shape == "(...)" else _pattern(shape) for shape in side) for side in sides))


def _unused(name: str, text: str) -> str:
    return _unused(f"{name}_", text) if name in re.findall(_NAME, text) else name


def _pattern(shape: str) -> Pattern | None:
    if shape == ABSENT:
        return None
    leading, _, core = shape.partition("(")
    return Pattern(
        tuple(map(_dimension, re.findall(_DIMENSION, core))), tuple(re.findall(_NAME, leading)) if leading else None
    )


def _dimension(text: str) -> Dimension:
    name = text.strip("@?*")
    return Dimension(int(name) if name.isdecimal() else name, text.replace(name, ""))
