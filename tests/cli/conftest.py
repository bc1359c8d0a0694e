import json

import pytest

from distmv.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and gives its JSON result or else its error."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main([*line.split(), "--json"])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return run
