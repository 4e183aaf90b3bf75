"""Families whose log-density adds up a few rows of a table: categories, and sparse counts.

Tables and statistics are [entry, component], so that a row of data touches few cache lines.
"""

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.columns cimport Columns, SparseColumns
from pgmcore._kernels.common cimport Block, copy, intp, larger, require
from pgmcore._kernels.emission cimport Emission
from pgmcore._kernels.factorial cimport log_factorial

import numpy as np

cdef enum:
    WIDTH = 8  # components that are summed at a time; tables have this many spare doubles


cdef inline void add_to_components(
    const double* sums, intp count, intp stride, double* out
) noexcept nogil:
    cdef intp k
    for k in range(count):
        out[k * stride] += sums[k]


cdef class CategoricalEmission(Emission):
    """Column c's code j is entry offsets[c] + j. Any other value is missing."""

    cdef Columns columns
    cdef const intp[::1] offsets
    cdef Arena arena
    cdef double* table
    cdef intp n_entries

    def __cinit__(self, Columns columns not None, const double[:, :] table, const intp[::1] offsets):
        cdef intp c, k, K = table.shape[1], D = columns.n_columns
        require(len(offsets) == D + 1 and offsets[0] == 0 and offsets[D] == len(table), "offsets")
        for c in range(D):
            require(offsets[c] <= offsets[c + 1] < 2147483647, "offsets")
        self.describe(columns.n_rows, K, len(table) * K, 2 * D, 0.5 * K + D * (1 + 0.05 * K))
        self.columns, self.offsets, self.n_entries = columns, offsets, len(table)
        # A row of zeros follows the last entry: a missing value looks that up.
        self.arena = Arena()
        self.table = self.arena.zeros(self.n_statistics + K + WIDTH)
        for c in range(self.n_entries):
            for k in range(K):
                self.table[c * K + k] = table[c, k]

    cdef int* find_entries(self, const Block* block) noexcept nogil:
        cdef intp c, i, D = self.columns.n_columns
        cdef double* codes = block.scratch
        cdef int* entries = <int*> (codes + D * block.stride)
        cdef double offset, size, missing = self.n_entries
        self.columns.load(block, codes)
        for c in range(D):
            offset, size = self.offsets[c], self.offsets[c + 1] - self.offsets[c]
            for i in range(c * block.stride, c * block.stride + block.padded):
                entries[i] = <int> (
                    offset + codes[i] if (codes[i] >= 0) & (codes[i] < size) else missing
                )
        return entries

    cdef int add_log_density(self, const Block* block, bint relative, double* out) except -1 nogil:
        cdef intp i, c, k, lane, K = self.n_components, D = self.columns.n_columns
        cdef intp stride = block.stride
        cdef const int* entries = self.find_entries(block)
        cdef const double* table = self.table
        cdef const double* row
        cdef double sums[WIDTH]
        if D == 1 or K <= 2:
            for c in range(D):
                for k in range(K):
                    for i in range(block.padded):
                        out[k * stride + i] += table[entries[c * stride + i] * K + k]
            return 0
        for k in range(0, K, 8):
            for i in range(block.n):
                for lane in range(WIDTH):
                    sums[lane] = 0
                for c in range(D):
                    row = table + entries[c * stride + i] * K + k
                    for lane in range(WIDTH):
                        sums[lane] += row[lane]
                add_to_components(sums, min(WIDTH, K - k), stride, out + k * stride + i)
        return 0

    cdef int accumulate(
        self, const Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        cdef intp i, c, k, K = self.n_components, D = self.columns.n_columns, stride = block.stride
        cdef const int* entries = self.find_entries(block)
        cdef double* counts
        cdef intp missing = self.n_entries
        statistics += first
        for i in range(block.n):
            for c in range(D):
                if entries[c * stride + i] == missing:
                    continue
                counts = statistics + entries[c * stride + i] * K
                if count == 1:
                    counts[0] += weights[i]
                else:
                    for k in range(count):
                        counts[k] += weights[k * stride + i]
        return 0


cdef class SparseEmission(Emission):
    """The multinomial or, given a `cut`, the Bernoulli emission of linear.pyx, on sparse rows.

    No value is missing. A Bernoulli row starts from all zeros, which must be possible, and each
    entry above the cut turns a zero into a one.
    """

    cdef SparseColumns columns
    cdef const double[:, ::1] slopes
    cdef const double[::1] bias
    cdef bint binary
    cdef double cut

    def __cinit__(self, SparseColumns columns not None, slopes, cut):
        cdef intp D = columns.n_columns, K = slopes.shape[1]
        cdef double per_row = len(columns.values) / <double> max(1, columns.n_rows)
        self.columns, self.binary, self.cut = columns, cut is not None, cut or 0
        require(len(slopes) == (2 * D if self.binary else D) and K > 0, "slopes")
        self.describe(columns.n_rows, K, slopes.size, 0, K + per_row * (1 + 0.1 * K))
        self.scratch_extra = K
        self.slopes = np.ascontiguousarray(slopes[:D] - slopes[D:] if self.binary else slopes)
        self.bias = slopes[D:].sum(axis=0)

    cdef inline double value(self, intp entry) noexcept nogil:
        return self.columns.values[entry] > self.cut if self.binary else self.columns.values[entry]

    cdef int add_log_density(self, const Block* block, bint relative, double* out) except -1 nogil:
        cdef intp i, k, entry, start, stop, K = self.n_components
        cdef double* sums = block.scratch
        cdef const double* row
        cdef double value, base
        for i in range(block.n):
            start, stop = self.columns.offsets[block.rows[i]], self.columns.offsets[block.rows[i] + 1]
            base = 0.0 if relative or self.binary else self.log_orderings(start, stop)
            copy(sums, &self.bias[0], K)
            for entry in range(start, stop):
                value = self.value(entry)
                row = &self.slopes[self.columns.columns[entry], 0]
                for k in range(K if value else 0):
                    sums[k] += value * row[k]
            for k in range(K):
                out[k * block.stride + i] += base + sums[k]
        return 0

    cdef double log_orderings(self, intp start, intp stop) noexcept nogil:
        cdef double length = 0, result = 0
        cdef intp entry
        for entry in range(start, stop):
            length += self.columns.values[entry]
            result -= log_factorial(self.columns.values[entry])
        return result + log_factorial(length)

    cdef int accumulate(
        self, const Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        cdef intp i, k, entry, K = self.n_components
        cdef double* own = block.scratch
        cdef double* counts
        cdef double value
        statistics += first
        for i in range(block.n):
            for k in range(count):
                own[k] = weights[k * block.stride + i]
            for entry in range(self.columns.offsets[block.rows[i]],
                               self.columns.offsets[block.rows[i] + 1]):
                value = self.value(entry)
                counts = statistics + self.columns.columns[entry] * K
                if count == 1:
                    counts[0] += value * own[0]
                else:
                    for k in range(count):
                        counts[k] += value * own[k]
            for k in range(count if self.binary else 0):
                statistics[self.columns.n_columns * K + k] += own[k]
        return 0

    cdef void finish(self, double* statistics) noexcept nogil:
        # The zeros of a Bernoulli column are the total weight, kept so far in column 0's place,
        # less its ones.
        cdef intp c, k, K = self.n_components, D = self.columns.n_columns
        for c in range(D - 1 if self.binary else -1, -1, -1):
            for k in range(K):
                statistics[(D + c) * K + k] = larger(statistics[D * K + k] - statistics[c * K + k], 0)
