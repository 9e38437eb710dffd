"""A loader's worker pauses. It comes from a fork server that has called CUDA in an import."""

import multiprocessing
import os
import time

import torch
from standin import cuda, start_loop


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        if index == 20:
            time.sleep(20)
        return index


if __name__ == "fork_server_loader":
    cuda.cuInit(0)

if __name__ == "__main__":
    os.environ["PYTHONPATH"] += os.pathsep + os.path.dirname(__file__)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fork_server_loader"])
    loader = torch.utils.data.DataLoader(Shards(), num_workers=2, multiprocessing_context=context)
    batches = iter(loader)
    next(batches)
    step = start_loop()
    for _ in batches:
        step()
