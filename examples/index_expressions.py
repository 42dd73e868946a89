"""Ops written as index expressions, in TVM's `te` and `topi`. tensor_ops.py has most of them in NumPy."""

from tvm import te, topi

import tvmop
from tvmop import ops


@tvmop.defop(signature="(m,d),(n,d)->(m,n)")
def sqdist(a, b):
    """Squared distances between the rows of a and those of b."""
    d = te.reduce_axis((0, a.shape[1]))
    return te.compute((a.shape[0], b.shape[0]), lambda i, j: te.sum((a[i, d] - b[j, d]) ** 2, axis=d))


@tvmop.defop(signature="(n),(n),(n)->(n)")
def layer_norm(x, scale, shift):
    """x with mean 0 and variance 1, then scaled and shifted."""
    (n,) = x.shape
    k = te.reduce_axis((0, n))
    mean = te.compute((), lambda: te.sum(x[k], axis=k) / n)
    variance = te.compute((), lambda: te.sum((x[k] - mean) ** 2, axis=k) / n)
    return (x - mean) * ops.rsqrt(variance + 1e-5) * scale + shift


@tvmop.defop(signature="(c,h,w),(o,c,r,s)->(o,p,q)")
def conv2d(image, filters):
    """A convolution with stride 2, over an image padded by 1."""
    (channels, height, width), (count, _, rows, columns) = image.shape, filters.shape
    padded = te.compute(
        (channels, height + 2, width + 2),
        lambda c, y, x: te.if_then_else(te.all(y >= 1, y <= height, x >= 1, x <= width), image[c, y - 1, x - 1], 0.0),
    )
    c, r, s = (te.reduce_axis((0, size)) for size in (channels, rows, columns))
    return te.compute(
        (count, (height + 2 - rows) // 2 + 1, (width + 2 - columns) // 2 + 1),
        lambda o, y, x: te.sum(padded[c, 2 * y + r, 2 * x + s] * filters[o, c, r, s], axis=[c, r, s]),
    )


@tvmop.defop(signature="(n,c,h,w)->(n,c,p,q)")
def max_pool(images):
    """The largest of each 3 x 3 window, with stride 2 and padding 1."""
    return topi.nn.pool2d(images, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max")


@tvmop.defop(signature="(z),(z),(r),(n)", dtype=[(real, "int32", "int32", real) for real in ("float32", "float64")])
def csr_matvec(data, columns, offsets, x):
    """A sparse matrix, as SciPy's `data`, `indices` and `indptr`, times a vector."""

    def row(i):
        k = te.reduce_axis((offsets[i], offsets[i + 1]))
        return te.sum(data[k] * x[columns[k]], axis=k)

    return te.compute((offsets.shape[0] - 1,), row)
