"""Products, diagonals and gathers."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tvmop.errors import DefinitionError
from tvmop.registry.declare import ALL, Tensor, tensor_op
from tvmop.registry.reductions import reducer, total
from tvmop.registry.sizes import broadcast, element_of, greatest, is_same, least

_PRODUCTS = [
    "(m*,k),[](k,1?)->(m*,1?)",  # with one vector or matrix on the right, a whole stack on the left is just more rows
    "(m*,k),[](k,n)->(m*,n)",
    "(m?,k),(k,1?)->(m?,1?)",
    "(m?,k),(k,n)->(m?,n)",
]


@tensor_op(_PRODUCTS, ALL)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, with NumPy's rules for vectors and stacks."""
    from tvm import te

    if not is_same(a.shape[-1], b.shape[-2:][0]):
        raise DefinitionError(f"the shapes {a.shape} and {b.shape} do not fit (...,m,k),(...,k,n) for every size")
    leading, rows, columns = broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2:-1], b.shape[1:][-1:]
    k, add = te.reduce_axis((0, a.shape[-1])), reducer("max" if a.dtype == "bool" else "sum", a.dtype)

    def element(*at: Any) -> Any:
        outer, i, j = at[: len(leading)], at[len(leading) :][: len(rows)], at[len(leading) + len(rows) :]
        return add(element_of(a, outer, *i, k) * element_of(b, outer, k, *j), axis=k)

    return te.compute((*leading, *rows, *columns), element, "matmul")


@tensor_op("(m,n)->(d)", ALL, attrs={"offset": int})
def diagonal(x: Tensor, offset: Any = 0) -> Tensor:
    """The elements x[..., i, i + offset]."""
    from tvm import te

    row, column = greatest(0 - offset, 0), greatest(offset, 0)
    length = greatest(least(x.shape[0] - row, x.shape[1] - column), 0)
    return te.compute([length], lambda i: x[i + row, i + column], "diagonal")


@tensor_op("(n)->(m,m)", ALL, attrs={"offset": int})
def diag_embed(x: Tensor, offset: Any = 0) -> Tensor:
    """Square matrices of zeros, with the last axis of x at [..., i, i + offset]."""
    from tvm import te

    side, row, zero = x.shape[0] + greatest(offset, 0 - offset), greatest(0 - offset, 0), x.dtype.type(0)
    return te.compute([side, side], lambda i, j: np.where(j - i == offset, x[i - row], zero), "diag_embed")


@diag_embed.backward(check=False)
def _diag_embed_gradient(grad: Tensor, x: Tensor, *, offset: Any) -> Tensor:
    from tvm import te

    return te.compute(x.shape, lambda i: grad[i + greatest(0 - offset, 0), i + greatest(offset, 0)])


@tensor_op(["[](n)->(m,m)", "[](m,n)->(d)"], ALL, attrs={"k": int})
def diag(x: Tensor, k: Any = 0) -> Tensor:
    """The k-th diagonal of a matrix, or the matrix that has a vector there."""
    return diag_embed(x, k) if x.ndim == 1 else diagonal(x, k)


@tensor_op("(m,n)->()", ALL, attrs={"offset": int})
def trace(x: Tensor, offset: Any = 0) -> Tensor:
    """The sum of a diagonal of the last two axes."""
    return total(diagonal(x, offset))


def flattened(x: Tensor) -> Tensor:
    from tvm import te

    steps = [(math.prod(x.shape[d + 1 :]), size) for d, size in enumerate(x.shape)]
    return te.compute([math.prod(x.shape)], lambda i: x[tuple(i // step % size for step, size in steps)], x.name)


@tensor_op(["(@n),(k*)->(k*)", "(@n,d*),(k*)->(k*,d*)"], [(dtype, "int64") for dtype in ALL])
def take(x: Tensor, indices: Tensor, axis: Any = None) -> Tensor:
    """The elements at `indices` along an axis, or of the flattened array. Negative indices count from the end."""
    from tvm import te

    x = flattened(x) if axis is None else x
    axis = normalize_axis_index(axis or 0, x.ndim)
    size, end = x.shape[axis], axis + indices.ndim

    def element(*at: Any) -> Any:
        position = indices[at[axis:end]]
        return x[(*at[:axis], np.where((position < 0) & (position >= -size), position + size, position), *at[end:])]

    return te.compute((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), element, "take")
