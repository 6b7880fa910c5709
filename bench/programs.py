"""Real programs on two ranks: as the launcher leaves them, placed with care by hand, and placed by us."""

import json
import os
import re
import subprocess
import time
from pathlib import Path
from statistics import median, quantiles

from shared_node import gain_on_shared_node

PROGRAMS = Path(__file__).resolve().parent.parent / "tests/programs"
ROUNDS = 7
MELT = """units lj
lattice fcc 0.8442
region box block 0 16 0 16 0 16
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
run 400
"""
LOOPBACK = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl": "self,vader",
    "GLOO_SOCKET_IFNAME": "lo",
}


def seconds(line: str, folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(line, shell=True, check=True, cwd=folder, env=os.environ | LOOPBACK, capture_output=True)
    return time.perf_counter() - start


def under_mpirun(command: str, cores: int) -> list[str]:
    by_hand = f"--map-by slot:PE={cores} --bind-to core -x OMP_NUM_THREADS={cores}"
    return [f"mpirun.openmpi -n 2 {words} {command}" for words in ("", by_hand, "launch --")]


def under_torchrun(command: str, cores: int) -> list[str]:
    bound = f"hwloc-calc -I pu --po core:$((LOCAL_RANK * {cores})):{cores}"
    by_hand = f"sh -c 'OMP_NUM_THREADS={cores} exec taskset -c $({bound}) \"$@\"' sh"
    torchrun = f"{PROGRAMS}/torchrun --nproc_per_node 2 --no_python"
    return [f"{torchrun} {words} {command}" for words in ("", by_hand, "launch --")]


def mpi(scratch: Path) -> None:
    """The time in MPI against the programs' own tables, and what watching costs them."""
    subprocess.run([PROGRAMS / "water"], check=True, cwd=scratch)
    # The atoms fill two thirds of the box, so one rank has three times as many as the other.
    uneven = MELT.replace("create_atoms 1 box", "region part block 0 16 0 16 0 10.6\ncreate_atoms 1 region part")
    (scratch / "melt").write_text("processors 1 1 2\n" + uneven.replace("run 400", "run 1200"))
    gromacs = "mpirun.openmpi -n 2 gmx_mpi -nobackup mdrun -nsteps 2500 -ntomp 1 -notunepme -s water.tpr"

    def in_mpi(line: str) -> float:
        seconds(f"rm -f report; launch watch --output report -- {line}", scratch)
        used = json.loads((scratch / "report").read_text())["used"]
        return 100 * used["spent"]["mpi_ms"] / used["running_ms"]

    def in_table(log: str, rows: str) -> float:
        return sum(map(float, re.findall(rf"^ ?(?:{rows}) .* ([\d.]+)$", (scratch / log).read_text(), re.MULTILINE)))

    ours = in_mpi("mpirun.openmpi -n 2 lmp -in melt")
    print(f"LAMMPS on uneven ranks: {ours:.1f}% in MPI, and {in_table('log.lammps', 'Comm'):.1f}% in its row Comm")
    ours = in_mpi(f"{gromacs} -npme 1")
    own = in_table("md.log", r"Send X to PME|Wait \+ Recv. PME F|PME wait for PP \*")
    print(f"GROMACS with a rank for PME: {ours:.1f}% in MPI, and {own:.1f}% in its rows for sending and waiting")

    def rate(line: str) -> float:
        seconds(line, scratch)
        return float(re.findall(r"Performance: +([\d.]+)", (scratch / "md.log").read_text())[0])

    lines = [gromacs, f"launch watch --output /dev/null -- {gromacs}"]
    pairs = [{line: rate(line) for line in lines[:: 1 - turn % 2 * 2]} for turn in range(3 * ROUNDS)]
    low, middle, high = quantiles(pair[lines[0]] / pair[lines[1]] for pair in pairs)
    print(f"GROMACS watched: {middle:.3f} of its time unwatched (quartiles {low:.3f} and {high:.3f})")


def gain(scratch: Path) -> None:
    gain_on_shared_node(scratch)
    subprocess.run([PROGRAMS / "water"], check=True, cwd=scratch)
    (scratch / "melt").write_text(MELT)
    cores = int(subprocess.check_output(["hwloc-calc", "-N", "core", "all"])) // 2
    programs = {
        "GROMACS": under_mpirun("gmx_mpi -nobackup mdrun -nsteps 1500 -s water.tpr", cores),
        "LAMMPS": under_mpirun("lmp -in melt", cores),
        "PyTorch": under_torchrun(f"/usr/bin/python3 {PROGRAMS}/train.py 100", cores),
    }
    for name, lines in programs.items():
        rounds = [[seconds(line, scratch) for line in lines] for _ in range(ROUNDS)]
        default, by_hand, ours = columns = list(zip(*rounds, strict=True))
        spreads = [f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})" for times in columns]
        ratios = f"{median(ours) / median(by_hand):.3f} of by hand, {median(ours) / median(default):.3f} of the default"
        print(f"{name}: default {spreads[0]}, by hand {spreads[1]}, ours {spreads[2]}; {ratios}")
