"""The `distmv` command."""

import atexit
import gc
import json
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from distmv.cli._arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if argv is None:  # the process is ours, and a fifth of a short run would go to collecting
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        from distmv.cli._commands import run  # only now, so that --help is instant

        with (
            warnings.catch_warnings(),
            redirect_stdout(sys.stderr if arguments.json else sys.stdout),
        ):
            warnings.showwarning = _show_warning
            result = run(arguments)
    except KeyboardInterrupt:
        print("distmv: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if arguments.traceback:
            raise
        print(f"distmv: error: {_one_line(error) or type(error).__name__}", file=sys.stderr)
        return 1
    text = json.dumps(result, default=str) if arguments.json else "\n".join(_lines(result))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0


def _one_line(message: Any) -> str:
    return " ".join(str(message).split())


def _show_warning(message: Any, *details: Any, **more: Any) -> None:
    print(f"distmv: warning: {_one_line(message)}", file=sys.stderr)


def _lines(result: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in result.items():
        name = key if key.isprintable() else repr(key)
        if isinstance(value, dict) and value:
            lines += [f"{indent}{name}:", *_lines(value, indent + "  ")]
        else:
            lines.append(f"{indent}{name}: {_short(value)}")
    return lines


def _short(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join([*map(_short, value[:12]), *["..."] * (len(value) > 12)]) + "]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value) if str(value).isprintable() else repr(value)
