# Kernels that have never run follow a stuck one on its stream. Loading them is not the cause.
# expect: kernel-hang kernel=spin_kernel
# flags: --hang-after 1s --on-hang kill
import torch

from harness import say

values = torch.ones(1000, device="cuda")
torch.cuda._sleep(20_000_000_000)  # <- host
say("waiting")
print(values.cumsum(0).erf().sum().item())
