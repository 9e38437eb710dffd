"""Tries profiles, `diff` and mid-run compilations on a real GPU, and prints pass or FAIL for each.

The programs are in cases/profiles. They start together, and then take turns at the GPU. Their
recordings, reports and CUPTI's times stay in OUT.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import toolkit

PROGRAMS = toolkit.HERE.parent / "cases/profiles"
NATIVE = "native_loop.cu"
CAUSES = ["input", "host-work", "sync", "launch-bound", "compile", "allocator"]
COMPILATIONS = ["triton_retunes", "dynamo_recompiles", "jax_shapes", "cudnn_every_token", "ptx"]
QUICK = ["busy-native", "busy-generate"]
# Seven runs make 21 pairs.
EQUAL_RUNS, PAIRS = 7, 20
MAX_STEPS_OFF, MAX_BUSY_OFF = 0.02, 0.05
START_SECONDS, TURN_SECONDS = 90, 15
ENVIRONMENT = {
    "CASES_TAKE_TURNS": "1",
    "CUDA_CACHE_DISABLE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": str(PROGRAMS.parent / "common"),
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "XLA_FLAGS": "--xla_gpu_autotune_level=0",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


@dataclass
class Job:
    """Its name begins with what is asked of it: idle, busy, equal, slower or stall."""

    name: str
    program: str
    variant: str
    seconds: float = 1.2
    env: dict[str, str] = field(default_factory=dict)

    def start(self, cuwhy: str, out: Path, scratch: Path) -> None:
        self.folder = out / self.name
        self.folder.mkdir(parents=True)
        env = os.environ | ENVIRONMENT | self.env
        for cache in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            env[cache] = str(scratch / self.name / cache)
        if self.name.startswith("busy"):
            env["CUDA_INJECTION64_PATH"] = str(scratch / "libcupti_peer.so")
            env["WORK_TIMES"] = str(self.folder / "cupti.txt")
        program = [sys.executable, PROGRAMS / self.program]
        program = [scratch / "native"] if self.program == NATIVE else program
        flags = ["--profile", "--out", self.folder / "run", "--json", self.folder / "report.json"]
        command = map(str, [cuwhy, "run", *flags, "--", *program, self.variant, self.seconds])
        with open(self.folder / "report.txt", "w") as text:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                list(command), stdin=pipe, stdout=pipe, stderr=text, env=env, bufsize=0
            )
        self.loop: list[int] = []

    def wait_for_its_call(self, seconds: float) -> None:
        """Returns when it asks for a turn or has ended. It is ended if it takes too long."""
        assert self.process.stdout
        timer = threading.Timer(max(seconds, 1), self.process.terminate)
        timer.start()
        while (line := self.process.stdout.readline()) not in (b"", b"turn?\n"):
            if line.startswith(b"loop "):
                self.loop = list(map(int, line.split()[1:]))
        timer.cancel()

    def go(self) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write(b"go\n")
        except BrokenPipeError:
            pass

    def report(self) -> Any:  # noqa: ANN401
        return json.loads((self.folder / "report.json").read_text())

    def is_at(self, location: dict[str, Any] | None, marker: str) -> bool:
        lines = (PROGRAMS / self.program).read_text().splitlines()
        found = location or {}
        is_in_program = (found.get("file") or "").endswith(self.program)
        return is_in_program and lines[found["line"] - 1].endswith(f"<- {marker}")


def all_jobs() -> list[Job]:
    jobs = [Job(f"busy-native-{time}us", NATIVE, str(time), 2.5) for time in (0, 5, 10, 200)]
    for name in ("generate", "trainer", "lightning", "flax"):
        jobs.append(Job(f"busy-{name}", "trainers.py", name, 1.5))
    for program in ("torch_loop.py", "jax_loop.py", NATIVE):
        language = program.partition("_")[0]
        for cause in ["none", *CAUSES, *["peer"] * (language == "torch")]:
            job = Job(f"idle-{language}-{cause}", program, cause, 2 if cause == "compile" else 1.2)
            if job.name == "idle-jax-allocator":
                job.env["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
            jobs.append(job)
    for variant, run in itertools.product(("none", "launch-bound"), range(EQUAL_RUNS)):
        jobs.append(Job(f"equal-{variant}-{run}", "torch_loop.py", variant, 0.6))
    jobs += [Job(f"slower-{how}", "torch_loop.py", how, 1) for how in ("fp32", "input", "sync")]
    for name, run in itertools.product([*COMPILATIONS, "cache_flushes"], range(5)):
        jobs.append(Job(f"stall-{name}-{run}", "compilations.py", name))
    return jobs


def run(jobs: list[Job], cuwhy: str, out: Path, scratch: Path) -> None:
    toolkit.build_cupti_peer(scratch)
    for job in jobs:
        if job.program != NATIVE:
            job.start(cuwhy, out, scratch)
    if native := [job for job in jobs if job.program == NATIVE]:
        flags = ["-arch=native", f"-I{PROGRAMS.parent / 'common'}", "-lcuda"]
        toolkit.build(str(PROGRAMS / NATIVE), scratch / "native", *flags)
        for job in native:
            job.start(cuwhy, out, scratch)
    # Compilations need no turn, and end meanwhile.
    deadline = time.monotonic() + START_SECONDS
    for job in jobs:
        job.wait_for_its_call(deadline - time.monotonic())
    # Those that fill the GPU's memory go last, when the others have ended.
    last = [job for job in jobs if job.variant == "cache_flushes"]
    others = [job for job in jobs if job not in last]
    for job in others:
        job.go()
        job.wait_for_its_call(TURN_SECONDS)
    for group in [others, *([job] for job in last)]:
        for job in group:
            job.go()
        for job in group:
            job.wait_for_its_call(TURN_SECONDS)
            job.process.wait()


def cupti_busy_share(job: Job) -> float:
    """The share of the steady loop in which any kernel, copy or memset ran."""
    _, from_ns, to_ns = job.loop
    lines = (job.folder / "cupti.txt").read_text().splitlines()
    busy_ns, until_ns = 0, from_ns
    for start_ns, end_ns in sorted(tuple(map(int, line.split())) for line in lines):
        busy_ns += max(min(end_ns, to_ns) - max(start_ns, until_ns), 0)
        until_ns = max(until_ns, end_ns)
    return busy_ns / (to_ns - from_ns)


def judge_busy(job: Job) -> tuple[bool, str]:
    profile, steps, share = job.report()["profile"][0], job.loop[0], cupti_busy_share(job)
    holds = abs(profile["steps"] - steps) <= MAX_STEPS_OFF * steps
    return holds and abs(profile["busy_share"] - share) <= MAX_BUSY_OFF, (
        f"{profile['steps']} steps of {steps}; busy {profile['busy_share']:.1%} "
        f"± {profile['busy_share_error']:.1%}, and {share:.1%} by CUPTI"
    )


def judge_finding(job: Job, code: str) -> tuple[bool, str]:
    report = job.report()
    found = [finding for finding in report["findings"] if finding["code"] == code]
    if not found:
        busy = report["profile"][0]["busy_share"]
        return job.variant == "none" and bool(job.loop), f"no {code}; busy {busy:.0%}"
    location = found[0]["host_location"]
    holds = job.is_at(location, job.variant) and found[0]["cause"] in (job.variant, None)
    line = (location or {}).get("line")
    return holds, f"{found[0]['severity']} at line {line}: {found[0]['summary']}"


def diff(cuwhy: str, before: Path, after: Path) -> Any:  # noqa: ANN401
    command = [cuwhy, "diff", str(before / "run"), str(after / "run"), "--json", "-"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def judge_slower(job: Job, cuwhy: str) -> tuple[bool, str]:
    change = diff(cuwhy, job.folder.with_name("equal-none-0"), job.folder)
    first = change["parts"][0]
    is_right = first["cause"] == job.variant and job.is_at(first["location"], job.variant)
    is_right = first["cause"] is None if job.variant == "fp32" else is_right
    words = f"{change['change']:+.0%}, first {first['cause'] or 'kernel'}: {first['name'][:60]}"
    return change["verdict"] == "slower" and is_right, words


def judge_equal(job: Job, cuwhy: str) -> tuple[bool, str]:
    runs = [job.folder.with_name(f"equal-{job.variant}-{run}") for run in range(EQUAL_RUNS)]
    changes = [diff(cuwhy, *pair) for pair in list(itertools.combinations(runs, 2))[:PAIRS]]
    quiet = sum(change["verdict"] == "within-noise" for change in changes)
    largest = max(abs(change["change"]) for change in changes)
    return quiet >= PAIRS - 1, f"no change in {quiet} of {PAIRS} pairs; at most {largest:.1%}"


def judge(job: Job, cuwhy: str) -> tuple[bool, str]:
    try:
        match job.name.split("-")[:2]:
            case ["busy", _]:
                return judge_busy(job)
            case ["idle", _]:
                return judge_finding(job, "gpu-idle")
            case ["equal", _]:
                return judge_equal(job, cuwhy)
            case ["slower", _]:
                return judge_slower(job, cuwhy)
            case ["stall", "cache_flushes"]:
                return judge_finding(job, "allocator-churn")
            case _:
                return judge_finding(job, "jit-compile")
    except (LookupError, OSError, TypeError, ValueError, subprocess.SubprocessError) as error:
        return False, f"{error!r}; its exit status was {job.process.returncode}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cuwhy")
    parser.add_argument("out", type=Path, help="a folder without earlier results")
    parser.add_argument("names", nargs="*", help="only the jobs whose names begin or end so")
    parser.add_argument("--quick", action="store_true", help=f"only {' and '.join(QUICK)}")
    options = parser.parse_args()
    names = tuple(options.names + QUICK * options.quick) or ("",)
    jobs = [job for job in all_jobs() if job.name.startswith(names) or job.name.endswith(names)]
    if not jobs:
        parser.error("no job has such a name")
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        run(jobs, options.cuwhy, options.out.resolve(), Path(scratch))
    # The first of the equal runs stands for them all.
    jobs = [job for job in jobs if job.name.endswith("-0") or not job.name.startswith("equal")]
    with ThreadPoolExecutor() as pool:
        verdicts = list(pool.map(lambda job: judge(job, options.cuwhy), jobs))
    for job, (holds, words) in zip(jobs, verdicts, strict=True):
        print(f"{'pass' if holds else 'FAIL'}  {job.name:<28}{words}")
    passed = sum(holds for holds, _ in verdicts)
    print(f"{passed} of {len(jobs)} passed, in {time.monotonic() - began:.0f} s")
    return int(passed < len(jobs))


if __name__ == "__main__":
    sys.exit(main())
