"""A worker's side of the benchmark: it reads the name of a job, and prints the seconds per step."""

import ctypes
import os
import sys
import time
from collections.abc import Callable, Mapping

Step = Callable[[], object]


def time_each(step: Step, count: int, wait: Step) -> float:
    """The first step brings this process back onto the GPU and into the caches, and is untimed."""
    step()
    wait()
    return time_warm(step, count, wait)


def time_warm(step: Step, count: int, wait: Step) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return (time.perf_counter() - start) / count


def serve(jobs: Mapping[str, tuple[Step, int]], wait: Step) -> None:
    """Each job is a step and how many to time. `wait` returns when the GPU has caught up.

    `brief:JOB` times an eighth of them, or one, with no untimed step before.
    `without:PART` switches one part of the probe off, and the others on.
    """
    for step, _ in jobs.values():
        time_each(step, 1, wait)
    print(os.getpid(), flush=True)
    for line in map(str.strip, sys.stdin):
        if line in jobs:
            print(time_each(*jobs[line], wait), flush=True)
        elif line.startswith("brief:"):
            step, count = jobs[line.removeprefix("brief:")]
            print(time_warm(step, max(1, count // 8), wait), flush=True)
        else:
            part = line.removeprefix("without:").encode()
            print(ctypes.CDLL(None).cuwhy_leave_out(part), flush=True)
