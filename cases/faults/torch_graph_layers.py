# A graph of 500 nodes has ten alike layers, and one of them gets a bad index after many replays.
# Each layer checks its indices with the same kernel, so only the graph's marks tell them apart.
# expect: device-assert certainty=likely says="marks inside the graph"
# needs: alone
# variant: layer0
# args: 0
# variant: layer1
# args: 1
# variant: layer2
# args: 2
# variant: layer3
# args: 3
# variant: layer4
# args: 4
# variant: layer5
# args: 5
# variant: layer6
# args: 6
# variant: layer7
# args: 7
# variant: layer8
# args: 8
# variant: layer9
# args: 9
import sys

import torch

state = torch.ones(1024, device="cuda")
indices = [torch.tensor([5]).cuda() for _ in range(10)]


def mix(row: torch.Tensor) -> None:
    state.add_(row)
    for _ in range(24):
        state.mul_(0.5).add_(1)


mix(state[indices[0]])
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    mix(state[indices[0]])  # <- host layer0
    mix(state[indices[1]])  # <- host layer1
    mix(state[indices[2]])  # <- host layer2
    mix(state[indices[3]])  # <- host layer3
    mix(state[indices[4]])  # <- host layer4
    mix(state[indices[5]])  # <- host layer5
    mix(state[indices[6]])  # <- host layer6
    mix(state[indices[7]])  # <- host layer7
    mix(state[indices[8]])  # <- host layer8
    mix(state[indices[9]])  # <- host layer9
for _ in range(10):
    graph.replay()
    torch.cuda.synchronize()

indices[int(sys.argv[1])].fill_(1 << 30)
graph.replay()
torch.cuda.synchronize()
