"""Compares the launches that cuwhy saw with the kernels that CUPTI saw, over a whole process."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from toolkit import HERE
from workers import PATIENCE_SECONDS


def launches_seen(stderr: str) -> int:
    """From cuwhy's last line. 0 if it saw no CUDA."""
    counts = re.findall(r"^cuwhy: saw .*?([\d,]+) launch", stderr, re.MULTILINE)
    return int(counts[-1].replace(",", "")) if counts else 0


def records_dropped(stderr: str) -> int:
    """From the same line."""
    counts = re.findall(r"^cuwhy: saw .*; dropped ([\d,]+) record", stderr, re.MULTILINE)
    return int(counts[-1].replace(",", "")) if counts else 0


def run_model(prefix: list[str], peer: Path, folder: Path) -> tuple[list[str], str]:
    """The names of the kernels that CUPTI saw, and standard error."""
    folder.mkdir()
    names = folder / "kernels"
    run = subprocess.run(
        [*prefix, sys.executable, str(HERE / "convnet.py")],
        env=os.environ | {"CUDA_INJECTION64_PATH": str(peer), "KERNEL_NAMES": str(names)},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    if run.returncode or not names.exists():
        raise RuntimeError(f"the model exited with {run.returncode}:\n{run.stderr[-2000:]}")
    return names.read_text().splitlines(), run.stderr


def short_name(name: str) -> str:
    """`void at::fill<float>(int)` gives `fill`."""
    name = name.replace("(anonymous namespace)", "anonymous")
    return re.split(r"::| ", re.split(r"[<(]", name)[0])[-1]


def differences(kernels: list[str], calls: str) -> list[str]:
    """The kernels that CUPTI saw more or less often than the call trace names them."""
    if shutil.which("c++filt"):
        mangled = "\n".join(kernels)
        kernels = subprocess.check_output(["c++filt"], input=mangled, text=True).splitlines()
    launches = [line for line in calls.splitlines() if "Launch" in line]
    found = []
    for name, theirs in sorted(Counter(map(short_name, kernels)).items()):
        word = re.compile(rf"\b{re.escape(name)}\b")
        ours = sum(1 for line in launches if word.search(line))
        if ours != theirs:
            found.append(f"  {name[:70]}: CUPTI {theirs}, call trace {ours}")
    return found[:20]


def alone(peer: Path, folder: Path) -> str:
    kernels, _ = run_model([], peer, folder)
    return f"count: CUPTI saw {len(kernels):,} kernels in a run without cuwhy"


def together(name: str, cuwhy: str, peer: Path, folder: Path) -> str:
    recording = str(folder / "recording")
    kernels, stderr = run_model([cuwhy, "run", "--out", recording, "--"], peer, folder)
    ours = launches_seen(stderr)
    line = f"count: {name} saw {ours:,} launches and CUPTI {len(kernels):,} kernels in one run"
    if ours == len(kernels) > 0:
        return line
    calls = subprocess.run([cuwhy, "explain", recording, "--calls"], capture_output=True, text=True)
    return "\n".join([f"{line}, which differ", *differences(kernels, calls.stdout)])
