"""What launch watch and launch summary cost."""

import os
import subprocess
import time
from pathlib import Path

from timing import compare, medians, output

TESTS = Path(__file__).resolve().parent.parent / "tests"


def watch(scratch: Path) -> None:
    output("gcc", "-O", "-fopenmp", "-o", scratch / "work", TESTS / "programs/work.c")

    def usage(pid: int) -> tuple[float, int]:
        seconds = sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
        return seconds, int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0])

    def measure(flags: list[str], threads: int, extra: list[str]) -> tuple[float, int, int]:
        words = ["launch", "watch", "--output", os.devnull, *flags, "--", str(scratch / "work"), "26", *extra]
        with subprocess.Popen(words, env=os.environ | {"OMP_NUM_THREADS": str(threads)}) as watcher:
            time.sleep(4)
            before = usage(watcher.pid)
            time.sleep(20)
            after = usage(watcher.pid)
        return (after[0] - before[0]) / 20, before[1], after[1]

    for what, threads, extra in (("256 busy threads", 256, []), ("one busy and 256 sleeping threads", 1, ["sleepers"])):
        print(f"watching {what}: {measure([], threads, extra)[0]:.3%} of a core")
    _, early, late = measure(["--interval", "0.01"], 1, [])
    print(f"the watcher's memory after 400 samples and after 2,400: {early} KiB and {late} KiB")


def summary(scratch: Path) -> None:
    report, log = ((TESTS / "machines" / name).read_text() for name in ("watch-1.json", "slurmd-1.log"))
    inputs = {
        "10,000 nodes": lambda part: "".join(report.replace("n1", f"n{node}") for node in range(1000 * part)),
        "a million log lines": lambda part: log * (33_334 * part),
    }
    for what, text in inputs.items():
        for part in (1, 10):
            (scratch / str(part)).write_text(text(part))
        small, large = medians(5, *([["launch", "summary", str(scratch / str(part))]] for part in (1, 10)))
        compare(f"summary of {what}", large, "a tenth of that", small)
