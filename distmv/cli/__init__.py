"""The `distmv` command."""

import atexit
import gc
import json
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

from distmv.cli._arguments import parser
from distmv.cli._reports import report

# The library's advice, as it is followed on the command line.
_OPTIONS = {
    "overwrite=True": "--overwrite",
    'missing="allow"': "--missing allow",
    'join="inner"': "--keep-common",
    'join="outer"': "--keep-all",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if argv is None:  # the process is ours, and a fifth of a short run would go to collecting
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    warned: list[str] = []

    def show_warning(message: Any, *details: Any, **more: Any) -> None:
        warned.append(_one_line(message))
        print(f"distmv: warning: {warned[-1]}", file=sys.stderr)

    try:
        from distmv.cli._commands import run  # only now, so that --help is instant

        with (
            warnings.catch_warnings(),
            redirect_stdout(sys.stderr if arguments.json else sys.stdout),
        ):
            warnings.showwarning = show_warning
            result = run(arguments) | {"warnings": warned}
    except KeyboardInterrupt:
        print("distmv: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if arguments.traceback:
            raise
        print(f"distmv: error: {_one_line(error) or type(error).__name__}", file=sys.stderr)
        return 1
    text = json.dumps(result, default=str) if arguments.json else report(arguments, result)
    encoding = sys.stdout.encoding or "utf-8"
    with suppress(BrokenPipeError):  # a reader such as `head` has seen enough
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    return 0


def _one_line(message: Any) -> str:
    text = " ".join(str(message).split())
    for keyword, option in _OPTIONS.items():
        text = text.replace(keyword, option)
    return text
