"""Arrays from outside a definition, which are stored in its kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.indices import greatest, index, least
from tvmop.ir.scalars.value import Value, lift

MAX_BYTES = 16 << 20


def dtype_of(values: np.ndarray) -> str:
    try:
        return dtypes.name_of(values.dtype)
    except TypeError:
        raise DefinitionError(f"a definition computes with real numbers, not an array of {values.dtype}") from None


def element(values: np.ndarray, positions: Sequence[Any]) -> Value:
    """Outside the array it is some value. Axes along which nothing changes, and even steps, need no table."""
    name = dtype_of(values)
    if not values.size:
        return lift(0).astype(name).copy()
    varying = [d for d in range(values.ndim) if _varies(values, d)]
    kept = values[tuple(slice(None) if d in varying else 0 for d in range(values.ndim))]
    if kept.nbytes > MAX_BYTES:
        raise DefinitionError(
            f"a constant array of shape {values.shape} is over the limit of {MAX_BYTES >> 20} MiB: make it an argument"
        )
    table, flat = np.ravel(kept).astype(dtypes.compute_type(name)), index(0)
    for d in varying:
        flat = flat * values.shape[d] + index(positions[d])
    if not varying:
        return Value(graph.constant(table[0], table.dtype.name), half=name)
    if name == "int64" and np.ptp(steps := np.diff(table)) == 0 and np.abs(table).max() < 2**31:
        return Value((flat * int(steps[0]) + int(table[0])).node)
    stored, place = "uint8" if name == "bool" else table.dtype.name, least(greatest(flat, 0), table.size - 1)
    found = graph.make("lookup", stored, place.node, attr=table.tobytes())
    return Value(graph.cast(found, table.dtype.name), half=name)


def _varies(values: np.ndarray, axis: int) -> bool:
    """By their bits, so that NaNs are equal and the two zeros are not."""
    bits = values.view(f"u{values.itemsize}")
    return bool(values.strides[axis]) and not (bits == bits.take([0], axis)).all()
