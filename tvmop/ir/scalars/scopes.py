"""What a traced function's values stand for, where that depends on what is being traced."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from types import FrameType
from typing import Any

# A formula's values stand for whole arrays. Those of an op over tensors are single elements.
stands_for_arrays: ContextVar[bool] = ContextVar("stands_for_arrays", default=False)
# A distribution's code asks for `ndim`, and np.any of a mask, only to skip work on arrays where it can.
in_distribution: ContextVar[bool] = ContextVar("in_distribution", default=False)
# Inside `per_element`, the whole tensors that have been read an element at a time.
tensors_in_loop: ContextVar[list[Any] | None] = ContextVar("tensors_in_loop", default=None)
COPY_MARK = "__tvmop_original__"  # names it, in the globals of a function's copy: see tvmop.frontend.substitution
_NOT_USERS = ("tvmop.", "tvm.", "tvm_ffi.", "numpy.", "scipy.", "contextlib.", "abc.")


def is_users(module: str | None) -> bool:
    """Whether a module is not one of those that tracing itself runs through."""
    return not f"{module}.".startswith(_NOT_USERS)


def is_users_code(frame: FrameType) -> bool:
    """A copy of a library's function, which is traced, counts too."""
    return is_users(frame.f_globals.get("__name__")) or bool(frame.f_globals.get(COPY_MARK))


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def per_element(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Extend a loop over values to whole tensors, in its state and in its functions. They broadcast."""

    @wraps(loop)
    def apply(*args: Any, **kwargs: Any) -> Any:
        if tensors_in_loop.get() is not None:
            return loop(*args, **kwargs)
        with setting(tensors_in_loop, tensors := list[Any]()):
            found = loop(*args, **kwargs)
        return tensors[0].__tvmop_gather__(tensors, found) if tensors else found

    return apply


def original(function: Any) -> Any:
    """The function that this is a stand-in for, or else itself."""
    function = getattr(function, COPY_MARK, function)
    source = getattr(function, "__globals__", {}).get(COPY_MARK)
    return source if source and source.__code__ is function.__code__ else function
