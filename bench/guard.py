"""Times a training step bare, under `cuwhy run --guard`, and under compute-sanitizer's memcheck.

The three stay alive and take turns. The sanitizer gets PyTorch's cache switched off, as `--guard`
does, since it would otherwise see the pool's segments and no tensor's end.

`--guard` saves up time for unmapping while its program rests. So a turn lasts long enough to spend
that, and its first steps are shown apart from the rest.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import toolkit
from workers import Contender, Worker, end_all

JOBS = {"train": "bound by the GPU", "eager": "bound by launches"}
SANITIZER = "compute-sanitizer"
TURN_SECONDS = 1.0


def contenders(cuwhy: Path, with_sanitizer: bool) -> list[Contender]:
    chosen = [Contender("bare"), Contender("--guard", [str(cuwhy), "run", "--guard", "--"])]
    if with_sanitizer:
        sanitizer = shutil.which(SANITIZER) or str(toolkit.nvcc().with_name(SANITIZER))
        uncached = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"]
        chosen.append(Contender(SANITIZER, [*uncached, sanitizer, "--log-file", "sanitizer.log"]))
    return chosen


def take_turn(job: str, worker: Worker) -> tuple[float, float]:
    """The seconds of a step at the turn's beginning, and on average after that."""
    until = time.monotonic() + TURN_SECONDS
    first, later = worker.do(job), [worker.do(job)]
    while time.monotonic() < until:
        later.append(worker.do(job))
    return first, mean(later)


def compare(job: str, workers: list[Worker], rounds: int) -> None:
    turns: dict[str, list[tuple[float, float]]] = {worker.contender.name: [] for worker in workers}
    for turn in range(rounds):
        for worker in workers:
            # One turn of the sanitizer's takes longer than all the others' together.
            if turn == 0 or worker.contender.name != SANITIZER:
                turns[worker.contender.name].append(take_turn(job, worker))
    print(f"{job}: a training step, {JOBS[job]}")
    bare = median(later for _, later in turns["bare"])
    for name, samples in turns.items():
        first, step = map(median, zip(*samples, strict=True))
        print(
            f"  {name:<18}{step * 1e3:9.1f} ms {step / bare:7.2f} times bare,"
            f" and {first / bare:.2f} after a rest",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuwhy", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without-sanitizer", action="store_true")
    options = parser.parse_args()
    command = [sys.executable, str(toolkit.HERE / "transformer.py")]
    with tempfile.TemporaryDirectory() as folder:
        chosen = contenders(options.cuwhy.resolve(), not options.without_sanitizer)
        workers = [Worker(contender, command, Path(folder)) for contender in chosen]
        try:
            for worker in workers:
                worker.wait_until_ready()
            for job in JOBS:
                compare(job, workers, options.rounds)
        finally:
            end_all(workers)
        print(workers[1].stderr(), end="")


if __name__ == "__main__":
    main()
