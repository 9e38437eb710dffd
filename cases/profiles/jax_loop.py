"""Keeps the GPU busy from JAX, unless the argument plants a cause of idle time."""

import queue
import sys
import threading
import time

import jax
import numpy

from loop import steps

planted = sys.argv[1]


@jax.jit
def advance(state):
    for _ in range(4):
        state = jax.numpy.tanh(state @ state)
    return state, state[0, 0]


@jax.jit
def nudge(values):
    return values + 1


def produce():
    while True:
        time.sleep(0.02 if planted == "input" else 0)
        batches.put(None)


def train(step, state):
    batches.get()  # <- input
    if planted != "launch-bound":
        previous = state
        state, loss = advance(state)
        # The host stays one step ahead.
        jax.block_until_ready(previous)
    if planted == "sync":
        float(loss)  # <- sync
    if planted != "launch-bound":
        time.sleep(0.03 if planted == "host-work" else 0.004)  # <- host-work
    for _ in range(500 if planted == "launch-bound" else 0):
        nudge(small)  # <- launch-bound
    if planted == "compile":
        nudge(numpy.zeros(step + 2, "float32"))  # <- compile
    for _ in range(40 if planted == "allocator" and step >= 0 else 0):
        nudge(large)  # <- allocator
    return state


batches = queue.Queue(2)
threading.Thread(target=produce, daemon=True).start()
small, large = (jax.device_put(numpy.zeros(size, "float32")) for size in (128, 1 << 22))
state = train(-1, jax.numpy.full((2048, 2048), 0.5, "bfloat16"))
for step in steps(float(sys.argv[2])):
    state = train(step, state)
