"""Measures what each part of recording costs, by switching it off inside one process.

It needs a cuwhy that was built with `--features ablation`. turns.py has the method.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import toolkit
from turns import Figure, print_row, within
from workers import Contender, Worker, end_all, program_path

NOTHING, HOOKS, SAMPLING = "nothing", "hooks", "sampling"
PARTS = {
    HOOKS: "all of recording",
    "native-sites": "native stacks",
    "python-sites": "Python stacks",
    "arguments": "launches' arguments",
    "marks": "the event after each launch, and watching it",
    "watcher": "the watcher's queries at each beat",
    "records": "writing records, and reading them",
    "allocator": "following PyTorch's allocator",
    SAMPLING: "sampling stacks, which --out and --profile do",
}
# Those that are on under the default flags.
USUAL = [part for part in PARTS if part != SAMPLING]
TORCH_JOBS = ["eager", "generate", "train"]
JOBS = [*TORCH_JOBS, "jax", "launch"]


def python_worker(jobs: list[str]) -> list[str]:
    """The command of the worker that does these jobs."""
    script = "jax_loop.py" if "jax" in jobs else "transformer.py"
    return [sys.executable, str(toolkit.HERE / script), *jobs]


def without(part: str, worker: Worker, job: str) -> float:
    # Sampling is the supervisor's work, which looks for this file.
    switch = worker.folder / "without-sampling"
    if part in (HOOKS, SAMPLING):
        switch.touch()
    else:
        switch.unlink(missing_ok=True)
    if not worker.do(f"without:{NOTHING if part == SAMPLING else part}"):
        raise RuntimeError(f"this build of cuwhy has no switch for {part}")
    # A machine's speed drifts, so the shortest turns give the least noise.
    return worker.do(job if job == "launch" else f"brief:{job}")


def costs(
    worker: Worker, job: str, parts: list[str], seconds: float
) -> tuple[float, dict[str, Figure]]:
    """Gives the seconds of a step without recording, if that is a part, and each part's seconds."""
    turns = {part: partial(without, part, worker, job) for part in [NOTHING, *parts]}
    worker.do(job)
    times = within(turns, seconds)
    whole = times.pop(NOTHING)
    figures = {part: Figure.difference(whole, less) for part, less in times.items()}
    return median(times.get(HOOKS, whole)), figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuwhy", required=True, type=program_path)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=USUAL)
    parser.add_argument("--seconds", type=float, default=15, help="for each job")
    options = parser.parse_args()

    flags = ["--out", "recording"] if SAMPLING in options.parts else []
    cuwhy = Contender("cuwhy", [options.cuwhy, "run", *flags, "--"])
    workers: dict[str, Worker] = {}
    with tempfile.TemporaryDirectory() as name:
        try:
            for served in [TORCH_JOBS, ["jax"], ["launch"]]:
                if jobs := [job for job in served if job in options.only]:
                    folder = Path(name) / jobs[0]
                    folder.mkdir()
                    is_native = jobs == ["launch"]
                    command = [str(toolkit.build_launches(folder))] if is_native else None
                    worker = Worker(cuwhy, command or python_worker(jobs), folder)
                    workers |= dict.fromkeys(jobs, worker)
            for worker in set(workers.values()):
                worker.wait_until_ready()
                worker.pin()
            for job, worker in workers.items():
                bare, figures = costs(worker, job, options.parts, options.seconds)
                named = {PARTS[part]: figure for part, figure in figures.items()}
                print_row(f"{job}: {bare * 1e6:,.2f} µs", "%", named, 100 / bare)
        finally:
            end_all(list(set(workers.values())))
    # Records that were dropped cost less, and cuwhy's last line tells of them.
    for job, worker in workers.items():
        print(job, *worker.stderr().splitlines()[-1:])


if __name__ == "__main__":
    main()
