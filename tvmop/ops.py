"""The built-in library. Importing this module gives the loaded library in its place."""

import os
import sys
from typing import TYPE_CHECKING

from tvmop.runtime import library

if TYPE_CHECKING:
    from tvmop.runtime.op import Op

    def __getattr__(name: str) -> Op: ...


if not os.path.isdir(library.BUILTIN):
    raise ImportError(f"tvmop's built-in ops are not built ({library.BUILTIN} is missing): run `make`, or reinstall")
sys.modules[__name__] = library.load(library.BUILTIN)  # type: ignore[assignment]
