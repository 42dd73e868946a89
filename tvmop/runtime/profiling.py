"""Where the time and the memory of a call go: `tvmop.profile`."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tvmop.format.abi import Observation
from tvmop.runtime.cpu import native
from tvmop.runtime.op import Op

_Observer = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64)
_PATIENCE = 0.2  # seconds
_PLACES = {Observation.WHOLE: "whole", Observation.TILE: "tile", Observation.PARTS: "partial sums"}


class Intermediate(NamedTuple):
    name: str
    nbytes: int
    kept: str  # "whole", "tile" if each thread has one tile of it at a time, or "partial sums"


class Kernel(NamedTuple):
    name: str  # of the tensors that it writes
    seconds: float
    group: int  # the kernels of a group take turns on each tile
    intermediates: tuple[Intermediate, ...]


class Pass(NamedTuple):
    seconds: float  # of the whole call, with Python's part and the allocation of its results
    kernels: tuple[Kernel, ...]


class Profile(NamedTuple):
    """What `tvmop.profile` returns. Printing it gives a table. `backward` is None if the op has no gradient."""

    call: str
    forward: Pass
    backward: Pass | None

    def __repr__(self) -> str:
        passes = {"forward": self.forward, "forward and backward": self.backward}
        return "\n".join([self.call, *(line for title, own in passes.items() if own for line in _lines(title, own))])


def profile(op: Op, /, *args: Any, **kwargs: Any) -> Profile:
    """Each kernel's time and each intermediate's size, for `op(*args, **kwargs)` and for its `value_and_vjp`.

    The arguments are arrays on the CPU. Times are those of the quickest call in 0.2 seconds, after any compiling.
    """
    if not isinstance(op, Op):
        raise TypeError(f"profile takes an op and then its arguments, as in profile(op, x, y), not {op!r}")
    args = tuple(np.asarray(x.detach()) if hasattr(x, "detach") else x for x in args)
    args = tuple(np.asarray(x) if hasattr(x, "__array__") else x for x in args)
    name, value = op.interface.name, op(*args, **kwargs)
    grad = tuple(map(np.ones_like, value)) if op.interface.returns_tuple else np.ones_like(value)
    forward, backward = _measured(name, partial(op, *args, **kwargs)), None
    with suppress(NotImplementedError):
        if any(gradient is not None for gradient in op.value_and_vjp(grad, *args, **kwargs)[1]):
            backward = _measured(name, partial(op.value_and_vjp, grad, *args, **kwargs))
    listed = [f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else repr(x) for x in args]
    return Profile(f"{name}({', '.join([*listed, *(f'{k}={v!r}' for k, v in kwargs.items())])})", forward, backward)


def _measured(name: str, call: Callable[[], object]) -> Pass:
    """A formula has one kernel, which its entry does not time."""
    runs, totals, deadline = list[list[Kernel]](), list[float](), time.perf_counter() + _PATIENCE
    while not runs or time.perf_counter() < deadline:
        runs.append(_kernels(_observations(call)))
        start = time.perf_counter()
        call()
        totals.append(time.perf_counter() - start)
    quickest = min(runs, key=lambda kernels: sum(kernel.seconds for kernel in kernels))
    return Pass(min(totals), tuple(quickest or [Kernel(name, min(totals), 1, ())]))


def _observations(call: Callable[[], object]) -> list[tuple[int, bytes | None, int]]:
    found: list[tuple[int, bytes | None, int]] = []
    observer = _Observer(lambda *observation: found.append(observation) or 0)  # type: ignore[func-returns-value]
    observe = native.library().tvmop_process_observe
    observe(observer)
    try:
        call()
    finally:
        observe(None)
    return found


def _kernels(observations: list[tuple[int, bytes | None, int]]) -> list[Kernel]:
    """A group's time is shared out among its kernels, as the threads' time was."""
    done, group, names, kept = list[Kernel](), list[Kernel](), dict[str, None](), list[Intermediate]()
    for kind, text, amount in observations:
        if text is not None:
            names[text.decode()] = None
            kept += [Intermediate(text.decode(), amount, _PLACES[Observation(kind)])] if kind in _PLACES else []
        elif kind != Observation.GROUP:
            name = ", ".join(names) + " (native routine)" * (kind == Observation.LIBRARY)
            group.append(Kernel(name, max(1, amount), done[-1].group + 1 if done else 1, tuple(kept)))
            names, kept = {}, []
        else:
            scale = amount * 1e-9 / sum(kernel.seconds for kernel in group)
            done, group = [*done, *(kernel._replace(seconds=kernel.seconds * scale) for kernel in group)], []
    return done


def _lines(title: str, own: Pass) -> Iterator[str]:
    yield f"\n{title}: {own.seconds * 1e3:.3f} ms\n{'group':>7} {'ms':>9}  kernel, and what it stores on the way"
    for kernel in own.kernels:
        stored = "; ".join(f"{x.name}: {x.nbytes / 1024:,.1f} KiB {x.kept}" for x in kernel.intermediates)
        yield f"{kernel.group:7} {kernel.seconds * 1e3:9.3f}  {kernel.name}" + (stored and f"  [{stored}]")
