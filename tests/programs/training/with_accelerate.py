"""Fits a line with accelerate."""

import os

import torch
from accelerate import Accelerator

accelerator = Accelerator()
torch.manual_seed(accelerator.process_index)
line = torch.nn.Linear(1, 1)
model, optimizer = accelerator.prepare(line, torch.optim.SGD(line.parameters(), lr=0.1))
for _ in range(5):
    inputs = torch.rand(4, 1)
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(model(inputs), 3 * inputs))
    optimizer.step()
os.write(1, b"trained %d %f\n" % (accelerator.num_processes, line.weight.item()))
accelerator.end_training()
