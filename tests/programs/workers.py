"""Workers that place themselves with the wheel. Each prints a line of what the kernel then shows."""

import multiprocessing
import os
import sys
import threading
import types
import warnings

import cpu_config


def work(rank: int) -> tuple[bool, ...]:
    done = threading.Event()
    early = threading.Thread(target=done.wait)
    early.start()
    first, again = (cpu_config.bind(rank, 2, mem="bind", quiet=True) for _ in range(2))
    masks = [os.sched_getaffinity(thread) for thread in (0, early.native_id)]
    done.set()
    with open("/proc/thread-self/numa_maps") as maps:
        policy = maps.readline().split()[1]
    return first == again, masks == [first.cpus] * 2, policy.startswith("bind"), first.cpus


if __name__ == "__main__":
    expected = [(True, True, True, rank.cpus) for rank in cpu_config.plan(2).ranks]
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
        print("pool", pool.map(work, range(2), chunksize=1) == expected)
    print("frontier", sorted(cpu_config.plan(8, topology="frontier", smt=False).ranks[0].cpus)[0])
    try:
        cpu_config.plan(2, cores=9999)
    except cpu_config.Error as error:
        print("refused", str(error).split()[0])

    os.environ["CUDA_VISIBLE_DEVICES"] = "4,5"
    cuda = types.SimpleNamespace(is_initialized=lambda: True)
    sys.modules["torch"] = types.SimpleNamespace(cuda=cuda, set_num_threads=lambda count: None)
    with warnings.catch_warnings(record=True) as caught:
        cpu_config.bind(1, 2)
    print("late", os.environ["CUDA_VISIBLE_DEVICES"], "too late" in str(caught[0].message))
