import argparse
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

import benchmarks
import tvmop
from benchmarks import distribution_rows, frameworks, idioms, latency, machine, peers, tensor_rows, users_ops
from benchmarks.rows import Row, rows
from tvmop.tools.benchmark import memory_usage, race


def contenders(row: Row, arrays: Any) -> tuple[Callable[[], Any], dict[str, Any]]:
    name = row.op.__name__
    formula = row.formula or (lambda xp, *args: getattr(xp, name)(*args, *row.keywords.values()))
    more = row.peers or (lambda *_: {})
    if not row.wrt:
        scalar = None if row.formula or row.op.interface.forms else name
        return partial(row.op, *arrays, **row.keywords), peers.forward(formula, arrays, scalar) | more(arrays)
    spec = row.op.infer(*arrays, **row.keywords)
    grad = np.asarray(np.random.default_rng(1).uniform(0.5, 1, spec.shape), spec.dtype)

    def ours() -> Any:
        if not row.with_value:
            return tuple(g for g in row.op.vjp(grad, *arrays, wrt=row.wrt, **row.keywords) if g is not None)
        value, gradients = row.op.value_and_vjp(grad, *arrays, wrt=row.wrt, **row.keywords)
        return value, *(gradients[i] for i in row.wrt)

    return ours, peers.backward(formula, arrays, grad, row.wrt, row.with_value) | more(arrays, grad)


def agree(row: Row, ours: Any, theirs: Any) -> bool:
    """Loosely, and for nearly all elements: the peers are less accurate, and the tests check the last bits."""
    pairs = zip(*(found if isinstance(found, tuple) else (found,) for found in (ours, theirs)), strict=True)
    dense = ((a.to_dense() if isinstance(a, tvmop.RowSparse) else a, np.asarray(b)) for a, b in pairs)
    return all(
        np.isclose(*map(row.comparable, pair), rtol=2e-3, atol=1e-3, equal_nan=True).mean() > 0.98 for pair in dense
    )


def measure(row: Row, dtype: str, without: list[str]) -> str:
    arrays = row.arrays(dtype)
    ours, setups = contenders(row, arrays)
    result, calls = ours(), {"tvmop": ours}
    for peer in setups.keys() - without:
        with suppress(Exception):  # each library has its own way to say that it lacks an op
            call = setups[peer]()
            if agree(row, result, call()):
                calls[peer] = call
    if len(calls) == 1:
        raise SystemExit(f"{row.label}, {dtype}: no peer agrees with tvmop's result")
    times = {name: seconds * 1e9 / max(map(np.size, arrays)) for name, seconds in race(calls).items()}
    own = times.pop("tvmop")
    fastest = min(times, key=times.__getitem__)
    peer, memory = times[fastest], memory_usage(ours).temporary / 2**20
    return f"{own:.3g} | {peer:.3g} {fastest} | {peer / own:.2f} | {memory:.1f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=benchmarks.__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        default=[".*"],
        help="regular expressions for whole labels, or workloads, idioms, latency, frameworks or machine",
    )
    parser.add_argument("--without", action="append", default=[], metavar="PEER", help="such as torch.compile")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    wanted = re.compile("|".join(options.rows)).fullmatch
    print("| Row | dtype | tvmop, ns per element | Fastest peer | Ratio | Peak memory over results |")
    print("|---|---|---|---|---|---|")
    for row in (*rows(), *tensor_rows.rows(), *distribution_rows.rows()):
        for dtype in row.dtypes if wanted(row.label) else ():
            print(f"| {row.label} | {dtype} | {measure(row, dtype, options.without)} |", flush=True)
    for line in users_ops.lines(wanted, options.without):
        print(line, flush=True)
    for section in idioms, latency, frameworks, machine:
        if wanted(section.__name__.rpartition(".")[2]):
            print("", *section.lines(), sep="\n", flush=True)


main()
