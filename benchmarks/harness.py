"""Times each contender in a fresh process. Peak memory is read from Linux's /proc."""

import gc
import logging
import multiprocessing
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

BENCHMARKS: dict[str, Callable[..., None]] = {}
MOST_RUNS = 20
_REPEATS, _REPEAT_SECONDS = 5, 5
# Set in a process that takes turns with another checkout's: see baseline.py.
turns: Connection | None = None


def benchmark(function: Callable[..., None]) -> Callable[..., None]:
    BENCHMARKS[function.__name__] = function
    return function


@dataclass
class Result:
    seconds: float
    megabytes: float  # growth above the warmed-up process, or a cluster's highest worker peak
    output: Any = None
    quality: dict[str, float] = field(default_factory=dict)

    def scored(self, output: Any = None, **quality: float) -> "Result":
        return Result(self.seconds, self.megabytes, output, {**self.quality, **quality})


def megabytes(kind: str = "VmHWM") -> float:
    return int(re.findall(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def reset_peak() -> None:
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")


def _another_run(times: list[float], most: int, budget: float) -> bool:
    if turns is None:
        return len(times) < min(most, MOST_RUNS) and sum(times) < budget
    turns.send(times[-1] if times else None)
    return turns.recv()


def measure(
    work: Callable[[], Any], warm_up: Callable[[], Any] | None = None, most: int = _REPEATS
) -> Result:
    """The best of a few runs, for as long as repeats are cheap. Memory is the first's."""
    if warm_up is not None:
        warm_up()
    reset_peak()
    before, times, growth = megabytes("VmRSS"), [], None
    while _another_run(times, most, _REPEAT_SECONDS):
        output = None  # free the last run's result first
        start = time.perf_counter()
        output = work()
        times.append(time.perf_counter() - start)
        growth = megabytes() - before if growth is None else growth
    return Result(min(times), growth, output)


def seconds(work, budget: float = 0.5) -> float:
    """The best of as many runs as fit in the budget, and of two at least unless they are long."""
    times: list[float] = []
    while sum(times) < (budget if len(times) > 1 else 3) and len(times) < MOST_RUNS:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def show_calls(label: str, calls: dict[str, Callable[[], Any]]) -> None:
    """Time each call, in order, and print them on one line."""
    with warnings.catch_warnings(action="ignore"):
        times = [f"{name} {seconds(call, 0.1):.3g} s" for name, call in calls.items()]
    print(f"{label:<30}{', '.join(times)}", flush=True)


@contextmanager
def small_cluster(n_workers: int = 2) -> Iterator[Any]:
    """Single-threaded workers of 1 GB each."""
    from distributed import Client

    with Client(
        n_workers=n_workers,
        threads_per_worker=1,
        memory_limit="1GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    ) as client:
        yield client


def measure_on(client: Any, work: Callable[[], Any]) -> Result:
    """One run on a cluster, with the count of workers that restarted."""
    processes = set(client.run(os.getpid).values())
    client.run(reset_peak)
    result = measure(work, most=1)
    quality = {
        "restarts": len(processes - set(client.run(os.getpid).values())),
        "client_growth_mb": round(result.megabytes),
    }
    return Result(result.seconds, max(client.run(megabytes).values()), result.output, quality)


def run_command(*words: Any) -> None:
    """Run distmv's command line."""
    subprocess.run([sys.executable, "-m", "distmv", *words], check=True, capture_output=True)


def in_fresh_process(contender: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(contender, *arguments).result()


def run(label: str, contender: Callable[..., Result], *arguments: Any) -> Result | None:
    """Run and print one contender. A peer that is not installed gives None."""
    try:
        result = in_fresh_process(contender, *arguments)
    except ModuleNotFoundError as error:
        if error.name.partition(".")[0] not in ("cca_zoo", "faiss", "pyamg", "xeofs"):
            raise
        print(f"{label:<44} skipped: install the 'peers' extra", flush=True)
        return None
    return show(label, result) if label else result


def show(label: str, result: Result) -> Result:
    quality = "  ".join(f"{name}={value:.6g}" for name, value in result.quality.items())
    print(f"{label:<44}{result.seconds:9.4g} s{result.megabytes:8.0f} MB  {quality}", flush=True)
    return result


def compare(ours: Result, peer: Result | None) -> None:
    """Print the ratios, and the worst agreement where both give scores."""
    if peer is None:
        return
    line = f"  -> {peer.seconds / ours.seconds:.1f}× as fast"
    if peer.megabytes >= 1:
        line += f", in {ours.megabytes / peer.megabytes:.3f} of the memory"
    if isinstance(ours.output, list) and isinstance(peer.output, list):
        pairs = zip(ours.output, peer.output, strict=True)
        line += f"; lowest score correlation {min(abs(correlations(*p)).min() for p in pairs):.7f}"
    print(line, flush=True)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.corrcoef(first.T, second.T).diagonal(first.shape[1])


def show_growth(small: Result, large: Result) -> None:
    slower, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
    print(f"  -> {slower:.1f}× the time and {memory:.2f}× the peak memory")
