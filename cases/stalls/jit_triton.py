# In the middle of a loop a compile-time argument changes, so Triton compiles its kernel again.
# expect: jit-compile severity=warning
# needs: alone
# env: TRITON_ALWAYS_COMPILE=1
import torch
import triton
import triton.language as tl

from harness import take_turn


@triton.jit
def smooth(values, PASSES: tl.constexpr):
    lanes = values + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(lanes)
    for _ in tl.static_range(PASSES):
        x = x * x * 0.5 + 0.25
    tl.store(lanes, x)


take_turn()
values = torch.zeros(1 << 25, device="cuda")
for step in range(4000):
    passes = 1 if step != 2500 else 200
    smooth[(len(values) // 1024,)](values, passes)  # <- host
    torch.cuda.synchronize()
