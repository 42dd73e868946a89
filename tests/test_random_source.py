"""Random Python gives through `defop` what it gives on NumPy arrays, or is refused."""

import numpy as np
import pytest
from tvm import te

import tvmop
from tests.checks import assert_same_bits
from tests.random_source import Source

# The second is for np.where, which wraps a Python integer that does not fit, where NumPy's arithmetic raises.
REFUSALS = "cannot test a symbolic value", "cannot hold it"


def is_traced(seed, kind):
    """False if it is refused, for a good reason. A wrong result is an error."""
    source = Source(seed).by_element() if kind == "elements" else Source(seed).on_arrays()
    expected, floats = source.in_python(), [dtype for dtype in source.dtypes if dtype.startswith("float")]
    signature = None if kind == "formulas" else "(n),(n)->" + ",".join(["(n)"] * len(expected))
    try:
        results = tvmop.defop(signature=signature, dtype=[source.dtypes])(source.function(te.compute))(*source.args)
        for got, right in zip(results, expected, strict=True):
            is_rounded = floats and right.dtype.kind == "f" and got.dtype == np.result_type(*floats)
            with np.errstate(over="ignore"):  # a float result has the dtype of the float arguments
                assert_same_bits(got, right.astype(got.dtype) if is_rounded else right)
    except Exception as error:
        if kind == "elements" and any(reason in str(error) for reason in REFUSALS):
            return False
        error.add_note(f"seed {seed}, {source.dtypes}:\n{source.text}")
        raise
    return True


@pytest.mark.parametrize("kind", ["formulas", "tensors", "elements"])
def test_random_source(kind, pytestconfig):
    count = 500 if pytestconfig.getoption("thorough") else 40 if kind == "formulas" else 12
    assert sum(is_traced(seed, kind) for seed in range(count)) > count / 2
