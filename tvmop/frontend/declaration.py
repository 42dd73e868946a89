"""@tvmop.defop: its options are checked, and a Python function becomes a definition."""

from __future__ import annotations

import functools
import inspect
import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.format.interface import CALL_OPTIONS, GRADIENT_SUFFIX, Parameters, as_python, freeze
from tvmop.format.promotion import Signature
from tvmop.format.signatures import Signature as CoreShapes
from tvmop.frontend import mxnet_style, samplers, shape_options
from tvmop.frontend.definition import TARGETS, Definition
from tvmop.frontend.tensor_tracing import TensorTraced
from tvmop.frontend.tracing import Traced
from tvmop.runtime.tensor.binding import axis_keywords

_CALL_KEYWORDS = ("out", "wrt", "accumulate", "output")


def defop(
    name: str | Callable[..., Any] | None = None,
    *,
    signature: str | Sequence[str] | None = None,
    dtype: Any = ("float32", "float64"),
    ndim: int | Iterable[int] = range(6),
    auto_broadcast: bool = True,
    target: str | Sequence[str] | None = None,
    attrs: Mapping[str, Any] | None = None,
    nondiff: str | Sequence[str] = (),
    order: int = 1,
    examples: Sequence[Any] | None = None,
    together: Sequence[Any] = (),
    nonempty: str | Sequence[str] | Mapping[str, str] = (),
    combine: str | None = None,
    **unknown: Any,
) -> Any:
    """Define an op from a formula over scalars. It broadcasts as NumPy does, and its gradients are derived.

    name: the op's name, if not the function's.
    signature: core shapes, such as "(m,d),(n,d)->(m,n)". The arguments are then tensors, and leading axes broadcast.
        Of a list, each call takes the first that its ranks fit.
    dtype: the dtypes to compile for. An entry is one dtype for all arguments, or a tuple with one per argument.
    ndim: the ranks that `lookup` finds it under. Calls may have any rank.
    auto_broadcast: if false, the arguments' shapes must be equal.
    target: the only targets to build it for.
    attrs: static parameters of the function, each with the values to compile for; or `int`, for any integer.
    nondiff: the arguments that have no gradient.
    order: the highest order of derivative that a build compiles.
    examples: tuples of valid arguments, at which a hand-written gradient is checked.
    together: optional arguments that a call gives all or none of.
    nonempty: the dimensions that may not be empty, or a mapping from those to the reason.
    combine: how Dask joins the results of a reduction's chunks: "repeat" the op on them, or "average" them.
    """
    options = {
        "signature": signature, "dtype": dtype, "ndim": ndim, "auto_broadcast": auto_broadcast, "target": target,
        "attrs": attrs, "nondiff": nondiff, "order": order, "examples": examples, "together": together,
        "nonempty": nonempty, "combine": combine,
    }  # fmt: skip

    def decorate(python: Callable[..., Any], name: Any = None) -> Definition:
        mxnet_style.refuse(name or getattr(python, "__name__", ""), python, unknown)
        for key in unknown:
            raise TypeError(
                f"defop() got an unexpected keyword argument {key!r}; static parameters go in attrs={{...}}"
            )
        return define(python, name=name, is_users=True, **options)

    return decorate(name) if callable(name) else functools.partial(decorate, name=name)


def define(
    python: Callable[..., Any],
    *,
    dtype: Any,
    order: int,
    name: str | None = None,
    ndim: int | Iterable[int] = range(6),
    target: str | Sequence[str] | None = None,
    attrs: Mapping[str, Any] | None = None,
    nondiff: str | Sequence[str] = (),
    examples: Sequence[Any] | None = None,
    aliases: Sequence[str] = (),
    signature: str | Sequence[str] | None = None,
    together: Sequence[Any] = (),
    nonempty: Any = (),
    combine: str | None = None,
    **interface: Any,
) -> Definition:
    """`defop`, with the further fields of tvmop.format.interface.Interface that built-in ops use."""
    name = getattr(python, "__name__", "") if name is None else name
    _check_name(name)
    samplers.check_parameters(name, python)
    alternatives = [] if signature is None else shape_options.parsed(name, signature)
    nondiff = [nondiff] if isinstance(nondiff, str) else list(nondiff)
    parameters, signatures = _parameters(name, python, attrs or {}, alternatives, dtype, nondiff)
    targets = TARGETS if target is None else tuple(target.split(",") if isinstance(target, str) else target)
    ranks = tuple(ndim) if isinstance(ndim, Iterable) else (ndim,)
    for valid, problem in (
        (set(nondiff) <= set(parameters.arguments), f"nondiff={nondiff} must name arguments: {parameters.arguments}"),
        (targets and set(targets) <= set(TARGETS), f"target={target!r} must be among {TARGETS}"),
        (ranks and all(type(rank) is int and rank >= 0 for rank in ranks), f"ndim={ndim!r} must list ranks"),
        (order in (0, 1, 2, 3), f"order={order!r} must be from 0 to 3"),
        (alternatives or not (together or nonempty or combine), "together, nonempty and combine need a signature"),
    ):
        if not valid:
            raise DefinitionError(f"{name}: {problem}")
    if alternatives:
        interface |= shape_options.fields(parameters, alternatives, together, nonempty, combine)
    kind = Traced if signature is None else TensorTraced
    algorithm = kind(python, parameters, signatures, nondiff, None, ndim=ranks, aliases=tuple(aliases), **interface)
    return Definition(algorithm, targets, order, _examples(parameters, examples), aliases)


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise DefinitionError(f"{name!r} cannot name an op: use a Python identifier with no leading underscore")
    if name == "lookup" or name.endswith(GRADIENT_SUFFIX):
        raise DefinitionError(f"{name}: a library needs `lookup`, and names ending in {GRADIENT_SUFFIX}, for itself")


def _parameters(
    name: str,
    python: Callable[..., Any],
    attrs: Mapping[str, Any],
    alternatives: Sequence[CoreShapes],
    dtype: Any,
    nondiff: Sequence[str],
) -> tuple[Parameters, tuple[Signature, ...]]:
    hidden = samplers.keywords(python)
    declared = {key: p for key, p in inspect.signature(python).parameters.items() if key not in hidden}
    in_calls = _read_in_calls(name, attrs, declared, alternatives)
    rest = [key for key in declared if key not in attrs and key not in in_calls]
    for key in rest[len(alternatives[0].arguments) :] if alternatives else ():  # with no shape, it keeps its default
        if isinstance(as_python(declared[key].default), int | float | str | None):
            attrs = {**attrs, key: [declared[key].default]}
        elif declared[key].default is not inspect.Parameter.empty:
            del declared[key]
    defaults = {key: _plain(name, key, p.default) for key, p in declared.items() if p.default is not p.empty}
    static = _static_values(name, attrs, declared, defaults)
    arguments = [key for key in declared if key not in static and key not in in_calls]
    for key, parameter in declared.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise DefinitionError(f"{name}: {parameter} is not allowed; name each argument")
        if key in _CALL_KEYWORDS or (key in in_calls and key in CALL_OPTIONS and key not in defaults):
            fix = "rename that argument" if key in _CALL_KEYWORDS else "give it a default, or rename it"
            raise DefinitionError(f"{name}: calls use the keyword {key!r} themselves; {fix}")
        if key in arguments and not isinstance(default := defaults.get(key, 0), int | float):
            if default is not None or not alternatives:
                optional = f'; or, to make it optional, give a signature such as "{"()," * (len(arguments) - 1)}()->()"'
                raise DefinitionError(
                    f"{name}: {key} is not a number; list its values in attrs={{{key!r}: [...]}}"
                    + optional * (default is None)
                )
    if not arguments:
        raise DefinitionError(f"{name}: an op needs at least one array argument")
    signatures = _signatures(name, dtype, len(arguments))
    values = {key: static.get(key, []) for key in declared if key not in arguments}
    by_keyword = [key for key, p in declared.items() if p.kind == p.KEYWORD_ONLY]
    keyword_only = [key for key in by_keyword if key in in_calls]
    for i, key in reversed(list(enumerate(arguments))):  # a keyword-only argument has no entry in what `vjp` returns
        has_gradient = key not in nondiff and any(row[i] in dtypes.FLOATS for row in signatures)
        if hidden or has_gradient or defaults.get(key, 0) is not None or not {key, *values} <= set(by_keyword):
            break
        keyword_only.insert(0, key)
    values |= {key: [] for key in CALL_OPTIONS if alternatives and key not in declared}
    return Parameters(name, arguments, defaults, values, keyword_only, signatures), signatures


def _static_values(
    name: str, attrs: Mapping[str, Any], declared: Iterable[str], defaults: dict[str, Any]
) -> dict[str, list[Any]]:
    """The values to compile for, for each of the attributes that list some."""
    found = {}
    for attr, choices in attrs.items():
        if attr in declared and choices is int:
            continue
        values = [_plain(name, attr, value) for value in choices] if isinstance(choices, Iterable) else []
        if attr not in declared or not values:
            raise DefinitionError(
                f"{name}: attrs must map parameters of the function to lists of values, or to int; see {attr!r}"
            )
        is_new = attr in defaults and repr(defaults[attr]) not in map(repr, values)
        found[attr] = [*values, defaults[attr]] if is_new else values
    return found


def _read_in_calls(
    name: str, attrs: Mapping[str, Any], declared: Mapping[str, inspect.Parameter], alternatives: Sequence[CoreShapes]
) -> list[str]:
    """The parameters that take any value in a call, with one build: integers, sizes, and those that choose axes."""
    integers = [key for key, choices in attrs.items() if choices is int]
    if not alternatives:
        for key in integers:
            raise DefinitionError(f"{name}: attrs={{{key!r}: int}} needs a signature; in a formula, it is an argument")
        return []
    found = [*integers, *(key for key in axis_keywords(alternatives[0]) if key in declared and key not in attrs)]
    rest = [key for key in declared if key not in attrs and key not in found]
    if len(rest) > len(alternatives[0].arguments):
        dimensions = {size for own in alternatives for pattern in own.patterns() for size in pattern.core}
        by_keyword = [declared[key] for key in rest if declared[key].kind == inspect.Parameter.KEYWORD_ONLY]
        is_open = not alternatives[0].results
        found += [p.name for p in by_keyword if p.name in dimensions or (is_open and p.default is p.empty)]
    for key in found:
        if any(pattern and key in pattern.core for own in alternatives for pattern in own.arguments):
            raise DefinitionError(f"{name}: an argument has the size {key}, so read it from that argument's shape")
    return found


def _plain(name: str, key: str, value: Any) -> Any:
    """A value that the manifest can hold."""
    if isinstance(value, list | tuple):
        return freeze([_plain(name, key, entry) for entry in value])
    value = as_python(value)
    if value is not None and not isinstance(value, int | float | str):
        raise DefinitionError(f"{name}: {key}={value!r} must be a number, a string, None or a tuple of those")
    return value


def _signatures(name: str, dtype: Any, count: int) -> tuple[Signature, ...]:
    entries = dtype if isinstance(dtype, list | tuple) else [dtype]
    if len(entries) == count and len(set(map(str, entries))) < count and not isinstance(entries[0], list | tuple):
        entries = [entries]  # no list of alternatives repeats itself, so this is one dtype per argument
    rows = [entry if isinstance(entry, list | tuple) else [entry] * count for entry in entries]
    if not rows or any(len(row) != count for row in rows):
        raise DefinitionError(f"{name}: each entry of dtype must be one dtype, or a tuple of {count}; got {dtype!r}")
    try:
        return tuple(dict.fromkeys(tuple(map(dtypes.name_of, row)) for row in rows))
    except TypeError as error:
        raise DefinitionError(f"{name}: dtype: {error}") from None


def _examples(parameters: Parameters, examples: Sequence[Any] | None) -> list[Sequence[Any]]:
    count = len(parameters.arguments)
    if examples is None:
        return []
    if isinstance(examples, tuple) and len(examples) == count and not isinstance(examples[0], tuple):
        return [examples]
    found = [entry if isinstance(entry, tuple) or count > 1 else (entry,) for entry in examples]
    if any(not isinstance(entry, list | tuple) or len(entry) != count for entry in found):
        raise DefinitionError(f"{parameters.name}: examples must be a list of tuples, each with {count} arguments")
    return found
