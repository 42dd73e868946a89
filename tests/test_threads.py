"""The thread pool, each case in a process of its own."""

import pytest

import tvmop
from tvmop.runtime.cpu.native import usable_cores

PRELUDE = """
import os, threading, time
import numpy as np
import tvmop
from tvmop import ops

x = np.random.default_rng(0).uniform(0, 9, (1000, 1000))
def threads(): return len(os.listdir("/proc/self/task"))
"""


def test_results_do_not_depend_on_the_thread_count(run_python):
    program = """
found = set()
for count in 1, 2, 3, 16:
    tvmop.set_num_threads(count)
    results = [g for y in (x[0], x[:, :1], 2.5) for g in ops.power.vjp(x, x, y)]
    found.add(b"".join(np.asarray(result).tobytes() for result in results))
print(len(found), tvmop.get_num_threads())
"""
    assert run_python(PRELUDE + program) == "1 16"


def test_the_pool_uses_every_core_leaves_affinity_alone_and_goes_idle(run_python):
    program = """
affinity, before = os.sched_getaffinity(0), threads()
ops.lgamma(x[0])
small = threads() - before
ops.lgamma(x)
def states(): return [open(f"/proc/self/task/{t}/stat").read().split()[2] for t in os.listdir("/proc/self/task")]
while states().count("R") > 1:  # on a busy machine a worker can wait long for the turns in which it spins
    time.sleep(0.05)
print(small, threads() - before + 1 == tvmop.get_num_threads(), os.sched_getaffinity(0) == affinity)
"""
    unset = {"TVMOP_NUM_THREADS": "", "OMP_NUM_THREADS": "", "OPENBLAS_NUM_THREADS": "1"}
    assert run_python(PRELUDE + program, **unset) == "0 True True"


def test_many_callers_share_one_pool_and_may_fork(run_python):
    program = """
before, expected, wrong = threads(), ops.lgamma(x), []
def call():
    wrong.extend(i for i in range(20) if not np.array_equal(ops.lgamma(x), expected))
callers = [threading.Thread(target=call) for _ in range(16)]
for caller in callers: caller.start()
children = []
for _ in range(4):
    if (child := os.fork()) == 0:
        os._exit(0 if np.array_equal(ops.lgamma(x), expected) and threads() == 3 else 1)
    children.append(child)
for caller in callers: caller.join()
time.sleep(0.1)
print(wrong, [os.waitpid(child, 0)[1] for child in children], threads() - before)
"""
    assert run_python(PRELUDE + program, TVMOP_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1") == "[] [0, 0, 0, 0] 2"


@pytest.mark.parametrize("call", ["spin(data, out=out)", "spin.ufunc(data, out=out)"])
def test_the_gil_is_released(run_python, call):
    """Only a thread that runs during the call can see the first element done and the last not."""
    program = f"""
spin = tvmop.defop("spin")(lambda x: tvmop.while_loop(lambda s: s > 0, lambda s: s + 1, x, max_steps=4000))
data, out, seen = np.ones(100_000), np.zeros(100_000), False
caller = threading.Thread(target=lambda: {call})
caller.start()
while caller.is_alive():
    seen |= out[[0, -1]].tolist() == [4001, 0]
print(seen)
"""
    assert run_python(PRELUDE + program, TVMOP_NUM_THREADS="1") == "True"


@pytest.mark.parametrize(("ours", "openmp", "expected"), [("3", "5", 3), ("", "5,2", 5), ("", "", None)])
def test_the_environment_sets_the_count(run_python, ours, openmp, expected):
    printed = run_python("import tvmop; print(tvmop.get_num_threads())", TVMOP_NUM_THREADS=ours, OMP_NUM_THREADS=openmp)
    assert int(printed) == (expected or usable_cores())


def test_a_bad_count_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        tvmop.set_num_threads(0)


def test_tensors_run_on_pytorchs_threads_but_not_after_a_fork(run_python):
    program = """
import torch
t = torch.from_numpy(x)
torch.set_num_threads(3)
t.exp()
before, expected = threads(), ops.lgamma(t)
started = threads() - before
if (child := os.fork()) == 0:
    os._exit(0 if np.array_equal(ops.lgamma(t).numpy(), expected.numpy()) else 1)
print(started, os.waitpid(child, 0)[1], np.array_equal(ops.lgamma(x), expected.numpy()), threads() - before)
"""
    assert run_python(PRELUDE + program, TVMOP_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1") == "0 0 True 2"
