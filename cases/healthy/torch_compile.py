# torch.compile turns a function into a Triton kernel on first use, which takes seconds.
# expect: quiet
# flags: --hang-after 1s
# env: TORCHINDUCTOR_COMPILE_THREADS=1
# timeout: 90s
import torch


@torch.compile
def activate(x):
    return torch.sin(x) * torch.sigmoid(x) + 0.5


x = torch.linspace(0, 1, 4096, device="cuda")
for _ in range(200):
    x = activate(x)
print(f"{x[-1].item():.4f}")
