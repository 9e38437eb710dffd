# PyTorch trains a small convolutional net for two epochs, fed by forked loader workers.
# expect: quiet
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
data = TensorDataset(torch.randn(512, 3, 16, 16), torch.randn(512, 10))
loader = DataLoader(data, batch_size=32, num_workers=2, pin_memory=True)
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 10))
model.cuda()

for epoch in range(2):
    for images, targets in loader:
        model.zero_grad()
        outputs = model(images.cuda(non_blocking=True))
        loss = nn.functional.mse_loss(outputs, targets.cuda(non_blocking=True))
        loss.backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights -= 0.01 * weights.grad
    print(f"epoch {epoch}: loss {loss.item():.4f}")
