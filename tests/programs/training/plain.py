"""Fits a line with DistributedDataParallel. Like its neighbours, it prints the count of ranks and its final weight."""

import os

import torch
import torch.distributed as group

group.init_process_group("gloo")
torch.manual_seed(group.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(5):
    inputs = torch.rand(4, 1)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), 3 * inputs).backward()
    optimizer.step()
os.write(1, b"trained %d %f\n" % (group.get_world_size(), model.module.weight.item()))
group.destroy_process_group()
