"""Real programs on two ranks: as the launcher leaves them, placed with care by hand, and placed by us."""

import os
import subprocess
import time
from pathlib import Path
from statistics import median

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
