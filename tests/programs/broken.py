"""Ranks that add up a number with PyTorch's Gloo, of which one is broken.

usage: broken.py WAY RANK
"""

import datetime
import os
import signal
import sys
import time

import torch
import torch.distributed


def compute(seconds: float) -> None:
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


way = sys.argv[1] if os.environ["RANK"] == sys.argv[2] else "healthy"
if way == "port":
    os.environ["MASTER_PORT"] = str(int(os.environ["MASTER_PORT"]) + 1)
torch.distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=300))
if way == "reads":
    compute(8)
for step in range(100):
    compute(0.2 if way == "lags" else 0.04)
    if step == 50:
        if way == "throws":
            raise ValueError("the loss is not a number")
        if way == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if way == "sleeps":
            time.sleep(1000)
        if way == "spins":
            compute(1000)
    torch.distributed.all_reduce(torch.ones(1))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
