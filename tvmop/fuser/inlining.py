"""Which tensors are cheaper to compute again than to keep, now that their sizes are known."""

from collections.abc import Sequence

from tvmop.fuser.measures import Scale, byte_count, elements, points, work
from tvmop.fuser.unrolling import is_tiny
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, typical
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.tensor import Stage, Tensor

_CHEAP = 8  # operations, which take about as long as a store and a load
_TRIVIAL, _MOST_SITES = 4, 9  # one product, say, at each point of a stencil
_BEYOND_CACHE = 1 << 19  # bytes
_LONG_ROW = 256  # elements


def repeats(scale: Scale, owner: Tensor, sites: Sequence[tuple[Stage, Node]]) -> bool:
    """See tvmop.ir.tensors.fusion.Repeats. Steps of a tiny axis will be written out, and so share their work."""
    is_trivial = len(sites) <= _MOST_SITES and work(owner.source.values) <= _TRIVIAL
    if not (scale.is_oversized(owner) or (is_trivial and byte_count(owner) >= _BEYOND_CACHE)):
        return False
    for reader, load in sites:
        used = axes_in(load.args)
        if points(axis for axis in reader.axes if axis not in used and not is_tiny(axis)) > 1 or len(used) > owner.ndim:
            return False
    sources = tensor.walk([owner], inputs=lambda own: list(filter(scale.is_oversized, own.inputs)))
    if not all(isinstance(own.source, Stage) and own.source.combiner is None for own in sources):
        return False  # some are kept anyway, a tile at a time
    has_long_rows = elements(owner) >= _LONG_ROW * max(map(typical, owner.shape))
    return (scale.is_pairwise(owner) and has_long_rows) or work(owner.source.values) <= _CHEAP
