"""The docs and the layering stay true."""

import ast
import re
from pathlib import Path

import pytest

from tvmop import ops

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}
# What each part may import, besides the modules at the top of the package.
LAYERS = {
    "language": [],
    "vmath": ["language"],
    "tensors": ["language", "vmath", "tvm"],
    "registry": ["language", "vmath", "tensors"],
    "schedules": ["language", "vmath", "tensors", "tvm"],
    "native": ["language", "vmath", "tvm"],
    "compiler": ["language", "vmath", "tensors", "schedules", "native", "runtime", "tvm"],
    "runtime": [],
    "frameworks": ["runtime"],
}
EXCEPTIONS = {"builtin.py": "registry", "op.py": "frameworks"}  # the second when a call meets a tensor


@pytest.mark.parametrize("page", [name for name, blocks in PAGES.items() if blocks])
def test_the_code_in_the_docs_runs(page, run_python):
    assert run_python("\n".join([*PAGES[page], "print('end')"])).endswith("end")


def test_the_table_of_ops_is_complete():
    assert re.findall(r"^\| `(\w+)\(", (ROOT / "docs/ops.md").read_text(), re.M) == list(ops)


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                first, second, *_ = f"{getattr(node, 'module', '')}.{alias.name}.".lstrip(".").split(".")
                yield second if first == "tvmop" else first.removesuffix("_ffi")


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    for path in (ROOT / "tvmop" / layer).rglob("*.py"):
        allowed = {layer, *LAYERS[layer], EXCEPTIONS.get(path.name)}
        assert set(imported_parts(path)) & {*LAYERS, "tvm"} <= allowed, path
