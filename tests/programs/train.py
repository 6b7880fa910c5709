"""Data-parallel training on CPUs, for as many steps as the argument says."""

import sys

import torch
import torch.distributed

torch.distributed.init_process_group("gloo")
torch.manual_seed(torch.distributed.get_rank())
layers = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.001), torch.randn(1024, 512)
for _ in range(int(sys.argv[1])):
    optimizer.zero_grad()
    loss = (model(batch) - batch[:, :1]).square().mean()
    loss.backward()
    optimizer.step()
if torch.distributed.get_rank() == 0:
    print(f"result {loss.item():.3f}")
