"""Rewrites the list of functions at the end of docs/numpy.md: python -m scripts.numpy_table"""

from pathlib import Path

import tvmop.registry  # noqa: F401 (it fills the table)
from tvmop.frontend.lowerings.table import TABLE

PAGE = Path(__file__).parent.parent / "docs" / "numpy.md"
HEADER = "| Family | Functions |\n|---|---|\n"
FAMILIES = {
    "creation": "Creation", "shapes": "Views", "joining": "Joining and gathering", "writing": "Writing",
    "products": "Products", "filters": "Filters", "reductions": "Reductions", "statistics": "Statistics",
    "ordering": "Sorting and searching",
    "elementwise": "Elementwise", "special": "SciPy", "builtins": "Python and scalar types",
}  # fmt: skip


def page() -> str:
    rows: dict[str, list[str]] = {family: [] for family in FAMILIES}
    for name, lowering in sorted(TABLE.items()):
        is_internal = "._" in name or (name.startswith("scipy.") and name.count(".") == 1)
        if not is_internal:
            shown = name.removeprefix("np.").removeprefix("builtins.").removeprefix("scipy.")
            rows[lowering.family.rpartition(".")[2]].append(f"`{shown}`" + "†" * lowering.in_formulas)
    lines = (f"| {FAMILIES[family]} | {', '.join(names)} |\n" for family, names in rows.items())
    return PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
