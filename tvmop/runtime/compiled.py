"""A kernel that is in memory."""

from typing import NamedTuple

from tvmop.promotion import Signature


class Compiled(NamedTuple):
    address: int
    inputs: Signature
    outputs: Signature
    cost: int
