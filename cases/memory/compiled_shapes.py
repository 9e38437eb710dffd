# Under torch.compile with CUDA graphs, each batch has a new length, and a cache keeps its result.
# expect: out-of-memory cause=growth
# timeout: 120s
import torch
from torch import nn

from cap import cap_memory

cap_memory(768)
model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 2048)).cuda().eval()
compiled = torch.compile(model, mode="reduce-overhead", dynamic=True)
embeddings = {}
with torch.no_grad():
    for length in range(1024, 1424):
        for _ in range(3):
            batch = torch.randn(length, 512, device="cuda")
            result = compiled(batch)
        embeddings[length] = result.clone()  # <- host
