"""Data-dependent iteration inside a formula."""

from collections.abc import Callable, Sequence
from typing import Any

from tvmop import dtypes
from tvmop.errors import DefinitionError
from tvmop.language import graph
from tvmop.language.graph import Function, Loop, Node
from tvmop.language.value import Value, kind_of, lift


def while_loop(condition: Callable[..., Any], body: Callable[..., Any], state: Any, *, max_steps: int) -> Any:
    """For each element, repeat `state = body(*state)` while `condition(*state)` holds, at most `max_steps` times.

    `state` is a value or a tuple of values. A Python float in it takes the dtype of the floats beside it.
    """
    if not isinstance(max_steps, int) or not 0 <= max_steps < 2**31:
        raise DefinitionError(f"while_loop: max_steps must be an integer from 0 to 2**31 - 1, not {max_steps!r}")
    several = isinstance(state, tuple | list)
    given = list(state) if several else [state]
    floats = [kind for kind in map(kind_of, given) if isinstance(kind, str) and kind in dtypes.FLOATS]
    float_type = dtypes.common(*floats) if floats else "float64"
    initial = [lift(entry, float_type if type(entry) is float else None).node for entry in given]

    def step(current: Sequence[Node]) -> list[Node]:
        values = [Value(node) for node in current]
        following = body(*values)
        following = list(following) if isinstance(following, tuple | list) else [following]
        if len(following) != len(current):
            raise DefinitionError(f"while_loop: the state has {len(current)} values, but body gives {len(following)}")
        return [lift(condition(*values), "bool").node, *map(_keep_dtype, following, current)]

    final = tuple(map(Value, loop(initial, step, max_steps)))
    return final if several else final[0]


def _keep_dtype(following: Any, current: Node) -> Node:
    if dtypes.category(dtypes.name_of(kind_of(following))) > dtypes.category(current.dtype):
        raise DefinitionError(
            f"while_loop: a state value starts as {current.dtype}, but body makes it {lift(following).dtype}"
        )
    return lift(following, current.dtype).node


def loop(initial: Sequence[Node], step: Callable[[Sequence[Node]], Sequence[Node]], max_steps: int) -> tuple[Node, ...]:
    """Trace `step` once, and close it: what does not depend on the state is computed before the loop."""
    state = [graph.make("input", node.dtype, attr=object()) for node in initial]
    results = step(state)
    varying = graph.dependents(results, state)
    used = [*results, *(arg for node in graph.walk(results) if node in varying for arg in node.args)]
    invariants = list(
        dict.fromkeys(node for node in used if node not in varying and node.op not in ("constant", "feature"))
    )
    types = tuple(node.dtype for node in (*state, *invariants))
    closed = graph.substitute(results, dict(zip((*state, *invariants), graph.parameters(types), strict=True)))
    node = graph.make("loop", graph.TUPLE, *initial, *invariants, attr=Loop(Function(types, closed), max_steps))
    return graph.items(node, types[: len(state)])
