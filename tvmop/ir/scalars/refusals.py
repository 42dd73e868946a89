"""What Python can ask of an array or a number that a symbolic one cannot answer, and what to write instead."""

from collections.abc import Callable
from typing import Any, NoReturn

from tvmop.errors import DefinitionError

TRUTH = (
    "`if`, `while`, `and`, `or`, `not`, `in`, min() and max() cannot test a symbolic value, which stands for many: "
    "use np.where(condition, a, b), &, | and ~, np.minimum and np.maximum"
)
CONVERSION = (
    "a symbolic value cannot become a number or one of NumPy's arrays. On an array call NumPy's ufuncs, not math "
    "functions or float(). In place of range(n), work on the whole axis, use te.reduce_axis or steps.range, or make n "
    "a number in the signature. For a table or a list that is not a global array, write np.asarray(table)[k]"
)
HASHING = "a symbolic value cannot be looked up in a set, a dict or a cache: compare it with ==, and join tests with |"
FORMATTING = "a symbolic value has no digits to format"
NO_AXES = "this value is one element, so it has no {}. For an op over whole arrays, give defop a signature"
IN_A_LOOP = (
    "in while_loop and find_root each element runs by itself, so what depends on their state has no {}: "
    "write a loop over whole tensors with tvmop.routine"
)


class MissingAttribute(DefinitionError, AttributeError):
    """Also an AttributeError, for `hasattr`."""


def refusing(reason: str) -> Callable[..., Any]:
    """A method that raises."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise DefinitionError(reason)

    return refuse
