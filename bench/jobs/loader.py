"""Training on CPUs, fed by a DataLoader whose worker has arithmetic of its own. It prints its samples per second."""

import time

import torch
from torch.utils.data import DataLoader, Dataset

BATCHES, BATCH, WIDTH = 24, 128, 512


class Spectra(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return BATCHES * BATCH

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.fft.rfft(torch.randn(16, 2 * WIDTH - 2)).abs().mean(dim=0)


model = torch.nn.Sequential(torch.nn.Linear(WIDTH, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
start = time.perf_counter()
for batch in DataLoader(Spectra(), batch_size=BATCH, num_workers=1):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
print(f"{BATCHES * BATCH / (time.perf_counter() - start):.1f} samples/s")
