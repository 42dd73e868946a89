import numpy as np

import tvmop


@tvmop.defop()
def huber(error, delta=1.0):
    """Quadratic up to delta, and linear beyond it."""
    return np.where(abs(error) <= delta, error * error / 2, delta * (abs(error) - delta / 2))
