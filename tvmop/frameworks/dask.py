"""Dask's arrays. Calls stay lazy, and an op travels to each worker once, with its compiled kernels."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from tvmop import dtypes
from tvmop.frameworks.application import Application, is_float, wanted_floats
from tvmop.runtime import modes
from tvmop.runtime.layout import Layout, dense_strides
from tvmop.runtime.op import Op
from tvmop.runtime.positions import Positions
from tvmop.runtime.spaces import Space
from tvmop.runtime.tensor.arrangements import singly
from tvmop.runtime.tensor.call import bind

_OF_THEIR_OWN_PARTS = ("sum", "prod", "max", "min", "logsumexp")


def space_of(operands: Sequence[Any]) -> Space:
    return _DaskSpace()


class _DaskSpace(Space):
    def adopt(self, operand: Any) -> Any:
        raise TypeError("with Dask arrays there is no out=, and no jvp")

    adopt_output = adopt

    def track(self, op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        if not all(isinstance(x, da.Array) for x in operands if dask.is_dask_collection(x)):
            return None  # a dataframe, which keeps its index through the ufunc
        if any(np.isnan(x.size) for x in operands if isinstance(x, da.Array)):
            raise ValueError(f"{op.interface.name}: the chunk sizes are unknown; call compute_chunk_sizes() first")
        found = op.infer(*operands, **attrs)
        specs = found if isinstance(found, tuple) else (found,)
        if op.interface.arrangement in ("reduction", "extreme") and op.interface.name in (*_OF_THEIR_OWN_PARTS, "mean"):
            return _reduced(op, operands[0], attrs, found)
        arrays = [
            _positions(x, operands) if isinstance(x, Positions) else da.asarray(x) if np.ndim(x) else x
            for x in operands
        ]
        results = [spec and _blockwise(op, k, spec, arrays, attrs) for k, spec in enumerate(specs)]
        return modes.pack(op.interface, results)

    def track_backward(
        self, op: Op, grads: Sequence[Any], operands: Sequence[Any], attrs: dict[str, Any], wrt: Any
    ) -> Any:
        if op.interface.forms:
            raise TypeError(f"{op.interface.name}: with Dask arrays, only elementwise ops have a vjp; use map_blocks")
        operands = [np.asarray(x) if type(x) is float or isinstance(x, list) else x for x in operands]
        moving = wanted_floats(op, wrt, operands)
        application, arrays = Application.of(
            op, "vjp", [*(0.0 if g is None else g for g in grads), *operands], attrs, da.Array, moving
        )
        found = application.through_gradient_op(arrays)
        return {i: dx.astype(operands[i].dtype) for i, dx in zip(moving, found, strict=True)}


def _reduced(op: Op, x: Any, attrs: dict[str, Any], spec: Any) -> Any:
    """Chunk by chunk, and then over those results, so that no axis need fit in memory."""
    wide = dtypes.compute_type(dtypes.name_of(spec.dtype))
    x = x.astype(wide) if is_float(spec) else x
    part = op._library.sum if op.interface.name == "mean" else op  # type: ignore[attr-defined]
    total = da.reduction(
        x,
        partial(_part, part),
        partial(_part, part),
        attrs["axis"],
        attrs["keepdims"],
        dtype=wide,
        meta=np.empty(0, wide),
    )
    return (total if part is op else total / (x.size // max(1, total.size))).astype(spec.dtype)


def _part(op: Op, x: Any, axis: Any, keepdims: bool) -> Any:
    return op(x, axis=axis, keepdims=keepdims)


def _positions(own: Positions, operands: Sequence[Any]) -> Any:
    """Each element's index in the whole array, so that its draw is the same however that is chunked."""
    known = {
        -1 - axis: chunks
        for x in operands
        if isinstance(x, da.Array)
        for axis, chunks in enumerate(x.chunks[::-1])
        if sum(chunks) > 1
    }
    chunks = da.core.normalize_chunks(
        tuple(known.get(axis - own.ndim, "auto") for axis in range(own.ndim)), own.shape, dtype="uint64"
    )
    steps = zip(own.shape, chunks, dense_strides(own.shape, 1), strict=True)
    lines = (da.arange(n, chunks=(c,), dtype="uint64") * np.uint64(step) for n, c, step in steps)
    columns = (line.reshape(-1, *[1] * (own.ndim - 1 - axis)) for axis, line in enumerate(lines))
    return sum(columns, da.zeros((), dtype="uint64"))


def _blockwise(op: Op, k: int, spec: Any, arrays: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """Result k. Leading axes keep their chunks, and the axes of a signature are joined into one."""
    shapes = [None if x is None else np.shape(x) for x in arrays]
    leading = [list(singly(len(shape or ()))) for shape in shapes]
    own = list(singly(len(spec.shape)))
    if op.interface.forms:
        binding = bind(
            op, tuple(attrs.values()), [s if s is None else Layout(s, dense_strides(s, 1), spec.dtype) for s in shapes]
        )
        leading = [
            list(x.groups[: len(batch)]) if x else []
            for x, batch in zip(binding.arguments, binding.batches, strict=True)
        ]
        own = list(binding.result_groups(len(spec.shape), k)[: len(binding.batch)])

    def labels(owner: int, rank: int, groups: Sequence[tuple[int, ...]]) -> tuple[Any, ...]:
        shared = {group[0]: offset for offset, group in enumerate(groups, -len(groups))}
        return tuple(shared.get(axis, (owner + 1) * 100 + axis) for axis in range(rank))

    result, pairs = labels(len(arrays), len(spec.shape), own), []
    for i, x in enumerate(arrays):
        pairs += [x, labels(i, x.ndim, leading[i]) if isinstance(x, da.Array) else None]
    new = {label: size for label, size in zip(result, spec.shape, strict=True) if label >= 0}
    shipped = dask.delayed(op.portable, traverse=False)
    return da.blockwise(
        partial(_apply, k, attrs), result, shipped, None, *pairs, new_axes=new, concatenate=True,
        meta=np.empty((0,) * len(result), spec.dtype), token=op.interface.name,
    )  # fmt: skip


def _apply(k: int, attrs: dict[str, Any], op: Op, *blocks: Any) -> Any:
    found = op(*blocks, **attrs)
    return found[k] if isinstance(found, tuple) else found
