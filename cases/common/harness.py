"""What the Python cases say to their runner."""

import os
import sys

# Every planted hang gives up after this long.
PATIENCE_SECONDS = 10


def say(word: str) -> None:
    """Prints a line at once, for the runner to time."""
    print(word, flush=True)


def take_turn() -> None:
    """Waits until the runner says that the GPU is free. Call it before any use of CUDA."""
    if os.environ.get("CASES_TAKE_TURNS"):
        say("turn?")
        sys.stdin.readline()
