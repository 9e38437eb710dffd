"""Two ways to find a small cost among noise. In both, short jobs take turns in shuffled order.

`between` compares processes. A process's cost is the median, over the rounds, of its time less the
bare processes' mean. A figure is the mean of those costs, ± two standard errors of their spread.

Two processes that run the same code can differ by a few percent. `within` avoids that by switching
something on and off in one process. A figure is the median difference, with its 95% interval.
"""

import math
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import mean, median, variance
from typing import TypeVar

from workers import Worker

BARE = "bare"
MIN_ROUNDS = 3
SHUFFLE = random.Random(0).shuffle
Key = TypeVar("Key")


@dataclass
class Figure:
    value: float
    noise: float

    @staticmethod
    def of(samples: list[float], baseline: list[float] | None = None) -> "Figure":
        groups = [samples, baseline] if baseline else [samples]
        error = math.sqrt(sum(variance(group) / len(group) for group in groups))
        return Figure(mean(samples) - mean(baseline or [0]), 2 * error)

    @staticmethod
    def difference(first: list[float], second: list[float]) -> "Figure":
        """Of pairs. The interval assumes no distribution."""
        ordered = sorted(a - b for a, b in zip(first, second, strict=True))
        low = max(0, math.floor(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered))))
        return Figure(median(ordered), (ordered[-1 - low] - ordered[low]) / 2)

    def times(self, factor: float) -> "Figure":
        return Figure(self.value * factor, self.noise * factor)


def print_row(title: str, unit: str, figures: Mapping[str, Figure], factor: float = 1) -> None:
    print(title)
    for name, figure in figures.items():
        shown = figure.times(factor)
        print(f"  {shown.value:+8.2f} ± {shown.noise:<5.2f} {unit:<3} {name}", flush=True)


def rounds(seconds: float) -> Iterator[None]:
    until, count = time.monotonic() + seconds, 0
    while count < MIN_ROUNDS or time.monotonic() < until:
        count += 1
        yield


def within(turns: Mapping[Key, Callable[[], float]], seconds: float) -> dict[Key, list[float]]:
    """Each turn's time in each round."""
    times: dict[Key, list[float]] = {key: [] for key in turns}
    order = list(turns)
    for _ in rounds(seconds):
        SHUFFLE(order)
        for key in order:
            times[key].append(turns[key]())
    return times


def between(
    turns: list[tuple[str, Worker, str]], seconds: float
) -> tuple[float, dict[str, Figure]]:
    """Runs (name, worker, job) turns. Gives the bare seconds, and the seconds that others add."""
    times = within({at: partial(w.do, job) for at, (_, w, job) in enumerate(turns)}, seconds)
    of_bare = [times[at] for at, (name, _, _) in enumerate(turns) if name == BARE]
    bare_times = [mean(one_round) for one_round in zip(*of_bare, strict=True)]
    costs = defaultdict(list)
    for at, (name, _, _) in enumerate(turns):
        costs[name].append(Figure.difference(times[at], bare_times).value)
    bare = costs.pop(BARE)
    return median(bare_times), {name: Figure.of(cost, bare) for name, cost in costs.items()}
