"""ranks.c in Python, for positive weights."""

import sys
from time import thread_time

from mpi4py import MPI

world, seconds, weights = MPI.COMM_WORLD, float(sys.argv[1]), sys.argv[2:]
weight = int(weights[min(world.rank, len(weights) - 1)])
start, waited, is_over = thread_time(), 0.0, False
while not is_over:
    sum(range(weight * 400_000))
    before = thread_time()
    is_over = world.allreduce(before - start > seconds, MPI.LOR)
    waited += thread_time() - before
sys.stdout.write(f"waited {world.rank} {waited / thread_time()}\n")
