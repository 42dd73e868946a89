"""The docs stay true."""

import graphlib
import re
from pathlib import Path

import grimp
import pytest

from scripts import numpy_table
from tvmop import ops

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}


@pytest.mark.parametrize("page", [name for name, blocks in PAGES.items() if blocks])
def test_the_code_in_the_docs_runs(page, run_python):
    assert run_python("\n".join([*PAGES[page], "print('end')"])).endswith("end")


def test_the_table_of_ops_is_complete():
    assert re.findall(r"^\| `(\w+)\(", (ROOT / "docs/ops.md").read_text(), re.M) == list(ops)


def test_the_table_of_numpys_functions_is_current():
    assert numpy_table.PAGE.read_text() == numpy_table.page()


def test_no_module_is_in_an_import_cycle():
    """Imports inside functions count. import-linter checks the order of the folders."""
    graph = grimp.build_graph("tvmop", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "tvmop.registry.reductions" in imports
    graphlib.TopologicalSorter(imports).prepare()
