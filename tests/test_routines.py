"""tvmop.routine: loops that carry state, over tensors."""

import numpy as np
import pytest

import tvmop
from tests.checks import assert_close, assert_same_bits


def as_op(body, signature="(n)->(n)"):
    return tvmop.defop(body.__name__, signature=signature, dtype="float64", order=0)(lambda x: tvmop.routine(body, x))


def decayed(steps, x):
    y, state = steps.array(x.shape, x.dtype), steps.variable(0, x.dtype)
    for i in steps.range(x.shape[0]):
        state.value = state.value / 2 + x[i]
        y[i] = state.value
    return y


def until_negative(steps, x):
    """The sum and the count of the elements before the first negative one, and a histogram of them."""
    total, histogram, count = steps.array((), x.dtype), steps.array((4,), "int32"), steps.variable(0)
    for i in steps.range(x.shape[0]):
        steps.stop_unless(x[i] >= 0)
        total[()] += x[i]
        count.value += 1
        with steps.when(x[i] < 4):
            histogram[np.clip(x[i].astype("int64"), 0, 3)] += 1
    return total, steps.array((), "int64", lambda: count.value), histogram


def test_a_recurrence(device, random):
    x = random.normal(size=(3, 23, 9))
    weights = np.triu(0.5 ** (np.arange(9) - np.arange(9)[:, None]))
    assert_close(device.call(device.build("decayed", as_op(decayed)).decayed, x), x @ weights, scale=1)


def test_each_item_stops_by_itself(device, random):
    x = random.uniform(-1, 6, (70, 11))
    op = device.build("until_negative", as_op(until_negative, "(n)->(),(),(4)")).until_negative
    total, count, histogram = device.call(op, x)
    taken = np.cumsum(x < 0, 1) == 0
    assert_close(total, (x * taken).sum(1))
    assert_same_bits(count, taken.sum(1))
    assert_same_bits(histogram, ((np.floor(x)[..., None] == np.arange(4)) & taken[..., None]).sum(1, dtype="int32"))


def out_of_range(steps, x):
    return steps.array(x.shape, x.dtype, lambda i: x[x[i].astype("int64")])


def breaks(steps, x):
    loop = steps.range(3)
    next(loop)
    return steps.array(x.shape, x.dtype)


def leaks(steps, x):
    y = steps.array(x.shape, x.dtype)
    for i in steps.range(x.shape[0]):
        last = y[i]
    return steps.array(x.shape, x.dtype, lambda _: last)


@pytest.mark.parametrize(
    ("body", "message"), [(out_of_range, "np.clip"), (breaks, "stop_unless"), (leaks, "after the loop")]
)
def test_bad_routines(body, message):
    with pytest.raises(tvmop.DefinitionError, match=message):
        as_op(body)(np.ones(3))


def test_a_routine_needs_a_hand_written_gradient():
    with pytest.raises(tvmop.DefinitionError, match=r"routine decayed has no derivative.*@op.backward"):
        as_op(decayed).vjp(np.ones(3), np.ones(3))
