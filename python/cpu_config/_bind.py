"""Applying a share to a process that is already running."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from cpu_config._plan import Error, Rank, Value, ask

GPU_FILES = ("/dev/nvidia-uvm", "/dev/kfd", "/dev/dri/renderD")
GPU_VARIABLES = ("_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ZE_AFFINITY_MASK", "_DEVICE_SELECTOR", "_DEVICE_IDS")
SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "ppc64le": 261}
POLICIES = {"preferred": 1, "hbm": 1, "bind": 2, "interleave": 3}

# What each process had before its first bind(), so that a second does not divide its share again.
_before: dict[int, tuple[set[int], dict[str, str | None]]] = {}


class PlacementWarning(UserWarning):
    """A compromise in the plan, or a part of it that came too late."""


def bind(
    local_rank: int | None = None, local_size: int | None = None, *, config: str | None = None, **options: Value
) -> Rank | None:
    """Places this process, with the threads that it already has, as one of `local_size` ranks on its node.

    What is left out comes from the launcher's variables. The other arguments are those of `plan`. Call it before the
    first use of a GPU. Returns `None` if placement is off, and raises `Error`.
    """
    if sys.platform != "linux":
        raise Error("only Linux can bind a process; use plan() to see the shares")
    mask, variables = _before.setdefault(os.getpid(), (os.sched_getaffinity(0), {}))
    environ = {name: value for name, value in {**os.environ, **variables}.items() if value is not None}
    size = {"local_size" if local_rank is None else "ranks": local_size}
    current = os.sched_getaffinity(0)
    os.sched_setaffinity(0, mask)
    try:
        planned = ask({"local_rank": local_rank, **size, "cpu_config": config, **options}, environ)
    finally:
        os.sched_setaffinity(0, current)
    rank = next((rank for rank in planned.ranks if rank.local_rank == planned.local_rank), None)
    if rank is None:
        return None

    problems = list(planned.notes) if rank.local_rank == 0 and not options.get("quiet") else []
    if rank.mps and rank == next(other for other in planned.ranks if other.mps):
        problems.append("running without MPS: bind() starts no daemon; start the program with launch --mps on --")
    changes = {**variables, **dict.fromkeys(rank.unset), **rank.env, "CPU_CONFIG_GROUP": f"pid-{os.getppid()}"}
    late = [name for name, value in changes.items() if name.endswith(GPU_VARIABLES) and value != os.environ.get(name)]
    if late and _has_used_gpu():
        problems.append("it is too late to choose a GPU, so the visible ones stay; call bind() before using any")
        changes = {name: value for name, value in changes.items() if name not in late}
    for name, value in changes.items():
        variables.setdefault(name, os.environ.pop(name, None))
        if value is not None:
            os.environ[name] = value
    _move_threads(rank)
    if rank.memory_policy in POLICIES and not _set_memory_policy(rank):
        problems.append(f"cannot apply mem={rank.memory_policy}; memory goes where it is first touched")
    for problem in problems:
        warnings.warn(f"cpu-config: {problem}", PlacementWarning, stacklevel=2)
    return rank


def _has_used_gpu() -> bool:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    files = (os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
    return bool(cuda and cuda.is_initialized()) or any(file.startswith(GPU_FILES) for file in files)


def _move_threads(rank: Rank) -> None:
    moved: set[int] = set()
    # A thread that has not moved yet may start another meanwhile.
    while threads := set(map(int, os.listdir("/proc/self/task"))) - moved:
        for thread in threads:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, rank.cpus)
        moved |= threads
    # Pools that are already loaded have read their count.
    if "OMP_NUM_THREADS" in rank.env:
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(rank.threads)
        with suppress(ImportError):
            __import__("threadpoolctl").threadpool_limits(rank.threads)


def _set_memory_policy(rank: Rank) -> bool:
    """The kernel sets the policy only for the calling thread, and for the threads that it starts."""
    words = max(rank.memory_nodes) // 64 + 1
    bits = sum(1 << node for node in rank.memory_nodes)
    mask = (ctypes.c_uint64 * words)(*(bits >> 64 * word for word in range(words)))
    call = SET_MEMPOLICY.get(platform.machine())
    limit = ctypes.c_ulong(words * 64 + 1)
    return call is not None and ctypes.CDLL(None).syscall(call, POLICIES[rank.memory_policy], mask, limit) == 0
