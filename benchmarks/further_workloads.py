"""More ops of the kinds that users write, from other fields. They show how far the default schedules generalise."""

import numpy as np
from tvm import te, topi

from benchmarks.workloads import workload
from tvmop import ops


@workload("(h,w)->()")
def total_variation(image):
    def size(i, j):
        return np.sqrt((image[i + 1, j] - image[i, j]) ** 2 + (image[i, j + 1] - image[i, j]) ** 2 + 1e-3)

    return ops.sum(te.compute((image.shape[0] - 1, image.shape[1] - 1), size))


@workload("(c),(c)->()")
def focal_loss(logits, targets):
    chance = ops.sigmoid(logits)
    miss = targets * (1 - chance) + (1 - targets) * chance
    return ops.sum(miss**2 * (ops.softplus(logits) - targets * logits))


@workload("(d),(d)->()")
def cosine_distance(a, b):
    return 1 - ops.sum(a * b) / np.sqrt(ops.sum(a * a) * ops.sum(b * b))


@workload("(d),(d,r),(r,d)->(d)")
def adapter(x, down, up):
    return x + np.tanh(x @ down) @ up


@workload("(c,t),(o,c,r)->(o,p)")
def dilated_conv(x, filters):
    (outputs, channels, taps), length = filters.shape, x.shape[1]
    c, r = te.reduce_axis((0, channels)), te.reduce_axis((0, taps))
    shape = outputs, length - 2 * (taps - 1)
    return np.maximum(te.compute(shape, lambda o, t: te.sum(x[c, t + 2 * r] * filters[o, c, r], axis=[c, r])), 0)


@workload("(m,d),(n,d)->()")
def chamfer(a, b):
    c = te.reduce_axis((0, a.shape[1]))
    squares = te.compute((a.shape[0], b.shape[0]), lambda i, j: te.sum((a[i, c] - b[j, c]) ** 2, axis=c))
    return ops.mean(ops.min(squares, axis=1)) + ops.mean(ops.min(squares, axis=0))


@workload("(n,3),(n)->()")
def screened_coulomb(x, charge):
    def energy(i, j):
        distance = np.sqrt(sum((x[i, c] - x[j, c]) ** 2 for c in range(3)) + 0.01)
        return np.where(j < i, charge[i] * charge[j] * np.exp(-distance) / distance, 0)

    return ops.sum(te.compute((x.shape[0], x.shape[0]), energy))


def _cross(a, b):
    return te.compute((3,), lambda i: a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3])


@workload("(4),(3)->(3)")
def quaternion_rotate(q, v):
    q = q / np.sqrt(ops.sum(q * q))
    axis = te.compute((3,), lambda i: q[i + 1])
    twice = 2 * _cross(axis, v)
    return v + q[0] * twice + _cross(axis, twice)


@workload("(4),(4)->()")
def box_overlap(a, b):
    def side(c, low, high):
        return np.maximum(low(a[c] + a[c + 2] ** 2, b[c] + b[c + 2] ** 2) - high(a[c], b[c]), 0)

    both = side(0, np.minimum, np.maximum) * side(1, np.minimum, np.maximum)
    hull = side(0, np.maximum, np.minimum) * side(1, np.maximum, np.minimum)
    either = (a[2] * a[3]) ** 2 + (b[2] * b[3]) ** 2 - both + 0.1
    return both / either - (hull - either) / (hull + 0.1)


@workload("(d),(k,d)->(d)")
def soft_quantise(x, centres):
    return topi.transpose(centres) @ ops.softmax(-ops.sum((x - centres) ** 2, axis=-1))
