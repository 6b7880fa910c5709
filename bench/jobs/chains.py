"""A regression in NumPyro, with a chain for each CPU of the mask. The argument is XLA's count of host devices."""

import os
import sys

import jax
import numpy
import numpyro
from numpyro.distributions import Bernoulli, Normal
from numpyro.infer import MCMC, NUTS

if sys.argv[1:]:
    numpyro.set_host_device_count(int(sys.argv[1]))
random = numpy.random.default_rng(0)
features = random.normal(size=(4000, 20))
labels = features @ random.normal(size=20) + random.logistic(size=4000) > 0


def model() -> None:
    weights = numpyro.sample("weights", Normal().expand([20]))
    numpyro.sample("labels", Bernoulli(logits=features @ weights), obs=labels)


chains = MCMC(
    NUTS(model), num_warmup=1000, num_samples=4000, num_chains=len(os.sched_getaffinity(0)), progress_bar=False
)
chains.run(jax.random.key(0))
print(chains.get_samples()["weights"].mean())
