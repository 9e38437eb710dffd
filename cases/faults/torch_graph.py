# One of a PyTorch graph's 500 nodes faults, in a replay 600,000 calls after the capture.
# expect: illegal-address kernel=gather
# flags: --dump-on-fault
import torch
import triton
import triton.language as tl


@triton.jit
def gather(out, table, index):
    lanes = tl.arange(0, 128)
    tl.store(out + lanes, tl.load(table + tl.load(index) + lanes))  # <- device


table, out = torch.ones(1024, device="cuda"), torch.zeros(128, device="cuda")
index = torch.tensor([5]).cuda()
table.add_(1)
gather[(4,)](out, table, index)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(250):
        table.add_(1)
    gather[(4,)](out, table, index)  # <- host
    for _ in range(249):
        table.add_(1)
graph.replay()

stream = torch.cuda.current_stream()
for _ in range(50_000):
    table.add_(1)
for _ in range(550_000):
    stream.synchronize()

index.fill_(1 << 40)
graph.replay()
torch.cuda.synchronize()
