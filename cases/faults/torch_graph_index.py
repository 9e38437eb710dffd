# One of a PyTorch graph's 500 nodes gets a bad index, with default flags.
# expect: device-assert certainty=likely says="its graph was replayed"
# needs: alone
import torch

table, index = torch.ones(1024, device="cuda"), torch.tensor([5]).cuda()
table.add_(table[index])

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(311):
        table.add_(1)
    row = table[index]  # <- host
    for _ in range(188):
        table.add_(1)
graph.replay()

index.fill_(5000)
graph.replay()
torch.cuda.synchronize()
