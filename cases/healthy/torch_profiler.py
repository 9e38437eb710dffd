# torch.profiler, which uses CUPTI, sees the same kernels as it does without cuwhy.
# expect: quiet
import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

x = torch.zeros(4096, device="cuda")
x.add_(1)
torch.cuda.synchronize()
with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
    for _ in range(50):
        x.add_(1)
    torch.cuda.synchronize()

on_gpu = [event for event in profiler.events() if event.device_type == DeviceType.CUDA]
kernels = sum("elementwise" in event.name for event in on_gpu)
print(f"{kernels} kernels, result {x[0].item()}")
assert kernels > 0
