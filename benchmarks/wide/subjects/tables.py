"""Mixtures and classifiers."""

import sklearn.naive_bayes

from benchmarks.wide.subject import Subject
from pgmcore import naive_bayes


def blobs(n, rng):
    y = rng.integers(5, size=n)
    X = 3 * rng.normal(size=(5, 13))[y] + rng.normal(size=(n, 13))
    return {"X": X, "y": y, "classes": range(5), "n_samples": n}


Subject("GaussianNB", naive_bayes.GaussianNB, blobs, sklearn.naive_bayes.GaussianNB)
