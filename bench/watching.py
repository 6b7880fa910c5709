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
        """The CPU time and the memory of the watcher's three processes together."""
        helpers = output("pgrep", "--parent", str(pid), "launch|cpu-config-idle").split()
        folders = [Path("/proc", str(own)) for own in (pid, *helpers)]
        seconds = sum(int((folder / "schedstat").read_text().split()[0]) for folder in folders) / 1e9
        return seconds, sum(int((folder / "status").read_text().split("VmRSS:")[1].split()[0]) for folder in folders)

    def measure(flags: list[str], threads: int, extra: list[str]) -> tuple[float, int, int]:
        words = ["launch", "watch", "--output", os.devnull, *flags, "--", str(scratch / "work"), "300", *extra]
        with subprocess.Popen(words, env=os.environ | {"OMP_NUM_THREADS": str(threads)}) as watcher:
            time.sleep(8)
            before, start = usage(watcher.pid), time.monotonic()
            time.sleep(20)
            after, seconds = usage(watcher.pid), time.monotonic() - start
            watcher.terminate()
        return (after[0] - before[0]) / seconds, before[1], after[1]

    jobs = {
        "256 busy threads": (256, []),
        "one busy and 256 sleeping threads": (1, ["sleepers"]),
        "256 busy threads in two processes that share 4 GiB": (128, ["gibibytes", "fork"]),
    }
    for what, (threads, extra) in jobs.items():
        print(f"watching {what}: {measure([], threads, extra)[0]:.3%} of a core")
    _, early, late = measure(["--interval", "0.01"], 1, [])
    print(f"the watcher's memory after 800 samples and after 2,800: {early} KiB and {late} KiB")


def summary(scratch: Path) -> None:
    report, log = ((TESTS / "machines" / name).read_text() for name in ("watch-1.json", "slurmd-1.log"))
    verdict = (TESTS / "machines/verdict-1.json").read_text()
    inputs = {
        "100,000 jobs": lambda part: "".join(verdict.replace(":4711", f":{job}") for job in range(10_000 * part)),
        "10,000 nodes": lambda part: "".join(report.replace("n1", f"n{node}") for node in range(1000 * part)),
        "a million log lines": lambda part: log * (33_334 * part),
    }
    for what, text in inputs.items():
        for part in (1, 10):
            (scratch / str(part)).write_text(text(part))
        small, large = medians(5, *([["launch", "summary", str(scratch / str(part))]] for part in (1, 10)))
        compare(f"summary of {what}", large, "a tenth of that", small)
