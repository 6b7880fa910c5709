"""What launch watch and launch summary cost."""

import json
import os
import signal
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
        variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
        with subprocess.Popen(words, env=variables, start_new_session=True) as watcher:
            time.sleep(8)
            before, start = usage(watcher.pid), time.monotonic()
            time.sleep(20)
            after, seconds = usage(watcher.pid), time.monotonic() - start
            # A job's second process would otherwise go on, and slow the measurements that follow.
            os.killpg(watcher.pid, signal.SIGKILL)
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
    whole_job(scratch, verdict)
    full_store(scratch, verdict)


def whole_job(scratch: Path, verdict: str) -> None:
    """One job's reports, a file for each node, of which only the first lists the others."""
    script = json.loads(verdict)
    script["ranks"] *= 128
    script["ranks"] = [rank | {"local_rank": place, "cpus": str(place)} for place, rank in enumerate(script["ranks"])]
    script["timeline"]["cpus"] = {str(cpu): [125] * 64 for cpu in range(128)}
    for nodes in (1000, 10_000):
        (scratch / f"job{nodes}").mkdir()
        for node in range(nodes):
            others = {"unseen_nodes": [f"n{other}" for other in range(1, nodes)]} if node == 0 else {}
            job = script["job"] | {"node": f"n{node}", "is_batch": node == 0, "step": 0 if node else None} | others
            (scratch / f"job{nodes}/{node}").write_text(json.dumps(script | {"host": f"n{node}", "job": job}))
    small, large = medians(3, *([["launch", "summary", str(scratch / f"job{nodes}")]] for nodes in (1000, 10_000)))
    compare("summary of one job of 10,000 nodes with 128 ranks each", large, "a tenth of that", small)
    output("time", "--format=%M", f"--output={scratch}/peak", "launch", "summary", scratch / "job10000")
    print(f"its memory: {int((scratch / 'peak').read_text()) // 1024} MiB")


def full_store(scratch: Path, verdict: str) -> None:
    for jobs in (1, 10_000):
        store = scratch / f"state{jobs}/cpu-config/jobs"
        store.mkdir(parents=True)
        for job in range(1, jobs + 1):
            (store / f"{job}.slurm.json").write_text(verdict.replace(":4711", f":{job}"))
    ask = ["launch", "summary", "--job", "1"]
    one, full = medians(9, *([["env", f"XDG_STATE_HOME={scratch}/state{jobs}", *ask]] for jobs in (1, 10_000)))
    compare("summary --job in a store of 10,000 jobs", full, "a store of one", one)
