"""Ops of the kinds that users write, with default schedules and derived gradients."""

import numpy as np
from tvm import te, topi

import tvmop
from tvmop import ops


def workload(signature):
    return tvmop.defop(signature=signature, dtype="float32")


@workload("(n),(n)->(n)")
def rms_norm(x, scale):
    return x * ops.rsqrt(ops.mean(x * x) + 1e-6) * scale


@workload("(t,d),(s,d),(s,e)->(t,e)")
def attention(queries, keys, values):
    return ops.softmax(queries @ topi.transpose(keys) * 0.125) @ values


@workload("(m,d),(n,d),(n)->(m)")
def kernel_matvec(x, y, weights):
    (m, d), n = x.shape, y.shape[0]
    coordinate, source = te.reduce_axis((0, d)), te.reduce_axis((0, n))
    squares = te.compute((m, n), lambda i, j: te.sum((x[i, coordinate] - y[j, coordinate]) ** 2, axis=coordinate))
    return te.compute((m,), lambda i: te.sum(np.exp(-squares[i, source]) * weights[source], axis=source))


@workload("(d),(k,d),(k,d),(k)->()")
def gaussian_mixture(x, means, log_scales, log_weights):
    squares = ops.sum(((x - means) * np.exp(-log_scales)) ** 2, axis=-1)
    return ops.logsumexp(log_weights - ops.sum(log_scales, axis=-1) - 0.5 * squares)


@workload("(c),(c)->()")
def dirichlet_multinomial(counts, alpha):
    terms = ops.lgamma(alpha + counts) - ops.lgamma(alpha)
    return ops.lgamma(ops.sum(alpha)) - ops.lgamma(ops.sum(alpha + counts)) + ops.sum(terms)


@workload("(h,w),(h,w)->(p,q)")
def heat_step(u, rate):
    def inner(row, column):
        i, j = row + 1, column + 1
        return u[i, j] + rate[i, j] * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1] - 4 * u[i, j])

    return te.compute((u.shape[0] - 2, u.shape[1] - 2), inner)


@workload("(c,t),(c,r)->(c,p)")
def depthwise_silu(x, taps):
    r, length = te.reduce_axis((0, taps.shape[1])), x.shape[1] - taps.shape[1] + 1
    filtered = te.compute((x.shape[0], length), lambda c, t: te.sum(x[c, t + r] * taps[c, r], axis=r))
    return filtered * ops.sigmoid(filtered)


@workload("(n,c,h,w),(o,c,3,3)->(n,o,p,q)")
def conv3x3(images, filters):
    return topi.nn.conv2d_nchw(images, filters, 1, 1, 1)


@workload("(n,3),(n)->(n,3)")
def gravity(x, mass):
    def strength(i, j):
        return mass[j] * ops.rsqrt(sum((x[j, c] - x[i, c]) ** 2 for c in range(3)) + 0.01) ** 3

    n = x.shape[0]
    other, pull = te.reduce_axis((0, n)), te.compute((n, n), strength)
    return te.compute((n, 3), lambda i, c: te.sum((x[other, c] - x[i, c]) * pull[i, other], axis=other))


@workload("(n),(n)->()")
def cox(risk, event):
    def at_risk(i):
        j = te.reduce_axis((0, i + 1))
        return te.sum(np.exp(risk[j]), axis=j)

    return ops.sum(event * (risk - np.log(te.compute(risk.shape, at_risk))))


@workload("(n,d),(n),(d)->()")
def logistic_regression(x, labels, weights):
    logits = x @ weights
    return ops.sum(labels * logits - ops.softplus(logits))


@workload("(t,64),(t,32)->(t,64)")
def rotary(x, angle):
    cosine, sine = np.cos(angle), np.sin(angle)

    def turned(t, i):
        own, partner = x[t, i] * cosine[t, i % 32], x[t, (i + 32) % 64] * sine[t, i % 32]
        return te.if_then_else(i < 32, own - partner, own + partner)

    return te.compute(x.shape, turned)
