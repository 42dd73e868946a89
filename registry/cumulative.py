"""Running totals, as NumPy's."""

from typing import Any

from tvmop.frontend.intrinsics import running_sum
from tvmop.registry.declare import ALL, Tensor, tensor_op
from tvmop.registry.matrices import flattened
from tvmop.registry.reductions import summable


@tensor_op(["(@n)->(n)", "(@n,d*)->(n,d*)"], ALL)
def cumsum(x: Tensor, axis: Any = None) -> Tensor:
    """The running sum along an axis, or of the flattened array. Its error does not grow with the number of terms."""
    return running_sum(summable(flattened(x) if axis is None else x), axis or 0)
