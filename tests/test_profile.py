"""`tvmop.profile`, and the commands that time an op at the user's shapes."""

import numpy as np
import pytest
import torch

import tvmop
from benchmarks import workloads
from tvmop import ops
from tvmop.tools import cli

SOURCE = """
import numpy as np
import tvmop

@tvmop.defop(signature="(n),(n)->(n)", attrs={"power": int})
def scaled(x, weight, power=1):
    return x * weight * power / np.sqrt((x * x).sum())

@tvmop.defop
def wave(x, height):
    return height * np.sin(x)
"""


def test_it_lists_kernels_and_what_they_store(random):
    arrays = [random.normal(size=(2, 400, 16)).astype("float32")] * 3
    profile = tvmop.profile(workloads.attention, *arrays)
    assert len(profile.forward.kernels) < len(profile.backward.kernels)
    assert all(kernel.seconds > 0 for kernel in profile.backward.kernels)
    stored = [own for kernel in profile.backward.kernels for own in kernel.intermediates]
    assert {own.kept for own in stored} == {"whole", "tile", "partial sums"}
    assert max(own.nbytes for own in stored if own.kept == "tile") < 400 * 400 * 4
    assert "attention(float32[2, 400, 16]," in str(profile) and "KiB tile" in str(profile)


def test_built_in_ops_formulas_and_tensors():
    x = np.ones((50, 7))
    assert len(tvmop.profile(ops.softmax, torch.tensor(x, requires_grad=True), axis=0).forward.kernels) > 1
    assert [kernel.name for kernel in tvmop.profile(ops.lgamma, x).backward.kernels] == ["lgamma"]
    assert tvmop.profile(ops.less, x, 2).backward is None
    with pytest.raises(TypeError, match="takes an op and then its arguments"):
        tvmop.profile(np.sum, x)


def test_the_commands_take_a_file_and_shapes(tmp_path, capsys):
    (source := tmp_path / "mine.py").write_text(SOURCE)
    assert cli.main(["profile", f"{source}:scaled", "--shapes", "300x500", "500", "-k", "power=2"]) == 0
    printed = capsys.readouterr().out
    assert "scaled(float32[300, 500], float32[500], power=2)" in printed and "d_weight" in printed
    assert cli.main(["bench", str(source), "wave", "--shapes", "30,50", "()", "--dtype", "float64"]) == 0
    printed = capsys.readouterr().out
    assert "nanoseconds" in printed and "| wave | float64[30, 50], float64[] |" in printed and "| - |" not in printed
    assert cli.main(["profile", f"{source}:scaled", "--shapes", "3x4", "5"]) == 1
    assert "weight must end in (n), where n is 4" in capsys.readouterr().err
    assert cli.main(["profile", f"{source}:absent"]) == 1
