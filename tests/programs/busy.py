#!/usr/bin/env python3
"""Runs a command, and then prints how many of its threads were runnable at once: the upper quartile of the samples."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def runnable(pid: int) -> int:
    count = 0
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            count += (thread / "stat").read_text().rsplit(")", 1)[1].split()[0] == "R"
    return count


def family(pid: int) -> list[int]:
    """A process and its descendants. Not every kernel lists a process's children."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rsplit(")", 1)[1].split()[1])
    found = [pid]
    for member in found:
        found += [child for child, parent in parents.items() if parent == member]
    return found


command, samples = subprocess.Popen(sys.argv[1:]), []
while command.poll() is None:
    samples.append(sum(map(runnable, family(command.pid))))
    time.sleep(0.05)
print("busy", sorted(samples)[len(samples) * 3 // 4])
sys.exit(command.returncode)
