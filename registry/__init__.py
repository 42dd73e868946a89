"""What the built-in library holds: one declaration per op."""

from tvmop.registry import (
    arithmetic,
    circular,
    exponential,
    gamma,
    hsigmoid,
    hyperbolic,
    incomplete,
    logic,
    logistic,
    matrices,
    normal,
    reductions,
    rounding,
    sampling,
    softmax,
    svd,
)
from tvmop.registry.declare import DEFINITIONS

__all__ = [
    "DEFINITIONS", "arithmetic", "circular", "exponential", "gamma", "hyperbolic", "logic", "logistic", "normal",
    "matrices", "reductions", "rounding", "softmax", "incomplete", "sampling", "hsigmoid", "svd",
]  # fmt: skip
