"""Runs Python in a process of its own."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(*arguments, cwd=ROOT, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


def figures(text):
    return [float(figure) for figure in re.findall(r"-?\d+\.\d+(?:e[-+]?\d+)?", text)]
