"""The `tvmop` command. It exits with 0, with 1 if the work failed, 2 if the command line is wrong, or 130 on Ctrl-C."""

from __future__ import annotations

import argparse
import ast
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tvmop
from tvmop.format import promotion
from tvmop.tools import samples


def _build(options: argparse.Namespace) -> None:
    architectures = options.cuda_arch and ",".join(options.cuda_arch)
    settings = {"target": options.target, "isa": options.isa, "cuda_arch": architectures, "progress": not options.quiet}
    tvmop.build(options.source, options.output, **settings)
    if not options.quiet:
        print(f"Built {options.output}")


def _show(options: argparse.Namespace) -> None:
    from tvmop import registry
    from tvmop.format import dtypes
    from tvmop.frontend import sources
    from tvmop.tools import show

    path, _, name = options.op.rpartition(":")
    definitions = {n: d for d in sources.collect(path) for n in d.names} if path else registry.DEFINITIONS
    if name not in definitions:
        raise ValueError(
            f"there is no op {name!r} in {path or 'the built-in library; for your own, write FILE.py:NAME'}"
        )
    interface = definitions[name].interface
    wanted = dtypes.name_of(options.dtype) if options.dtype else "float32"
    variants = sorted(interface.variants, key=lambda variant: -variant.inputs.count(wanted))
    if options.dtype and wanted not in variants[0].inputs:
        raise ValueError(f"{name} is not defined for {wanted}")
    print(show.show(definitions[name].algorithm, variants[0], options.stage, of_gradient=options.gradient))


def _chosen(options: argparse.Namespace) -> list[tvmop.Op]:
    """A library's ops, or those that a Python file defines."""
    source, names = options.library or "builtin", options.ops
    if ".py:" in source:
        source, _, name = source.rpartition(":")
        names = [name, *names]
    if source.endswith(".py") and not Path(source).is_dir():
        from tvmop import registry  # noqa: F401 (tracing uses the built-in ops' definitions)
        from tvmop.frontend import sources

        definitions = sources.collect(source)
        ops: dict[str, Any] = {name: own for own in definitions for name in own.names}
        if missing := [name for name in names if name not in ops]:
            raise ValueError(f"there is no op {missing[0]!r} in {source}; see `tvmop list {source}`")
        return [ops[name] for name in names] or list(definitions)
    library: Any = tvmop.ops if source == "builtin" else tvmop.load(source)
    for name in names:
        if name not in dir(library):
            raise ValueError(f"there is no op {name!r} in {library}; see `tvmop list`")
    return [getattr(library, name) for name in names or library]


def _list(options: argparse.Namespace) -> None:
    for op in _chosen(options):
        interface = op.interface
        shapes = " or ".join(signature for _, signature in interface.forms) or "elementwise"
        dtypes = promotion.describe(list(dict.fromkeys(variant.inputs for variant in interface.variants)))
        print(f"{interface.name}{interface.parameters.signature}\n    {shapes}; {dtypes}; {', '.join(op.targets)}")


def _check(options: argparse.Namespace) -> None:
    from tvmop.frontend import gradcheck

    failed = []
    for op in _chosen(options):
        try:
            print(f"{op.interface.name}: {gradcheck.check_loaded(op)}", flush=True)
        except tvmop.GradientError as error:
            failed.append(op.interface.name)
            print(error, flush=True)
    if failed:
        raise tvmop.GradientError(f"the check failed for {', '.join(failed)}")


def _calls(options: argparse.Namespace) -> Iterator[tuple[tvmop.Op, Sequence[Any]]]:
    return ((op, samples.arguments(op, options.shapes, options.size, options.dtype)) for op in _chosen(options))


def _bench(options: argparse.Namespace) -> None:
    from tvmop.tools import benchmark

    for line in benchmark.lines(_calls(options), dict(options.keyword)):
        print(line, flush=True)


def _profile(options: argparse.Namespace) -> None:
    for op, arrays in _calls(options):
        print(tvmop.profile(op, *arrays, **dict(options.keyword)), end="\n\n", flush=True)


def keyword(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tvmop", description=tvmop.__doc__)
    parser.add_argument("--version", action="version", version=tvmop.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: object, description: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=description, description=f"{description[0].upper()}{description[1:]}.")
        own.set_defaults(run=run)
        return own

    build = command("build", _build, "compile ops into a library")
    build.add_argument("source", nargs="+", help="Python files that define ops")
    build.add_argument("-o", "--output", required=True, help="the library's folder")
    build.add_argument("--target", default="cpu", help="cpu, cuda or cpu,cuda (default: cpu)")
    build.add_argument("--isa", help="CPU instruction sets: all, or some of avx512,avx2,sse4 (default: this machine's)")
    build.add_argument("--cuda-arch", nargs="+", metavar="ARCH", help="GPU architectures (default: sm_80 sm_90)")
    build.add_argument("-q", "--quiet", action="store_true", help="show no progress")

    show = command("show", _show, "print a stage of an op's compilation")
    show.add_argument("op", help="a built-in op, or FILE.py:NAME")
    show.add_argument("--stage", choices=["expr", "backward", "schedule", "loops", "asm", "cuda"], default="expr")
    show.add_argument("--gradient", action="store_true", help="show that stage of the op's backward")
    show.add_argument("--dtype", help="the variant to show (default: float32)")

    listing = command("list", _list, "list a library's ops, with their signatures, dtypes and targets")
    check = command("check", _check, "compare a library's gradients with finite differences")
    bench = command("bench", _bench, "time a library's ops beside their formulas in NumPy and PyTorch")
    profile = command("profile", _profile, "print each kernel's time and each intermediate's size")
    for own in listing, check, bench, profile:
        own.add_argument("library", nargs="?", help="a library's folder, FILE.py or FILE.py:NAME (default: builtin)")
        own.add_argument("ops", nargs="*", help="the ops to take (default: all)")
    for own in bench, profile:
        own.add_argument("--shapes", nargs="+", type=samples.shape, help="one for each argument, such as 1500x768 768")
        own.add_argument(
            "--size", type=int, default=1 << 20, help="elements per call, without --shapes (default: 2**20)"
        )
        own.add_argument("--dtype", default="float32", choices=["float32", "float64"])
        own.add_argument("-k", "--keyword", action="append", default=[], type=keyword, metavar="NAME=VALUE")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (tvmop.BuildError, ValueError, TypeError, IndexError, OSError) as error:
        print(f"tvmop: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
