# PyTorch captures a forward and a backward pass into a CUDA graph, and replays it.
# expect: quiet
import torch

torch.manual_seed(0)
inputs = torch.randn(64, 64).cuda()
weights = torch.randn(64, 64).cuda().requires_grad_()


def step():
    loss = (inputs @ weights).square().mean()
    (gradient,) = torch.autograd.grad(loss, weights)
    with torch.no_grad():
        weights.sub_(0.1 * gradient)
    return loss.detach()


side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(3):
        step()
torch.cuda.current_stream().wait_stream(side)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step()
for _ in range(100):
    graph.replay()
print(f"loss {loss.item():.4f}")
