"""What launch tune answers and how long it takes, beside a full grid that runs every candidate ten times."""

import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from shared_node import SHARED_NODE

from programs import LOOPBACK, PROGRAMS

BENCH = Path(__file__).resolve().parent
REPEATS = 10


def timed(words: list[str], folder: Path) -> tuple[float, subprocess.CompletedProcess[str]]:
    start = time.perf_counter()
    done = subprocess.run(words, check=True, cwd=folder, env=os.environ | LOOPBACK, capture_output=True, text=True)
    return time.perf_counter() - start, done


def grid(commands: list[str], rate: str | None, folder: Path) -> dict[str, float]:
    """The median cost of each command: its time, or one over the rate that it prints."""
    costs: dict[str, list[float]] = {command: [] for command in commands}
    for _ in range(REPEATS):
        for command in random.sample(commands, len(commands)):
            seconds, done = timed(["sh", "-c", command], folder)
            costs[command].append(1 / float(re.findall(rate, done.stdout + done.stderr)[-1]) if rate else seconds)
    return {command: median(own) for command, own in costs.items()}


def compare_with_grid(name: str, line: str, rate: str | None, folder: Path) -> None:
    metric = ["--metric", rate, "--higher"] if rate else []
    seconds, done = timed(["launch", "tune", "--format", "json", *metric, "--", *line.split()], folder)
    report = json.loads(done.stdout)
    rows = {row["command"]: row for row in [report["baseline"], *report["candidates"]] if not row["failed"]}
    start = time.perf_counter()
    costs = grid(list(rows), rate, folder)
    grid_seconds = time.perf_counter() - start

    baseline, best = report["baseline"]["command"], report["best"]
    answer, grids_best = best["command"] if best else baseline, min(costs, key=costs.__getitem__)
    claim = "{:.2f} ({:.2f} to {:.2f})".format(best["ratio"], *best["interval"]) if best else "no difference"
    print(f"{name}: tune names {answer}: {claim}; the grid finds {costs[answer] / costs[baseline]:.2f} for that")
    print(f"  the grid's best is {grids_best}; tune's costs {costs[answer] / costs[grids_best]:.3f} of it")
    trials = f"{len(report['trials']) + 1} runs against {REPEATS * len(rows)}"
    print(f"  tune took {seconds:.0f} s, {seconds / grid_seconds:.2f} of the grid ({grid_seconds:.0f} s); {trials}")


def tune_gromacs(scratch: Path) -> None:
    subprocess.run([PROGRAMS / "water"], check=True, cwd=scratch)
    line = "mpirun.openmpi -n {ranks} launch -- gmx_mpi -nobackup mdrun -nsteps 200 -s water.tpr"
    compare_with_grid("GROMACS", line, r"Performance: +([0-9.]+)", scratch)


def tune_loader(scratch: Path) -> None:
    compare_with_grid("A DataLoader", f"/usr/bin/python3 {BENCH}/jobs/loader.py", r"([0-9.]+) samples/s", scratch)


def tune_pool(scratch: Path) -> None:
    """The search and the grid both run inside one modelled node, whose making is then no part of any run."""
    subprocess.run([SHARED_NODE, "64", sys.executable, __file__], check=True, cwd=scratch)


def tune(scratch: Path) -> None:
    for program in (tune_gromacs, tune_pool, tune_loader):
        program(scratch)


if __name__ == "__main__":
    os.environ["TASKS"] = "16"
    compare_with_grid("A pool over numpy", f"/usr/bin/python3 {BENCH}/jobs/pool.py", None, Path.cwd())
