"""Measures what recording costs a healthy DDP job: two NCCL ranks under torchrun, on one GPU.

Bare and recorded jobs stay alive and take turns, and the figure and its noise are made as in
turns.py. The ranks share the GPU in time slices, and NCCL joins them by loopback sockets.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import count
import toolkit
from turns import BARE, between, print_row
from workers import Contender, Worker, end_all, program_path

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


def measure(jobs: list[Worker], seconds: float) -> None:
    for job in jobs:
        job.wait_until_ready()
        # A job's first turn may be slow.
        job.do("ddp")
    bare, figures = between([(job.contender.name, job, "ddp") for job in jobs], seconds)
    print_row(f"ddp: a step of two ranks, bare {bare * 1e3:.1f} ms", "%", figures, 100 / bare)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuwhy", required=True, type=program_path)
    parser.add_argument("--seconds", type=float, default=18, help="for all rounds together")
    parser.add_argument("--jobs", type=int, default=4, help="of each kind")
    options = parser.parse_args()
    if options.jobs < 2:
        parser.error("noise needs at least two jobs of each kind")

    start = time.perf_counter()
    contenders = [Contender(BARE), Contender("cuwhy", [options.cuwhy, "run", "--"])]
    command = [*TORCHRUN, "--nproc-per-node=2", str(toolkit.HERE / "ddp_rank.py")]
    with tempfile.TemporaryDirectory() as folder:
        # Installed packages may have no bytecode. This way torchrun compiles it for its ranks.
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        jobs = [Worker(each, command, Path(folder)) for each in contenders * options.jobs]
        try:
            measure(jobs, options.seconds)
        finally:
            end_all(jobs)
    for job in jobs:
        if job.contender.is_cuwhy and not count.launches_seen(job.stderr()):
            sys.exit(f"void: cuwhy recorded no launch:\n{job.stderr()}")
    print(f"\n{time.perf_counter() - start:.0f} s in all")


if __name__ == "__main__":
    main()
