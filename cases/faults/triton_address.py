# One of hundreds of launches of a Triton kernel reads far past its table.
# expect: illegal-address kernel=gather
# same-as-bare
import torch
import triton
import triton.language as tl


@triton.jit
def gather(out, table, index):
    lanes = tl.arange(0, 128)
    tl.store(out + lanes, tl.load(table + tl.load(index) + lanes))


table, out = torch.ones(1024, device="cuda"), torch.zeros(128, device="cuda")
good, bad = torch.tensor([5]).cuda(), torch.tensor([1 << 40]).cuda()

try:
    for _ in range(200):
        gather[(4,)](out, table, good)
    gather[(4,)](out, table, bad)  # <- host
    for _ in range(200):
        gather[(4,)](out, table, good)
    torch.cuda.synchronize()
except RuntimeError as error:
    print("an illegal address:", "illegal memory access" in str(error))
