"""The arguments on which `tvmop bench` and `tvmop profile` call an op."""

import re
from collections.abc import Sequence
from math import prod

import numpy as np

from tvmop.format import dtypes, shapes
from tvmop.runtime.op import Op

Shape = tuple[int, ...]
_ANY_SIZE = 32


def shape(text: str) -> Shape:
    """As the command line has it: 1500x768 or 1500,768, and () for a scalar."""
    return tuple(int(size) for size in re.split(r"[x,]", text.strip("()[] ,")) if size.strip())


def arguments(op: Op, given: Sequence[Shape] | None, size: int, dtype: str) -> list[np.ndarray]:
    """Floats lie between 0 and 1, and integers can index any axis. Without shapes there are about `size` elements."""
    interface, random = op.interface, np.random.default_rng(0)
    signature = max(interface.variants, key=lambda own: own.inputs.count(dtype)).inputs
    if given is None:
        cores = [()] * len(signature) if interface.is_elementwise else shapes.parse(interface.forms[0][1])[0]
        own = [[_ANY_SIZE if isinstance(n, str) else n for n in core] for core in cores if core is not None]
        given = [(max(1, size // max(map(prod, own))), *core) for core in own]
    elif len(given) > len(op.parameters.arguments):
        raise ValueError(f"{interface.name} takes {len(op.parameters.arguments)} arguments, not {len(given)} shapes")
    bound = min([8, *(n for own in given for n in own if n > 1)])
    draws = zip((random.uniform(0.05, 0.95, own) for own in given), signature, strict=False)
    return [np.asarray(x if d in dtypes.FLOATS else bound * x).astype(dtypes.to_numpy(d)) for x, d in draws]
