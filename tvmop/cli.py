"""The `tvmop` command."""

import argparse
import sys
from collections.abc import Sequence

import tvmop


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tvmop", description=tvmop.__doc__)
    parser.add_argument("--version", action="version", version=tvmop.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    build = commands.add_parser("build", help="compile ops into a library", description="Compile ops into a library.")
    build.add_argument("source", nargs="+", help="Python files that define ops")
    build.add_argument("-o", "--output", required=True, help="the library's folder")
    build.add_argument("--target", default="cpu", help="cpu, cuda or cpu,cuda (default: cpu)")
    build.add_argument("--isa", help="CPU instruction sets: all, or some of avx512,avx2,sse4 (default: this machine's)")
    build.add_argument("--cuda-arch", nargs="+", metavar="ARCH", help="GPU architectures (default: sm_80 sm_90)")
    build.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    options = parser.parse_args(arguments)
    try:
        tvmop.build(
            options.source,
            options.output,
            target=options.target,
            isa=options.isa,
            cuda_arch=options.cuda_arch and ",".join(options.cuda_arch),
            progress=not options.quiet,
        )
    except (tvmop.BuildError, ValueError, OSError) as error:
        print(f"tvmop: {error}", file=sys.stderr)
        return 1
    if not options.quiet:
        print(f"Built {options.output}")
    return 0
