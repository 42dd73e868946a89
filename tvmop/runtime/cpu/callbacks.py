"""Python functions that a script calls, on another library's threads."""

import atexit
import ctypes
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvmop.runtime import layout
from tvmop.runtime.cpu import native
from tvmop.runtime.layout import Layout

_Callback = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_size_t))
_callbacks: dict[Any, Any] = {}  # a script may be run at any time


def address(function: Callable[[Sequence[np.ndarray]], None], layouts: tuple[Layout, ...]) -> int:
    """Of a C function that takes a list of addresses: a word that it zeroes if all goes well, and then the arrays."""

    def callback(addresses: Any) -> None:
        with native.ieee_mode():
            function([_array_at(addresses[i], own) for i, own in enumerate(layouts, 1)])
        ctypes.c_int64.from_address(addresses[0]).value = 0

    kept = _callbacks.setdefault((function, layouts), _Callback(callback))
    return ctypes.cast(kept, ctypes.c_void_p).value or 0


def _array_at(start: int, own: Layout) -> np.ndarray:
    memory = (ctypes.c_char * len(layout.byte_range(start, own))).from_address(start)
    return np.ndarray(own.shape, own.dtype, memory, strides=own.strides)  # type: ignore[arg-type]


class _Gate:
    """Keeps scripts out of Python once that shuts down. It would end their threads, and XLA would wait for ever.

    Exit handlers may still need results. So it closes when `atexit` lets go of it, which is after the last of them.
    """

    def __init__(self) -> None:
        self._is_exiting = False
        self._closed = ctypes.c_int64.from_address(native.address("python_is_closed"))
        self._inside = inside = ctypes.c_int64.from_address(native.address("scripts_in_python"))
        os.register_at_fork(after_in_child=lambda: setattr(inside, "value", 0))

    def note_exit(self) -> None:
        self._is_exiting = True

    def __del__(self) -> None:
        self._closed.value = self._is_exiting
        while self._is_exiting:
            time.sleep(0.001)  # first, so that every thread has seen it close
            if not self._inside.value:
                break


def close_at_exit() -> None:
    """For whoever hands scripts to other threads."""
    atexit.register(_Gate().note_exit)
