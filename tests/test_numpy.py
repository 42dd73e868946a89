"""NumPy's functions give in a definition what they give on arrays, with right gradients."""

import contextlib
import warnings

import numpy as np
import pytest

import tvmop
from tests.numpy_cases import CASES, arguments, as_op
from tests.random_numpy import Program
from tvmop.frontend.lowerings import table

# Those that have kinds of kernels of their own.
ON_EACH_DEVICE = "written by indices", "constants", "interp", "sorts", "polynomials", "triangles", "bincount"


def assert_agree(got, expected, tolerance=1e-11):
    for own, wanted in zip(*((got, expected) if isinstance(expected, tuple) else ([got], [expected])), strict=True):
        np.testing.assert_allclose(own, wanted, tolerance, tolerance, strict=True)


def in_numpy(function, args):
    with warnings.catch_warnings(action="ignore"):
        return function(*args)


@pytest.mark.parametrize("name", CASES)
def test_a_case(name, random):
    function = CASES[name]
    op, args = as_op(function), arguments(function, random)
    assert_agree(op(*args), in_numpy(function, args))
    if op.interface.differentiable:
        tvmop.check_grad(op, *args)
    least = int(name == "signals")  # SciPy's convolve2d ends the process on an empty array
    for sizes in {"n": 40, "m": 6}, {"n": 1}, {"n": least}:
        args = arguments(function, random, **sizes)
        try:
            expected = in_numpy(function, args)
        except (ValueError, IndexError, ZeroDivisionError):
            continue
        with contextlib.nullcontext() if sizes["n"] > 1 else contextlib.suppress(ValueError):
            assert_agree(op(*args), expected)


def test_the_cases_use_all_of_the_table(monkeypatch):
    used, run = set(), table._run
    monkeypatch.setattr(table, "_run", lambda name, *others: used.add(name) or run(name, *others))
    for function in CASES.values():
        assert as_op(function).interface
    of_arrays = {
        name
        for name in table.TABLE
        if name.startswith(("np.", "scipy.nd", "scipy.s"))
        and "special" not in name
        and "._" not in name
        and not isinstance(getattr(np, name[3:], None), type)
    }
    assert of_arrays - used <= {name for name in ["np.top_k"] if not hasattr(np, "top_k")}


def test_cases_on_each_device(device, random):
    ops = [as_op(CASES[name], f"op{number}") for number, name in enumerate(ON_EACH_DEVICE)]
    library = device.build("numpy-cases", ops)
    for number, name in enumerate(ON_EACH_DEVICE):
        args = arguments(CASES[name], random, n=37)
        assert_agree(device.call(getattr(library, f"op{number}"), *args), in_numpy(CASES[name], args))


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(device, seed):
    programs = [Program(own) for own in range(6)]
    op = getattr(device.build("numpy-programs", [own.op for own in programs]), f"program{seed}")
    print(programs[seed].source)
    assert programs[seed].check(lambda method, *args: device.call(getattr(op, method), *args))["values"] > 1
