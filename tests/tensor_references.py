"""What each built-in op over whole tensors should compute, and calls to try. An op with no line here fails the suite."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special


class TensorReference(NamedTuple):
    numpy: Callable
    calls: list  # (a shape or an integer array for each argument, keywords)


def diag_embed(x, offset=0):
    return np.apply_along_axis(np.diag, -1, x, offset)


AXES = [
    *(([(3, 70, 5)], {"axis": axis}) for axis in (0, 1, -1, None, (0, 2), (1, 2))),
    ([(2, 3, 2, 3, 2)], {"axis": (0, 2, 4)}),
    ([(5, 131)], {"axis": 1}),
    ([(131,)], {"axis": 0}),
]
REDUCTIONS = [*AXES, ([(4, 1, 9)], {"axis": (0, -1), "keepdims": True}), ([(4, 9)], {"axis": ()}), ([()], {})]
PRODUCTS = [
    [(5, 7), (7, 83)], [(3, 2, 4), (3, 4, 2)], [(2, 1, 3, 4), (5, 4, 3)], [(2, 3, 4), (4, 5)], [(3, 4), (2, 4, 5)],
    [(9,), (9,)], [(4,), (3, 4, 2)], [(3, 5, 4), (4,)], [(3, 5, 4), (3, 4, 1)], [(2, 150), (150, 3)],
]  # fmt: skip
PICKS = np.array([[2, -1, 0], [2, 2, 1]])
OFFSETS = 0, 2, -1, 9

TENSOR_REFERENCES = {
    **{name: TensorReference(getattr(np, name), REDUCTIONS) for name in ("sum", "mean", "prod", "max", "min")},
    "var": TensorReference(np.var, [*REDUCTIONS, ([(4, 9)], {"axis": 1, "ddof": 1})]),
    "logsumexp": TensorReference(special.logsumexp, REDUCTIONS[:-1]),
    "softmax": TensorReference(special.softmax, AXES),
    "log_softmax": TensorReference(special.log_softmax, AXES),
    "matmul": TensorReference(np.matmul, [(shapes, {}) for shapes in PRODUCTS]),
    "take": TensorReference(
        np.take, [([(3, 4, 21), picks], {"axis": axis}) for axis in (None, 0, 1, -1) for picks in (PICKS, np.array(1))]
    ),
    "diag": TensorReference(np.diag, [([shape], {"k": k}) for shape in ((5,), (4, 6)) for k in OFFSETS]),
    "diagonal": TensorReference(np.linalg.diagonal, [([(3, 5, 4)], {"offset": k}) for k in OFFSETS]),
    "diag_embed": TensorReference(diag_embed, [([(3, 4)], {"offset": k}) for k in OFFSETS]),
    "trace": TensorReference(np.linalg.trace, [([(3, 5, 4)], {"offset": k}) for k in OFFSETS]),
}
