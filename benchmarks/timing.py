"""Times several contenders fairly."""

import time
from collections.abc import Callable
from statistics import median

_ROUNDS = 3
_PAUSE = 0.06  # lets the previous library's threads stop spinning
_SLICE = 0.03


def race(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Seconds per call: the median over a slice of time, in the best of several interleaved rounds."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(_ROUNDS):
        for name, call in contenders.items():
            time.sleep(_PAUSE)
            repeats = max(1, int(2e-4 / _timed(call, 2)))
            samples, deadline = [], time.perf_counter() + _SLICE
            while len(samples) < 3 or time.perf_counter() < deadline:
                samples.append(_timed(call, repeats))
            best[name] = min(best[name], median(samples))
    return best


def _timed(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats
