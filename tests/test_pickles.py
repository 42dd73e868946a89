"""A pickled op carries its compiled library."""

import pickle

import cloudpickle
import pytest

import tvmop


@tvmop.defop(dtype="float64")
def cube(x):
    return x * x * x


def test_definitions_of_any_kind_unpickle_without_a_compiler(run_python):
    run_python("""
    import cloudpickle, pickle, tvmop

    @tvmop.defop(dtype="float64")
    def cube(x):
        return x * x * x

    def scaled(factor):
        return tvmop.defop("scaled", dtype="float64")(lambda x: x * factor)

    ops = [cube, scaled(2), scaled(3), cube.gradient, cube.gradient.gradient]
    for module in pickle, cloudpickle:
        open(module.__name__ + ".bin", "wb").write(module.dumps(ops))
    """)
    program = """
    import pickle, sys

    cube = "another thing of that name"
    for name in "pickle.bin", "cloudpickle.bin":
        own, twice, thrice, first, second = pickle.load(open(name, "rb"))
        found = own(2.0), own.vjp(1.0, 2.0)[0], twice(2.0), thrice(2.0), first(1.0, 2.0)[0], second(1.0, 1.0, 3.0)[1]
        assert found == (8, 12, 4, 6, 12, 18), found
    print("tvm" in sys.modules)
    """
    assert run_python(program) == "False"


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_a_definition_that_is_here_comes_back_unless_it_has_changed(module, monkeypatch):
    pickled = module.dumps(cube)
    assert pickle.loads(pickled) is cube
    monkeypatch.setitem(globals(), "cube", tvmop.defop("cube", dtype="float64")(lambda x: x * x))
    assert pickle.loads(pickled)(2.0) == 8


def test_a_pickle_has_the_latest_rule():
    op = tvmop.defop("twice", dtype="float64")(lambda x: 2 * x)
    before = pickle.dumps(op)
    op.backward(lambda grad, x: 5 * grad, check=False)
    assert [pickle.loads(own).vjp(1.0, 1.0)[0] for own in (before, pickle.dumps(op))] == [2, 5]
