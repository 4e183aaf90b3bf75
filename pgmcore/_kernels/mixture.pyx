"""Rows that each come from one component: the E-step of a mixture, and its labelled case.

    responsibility[k] = weight[k] p(x | k) / p(x)

A block's densities, normalisation and statistics are one pass in cache. Every function works on
the rows from `start` to `stop`, and those that can meet an impossible row return the first, or -1.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport Block, copy, fill, intp, larger, pad, require, set_range
from pgmcore._kernels.emission cimport Emission, store_rows
from pgmcore._kernels.products cimport dot, total
from pgmcore._kernels.vecmath cimport choose, exponentiate, log, scale_columns

import numpy as np

ctypedef fused label:
    int8_t
    int16_t
    int32_t
    int64_t


cdef class Pass:
    """Walks over the rows a block at a time."""

    cdef Emission emission
    cdef Arena arena
    cdef Block block
    cdef intp K, size, position, stop
    cdef double* log_weights
    cdef double* values    # [component, row]
    cdef double* shifts
    cdef double* totals
    cdef double* row_weights

    def __cinit__(self, Emission emission not None, const double[:] weights, intp start, intp stop):
        cdef intp k, K = emission.n_components
        require(0 <= start <= stop <= emission.n_rows, "row range")
        require(weights is None or len(weights) == K, "component weights")
        self.emission, self.K, self.position, self.stop = emission, K, start, stop
        self.size, self.arena = min(emission.block_rows, stop - start), Arena()
        emission.open_block(&self.block, self.size, self.arena)
        self.values = self.arena.doubles((K + 3) * self.block.stride + K)
        self.shifts = self.values + K * self.block.stride
        self.totals = self.shifts + self.block.stride
        self.row_weights = self.totals + self.block.stride
        self.log_weights = self.row_weights + self.block.stride
        for k in range(K):
            self.log_weights[k] = 0.0 if weights is None else log(weights[k])

    cdef bint advance(self) noexcept nogil:
        if self.position == self.stop:
            return False
        set_range(&self.block, self.position, min(self.position + self.size, self.stop))
        self.position += self.block.n
        return True

    cdef int find_log_joint(self, bint relative) except -1 nogil:
        cdef intp k
        for k in range(self.K):
            fill(self.values + k * self.block.stride, self.block.padded, self.log_weights[k])
        return self.emission.add_log_density(&self.block, relative, self.values)

    cdef void marginalize(self) noexcept nogil:
        # Leave the joint in `values` up to a factor, its sums in `totals`, log p(x) in `shifts`.
        cdef intp i, n = self.block.padded
        exponentiate(self.values, self.K, n, self.block.stride, self.shifts, self.totals)
        for i in range(n):
            self.shifts[i] += log(self.totals[i])

    cdef void find_best(self) noexcept nogil:
        # Leave each row's highest value in `shifts`, and its component, or -1, in `totals`.
        cdef double* best = self.shifts
        cdef double* chosen = self.totals
        cdef const double* values
        cdef intp k, i
        fill(best, self.block.padded, -INFINITY)
        fill(chosen, self.block.padded, -1)
        for k in range(self.K):
            values = self.values + k * self.block.stride
            for i in range(self.block.padded):
                chosen[i] = choose(values[i] > best[i], k, chosen[i])
                best[i] = larger(values[i], best[i])

    cdef void harden(self) noexcept nogil:
        # As `marginalize`, but with each row given wholly to its most probable component.
        cdef intp k, i
        self.find_best()
        for k in range(self.K):
            for i in range(self.block.padded):
                self.values[k * self.block.stride + i] = choose(self.totals[i] == k, 1, 0)
        fill(self.totals, self.block.padded, 1)

    cdef intp record(self, intp* out) noexcept nogil:
        # Store the components that `totals` holds.
        cdef intp i, impossible = -1
        for i in range(self.block.n - 1, -1, -1):
            out[self.block.rows[i]] = <intp> self.totals[i]
            impossible = self.block.rows[i] if self.totals[i] < 0 else impossible
        return impossible

    cdef void load_weights(self, const double* sample_weight) noexcept nogil:
        cdef intp i
        fill(self.row_weights, self.block.padded, 1)
        fill(self.row_weights + self.block.n, self.block.padded - self.block.n, 0)
        if sample_weight:
            for i in range(self.block.n):
                self.row_weights[i] = sample_weight[self.block.rows[i]]

    cdef intp normalize(self) noexcept nogil:
        # Make each row of `values` sum to its weight. A row without weight may be impossible.
        cdef intp i, impossible = 0
        cdef double* weights = self.row_weights
        cdef double* totals = self.totals
        cdef double* shifts = self.shifts
        for i in range(self.block.padded):
            shifts[i] = shifts[i] if weights[i] > 0 else 0.0
            totals[i] = weights[i] / (totals[i] if weights[i] > 0 else 1.0)
            impossible |= <intp> (0 if shifts[i] > -INFINITY else 1)
        if impossible:
            for i in range(self.block.n):
                if not shifts[i] > -INFINITY:
                    return self.block.rows[i]
        scale_columns(self.values, self.K, self.block.padded, self.block.stride, totals)
        return -1


cdef const double* optional_weights(const double[::1] sample_weight, intp n_rows) except? NULL:
    if sample_weight is None:
        return NULL
    require(len(sample_weight) == n_rows, "sample weights")
    return &sample_weight[0]


def expect(Emission emission, weights, sample_weight, intp start, intp stop, bint hard=False):
    """The impossible row, and a vector: log-likelihood, component weights, family statistics."""
    cdef Pass rows = Pass(emission, weights, start, stop)
    cdef const double* row_weights = optional_weights(sample_weight, emission.n_rows)
    cdef intp k, K = rows.K, impossible = -1
    result = np.zeros(1 + K + emission.n_statistics)
    cdef double[::1] sums = result
    with nogil:
        while rows.advance():
            rows.find_log_joint(False)
            if hard:
                rows.harden()
            else:
                rows.marginalize()
            rows.load_weights(row_weights)
            impossible = rows.normalize()
            if impossible >= 0:
                break
            sums[0] += dot(rows.row_weights, rows.shifts, rows.block.padded)
            for k in range(K):
                sums[1 + k] += total(rows.values + k * rows.block.stride, rows.block.padded)
            emission.accumulate(&rows.block, rows.values, 0, K, &sums[0] + 1 + K)
        emission.finish(&sums[0] + 1 + K)
    return impossible, result


def count(Emission emission, const label[::1] labels, sample_weight, intp start, intp stop):
    """Component weights, then family statistics, of rows with known components. -1 is skipped."""
    cdef Pass rows = Pass(emission, None, start, stop)
    cdef const double* row_weights = optional_weights(sample_weight, emission.n_rows)
    require(len(labels) == emission.n_rows, "labels")
    cdef intp k, i, K = rows.K
    cdef intp* waiting = rows.arena.indices(K * rows.size)
    cdef intp[::1] lengths = np.zeros(K, dtype=np.intp)
    cdef double[::1] sums = np.zeros(K + emission.n_statistics)
    with nogil:
        # Rows queue by component, so that a block costs one component's work.
        for i in range(start, stop):
            k = labels[i]
            if 0 <= k < K:
                waiting[k * rows.size + lengths[k]] = i
                lengths[k] += 1
                if lengths[k] == rows.size:
                    count_queue(rows, k, waiting, rows.size, row_weights, &sums[0])
                    lengths[k] = 0
        for k in range(K):
            if lengths[k]:
                count_queue(rows, k, waiting, lengths[k], row_weights, &sums[0])
        emission.finish(&sums[0] + K)
    return sums.base


cdef int count_queue(
    Pass rows, intp k, const intp* waiting, intp n, const double* sample_weight, double* sums
) except -1 nogil:
    cdef intp i
    for i in range(n):
        rows.block.rows[i] = waiting[k * rows.size + i]
    pad(&rows.block, n)
    rows.load_weights(sample_weight)
    sums[k] += total(rows.row_weights, n)
    return rows.emission.accumulate(&rows.block, rows.row_weights, k, 1, sums + rows.K)


def accumulate(Emission emission, const double[:, :] weights):
    """The family's statistics for `weights[row, component]`."""
    cdef Pass rows = Pass(emission, None, 0, emission.n_rows)
    require(weights.shape[0] == emission.n_rows and weights.shape[1] == rows.K, "weights")
    cdef double[::1] sums = np.zeros(emission.n_statistics)
    cdef intp k, i
    with nogil:
        while rows.advance():
            for k in range(rows.K):
                for i in range(rows.block.padded):
                    rows.values[k * rows.block.stride + i] = (
                        weights[rows.block.rows[i], k] if i < rows.block.n else 0.0
                    )
            emission.accumulate(&rows.block, rows.values, 0, rows.K, &sums[0])
        emission.finish(&sums[0])
    return sums.base


def log_joint(
    Emission emission, weights, double[:, ::1] out, intp start, intp stop, bint relative=False
):
    cdef Pass rows = Pass(emission, weights, start, stop)
    require(out.shape[0] == emission.n_rows and out.shape[1] == rows.K, "output")
    with nogil:
        while rows.advance():
            rows.find_log_joint(relative)
            store_rows(rows.values, rows.K, &rows.block, &out[0, 0])
    return -1


def log_posterior(Emission emission, weights, double[:, ::1] out, intp start, intp stop):
    cdef Pass rows = Pass(emission, weights, start, stop)
    require(out.shape[0] == emission.n_rows and out.shape[1] == rows.K, "output")
    cdef intp i, k, impossible = -1
    with nogil:
        while impossible < 0 and rows.advance():
            rows.find_log_joint(True)
            store_rows(rows.values, rows.K, &rows.block, &out[0, 0])
            rows.marginalize()
            for i in range(rows.block.n):
                for k in range(rows.K):
                    out[rows.block.rows[i], k] -= rows.shifts[i]
            rows.load_weights(NULL)
            impossible = rows.normalize()
    return impossible


def log_marginal(Emission emission, weights, double[::1] out, intp start, intp stop):
    cdef Pass rows = Pass(emission, weights, start, stop)
    require(len(out) == emission.n_rows, "output")
    with nogil:
        while rows.advance():
            rows.find_log_joint(False)
            rows.marginalize()
            copy(&out[rows.block.rows[0]], rows.shifts, rows.block.n)
    return -1


def posterior(Emission emission, weights, double[:, ::1] out, intp start, intp stop):
    cdef Pass rows = Pass(emission, weights, start, stop)
    require(out.shape[0] == emission.n_rows and out.shape[1] == rows.K, "output")
    cdef intp impossible = -1
    with nogil:
        while impossible < 0 and rows.advance():
            rows.find_log_joint(True)
            rows.marginalize()
            rows.load_weights(NULL)
            impossible = rows.normalize()
            store_rows(rows.values, rows.K, &rows.block, &out[0, 0])
    return impossible


def most_probable(Emission emission, weights, intp[::1] out, intp start, intp stop):
    cdef Pass rows = Pass(emission, weights, start, stop)
    require(len(out) == emission.n_rows, "output")
    cdef intp impossible = -1
    with nogil:
        while impossible < 0 and rows.advance():
            rows.find_log_joint(True)
            rows.find_best()
            impossible = rows.record(&out[0])
    return impossible


def best_log_joint(Emission emission, weights, double[::1] out, intp start, intp stop):
    cdef Pass rows = Pass(emission, weights, start, stop)
    require(len(out) == emission.n_rows, "output")
    with nogil:
        while rows.advance():
            rows.find_log_joint(False)
            rows.find_best()
            copy(&out[rows.block.rows[0]], rows.shifts, rows.block.n)
    return -1


def draw(
    Emission emission, weights, intp[::1] out, intp start, intp stop, const double[::1] uniforms
):
    """A component for each row, from its posterior."""
    cdef Pass rows = Pass(emission, weights, start, stop)
    require(len(out) == len(uniforms) == emission.n_rows, "output")
    cdef double* left = rows.shifts
    cdef double* chosen = rows.totals
    cdef const double* values
    cdef intp k, i, impossible = -1
    with nogil:
        while impossible < 0 and rows.advance():
            rows.find_log_joint(True)
            exponentiate(rows.values, rows.K, rows.block.padded, rows.block.stride, left, chosen)
            for i in range(rows.block.padded):
                left[i], chosen[i] = chosen[i] * uniforms[rows.block.rows[i]], -1
            for k in range(rows.K):
                values = rows.values + k * rows.block.stride
                for i in range(rows.block.padded):
                    chosen[i] = choose((left[i] >= 0) & (values[i] > 0), k, chosen[i])
                    left[i] -= values[i]
            impossible = rows.record(&out[0])
    return impossible
