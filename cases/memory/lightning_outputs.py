# A Lightning module keeps each validation batch's masks for the end of the epoch.
# timeout: 120s
# variant: kept
# expect: out-of-memory cause=growth
# variant: cleared
# args: cleared
# expect: quiet
import sys

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn

from cap import cap_memory


class Segmenter(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 1)
        )
        self.masks = []

    def training_step(self, batch):
        loss = self.network(batch).square().mean()
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch):
        scores = self.network(batch)
        self.masks.append(scores.sigmoid())  # <- host kept

    def on_validation_epoch_end(self):
        self.log("coverage", sum(mask.mean() for mask in self.masks))
        if "cleared" in sys.argv:
            self.masks.clear()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


cap_memory(768)
images = torch.randn(240, 3, 64, 64)
trainer = lightning.Trainer(
    accelerator="cuda",
    devices=1,
    max_epochs=10,
    # Otherwise Lightning starts MPI wherever mpi4py is installed.
    plugins=[LightningEnvironment()],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
loader = torch.utils.data.DataLoader
trainer.fit(Segmenter(), loader(images, 8), loader(images, 8))
