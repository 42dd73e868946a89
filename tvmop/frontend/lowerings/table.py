"""The table from the names of NumPy's and SciPy's functions to their lowerings, and the refusal of what it lacks."""

import difflib
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import assignment
from tvmop.frontend.arrays.elements import array
from tvmop.ir.scalars import refusals
from tvmop.ir.scalars.scopes import in_distribution, stands_for_arrays, tensors_in_loop
from tvmop.ir.scalars.value import Value
from tvmop.ir.scalars.vocabulary import BUILTINS
from tvmop.ir.tensors import tensor


class Lowering(NamedTuple):
    function: Callable[..., Any] | None  # None if the library's own source is traced
    family: str  # the module that has it
    in_formulas: bool


# By names such as "np.linalg.norm". A ufunc is "np." and its name, or else "scipy.special." and its name.
TABLE: dict[str, Lowering] = {}
copying: ContextVar[Callable[[Any], Any]] = ContextVar("copying")  # see tvmop.frontend.substitution
_BY_DATA = "its result's shape depends on the data; "
_INSTEAD = {
    "argwhere extract compress trim_zeros": _BY_DATA + "use x[mask] or np.where(mask, a, b)",
    "unique unique_counts unique_values unique_inverse unique_all": _BY_DATA + "use np.sort or np.bincount",
    "delete insert": "join slices with np.concatenate",
    "histogram2d histogramdd": "use np.searchsorted and np.add.at",
    "put place": "assign to x.flat[indices] or x[mask]",
    "tolist": "for a literal size, write list(x)",
    "cumprod cumulative_prod nancumprod": "for positive terms, write np.exp(np.cumsum(np.log(x)))",
    "frompyfunc fromiter apply_along_axis apply_over_axes": "call the function on whole arrays",
    "linalg.solve linalg.inv linalg.det linalg.slogdet linalg.cholesky linalg.eigh linalg.lstsq linalg.pinv": (
        "of the factorisations, there is np.linalg.svd"
    ),
    "fft.fft fft.rfft fft.ifft fft.irfft fft.fft2 angle imag": "tvmop has no complex numbers; see np.convolve",
}
_ADVICE = {f"np.{name}": advice for names, advice in _INSTEAD.items() for name in names.split()}


def lowers[F: Callable[..., Any]](names: str, *, in_formulas: bool = False) -> Callable[[F], F]:
    """`names` are separated by spaces. One that works `in_formulas` takes single values too."""

    def register(function: F) -> F:
        TABLE.update(dict.fromkeys(names.split(), Lowering(function, function.__module__, in_formulas)))
        return function

    return register


def borrow(family: str, names: str, *, in_formulas: bool = False) -> None:
    """Functions whose own source uses only what the table has."""
    TABLE.update(dict.fromkeys(names.split(), Lowering(None, family, in_formulas)))


def name_of(function: Any) -> str:
    """Without the private modules that it is defined in."""
    if isinstance(function, np.ufunc):
        return ("np." if getattr(np, function.__name__, None) is function else "scipy.special.") + function.__name__
    modules = takewhile(lambda part: not part.startswith("_"), str(function.__module__).split("."))
    return ".".join([*modules, function.__name__]).replace("numpy.", "np.", 1)


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """One of a library's functions, or its name, on arguments of which some are symbolic."""
    name = function if isinstance(function, str) else name_of(function)
    if name not in TABLE:
        raise missing(name)
    own = TABLE[name]
    if name == "np.where" and len(args) == 1:
        return call(np.nonzero, args, kwargs)
    if name == "np.any" and in_distribution.get():
        return True
    if not own.in_formulas and stands_for_arrays.get():
        raise DefinitionError(f"{name} is not available in a formula, which sees one element: give defop a signature")
    if not own.in_formulas and tensors_in_loop.get() and any(isinstance(arg, Value) for arg in args):
        raise DefinitionError(refusals.IN_A_LOOP.format(name))
    out = kwargs.pop("out", None)
    found = _run(name, own.function or copying.get()(inspect.unwrap(function)), args, kwargs)
    return found if out is None else into(name, out, found)


def _run(name: str, lowering: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        inspect.signature(lowering).bind(*args, **kwargs)
    except TypeError as error:
        raise DefinitionError(f"{name} cannot be called this way in a definition: {error}") from None
    try:
        return lowering(*args, **kwargs)
    except (ValueError, TypeError, IndexError) as error:
        if hasattr(error, "op") or str(error).startswith(("np.", "scipy.")):
            raise
        raise DefinitionError(f"{name}: {error}") from error


def into(name: str, out: Any, result: Any) -> Any:
    if stands_for_arrays.get() or not (tensor.is_tensor(out) or hasattr(type(out), "__tvmop_resolved__")):
        raise DefinitionError(f"{name} cannot be called this way here: assign its result, instead of giving `out`")
    assignment.update(array(out), array(result))
    return out


def missing(name: str) -> DefinitionError:
    """It names the nearest thing that works."""
    known = {
        own.rpartition(".")[2]: own
        for own in (*(f"ops.{op}" for op in BUILTINS if hasattr(BUILTINS[op], "names")), *TABLE)
        if "._" not in own
    }
    close = difflib.get_close_matches(name.rpartition(".")[2], known, 1, 0.7)
    advice = f"the nearest that is there is {known[close[0]]}" if close else "write it with slices, sums and np.where"
    return DefinitionError(f"{name} is not available in a definition: {_ADVICE.get(name, advice)}. See docs/numpy.md")
