# One of a PyTorch graph's 500 nodes hangs, in a replay 600,000 calls after the capture.
# expect: kernel-hang kernel=wait_in_graph
# flags: --hang-after 1s --on-hang kill
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import globaltimer

from harness import PATIENCE_SECONDS, say


@triton.jit
def wait_in_graph(ready, PATIENCE: tl.constexpr):
    deadline = globaltimer() + PATIENCE
    while (tl.load(ready, volatile=True) == 0) & (globaltimer() < deadline):  # <- device
        pass
    tl.store(ready + 1, 1)


patience = PATIENCE_SECONDS * 10**9
ready = torch.ones(2, dtype=torch.int32, device="cuda")
x = torch.zeros(1024, device="cuda")
x.add_(1)
wait_in_graph[(1,)](ready, patience)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(250):
        x.add_(1)
    wait_in_graph[(1,)](ready, patience)  # <- host
    for _ in range(249):
        x.add_(1)
graph.replay()

stream = torch.cuda.current_stream()
for _ in range(50_000):
    x.add_(1)
for _ in range(550_000):
    stream.synchronize()

ready.zero_()
graph.replay()
say("waiting")
torch.cuda.synchronize()
