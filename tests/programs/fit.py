"""Two joblib workers that fit with scikit-learn, and so with OpenMP, for three seconds each."""

import time

import numpy
from joblib import Parallel, delayed
from sklearn.cluster import KMeans


def work(clusters: int) -> int:
    points, start = numpy.random.default_rng(0).random((20_000, 16)), time.thread_time()
    while time.thread_time() < start + 3:
        fitted = KMeans(clusters, init=points[:clusters], max_iter=30).fit(points)
    return round(fitted.inertia_)


print("result", Parallel(n_jobs=2)(delayed(work)(clusters) for clusters in (40, 50)))
