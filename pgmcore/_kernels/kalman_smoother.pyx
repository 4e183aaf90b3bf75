"""The backward pass over the records of `kalman`.

The filter leaves x[t] = m[t] + S[t] z[t] and z[t - 1] = shift[t] + T[t] z[t] + independent noise
of covariance N[t]. Given all rows, the mean and the covariance V of z go back as

    z[t - 1] = shift[t] + T[t] z[t]        V[t - 1] = T[t] V[t] T[t]' + N[t]

from 0 and I. T is part of an orthogonal matrix, so errors never grow, as they can under the
Rauch-Tung-Striebel gain. Where rows share a record and V has stopped changing, results are copied.
"""

import numpy as np

cimport cython

from pgmcore._kernels.common cimport copy, fill, intp, require
from pgmcore._kernels.reflections cimport combine, combine_many

cdef double SETTLED = 1e-14  # a relative change in V that counts as none


@cython.final
cdef class KalmanSmoother:
    """Turns filtered `means` into smoothed ones, from the last row back.

    `crosses[t]` gets the covariance of x[t] with x[t - 1], or zero at the start of a sequence.
    If the filter had `noise`, the same noise here makes `means` a draw from the posterior.
    """

    cdef const double[:, :, :, ::1] records
    cdef const intp[::1] record_of, offsets
    cdef const double[:, ::1] shifts, noise
    cdef double[:, ::1] means
    cdef double[:, :, ::1] covariances, crosses
    cdef double[:, :, ::1] work
    cdef intp n, pitch, row, sequence
    cdef bint settled

    def __init__(
        self, records, record_of, shifts, offsets, means, covariances=None, crosses=None, noise=None
    ):
        self.records, self.record_of, self.shifts = records, record_of, shifts
        self.offsets, self.means, self.noise = offsets, means, noise
        self.covariances, self.crosses = covariances, crosses
        (rows, n), pitch = means.shape, shifts.shape[1]
        require(0 < n <= pitch and (pitch == 4 or pitch % 8 == 0), "pitch")
        require(records.shape == (rows, 3, n, pitch) and len(shifts) == rows, "records")
        require(len(record_of) == rows and 0 <= record_of.min() <= record_of.max() < rows, "rows")
        require(offsets[0] == 0 and offsets[len(offsets) - 1] == rows, "offsets")
        require((offsets[1:] > offsets[:len(offsets) - 1]).all(), "offsets")
        require(noise is None or (len(noise) == rows and noise.shape[1] >= n), "noise")
        for own in (covariances, crosses):
            require(own is None or own.shape == (rows, n, n), "covariances")
        self.work = np.zeros((6, n, pitch))
        self.n, self.pitch, self.row, self.sequence = n, pitch, rows, len(offsets) - 2

    def retreat(self, intp start):
        """Smooth the rows from the last call's back to `start`."""
        require(self.n > 0 and start >= 0, "start")
        with nogil:
            if self.n == 4 and self.pitch == 4:
                self.run(4, 4, 4, start)
            elif self.pitch == 4:
                self.run(self.n, 4, 4, start)
            else:
                self.run(self.n, 8, self.pitch, start)

    cdef inline void run(self, intp n, intp lanes, intp pitch, intp start) noexcept nogil:
        cdef double* z = &self.work[0, 0, 0]
        cdef double* spare = &self.work[1, 0, 0]
        cdef double* V = &self.work[2, 0, 0]
        cdef const double* record
        cdef intp t, i
        cdef bint opening
        for t in range(self.row - 1, start - 1, -1):
            if t + 1 == self.offsets[self.sequence + 1]:
                self.settled = False
                fill(V, n * pitch, 0)
                for i in range(n):
                    z[i], V[i * pitch + i] = 0 if self.noise is None else self.noise[t, i], 1
            opening = t == self.offsets[self.sequence]
            record = &self.records[self.record_of[t], 0, 0, 0]
            combine(lanes, pitch, z, 1, n, record, pitch, NULL, spare)
            for i in range(n):
                self.means[t, i] += spare[i]
            combine(lanes, pitch, z, 1, n, record + n * pitch, pitch, &self.shifts[t, 0], spare)
            copy(z, spare, pitch)
            if self.covariances is not None:
                if self.settled and not opening and self.record_of[t - 1] == self.record_of[t]:
                    copy(&self.covariances[t, 0, 0], &self.covariances[t + 1, 0, 0], n * n)
                    if self.crosses is not None:
                        copy(&self.crosses[t, 0, 0], &self.crosses[t + 1, 0, 0], n * n)
                else:
                    self.spread(n, lanes, pitch, t, opening)
            self.sequence -= opening
            self.row = t

    cdef inline void spread(
        self, intp n, intp lanes, intp pitch, intp t, bint opening
    ) noexcept nogil:
        # Write the covariances of row t, and take V a step back. Records hold S' and T'.
        cdef const double* S = &self.records[self.record_of[t], 0, 0, 0]
        cdef const double* T = S + n * pitch
        cdef double* V = &self.work[2, 0, 0]
        cdef double* VS = &self.work[3, 0, 0]
        cdef double* VT = &self.work[4, 0, 0]
        cdef double* new = &self.work[5, 0, 0]
        cdef double* out = &self.covariances[t, 0, 0]
        cdef const double* earlier
        cdef double change
        cdef intp i, j
        combine_many(lanes, pitch, V, pitch, 1, n, n, S, pitch, VS, False)
        combine_many(lanes, pitch, V, pitch, 1, n, n, T, pitch, VT, False)
        combine_many(lanes, pitch, S, 1, pitch, n, n, VS, pitch, new, False)
        for i in range(n):
            for j in range(i + 1):
                out[i * n + j] = out[j * n + i] = new[i * pitch + j]
        if opening:
            if self.crosses is not None:
                fill(&self.crosses[t, 0, 0], n * n, 0)
            return
        if self.crosses is not None:
            earlier = &self.records[self.record_of[t - 1], 0, 0, 0]
            combine_many(lanes, pitch, S, 1, pitch, n, n, VT, pitch, VS, False)
            combine_many(lanes, pitch, VS, pitch, 1, n, n, earlier, pitch, new, False)
            for i in range(n):
                copy(&self.crosses[t, i, 0], new + i * pitch, n)
        copy(new, T + n * pitch, n * pitch)
        combine_many(lanes, pitch, T, 1, pitch, n, n, VT, pitch, new, True)
        self.settled = self.record_of[t - 1] == self.record_of[t]
        for i in range(n if self.settled else 0):
            for j in range(i + 1):
                change = new[i * pitch + j] - V[i * pitch + j]
                self.settled &= (
                    change * change <= SETTLED * SETTLED * V[i * pitch + i] * V[j * pitch + j]
                )
        copy(V, new, n * pitch)
