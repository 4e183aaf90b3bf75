"""Reductions that every fit makes on small arrays, where a few NumPy calls would cost far more."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY, NAN, fabs

from pgmcore._kernels.common cimport intp, larger, require, smaller

import numpy as np


def extremes(array):
    """The least and greatest of a contiguous float array of any shape. Both are NaN if any is."""
    cdef Py_buffer view
    cdef double least = INFINITY, greatest = -INFINITY
    cdef bint ordered = True
    cdef intp i
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef const double* values = <const double*> view.buf
    cdef bint is_float = view.format[0] == b"d"
    for i in range(view.len // <intp> sizeof(double) if is_float else 0):
        least, greatest = smaller(values[i], least), larger(values[i], greatest)
        ordered &= values[i] == values[i]
    PyBuffer_Release(&view)
    require(is_float, "floats")
    if not ordered:
        least = greatest = NAN
    return least, greatest


def worst_sum(const double[:, ::1] rows):
    """The furthest that a row's sum is from one."""
    cdef double total, worst = 0
    cdef intp i, j
    for i in range(rows.shape[0]):
        total = 0
        for j in range(rows.shape[1]):
            total += rows[i, j]
        worst = larger(fabs(total - 1), worst)
    return worst


def jittered(intp n, double turn, double phase):
    """A position in each nth of [0, 1), whose place there moves on by `turn` each time."""
    out = np.empty(n)
    cdef double[::1] positions = out
    cdef double jitter
    cdef intp i
    require(turn >= 0 and phase >= 0, "turns")
    for i in range(n):
        jitter = i * turn + phase
        positions[i] = (i + (jitter - <intp> jitter)) / n
    return out


def deciles(const double[:, :] ordered, const double[:, :] shares):
    """For each sorted column: its median, its range, the span of its deciles and their least gap.

    NaN comes last, and is left out; a column of nothing else gives NaN for the first two. `shares`
    are the values' weights, or None. A gap of zero does not count.
    """
    cdef intp c, i, n, row, tenth, D = ordered.shape[1]
    cdef double total, passed, gap
    cdef double cuts[9]
    require(len(ordered) > 0, "rows")
    require(shares is None or (len(shares) == len(ordered) and shares.shape[1] == D), "shares")
    out = np.empty((4, D))
    cdef double[:, ::1] found = out
    for c in range(D):
        n = len(ordered)
        while n > 1 and ordered[n - 1, c] != ordered[n - 1, c]:
            n -= 1
        if shares is None:
            for tenth in range(9):
                cuts[tenth] = ordered[((tenth + 1) * n - 1) // 10, c]
        else:
            total, passed, i = 0, shares[0, c], 0
            for row in range(n):
                total += shares[row, c]
            for tenth in range(9):
                while i < n - 1 and passed < (tenth + 1) * (0.1 - 1e-12) * total:
                    i += 1
                    passed += shares[i, c]
                cuts[tenth] = ordered[i, c]
        found[0, c], found[1, c] = cuts[4], ordered[n - 1, c] - ordered[0, c]
        found[2, c], found[3, c] = larger(cuts[8] - cuts[0], 0), INFINITY
        for tenth in range(8):
            gap = cuts[tenth + 1] - cuts[tenth]
            if gap > 0:
                found[3, c] = smaller(gap, found[3, c])
    return out


def spreads(const double[::1] extents, const double[::1] spans, const double[::1] gaps):
    """From `deciles`: each column's rough variance and robust spread, and whether it varies."""
    cdef intp c, D = len(extents)
    require(len(spans) == len(gaps) == D, "columns")
    found = np.empty(D), np.empty(D), np.empty(D, np.uint8)
    cdef double[::1] variances = found[0], out = found[1]
    cdef unsigned char[::1] varies = found[2]
    for c in range(D):
        varies[c] = extents[c] > 0
        out[c] = smaller(4 * gaps[c], extents[c] if varies[c] else 1.0)
        variances[c] = larger(0.4 * spans[c], out[c]) * larger(0.4 * spans[c], out[c])
    return found[0], found[1], found[2].view(bool)
