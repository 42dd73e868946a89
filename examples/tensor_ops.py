"""Ops over whole arrays, in plain NumPy and SciPy: tvmop build examples/tensor_ops.py -o out/tensor_ops"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import gammaln, logsumexp, softmax

import tvmop

WITH_INDICES = [("float32", "int64"), ("float64", "int64")]


@tvmop.defop(signature="(m,d),(n,d)")
def sqdist(a, b):
    """Squared distances between the rows of a and those of b."""
    return ((a[:, None] - b) ** 2).sum(-1)


@tvmop.defop(signature="(n),(n),(n)")
def layer_norm(x, scale, shift):
    """x with mean 0 and variance 1, then scaled and shifted."""
    return (x - x.mean()) * (x.var() + 1e-5) ** -0.5 * scale + shift


@tvmop.defop(signature="(c,h,w),(o,c,r,s)")
def conv2d(image, filters):
    """A convolution with stride 2, over an image padded by 1."""
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)))
    windows = sliding_window_view(padded, filters.shape[2:], axis=(1, 2))[:, ::2, ::2]
    return np.einsum("cyxrs,ocrs->oyx", windows, filters)


@tvmop.defop(signature="(n,c,h,w)")
def max_pool(images):
    """The largest of each 3 x 3 window, with stride 2 and padding 1."""
    padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=-np.inf)
    return sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, ::2, ::2].max((-2, -1))


@tvmop.defop(signature="(v,d),()", dtype=WITH_INDICES)
def embedding(table, word):
    """A row of the table. Its gradient is a scatter-add."""
    return table[word]


@tvmop.defop(signature="(c),()", dtype=WITH_INDICES)
def cross_entropy(logits, label):
    """The negative log-probability of a label."""
    return logsumexp(logits) - logits[label]


@tvmop.defop(signature="(n,c),(c),(n,c)")
def count_loss(counts, r, logits):
    """Minus the summed log-probability of negative-binomial counts, with a softmax for their probabilities."""
    p = softmax(logits, axis=-1)
    return -np.sum(gammaln(counts + r) - gammaln(r) - gammaln(counts + 1) + r * np.log(p) + counts * np.log1p(-p))
