"""What a function does with its variables, read from its instructions."""

import dis
from enum import Enum
from functools import lru_cache
from itertools import pairwise
from types import CodeType

Use = Enum("Use", "CALLED LOOKED_INTO COMPARED")


@lru_cache(maxsize=1 << 10)
def stored(code: CodeType, operation: str) -> frozenset[str]:
    """The names that it, or a function inside it, assigns to with this operation."""
    own = (step.argval for step in dis.get_instructions(code) if step.opname == operation)
    return frozenset(own).union(*(stored(inner, operation) for inner in code.co_consts if isinstance(inner, CodeType)))


@lru_cache(maxsize=1 << 10)
def uses(code: CodeType) -> dict[int, Use]:
    """The offsets of the instructions that load something to call it, to read its attribute, or for `is`."""
    found = {}
    for step, following in pairwise(dis.get_instructions(code)):
        if following.opname == "PUSH_NULL" or (step.opname in ("LOAD_GLOBAL", "LOAD_ATTR") and (step.arg or 0) & 1):
            found[step.offset] = Use.CALLED
        elif following.opname == "LOAD_ATTR":
            found[step.offset] = Use.LOOKED_INTO
        elif following.opname == "IS_OP":
            found[step.offset] = Use.COMPARED
    return found
