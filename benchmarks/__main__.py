"""Run distmv and its peers side by side, and print time, peak memory and quality."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    everywhere,
    interfaces,
    kcca,
    kernel_family,
    manifold,
    nca,
    operations,
    small_calls,
    tuning,
)
from benchmarks.data import Inputs
from benchmarks.harness import BENCHMARKS

# Importing a suite registers its benchmarks.
SUITES = (
    kcca,
    nca,
    kernel_family,
    manifold,
    tuning,
    operations,
    small_calls,
    interfaces,
    everywhere,
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"prefixes of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--scratch", type=Path, help="a folder with 12 GB free")
    parser.add_argument("--shrink", type=float, default=1, help="multiply every size by this")
    arguments = parser.parse_args()
    chosen = [n for start in arguments.names or [""] for n in BENCHMARKS if n.startswith(start)]
    if not chosen:
        parser.error(f"no benchmark starts with {' or '.join(arguments.names)}")
    for name in chosen:
        print(f"\n== {name}: {BENCHMARKS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            BENCHMARKS[name](Inputs(arguments.data, Path(scratch), arguments.shrink))


if __name__ == "__main__":
    main()
