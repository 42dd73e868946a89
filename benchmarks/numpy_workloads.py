"""The same ops as in `workloads`, written in plain NumPy and SciPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, gammaln, logsumexp, softmax

import tvmop


def workload(signature):
    return tvmop.defop(signature=signature, dtype="float32")


@workload("(n),(n)")
def rms_norm(x, scale):
    return x * (np.mean(x**2) + 1e-6) ** -0.5 * scale


@workload("(t,d),(s,d),(s,e)")
def attention(queries, keys, values):
    return softmax(queries @ keys.T * 0.125, axis=-1) @ values


@workload("(m,d),(n,d),(n)")
def kernel_matvec(x, y, weights):
    return np.exp(-((x[:, None] - y[None]) ** 2).sum(-1)) @ weights


@workload("(d),(k,d),(k,d),(k)")
def gaussian_mixture(x, means, log_scales, log_weights):
    squares = (((x - means) * np.exp(-log_scales)) ** 2).sum(-1)
    return logsumexp(log_weights - log_scales.sum(-1) - 0.5 * squares)


@workload("(c),(c)")
def dirichlet_multinomial(counts, alpha):
    return gammaln(alpha.sum()) - gammaln((alpha + counts).sum()) + (gammaln(alpha + counts) - gammaln(alpha)).sum()


@workload("(h,w),(h,w)")
def heat_step(u, rate):
    centre = u[1:-1, 1:-1]
    return centre + rate[1:-1, 1:-1] * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre)


@workload("(c,t),(c,r)")
def depthwise_silu(x, taps):
    filtered = (sliding_window_view(x, taps.shape[1], axis=1) * taps[:, None]).sum(-1)
    return filtered * expit(filtered)


@workload("(n,c,h,w),(o,c,3,3)")
def conv3x3(images, filters):
    padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)))
    return np.einsum("nchwij,ocij->nohw", sliding_window_view(padded, (3, 3), axis=(2, 3)), filters)


@workload("(n,3),(n)")
def gravity(x, mass):
    apart = x[None] - x[:, None]
    return (apart * (mass * ((apart**2).sum(-1) + 0.01) ** -1.5)[..., None]).sum(1)


@workload("(n),(n)")
def cox(risk, event):
    return np.sum(event * (risk - np.log(np.cumsum(np.exp(risk)))))


@workload("(n,d),(n),(d)")
def logistic_regression(x, labels, weights):
    logits = x @ weights
    return np.sum(labels * logits - np.logaddexp(0, logits))


@workload("(t,64),(t,32)")
def rotary(x, angle):
    first, second, cosine, sine = x[:, :32], x[:, 32:], np.cos(angle), np.sin(angle)
    return np.concatenate([first * cosine - second * sine, first * sine + second * cosine], axis=-1)
