"""Each workload as a user of PyTorch or JAX would write it. `xp` has that library's functions."""

from typing import Any

import torch
from torch.nn import functional


class Torch:
    """PyTorch, with its own kernels for the layers that it has one for."""

    softplus, silu = staticmethod(functional.softplus), staticmethod(functional.silu)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def rms_norm(self, x: Any, scale: Any) -> Any:
        return functional.rms_norm(x, scale.shape, scale, 1e-6)

    def attention(self, queries: Any, keys: Any, values: Any) -> Any:
        return functional.scaled_dot_product_attention(queries, keys, values, scale=0.125)

    def depthwise(self, x: Any, taps: Any) -> Any:
        return functional.conv1d(x, taps[:, None], groups=len(taps))

    def conv(self, x: Any, filters: Any, padding: int = 0, dilation: int = 1) -> Any:
        own = functional.conv2d if x.ndim == 4 else functional.conv1d
        return own(x, filters, padding=padding, dilation=dilation)


def rms_norm(xp: Any, x: Any, scale: Any) -> Any:
    return xp.rms_norm(x, scale)


def attention(xp: Any, queries: Any, keys: Any, values: Any) -> Any:
    return xp.attention(queries, keys, values)


def kernel_matvec(xp: Any, x: Any, y: Any, weights: Any) -> Any:
    return xp.exp(-((x[:, None] - y) ** 2).sum(-1)) @ weights


def gaussian_mixture(xp: Any, x: Any, means: Any, log_scales: Any, log_weights: Any) -> Any:
    squares = (((x[:, None] - means) * xp.exp(-log_scales)) ** 2).sum(-1)
    return xp.logsumexp(log_weights - log_scales.sum(-1) - 0.5 * squares, -1)


def dirichlet_multinomial(xp: Any, counts: Any, alpha: Any) -> Any:
    terms = xp.lgamma(alpha + counts) - xp.lgamma(alpha)
    return xp.lgamma(alpha.sum()) - xp.lgamma((alpha + counts).sum(-1)) + terms.sum(-1)


def heat_step(_: Any, u: Any, rate: Any) -> Any:
    centre = u[1:-1, 1:-1]
    return centre + rate[1:-1, 1:-1] * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre)


def depthwise_silu(xp: Any, x: Any, taps: Any) -> Any:
    return xp.silu(xp.depthwise(x, taps))


def conv3x3(xp: Any, images: Any, filters: Any) -> Any:
    return xp.conv(images, filters, padding=1)


def gravity(xp: Any, x: Any, mass: Any) -> Any:
    apart = x - x[:, None]
    return (apart * (mass * xp.rsqrt((apart * apart).sum(-1) + 0.01) ** 3)[..., None]).sum(1)


def cox(xp: Any, risk: Any, event: Any) -> Any:
    return (event * (risk - xp.log(xp.exp(risk).cumsum(0)))).sum()


def logistic_regression(xp: Any, x: Any, labels: Any, weights: Any) -> Any:
    logits = x @ weights
    return (labels * logits - xp.softplus(logits)).sum()


def rotary(xp: Any, x: Any, angle: Any) -> Any:
    low, high, cosine, sine = x[..., :32], x[..., 32:], xp.cos(angle), xp.sin(angle)
    return xp.concatenate([low * cosine - high * sine, high * cosine + low * sine], -1)


def total_variation(xp: Any, image: Any) -> Any:
    corner = image[..., :-1, :-1]
    return xp.sqrt((image[..., 1:, :-1] - corner) ** 2 + (image[..., :-1, 1:] - corner) ** 2 + 1e-3).sum((-2, -1))


def focal_loss(xp: Any, logits: Any, targets: Any) -> Any:
    chance = xp.sigmoid(logits)
    miss = targets * (1 - chance) + (1 - targets) * chance
    return (miss**2 * (xp.softplus(logits) - targets * logits)).sum(-1)


def cosine_distance(xp: Any, a: Any, b: Any) -> Any:
    return 1 - (a * b).sum(-1) / xp.sqrt((a * a).sum(-1) * (b * b).sum(-1))


def adapter(xp: Any, x: Any, down: Any, up: Any) -> Any:
    return x + xp.tanh(x @ down) @ up


def dilated_conv(xp: Any, x: Any, filters: Any) -> Any:
    return xp.relu(xp.conv(x, filters, dilation=2))


def chamfer(xp: Any, a: Any, b: Any) -> Any:
    squares = ((a[:, None] - b) ** 2).sum(-1)
    return xp.amin(squares, 1).mean() + xp.amin(squares, 0).mean()


def screened_coulomb(xp: Any, x: Any, charge: Any) -> Any:
    distance = xp.sqrt(((x[:, None] - x) ** 2).sum(-1) + 0.01)
    return xp.tril(charge[:, None] * charge * xp.exp(-distance) / distance, -1).sum()


def quaternion_rotate(xp: Any, q: Any, v: Any) -> Any:
    q = q / xp.sqrt((q * q).sum(-1))[:, None]
    twice = 2 * xp.linalg.cross(q[:, 1:], v)
    return v + q[:, :1] * twice + xp.linalg.cross(q[:, 1:], twice)


def box_overlap(xp: Any, a: Any, b: Any) -> Any:
    def area(low: Any, high: Any) -> Any:
        sides = xp.relu(low(a[:, :2] + a[:, 2:] ** 2, b[:, :2] + b[:, 2:] ** 2) - high(a[:, :2], b[:, :2]))
        return sides[:, 0] * sides[:, 1]

    both, hull = area(xp.minimum, xp.maximum), area(xp.maximum, xp.minimum)
    either = (a[:, 2] * a[:, 3]) ** 2 + (b[:, 2] * b[:, 3]) ** 2 - both + 0.1
    return both / either - (hull - either) / (hull + 0.1)


def soft_quantise(xp: Any, x: Any, centres: Any) -> Any:
    return xp.softmax(-((x[:, None] - centres) ** 2).sum(-1), -1) @ centres
