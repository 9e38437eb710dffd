"""Measures what recording costs on a real GPU, beside CUPTI. turns.py has the method.

Several processes of each kind stay alive and take turns, pinned to the same core. With
--switchable, one more process switches recording on and off, which resolves smaller costs.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean, median

import count
import parts
import toolkit
from turns import BARE, SHUFFLE, Figure, between, print_row, rounds, within
from workers import Contender, Worker, end_all, program_path

ROWS = ["eager", "generate", "jax", "train", "launch", "graph", "cpu", "drops"]
OTHER_ROWS = ["marks", "threads", "timing", "startup", "idle", "count"]
NATIVE_ROWS = {"launch", "marks", "graph", "drops", "threads", "timing", "idle"}
CUPTI, TIMING = "CUPTI", "cuwhy --timing"
# What a recorder could mark each launch with. The probe uses the event.
EVENT = {"event": "an untimed event after each"}
MARKS = EVENT | {
    "programmatic": "a programmatic event as an attribute",
    "completion": "a launch completion event as an attribute",
}
SWITCHED = "cuwhy, switched on and off in one process"
SWITCHED_PARTS = {part: f"  of which {words}" for part, words in parts.PARTS.items()}
SWITCHED_PARTS[parts.HOOKS] = SWITCHED
HISTORY = "_record_memory_history with Python stacks, switched in a bare process"
# Each step's title, its seconds between processes and within one, and the parts that are switched.
STEPS = {
    "eager": ("a small eager transformer, bound by launches", 4, 14, parts.USUAL),
    "generate": ("generate() on a small Llama", 3, 6, [parts.HOOKS, "allocator"]),
    "jax": ("a JAX loop of small steps", 2, 2, [parts.HOOKS]),
    "train": ("a training step, bound by the GPU", 3, 3, [parts.HOOKS]),
    "graph": ("a replay of a 200-node graph", 1, 0, []),
}
# launches.cu makes so many in each `threads` job.
THREADED_LAUNCHES = 4200
# After a pause the supervisor has a burst of work, which is over by this time.
SETTLING_SECONDS = 8


def turns_at(job: str, workers: list[Worker]) -> list[tuple[str, Worker, str]]:
    compared = [worker for worker in workers if worker.contender.name != SWITCHED]
    return [(worker.contender.name, worker, job) for worker in compared]


def slowdown(job: str, workers: list[Worker], length: float) -> None:
    title, seconds_between, seconds_within, switches = STEPS[job]
    bare, figures = between(turns_at(job, workers), length * seconds_between)
    figures = {name: figure.times(1 / bare) for name, figure in figures.items()}
    for worker in workers:
        if worker.contender.name == SWITCHED:
            step, costs = parts.costs(worker, job, switches, length * seconds_within)
            figures |= {SWITCHED_PARTS[part]: cost.times(1 / step) for part, cost in costs.items()}
    if job == "eager":
        figures[HISTORY] = history(workers, length)
    print_row(f"{job}: {title}, bare {bare * 1e3:.3g} ms", "%", figures, 100)


def history(workers: list[Worker], seconds: float) -> Figure:
    worker = next(worker for worker in workers if worker.contender.name == BARE)
    turns = {job: partial(worker.do, job) for job in ["eager-history", "eager"]}
    with_it, without_it = within(turns, seconds).values()
    return Figure.difference(with_it, without_it).times(1 / median(without_it))


def per_launch(
    title: str, job: str, workers: list[Worker], seconds: float, marks: dict[str, str] = EVENT
) -> None:
    turns = turns_at(job, workers)
    turns += [
        (f"{words}, in a bare process", worker, f"{job}:{mark}")
        for name, worker, _ in turns
        if name == BARE
        for mark, words in marks.items()
    ]
    bare, figures = between(turns, seconds)
    print_row(f"{job}: {title}, bare {bare * 1e6:.2f} µs", "µs", figures, 1e6)


def compare_marks(workers: list[Worker], seconds: float) -> None:
    per_launch("back to back, with each kind of mark", "launch", workers, seconds, MARKS)
    per_launch("the same after other work has emptied the caches", "cold", workers, seconds, MARKS)


def drops(workers: list[Worker], seconds: float) -> None:
    """Ends the workers that it uses, since cuwhy tells of drops in its last line."""
    print("drops: empty launches from 8 threads, as fast as the driver takes them")
    recorded = {worker.contender.name: worker for worker in workers if worker.contender.is_cuwhy}
    recorded.pop(TIMING, None)
    for name, worker in recorded.items():
        start = time.perf_counter()
        jobs = len([worker.do("threads") for _ in rounds(seconds)])
        rate = jobs * THREADED_LAUNCHES / (time.perf_counter() - start)
        end_all([worker])
        dropped = count.records_dropped(worker.stderr())
        print(f"  {dropped:,} records dropped at {rate:,.0f} launches a second: {name}", flush=True)


def startup(contenders: list[Contender], command: list[str], folder: Path, seconds: float) -> None:
    first_kernel: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    whole: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    order = contenders.copy()
    for _ in rounds(seconds):
        SHUFFLE(order)
        for contender in order:
            start = time.perf_counter()
            worker = Worker(contender, command, folder)
            worker.dismiss()
            worker.answer()
            first_kernel[contender.name].append(1e3 * (time.perf_counter() - start))
            worker.wait_until_ended()
            whole[contender.name].append(1e3 * (time.perf_counter() - start))
    for end, times in [("first kernel's end", first_kernel), ("exit", whole)]:
        bare = times.pop(BARE)
        figures = {name: Figure.of(samples, bare) for name, samples in times.items()}
        print_row(f"startup: to the {end}, bare {mean(bare):.0f} ms", "ms", figures)


def cpu(state: str, workers: list[Worker], job: str | None, seconds: float) -> None:
    """Busy workers have the GPU one after another. Idle ones are measured all at once."""

    def keep_on(worker: Worker, seconds: float) -> None:
        until = time.perf_counter() + seconds
        while job and time.perf_counter() < until:
            worker.do(job)
        time.sleep(0 if job else seconds)

    recorded = [worker for _, worker, _ in turns_at("", workers) if worker.contender.is_cuwhy]
    shares = defaultdict(list)
    for group in [[worker] for worker in recorded] if job else [recorded]:
        keep_on(group[0], SETTLING_SECONDS)
        before, start = [worker.recording_cpu_seconds() for worker in group], time.perf_counter()
        keep_on(group[0], seconds)
        window = time.perf_counter() - start
        for worker, used in zip(group, before, strict=True):
            name, now = worker.contender.name, worker.recording_cpu_seconds()
            own = {part: (now[part] - used[part]) / window for part in now}
            shares[name].append(sum(own.values()))
            for part, share in own.items():
                shares[f"  of which {name}'s {part}"].append(share)
    figures = {name: Figure.of(samples) for name, samples in shares.items()}
    print_row(f"cpu: watcher and supervisor {state}, share of a core", "%", figures, 100)


def counts(contenders: list[Contender], peer: Path, folder: Path) -> None:
    with ThreadPoolExecutor() as pool:
        lines = [pool.submit(count.alone, peer, folder / BARE)]
        for name, path in [(each.name, each.prefix[0]) for each in contenders if each.is_cuwhy]:
            lines.append(pool.submit(count.together, name, path, peer, folder / name))
    print(*(line.result() for line in lines), sep="\n", flush=True)


def attempt(measure: Callable[[], None], workers: list[Worker]) -> bool:
    """A row that cannot be measured does not cost the others."""
    try:
        for worker in workers:
            if not worker.pid:
                raise RuntimeError(f"{worker.contender.name} did not start:\n{worker.stderr()}")
        measure()
    except (RuntimeError, OSError, subprocess.SubprocessError) as error:
        print(f"not measured: {error}", flush=True)
        return False
    return True


def measure_all(options: argparse.Namespace, folder: Path, started: list[Worker]) -> bool:
    rows, length = set(options.only), options.length
    launches = ThreadPoolExecutor().submit(toolkit.build_launches, folder)
    kinds = [Contender(BARE)]
    for number, path in enumerate(options.cuwhy, 1):
        name = f"cuwhy-{number}" if len(options.cuwhy) > 1 else "cuwhy"
        print(f"{name} is {path}")
        kinds.append(Contender(name, [path, "run", "--"]))
    print(f"{CUPTI} is its driver callbacks and kernel records, with empty handlers\n", flush=True)
    peer = toolkit.build_cupti_peer(folder)
    cupti = Contender(CUPTI, env={"CUDA_INJECTION64_PATH": str(peer)})
    compared = [*kinds * options.processes, cupti, cupti]
    switched = [Contender(SWITCHED, [options.switchable, "run", "--"])] * bool(options.switchable)

    def start(contenders: list[Contender], command: list[str], is_wanted: bool) -> list[Worker]:
        workers = [Worker(each, command, folder) for each in contenders if is_wanted]
        started.extend(workers)
        return workers

    jobs = [job for job in parts.TORCH_JOBS if job in rows]
    torch = start(compared + switched, parts.python_worker(jobs), bool(jobs) or "cpu" in rows)
    jax = start(compared + switched, parts.python_worker(["jax"]), "jax" in rows)
    program = [str(launches.result())]
    native = start(compared, program, bool(rows & NATIVE_ROWS))
    with_timing = Contender(TIMING, [options.cuwhy[0], "run", "--timing", "--"])
    timed = native + start([with_timing] * 2, program, "timing" in rows)
    print(f"starting {len(started)} processes\n", flush=True)
    for worker in started:
        attempt(worker.wait_until_ready, [])
    for worker in torch + jax:
        attempt(worker.pin, [worker])

    table: list[tuple[str, list[Worker], Callable[[], None]]] = [
        ("eager", torch, lambda: slowdown("eager", torch, length)),
        ("generate", torch, lambda: slowdown("generate", torch, length)),
        ("jax", jax, lambda: slowdown("jax", jax, length)),
        ("train", torch, lambda: slowdown("train", torch, length)),
        ("launch", native, lambda: per_launch("an empty kernel", "launch", native, 2 * length)),
        ("timing", timed, lambda: per_launch("with --timing", "launch", timed, 2 * length)),
        ("threads", native, lambda: per_launch("from 8 threads", "threads", native, 2 * length)),
        ("marks", native, lambda: compare_marks(native, 3 * length)),
        ("graph", native, lambda: slowdown("graph", native, length)),
        ("cpu", torch, lambda: cpu("under training steps", torch, "train", 3 * length)),
        ("idle", native, lambda: cpu("when idle", native, None, 10 * length)),
        ("drops", native, lambda: drops(native, 2 * length)),
        ("startup", [], lambda: startup([*kinds, cupti], program, folder, 8 * length)),
        ("count", [], lambda: counts(kinds, peer, folder)),
    ]
    return all([attempt(measure, workers) for row, workers, measure in table if row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuwhy", nargs="+", action="extend", required=True, type=program_path)
    parser.add_argument("--switchable", type=program_path, help="built with --features ablation")
    parser.add_argument("--only", nargs="+", choices=ROWS + OTHER_ROWS, default=ROWS)
    parser.add_argument("--length", type=float, default=1, help="multiplies each row's time")
    parser.add_argument("--processes", type=int, default=3, help="bare, and of each cuwhy")
    options = parser.parse_args()
    if options.processes < 2:
        parser.error("noise needs at least two processes")

    start = time.perf_counter()
    workers: list[Worker] = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            complete = measure_all(options, Path(folder), workers)
        finally:
            end_all(workers)
    for worker in workers:
        if worker.contender.is_cuwhy and not count.launches_seen(worker.stderr()):
            print(f"void: {worker.contender.name} recorded no launch:\n{worker.stderr()}")
            complete = False
    print(f"\n{time.perf_counter() - start:.0f} s in all")
    sys.exit(not complete)


if __name__ == "__main__":
    main()
