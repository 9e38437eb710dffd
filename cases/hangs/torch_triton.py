# Among hundreds of PyTorch's launches, a Triton kernel waits for a tile that nobody makes.
# expect: kernel-hang kernel=wait_for_tile
# flags: --hang-after 1s --on-hang kill
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import globaltimer

from harness import PATIENCE_SECONDS, say


@triton.jit
def wait_for_tile(ready, PATIENCE: tl.constexpr):
    deadline = globaltimer() + PATIENCE
    while (tl.load(ready, volatile=True) == 0) & (globaltimer() < deadline):  # <- device
        pass
    tl.store(ready + 1, 1)


patience = PATIENCE_SECONDS * 10**9
made = torch.ones(2, dtype=torch.int32, device="cuda")
forgotten = torch.zeros(2, dtype=torch.int32, device="cuda")
x = torch.zeros(1024, device="cuda")

for _ in range(150):
    x.add_(1)
    wait_for_tile[(1,)](made, patience)
wait_for_tile[(1,)](forgotten, patience)  # <- host
for _ in range(150):
    x.add_(1)
    wait_for_tile[(1,)](made, patience)
say("waiting")
print(x.cpu()[0])
