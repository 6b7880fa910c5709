"""Fits a line with JAX, from the mean of all processes' gradients."""

import os

import jax
from jax.experimental.multihost_utils import process_allgather

jax.distributed.initialize()
inputs, weight = jax.numpy.arange(4.0) / 4 + jax.process_index(), 0.0
for _ in range(5):
    gradient = jax.grad(lambda weight: (((weight - 3) * inputs) ** 2).mean())(weight)
    weight -= 0.1 * float(process_allgather(gradient).mean())
os.write(1, b"trained %d %f\n" % (jax.process_count(), weight))
