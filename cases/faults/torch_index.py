# One of hundreds of lookups in PyTorch has an index past the table's end.
# expect: device-assert says="index out of bounds"
# needs: alone
# same-as-bare
import torch

table = torch.ones(100, device="cuda")
good, bad = torch.tensor([1, 2, 3]).cuda(), torch.tensor([1, 200, 3]).cuda()
total = torch.zeros(3, device="cuda")

try:
    for _ in range(150):
        total += table[good]
    rows = table[bad]  # <- host
    for _ in range(150):
        total += table[good]
    print(total.cpu())
except RuntimeError as error:
    print("an assert:", "device-side assert" in str(error))
