"""A loader's worker, or rank 1, pauses while the rest wait as the first argument says."""

import multiprocessing
import signal
import subprocess
import sys
import time

import torch
import torch.distributed as dist
from standin import start_loop

how, seconds = sys.argv[1], float(sys.argv[2])


def pause():
    time.sleep(seconds)


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        if index == 8:
            pause()
        return index


if how == "loader":
    step = start_loop()
    for _ in torch.utils.data.DataLoader(Shards(), num_workers=2):
        step()
    sys.exit()


class SharedShards(Shards):
    def __init__(self, lock):
        self.lock = lock

    def __getitem__(self, index):
        with self.lock:
            return index


if how == "loader-manager":
    # The manager inherits this handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # A helper that waits for outside input, as MPI's daemon does, is no client of the manager.
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.Popen(["bash", "-c", "read -t 25 </dev/ptmx"], **quiet)
    step, manager = start_loop(), multiprocessing.get_context("fork").Manager()
    lock = manager.Lock()
    for index, _ in enumerate(torch.utils.data.DataLoader(SharedShards(lock), num_workers=2)):
        step()
        if index == 2:
            lock.acquire()
    sys.exit()

dist.init_process_group("gloo")
store, is_late = dist.distributed_c10d._get_default_store(), dist.get_rank() == 1
step = start_loop()
signal.alarm(50)
for wait in how.split(","):
    dist.barrier()
    step()
    if is_late:
        pause()
        store.set(wait, "done")
    elif wait == "store":
        store.wait([wait])
    dist.barrier()
