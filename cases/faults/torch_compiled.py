# A bad index reaches a kernel that torch.compile wrote, through launchers that it wrote too.
# expect: device-assert says="← torch_compiled.py:20"
# needs: alone
# timeout: 90s
# variant: default
# args: default
# variant: graphs
# args: reduce-overhead
# variant: dumped
# args: reduce-overhead
# flags: --dump-on-fault
import sys

import torch


@torch.compile(mode=sys.argv[1])
def look_up(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    table = table.relu()
    return table[rows].sum()


table = torch.ones(100, 16, device="cuda")
good, bad = torch.full((8,), 3, device="cuda"), torch.full((8,), 500, device="cuda")
for rows in [good] * 50 + [bad]:
    total = look_up(table, rows).item()  # <- host
