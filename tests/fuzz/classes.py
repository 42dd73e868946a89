"""Has small calls compiled as large ones are. What the compiler expects of a size may change only its speed."""

from contextlib import contextmanager
from unittest import mock

from tvmop.format import specialisation
from tvmop.format.specialisation import Range

_TYPICAL = 12, 96, 768, 768, 6144, 65536


@contextmanager
def taken_for_large(random):
    """Each size is compiled in, or is expected to be of any length."""
    honest, expected = specialisation.class_of, {}

    def bounds(name, size):
        if name not in expected:
            is_exact = size <= 256 and random.random() < 0.5
            expected[name] = Range(size, size, size) if is_exact else Range(1, 1 << 40, random.choice(_TYPICAL))
        return expected[name]

    def class_of(call, earlier):
        own = honest(call, ())
        return own._replace(
            sizes=tuple((name, bounds(name, call.sizes[name])) for name, _ in own.sizes),
            items=own.items._replace(typical=random.choice(_TYPICAL) if own.patterns else 1),
            lifts=own.lifts and random.random() < 0.7,
        )

    with mock.patch.multiple(specialisation, LARGE_CALL=1, class_of=class_of):
        yield
