"""The functions that a traced value can call. Higher layers are written with values, so they fill these tables."""

from collections.abc import Callable
from typing import Any

from tvmop.errors import DefinitionError

BUILTINS: dict[str, Any] = {}  # the registry's definitions, by name


class _Arrays:
    """What tvmop.frontend makes of the things that NumPy and Python ask of an array."""

    symbolic: Callable[[Any], Any]  # of a list or one of NumPy's arrays
    function: Callable[..., Any]  # (function, args, kwargs)
    ufunc: Callable[..., Any]  # (ufunc, method, args, kwargs)
    attribute: Callable[[Any, str], Any]
    getitem: Callable[[Any, Any], Any]
    setitem: Callable[[Any, Any, Any], None]
    assumed: Callable[[Any], bool | None]  # the answer to a test of sizes that guards an error


ARRAYS = _Arrays()


def builtin(name: str) -> Any:
    if name not in BUILTINS:
        raise DefinitionError(f"{name} is not available in a formula; see dir(tvmop.ops) for what is")
    return BUILTINS[name]
