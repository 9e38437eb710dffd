# A bad index reaches a kernel that torch.compile wrote, through launchers that it wrote too.
# expect: device-assert says="made of `look_up`"
# timeout: 90s
import torch


@torch.compile
def look_up(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return table[rows].relu().sum()


table = torch.ones(100, 16, device="cuda")
good, bad = torch.full((8,), 3, device="cuda"), torch.full((8,), 500, device="cuda")
for _ in range(50):
    look_up(table, good)
total = look_up(table, bad)  # <- host
print(total.item())
