"""Fits a line with Hugging Face's Trainer."""

import os

import torch
from transformers import Trainer, TrainingArguments


class Line(torch.nn.Linear):
    def forward(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": torch.nn.functional.mse_loss(super().forward(inputs), 3 * inputs)}


arguments = TrainingArguments("trained", max_steps=5, learning_rate=0.1, save_strategy="no", disable_tqdm=True)
line = Line(1, 1)
Trainer(line, arguments, train_dataset=[{"inputs": torch.tensor([row / 64])} for row in range(64)]).train()
os.write(1, b"trained %d %f\n" % (arguments.world_size, line.weight.item()))
