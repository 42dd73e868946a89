"""The options of `defop` that go with a signature: they are checked, and become fields of the op's Interface."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count, product
from typing import Any

from tvmop.errors import DefinitionError
from tvmop.format import signatures
from tvmop.format.interface import Interface, Parameters
from tvmop.format.signatures import AT_AXIS, CHOSEN, MERGED, OPTIONAL, UNIT, Dimension, Pattern, Signature
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.tensors.tensor import Shape

MAX_OPTIONAL = 4  # each one doubles what is compiled
COMBINE_RULES = ("repeat", "average")


def parsed(name: str, signature: Any) -> list[Signature]:
    """A signature, or a list of alternatives."""
    texts = list(signature) if isinstance(signature, list | tuple) and signature else [signature]
    try:
        found = list(map(signatures.parse, texts))
    except (ValueError, TypeError) as error:
        raise DefinitionError(f"{name}: signature: {error}") from None
    for text, own in zip(texts, found, strict=True):
        for problem in _problems(own, found):
            raise DefinitionError(f"{name}: in the signature {text!r}, {problem}")
    return found


def _problems(signature: Signature, alternatives: Sequence[Signature]) -> Iterator[str]:
    if None in (*signature.arguments, *signature.results):
        yield "each argument and result must have a shape"
    arguments, results = ([pattern for pattern in side if pattern] for side in signature)
    taken = [dimension for pattern in arguments for dimension in pattern.dimensions]
    if list(map(len, signature)) != list(map(len, alternatives[0])):
        yield "the numbers of arguments and results must be those of the first alternative"
    if not results and (len(alternatives) > 1 or signature.has(CHOSEN, AT_AXIS, MERGED, OPTIONAL)):
        yield "the results can be left out only of a single signature that has just names and numbers"
    if signature.has(CHOSEN):
        if not arguments[0].has(CHOSEN) or any(pattern.leading != () for pattern in arguments[1:]):
            yield "(...) is for the first argument alone, and the others must have [] for no leading axes"
        if len(alternatives) > 1:
            yield "(...) takes any rank, so it has no alternatives"
    if any(d.mark == AT_AXIS for d in [*taken[len(arguments[0].dimensions[:1]) :], *_dimensions(results)]):
        yield "@ can mark only the first dimension of the first argument"
    if any(sum(d.mark == MERGED for d in pattern.dimensions) > 1 for pattern in arguments):
        yield "an argument can have only one dimension with *"
    if any(pattern.leading is not None for pattern in results):
        yield "results have the arguments' leading axes, so they take no brackets"
    everywhere = [*taken, *_dimensions(results)]
    for dimension in everywhere:
        if dimension.mark == MERGED and taken.count(dimension) != 1:
            yield f"{dimension} must stand in exactly one argument"
        if dimension.mark in (OPTIONAL, MERGED) and dimension != UNIT and dimension._replace(mark="") in everywhere:
            yield f"{dimension.name} must be written {dimension} each time"


def _dimensions(patterns: Sequence[signatures.Pattern]) -> list[signatures.Dimension]:
    return [dimension for pattern in patterns for dimension in pattern.dimensions]


def fields(
    parameters: Parameters, alternatives: Sequence[Signature], together: Any, nonempty: Any, combine: str | None
) -> dict[str, Any]:
    name, first = parameters.name, alternatives[0]
    if len(first.arguments) != len(parameters.arguments):
        raise DefinitionError(
            f"{name}: the signature {str(first)!r} must have a shape for each of {len(parameters.arguments)} arguments "
            f"({', '.join(parameters.arguments)}). A size of a result goes after a `*`, as in `def f(x, *, k)`, and "
            "another integer keyword is declared as attrs={name: int}"
        )
    if first.has(CHOSEN, AT_AXIS) and ("axis" not in parameters.defaults or "axis" in parameters.static):
        raise DefinitionError(f"{name}: with the signature {str(first)!r}, it needs a parameter `axis` with a default")
    is_reduction = first.has(CHOSEN) and len(first.arguments) == 1 and str(first).endswith("->()")
    if combine is not None and not (combine in COMBINE_RULES and is_reduction and "keepdims" in parameters.defaults):
        raise DefinitionError(
            f'{name}: combine={combine!r} must be among {COMBINE_RULES}, and needs the signature "(...)->()" and '
            "parameters `axis` and `keepdims`"
        )
    groups = _groups(parameters, together)
    forms = dict.fromkeys(own.form(given) for own in alternatives for given in _choices(parameters, groups))
    return {
        "forms": _named(forms),
        "alternatives": tuple(map(str, alternatives)),
        "together": groups,
        "nonempty": tuple(_reasons(name, alternatives, nonempty).items()),
        "combine": combine,
    }


def with_results(declared: Interface, traced: Sequence[Sequence[Shape]]) -> dict[str, Any]:
    """The fields that change, once a signature that left out its results has them, as traced for each variant.

    A size is named as an argument's if it always is that one, and otherwise gets a name of its own.
    """
    if len({tuple(map(len, shapes)) for shapes in traced}) > 1:
        raise DefinitionError(
            f"{declared.name}: the ranks of its results may not depend on dtypes, attrs or optional arguments"
        )
    (signature,), fresh = declared.declared_signatures, dict[tuple[Node, ...], str]()
    taken = {*declared.parameters.attrs, *(size for pattern in signature.patterns() for size in pattern.core)}
    unused = (name for number in count() if (name := f"r{number}") not in taken)

    def dimension(sizes: tuple[Node, ...]) -> Dimension:
        if len(set(sizes)) == 1 and sizes[0].op in ("size", "constant"):
            return Dimension(indices.expression(sizes[0]))
        return Dimension(fresh.setdefault(sizes, fresh.get(sizes) or next(unused)))

    results = tuple(Pattern(tuple(map(dimension, zip(*shapes, strict=True)))) for shapes in zip(*traced, strict=True))
    forms = [str(signatures.parse(form)._replace(results=results)) for _, form in declared.forms]
    return {"forms": _named(forms), "alternatives": (str(signature._replace(results=results)),)}


def _named(forms: Collection[str]) -> tuple[tuple[str, str], ...]:
    return tuple((form if len(forms) > 1 else "", form) for form in forms)


def optional_arguments(parameters: Parameters) -> list[str]:
    return [name for name in parameters.arguments if parameters.defaults.get(name, 0) is None]


def _groups(parameters: Parameters, together: Any) -> tuple[tuple[str, ...], ...]:
    groups = [together] if together and isinstance(together[0], str) else together
    optional = optional_arguments(parameters)
    if not all(set(group) <= set(optional) for group in groups):
        raise DefinitionError(f"{parameters.name}: together={together!r} must name optional arguments: {optional}")
    return tuple(map(tuple, groups))


def _choices(parameters: Parameters, groups: Sequence[Sequence[str]]) -> Iterator[list[bool]]:
    """Each way to give the arguments or leave them out, starting with all of them."""
    optional = optional_arguments(parameters)
    if len(optional) > MAX_OPTIONAL or len(optional) == len(parameters.arguments):
        raise DefinitionError(
            f"{parameters.name}: an op needs a required argument, and may have up to {MAX_OPTIONAL} optional ones, as "
            f"it is compiled with and without each; it has {', '.join(optional)}"
        )
    for choice in product((True, False), repeat=len(optional)):
        given = dict(zip(optional, choice, strict=True))
        if all(len({given[name] for name in group}) == 1 for group in groups):
            yield [given.get(name, True) for name in parameters.arguments]


def _reasons(name: str, alternatives: Sequence[Signature], nonempty: Any) -> dict[str, str]:
    """Why each of some dimensions may not be empty. "..." stands for both of those that it is compiled as."""
    if not isinstance(nonempty, Mapping):
        labels = [nonempty] if isinstance(nonempty, str) else nonempty
        nonempty = {label: f"the op is not defined where {label} is empty" for label in labels}
    dimensions = _dimensions([pattern for own in alternatives for pattern in own.arguments if pattern])
    found: dict[str, str] = {}
    for label, reason in nonempty.items():
        named = [str(d.name) for d in dimensions if label == (CHOSEN if d.mark == CHOSEN else d.name)]
        if not named:
            raise DefinitionError(f"{name}: nonempty names {label!r}, which is not a dimension of an argument")
        found |= dict.fromkeys(named, str(reason))
    return found
