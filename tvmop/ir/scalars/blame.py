"""Names the op, and the user's line, in an error from tracing or differentiating a definition."""

import inspect
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tvmop import errors
from tvmop.errors import DefinitionError

_PACKAGE = os.path.dirname(errors.__file__) + os.sep


@contextmanager
def blaming(name: str, doing: str = "tracing the op", function: Any = None) -> Iterator[None]:
    """Name the op or the schedule, and the line of its definition, in an error from running that.

    An error about what `function` has returned gets its first line.
    """
    try:
        yield
    except Exception as error:
        if hasattr(error, "op"):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [
            frame
            for frame in frames
            if not frame.filename.startswith((_PACKAGE, inspect.getfile(contextmanager))) and not _is_tvms(frame)
        ]
        place = f" ({theirs[0].filename}, line {theirs[0].lineno})" if theirs else ""
        if not theirs and (code := getattr(function, "__code__", None)):
            place = f" ({code.co_filename}, line {code.co_firstlineno})"
        if not isinstance(error, DefinitionError):
            if not theirs or not any(map(_is_tvms, frames)):
                error.add_note(f"while {doing} {name}{place}")
                raise
            raise _blamed(DefinitionError(f"TVM refuses this: {_reason_first(error)}"), name, place) from error
        _blamed(error, name, place)
        raise


def _reason_first(error: Exception) -> str:
    """A schedule's error has its reason last, after a listing of the loops that it points into."""
    listing, marker, reason = str(error).rpartition("Error message: ")
    return f"{reason.strip()}\n\n{listing.strip()}" if marker else reason


def _is_tvms(frame: traceback.FrameSummary) -> bool:
    return f"{os.sep}tvm{os.sep}" in frame.filename


def _blamed(error: DefinitionError, name: str, place: str) -> DefinitionError:
    error.op, error.args = name, (f"{name}{place}: {error}",)  # type: ignore[attr-defined]
    return error
