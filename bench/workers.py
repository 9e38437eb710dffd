"""Programs that stay alive and warm, and do a short timed job whenever they are told to."""

import argparse
import contextlib
import os
import select
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

PATIENCE_SECONDS = 60


@dataclass
class Contender:
    """One way to run a program: bare, with CUPTI, or under a build of cuwhy."""

    name: str
    prefix: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)

    @property
    def is_cuwhy(self) -> bool:
        return bool(self.prefix)


class Worker:
    """A running program. It prints its process id when ready, and then a time for each job."""

    def __init__(self, contender: Contender, command: list[str], folder: Path) -> None:
        self.contender = contender
        self.folder = folder
        self.pid = 0
        self.log = tempfile.TemporaryFile("w+", errors="replace")
        self.process = subprocess.Popen(
            contender.prefix + command,
            env=os.environ | contender.env,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            start_new_session=True,
        )

    def answer(self) -> float:
        assert self.process.stdout
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)
        line = self.process.stdout.readline() if ready else b""
        try:
            return float(line)
        except ValueError:
            raise RuntimeError(f"{self.contender.name} said {line!r}:\n{self.stderr()}") from None

    def wait_until_ready(self) -> None:
        pid = int(self.answer())
        # A tool that failed to load would look free.
        for library in self.contender.env.values():
            if library not in Path(f"/proc/{pid}/maps").read_text():
                raise RuntimeError(f"the driver did not load {library}")
        self.pid = pid

    def pin(self) -> None:
        """Every worker launches from the same core. All else of it keeps off that and its sibling.

        Autograd's thread shares the core, since the main thread waits while it runs.
        """
        allowed = os.sched_getaffinity(0)
        core = max(allowed)
        others = {cpu for cpu in allowed if siblings(cpu) != siblings(core)} or allowed
        for pid in {self.pid, self.process.pid}:
            for thread in Path(f"/proc/{pid}/task").iterdir():
                # A thread may end meanwhile.
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    tid, name = int(thread.name), (thread / "comm").read_text()
                    launches = tid == self.pid or name.startswith("pt_autograd")
                    os.sched_setaffinity(tid, {core} if launches else others)

    def do(self, job: str) -> float:
        assert self.process.stdin
        self.process.stdin.write(f"{job}\n".encode())
        return self.answer()

    def stderr(self) -> str:
        self.log.seek(0)
        return self.log.read()[-2000:]

    def recording_cpu_seconds(self) -> dict[str, float]:
        """The CPU time so far of the supervisor and of the probe's watcher thread."""
        threads = Path(f"/proc/{self.pid}/task").iterdir()
        watchers = [path for path in threads if (path / "comm").read_text() == "cuwhy-watcher\n"]
        if not watchers:
            raise RuntimeError(f"{self.contender.name} has no thread named cuwhy-watcher")
        supervisor_clock = (~self.process.pid << 3) | 2  # As clock_getcpuclockid makes it.
        return {
            "watcher": sum(map(thread_cpu_seconds, watchers)),
            "supervisor": time.clock_gettime(supervisor_clock),
        }

    def dismiss(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def wait_until_ended(self) -> None:
        # A wait with a time-out polls, which would blur the time of the exit.
        killer = threading.Timer(10, os.killpg, [self.process.pid, signal.SIGKILL])
        killer.start()
        self.process.wait()
        killer.cancel()


def siblings(cpu: int) -> str:
    """The processors that share a core with this one. A sandbox may not tell."""
    path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return path.read_text() if path.exists() else str(cpu)


def program_path(text: str) -> str:
    if found := shutil.which(text):
        return str(Path(found).resolve())
    raise argparse.ArgumentTypeError(f"{text} is not a program")


def end_all(workers: list[Worker]) -> None:
    """All are dismissed first, so that they end side by side."""
    for worker in workers:
        worker.dismiss()
    for worker in workers:
        worker.wait_until_ended()


def thread_cpu_seconds(thread: Path) -> float:
    """From the scheduler's nanoseconds where the kernel keeps them, else from its ticks."""
    exact = thread / "schedstat"
    if exact.exists() and (nanoseconds := int(exact.read_text().split()[0])):
        return nanoseconds / 1e9
    user, system = (thread / "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
