"""The kernels' own exp and log, applied to arrays so that tests can reach them."""

import numpy as np


def exp_of(const double[::1] x):
    cdef double[::1] out = np.empty(len(x))
    cdef intp i
    for i in range(x.shape[0]):
        out[i] = exp(x[i])
    return out.base


def log_of(const double[::1] x):
    cdef double[::1] out = np.empty(len(x))
    cdef intp i
    for i in range(x.shape[0]):
        out[i] = log(x[i])
    return out.base
