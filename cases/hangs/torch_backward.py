# A kernel of the backward pass does not end. The thread that launched it has no Python frames.
# expect: kernel-hang kernel=spin_kernel
# flags: --hang-after 1s --on-hang kill
from functools import partial

import torch

from harness import say

# A hook made of built-ins alone, as an extension's would be. It spins for this many GPU cycles.
cycles = [1, 1, 1, 15 * 10**9]
native_hook = partial(next, map(torch._C._cuda_sleep, cycles))

weights = torch.ones(1024, device="cuda", requires_grad=True)
for step in range(len(cycles)):
    weights.grad = None
    hidden = weights * 2
    hidden.register_hook(native_hook)
    loss = hidden.tanh().sum()
    loss.backward()  # <- host
    if step == len(cycles) - 1:
        say("waiting")
    print(loss.item())
