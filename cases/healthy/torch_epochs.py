# Epochs of training with loader workers, each followed by validation and a checkpoint.
# expect: quiet
import tempfile

import torch
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
data = TensorDataset(torch.randn(4800, 64), torch.randint(0, 4, (4800,)))
loader = DataLoader(data, batch_size=16, shuffle=True, num_workers=2, pin_memory=True)
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 4))
optimizer = torch.optim.AdamW(model.cuda().parameters())
for _ in range(3):
    for inputs, labels in loader:
        loss = torch.nn.functional.cross_entropy(model(inputs.cuda()), labels.cuda())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        right = (model(data.tensors[0].cuda()).argmax(1).cpu() == data.tensors[1]).sum()
    with tempfile.TemporaryFile() as checkpoint:
        torch.save(model.state_dict(), checkpoint)
    print(right.item())
