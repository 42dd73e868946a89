"""Finds Python's own variables where they would have to carry something out of a block that is traced only once.

The body of a loop, or of a condition, runs once while it is traced, however often it runs in a call. What it does to
a Python variable is therefore not what the same Python would do.
"""

import dis
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.ir.scalars.scopes import is_users, is_users_code
from tvmop.ir.scalars.value import Value

_DEPTH = 4  # of containers within containers
_NO_NEXT = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")


def _contents(item: Any, depth: int = _DEPTH) -> Any:
    """Something that compares equal for as long as the item holds the same."""
    if hasattr(type(item), "__tvmop_resolved__"):
        item = item.__tvmop_resolved__()
    if isinstance(item, Value):
        return item.node
    if isinstance(item, int | float | str | np.generic):
        return repr(item)
    if isinstance(item, np.ndarray):
        return item.tobytes()
    if hasattr(type(item), "__chandle__"):
        return item.__chandle__()
    if depth and isinstance(item, list | tuple | set):
        return [_contents(part, depth - 1) for part in item]
    if depth and isinstance(item, dict):
        return [_contents(part, depth - 1) for part in item.values()]
    if depth and isinstance(item, FunctionType) and is_users(item.__module__):
        return _contents(_outside_variables(item), depth - 1)
    if depth and is_users(type(item).__module__) and not isinstance(item, ModuleType | type):
        return _contents(getattr(item, "__dict__", None), depth - 1)
    return None


def _outside_variables(function: FunctionType) -> dict[str, Any]:
    found = _globals_of(function.__code__, function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def _globals_of(code: CodeType, namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {name: namespace[name] for name in code.co_names if name in namespace}


@contextmanager
def unchanged_by(function: Callable[..., Any], advice: str) -> Iterator[None]:
    """Refuse a function that changes a variable from outside it while the block runs."""
    is_checked = isinstance(function, FunctionType) and is_users(function.__module__)
    before = {name: _contents(item) for name, item in _outside_variables(function).items()} if is_checked else {}  # type: ignore[arg-type]
    yield
    for name, contents in before.items():
        if _contents(_outside_variables(function).get(name)) != contents:  # type: ignore[arg-type]
            raise DefinitionError(f"a loop's body is traced once, so it cannot change `{name}`: {advice}")


class Variables:
    """The variables of the user's functions that are running, from the frame `inner` out to `outer`."""

    def __init__(self, inner: FrameType | None, outer: FrameType) -> None:
        self._frames: list[FrameType] = []
        while inner is not None and inner is not outer:
            self._frames += [inner] * is_users_code(inner)
            inner = inner.f_back
        self._before = [{name: _contents(item) for name, item in _visible(frame).items()} for frame in self._frames]
        self._objects = [dict(frame.f_locals) for frame in self._frames]  # so that no address is used again

    def carried(self) -> str | None:
        """The name of one that has changed since, and that may be read before it is next assigned."""
        for frame, before in zip(self._frames, self._before, strict=True):
            for name, item in _visible(frame).items():
                if name in before and _contents(item) != before[name] and _may_be_read(frame, name):
                    return name
        return None


def _visible(frame: FrameType) -> dict[str, Any]:
    """Functions are left out: what they close over is a variable of some frame too."""
    found = _globals_of(frame.f_code, frame.f_globals) | dict(frame.f_locals)
    return {
        name: item for name, item in found.items() if not isinstance(item, FunctionType) or name not in frame.f_locals
    }


def _may_be_read(frame: FrameType, name: str) -> bool:
    steps, following = _instructions(frame.f_code)
    waiting, seen = [max(offset for offset in steps if offset <= frame.f_lasti)], set()
    while waiting:
        step = steps[waiting.pop()]
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        uses = [use for use, own in zip(_uses(step.opname, len(names)), names, strict=False) if own == name]
        if uses[:1] == ["LOAD"]:
            return True
        if not uses and step.offset not in seen:
            seen.add(step.offset)
            waiting += [step.argval] * (step.opcode in dis.hasjrel)
            waiting += [following[step.offset]] if step.offset in following and step.opname not in _NO_NEXT else []
    return False


def _uses(opname: str, count: int) -> list[str]:
    """Whether an instruction loads or stores each variable that it names. Some name two."""
    if not any(kind in opname for kind in ("FAST", "DEREF", "CLOSURE", "GLOBAL", "_NAME")):
        return []
    return [word for word in opname.split("_") if word in ("LOAD", "STORE")][:count]


@cache
def _instructions(code: CodeType) -> tuple[dict[int, dis.Instruction], dict[int, int]]:
    steps = {step.offset: step for step in dis.get_instructions(code)}
    return steps, dict(zip(steps, list(steps)[1:], strict=False))
