"""Small jobs on a modelled shared node: what programs gain from our one option, and what a view costs."""

import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from timing import compare, medians

BENCH = Path(__file__).resolve().parent
SHARED_NODE = BENCH.parent / "tests/programs/shared-node"
ROUNDS = 3
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@dataclass
class Program:
    name: str
    command: str
    # What somebody who knows the job's count of cores adds, before the command and after it.
    by_hand: tuple[str, str]
    preset: str

    def lines(self) -> list[str]:
        before, after = self.by_hand
        return [
            self.command,
            f"{before} {self.command} {after}",
            f"launch --cpu-config {self.preset} -- {self.command}",
        ]


def programs(cores: int) -> list[Program]:
    python = f"{os.environ['BENCH_PYTHON']}/bin/python {BENCH}/jobs"
    llama = f"{os.environ['BENCH_LLAMA']}/bin/llama-bench -m llama.gguf -p 0 -n 32 -r 2"
    one_thread = "env OMP_NUM_THREADS=1"
    return [
        Program("A Python pool over numpy", f"{python}/pool.py", (one_thread, f"{cores}"), "pool"),
        Program("R's mclapply", f"Rscript {BENCH}/jobs/mclapply.R", (one_thread, f"{cores}"), "pool"),
        Program("ONNX Runtime", f"env ORT_DISABLE_TELEMETRY=1 {python}/inference.py", ("", f"{cores}"), "fit"),
        Program("llama.cpp", llama, ("", f"-t {cores}"), "fit"),
        Program("NumPyro's chains", f"env JAX_PLATFORMS=cpu {python}/chains.py", ("", f"{cores}"), "fit"),
    ]


def start(line: str) -> subprocess.Popen[bytes]:
    quiet = subprocess.DEVNULL
    return subprocess.Popen(shlex.split(line), stdout=quiet, stderr=quiet, start_new_session=True)


def finish(job: subprocess.Popen[bytes]) -> None:
    if job.wait():
        sys.exit(f"{job.args!r} failed")


def seconds(line: str) -> float:
    began = time.perf_counter()
    finish(start(line))
    return time.perf_counter() - began


def kibibytes_of_session(session: int) -> int:
    """The sum of its processes' proportional set sizes, so that a page that workers share counts once."""
    total = 0
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.getsid(int(pid)) == session:
                total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0])
        except (OSError, IndexError):
            continue  # It has ended meanwhile.
    return total


def peak_mebibytes(line: str) -> int:
    """This takes a run of its own, since sampling slows the program."""
    job, peak = start(line), 0
    while job.poll() is None:
        peak = max(peak, kibibytes_of_session(job.pid))
        time.sleep(0.05)
    finish(job)
    return peak // 1024


def measure_programs() -> None:
    for program in programs(len(os.sched_getaffinity(0))):
        peaks = [peak_mebibytes(line) for line in program.lines()]
        rounds = [[seconds(line) for line in program.lines()] for _ in range(ROUNDS)]
        columns = list(zip(*rounds, strict=True))
        default, by_hand, ours = map(median, columns)
        cells = [
            f"{label} {median(times):.2f} s ({min(times):.2f} to {max(times):.2f}), {peak} MiB"
            for label, times, peak in zip(["as it comes", "by hand", program.preset], columns, peaks, strict=True)
        ]
        ratios = f"{ours / by_hand:.2f} of by hand, {default / ours:.1f} times as fast as it comes"
        print(f"{program.name}: {'; '.join(cells)}; {ratios}", flush=True)


def measure_view() -> None:
    cpus = sorted(os.sched_getaffinity(0))[:4]
    taskset = ["taskset", "-c", ",".join(map(str, cpus))]
    launch = ["launch", "--strict", "--cpus", taskset[2]]
    ours, without, peer = medians(
        500, [[*launch, "--view", "share", "--", "true"]], [[*launch, "--", "true"]], [[*taskset, "true"]]
    )
    who = "root" if os.geteuid() == 0 else "an ordinary user"
    compare(f"a view of {len(cpus)} CPUs of {os.cpu_count()}, as {who}", ours, "taskset", peer)
    compare("the same without a view", without, "taskset", peer)


def on_node(cores: int, folder: Path, script: str) -> None:
    subprocess.run([SHARED_NODE, str(cores), "sh", "-ec", script], check=True, cwd=folder)


def gain_on_shared_node(scratch: Path) -> None:
    subprocess.run([f"{os.environ['BENCH_PYTHON']}/bin/python", BENCH / "jobs/models.py"], check=True, cwd=scratch)
    on_node(64, scratch, f"{sys.executable} {__file__} programs")


def view(scratch: Path) -> None:
    # Root also measures as an ordinary user, who may be unable to read the repository.
    scratch.chmod(0o755)
    measure = "/usr/bin/python3 -B shared_node.py view"
    again = f"{shlex.join(AS_NOBODY)} {measure}" if os.geteuid() == 0 else ""
    copy = f"cp $(command -v launch) {__file__} {BENCH}/timing.py ."
    on_node(256, scratch, f"{copy}; PATH=$PWD:/usr/bin; {measure}; {again}")


if __name__ == "__main__":
    {"programs": measure_programs, "view": measure_view}[sys.argv[1]]()
