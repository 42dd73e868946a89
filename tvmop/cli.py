"""The `tvmop` command. It exits with 0, with 1 if the work failed, or with 2 if the command line is wrong."""

import argparse
import sys
from collections.abc import Sequence

import tvmop


def _build(options: argparse.Namespace) -> None:
    architectures = options.cuda_arch and ",".join(options.cuda_arch)
    settings = {"target": options.target, "isa": options.isa, "cuda_arch": architectures, "progress": not options.quiet}
    tvmop.build(options.source, options.output, **settings)
    if not options.quiet:
        print(f"Built {options.output}")


def _show(options: argparse.Namespace) -> None:
    from tvmop import dtypes, registry
    from tvmop.compiler import show, sources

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
    print(show.show(definitions[name].formula, variants[0], options.stage))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tvmop", description=tvmop.__doc__)
    parser.add_argument("--version", action="version", version=tvmop.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: object, description: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=description, description=f"{description.capitalize()}.")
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
    show.add_argument("--stage", choices=["expr", "backward", "schedule", "asm", "cuda"], default="expr")
    show.add_argument("--dtype", help="the variant to show (default: float32)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (tvmop.BuildError, ValueError, TypeError, OSError) as error:
        print(f"tvmop: {error}", file=sys.stderr)
        return 1
    return 0
