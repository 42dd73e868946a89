"""Schedules of formulas, of backwards, and of the fuser's kernels."""

import numpy as np
import pytest
from scipy import special
from tvm import te

import tvmop
from examples import index_expressions
from tests.checks import assert_close
from tvmop.codegen import compilation
from tvmop.tools import show


def only_block(sch):
    (block,) = sch.get_child_blocks(sch.get_sblock("root"))
    return block


def textbook(sch, block=None):
    sch.parallel(sch.fuse(*sch.get_loops(block or only_block(sch))))


def in_vectors(sch, block=None, width=8):
    steps, lanes = sch.split(sch.fuse(*sch.get_loops(block or only_block(sch))), [None, width])
    sch.parallel(steps)
    sch.vectorize(lanes)


def in_tiles(sch):
    rows, columns = sch.get_loops(only_block(sch))
    (row_tiles, row), (column_tiles, lanes) = sch.split(rows, [None, 3]), sch.split(columns, [None, 24])
    sch.reorder(column_tiles, row_tiles, row, lanes)
    sch.unroll(row)
    sch.vectorize(lanes)


def in_parts(sch):
    parts, rest = sch.split(sch.fuse(*sch.get_loops(only_block(sch))), [4, None])
    sch.parallel(parts)
    sch.vectorize(sch.split(rest, [None, 4])[1])


def on_threads(sch, block=None):
    blocks, threads = sch.split(sch.fuse(*sch.get_loops(block or only_block(sch))), [None, 128])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")


def every_block(schedule):
    def apply(sch):
        for block in sch.get_child_blocks(sch.get_sblock("root")):
            schedule(sch, block)

    return apply


def wave(**options):
    return tvmop.defop("wave", dtype="float64", **options)(lambda x, y: np.sin(x) * y)


def loops_of(op, **options):
    return show.show(op.algorithm, op.interface.variants[0], "loops", **options)


@pytest.mark.parametrize(
    "schedule",
    [
        textbook, in_vectors, in_tiles, in_parts, on_threads, lambda sch: None,
        lambda sch: textbook(sch, sch.get_sblock("compute")), lambda sch: textbook(sch, *sch.get_output_blocks("root")),
    ],
)  # fmt: skip
def test_a_formula_and_its_gradient(schedule, random):
    op, default = wave(), wave()
    op.schedule("cpu")(schedule)
    op.gradient.schedule("cpu")(schedule)
    for shapes in [(), ()], [(0, 3), 3], [(7, 1), 5], [(301, 1003), 1003], [(4, 1, 50), (5, 1)]:
        x, y = (random.normal(size=shape) for shape in shapes)
        np.testing.assert_array_equal(op(x, y), default(x, y))
        grad = random.normal(size=np.broadcast_shapes(*shapes))
        for found, expected in zip(op.vjp(grad, x, y), default.vjp(grad, x, y), strict=True):
            np.testing.assert_array_equal(found, expected)


def test_a_formulas_schedule_decides_its_vectors_and_threads():
    op = wave()
    variant = op.interface.variants[0]
    op.schedule("cpu")(lambda sch: in_vectors(sch, sch.get_sblock("wave"), 4))
    assert compilation.scheduled_unit(op.algorithm, variant, "call", "cpu").is_parallel
    assert "step_1 * T.int64(4)" in loops_of(op)
    op.schedule("cpu")(in_tiles)
    assert not compilation.scheduled_unit(op.algorithm, variant, "call", "cpu").is_parallel


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda sch: sch.cache_write(only_block(sch), 0, "local"), "can have no cache"),
        (lambda sch: sch.reorder(*sch.get_loops(only_block(sch))[::-1]), "its innermost loop must"),
        (lambda sch: sch.get_sblock("c"), "no single block named 'c'; the blocks are wave"),
        (lambda sch: sch.get_block("wave"), "write sch.get_sblock"),
        (lambda sch: sch.split(sch.get_loops(only_block(sch))[0], [4, 8]), "TVM refuses this: The product of factors"),
    ],
)
def test_what_a_formulas_schedule_cannot_do(schedule, message):
    op = wave()
    op.schedule("cpu")(schedule)
    with pytest.raises(tvmop.DefinitionError, match=f"the cpu schedule of wave.*{message}"):
        op(1.0, 2.0)


def test_a_formula_on_every_device(device, random):
    op = wave()
    for scheduled in op, op.gradient:
        scheduled.schedule("cpu")(textbook)
        scheduled.schedule("cuda")(on_threads)
    x, y = random.normal(size=(9, 50)), random.normal(size=50)
    assert_close(device.call(device.build("scheduled-formula", op).wave, x, y), np.sin(x) * y, 4)


def test_a_serial_formula_is_refused_on_a_gpu(tmp_path):
    op = wave()
    op.schedule("cuda")(lambda sch: None)
    with pytest.raises(tvmop.DefinitionError, match=r"cuda schedule of wave.*bind the parts"):
        tvmop.build(op, tmp_path / "built", target="cuda", progress=False)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("schedule", [textbook, in_vectors])
def test_the_textbook_schedule_of_a_stage_has_vectors_and_no_division(schedule, fused, random):
    op = tvmop.defop("op", signature="(l,m,n),(n)->(l,m,n)", dtype="float64")(lambda x, y: x * y + 1)
    op.schedule("cpu", fused=fused)(every_block(schedule))
    for shape in (1, 1, 1), (2, 0, 3), (2, 3, 4, 5), (30, 41, 133):
        x, y = random.normal(size=shape), random.normal(size=shape[-1])
        np.testing.assert_array_equal(op(x, y), x * y + 1)
    loops = loops_of(op)
    assert " % " not in loops and (" x8" in loops or " x16" in loops)


def product(a, b):
    k = te.reduce_axis((0, a.shape[1]))
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")


def tiled(sch, name="c", *, decomposed=False):
    block = sch.get_sblock(name)
    *batch, i, j, k = sch.get_loops(block)
    (row_tiles, rows), (column_tiles, lanes) = sch.split(i, [None, 8]), sch.split(j, [None, 32])
    sch.reorder(row_tiles, column_tiles, k, rows, lanes)
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), column_tiles)
    sch.parallel(sch.fuse(*batch, row_tiles, column_tiles))
    sch.unroll(rows)
    sch.vectorize(lanes)
    if decomposed:
        sch.decompose_reduction(block, k)


def matmul(dtype="float64"):
    return tvmop.defop("op", signature="(m,k),(k,n)->(m,n)", dtype=dtype)(product)


SIZES = [(1, 1, 1), (2, 2, 2), (3, 4, 3), (7, 5, 8), (9, 3, 13), (17, 130, 33), (70, 9, 100), (3, 0, 2), (0, 2, 2)]


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("decomposed", [False, True])
def test_a_tile_with_a_cache_stays_in_registers(decomposed, fused, random):
    op = matmul()
    op.schedule("cpu", fused=fused)(lambda sch: tiled(sch, decomposed=decomposed))
    for m, k, n in SIZES:
        a, b = random.normal(size=(3, m, k)), random.normal(size=(k, n))
        assert_close(op(a, b), a @ b, scale=100)
    loops = loops_of(op)
    assert "fma(" in loops and "workspace" not in loops and "local()" not in loops


def test_a_fused_sum_that_goes_through_its_results(random):
    def terms_outermost(sch):
        batch, i, j, k = sch.get_loops(sch.get_sblock("c"))
        sch.reorder(batch, k, i, j)

    op = matmul("int32")
    op.schedule("cpu", fused=True)(terms_outermost)
    for m, k, n in SIZES:
        a, b = (random.integers(-9, 9, shape, "int32") for shape in [(m, k), (k, n)])
        np.testing.assert_array_equal(op(a, b), a @ b)


@pytest.mark.parametrize("fused", [False, True])
def test_lanes_and_blocks_of_a_sum_by_annotation(fused):
    def schedule(sch):
        _, steps, lanes = sch.split(sch.get_loops(only_block(sch))[-1], [None, 4, 32])
        sch.annotate(steps, "block_sum", "wide")
        sch.annotate(lanes, "reduce_in_lanes", True)

    def total(x):
        k = te.reduce_axis((0, x.shape[0]))
        return te.compute((), lambda: te.sum(x[k], axis=k))

    op = tvmop.defop("op", signature="(n)->()", dtype="float32")(total)
    op.schedule("cpu", fused=fused)(schedule)
    for n in 1, 5, 33, 129, 3_000_001:
        x = np.full(n, 0.1, "float32")
        assert_close(op(x), np.float32(x.sum(dtype="float64")), 2)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda sch: sch.rfactor(sch.get_loops(only_block(sch))[-1], 0), "rfactor needs the unfused stages"),
        (lambda sch: sch.cache_write(only_block(sch), 0, "local"), "must have a constant size"),
        (lambda sch: sch.annotate(sch.get_loops(only_block(sch))[-1], "block_sum", "half"), "'plain' or 'wide'"),
        (
            lambda sch: sch.split(sch.get_loops(only_block(sch))[1], [None, 4], disable_predication=True),
            "at batch=.* is not what the default schedule gives",
        ),
    ],
)
def test_what_a_fused_schedule_cannot_do(schedule, message):
    op = matmul()
    op.schedule("cpu", fused=True)(schedule)
    with pytest.raises(tvmop.DefinitionError, match=message):
        op(np.ones((2, 2)), np.ones((2, 2)))


@pytest.mark.parametrize("fused", [False, True])
def test_the_backward_of_a_product(fused, random):
    op = matmul()
    op.gradient.schedule("cpu", fused=fused)(lambda sch: [tiled(sch, name) for name in ("d_a", "d_b")])
    op.schedule("cpu")(tiled)  # which must not lose the backward's
    for m, k, n in SIZES:
        a, b, grad = (random.normal(size=shape) for shape in [(3, m, k), (k, n), (3, m, n)])
        d_a, d_b = op.vjp(grad, a, b)
        assert_close(d_a, grad @ b.T, scale=100)
        assert_close(d_b, (a.transpose(0, 2, 1) @ grad).sum(0), scale=100)
    assert loops_of(op, of_gradient=True) != loops_of(matmul(), of_gradient=True)


def outermost(sch, block):
    for loop in sch.get_loops(block)[:1]:
        if sch.get(block).iter_vars[0].iter_type == 0:
            sch.parallel(loop)


def test_a_backward_on_every_device(device, random):
    default, op = (
        tvmop.defop("op", signature="(n),(n),(n)->(n)", dtype="float64")(index_expressions.layer_norm.__wrapped__)
        for _ in range(2)
    )
    for target in "cpu", "cuda":
        op.gradient.schedule(target)(every_block(outermost))
    arrays = [random.normal(size=shape) for shape in [(5, 31), (5, 31), 31, (1, 31)]]
    found = device.call(device.build("scheduled-backward", op).op.vjp, *arrays)
    for own, expected in zip(found, default.vjp(*arrays), strict=True):
        assert_close(own, expected, scale=100)


def test_a_backward_with_a_scatter_keeps_its_default_for_that(random):
    def picked(table, ids):
        rows = te.compute((ids.shape[0], table.shape[1]), lambda i, j: table[ids[i], j], name="rows")
        return te.compute(rows.shape, lambda i, j: special.expit(rows[i, j]), name="y")

    op = tvmop.defop("op", signature="(v,d),(n)->(n,d)", dtype=[("float64", "int64")])(picked)
    op.gradient.schedule("cpu")(lambda sch: in_vectors(sch, sch.get_sblock("y")))
    table, ids, grad = random.normal(size=(5, 19)), random.integers(0, 5, (2, 11)), random.normal(size=(2, 11, 19))
    expected, y = np.zeros_like(table), special.expit(table[ids])
    np.add.at(expected, ids, grad * y * (1 - y))
    assert_close(op.vjp(grad, table, ids)[0], expected, scale=100)
    with pytest.raises(IndexError):
        op.vjp(grad, table, ids + 5)


def test_a_sum_over_leading_axes_must_not_be_stored_twice():
    def early_stores(sch):
        block = sch.get_sblock("d_b")
        sch.reverse_compute_at(sch.cache_write(block, 0, "local"), sch.get_loops(block)[-1])

    op = matmul()
    op.gradient.schedule("cpu", fused=True)(early_stores)
    with pytest.raises(tvmop.DefinitionError, match="the number of stores to d_b"):
        op.vjp(np.ones((3, 2, 2)), np.ones((3, 2, 2)), np.ones((2, 2)))


@pytest.mark.parametrize("which", ["forward", "backward"])
def test_the_gradient_of_a_maximum_of_sums_that_another_schedule_has_rounded(which, random):
    def largest_row(x):
        j, i = te.reduce_axis((0, x.shape[1])), te.reduce_axis((0, x.shape[0]))
        rows = te.compute(x.shape[:1], lambda i: te.sum(x[i, j], axis=j))
        return te.compute((), lambda: te.max(rows[i], axis=i))

    op = tvmop.defop("op", signature="(m,n)->()", dtype="float32")(largest_row)
    (op if which == "forward" else op.gradient).schedule("cpu")(lambda sch: None)
    x = random.normal(size=(20, 3, 1000)).astype("float32")
    expected = np.broadcast_to((x.sum(-1).argmax(-1)[:, None] == np.arange(3))[..., None], x.shape)
    np.testing.assert_array_equal(op.vjp(np.ones(20, "float32"), x, output=op(x))[0], expected)
    value, (found,) = op.value_and_vjp(np.ones(20, "float32"), x)
    np.testing.assert_array_equal(found, expected)
    assert_close(value, op(x), scale=1000)


@pytest.mark.parametrize("fused", [False, True])
def test_ctrl_c_stops_a_serial_schedule(fused, run_python):
    program = f"""
        import os, signal, threading
        import numpy as np
        from tvm import te
        import tvmop

        @tvmop.defop(signature="(n)->()", dtype="float64")
        def total(x):
            k = te.reduce_axis((0, x.shape[0]))
            return te.compute((), lambda: te.sum(np.cos(x[k]), axis=k), name="total")

        @total.schedule("cpu", fused={fused})
        def serial(sch):
            sch.split(sch.get_loops(sch.get_sblock("total"))[-1], [None, 4])

        total(np.ones(3))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            total(np.broadcast_to(1.0, 10**15))
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(program) == "stopped"
