"""The accuracy contract: mpmath at seeded points, and the tables that NumPy's and SciPy's wheels ship."""

from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from mpmath import mp

from tests.accuracy import MEASURED, Sweep, exact_value, ulps
from tvmop import ops

NUMPY_TABLES = sorted((Path(np.__file__).parent / "_core/tests/data").glob("umath-validation-set-*.csv"))
# Table, op, argument columns, result column, relative tolerance.
BOOST_TABLES = [
    *(
        (f"test_gamma_data_ipp-{part}", "lgamma", [0], 2, 1e-14)
        for part in ("near_0", "near_1", "near_2", "factorials")
    ),
    *((f"test_gamma_data_ipp-near_m{pole}", "lgamma", [0], 2, 1e-14) for pole in (10, 55)),
    *(
        (f"digamma_{part}data_ipp-digamma_{part}data", "digamma", [0], 1, 2e-14)
        for part in ("", "neg_", "root_", "small_")
    ),
    *((f"erf_{part}data_ipp-erf_{part}data", "erf", [0], 1, 1e-15) for part in ("", "large_", "small_")),
    *((f"erf_{part}data_ipp-erf_{part}data", "erfc", [0], 2, 1e-15) for part in ("", "large_", "small_")),
    ("log1p_expm1_data_ipp-log1p_expm1_data", "log1p", [0], 1, 1e-15),
    ("log1p_expm1_data_ipp-log1p_expm1_data", "expm1", [0], 2, 1e-15),
    *((f"beta_{part}_data_ipp-beta_{part}_data", "betaln", [0, 1], 2, 1e-12) for part in ("exp", "med")),
]


@cache
def sweep(name, dtype):
    return Sweep(getattr(ops, name), dtype, count=600, slope_count=120)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", MEASURED)
def test_errors_are_within_their_limits(device, name, dtype):
    for what, error, limit, point in sweep(name, dtype).worst(getattr(device.ops, name), device.get, device.put):
        assert error <= limit, f"{what} at {point}"


def test_numpy_ships_its_tables():
    assert len(NUMPY_TABLES) >= 20


@pytest.mark.parametrize("table", NUMPY_TABLES, ids=lambda path: path.stem.split("-")[-1])
def test_numpy_validation_tables(device, table):
    rows = [line.split(",") for line in table.read_text().splitlines() if line.startswith("np.float")]
    for size in 4, 8:
        chosen = [row for row in rows if row[0] == f"np.float{8 * size}"]
        x, expected = (np.array([int(row[i], 16) for row in chosen], f"u{size}").view(f"f{size}") for i in (1, 2))
        # NumPy's limits are for its CPU loops. NVIDIA documents 2 ULP for the device functions that a GPU uses.
        limits = np.array([max(int(row[3]), 2 * device.is_cuda) for row in chosen])
        got = device.call(getattr(device.ops, table.stem.split("-")[-1]), x)
        for limit in set(limits):
            known = (limits == limit) & ~np.isnan(expected)
            np.testing.assert_array_max_ulp(got[known], expected[known], limit)
        assert np.isnan(got[np.isnan(expected)]).all()


@pytest.mark.parametrize(("table", "name", "columns", "result", "tolerance"), BOOST_TABLES)
def test_boost_tables(device, table, name, columns, result, tolerance):
    data = np.load(Path(scipy.special.__file__).parent / "tests/data/boost.npz")[table]
    expected = data[:, result]
    if name == "betaln":  # the table has beta itself
        data, expected = data[expected > 1e-300], np.log(expected[expected > 1e-300])
    got = device.call(getattr(device.ops, name), *(data[:, column] for column in columns))
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=1e-320)


@pytest.mark.parametrize(("dtype", "bits"), [("float32", 24), ("float64", 53)])
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_huge_angles_that_are_nearest_to_quarter_turns(device, name, dtype, bits):
    """In each binade, continued fractions find the float that cancels most."""
    if device.is_cuda and name != "tan":
        pytest.skip("CUDA's own function is used, and the emulator's stand-in for it is glibc's, which fails here")
    with mp.workprec(1400):
        turn = Fraction(int(mp.ldexp(2 / mp.pi, 1300)), 2**1300)
    powers = range(0, np.finfo(dtype).maxexp - bits, bits // 24)
    x = np.array([(turn * 2**e % 1).limit_denominator(2**bits).denominator * 2.0**e for e in powers], dtype)
    exact = [exact_value(getattr(mp, name), [angle]) for angle in x]
    assert ulps(device.call(getattr(device.ops, name), x), exact).max() <= 2
