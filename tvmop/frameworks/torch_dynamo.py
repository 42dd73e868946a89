"""The call that torch.compile records without looking inside. It is apart because Dynamo is slow to import."""

from typing import Any

import torch

from tvmop.runtime.op import Op


@torch.compiler.allow_in_graph
def in_graph(token: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return Op.by_token[token].call_in_full(None, args, kwargs)
