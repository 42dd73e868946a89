"""A few programs from the fuzzer. `python -m tests.fuzz` runs as many as there is time for."""

import pytest

from tests.fuzz.compare import Case

SEEDS = {"vjp": range(4), "jvp": [4], "second": [5], "schedule": range(4), "fused": [103], "backward": [200]}
SEEDS["large"] = 2, 5, 1000, 1029


@pytest.mark.parametrize(("mode", "seed"), [(mode, seed) for mode, seeds in SEEDS.items() for seed in seeds])
def test_random_programs_agree_with_pytorch(mode, seed):
    case = Case(seed, mode)
    try:
        case.run()
    finally:
        print(case)
    assert case.tally["arrays"]
