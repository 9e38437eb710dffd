"""Trains a model that keeps the GPU busy, unless the argument plants a cause of idle time."""

import multiprocessing
import sys
import tempfile
import time

import torch
import torch.distributed as dist
import triton
import triton.language as tl
from torch.utils.data import DataLoader

from loop import steps

planted = sys.argv[1]


class Shards:
    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        time.sleep(0.02 if planted == "input" else 0)
        return index


@triton.jit
def fill(values, VALUE: tl.constexpr):
    tl.store(values + tl.arange(0, 128), VALUE + 0.5)


def join(rank):
    dist.init_process_group("gloo", f"file://{folder.name}/store", rank=rank, world_size=2)


def slow_rank():
    join(1)
    while True:
        time.sleep(0.03)
        dist.all_reduce(torch.zeros(1))


def train(step, previous):
    next(batches)  # <- input
    with torch.autocast("cuda", torch.bfloat16, enabled=planted != "fp32"):
        loss = model(inputs).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    done = torch.cuda.current_stream().record_event()
    if planted == "sync":
        loss.item()  # <- sync
    time.sleep(0.03 if planted == "host-work" else 0.005)  # <- host-work
    for _ in range(5000 if planted == "launch-bound" else 0):
        small.add_(1)  # <- launch-bound
    if planted == "compile":
        fill[(1,)](small, step)  # <- compile
    for _ in range(60 if planted == "allocator" else 0):
        torch.empty(1 << 26, device="cuda")  # <- allocator
        torch.cuda.empty_cache()  # <- allocator
    if planted == "peer":
        dist.all_reduce(torch.zeros(1))  # <- peer
    # The host stays one step ahead.
    previous.synchronize()
    return done


torch.set_num_threads(1)
if planted == "peer":
    folder = tempfile.TemporaryDirectory()
    multiprocessing.get_context("fork").Process(target=slow_rank, daemon=True).start()
    join(0)
batches = iter(DataLoader(Shards(), batch_size=None, num_workers=1))
layers = [torch.nn.Linear(4096, 4096, bias=False, device="cuda") for _ in range(4)]
model = torch.nn.Sequential(*layers * 2)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
inputs, small = torch.randn(10240, 4096, device="cuda"), torch.zeros(128, device="cuda")
done = train(-1, torch.cuda.Event())
for step in steps(float(sys.argv[2])):
    done = train(step, done)
