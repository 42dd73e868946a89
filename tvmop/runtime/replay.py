"""A call on NumPy arrays, remembered, so that the next one with the same layouts skips every check and decision."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy import ndarray

from tvmop.runtime.cpu import launch, memory

_CAPACITY = 256
_PLAIN_KEYWORDS = (int, bool, str, tuple, type(None))  # not a set, which the Dynamo of PyTorch 2.6 cannot read
FAILED = object()  # what a replay returns if the call must be made in full, to find its error
Replay = Callable[[Sequence[Any]], Any]


def key_of(tag: Any, operands: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...] | None:
    """What decides everything about a call, or None if it has operands of other kinds."""
    key = [tag]
    for name in keywords:
        value = keywords[name]
        if type(value) not in _PLAIN_KEYWORDS or (type(value) is tuple and not all(type(v) is int for v in value)):
            return None
        key += name, value, type(value)
    for x in operands:
        if type(x) is ndarray:
            key += x.shape, x.strides, x.dtype
        elif type(x) is int or type(x) is float:
            key.append(x if type(x) is int else float)  # an integer's value can change the dtypes
        else:
            return None
    return tuple(key)


def remember(
    replays: dict[Any, Replay], key: Any, operands: Sequence[Any], launched: tuple[Any, ...], result: Any
) -> None:
    """`launched` are the arguments of the launch that gave `result`: an array, None, or nested tuples of those."""
    _, _, inputs, outputs, _ = launched
    fresh = [array for array in outputs if array is not None]
    if len(inputs) != len(operands) or not all(array.flags.c_contiguous for array in fresh):
        return
    execute, makers = launch.prepare(*launched), [memory.maker(np.empty, array.shape, array.dtype) for array in fresh]
    scalars = {i: inputs[i] for i, x in enumerate(operands) if type(x) is not ndarray}
    rebuild = builder(result, [id(array) for array in fresh])

    def replay(arrays: Sequence[Any]) -> Any:
        if scalars:
            arrays = [
                np.array(x, scalars[i].dtype) if type(x) is float else scalars.get(i, x) for i, x in enumerate(arrays)
            ]
        results = [make() for make in makers]
        execute(*arrays, *results)
        return rebuild(results)

    keep(replays, key, replay)


def keep(cache: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(cache) >= _CAPACITY:
        cache.clear()
    cache[key] = value
    return value


def builder(model: Any, ids: list[int]) -> Callable[[list[ndarray]], Any]:
    """A function that arranges new arrays as those with `ids` are arranged in `model`."""
    if model is None:
        return lambda _: None
    if type(model) is not tuple:
        index = ids.index(id(model))
        return itemgetter(index) if model.ndim else lambda arrays: arrays[index][()]
    if list(map(id, model)) == ids and all(array.ndim for array in model):
        return tuple
    parts = [builder(part, ids) for part in model]
    return lambda arrays: tuple([part(arrays) for part in parts])
