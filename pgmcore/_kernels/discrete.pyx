"""Discrete distributions: from counts to probabilities, and from uniform numbers to draws."""

from libc.math cimport INFINITY, lgamma
from libc.stdint cimport int32_t

from pgmcore._kernels.common cimport intp, larger, require

import numpy as np


def normalize(const double[::1] counts, intp start, table):
    """Counts from `start` as distributions shaped like `table`, which stands in for empty ones."""
    result = table.copy()
    cdef double[::1] out = result.ravel()
    cdef intp row, i, size = table.shape[table.ndim - 1]
    cdef double total
    require(0 <= start <= len(counts) - len(out) and size > 0, "counts")
    for row in range(out.shape[0] // size):
        total = 0
        for i in range(row * size, (row + 1) * size):
            total += counts[start + i]
        for i in range(row * size, (row + 1) * size if total > 0 else 0):
            out[i] = counts[start + i] / total
    return result


def normalize_logs(logs, const intp[::1] offsets):
    """Probabilities from the unnormalised logarithms between each two offsets, which it reuses."""
    cdef double[::1] values = logs
    cdef intp v, i
    cdef double top, total
    for v in range(offsets.shape[0] - 1):
        require(0 <= offsets[v] < offsets[v + 1] <= values.shape[0], "offsets")
        top = values[offsets[v]]
        for i in range(offsets[v], offsets[v + 1]):
            top = larger(values[i], top)
        for i in range(offsets[v], offsets[v + 1]):
            values[i] -= top
    np.exp(logs, out=logs)
    for v in range(offsets.shape[0] - 1):
        total = 0
        for i in range(offsets[v], offsets[v + 1]):
            total += values[i]
        for i in range(offsets[v], offsets[v + 1]):
            values[i] /= total
    return logs


def log_dirichlet(
    const double[:, :] concentration, const intp[::1] offsets, const double[:, :] logs
):
    """The total log-density of `families._laws.Simplices`. A zero counts as the least double."""
    cdef intp v, i, k, K = concentration.shape[1]
    cdef double own, total, result = 0
    require(len(logs) == len(concentration) and logs.shape[1] == K, "logs")
    for v in range(offsets.shape[0] - 1):
        require(0 <= offsets[v] < offsets[v + 1] <= logs.shape[0], "offsets")
        for k in range(K):
            total = 0
            for i in range(offsets[v], offsets[v + 1]):
                own = concentration[i, k]
                if own > 0:
                    total += own
                    result += (own - 1) * (logs[i, k] if logs[i, k] > -INFINITY else -745)
                    result -= lgamma(own)
            result += lgamma(total)
    return result


def first_best(const double[::1] values, const intp[::1] offsets):
    """The place of the first highest value between each two offsets, counted from the first."""
    cdef int32_t[::1] out = np.zeros(len(offsets) - 1, dtype=np.int32)
    cdef intp v, i
    for v in range(out.shape[0]):
        require(0 <= offsets[v] < offsets[v + 1] <= values.shape[0], "offsets")
        for i in range(offsets[v + 1] - offsets[v]):
            out[v] = i if values[offsets[v] + i] > values[offsets[v] + out[v]] else out[v]
    return out.base


cdef inline intp invert(const double* cumulative, intp n, double uniform) noexcept nogil:
    # The first entry above the uniform's share of the total; never one of zero probability.
    cdef double target = uniform * cumulative[n - 1]
    cdef intp half, low = 0
    while n > 1:
        half = n // 2
        low += half if cumulative[low + half - 1] <= target else 0
        n -= half
    return low


def choose(probabilities, const intp[:] rows, const double[::1] uniforms):
    """A column for each of `rows`, with that row's probabilities."""
    cdef const double[:, ::1] cumulative = np.ascontiguousarray(probabilities.cumsum(axis=1))
    cdef intp[::1] out = np.empty(len(rows), dtype=np.intp)
    cdef intp i
    require(len(rows) == len(uniforms) and cumulative.shape[1] > 0, "choose")
    for i in range(rows.shape[0]):
        require(0 <= rows[i] < cumulative.shape[0], "rows")
        out[i] = invert(&cumulative[rows[i], 0], cumulative.shape[1], uniforms[i])
    return out.base


def walk(start, transitions, const intp[::1] offsets, const double[::1] uniforms):
    """A Markov chain's states, which start afresh at each offset."""
    cdef const double[:, ::1] cumulative = np.ascontiguousarray(
        np.vstack([transitions, start]).cumsum(axis=1)
    )
    cdef intp[::1] out = np.zeros(len(uniforms), dtype=np.intp)
    cdef intp s, i, state, K = cumulative.shape[1]
    require(cumulative.shape[0] == K + 1, "walk")
    for s in range(offsets.shape[0] - 1):
        require(0 <= offsets[s] and offsets[s + 1] <= len(uniforms), "offsets")
        state = K
        for i in range(offsets[s], offsets[s + 1]):
            state = out[i] = invert(&cumulative[state, 0], K, uniforms[i])
    return out.base
