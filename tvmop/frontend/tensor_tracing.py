"""Runs a Python function on symbolic tensors, to get an op's programs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

from tvmop.errors import DefinitionError
from tvmop.format import dtypes, shapes, signatures
from tvmop.format.interface import GRADIENT_SUFFIX, Attrs, Interface, Variant
from tvmop.format.lazy import lazy
from tvmop.format.promotion import Signature
from tvmop.frontend import composition, shape_options
from tvmop.frontend.arrays import known
from tvmop.frontend.arrays.elements import aligned, array, conformed
from tvmop.frontend.composition import Tensors
from tvmop.frontend.tracing import Traced
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.blame import blaming
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index
from tvmop.ir.scalars.numbers import Number
from tvmop.ir.scalars.value import Value, half_of, is_plain_array, kind_of, lift, native
from tvmop.ir.tensors import bounds, conditions, tensor
from tvmop.ir.tensors.derivatives import placeholder, widened
from tvmop.ir.tensors.program import Custom, Program, instantiate, without_gradient
from tvmop.ir.tensors.running import with_scans
from tvmop.ir.tensors.tensor import Shape, Tensor
from tvmop.runtime.tensor import arrangements
from tvmop.runtime.tensor.binding import checked_integer, integer_keywords

Cores = Sequence[shapes.Core | None]
Speaker = Callable[[Any, Value | None], Any]


class TensorTraced(Traced):
    """A Python function of TVM's tensors. It is traced once for each dtype, static attribute and form."""

    _stands_for_arrays = False

    def __init__(self, *args: Any, **interface: Any) -> None:
        super().__init__(*args, **interface)
        self._programs: dict[tuple[Any, ...], tuple[Program, Signature, bool]] = {}
        # All of the interface that is known without tracing.
        self._declared = declared = Interface(self.parameters, "", (), False, (), **self._interface)
        first = declared.signatures[0]
        self._symbols = {
            name: indices.size(name) if is_size else graph.make("option", "int64", attr=name)
            for name, is_size in integer_keywords(declared).items()
        }
        # A form has only the axes that `axis` chooses, or starts with the one that it names.
        self._axis_in_forms: dict[str, Any] = {"axis": 0} if first.has(signatures.AT_AXIS) else {}
        if first.has(signatures.CHOSEN):
            self._axis_in_forms = {"axis": None} | dict.fromkeys({"keepdims"} - set(self.parameters.added), False)

    @lazy
    def _complete(self) -> Interface:
        """With results in its signature, even if they were left out."""
        if self._declared.signatures[0].results:
            return self._declared
        self._has_begun, traced = True, []
        for attrs, signature in product(self._choices(self._declared), self.signatures):
            cores, _ = shapes.parse(self._declared.form_of(Variant(attrs, signature, ())))
            traced.append([y.shape for y in self._traced(cores, None, self._static(attrs), signature)[0].outputs if y])
        return self._declared._replace(**shape_options.with_results(self._declared, traced))

    def _fields(self) -> dict[str, Any]:
        return self._interface | {"forms": self._complete.forms, "alternatives": self._complete.alternatives}

    def _static(self, attrs: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(self.parameters.static, attrs, strict=False)) | self._symbols | self._axis_in_forms

    def _choices(self, declared: Interface | None = None) -> Iterable[tuple[Any, ...]]:
        names = [name for name, _ in (declared or self._complete).forms]
        return product(*(self.parameters.attrs[attr] for attr in self.parameters.static), *[names] * (len(names) > 1))

    def _trace(self, attrs: tuple[Any, ...], signature: Signature) -> tuple[Variant, Program, bool]:
        if (attrs, signature) not in self._traces:
            cores, results = shapes.parse(self._complete.form_of(Variant(attrs, signature, ())))
            declared_results = results if self._complete is self._declared else None
            inner, outputs, several = self._traced(cores, declared_results, self._static(attrs), signature)
            named = zip(self.parameters.arguments, inner.inputs, signature, strict=True)
            inputs = [x and replace(x, dtype=dtype) for _, x, dtype in named]
            everything = tensor.batch_of(filter(None, inputs))
            operands = [x and widened(x) for x in inputs]
            requirements = bounds.requirements(list(filter(None, inner.outputs)))
            found = instantiate(inner, operands, dict.fromkeys(requirements, lift(True).node), ())
            stored = [
                tensor.rebatched(tensor.cast(y, dtype), everything, everything)
                for y, dtype in zip(found, outputs, strict=True)
                if y
            ]
            with blaming(self.parameters.name):
                checks = bounds.checks(stored)
                if requirements:  # they were left out above, so that they hinder no gradient or schedule
                    whole = list(filter(None, instantiate(inner, operands, {}, ())))
                    checks = (*bounds.requirement_checks(whole), *checks)
            in_form = {dimension for core in cores for dimension in core or ()}
            declared = {indices.size(name): reason for name, reason in self._declared.nonempty if name in in_form}
            like, nonempty = tuple(range(len(inputs) + len(stored))), tuple((dict(inner.nonempty) | declared).items())
            program = Program(tuple(inputs), tuple(stored), like, checks, nonempty=nonempty)
            self._traces[attrs, signature] = Variant(attrs, signature, outputs), program, several
        return self._traces[attrs, signature]

    def _traced(
        self, cores: Cores, results: Cores | None, static: dict[str, Any], signature: Signature
    ) -> tuple[Program, Signature, bool]:
        """The program on arguments of the dtypes that it computes in, and the dtypes of its results."""
        key = (tuple(cores), results or None, tuple(static.items()), Attrs(static.values()), signature)
        if key in self._programs:
            return self._programs[key]
        names = self.parameters.arguments
        inputs = [
            None
            if core is None
            else Tensor(name, tuple(map(indices.size, core)), dtypes.compute_type(dtype), frozenset([i]))
            for i, (name, core, dtype) in enumerate(zip(names, cores, signature, strict=True))
        ]
        args = [
            x and (without_gradient(x) if name in self.nondiff else x) for name, x in zip(names, inputs, strict=True)
        ]
        blame = blaming(self.parameters.name, function=self.python)
        with blame, self._dialect() as speak, conditions.gathering() as nonempty:
            keywords = self._spoken(speak, static)
            returned, several = self._run_formula(self._wrapped(speak, args, signature), keywords)
            outputs = tuple(self._result_dtype(tensor.model_of(y), signature) for y in returned)
            found = with_scans(list(map(tensor.as_tensor, returned)))
            if results:
                given = {name: index(static[name]).node for name, own in self._symbols.items() if own.op == "size"}
                found = _matched(found, results, {n: indices.size(n) for core in cores for n in core or ()} | given)
        found = [tensor.cast(y, dtypes.compute_type(dtype)) for y, dtype in zip(found, outputs, strict=True)]
        if self.backward is not None:
            present = tuple(filter(None, args))
            symbols = graph.find([*(n for x in present for n in x.shape), *self._symbols.values()], "size", "option")
            sizes = tuple((size, size) for size in symbols)
            self._rules.append(cache(lambda: self._rule(args, values, static, several, signature, outputs)))
            found = Custom(tuple(found), present, self._rules[-1], sizes).outputs
        values = found
        program = Program(tuple(inputs), tuple(found), nonempty=tuple(nonempty.items()))
        return self._programs.setdefault(key, (program, outputs, several))

    def _rule(
        self,
        args: Sequence[Tensor | None],
        values: Sequence[Tensor],
        static: dict[str, Any],
        several: bool,
        signature: Signature,
        results: Signature,
    ) -> Program:
        grads, inputs, outputs = (
            [x and placeholder(prefix + x.name, x) for x in part]
            for prefix, part in (("d_", values), ("", args), ("", values))
        )
        with (
            blaming(self.parameters.name + GRADIENT_SUFFIX),
            self._dialect() as speak,
            conditions.gathering() as nonempty,
        ):
            parts = (self._wrapped(speak, part, results) for part in (grads, outputs))
            grad, output = (tuple(part) if several else part[0] for part in parts)
            keywords = self._spoken(speak, static) | {"output": output}
            returned = self._run_rule(grad, self._wrapped(speak, inputs, signature), keywords)
            gradients: list[Tensor | None] = []
            for x, given in zip(inputs, returned, strict=True):
                if x is None:
                    continue
                gradient = (
                    None if given is None or x.dtype not in dtypes.FLOATS else with_scans([tensor.as_tensor(given)])[0]
                )
                if gradient:
                    shown = map(indices.show_shape, (gradient.shape, x.shape))
                    gradient = _fitted(
                        gradient, x.shape, "the gradient of {} has shape {}, not {}".format(x.name, *shown)
                    )
                gradients.append(gradient and tensor.cast(gradient, x.dtype))
            bounds.checks(list(filter(None, gradients)), is_strict=True)
        return Program((*grads, *filter(None, inputs), *outputs), tuple(gradients), nonempty=tuple(nonempty.items()))

    @contextmanager
    def _dialect(self) -> Iterator[Speaker]:
        """Yields the function that turns a tensor, or an integer, into what the definition works with."""
        from tvmop.frontend import dialect, patches

        with patches.speaking() as wrap:
            yield lambda own, model: wrap(own, model) if model is not None else dialect.translator().write(own)

    def _wrapped(self, speak: Speaker, tensors: Sequence[Tensor | None], stored: Signature) -> list[Any]:
        seen = stored if self.is_users else map(dtypes.compute_type, stored)
        return [x and speak(x, _model(dtype)) for x, dtype in zip(tensors, seen, strict=True)]

    @staticmethod
    def _spoken(speak: Speaker, static: dict[str, Any]) -> dict[str, Any]:
        return {key: speak(Number(own), None) if isinstance(own, Node) else own for key, own in static.items()}

    def _as_results(self, returned: Any) -> Any:
        if type(returned) in (tuple, list):
            return type(returned)(array(own) if is_plain_array(own) else known.resolved(own) for own in returned)
        return array(returned) if is_plain_array(returned) else known.resolved(returned)

    def _apply(self, operands: Sequence[Any], attrs: tuple[Any, ...]) -> Any:
        operands = [array(x) if is_plain_array(x) else x for x in operands]
        declared, options = self._declared, self.parameters.named(attrs)
        for name, operand in zip(self.parameters.arguments, operands, strict=True):
            if operand is None and self.parameters.defaults.get(name, 0) is not None:
                raise DefinitionError(f"{declared.name}: {name} is not optional, so it cannot be None")
        tensors = {
            name: None if x is None else tensor.as_tensor(x)
            for name, x in zip(self.parameters.arguments, operands, strict=True)
        }
        elements = [tensor.model_of(x) if tensor.is_tensor(x) else x is None or native(x) for x in operands]
        signature = self._select(self._kinds_of(elements))
        with composition.refusing_as(declared.name):
            if "sparse_grad" in self.parameters.added and options["sparse_grad"]:
                raise ValueError("inside a definition the gradient is dense; give sparse_grad to the outer op's call")
            layouts = composition.layouts(tensors)
            arrangements.check_together(declared.together, layouts)
            moves = arrangements.moves(declared, layouts, options)
            if moves is not None:
                placed = zip(tensors.items(), moves.arguments, strict=True)
                tensors = {name: x and composition.core_moved_last(x, core) for (name, x), core in placed}
        found, outputs, several = self._on_tensors(tensors, moves.options if moves else options, signature)
        if moves is not None:
            with composition.refusing_as(declared.name):
                found = list(map(composition.core_moved_back, found, moves.results))
        if not self.is_users and (halves := {half_of(x) for x in elements if kind_of(x) == "float32"}) - {None}:
            outputs = tuple(str(*halves) if len(halves) == 1 and dtype == "float32" else dtype for dtype in outputs)
        return tensor.wrapped(found, several, list(map(_model, outputs)))

    def _on_tensors(
        self, tensors: Tensors, options: dict[str, Any], signature: Signature
    ) -> tuple[list[Tensor], Signature, bool]:
        """An op for any rank is traced on the whole tensors. Another's program is repeated over their leading axes."""
        alternatives, fitted = self._declared.signatures, None
        cores: Cores
        results: Cores | None
        with composition.refusing_as(self.parameters.name):
            static, sizes = self._keywords(options)
            if any(own.is_for_any_rank for own in alternatives):
                found_match = composition.match(alternatives, composition.layouts(tensors), options.get("axis"))
                self._require_declared_nonempty(found_match, tensors)
                form, cores, results = str(alternatives[-1]), composition.own_cores(tensors, self._symbols), None
            else:
                fitted = composition.matched(alternatives, tensors)
                self._require_declared_nonempty(fitted, tensors)
                form = fitted.signature.form([x is not None for x in tensors.values()])
                cores, results = shapes.parse(form)
                fits = zip(tensors.items(), fitted.arguments, strict=True)
                tensors = {name: x and fit and composition.grouped(x, fit.groups) for (name, x), fit in fits}
        program, outputs, several = self._traced(cores, results, static, signature)
        pairs = {name: (x, own) for (name, x), own in zip(tensors.items(), program.inputs, strict=True) if x and own}
        leading = conditions.broadcast(*(x.shape[: x.ndim - own.ndim] for x, own in pairs.values()))
        for name, (x, own) in pairs.items():
            outer = x.ndim - own.ndim
            named = zip(own.shape, x.shape[outer:], strict=True)
            core = tuple(sizes.setdefault(n, m) if n.op == "size" else n for n, m in named)
            problem = f"{self.parameters.name}: {name} has shape {indices.show_shape(x.shape)}, which must fit {form}"
            x = _fitted(x, (*x.shape[:outer], *core), problem)
            tensors = tensors | {name: aligned(x, leading, own.ndim)}
        for size, reason in program.nonempty:
            conditions.require_positive(graph.substitute([size], sizes)[0], reason)
        cast = [
            x and own and tensor.cast(x, own.dtype) for x, own in zip(tensors.values(), program.inputs, strict=True)
        ]
        found = list(filter(None, instantiate(program, cast, sizes, leading)))
        return (
            list(map(composition.ungrouped, found, fitted.results)) if fitted and results else found,
            outputs,
            several,
        )

    def _require_declared_nonempty(self, match: composition.Match, tensors: Tensors) -> None:
        reasons = dict(self._declared.nonempty)
        for x, fit in zip(tensors.values(), match.arguments, strict=True):
            for dimension, axes in fit.dimensions if fit else ():
                for axis in axes if dimension.name in reasons else ():
                    reason = f"it calls {self.parameters.name}, and {reasons[str(dimension.name)]}"
                    conditions.require_positive(x.shape[axis], reason)  # type: ignore[union-attr]

    def _keywords(self, options: dict[str, Any]) -> tuple[dict[str, Any], dict[Node, Node]]:
        """Those that the function is traced with; and for each that stays symbolic, the caller's expression."""
        static, sizes = {key: own for key, own in options.items() if key not in self.parameters.added}, {}
        for name, symbol in self._symbols.items():
            value = native(static[name])
            if isinstance(value, Value):
                static[name], sizes[symbol] = symbol, index(value).node
            else:
                static[name] = checked_integer(name, value, is_size=symbol.op == "size")
        return static, sizes


def _model(dtype: str) -> Value:
    return lift(0).astype(dtype).copy()


def _fitted(x: Tensor, shape: Shape, problem: str) -> Tensor:
    """With these expressions for its sizes. What is not proved to be equal, each call checks."""
    if x.ndim != len(shape):
        raise DefinitionError(problem)
    for pair in zip(x.shape, shape, strict=True):
        conditions.agreed(pair, problem)
    return conformed(x, shape)


def _matched(found: Sequence[Tensor], cores: Cores, sizes: dict[str | int, Node]) -> list[Tensor]:
    """A name that no argument has takes its size from the result."""
    if len(found) != len(cores):
        raise DefinitionError(f"the signature has {len(cores)} results, but the function returns {len(found)}")
    matched = []
    for result, core in zip(found, cores, strict=True):
        assert core is not None
        declared = [
            sizes.setdefault(name, size if isinstance(name, str) else indices.size(name))
            for name, size in zip(core, result.shape, strict=False)
        ]
        problem = (
            f"a result has shape {indices.show_shape(result.shape)}, but the signature says {shapes.describe(core)}"
        )
        if len(core) != result.ndim:
            raise DefinitionError(problem)
        matched.append(_fitted(result, tuple(declared), problem))
    return matched
