"""A schedule sees a kernel as one sum or one store. This puts a fused stage's own stores in its place."""

from tvmop.codegen.lowering.frame import box_length
from tvmop.codegen.lowering.nests import Nest
from tvmop.codegen.lowering.outlines import RESULT
from tvmop.ir.scalars import graph
from tvmop.ir.tensors.fused import FusedStage
from tvmop.ir.tensors.statements import Statement
from tvmop.ir.tensors.tensor import Tensor


def with_stores(nest: Nest, stage: FusedStage) -> Nest:
    return tuple(new for statement in nest for new in _expanded(statement, stage))


def _expanded(statement: Statement, stage: FusedStage) -> Nest:
    if statement.kind not in ("write", "reduce"):
        return (statement._replace(body=with_stores(statement.body, stage)),)
    (point,), found = graph.find(statement.nodes, "point"), []
    for number, store in enumerate(stage.stores):
        positions, dtype = statement.nodes[0].args if store.is_total else point.args, store.value.dtype
        result = Tensor(RESULT, tuple(map(box_length, range(len(positions)))), dtype, frozenset(), position=number)
        place, value = result[positions].node, graph.make("point", dtype, *point.args, attr=number)
        if store.is_total:
            term = graph.make("term", dtype, value, attr=stage.combiner)
            found.append(Statement("reduce", (place, term, statement.nodes[2])))
        else:
            found.append(Statement("write", (place, value)))
    return tuple(found)
