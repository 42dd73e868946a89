"""A schedule changes speed, not meaning; and every stage can be printed."""

import numpy as np
import pytest
from scipy import special
from tvm import te, topi

import tvmop
from examples import index_expressions
from tests.checks import assert_close
from tvmop.tools import cli


def tiled(sch):
    block = sch.get_sblock("compute")
    i, j, k = sch.get_loops(block)
    (rows, row), (columns, lane) = sch.split(i, [None, 4]), sch.split(j, [None, 8])
    sch.reorder(rows, columns, k, row, lane)
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), columns)
    sch.parallel(rows)
    sch.unroll(row)
    sch.vectorize(lane)
    sch.decompose_reduction(block, k)


def bound(sch):
    blocks, threads = sch.split(sch.fuse(*sch.get_loops(sch.get_sblock("compute"))[:2]), [None, 64])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")


def factored(sch):
    _, part = sch.split(sch.get_loops(sch.get_sblock("compute"))[2], [None, 4])
    sch.rfactor(part, 0)


def with_schedule(formula, signature, schedule):
    op = tvmop.defop("op", signature=signature, dtype="float64")(formula)
    for target in "cpu", "cuda":
        op.schedule(target)(schedule)
    return op


def sqdist(schedule):
    return with_schedule(index_expressions.sqdist.__wrapped__, "(m,d),(n,d)->(m,n)", schedule)


@pytest.mark.parametrize("schedule", [tiled, bound, factored, lambda sch: None], ids=lambda f: f.__name__.strip("<>"))
def test_scheduled_distances(device, schedule, random):
    op = device.build(f"scheduled-{schedule.__name__.strip('<>')}", sqdist(schedule)).op
    for shapes in [(2, 7, 5), (19, 5)], [(150, 30), (130, 30)], [(3, 0), (2, 0)]:
        a, b = (random.normal(size=shape) for shape in shapes)
        assert_close(device.call(op, a, b), ((a[..., None, :] - b) ** 2).sum(-1), 4)


def test_stages_moved_into_one_another(device, random):
    def by_row(sch):
        rows, _ = sch.get_loops(sch.get_sblock("T_softmax_norm"))
        for name in "expsum", "exp", "maxelem":
            sch.compute_at(sch.get_sblock(f"T_softmax_{name}"), rows)
        sch.parallel(rows)

    op = device.build("scheduled-softmax", with_schedule(lambda x: topi.nn.softmax(x), "(m,n)->(m,n)", by_row)).op
    x = random.normal(size=(300, 200)) - 1e300 * (np.arange(300) == 7)[:, None]
    assert_close(device.call(op, x), special.softmax(x, -1), 10)


def test_the_schedule_decides_the_order_of_a_sum():
    x = np.array([1e17, *[1.0] * 200, -1e17])
    assert with_schedule(lambda x: topi.sum(x), "(n)->()", lambda sch: None)(x) == 0


def test_a_scheduled_gather_is_still_checked():
    op = tvmop.defop("op", signature="(n),(k)->(k)", dtype=[("float64", "int64")])(
        lambda x, i: te.compute(i.shape, lambda j: x[i[j]])
    )
    op.schedule("cpu")(lambda sch: sch.vectorize(sch.split(*sch.get_loops(sch.get_sblock("compute")), [None, 4])[1]))
    np.testing.assert_array_equal(op(np.arange(9.0), [8, 1, 3, 3, 0]), [8, 1, 3, 3, 0])
    with pytest.raises(IndexError):
        op(np.arange(9.0), [2**50])


def test_what_a_schedule_cannot_do():
    def shared_sum(sch):
        sch.bind(sch.get_loops(sch.get_sblock("compute"))[2], "threadIdx.x")

    with pytest.raises(tvmop.DefinitionError, match="only the outermost loops"):
        sqdist(shared_sum)(np.ones((2, 2)), np.ones((2, 2)))
    with pytest.raises(tvmop.DefinitionError, match="needs a target"):
        tvmop.defop("op")(lambda x: x).schedule("tpu")


SQDIST = f"{index_expressions.__file__}:sqdist"


@pytest.mark.parametrize(
    ("op", "stage", "expected"),
    [
        (SQDIST, "expr", "compute[i, j] += "),
        (SQDIST, "backward", "d_a: float32(m, d)"),
        (SQDIST, "schedule", "contraction"),
        (SQDIST, "asm", "tvmop_stage_"),
        (SQDIST, "cuda", "__global__"),
        ("multiply", "expr", "return a * b"),
        ("lgamma", "backward", "_grad * digamma(x)"),
        ("exp", "schedule", "sch.vectorize(fused1)"),
        ("exp", "asm", "tvmop_exp_"),
        ("exp", "cuda", "expf("),
    ],
)
def test_show(op, stage, expected, capsys):
    assert cli.main(["show", op, "--stage", stage]) == 0
    assert expected in capsys.readouterr().out
