"""Steps that BLAS or LAPACK, as NumPy ships them, does better once they are large."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tvmop.runtime.tensor.binding import Binding
from tvmop.runtime.tensor.planner import Action, View
from tvmop.tensor_abi import Program, Step

_LARGE_PRODUCT = 96**3


def should_run(step: Step, program: Program, binding: Binding) -> bool:
    assert step.library is not None
    if binding.batch_shape(step.domain) != binding.batch_shape(program.tensors[step.writes[0]].batch):
        return False
    return prod(map(binding.evaluate, step.extents)) >= _LARGE_PRODUCT


def action(step: Step, views: Mapping[int, View], rank: int) -> Action:
    """`rank` is the number of batch axes."""
    assert step.library is not None
    _, reads, *letters = step.library

    def as_matrix(view: View, own: str, order: str) -> View:
        axes = [rank + own.index(letter) if letter in own else None for letter in order]
        shape, strides = ((*part[:rank], *(1 if a is None else part[a] for a in axes)) for part in view[1:3])
        return view._replace(
            shape=shape, strides=tuple(s if n > 1 else view.dtype.itemsize for n, s in zip(shape, strides, strict=True))
        )

    a, b, out = map(as_matrix, [views[tensor] for tensor in (*reads, *step.writes)], letters, ("mk", "kn", "mn"))

    @np.errstate(all="ignore")
    def multiply(_: Any, arrays: Sequence[np.ndarray]) -> None:
        np.matmul(_opened(a, arrays), _opened(b, arrays), out=_opened(out, arrays))

    return multiply


def _opened(view: View, arrays: Sequence[np.ndarray]) -> np.ndarray:
    array = arrays[view.array]
    if array.size == prod(view.shape) and array.shape[-2:] == view.shape[-2:] and array.strides == view.strides[-2:]:
        return array[(None,) * (len(view.shape) - 2)]  # the same, and much quicker
    return as_strided(array, view.shape, view.strides)
