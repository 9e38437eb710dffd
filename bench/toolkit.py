"""Builds the benchmark's native programs."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent


def nvcc() -> Path:
    found = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not found:
        raise SystemExit("nvcc is not on the PATH")
    return Path(found).resolve()


def find_cupti() -> tuple[Path, Path]:
    """Its headers' folder and its library. A wheel's comes first, since PyTorch loads that one."""
    wheels = Path(sysconfig.get_path("purelib")) / "nvidia"
    toolkit = nvcc().parents[1]
    roots = [wheels / "cu13", wheels / "cuda_cupti", toolkit / "extras/CUPTI", toolkit]
    for root in roots:
        libraries = sorted(root.glob("lib*/libcupti.so.*"))
        if libraries and (root / "include/cupti_activity.h").exists():
            return root / "include", libraries[0]
    raise SystemExit(f"CUPTI is in none of {', '.join(map(str, roots))}")


def build(source: str, output: Path, *flags: str) -> Path:
    command = [str(nvcc()), "-g", "-O2", "-std=c++17", str(HERE / source), "-o", str(output)]
    subprocess.run([*command, f"-L{nvcc().parents[1] / 'lib'}", *flags], check=True)
    return output


def build_launches(folder: Path, arch: str = "native") -> Path:
    return build("launches.cu", folder / "launches", "-lineinfo", f"-arch={arch}")


def build_cupti_peer(folder: Path) -> Path:
    headers, library = find_cupti()
    flags = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", f"-I{headers}", f"-L{library.parent}"]
    flags += [f"-l:{library.name}", f"-Xlinker=-rpath={library.parent}"]
    return build("cupti_peer.cpp", folder / "libcupti_peer.so", *flags)
