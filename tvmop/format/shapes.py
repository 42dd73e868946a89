"""Core shapes, and the size expressions that a built library stores.

An expression is a number, a name, or (operation, operands...).
"""

import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tvmop.format import signatures

Core = tuple[str | int, ...]
IN_RANGE = 1 - 2**63  # what a check of indices finds where there is nothing wrong
OUT_OF_RANGE = "an index is out of range"  # a condition on sizes whose reason starts so is an IndexError

OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg, "abs": abs,
    "floordiv": np.floor_divide, "floormod": np.remainder, "shl": np.left_shift, "shr": np.right_shift,
    "lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne,
    "and": operator.and_, "or": operator.or_, "xor": operator.xor, "select": np.where,
    "bit_length": lambda n: np.frexp(n)[1],
}  # fmt: skip


@cache
def parse(form: str) -> tuple[tuple[Core | None, ...], ...]:
    """The core shapes of the arguments, and of the results. An argument that is left out has None."""
    return tuple(tuple(pattern and pattern.core for pattern in side) for side in signatures.parse(form))


def describe(core: Core) -> str:
    return f"({','.join(map(str, core))})"


def chosen_axes(axis: Any, rank: int) -> tuple[int, ...]:
    if axis is not None and not all(
        hasattr(a, "__index__") and type(a) is not bool for a in (axis if isinstance(axis, tuple) else [axis])
    ):
        raise TypeError(f"axis must be an integer, a tuple of integers or None, not {axis!r}")
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def evaluate(expression: Any, values: Mapping[str, Any]) -> Any:
    """The names may stand for numbers or for arrays."""
    if isinstance(expression, str):
        return values[expression]
    if isinstance(expression, int):
        return expression
    return OPERATIONS[expression[0]](*(evaluate(operand, values) for operand in expression[1:]))
