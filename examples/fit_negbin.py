"""Fits a negative-binomial model to each column of a table of counts, by maximum likelihood."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.optimize import minimize

import tvmop
from tvmop import ops

with TemporaryDirectory() as folder:
    tvmop.build(Path(__file__).with_name("negbin_ops.py"), folder, progress=False)
    negbin = tvmop.load(folder).negbin

true_r, true_p = np.array([0.8, 3.0, 12.0]), np.array([0.1, 0.4, 0.7])
counts = np.random.default_rng(0).negative_binomial(true_r, true_p, size=(300_000, 3))
weights = np.broadcast_to(-1 / len(counts), counts.shape)


def loss_and_gradient(free: np.ndarray) -> tuple[float, np.ndarray]:
    log_r, logit_p = free.reshape(2, -1)
    r, p = ops.exp(log_r), ops.sigmoid(logit_p)
    # One pass gives the likelihood and both gradients, already summed over the rows.
    log_likelihood, (_, dr, dp) = negbin.value_and_vjp(weights, counts, r, p)
    gradient = ops.exp.vjp(dr, log_r) + ops.sigmoid.vjp(dp, logit_p)
    return -log_likelihood.sum() / len(counts), np.concatenate(gradient)


start = time.perf_counter()
fit = minimize(loss_and_gradient, np.zeros(6), jac=True, method="BFGS")
print(f"{fit.nfev} evaluations on {counts.size} counts took {time.perf_counter() - start:.2f} s")
print("r:", ops.exp(fit.x[:3]).round(3), "true:", true_r)
print("p:", ops.sigmoid(fit.x[3:]).round(3), "true:", true_p)
