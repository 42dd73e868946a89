"""The defaults are s_tir schedules: their factors change only speed, and a user can paste their steps."""

import numpy as np
import pytest
from tvm import s_tir, te

import tvmop
from examples import index_expressions
from tests.checks import assert_close
from tvmop.codegen.lowering import defaults, traits
from tvmop.format import specialisation
from tvmop.schedules.cpu import contraction, elementwise, reduction, steps
from tvmop.tools import show


def summed(x, axis):
    k = te.reduce_axis((0, x.shape[axis]))
    return te.compute((x.shape[1 - axis],), lambda i: te.sum(x[i, k] if axis else x[k, i], axis=k))


def windows(x):
    k = te.reduce_axis((0, 3))
    return te.compute((x.shape[0], x.shape[1] - 2), lambda i, j: te.sum(x[i, j + k], axis=k))


def matrix(formula, result):
    return lambda: tvmop.defop("op", signature=f"(m,n)->{result}", dtype="float32")(formula)


# Each kind of kernel: how to make an op, what it should give, and the shapes to try.
LONG = [(3, 5), (2, 37), (300, 70), (5, 9001)]
CASES = {
    "formula": (lambda: tvmop.defop("op", dtype="float32")(lambda x: x * 3), lambda x: x * 3, LONG),
    "map": (matrix(lambda x: x * 3, "(m,n)"), lambda x: x * 3, LONG),
    "heavy map": (
        matrix(lambda x: np.exp(x) * np.log(x) * np.tanh(x), "(m,n)"),
        lambda x: np.exp(x) * np.log(x) * np.tanh(x),
        LONG,
    ),
    "rows": (matrix(lambda x: summed(x, 1), "(m)"), lambda x: x.sum(1), LONG),
    "columns": (matrix(lambda x: summed(x, 0), "(n)"), lambda x: x.sum(0), LONG),
    "windows": (matrix(windows, "(m,k)"), lambda x: x[:, :-2] + x[:, 1:-1] + x[:, 2:], LONG),
    "tiles": (
        matrix(lambda x: index_expressions.sqdist.__wrapped__(x, x), "(m,m)"),
        lambda x: ((x[:, None] - x) ** 2).sum(-1),
        [(2, 2), (3, 4), (7, 5), (21, 9), (75, 300)],
    ),
}
FACTORS = [
    (elementwise, "FORMULA_VECTORS", "formula"), (elementwise, "TASK", "map"), (steps, "LIGHT_VECTORS", "map"),
    (steps, "MEDIUM_VECTORS", "heavy map"), (steps, "LIGHT_VECTORS", "rows"), (steps, "LIGHT_VECTORS", "columns"),
    (reduction, "BLOCK", "rows"), (reduction, "TASK", "rows"), (reduction, "STRIP", "columns"),
    (reduction, "STRIP", "windows"), (reduction, "ROWS", "columns"), (reduction, "TASK_ROWS", "columns"),
    (contraction, "VECTORS", "tiles"), (contraction, "ROWS", "tiles"), (contraction, "BLOCK", "tiles"),
]  # fmt: skip


def shown(op, stage, **options):
    return show.show(op.algorithm, op.interface.variants[0], stage, **options)


@pytest.fixture
def forget_schedules(monkeypatch, tmp_path):
    """A factor is in a kernel's key only by way of its source file, so a patched one needs a cache of its own."""

    def forget():
        for cached in defaults.loops, traits._of_default:
            cached.cache_clear()

    monkeypatch.setenv("TVMOP_CACHE_DIR", str(tmp_path))
    yield forget
    forget()


def test_every_factor_is_tried():
    for module in elementwise, reduction, contraction, steps:
        public = {name for name, value in vars(module).items() if type(value) is int and not name.startswith("_")}
        assert public <= {name for own, name, _ in FACTORS if own in (module, steps)}


@pytest.mark.parametrize("scale", [0.5, 2])
@pytest.mark.parametrize(("module", "name", "case"), FACTORS, ids=lambda own: own if isinstance(own, str) else "")
def test_a_factor_changes_the_schedule_and_no_value(module, name, case, scale, forget_schedules, monkeypatch, random):
    make, reference, shapes = CASES[case]
    before = shown(make(), "schedule")
    monkeypatch.setattr(module, name, int(getattr(module, name) * scale))
    forget_schedules()
    op = make()
    assert shown(op, "schedule") != before
    for shape in shapes:
        x = random.uniform(2, 3, shape).astype("float32")
        assert_close(op(x), reference(x.astype("float64")).astype("float32"), 16)


def pasted(text):
    return lambda sch: exec(text, {"sch": sch})


@pytest.mark.parametrize("case", CASES)
def test_the_printed_default_gives_the_same_bits(case, random, monkeypatch):
    monkeypatch.setattr(specialisation, "LARGE_CALL", 1 << 62)  # it is the default for any sizes that is printed
    make, _, shapes = CASES[case]
    default, own = make(), make()
    text = shown(default, "schedule")
    assert len(text.splitlines()) < 30
    own.schedule("cpu", fused=True)(pasted(text))
    for shape in shapes:
        x = random.uniform(2, 3, (3, *shape)).astype("float32")
        np.testing.assert_array_equal(own(x), default(x))


def test_the_printed_default_of_a_backward_gives_the_same_bits(random):
    default, own = (
        tvmop.defop("op", signature="(n),(n),(n)->(n)", dtype="float32")(index_expressions.layer_norm.__wrapped__)
        for _ in range(2)
    )
    own.gradient.schedule("cpu", fused=True)(pasted(shown(default, "schedule", of_gradient=True)))
    arrays = [random.normal(size=shape).astype("float32") for shape in [(50, 131), (50, 131), 131, 131]]
    for found, expected in zip(own.vjp(*arrays), default.vjp(*arrays), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("case", CASES)
def test_no_default_divides_at_each_step(case):
    loops = shown(CASES[case][0](), "loops").partition("for ")[2]
    assert " % " not in loops


def test_tvm_cannot_say_a_vector_of_a_sums_terms():
    """Which is why there is an annotation for it."""
    x = te.placeholder((4, 16))
    sch = s_tir.Schedule(te.create_prim_func([x, summed(x, 1)]))
    with pytest.raises(s_tir.ScheduleError):
        sch.vectorize(sch.get_loops(sch.get_sblock("compute"))[1])
