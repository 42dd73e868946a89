"""Times a library's ops beside their own formulas in NumPy and PyTorch: `tvmop bench`."""

import ctypes
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from tvmop.runtime.cpu import native
from tvmop.runtime.op import Op

_ROUNDS = 3
_PAUSE = 0.06  # lets the previous library's threads stop spinning
_SLICE = 0.03


class Usage(NamedTuple):
    result: Any
    peak: int  # bytes
    temporary: int  # of those, the ones that were free again at the end


def memory_usage(call: Callable[[], Any]) -> Usage:
    """Of Python's allocations and the entries' scratch memory, as if both peaked at once."""
    scratch = (ctypes.c_int64 * 2).from_address(native.address("scratch"))
    before = scratch[1] = scratch[0]
    tracemalloc.start()
    try:
        result = call()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    peak += scratch[1] - before
    return Usage(result, peak, peak - kept)


def race(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Seconds per call: the median over a slice of time, in the best of several interleaved rounds."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(_ROUNDS):
        for name, call in contenders.items():
            time.sleep(_PAUSE)
            repeats = max(1, int(2e-4 / _timed(call, 2)))
            samples, deadline = list[float](), time.perf_counter() + _SLICE
            while len(samples) < 3 or time.perf_counter() < deadline:
                samples.append(_timed(call, repeats))
            best[name] = min(best[name], median(samples))
    return best


def _timed(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


class Namespace:
    """Finds a peer's function under the name, or any alias, of a built-in op. Its modules are imported on first use."""

    def __init__(self, *modules: str, **renamed: Any) -> None:
        self._modules, self._renamed = modules, renamed

    def __getattr__(self, name: str) -> Any:
        from tvmop import ops

        own = self._renamed.get(name, name)
        if callable(own):
            return vars(self).setdefault(name, own)
        for alias in (own, *getattr(ops, name).interface.aliases):
            for module in map(import_module, self._modules):
                if hasattr(module, alias):
                    return vars(self).setdefault(name, getattr(module, alias))
        raise AttributeError(name)


NUMPY: Any = Namespace(
    "numpy", "scipy.special", "numpy.linalg",
    rsqrt=lambda x: 1 / np.sqrt(x), gelu=lambda x: x * NUMPY.ndtr(x), softplus=lambda x: np.logaddexp(x, 0),
)  # fmt: skip
TORCH: Any = Namespace(
    "torch", "torch.special", "torch.nn.functional", "torch.linalg",
    power="pow", equal="eq", rint="round", max="amax", min="amin",
)  # fmt: skip


def follow(recipe: Sequence[Any], peer: Any, arrays: Sequence[Any]) -> Any:
    """Run the steps of tvmop.codegen.recipe."""
    values: list[Any] = []
    for name, *args in recipe:
        if name == "input":
            values.append(arrays[args[0]])
        elif name == "constant":
            dtype = arrays[0].dtype if type(args[0]) is float else None
            values.append(args[0] if peer is NUMPY else import_module("torch").tensor(args[0], dtype=dtype))
        elif name == "cast":
            dtype = arrays[0].dtype if args[1] == "same" else getattr(import_module(peer._modules[0]), args[1])
            values.append((np.astype if peer is NUMPY else type(arrays[0]).to)(values[args[0]], dtype))
        else:
            values.append(getattr(peer, name)(*(values[number] for number in args)))
    return values[-1]


def lines(calls: Iterable[tuple[Op, Sequence[np.ndarray]]], keywords: Mapping[str, Any]) -> Iterator[str]:
    """A table of times. A peer that is missing, lacks a function or disagrees has a dash."""
    yield "Times are nanoseconds for each element of the largest argument.\n"
    yield "| Op | Arguments | tvmop | NumPy | PyTorch | tvmop, with gradients | PyTorch, with gradients |"
    yield "|---" * 7 + "|"
    for op, arrays in calls:
        found, listed = {}, ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays)
        try:
            with np.errstate(all="ignore"):
                found = race(_contenders(op, arrays, keywords))
        except (ValueError, TypeError, IndexError) as error:  # it needs particular arguments
            listed += f": {error}"
        count = max(1, *(array.size for array in arrays))
        cells = (
            f"{found[name] * 1e9 / count:.3g}" if name in found else "-"
            for name in ("ours", "numpy", "torch", "our gradients", "their gradients")
        )
        yield f"| {op.interface.name} | {listed} | {' | '.join(cells)} |"


def _recipe(op: Op) -> Any:
    """A library's op has its own, so that timing it needs no compiler."""
    algorithm = getattr(op, "algorithm", None)
    return import_module("tvmop.codegen.recipe").of(algorithm) if algorithm else getattr(op, "recipe", None)


def _contenders(op: Op, arrays: Sequence[np.ndarray], keywords: Mapping[str, Any]) -> dict[str, Callable[[], object]]:
    result, steps = op(*arrays, **keywords), _recipe(op)
    calls: dict[str, Callable[[], object]] = {"ours": partial(op, *arrays, **keywords)}
    with suppress(NotImplementedError):
        if any(gradient is not None for gradient in op.vjp(result, *arrays, **keywords)):
            calls["our gradients"] = partial(op.value_and_vjp, result, *arrays, **keywords)

    def enter(name: str, peer: Any, operands: Sequence[Any]) -> None:
        if np.allclose(follow(steps or (), peer, operands), result, rtol=1e-3, atol=1e-4, equal_nan=True):
            calls[name] = partial(follow, steps or (), peer, operands)

    with suppress(Exception):  # each library has its own way to say that it lacks something
        enter("numpy", NUMPY, arrays)
    with suppress(Exception):
        torch = import_module("torch")
        enter("torch", TORCH, list(map(torch.from_numpy, arrays)))
        leaves, grad = [torch.from_numpy(x).requires_grad_() for x in arrays], torch.from_numpy(result)

        def gradients() -> Any:
            return torch.autograd.grad(follow(steps or (), TORCH, leaves), leaves, grad, allow_unused=True)

        if "torch" in calls and gradients():
            calls["their gradients"] = gradients
    return calls
