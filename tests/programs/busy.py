#!/usr/bin/env python3
"""Runs a command, and then prints how many of its threads were runnable at once: the upper quartile of the samples."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def runnable(pid: int | str) -> int:
    count = 0
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            count += (thread / "stat").read_text().rsplit(")", 1)[1].split()[0] == "R"
            count += sum(map(runnable, (thread / "children").read_text().split()))
    return count


command, samples = subprocess.Popen(sys.argv[1:]), []
while command.poll() is None:
    samples.append(runnable(command.pid))
    time.sleep(0.05)
print("busy", sorted(samples)[len(samples) * 3 // 4])
sys.exit(command.returncode)
