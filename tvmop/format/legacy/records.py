"""An op's record in an old manifest, as today's descriptions and as variants that can be run.

Each function that runs one takes what an entry does (see tvmop.format.abi): an array or None for each input, output
and check, and the flags of each. It returns the number of the check that has failed, if any.
"""

from __future__ import annotations

import binascii
import json
import zlib
from collections.abc import Sequence
from typing import Any

from tvmop.format import tensor_abi
from tvmop.format.abi import ADDING, PRESENT, SAVED
from tvmop.format.dtypes import to_numpy
from tvmop.format.interface import Attrs, Interface, Kernel, Parameters, Variant, freeze
from tvmop.format.legacy import formulas, programs
from tvmop.format.legacy.views import Device, View

_KEPT = (
    "doc",
    "returns_tuple",
    "differentiable",
    "ndim",
    "auto_broadcast",
    "aliases",
    "refuses_bool",
    "natural",
    "forms",
)


def decode_op(name: str, record: dict[str, Any]) -> tuple[Interface, dict[tuple[Variant, str], Any]]:
    """For each variant and role, a Kernel, or the text that `Steps` reads."""
    variants, kernels = [], {}
    for entry in record["variants"]:
        variants.append(Variant(Attrs(freeze(entry["attrs"])), freeze(entry["inputs"]), freeze(entry["outputs"])))
        for role, symbol in entry["kernels"].items():
            found = record["kernels"][symbol]
            kernels[variants[-1], role] = found if isinstance(found, str) else Kernel(symbol, *freeze(found))
    declared = record["arguments"], record["defaults"], record["attrs"], record.get("keyword_only", ())
    parameters = Parameters(name, *declared, [variant.inputs for variant in variants])
    fields = {field: freeze(record[field]) for field in _KEPT if field in record}
    return Interface(parameters, variants=tuple(variants), **fields), kernels


def run_formula(kernel: Kernel, device: Device, arrays: Sequence[Any], flags: Sequence[int], *_: Any) -> None:
    views, count = _views(device, arrays, flags), len(kernel.inputs)
    outputs = {position - count: view for position, view in views.items() if position >= count}
    added = {k for k in outputs if flags[count + k] & ADDING}
    dtypes = list(map(to_numpy, kernel.inputs + kernel.outputs))
    formulas.run(device, kernel.symbol, dtypes, [views[i] for i in range(count)], outputs, added)


def run_copy(device: Device, arrays: Sequence[Any], flags: Sequence[int], *_: Any) -> None:
    device.copy(*map(device.view, arrays), adding=bool(flags[1] & ADDING))


class Steps:
    """A variant of an op over tensors."""

    def __init__(self, text: str, target: str) -> None:
        self._program = program = programs.Program(
            *freeze(json.loads(zlib.decompress(binascii.a2b_base64(text)))[target])
        )
        tensors = tuple(tensor_abi.Tensor(*fields) for fields in program.tensors)
        checks = tuple(tensor_abi.Check(*fields) for fields in program.checks)
        self.description = tensor_abi.Program(tensors, program.inputs, program.outputs, program.like, checks, (), {})
        steps = programs.steps_of(program)[::-1]
        self.last_symbol = next((schedule[0] for step in steps for schedule in step.schedules.values()), "")

    def run(self, device: Device, arrays: Sequence[Any], flags: Sequence[int], sizes: Any, checked: bool) -> int | None:
        program, views = programs.chosen(self._program, sizes), _views(device, arrays, flags)
        numbers = (*program.inputs, *program.outputs, *(found for _, found, *_ in program.checks))
        present = {position: number for position in views if (number := numbers[position]) is not None}
        given = {number: views[position] for position, number in present.items() if position < len(program.inputs)}
        wanted = {position: number for position, number in present.items() if position >= len(program.inputs)}
        run, checks = programs.Run(device, program, sizes, given), program.checks if checked else ()
        run.compute([*wanted.values(), *(count for count, *_ in checks)])
        for failed, (count, *_) in enumerate(checks):
            if not device.is_zero(run.views[count]):
                return failed
        for position, number in wanted.items():
            device.copy(run.views[number], run.padded(number, views[position]), adding=bool(flags[position] & ADDING))
        return None


def _views(device: Device, arrays: Sequence[Any], flags: Sequence[int]) -> dict[int, View]:
    """Saved results are computed again."""
    pairs = enumerate(zip(arrays, flags, strict=False))
    return {position: device.view(array) for position, (array, own) in pairs if own & (PRESENT | SAVED) == PRESENT}
