"""The ways in which a reduction joins its terms."""

from collections.abc import Callable

import numpy as np

from tvmop import dtypes
from tvmop.language.value import Value, lift, where

COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": lambda total, term: total + term,
    "prod": lambda total, term: total * term,
    "max": lambda total, term: where(term != term, term, where(term > total, term, total)),
    "min": lambda total, term: where(term != term, term, where(term < total, term, total)),
    "peak": lambda total, term: where(term > total, term, total),
}


def identity(combiner: str, dtype: str) -> Value:
    if combiner in ("sum", "prod"):
        return lift(int(combiner == "prod"), dtype)
    if dtype in dtypes.INTEGERS:
        return lift(np.iinfo(dtype).max if combiner == "min" else np.iinfo(dtype).min, dtype)
    return lift(combiner == "min" if dtype == "bool" else np.inf if combiner == "min" else -np.inf, dtype)
