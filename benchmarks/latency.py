"""Fixed costs: a call on 16 elements, and a new process's first result."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

from tvmop import ops
from tvmop.benchmark import race


def lines() -> Iterator[str]:
    x, table = np.linspace(1, 2, 16, dtype="float32"), np.ones((4, 4), "float32")
    row, add, ufunc, multiply = table[0], ops.add, ops.add.ufunc, ops.multiply
    calls = race({
        "np.add(x, x)": lambda: np.add(x, x),
        "ops.add(x, x)": lambda: add(x, x),
        "ops.add.ufunc(x, x)": lambda: ufunc(x, x),
        "ops.multiply.vjp(x, x, x)": lambda: multiply.vjp(x, x, x),
        "ops.multiply.vjp(table, table, row)": lambda: multiply.vjp(table, table, row),
    })  # fmt: skip
    programs = {
        "import numpy": "import numpy",
        "import tvmop, first lgamma": "import numpy, tvmop; tvmop.ops.lgamma(numpy.ones(16))",
    }
    starts = race(
        {k: partial(subprocess.run, [sys.executable, "-c", code], check=True) for k, code in programs.items()}
    )
    for times, unit, scale in (calls, "us", 1e6), (starts, "ms", 1e3):
        for label, seconds in times.items():
            yield f"| `{label}` | {seconds * scale:.2f} {unit} | {seconds / next(iter(times.values())):.2f} |"
