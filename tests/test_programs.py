"""The examples and benchmarks run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run(*arguments, folder=ROOT):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_quick_start(tmp_path):
    printed = run(ROOT / "examples" / "quickstart.py", folder=tmp_path)
    correlations = [float(value) for value in re.findall(r"0\.\d+", printed)]
    assert len(correlations) == 5
    assert min(correlations) > 0.7
