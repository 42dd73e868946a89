"""Runs a Python function on symbolic values, to get an op's graphs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from functools import cache, partial
from itertools import chain, product
from typing import Any

from tvmop.errors import DefinitionError
from tvmop.format import dtypes, promotion
from tvmop.format.interface import GRADIENT_SUFFIX, Attrs, Interface, Parameters, Variant, graded_outputs
from tvmop.format.lazy import lazy
from tvmop.format.promotion import Signature
from tvmop.frontend import samplers, substitution
from tvmop.frontend.arrays import known, views
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.autodiff import stopped
from tvmop.ir.scalars.blame import blaming
from tvmop.ir.scalars.graph import Function, Node, Primitive
from tvmop.ir.scalars.requirements import Failures, separated, unless
from tvmop.ir.scalars.rules import or_zero
from tvmop.ir.scalars.scopes import setting, stands_for_arrays, tensors_in_loop
from tvmop.ir.scalars.value import Value, elementwise, half_of, kind_of, kinds_of, lift, stored_kinds_of
from tvmop.ir.tensors.algorithm import Algorithm
from tvmop.ir.tensors.elementwise import elementwise_function, elementwise_program
from tvmop.ir.tensors.program import Program

_tracing: ContextVar[Traced | None] = ContextVar("tracing", default=None)
_used: ContextVar[dict[Any, None]] = ContextVar("used")  # where the definitions that are called get noted
USED_BY_COMPILER: dict[Any, None] = {}  # those that have been called outside any definition, as by differentiation


class Traced(Algorithm):
    """A formula written as a Python function, with or without a hand-written backward.

    A user's function may read variables that change, so all of it is traced at its first use: every variant, and the
    backward. The built-in ones are traced as they are needed, and see 16-bit floats as float32.
    """

    _stands_for_arrays = True

    def __init__(
        self,
        python: Callable[..., Any],
        parameters: Parameters,
        signatures: tuple[Signature, ...],
        nondiff: Sequence[str],
        backward: Callable[..., Any] | None,
        is_users: bool = False,
        **interface: Any,
    ) -> None:
        if "draws" not in interface and samplers.keywords(python):
            parameters, signatures, fields = samplers.with_hidden_operands(python, parameters, signatures, interface)
            nondiff, interface = [*nondiff, *{samplers.KNOWN} & {*parameters.arguments}], interface | fields
        self._draws: int = interface.get("draws", 0)
        self.python, self.parameters, self.signatures = python, parameters, signatures
        self.nondiff, self.backward, self._interface = nondiff, backward, interface
        self._traces: dict[tuple[Any, ...], tuple[Variant, Program, bool]] = {}
        self._failures: dict[Variant, Failures] = {}
        self.used: dict[Any, None] = {}  # the definitions that what has been traced so far calls
        self._widened, self.is_users, self._has_begun = False, is_users, False
        self._rules: list[Callable[[], Any]] = []  # each traces the backward of a variant, once

    @lazy
    def interface(self) -> Interface:
        self._has_begun = True
        choices = product(map(Attrs, self._choices()), self.signatures)
        variants, _, tuples = zip(*(self._trace(*choice) for choice in choices), strict=True)
        if len({(len(v.outputs), several) for v, several in zip(variants, tuples, strict=True)}) > 1:
            raise DefinitionError(f"{self.parameters.name}: the number of outputs may not depend on dtypes or attrs")
        differentiable = [
            i
            for i, name in enumerate(self.parameters.arguments)
            if name not in self.nondiff and graded_outputs(variants)
            if any(signature[i] in dtypes.FLOATS for signature in self.signatures)
        ]
        for rule in self._rules if self.is_users else ():
            with suppress(Exception):  # it is raised again if a gradient is asked for
                rule()
        doc = inspect.getdoc(self.python) or ""
        requirements = tuple(dict.fromkeys(chain(*self._failures.values())))
        fields: dict[str, Any] = self._fields() | {"requirements": requirements}
        return Interface(self.parameters, doc, variants, tuples[0], tuple(differentiable), **fields)

    def _fields(self) -> dict[str, Any]:
        """Those of the interface that were declared."""
        return self._interface

    def _call(self, variant: Variant) -> Program:
        return self._trace(variant.attrs, variant.inputs)[1]

    def _check(self, variant: Variant) -> Program:
        failures = (self._failures[variant].get(own, False) for own in self.interface.requirements)
        counts = tuple(lift(fails, "float64").node for fails in failures)
        types = tuple(map(dtypes.compute_type, variant.inputs))
        return elementwise_program(Function(types, counts), self.parameters.arguments)

    def rewritten(self, backward: Callable[..., Any] | None, signatures: tuple[Signature, ...] = ()) -> Traced:
        own = self.python, self.parameters, signatures or self.signatures, self.nondiff, backward, self.is_users
        return type(self)(*own, **self._interface)

    @lazy
    def in_float64(self) -> Traced:
        """The same formula, and those that it calls, with every float widened. Finite differences need that."""
        widened = (tuple("float64" if d in dtypes.FLOATS else d for d in row) for row in self.signatures)
        twin = self.rewritten(self.backward, tuple(dict.fromkeys(widened)))
        twin._widened = True
        return twin

    def uses(self) -> list[Any]:
        """The definitions that this formula calls, directly or not."""
        assert self.interface  # tracing is what finds them
        return list(self.used)

    def compose(self, args: Sequence[Any], kwargs: dict[str, Any], definition: Any) -> Any:
        """A call of this op, which belongs to `definition`, inside another definition."""
        if self._draws:
            bound = samplers.bind(self.parameters, self._draws, self._interface["forms"], args, kwargs)
        else:
            bound = self.parameters.bind(args, kwargs)
        return self.apply(*bound, definition)

    def apply(self, operands: Sequence[Any], attrs: tuple[Any, ...], definition: Any) -> Any:
        caller = _tracing.get()
        if caller is not None and caller._widened and not self._widened:
            return self.in_float64.apply(operands, attrs, definition)
        if self.is_users and not self._has_begun:
            with suppress(DefinitionError):  # only the variant that is called has to work
                assert self.interface
        with setting(_used, self.used):
            results = self._apply(operands, attrs)
        _used.get(USED_BY_COMPILER).update({definition: None} | self.used)
        return results

    def _apply(self, operands: Sequence[Any], attrs: tuple[Any, ...]) -> Any:
        def on_values(*values: Any) -> Any:
            variant, program, several = self._trace(attrs, self._select(self._kinds_of(values)))
            function = elementwise_function(program)
            assert function is not None
            args = [lift(x, dtype).node for x, dtype in zip(values, function.inputs, strict=True)]
            found = tuple(map(Value, function(*args)))
            if getattr(_tracing.get(), "is_users", False):
                failures = self._failures_at(variant, values, args)
                halves = zip(found, variant.outputs, strict=True)
                found = tuple(unless(Value(result.node, half=half), failures) for result, half in halves)
            return found if several else found[0]

        return elementwise(on_values)(*operands)

    def _failures_at(self, variant: Variant, operands: Sequence[Any], args: Sequence[Node]) -> Failures:
        """Where a call on `operands`, which have become `args`, would raise."""
        types, own = tuple(arg.dtype for arg in args), self._failures[variant]
        failures = {key: Value(Function(types, (fails.node,))(*args)[0]) for key, fails in own.items()}
        is_numpys = any(kind_of(x) is not int for x in operands)  # Python's integers have negative powers
        for i in self._interface.get("natural", ()):
            if is_numpys and types[i] in dtypes.SIGNED and kind_of(operands[i]) in (int, *dtypes.SIGNED):
                problem = f"as in NumPy, {self.parameters.name} on integers takes no negative exponent; use a float"
                failures["ValueError", problem] = Value(args[i]) < 0
        return failures

    def _kinds_of(self, operands: Sequence[Any]) -> tuple[promotion.Given, ...]:
        return stored_kinds_of(operands) if self.is_users else kinds_of(operands)

    def _values(self, nodes: Sequence[Node], types: Sequence[str]) -> list[Value]:
        return [Value(node, half=dtype if self.is_users else None) for node, dtype in zip(nodes, types, strict=True)]

    def _select(self, given: tuple[promotion.Given, ...]) -> Signature:
        if self._interface.get("refuses_bool"):
            promotion.refuse_bool(self.parameters.name, given)
        return self.signatures[promotion.select_signature(self.parameters.name, self.signatures, given)]

    def _choices(self) -> Iterable[tuple[Any, ...]]:
        """The `attrs` of the variants."""
        return product(*self.parameters.attrs.values())

    def _trace(self, attrs: tuple[Any, ...], signature: Signature) -> tuple[Variant, Program, bool]:
        if (attrs, signature) not in self._traces:
            types = tuple(map(dtypes.compute_type, signature))
            inputs, static = graph.parameters(types), self.parameters.named(attrs)
            args = [
                stopped(node) if name in self.nondiff else node
                for name, node in zip(self.parameters.arguments, inputs, strict=True)
            ]
            with blaming(self.parameters.name):
                results, several = self._run_formula(self._values(args, signature), static)
                outputs = tuple(self._result_dtype(result, signature) for result in results)
                nodes = tuple(lift(r, dtypes.compute_type(o)).node for r, o in zip(results, outputs, strict=True))
                _require_closed(nodes, inputs)
                if samplers.KNOWN in self.parameters.arguments and outputs != signature[-1:]:
                    raise DefinitionError("a sampler that takes `known` must have one result, of its arguments' dtype")
            variant = Variant(attrs, signature, outputs)
            nodes, self._failures[variant] = separated(nodes)
            function = Function(types, nodes)
            if self.backward is not None:
                self._rules.append(cache(partial(self._traced_rule, static, several, signature, outputs)))
                primitive = Primitive(self.parameters.name, function, partial(_pullback, self._rules[-1]))
                call = graph.make("call", graph.TUPLE, *args, attr=primitive)
                function = Function(types, graph.items(call, function.output_types))
            self._traces[attrs, signature] = variant, elementwise_program(function, self.parameters.arguments), several
        return self._traces[attrs, signature]

    def _run_formula(self, args: Sequence[Any], static: dict[str, Any]) -> tuple[list[Any], bool]:
        """Its results, and whether they came as a tuple."""
        args, source = self._split(args)
        values = dict(zip(self.parameters.arguments, args, strict=False)) | static | source
        bound = inspect.BoundArguments(inspect.signature(self.python), values)
        returned = self._run(self.python, bound.args, bound.kwargs)
        several = isinstance(returned, tuple | list)
        results = list(returned) if several else [returned]
        if not results or any(result is None for result in results):
            raise DefinitionError("the formula must return a value, or a tuple of values")
        return results, several

    def _run_rule(self, grad: Any, args: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        """The hand-written backward. It is passed those of `keywords` that it asks for."""
        assert self.backward is not None
        accepted, (args, source) = inspect.signature(self.backward).parameters, self._split(args)
        keywords = {name: value for name, value in (keywords | source).items() if name in accepted}
        returned = self._run(self.backward, [grad, *args], keywords)
        gradients = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(gradients) != len(args):
            raise DefinitionError(f"it must return {len(args)} gradients, one per argument, not {len(gradients)}")
        for name, arg, gradient in zip(self.parameters.arguments, args, gradients, strict=False):
            if gradient is None and arg is not None and str(arg.dtype) in dtypes.FLOATS and name not in self.nondiff:
                raise DefinitionError(f"it gives no gradient for {name}; return one, or list {name} in nondiff")
        return gradients + [None] * self._draws

    def _split(self, args: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The function's own arguments, and for a sampler the keywords that stand for the rest."""
        return (args[: -self._draws], samplers.as_keywords(args[-self._draws :])) if self._draws else (args, {})

    def _run(self, python: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_formula = self._stands_for_arrays and self.is_users
        with (
            setting(_tracing, self),
            setting(_used, self.used),
            setting(stands_for_arrays, is_formula),
            setting(tensors_in_loop, None),
            views.running_on([*args, *kwargs.values()]),
            substitution.substituting(python) if self.is_users else nullcontext(python) as function,
        ):
            return self._as_results(function(*args, **kwargs))

    def _as_results(self, returned: Any) -> Any:
        return known.resolved(returned)

    def _traced_rule(
        self, static: dict[str, Any], several: bool, signature: Signature, outputs: Signature
    ) -> tuple[Function, list[bool]]:
        """(gradients..., arguments..., results...) -> the gradients that it gives; and which arguments have one."""
        stored = (*outputs, *signature, *outputs)
        types, count = tuple(map(dtypes.compute_type, stored)), len(outputs)
        values = self._values(graph.parameters(types), stored)
        grad, output = (tuple(part) if several else part[0] for part in (values[:count], values[-count:]))
        with blaming(self.parameters.name + GRADIENT_SUFFIX):
            gradients = self._run_rule(grad, values[count:-count], static | {"output": output})
            nodes = [lift(g, dtype).node for g, dtype in zip(gradients, types[count:], strict=False) if g is not None]
            _require_closed(nodes, graph.parameters(types))
        return Function(types, separated(nodes)[0]), [gradient is not None for gradient in gradients]

    def _result_dtype(self, result: Any, signature: Signature) -> str:
        """A float result has the dtype of the float arguments, unless the formula ends by casting it to another."""
        dtype, requested = lift(result).node.dtype, getattr(result, "requested", None)
        floats = [name for name in signature if name in dtypes.FLOATS]
        if dtype not in dtypes.FLOATS or not floats:
            return str(requested or half_of(result) or dtype)
        kept = dtypes.common(*floats)
        is_a_cast_back = not self.is_users and requested == dtypes.compute_type(kept)  # to what it saw as x.dtype
        return kept if requested is None or is_a_cast_back else str(requested)


def _pullback(
    rule: Callable[[], tuple[Function, list[bool]]],
    grads: Sequence[Node | None],
    args: Sequence[Node],
    results: Sequence[Node],
) -> list[Node | None]:
    function, has_gradient = rule()
    upstream = (or_zero(grad, result.dtype) for grad, result in zip(grads, results, strict=True))
    found = iter(function(*upstream, *args, *results))
    return [next(found) if has else None for has in has_gradient]


def _require_closed(results: Sequence[Node], inputs: Sequence[Node]) -> None:
    if not set(inputs).issuperset(graph.find(results, "input", "load", "axis", "size", "unbound")):
        raise DefinitionError(
            "it uses a symbolic value that was made in a while_loop's body or in another op: "
            "carry it in the loop's state, or pass it as an argument"
        )
