"""Two joblib workers that multiply matrices for two seconds each."""

import time

import numpy
from joblib import Parallel, delayed


def work(size: int) -> float:
    matrix, start = numpy.ones((size, size)), time.thread_time()
    while time.thread_time() < start + 2:
        product = matrix @ matrix
    return product.sum()


print("result", sum(Parallel(n_jobs=2)(delayed(work)(size) for size in (400, 500))))
