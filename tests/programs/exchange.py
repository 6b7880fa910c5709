"""Rank 0 sends a message that is large enough for MPI's single-copy transfer, and rank 1 prints its sum."""

from mpi4py import MPI

message = bytearray(b"\x01" * (4 << 20) if MPI.COMM_WORLD.rank == 0 else 4 << 20)
if MPI.COMM_WORLD.rank == 0:
    MPI.COMM_WORLD.Send(message, 1)
else:
    MPI.COMM_WORLD.Recv(message, 0)
    print("sum", sum(message))
