"""A built library outside Python, inside a wheel, in a pickle, from an earlier release, and on the command line."""

import pickle
import pydoc
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tvmop
from tests.checks import assert_same_bits
from tests.devices import EXAMPLES
from tvmop import ops
from tvmop.format import machine
from tvmop.tools import cli


@pytest.fixture(scope="module")
def negbin(tmp_path_factory):
    return tvmop.build(EXAMPLES / "negbin_ops.py", tmp_path_factory.mktemp("negbin"), progress=False)


def test_the_c_example(negbin, tmp_path):
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-I", negbin]
    subprocess.run(
        ["cc", EXAMPLES / "c/negbin.c", *flags, *negbin.glob("kernels-*.so"), "-o", tmp_path / "program"], check=True
    )
    printed = np.loadtxt(subprocess.check_output(tmp_path / "program", text=True).splitlines())
    value, (_, dr, dp) = tvmop.load(negbin).negbin.value_and_vjp(
        np.ones(3), [0.0, 3, 7], [2.5, 2.5, 4], [0.3, 0.3, 0.6]
    )
    assert_same_bits(printed.T, np.array([value, dr, dp]))


def test_a_c_function_returns_the_status_of_its_checks(tmp_path):
    folder = tvmop.build(tvmop.defop("op", dtype="int64")(lambda k: 2**k), tmp_path / "library", progress=False)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "tvmop.h"
        int main(void) {
          int64_t k[] = {3, -1}, out[] = {7, 7};
          printf("%d ", tvmop_op_int64(2, k, out) == TVMOP_FAILED_CHECK && out[0] == 7);
          printf("%d ", tvmop_op_int64(1, k, out) == 0 && out[0] == 8);
          printf("%d ", tvmop_op_int64(0, NULL, NULL) == 0);
          printf("%d ", tvmop_op_int64(1, NULL, out) == TVMOP_BAD_SHAPES);
          printf("%d ", tvmop_op_int64(-1, k, out) == TVMOP_BAD_SHAPES);
        }""")
    flags = ["-Wall", "-Wextra", "-Werror", "-I", folder, *folder.glob("kernels-*.so")]
    subprocess.run(["cc", tmp_path / "main.c", *flags, "-o", tmp_path / "program"], check=True)
    assert subprocess.check_output(tmp_path / "program", text=True).split() == ["1"] * 5


def test_the_built_in_header_is_valid_c():
    subprocess.run(["cc", "-fsyntax-only", "-Werror", Path(ops._folder, "tvmop.h")], check=True)


def test_the_example_package(tmp_path, run_python):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=EXAMPLES / "package", check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    program = "import sys, my_ops; print(my_ops.huber.vjp(1.0, -3.0)[0], 'tvm' in sys.modules)"
    assert run_python(program) == "-1.0 False"
    assert all(list(tmp_path.glob(f"my_ops/library/kernels-{isa}-*.so")) for isa in machine.runnable())


def test_a_pickle_carries_the_library(negbin, tmp_path, run_python):
    op = tvmop.load(shutil.copytree(negbin, tmp_path / "copy")).negbin
    shutil.rmtree(tmp_path / "copy")
    (tmp_path / "op.pickle").write_bytes(pickle.dumps(op))
    assert run_python("import pickle; print(pickle.load(open('op.pickle', 'rb'))(1.0, 2.0, 0.5))") == str(
        op(1.0, 2.0, 0.5)
    )


def test_help_and_completion(negbin):
    library = tvmop.load(negbin)
    assert "negbin" in dir(library)
    assert "Log-probability" in pydoc.render_doc(library.negbin) and "negbin(k, r, p)" in pydoc.render_doc(
        library.negbin
    )


def test_list_check_and_bench(negbin, capsys):
    assert [
        cli.main([command, str(negbin), *more]) for command, *more in (["list"], ["check"], ["bench", "--size=999"])
    ] == [0] * 3
    listed, dtypes, checked, *_, timed = capsys.readouterr().out.splitlines()
    assert listed == "negbin(k, r, p)" and "float32, float64" in dtypes and dtypes.endswith("cpu")
    assert checked == "negbin: ok"
    assert all(float(cell) > 0 for cell in timed.split("|")[3:-1])
    assert cli.main(["check", "builtin", "svdvals", "less"]) == 0 and cli.main(["list", "builtin", "nothing"]) == 1


def test_check_fails_for_a_wrong_gradient(tmp_path, capsys):
    wrong = tvmop.defop("wrong")(lambda x: x * x)
    wrong.backward(lambda grad, x: grad, check=False)
    assert cli.main(["check", str(tvmop.build(wrong, tmp_path, progress=False))]) == 1
    assert "wrong gradient in x" in capsys.readouterr().out


@pytest.mark.parametrize(
    "body", ["te.compute(x.shape, lambda i: x[i, 0])", "topi.nn.dense(x, x)", "te.compute(x.shape, lambda i: y)"]
)
def test_an_error_points_at_the_users_line(body, tmp_path, capsys):
    source = tmp_path / "mine.py"
    source.write_text(
        f"import tvmop\nfrom tvm import te, topi\n@tvmop.defop(signature='(n)->(n)')\ndef f(x):\n    return {body}\n"
    )
    assert cli.main(["build", str(source), "-o", str(tmp_path / "out")]) == 1
    assert f"f ({source}, line 5)" in capsys.readouterr().err
