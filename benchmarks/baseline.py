"""Times one contender on two checkouts of distmv, in turns, so that drift falls on both alike."""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median

from benchmarks import harness
from benchmarks.data import Inputs
from benchmarks.harness import Result, run, show

CURRENT = Path(__file__).parents[1]
_LEAST_ROUNDS, _MOST_ROUNDS, _SECONDS = 3, 30, 5
_PAUSE_SECONDS = 0.1  # BLAS threads spin for a while after their work


@dataclass
class Side:
    """A contender in its own process, which waits for its turn before each timed run."""

    turns: Connection
    outcome: Future
    times: list[float] = field(default_factory=list)

    def hear(self) -> float | None:
        try:
            return self.turns.recv()
        except EOFError:
            self.outcome.result()  # raises the contender's error
            raise

    def take_turn(self) -> None:
        time.sleep(_PAUSE_SECONDS)
        self.turns.send(True)
        self.times.append(self.hear())

    def finish(self) -> Result:
        self.turns.send(False)
        return self.outcome.result()


def _use_package_in(folder: str, turns: Connection) -> None:
    # Workers inherit this process's path, and commands its environment.
    sys.path.insert(0, folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))
    harness.turns = turns


def _contend(folder: str, contender: Callable[..., Result], *arguments) -> Result:
    with harness.turns:
        import distmv

        if not Path(distmv.__file__).is_relative_to(folder):
            raise RuntimeError(f"{distmv.__file__} was imported before the checkout's distmv")
        return contender(*arguments)


@contextmanager
def on_checkout(
    checkout: Path, contender: Callable[..., Result], inputs: Inputs, *arguments
) -> Iterator[Side]:
    """Start a contender in a fresh process. It and its workers import the checkout's distmv."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    with (
        tempfile.TemporaryDirectory(dir=inputs.scratch) as folder,
        ProcessPoolExecutor(1, context, _use_package_in, (folder, there)) as pool,
        here,
    ):
        # Only the package goes on the path: the checkout's benchmarks would hide these.
        Path(folder, "distmv").symlink_to(checkout.resolve() / "distmv")
        inputs = replace(inputs, scratch=Path(folder))  # each release writes its own stores
        with there:
            outcome = pool.submit(_contend, folder, contender, inputs, *arguments)
        yield Side(here, outcome)


def beside_baseline(
    label: str,
    contender: Callable[..., Result],
    inputs: Inputs,
    *arguments,
    rounds: int = _MOST_ROUNDS,
) -> None:
    """Print both checkouts' best times and their ratio, or with no baseline run as usual.

    The contender calls `measure` or `measure_on` once.
    """
    if inputs.baseline is None:
        run(label, contender, inputs, *arguments)
        return
    with (
        on_checkout(inputs.baseline, contender, inputs, *arguments) as old,
        on_checkout(CURRENT, contender, inputs, *arguments) as new,
    ):
        for side in (old, new):
            side.hear()  # it has warmed up
        deadline = time.perf_counter() + _SECONDS * inputs.shrink
        for number in range(rounds):
            if number >= _LEAST_ROUNDS and time.perf_counter() > deadline:
                break
            for side in (new, old) if number % 2 else (old, new):
                side.take_turn()
        before = show(f"{label}, baseline", old.finish())
        after = show(f"{label}, current", new.finish())
    ratios = [second / first for first, second in zip(old.times, new.times, strict=True)]
    print(
        f"  -> {after.seconds / before.seconds:.3f}× the baseline's best time;"
        f" in {len(ratios)} pairs of runs, a median of {median(ratios):.3f}×"
        f" ({min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )
