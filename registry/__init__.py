"""What the built-in library holds: one declaration per op."""

from tvmop.registry import arithmetic, circular, exponential, gamma, hyperbolic, logic, logistic, normal, rounding
from tvmop.registry.declare import DEFINITIONS

__all__ = [
    "DEFINITIONS", "arithmetic", "circular", "exponential", "gamma", "hyperbolic", "logic", "logistic", "normal",
    "rounding",
]  # fmt: skip
