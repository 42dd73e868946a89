"""Draws the README's chart from the tables in docs/performance.md: python -m benchmarks.chart"""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
ROWS = {
    "svdvals, forward + backward, 5000 of 8 x 8": "svdvals and gradient, 8 x 8",
    "betainc, alpha from 0.1 to 100": "betainc",
    "digamma": "digamma",
    "lgamma": "lgamma",
    "random_gamma, alpha from 0.1 to 100": "random_gamma",
    "negbin, forward + backward": "user op: negbin and gradients",
    "matmul, batches of 8 x 8": "matmul, batches of 8 x 8",
    "sqdist": "user op: sqdist",
    "softmax, forward + backward, (1021, 1027) over 1": "softmax and gradient",
    "exp": "exp",
    "add": "add (memory-bound)",
    "sum, last axis": "sum (memory-bound)",
}


def main() -> None:
    text = (DOCS / "performance.md").read_text()
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tvmop"})
    axes = Figure(figsize=(7.6, 4.2), layout="tight").subplots()
    for shift, dtype in (-0.2, "float32"), (0.2, "float64"):
        ratios = [
            float(re.findall(rf"^\| {re.escape(row)} \| {dtype} \|.*?\|.*?\| (\S+) \|", text, re.M)[0]) for row in ROWS
        ]
        axes.bar_label(
            axes.barh([i + shift for i in range(len(ROWS))], ratios, 0.4, label=dtype), fmt="%.1f", size=7, padding=2
        )
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set(
        yticks=range(len(ROWS)),
        yticklabels=ROWS.values(),
        xlabel="speed over the fastest of NumPy, SciPy, PyTorch, JAX and Numba",
    )
    axes.margins(x=0.08)
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    axes.figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
