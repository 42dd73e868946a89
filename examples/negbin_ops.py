"""The op that fit_negbin.py uses. Build it with: tvmop build negbin_ops.py -o negbin_library"""

import numpy as np

import tvmop
from tvmop import ops


@tvmop.defop(dtype=["float32", "float64"])
def negbin(k, r, p):
    """Log-probability of k failures before r successes, as scipy.stats.nbinom."""
    return ops.lgamma(k + r) - ops.lgamma(r) - ops.lgamma(k + 1) + r * np.log(p) + k * np.log1p(-p)
