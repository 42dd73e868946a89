"""Fits a gamma variational posterior for a Poisson rate by stochastic gradients, and plots it against the exact one.

python examples/gamma_posterior.py [PLOT.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from tvmop import ops

PRIOR_SHAPE, PRIOR_RATE, DRAWS, STEPS = 2.0, 1.0, 2000, 3000


def elbo_gradient(shape, mean, counts, random):
    """In the logarithms of the posterior's shape and mean. The expected log joint is sampled; the entropy is exact."""
    scale = mean / shape
    rates = ops.random_gamma(shape, scale, size=DRAWS, seed=random)
    joint_slope = (PRIOR_SHAPE + counts.sum() - 1) / rates - (PRIOR_RATE + counts.size)
    d_shape, d_scale = ops.random_gamma.vjp(joint_slope / DRAWS, shape, scale, size=DRAWS, seed=random, output=rates)
    in_log_scale = d_scale * scale + 1
    return np.array([shape * (d_shape + 1 + (1 - shape) * ops.polygamma(1, shape)) - in_log_scale, in_log_scale])


def main(plot="gamma_posterior.png"):
    random = np.random.default_rng(0)
    counts, logs = random.poisson(3.0, 6), np.zeros(2)
    for step in range(STEPS):
        logs += 0.04 * (1 - step / STEPS) * elbo_gradient(*np.exp(logs), counts, random)
    shape, mean = np.exp(logs)

    axes, rates = Figure(figsize=(6, 3.5), layout="tight").subplots(), np.linspace(0, 8, 400)
    posteriors = {
        "fitted": (shape, shape / mean, "-"),
        "exact": (PRIOR_SHAPE + counts.sum(), PRIOR_RATE + counts.size, "k:"),
    }
    for name, (shape, rate, style) in posteriors.items():
        print(f"{name}: shape {shape:.2f}, rate {rate:.2f}")
        axes.plot(rates, stats.gamma.pdf(rates, shape, scale=1 / rate), style, label=name)
    axes.set(xlabel="Poisson rate", ylabel="posterior density")
    axes.legend()
    axes.figure.savefig(plot)
    print(f"Wrote {plot}")


if __name__ == "__main__":
    main(*sys.argv[1:])
