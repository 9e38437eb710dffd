#!/usr/bin/env python3
"""Tries `peek`, `check` and the count of memory on a real GPU. Each claim passes or fails.

Usage: tools.py CUWHY OUT. It needs nvcc, cuda-gdb, PyTorch and Triton. Reports go to OUT.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).resolve().parent / "tools"


class Trials:
    def __init__(self, cuwhy: str, out: Path, scratch: Path) -> None:
        self.cuwhy, self.out, self.scratch = cuwhy, out, scratch
        self.failures = 0

    def claim(self, words: str, holds: bool) -> None:
        self.failures += not holds
        print(f"{'pass' if holds else 'FAIL'}  {words}\n", end="", flush=True)

    def ask(self, name: str, *words: object) -> tuple[int, Any]:
        """Runs cuwhy, and returns its exit status and its JSON report."""
        report = self.out / f"{name}.json"
        with open(self.out / f"{name}.txt", "w") as text:
            command = [self.cuwhy, *map(str, words), "--json", str(report)]
            status = subprocess.run(command, stdout=text, stderr=text).returncode
        return status, json.loads(report.read_text())

    def build(self, name: str, *flags: str) -> Path:
        binary, common = self.scratch / name, PROGRAMS.parent / "common"
        source = ["-I", str(common), str(PROGRAMS / "waits.cu")]
        subprocess.run(["nvcc", "-g", "-lineinfo", *flags, *source, "-o", binary], check=True)
        return binary

    @contextmanager
    def running(self, after: str, *command: object) -> Iterator[int]:
        """Gives the id of a program that is ready, and then claims that it ends well."""
        words, pipe = list(map(str, command)), subprocess.PIPE
        with subprocess.Popen(words, stdin=pipe, stdout=pipe, cwd=PROGRAMS) as program:
            try:
                assert program.stdout and program.stdout.readline() == b"ready\n", words
                time.sleep(0.2)
                yield program.pid
                program.communicate(b"\n", timeout=15)
            except subprocess.TimeoutExpired:
                pass
            finally:
                program.kill()
        self.claim(f"the program runs on to a good end after {after}", program.returncode == 0)

    def hung_pytorch(self) -> None:
        with self.running("peek and --warps at PyTorch", sys.executable, "hung.py") as pid:
            report = self.ask("pytorch", "peek", pid)[1]
            finding = first_finding(report)
            self.claim(
                "peek names the blocked call and the Python line of a hung PyTorch program",
                "cudaStreamSynchronize" in finding.get("summary", "")
                and is_at(finding.get("host_location"), "hung.py", "host"),
            )
            finding = first_finding(self.ask("pytorch-warps", "peek", pid, "--warps")[1])
            self.claim(
                "--warps names the Triton kernel and its line",
                "wait_for_tile" in (finding.get("kernel") or "")
                and is_at(finding.get("device_location"), "hung.py", "device"),
            )

    def healthy(self, name: str, *command: object) -> None:
        with self.running(f"peeks at a healthy {name}", *command) as pid:
            reports = [self.ask(f"{name}-{turn}", "peek", pid)[1] for turn in range(3)]
            calls = [t["call"] for r in reports for t in r["processes"][0]["threads"]]
            self.claim(
                f"peek sees a healthy {name} in a CUDA call, and has no finding",
                any(calls) and not any(report["findings"] for report in reports),
            )

    def warps(self, binary: Path) -> None:
        with self.running("--warps", binary) as pid:
            report = self.ask("warps", "peek", pid, "--warps")[1]
            finding = first_finding(report)
            kernels = report["processes"][0]["kernels"] or []
            places = [place for kernel in kernels for place in kernel["places"]]
            waiting = [place for place in places if place["state"] == "at-barrier"]
            self.claim(
                "--warps tells the warp that loops from those at the barrier",
                is_at(finding.get("host_location"), "waits.cu", "host")
                and is_at(finding.get("device_location"), "waits.cu", "device")
                and [place["warps"] for place in waiting] == [7]
                and is_at(waiting[0]["location"], "waits.cu", "barrier"),
            )

    def interrupted(self, binary: Path, how: signal.Signals, delay: float) -> None:
        after = f"{how.name} to peek and SIGTERM to cuda-gdb, {delay} s into its visit"
        with self.running(after, binary) as pid:
            command = [self.cuwhy, "peek", str(pid), "--warps", "--for", "100ms"]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as peek:
                debugger = wait_for(lambda: debugger_of(pid))
                time.sleep(delay)
                peek.send_signal(how)
                with suppress(ProcessLookupError):
                    os.kill(debugger, signal.SIGTERM)
            wait_for(lambda: not debugger_of(pid))

    def impatient(self, binary: Path) -> None:
        with self.running("cuda-gdb's deadline, in mid-attach", binary) as pid:
            report = self.ask("deadline", "peek", pid, "--warps", "--timeout", "700ms")[1]
            self.claim("peek gives up on a late cuda-gdb", "in time" in str(report["missing"]))
            wait_for(lambda: not debugger_of(pid))

    def memory(self) -> None:
        program, report = [sys.executable, str(PROGRAMS / "counted.py")], self.out / "memory.json"
        run = [self.cuwhy, "run", "--profile", "--json", str(report), "--"]
        with ThreadPoolExecutor(2) as pool:
            outputs = pool.map(
                partial(subprocess.check_output, cwd=self.out), [program, run + program]
            )
            bare, recorded = map(json.loads, outputs)
        profile = json.loads(report.read_text())["profile"][0]
        keys = ["live_bytes", "peak_bytes"]
        self.claim(
            "the pool's live and peak bytes are within 1% of torch.cuda.memory_stats()",
            all(abs(profile["pool"][key] - recorded[key]) <= recorded[key] / 100 for key in keys),
        )
        # cuBLAS takes some memory outside the pool for each thread, and keeps it.
        live, peak = (profile[key] - recorded[key] for key in keys)
        own = [line["bytes"] for line in profile["memory"] if "cuBLAS" in (line["within"] or "")]
        self.claim(
            "the blocks that cuwhy counts add up to the same, but for cuBLAS's own",
            0 <= peak <= sum(own) and abs(peak - live) <= recorded["live_bytes"] / 100,
        )
        for tool in ["profiler", "snapshot"]:
            self.claim(
                f"PyTorch's {tool} sees the same memory as bare", bare[tool] == recorded[tool]
            )

    def check(self, native: Path) -> None:
        status, report = self.ask("check-native", "check", native)
        fine = {check["check"] for check in report["checks"] if check["status"] == "fine"}
        self.claim(
            "check passes this machine, and a binary that was built for it",
            status == 0 and {"each-gpu", "toolkit", "architecture"} <= fine,
        )
        cards = [check["summary"] for check in report["checks"] if check["check"] == "gpu"]
        other = "90" if "sm_75" in cards[0] else "75"
        foreign = self.build("foreign", "-gencode", f"arch=compute_{other},code=sm_{other}")
        status, report = self.ask("check-foreign", "check", foreign)
        errors = [check["code"] for check in report["checks"] if check["status"] == "error"]
        ended = subprocess.run([foreign], input=b"\n", capture_output=True)
        self.claim(
            "check catches a binary built for another architecture, which indeed fails",
            status == 1 and errors == ["no-kernel-image"] and ended.returncode != 0,
        )


def first_finding(report: Any) -> Any:  # noqa: ANN401
    return next(iter(report["findings"]), {})


def is_at(location: dict[str, Any] | None, file: str, marker: str) -> bool:
    lines = (PROGRAMS / file).read_text().splitlines()
    wanted = next(number for number, line in enumerate(lines, 1) if line.endswith(f"<- {marker}"))
    found = location or {}
    return (found.get("file") or "").endswith(file) and found.get("line") == wanted


def debugger_of(pid: int) -> int:
    """The id of the gdb that traces a process, or 0."""
    tracer = int(Path(f"/proc/{pid}/status").read_text().split("TracerPid:")[1].split()[0])
    with suppress(OSError):
        if "gdb" in Path(f"/proc/{tracer}/comm").read_text():
            return tracer
    return 0


def wait_for(condition: Callable[[], int]) -> int:
    deadline = time.monotonic() + 20
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting for cuda-gdb"
        time.sleep(0.005)
    return value


def main() -> int:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    out = Path(sys.argv[2]).resolve()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(8) as pool:
        trials = Trials(str(Path(sys.argv[1]).resolve()), out, Path(scratch))
        jobs = [
            pool.submit(trials.hung_pytorch),
            pool.submit(trials.memory),
            pool.submit(trials.healthy, "training-loop", sys.executable, "training.py"),
        ]
        native = trials.build("native", "-arch=native")
        jobs.append(pool.submit(trials.check, native))
        jobs.append(pool.submit(trials.healthy, "synchronize-loop", native, "loop"))
        trials.warps(native)
        trials.interrupted(native, signal.SIGKILL, 0)
        trials.interrupted(native, signal.SIGINT, 0.7)
        trials.impatient(native)
        for job in jobs:
            job.result()
    return int(trials.failures > 0)


if __name__ == "__main__":
    sys.exit(main())
