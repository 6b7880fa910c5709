"""A few steps of training from a DataLoader with a worker process."""

import os

import torch

torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(8192, 256), torch.randn(8192, 1))
model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
for _ in range(3):
    for inputs, targets in torch.utils.data.DataLoader(data, batch_size=512, num_workers=1):
        optimizer.zero_grad()
        loss = (model(inputs) - targets).square().mean()
        loss.backward()
        optimizer.step()
print(f"rank {os.environ['RANK']} on {sorted(os.sched_getaffinity(0))}: {loss.item():.2f}")
