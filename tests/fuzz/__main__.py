"""Compares random ops over tensors with PyTorch. It exits with 1 if any differ or fail."""

import argparse
import faulthandler
import sys
import time
import traceback
from collections import Counter

import torch

import tvmop
from tests.fuzz.compare import Case


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first program's; each later one has the next")
    parser.add_argument("--count", type=int, default=100, help="how many programs to try")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no program after this long")
    parser.add_argument(
        "--mode",
        choices=["vjp", "jvp", "second", "schedule", "fused", "backward", "large"],
        help="the default is a mix",
    )
    parser.add_argument("--verbose", action="store_true", help="print the programs that are refused too")
    options = parser.parse_args()
    faulthandler.enable()
    torch.set_num_threads(1)
    tally, end = Counter(), time.monotonic() + 60 * options.minutes
    for seed in range(options.seed, options.seed + options.count):
        if time.monotonic() > end:
            break
        print(seed, end=" ", file=sys.stderr, flush=True)  # so that a crash has one
        case = Case(seed, options.mode)
        try:
            case.run()
            tally["passed"] += 1
        except tvmop.DefinitionError as error:
            tally["refused"] += 1
            print(f"\nREFUSED {seed}: {error}", *[case] * options.verbose, sep="\n", flush=True)
        except Exception:
            tally["FAILED"] += 1
            print(f"\nFAILED {seed}: {case}\n{traceback.format_exc(-4)}", flush=True)
        tally += case.tally
    print("\n" + ", ".join(f"{count} {what}" for what, count in tally.items()))
    return int("FAILED" in tally)


if __name__ == "__main__":
    sys.exit(main())
