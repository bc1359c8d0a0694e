"""Run distmv and its peers side by side, and print time, peak memory and quality."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import suites  # noqa: F401  (registers the benchmarks)
from benchmarks.data import Inputs
from benchmarks.harness import BENCHMARKS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"prefixes of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    parser.add_argument("--scratch", type=Path, help="a folder with 12 GB free")
    parser.add_argument("--shrink", type=float, default=1, help="multiply every size by this")
    parser.add_argument("--baseline", type=Path, help="a checkout of a release to compare with")
    arguments = parser.parse_args()
    if arguments.baseline and not (arguments.baseline / "distmv" / "__init__.py").is_file():
        parser.error(f"{arguments.baseline} is not a checkout: it has no distmv/__init__.py")
    starts = arguments.names or ["headlines" if arguments.baseline else ""]
    chosen = [n for start in starts for n in BENCHMARKS if n.startswith(start)]
    if not chosen:
        parser.error(f"no benchmark starts with {' or '.join(arguments.names)}")
    for name in chosen:
        print(f"\n== {name}: {BENCHMARKS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            inputs = Inputs(arguments.data, Path(scratch), arguments.shrink, arguments.baseline)
            BENCHMARKS[name](inputs)


if __name__ == "__main__":
    main()
