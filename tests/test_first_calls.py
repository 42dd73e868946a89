"""A new process whose first calls all come at once. `--cold-starts N` repeats each case."""

import pytest

RACE = """
import faulthandler, sys, threading, traceback
import numpy as np

faulthandler.dump_traceback_later(100, exit=True)
sys.setswitchinterval(1e-5)
x = np.full((600, 500), 3.0)

def race(*calls):
    barrier, passed = threading.Barrier(len(calls)), []
    def run(call):
        barrier.wait()
        try:
            passed.append(bool(call()) or print(call.__name__, "is wrong"))
        except Exception:
            traceback.print_exc(file=sys.stdout)
    threads = [threading.Thread(target=run, args=(call,)) for call in calls]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
    print(passed == [True] * len(calls))
"""
CASES = {
    "built-in ops": """
def forward():
    from tvmop.ops import lgamma
    return np.allclose(lgamma(x), np.log(2)) and np.allclose(lgamma(x), np.log(2))
def backward():
    import tvmop.ops as ops
    return (ops.multiply.vjp(x, x, x[0])[1] == 5400).all()
def tensors():
    from tvmop import ops
    return np.allclose(ops.softmax(x), 1 / 500) and ops.sum(x) == 900_000
def ufunc():
    import ml_dtypes, tvmop
    return (tvmop.ops.add.ufunc(x.astype(ml_dtypes.bfloat16), 1.0) == 4).all()
def sampler():
    import tvmop
    return abs(tvmop.ops.random_gamma(x, seed=1).mean() - 3) < 0.02
race(*[forward, backward, tensors, ufunc, sampler] * 2)
""",
    "dask": """
import dask.array as da
from tvmop import ops
print(np.allclose(ops.lgamma(da.full(4 * 10**6, 3.0, chunks=500_000)).compute(num_workers=8), np.log(2)))
""",
    "definitions": """
import tvmop
traced = []
@tvmop.defop(dtype="float64")
def formula(x):
    traced.append(x)
    return np.log(x) * x
@tvmop.defop(signature="(n)->()", dtype="float64")
def tensor(x):
    return tvmop.ops.sum(formula(x))
race(*[
    lambda: np.allclose(formula(x), 3 * np.log(3)) and len(traced) == 1,
    lambda: np.allclose(formula.vjp(x, x)[0], 3 * np.log(3) + 3),
    lambda: np.allclose(tensor(x), 1500 * np.log(3)),
    lambda: np.allclose(tensor.vjp(x[:, 0], x)[0], 3 * np.log(3) + 3),
] * 2)
""",
    "frameworks": """
import jax, torch
from tvmop import ops
def in_torch():
    leaf = torch.tensor(x, requires_grad=True)
    ops.log(leaf).sum().backward()
    return np.allclose(leaf.grad, 1 / 3)
def in_jax():
    return np.allclose(jax.jit(jax.grad(lambda x: ops.log(x).sum()))(x), 1 / 3)
race(*[in_torch, in_jax] * 3)
""",
}


@pytest.mark.parametrize("case", CASES)
def test_first_calls_from_many_threads(case, run_python, pytestconfig):
    for _ in range(pytestconfig.getoption("cold_starts") or (4 if case == "built-in ops" else 1)):
        assert run_python(RACE + CASES[case], TVMOP_NUM_THREADS="3") == "True"


def test_threads_compile_into_an_empty_cache_after_the_main_one_has_returned(run_python, tmp_path):
    program = """
        import threading
        import numpy as np, tvmop
        op = tvmop.defop("op", signature="(n)->(n)", dtype="float64")(lambda x: x - x.sum())
        def call():
            threading.main_thread().join()
            print(op(np.ones(3))[0])
        for _ in range(3):
            threading.Thread(target=call).start()
    """
    assert run_python(program, TVMOP_CACHE_DIR=str(tmp_path / "cache")).replace("\n", "") == "-2.0" * 3


def test_a_fork_while_another_thread_traces(run_python):
    program = """
        import os, threading, time
        import tvmop
        started = threading.Event()
        @tvmop.defop(dtype="float64")
        def slow(x):
            started.set()
            time.sleep(0.3)
            return x + 1
        threading.Thread(target=slow, args=(1.0,)).start()
        started.wait()
        if (child := os.fork()) == 0:
            os._exit(int(slow(2.0)))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(program) == "3"
