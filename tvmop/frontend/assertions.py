"""`assert n > 1`, and `if n != m: raise ...`, become conditions that each call checks."""

import dis
import sys
from itertools import takewhile
from types import FrameType

from tvmop.ir.scalars import indices
from tvmop.ir.scalars.scopes import is_users_code
from tvmop.ir.scalars.value import Value
from tvmop.ir.tensors import conditions
from tvmop.ir.tensors.program import is_known_in_advance


def assumed(test: Value) -> bool | None:
    """The answer to a test of sizes that the user's code is making, if the other answer would only raise."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not is_users_code(frame):
        frame = frame.f_back
    if frame is None or not is_known_in_advance(test.node) or (answer := _harmless_answer(frame, test)) is None:
        return None
    holds = test if answer else ~test
    conditions.require(holds, f"line {frame.f_lineno} of the definition needs {indices.show(holds.node)}")
    return answer


def _harmless_answer(frame: FrameType, test: Value) -> bool | None:
    code = dis.Bytecode(frame.f_code)
    steps = [step for step in code if step.opname != "EXTENDED_ARG"]
    current, jump, *following = (step for step in steps if step.offset >= frame.f_lasti)
    handlers = code.exception_entries  # type: ignore[attr-defined]
    is_caught = any(own.start <= frame.f_lasti < own.end and not own.lasti for own in handlers)
    if is_caught or jump.opname not in ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE"):
        return None
    jumps_if = jump.opname == "POP_JUMP_IF_TRUE"
    if current.argval == "!=" and test.node.op == "eq":  # tuples differ unless their items are equal
        jumps_if = not jumps_if
    if _only_raises(following):
        return jumps_if
    return not jumps_if if _only_raises([step for step in steps if step.offset >= jump.argval]) else None


def _only_raises(steps: list[dis.Instruction]) -> bool:
    straight = takewhile(lambda step: step.opcode not in dis.hasjrel and step.opname != "RETURN_VALUE", steps)
    return any(step.opname == "RAISE_VARARGS" for step in straight)
