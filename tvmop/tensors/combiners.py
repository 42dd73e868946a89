"""The ways in which a reduction joins its terms."""

from collections.abc import Callable

import numpy as np

from tvmop import dtypes
from tvmop.language.value import Value, lift, where


def _normal_product(total: Value, term: Value) -> Value:
    """A product that has been subnormal stays 0, as one that has overflowed stays infinite."""
    product = total * term
    return where(abs(product) < float(np.finfo(product.dtype).tiny), 0, product)


def _mantissa_product(total: Value, term: Value) -> Value:
    """Of float64s, scaled by a power of two to a size from 1 to 2."""
    exponent, one = (int(np.float64(number).view("int64")) for number in (np.inf, 1))
    return ((total * term).view("int64") & ~exponent | one).view("float64")


COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": lambda total, term: total + term,
    "prod": lambda total, term: total * term,
    "normal_prod": _normal_product,
    "mantissa_prod": _mantissa_product,
    "max": lambda total, term: where(term != term, term, where(term > total, term, total)),
    "min": lambda total, term: where(term != term, term, where(term < total, term, total)),
    "peak": lambda total, term: where(term > total, term, total),
}


def identity(combiner: str, dtype: str) -> Value:
    if combiner in ("sum", "prod", "normal_prod", "mantissa_prod"):
        return lift(int(combiner != "sum"), dtype)
    if dtype in dtypes.INTEGERS:
        return lift(np.iinfo(dtype).max if combiner == "min" else np.iinfo(dtype).min, dtype)
    return lift(combiner == "min" if dtype == "bool" else np.inf if combiner == "min" else -np.inf, dtype)
