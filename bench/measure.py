"""The benchmark behind docs/performance.md. Start it with bench/run."""

import json
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from itertools import groupby
from pathlib import Path
from statistics import median

from shared_node import view
from timing import compare, medians, output
from tuning import tune
from watching import summary, watch

from programs import gain, mpi

BENCH = Path(__file__).resolve().parent
TASKSET = ["taskset", "-c", str(min(os.sched_getaffinity(0))), "true"]


def startup(_: Path) -> None:
    ours, flagged, peer = medians(
        2000, [["launch", "--", "true"]], [["launch", "--smt", "off", "--", "true"]], [TASKSET]
    )
    compare("launch -- true", ours, "taskset", peer)
    compare("launch --smt off -- true", flagged, "taskset", peer)
    ours, peer = medians(2000, [["launch", "--slots", "2", "--", "true"]], [TASKSET])
    compare("launch --slots 2 -- true", ours, "taskset", peer)
    ours, peer = medians(200, [["launch", "--", "true"]], [["hwloc-bind", "core:0", "--", "true"]])
    compare("launch -- true", ours, "hwloc-bind", peer)


def nodes(scratch: Path) -> None:
    """The peer has the same variables, but the one that names the step's nodes is misspelt."""
    racks = [f"NodeName=n[{n:05}-{n + 255:05}] NodeAddr=10.1.{n // 256}.[0-255]" for n in range(0, 12800, 256)]
    singles = [f"NodeName=n{n:05} NodeAddr=10.1.{n // 256}.{n % 256}" for n in range(12800)]
    scattered = ",".join(f"{n:05}-{n + 4:05}" for n in range(500, 12500, 6))
    step = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=10000 SLURM_NTASKS=10000 SLURM_NODEID=9999"
    step += f" SLURM_PROCID=9999 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=1(x10000) SLURM_CONF={scratch}/slurm.conf"
    for what, lines, hosts in [
        ("one range of nodes", racks, "00500-10499"),
        ("2,000 ranges", racks, scattered),
        ("a line of slurm.conf for each node", singles, "00500-10499"),
    ]:
        settings = [f"Setting{number}=its/value # and a comment" for number in range(100)]
        (scratch / "slurm.conf").write_text("".join(f"{line}\n" for line in settings + lines))
        ours, peer = ([*step.split(), f"SLURM_STEP_{name}=n[{hosts}]", "launch", "--"] for name in ("NODELIST", "X"))
        assert output("env", *ours, "printenv", "CPU_CONFIG_HEAD") == "10.1.1.244\n"
        told, untold = medians(2000, [[*ours, "true"]], [[*peer, "true"]])
        compare(f"a rank on one of 10,000 nodes, with {what}", told, "one that learns no head", untold)


def large(_: Path) -> None:
    if tree := os.environ.get("LARGE_TREE"):
        cores = len(json.loads(output("launch", "info", "--topology", tree, "--format", "json"))["cores"])

        def plan(rank: int) -> list[str]:
            return [
                "launch",
                "plan",
                "--topology",
                tree,
                f"--local-rank={rank}",
                f"--local-size={cores}",
                "--format=shell",
            ]

        ours, peer = medians(500, [plan(5)], [TASKSET])
        compare(f"one of {cores} ranks on LARGE_TREE", ours, "taskset", peer)
        ours, peer = medians(5, [plan(5)], [["hwloc-calc", "--input", tree, "--input-format", "fsroot", "core:5"]])
        compare("the same", ours, "hwloc-calc", peer)
        ours, peer = medians(5, [plan(rank) for rank in range(cores)], [TASKSET] * cores)
        compare(f"all {cores} at once", ours, "taskset", peer)


def emulated(scratch: Path) -> None:
    shutil.copy(shutil.which("launch"), scratch)
    output("env", "CORES=16", BENCH.parent / "tests/vnode/boot", scratch, BENCH / "emulated")
    rounds = [list(map(int, line.split())) for line in (scratch / "script.log").read_text().splitlines()]
    for ranks, rows in groupby(rounds, key=lambda row: row[0]):
        _, ours, taskset, hwloc = (median(column) / 1e6 for column in zip(*rows, strict=True))
        compare(f"{ranks} at once in an emulated node of 128 CPUs", ours, "taskset", taskset)
        compare("the same", ours, "hwloc-bind", hwloc)


def files(scratch: Path) -> None:
    def opened(*words: str) -> int:
        output("strace", "-f", "-e", "trace=open,openat", "-o", scratch / "trace", *words)
        return (scratch / "trace").read_text().count(" open")

    ours, peer = opened("launch", "--", "true"), opened("hwloc-bind", "core:0", "--", "true")
    print(f"files opened on this machine, libraries included: {ours}, {ours / peer:.3f} of hwloc-bind ({peer})")
    if tree := os.environ.get("TREE"):
        ours = opened("launch", "plan", "-n", "8", "--topology", tree)
        peer = opened("hwloc-distrib", "--input", tree, "--input-format", "fsroot", "8")
        print(f"files opened to plan for TREE: {ours}, {ours / peer:.3f} of hwloc-distrib ({peer})")


def memory(scratch: Path) -> None:
    def peak(*words: str) -> int:
        output("time", "-f", "%M", "-o", scratch / "peak", *words)
        return int((scratch / "peak").read_text())

    ours, peer = peak("launch", "--", "true"), peak("hwloc-bind", "core:0", "--", "true")
    print(f"peak memory of launch -- true: {ours} KiB, {ours / peer:.3f} of hwloc-bind ({peer} KiB)")


def scale(scratch: Path) -> None:
    def machine(sockets: int) -> str:
        path = str(scratch / f"{sockets}.xml")
        output("lstopo-no-graphics", "-i", f"package:{sockets} numa:4 l3:4 l2:8 l1:1 core:1 pu:2", path)
        return path

    path = machine(16)
    ours, peer = medians(
        15,
        [["launch", "plan", "-n", "1024", "--topology", path, "--format", "json"]],
        [["hwloc-distrib", "-i", path, "1024"]],
    )
    compare("1,024 ranks on 4,096 CPUs, from XML to JSON", ours, "hwloc-distrib", peer)
    plan = ["launch", "plan", "-n", "1024", "--topology", path, "--format", "json"]
    ours, equal = medians(15, [[*plan, "--roles", "a:128x4c,b:256x2c,c:128x1c,d:rest"]], [plan])
    compare("the same in four roles", ours, "equal ranks", equal)
    tenth, whole = map(
        float,
        output("cargo", "bench", "-q", "--bench", "planner", "--", machine(2), "128", machine(20), "1280").split(),
    )
    compare("the planner alone, 1,280 ranks on 5,120 CPUs", whole, "128 ranks on 512 CPUs", tenth)


def plugin(scratch: Path) -> None:
    log = scratch / "log"
    for name in ("before", "after"):
        names = [f'-DNAME="{name}"', f'-DLOG="{log}"']
        output("gcc", "-O", "-shared", "-fPIC", *names, "-o", scratch / f"{name}.so", BENCH / "stopwatch.c")

    built = Path(shutil.which("launch")).parent
    shutil.copy(built / "launch", scratch)
    shutil.copy(built / "libcpu_config.so", scratch / "cpu_config.so")
    cluster = ["env", f"TEST_PROGRAMS={scratch}", BENCH.parent / "tests/cluster"]

    @cache
    def cpu_time(line: str, option: str, tasks: int = 2) -> float:
        """The median for a step: slurmstepd's loading and hooks, and all the tasks' hooks."""
        stack = f'printf "required %s\\n" {scratch}/before.so {line} {scratch}/after.so >$CLUSTER/plugstack.conf'
        steps = f"for _ in $(seq 20); do srun -N1 -n{tasks} --overcommit {option} true; echo >>{log}; done"
        output(*cluster, "bash", "-ec", f"{stack}; : >{log}; {steps}")
        totals = []
        for step in log.read_text().strip().split("\n\n"):
            moments: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
            for pid, moment, name, seconds in map(str.split, step.splitlines()):
                moments[pid, moment][name] = float(seconds)
            totals.append(sum(pair["after"] - pair["before"] for pair in moments.values()))
        return median(totals)

    ours = '"$CLUSTER/cpu_config.so config=$CLUSTER/config.toml"'
    without = cpu_time("", "")
    for what, option in (("places", "--cpu-config=auto,quiet"), ("leaves alone", "")):
        added = cpu_time(ours, option) - without
        print(f"CPU time that the plugin adds to a step that it {what}: {added * 1000:.2f} ms")

    def further_task(line: str, option: str) -> float:
        return (cpu_time(line, option, 18) - cpu_time(line, option)) / 16

    output("gcc", "-O", "-shared", "-fPIC", "-o", scratch / "bare.so", BENCH / "bare.c")
    stopwatches = further_task("", "")
    placed, bare = further_task(ours, "--cpu-config=auto,quiet"), further_task(f"{scratch}/bare.so", "")
    compare("each further task that it places", placed - stopwatches, "bench/bare.c", bare - stopwatches)
    print(f"the plugin's size: {(scratch / 'cpu_config.so').stat().st_size} bytes")


PARTS: dict[str, Callable[[Path], None]] = {
    part.__name__: part
    for part in (startup, nodes, large, emulated, files, memory, scale, plugin, watch, mpi, summary, view, gain, tune)
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"usage: bench/run [{'|'.join(PARTS)}]...")
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](Path(folder))
