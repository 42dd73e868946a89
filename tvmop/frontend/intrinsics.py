"""Functions for use inside definitions, for which neither NumPy nor `te` has a name."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from tvmop.errors import DefinitionError
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.autodiff import stopped
from tvmop.ir.scalars.value import Value, elementwise, native
from tvmop.ir.tensors import scans, tensor
from tvmop.ir.tensors.program import without_gradient


def stop_gradient(x: Any) -> Any:
    """`x`, a value or a whole tensor, as a constant: no gradient passes through it."""
    if tensor.is_tensor(x):
        return tensor.wrapped([without_gradient(tensor.as_tensor(x))], False, [tensor.model_of(x)])
    value = native(x)
    return Value(stopped(value.node), half=value.half) if type(value) is Value and not value.weak else x


def checked_index(position: Any, size: Any, what: str) -> Any:
    """`position`, which each call checks as it does an index: outside range(size), it is an IndexError about `what`."""
    if not isinstance(what, str):
        raise DefinitionError(f"checked_index needs a text that says what is indexed, not {what!r}")
    return elementwise(lambda own: indices.bounded(own, size, what))(position)


def running_sum(x: Any, axis: int) -> Any:
    own = tensor.as_tensor(x)
    return tensor.wrapped([scans.scan("cumsum", "sum", own, normalize_axis_index(axis, own.ndim))], several=False)
