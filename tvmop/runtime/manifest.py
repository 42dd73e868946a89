"""manifest.json: what a built library holds. docs/library-format.md describes each field."""

import json
import os
from typing import Any

from tvmop.errors import LibraryError
from tvmop.interface import Interface, Kernel, Parameters, Variant, freeze

FORMAT = 1
FILE_NAME = "manifest.json"
Record = dict[str, Any]


def encode_op(interface: Interface, kernels: dict[tuple[Variant, str], Kernel], targets: tuple[str, ...]) -> Record:
    parameters = interface.parameters
    variants = [
        {**variant._asdict(), "kernels": {role: kernel.symbol for (v, role), kernel in kernels.items() if v == variant}}
        for variant in interface.variants
    ]
    fields = {name: value for name, value in interface._asdict().items() if name != "parameters"}
    return fields | {
        "arguments": parameters.arguments, "defaults": parameters.defaults, "attrs": parameters.attrs,
        "targets": targets, "variants": variants,
        "kernels": {kernel.symbol: kernel[1:] for kernel in kernels.values()},
    }  # fmt: skip


def decode_op(name: str, record: Record) -> tuple[Interface, dict[tuple[Variant, str], Kernel]]:
    variants, kernels = [], {}
    for entry in record["variants"]:
        variants.append(Variant(*(freeze(entry[field]) for field in Variant._fields)))
        for role, symbol in entry["kernels"].items():
            kernels[variants[-1], role] = Kernel(symbol, *freeze(record["kernels"][symbol]))
    fields = {field: freeze(record[field]) for field in Interface._fields if field not in ("parameters", "variants")}
    parameters = Parameters(name, record["arguments"], record["defaults"], record["attrs"])
    return Interface(parameters, variants=tuple(variants), **fields), kernels


def read(folder: str) -> Record:
    path = os.path.join(folder, FILE_NAME)
    try:
        with open(path, encoding="utf-8") as file:
            manifest = json.load(file)
        version = manifest["format"]
        if version > FORMAT:
            raise LibraryError(f"{path} has format {version}, and this tvmop reads up to {FORMAT}: upgrade tvmop")
        if not all(isinstance(manifest[section], dict) for section in ("files", "ops")):
            raise TypeError("files and ops must be objects")
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(f"{folder} is not a built library (it has no {FILE_NAME}): see `tvmop build`") from None
    except (ValueError, KeyError, TypeError) as error:
        raise LibraryError(f"{path} is damaged, or not tvmop's ({error!r}): build the library again") from None
    return manifest
