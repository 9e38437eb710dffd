# One of two ranks never reaches the last step's collective.
# launcher: torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2
# flags: --stall-after 5s
# variant: stuck
# args: stuck
# flags: --hang-after 7s --on-hang kill
# expect: rank-missing rank=1
# variant: ends
# args: ends
# flags: --hang-after 3s
# expect: rank-missing rank=1
# variant: faults
# args: faults
# flags: --hang-after 3s
# expect: device-assert rank=1
# needs: alone
# variant: killed
# args: killed
# flags: --hang-after 3s
# expect: rank-missing rank=1
import os
import queue
import signal
import sys

import torch
import torch.distributed as dist

from job import join, say_waiting

STEPS = 4
rank = join()
table = torch.ones(100, 256, device="cuda")
batches = queue.Queue()

for step in range(STEPS):
    trouble = sys.argv[1] if (rank, step) == (1, STEPS - 1) else None
    if (rank, step) == (0, STEPS - 1):
        say_waiting()
    if trouble == "ends":
        break
    if trouble != "stuck":
        batches.put([1, 200 if trouble == "faults" else 2, 3])
    batch = batches.get()  # <- host stuck
    indices = torch.tensor(batch, device="cuda")
    gradient = table[indices]  # <- host faults killed
    if trouble == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(gradient)
    gradient.sum().item()
dist.destroy_process_group()  # <- host ends
