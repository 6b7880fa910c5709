"""Fits a line with Lightning. An argument is the count of devices, for which Lightning starts workers itself."""

import os
import sys

import lightning
import torch


class Line(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.line = torch.nn.Linear(1, 1)

    def training_step(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.line(inputs), 3 * inputs)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


devices = {"devices": int(sys.argv[1])} if sys.argv[1:] else {}
trainer, model = lightning.Trainer(max_steps=5, barebones=True, **devices), Line()
trainer.fit(model, torch.utils.data.DataLoader(torch.rand(64, 1), batch_size=4))
os.write(1, b"trained %d %f\n" % (trainer.world_size, model.line.weight.item()))
