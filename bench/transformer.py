"""A worker that trains a transformer: a large one, and one that is bound by its launches.

With the argument `generate`, it also has that job.
"""

import sys
from collections.abc import Callable

import torch
from torch import nn

from jobs import serve

has_history = False


def trainer(width: int, heads: int, batch: int, tokens: int) -> Callable[[], None]:
    """One training step of a four-layer transformer."""
    torch.manual_seed(0)
    layers = [
        nn.TransformerEncoderLayer(
            width, heads, 4 * width, 0.0, batch_first=True, device="cuda", dtype=torch.bfloat16
        )
        for _ in range(4)
    ]
    model = nn.Sequential(*layers)
    # The weights barely move, because a GPU's power and clocks depend on its data.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-7, fused=True)
    inputs, targets = torch.randn(2, batch, tokens, width, device="cuda", dtype=torch.bfloat16)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()

    return step


def with_history(step: Callable[[], None], is_wanted: bool) -> Callable[[], None]:
    """Switches PyTorch's own record of allocations on or off, in a job's untimed first step."""

    def switched() -> None:
        global has_history
        if has_history != is_wanted:
            has_history = is_wanted
            level = "all" if is_wanted else None
            torch.cuda.memory._record_memory_history(level, stacks="python", max_entries=100_000)
        step()

    return switched


def main() -> None:
    large, small = trainer(2048, 16, 8, 1024), trainer(128, 4, 4, 32)
    jobs = {
        "train": (with_history(large, False), 3),
        "eager": (with_history(small, False), 8),
        "eager-history": (with_history(small, True), 8),
    }
    if "generate" in sys.argv:
        # Importing transformers takes seconds.
        from generate import generator

        jobs["generate"] = (with_history(generator(), False), 2)
    serve(jobs, torch.cuda.synchronize)


if __name__ == "__main__":
    main()
