"""What each built-in op over whole tensors should compute, and calls to try. The suite requires a line for each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from tvmop import ops


class TensorReference(NamedTuple):
    numpy: Callable
    calls: list  # (a shape or an integer array for each argument, keywords)


def diag_embed(x, offset=0):
    return np.apply_along_axis(np.diag, -1, x, offset)


def svd(x):
    """NumPy's, with the signs that tvmop chose."""
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    signs = np.sign((u * ops.svd(x)[0]).sum(-2))
    return u * signs[..., None, :], s, vh * signs[..., None]


def hsigmoid_loss(x, label, weight, bias=None, *, path_table=None, path_code=None):
    losses = np.zeros(len(x))
    for n, leaf in enumerate(np.ravel(label).tolist()):
        leaf += len(weight) + 1
        path = [((leaf >> j + 1) - 1, leaf >> j & 1) for j in range(leaf.bit_length() - 1)]
        for node, turn in path if path_table is None else zip(path_table[n], path_code[n], strict=True):
            if node < 0:
                break
            z = weight[node] @ x[n] + (0 if bias is None else np.ravel(bias)[node])
            losses[n] += np.logaddexp(0, z) - turn * z
    return losses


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
    [(37, 2, 2), (37, 2, 2)],
]  # fmt: skip
PICKS = np.array([[2, -1, 0], [2, 2, 1]])
MATRICES = (3, 5, 2), (2, 1, 3, 3), (2, 6), (1, 1)
LABELS = np.array([0, 4, 2, 2, 3, 1])
OFFSETS = 0, 2, -1, 9

TENSOR_REFERENCES = {
    **{name: TensorReference(getattr(np, name), REDUCTIONS) for name in ("sum", "mean", "prod", "max", "min")},
    "cumsum": TensorReference(
        np.cumsum, [*(([(3, 70, 21)], {"axis": axis}) for axis in (0, 1, -1, None)), ([(131,)], {}), ([()], {})]
    ),
    "var": TensorReference(np.var, [*REDUCTIONS, ([(4, 9)], {"axis": 1, "ddof": 1})]),
    "logsumexp": TensorReference(special.logsumexp, REDUCTIONS[:-1]),
    "softmax": TensorReference(special.softmax, AXES),
    "log_softmax": TensorReference(special.log_softmax, AXES),
    "matmul": TensorReference(np.matmul, [(shapes, {}) for shapes in PRODUCTS]),
    "take": TensorReference(
        np.take, [([(3, 4, 21), picks], {"axis": axis}) for axis in (None, 0, 1, -1) for picks in (PICKS, np.array(1))]
    ),
    "svdvals": TensorReference(np.linalg.svdvals, [([shape], {}) for shape in (*MATRICES, (2, 14, 17))]),
    "svd": TensorReference(svd, [([shape], {}) for shape in MATRICES]),
    "hsigmoid_loss": TensorReference(
        hsigmoid_loss,
        [
            ([(6, 21), LABELS, (4, 21), (4,)], {}),
            ([(6, 3), LABELS[:, None], (9, 3), (9, 1)], {}),
            ([(6, 70), LABELS, (7, 70)], {}),
        ],
    ),
    "diag": TensorReference(np.diag, [([shape], {"k": k}) for shape in ((5,), (4, 6)) for k in OFFSETS]),
    "diagonal": TensorReference(np.linalg.diagonal, [([(3, 5, 4)], {"offset": k}) for k in OFFSETS]),
    "diag_embed": TensorReference(diag_embed, [([(3, 4)], {"offset": k}) for k in OFFSETS]),
    "trace": TensorReference(np.linalg.trace, [([(3, 5, 4)], {"offset": k}) for k in OFFSETS]),
}
