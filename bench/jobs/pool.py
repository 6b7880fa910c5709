"""A pool of workers over numpy products. The argument, if there is one, is its size. TASKS shortens it."""

import multiprocessing
import os
import sys

import numpy


def work(seed: int) -> float:
    matrix = numpy.random.default_rng(seed).random((400, 400))
    return sum(float((matrix @ matrix).trace()) for _ in range(8))


with multiprocessing.Pool(int(sys.argv[1]) if sys.argv[1:] else None) as pool:
    print(sum(pool.map(work, range(int(os.environ.get("TASKS", 192))))))
