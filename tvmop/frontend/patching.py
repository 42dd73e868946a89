"""Replaces attributes of TVM's classes and modules while a definition is traced, and puts the originals back after.

Meanwhile a replacement acts only on a thread that is tracing. Every other thread gets what TVM itself does.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

from tvmop.frontend import dialect
from tvmop.ir.scalars.numbers import Number
from tvmop.ir.scalars.refusals import refusing
from tvmop.ir.scalars.value import Value

Condition = Callable[..., bool]  # of the calling frame, and the arguments
_ABSENT = object()
# Python and NumPy look these up, and have a way of their own for an object that lacks them.
_OPTIONAL_HOOKS = ("__array", "__iter__", "__tvmop_")


def always(*_: Any) -> bool:
    return True


def from_user(frame: FrameType, *_: Any) -> bool:
    module = frame.f_globals.get("__name__") or ""
    return not module.startswith(("tvm.", "tvm_ffi."))


def is_tracing() -> bool:
    return dialect.current.get() is not None


class Patches:
    """A list of replacements. Adding to it changes nothing: they are in place only inside `installed`."""

    def __init__(self) -> None:
        self._replacements: dict[tuple[Any, str], Any] = {}
        self._originals: dict[tuple[Any, str], Any] = {}
        self._traces, self._lock = 0, threading.Lock()

    def add(self, owner: Any, name: str, attribute: Any) -> None:
        """An attribute that `owner` lacks, and that only tracing threads find."""
        self._replacements[owner, name] = _WhileTracing(name, attribute)

    def put(self, owner: Any, name: str, attribute: Any) -> None:
        """An attribute that sees to other threads itself."""
        self._replacements[owner, name] = attribute

    def current(self, owner: Any, name: str) -> Any:
        """What an earlier `put` has there, or else TVM's own."""
        earlier = self._replacements.get((owner, name))
        return earlier if callable(earlier) else getattr(owner, name, None)

    def function(self, owner: Any, name: str, replacement: Callable[..., Any], applies: Condition = always) -> None:
        """A method, or a function of a module. What the replacement gives to TVM's own code becomes an expression."""
        original = self.current(owner, name) or partial(_unsupported, name)

        def dispatch(*args: Any, **kwargs: Any) -> Any:
            if not is_tracing() or not applies(caller := sys._getframe(1), *args):
                return original(*args, **kwargs)
            found = replacement(*args, **kwargs)
            is_size = type(found) is Number and found.node.dtype == "int64"  # it may go on to be a shape
            is_for_tvm = is_size or (isinstance(found, Value) and not from_user(caller))
            return dialect.translator().write(found) if is_for_tvm else found

        is_operator = name.startswith("__") and not name.startswith(_OPTIONAL_HOOKS)
        (self.put if is_operator or hasattr(owner, name) else self.add)(owner, name, dispatch)

    def attribute(self, owner: type, name: str, replacement: Callable[[Any], Any]) -> None:
        """A property, as the definition's own code reads it."""
        original = getattr(owner, name)

        def get(foreign: Any) -> Any:
            return replacement(foreign) if is_tracing() and from_user(sys._getframe(1)) else original.__get__(foreign)

        self.put(owner, name, property(get, refusing(f"an array's `{name}` cannot be assigned: use reshape or astype")))

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Traces may nest. The originals come back when the last one ends."""
        try:
            with self._lock:
                self._traces += 1
                if self._traces == 1:
                    self._install()
            yield
        finally:
            with self._lock:
                self._traces -= 1
                if not self._traces:
                    self._restore()

    def _install(self) -> None:
        for (owner, name), replacement in self._replacements.items():
            self._originals.setdefault((owner, name), vars(owner).get(name, _ABSENT))
            setattr(owner, name, replacement)

    def _restore(self) -> None:
        for (owner, name), original in self._originals.items():
            if original is not _ABSENT:
                setattr(owner, name, original)
            elif name in vars(owner):
                delattr(owner, name)
        self._originals.clear()


class _WhileTracing:
    """A method that is missing for a thread that is not tracing."""

    def __init__(self, name: str, method: Any) -> None:
        self._name, self._method = name, method

    def __get__(self, instance: Any, owner: type) -> Any:
        if not is_tracing():
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        return self._method.__get__(instance, owner)


def _unsupported(name: str, foreign: Any, *others: Any, **_: Any) -> Any:
    """What Python does with an object that lacks the operator."""
    if others and name != "__setitem__":
        return NotImplemented
    raise TypeError(f"{type(foreign).__name__} has no {name}")
