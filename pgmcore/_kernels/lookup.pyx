"""Families whose log-density adds up a few rows of a table: categories, and sparse counts.

Tables and statistics are [entry, component], so that a row of data touches few cache lines.
"""

from libc.stdint cimport int32_t, int64_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.columns cimport Columns, SparseColumns
from pgmcore._kernels.common cimport (
    LANES, Block, add, copy, fill, intp, larger, prefetch, require, swap_axes,
)
from pgmcore._kernels.emission cimport Emission
from pgmcore._kernels.factorial cimport log_factorial
from pgmcore._kernels.products cimport add_products
from pgmcore._kernels.vecmath cimport choose

import numpy as np

cdef enum:
    WIDTH = 8  # components that are summed at a time; tables have this many spare doubles
    ROWS = 16  # sparse rows that are turned at a time, to or from a block's layout
    CACHED = 65536  # doubles; the rows of a larger table are fetched ahead


cdef inline void add_to_components(
    const double* sums, intp count, intp stride, double* out
) noexcept nogil:
    cdef intp k
    for k in range(count):
        out[k * stride] += sums[k]


cdef inline void look_up(
    intp K, const double* table, const int* entries, Block* block, double* out
) noexcept nogil:
    # For one column, and a K that is a small constant.
    cdef intp i, stride = block.stride
    for i in range(block.n):
        add_to_components(table + entries[i] * K, K, stride, out + i)


cdef inline void tally(
    intp count, intp K, const double* weights, const int* entries, intp missing, Block* block,
    double* statistics,
) noexcept nogil:
    # Add the weights of `count` components to one column's entries.
    cdef intp i, k, stride = block.stride
    cdef double* counts
    for i in range(block.n):
        if entries[i] != missing:
            counts = statistics + entries[i] * K
            for k in range(count):
                counts[k] += weights[k * stride + i]


cdef class CategoricalEmission(Emission):
    """Column c's value firsts[c] + j is entry offsets[c] + j. Any other value is missing."""

    cdef Columns columns
    cdef const intp[::1] offsets, firsts
    cdef Arena arena
    cdef double* table
    cdef intp n_entries

    def __cinit__(
        self, Columns columns not None, const double[:, :] table, const intp[::1] offsets,
        const intp[::1] firsts,
    ):
        cdef intp c, k, K = table.shape[1], D = columns.n_columns
        require(len(offsets) == D + 1 and offsets[0] == 0 and offsets[D] == len(table), "offsets")
        for c in range(D):
            require(offsets[c] <= offsets[c + 1] < 2147483647, "offsets")
        self.describe(columns.n_rows, K, len(table) * K, 2 * D + 3, 0.5 * K + D * (1 + 0.05 * K))
        self.columns, self.offsets, self.n_entries = columns, offsets, len(table)
        require(len(firsts) == D, "firsts")
        self.firsts = firsts
        # A row of zeros follows the last entry: a missing value looks that up.
        self.arena = Arena()
        self.table = self.arena.zeros(self.n_statistics + K + WIDTH)
        for c in range(self.n_entries):
            for k in range(K):
                self.table[c * K + k] = table[c, k]

    cdef int* find_entries(self, Block* block) noexcept nogil:
        cdef intp c, i, D = self.columns.n_columns
        cdef const double* codes = block.scratch
        cdef int* entries = <int*> (codes + D * block.stride)
        cdef double offset, low, high, missing = self.n_entries
        for c in range(D):
            low, offset = self.firsts[c], self.offsets[c] - self.firsts[c]
            high = self.offsets[c + 1] - offset
            for i in range(c * block.stride, c * block.stride + block.padded):
                entries[i] = <int> (
                    offset + codes[i] if (codes[i] >= low) & (codes[i] < high) else missing
                )
        return entries

    cdef int add_log_density(self, Block* block, bint relative, double* out) except -1 nogil:
        cdef intp i, c, k, lane, K = self.n_components, D = self.columns.n_columns
        cdef intp stride = block.stride
        cdef const double* table = self.table
        cdef const double* row
        cdef double sums[WIDTH]
        self.columns.load(block)
        if self.n_entries <= 4 * D:
            for k in range(K):
                for i in range(block.padded // LANES):
                    self.add_matches(block.scratch + i * LANES, stride, k,
                                     out + k * stride + i * LANES)
            return 0
        cdef const int* entries = self.find_entries(block)
        if D == 1 and 2 <= K <= 4:
            if K == 2:
                look_up(2, table, entries, block, out)
            elif K == 3:
                look_up(3, table, entries, block, out)
            else:
                look_up(4, table, entries, block, out)
            return 0
        for k in range(0, K, 8):
            for i in range(block.n):
                fill(sums, WIDTH, 0)
                for c in range(D):
                    row = table + entries[c * stride + i] * K + k
                    for lane in range(WIDTH):
                        sums[lane] += row[lane]
                add_to_components(sums, min(WIDTH, K - k), stride, out + k * stride + i)
        return 0

    cdef inline void add_matches(
        self, const double* codes, intp stride, intp k, double* out
    ) noexcept nogil:
        # With few categories, comparing a vector of codes with each beats looking them up.
        cdef double sums[LANES]
        cdef double code, value
        cdef intp c, entry, lane
        fill(sums, LANES, 0)
        for c in range(self.columns.n_columns):
            code = self.firsts[c]
            for entry in range(self.offsets[c], self.offsets[c + 1]):
                value = self.table[entry * self.n_components + k]
                for lane in range(LANES):
                    sums[lane] += choose(codes[c * stride + lane] == code, value, 0)
                code += 1
        add(out, sums, LANES)

    cdef int accumulate(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        cdef intp _, K = self.n_components, D = self.columns.n_columns
        cdef const int* entries
        cdef intp missing = self.n_entries
        statistics += first
        self.columns.load(block)
        if self.n_entries <= 8 * D:
            self.count_matches(block, weights, count, statistics)
            return 0
        entries = self.find_entries(block)
        for _ in range(D):
            if count == 2:
                tally(2, K, weights, entries, missing, block, statistics)
            elif count == 3:
                tally(3, K, weights, entries, missing, block, statistics)
            elif count == 4:
                tally(4, K, weights, entries, missing, block, statistics)
            else:
                tally(count, K, weights, entries, missing, block, statistics)
            entries += block.stride
        return 0

    cdef void count_matches(
        self, Block* block, const double* weights, intp count, double* statistics
    ) noexcept nogil:
        # Four entries' indicators at a time, times the weights.
        cdef double* indicators = block.scratch + self.columns.n_columns * block.stride
        cdef intp entry, i, ready, c = 0, stride = block.stride, K = self.n_components
        cdef double code
        for entry in range(self.n_entries):
            while entry >= self.offsets[c + 1]:
                c += 1
            code, ready = entry - self.offsets[c] + self.firsts[c], entry % 4
            for i in range(block.padded):
                indicators[ready * stride + i] = choose(block.scratch[c * stride + i] == code, 1, 0)
            if ready == 3 or entry == self.n_entries - 1:
                add_products(indicators, ready + 1, weights, count, block.padded, stride,
                             statistics + (entry - ready) * K, K, False)


cdef class SparseEmission(Emission):
    """The multinomial or, given a `cut`, the Bernoulli emission of linear.pyx, on sparse rows.

    No value is missing. A Bernoulli row starts from all zeros, which must be possible, and each
    entry above the cut turns a zero into a one.
    """

    cdef SparseColumns columns
    cdef const double[::1] slopes
    cdef const double[::1] bias
    cdef bint binary
    cdef double cut

    def __cinit__(self, SparseColumns columns not None, slopes, cut):
        cdef intp D = columns.n_columns, K = slopes.shape[1]
        cdef double per_row = len(columns.values) / <double> max(1, columns.n_rows)
        self.columns, self.binary, self.cut = columns, cut is not None, cut or 0
        require(len(slopes) == (2 * D if self.binary else D) and K > 0, "slopes")
        self.describe(columns.n_rows, K, slopes.size, 0, K + per_row * (4 + 0.1 * K))
        self.scratch_extra = ROWS * max(K, WIDTH)
        self.bias = np.einsum("ck->k", slopes[D:])
        if K >= WIDTH and not self.binary:
            self.slopes = slopes.ravel()
            return
        padded = np.empty(D * K + WIDTH)
        padded[D * K :] = 0
        np.subtract(slopes[:D], slopes[D:] if self.binary else 0, out=padded[: D * K].reshape(D, K))
        self.slopes = padded

    cdef void fetch_ends(self, Block* block) noexcept nogil:
        # A block's rows need not be near. In one short loop, their misses overlap.
        cdef const int64_t* offsets
        cdef intp i
        if block.n == 0 or block.rows[block.n - 1] - block.rows[0] == block.n - 1:
            return
        for i in range(block.n):
            offsets = &self.columns.offsets[block.rows[i]]
            if offsets[0] < offsets[1]:
                prefetch(&self.columns.values[offsets[0]])
                prefetch(&self.columns.values[offsets[1] - 1])
                prefetch(&self.columns.columns[offsets[0]])
                prefetch(&self.columns.columns[offsets[1] - 1])

    cdef inline void fetch_ahead(self, Block* block, intp i, const double* table) noexcept nogil:
        # The rest of a later row, and the table's rows for its first entries.
        cdef const int64_t* offsets = &self.columns.offsets[block.rows[min(i + 6, block.n - 1)]]
        cdef const double* row
        cdef intp entry, K = self.n_components
        for entry in range(offsets[0] + 8, offsets[1], 8):
            prefetch(&self.columns.values[entry])
            prefetch(&self.columns.columns[entry])
        if self.n_statistics > CACHED:
            for entry in range(offsets[0], min(offsets[1], offsets[0] + 12)):
                row = table + self.columns.columns[entry] * K
                prefetch(row)
                prefetch(row + K // 2)
                prefetch(row + K - 1)

    cdef int add_log_density(self, Block* block, bint relative, double* out) except -1 nogil:
        cdef intp tile, top, n, i, k, start, stop, K = self.n_components, pitch = max(K, WIDTH)
        cdef double* sums = block.scratch
        cdef double base
        block.holder = NULL  # the scratch no longer holds anyone's rows
        self.fetch_ends(block)
        for tile in range((block.n + ROWS - 1) // ROWS):
            top, n = tile * ROWS, min(ROWS, block.n - tile * ROWS)
            for i in range(n):
                self.fetch_ahead(block, top + i, &self.slopes[0])
                start = self.columns.offsets[block.rows[top + i]]
                stop = self.columns.offsets[block.rows[top + i] + 1]
                base = 0.0 if relative or self.binary else self.log_orderings(start, stop)
                for k in range(0, K, 24):
                    if K - k > 2 * WIDTH:
                        self.sum_groups(3, k, start, stop, base, sums + i * pitch)
                    elif K - k > WIDTH:
                        self.sum_groups(2, k, start, stop, base, sums + i * pitch)
                    else:
                        self.sum_groups(1, k, start, stop, base, sums + i * pitch)
            for k in range(K):
                base = self.bias[k]
                for i in range(n):
                    out[k * block.stride + top + i] += base + sums[i * pitch + k]
        return 0

    cdef inline void sum_groups(
        self, intp groups, intp k, intp start, intp stop, double base, double* out
    ) noexcept nogil:
        # One row's terms for some groups of components from k. The last may overlap the one before.
        cdef double sums[3][WIDTH]
        cdef intp firsts[3]
        cdef intp g, lane, entry, K = self.n_components
        cdef const double* row
        cdef double value
        for g in range(groups):
            firsts[g] = max(0, min(k + g * WIDTH, K - WIDTH))
            fill(sums[g], WIDTH, base)
        for entry in range(start, stop):
            value = self.columns.values[entry]
            if value > self.cut:
                value = 1.0 if self.binary else value
                row = &self.slopes[self.columns.columns[entry] * K]
                for g in range(groups):
                    for lane in range(WIDTH):
                        sums[g][lane] += value * row[firsts[g] + lane]
        for g in range(groups):
            copy(out + firsts[g], sums[g], WIDTH)

    cdef double log_orderings(self, intp start, intp stop) noexcept nogil:
        cdef double length = 0, result = 0
        cdef intp entry
        for entry in range(start, stop):
            length += self.columns.values[entry]
            result -= log_factorial(self.columns.values[entry])
        return result + log_factorial(length)

    cdef int accumulate(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        cdef intp tile, top, n, i, start, stop, K = self.n_components
        cdef const double* own
        statistics += first
        block.holder = NULL
        self.fetch_ends(block)
        for tile in range((block.n + ROWS - 1) // ROWS):
            top, n = tile * ROWS, min(ROWS, block.n - tile * ROWS)
            swap_axes(weights + top, block.stride, count, n, block.scratch, count)
            for i in range(n):
                self.fetch_ahead(block, top + i, statistics)
                start = self.columns.offsets[block.rows[top + i]]
                stop = self.columns.offsets[block.rows[top + i] + 1]
                own = block.scratch + i * count
                if count >= 4 * WIDTH:
                    self.spread(count, own, start, stop, statistics)
                else:
                    self.spread_few(count, own, start, stop, statistics)
                if self.binary:
                    add(statistics + self.columns.n_columns * K, own, count)
        return 0

    cdef inline void spread_few(
        self, intp count, const double* weights, intp start, intp stop, double* out
    ) noexcept nogil:
        # A pass for each bit of the count, whose loop has a constant length.
        if count & 16:
            self.spread_part(16, weights, start, stop, out)
        if count & 8:
            self.spread_part(8, weights + (count & 16), start, stop, out + (count & 16))
        if count & 4:
            self.spread_part(4, weights + (count & 24), start, stop, out + (count & 24))
        if count & 2:
            self.spread_part(2, weights + (count & 28), start, stop, out + (count & 28))
        if count & 1:
            self.spread_part(1, weights + count - 1, start, stop, out + count - 1)

    cdef inline void spread_part(
        self, intp count, const double* weights, intp start, intp stop, double* out
    ) noexcept nogil:
        cdef double own[16]  # a copy, which can stay in registers
        copy(own, weights, count)
        self.spread(count, own, start, stop, out)

    cdef inline void spread(
        self, intp count, const double* weights, intp start, intp stop, double* out
    ) noexcept nogil:
        # Add one row's entries, times its weights, to their columns' statistics.
        if start == stop:
            return
        cdef const double* values = &self.columns.values[0]
        cdef const int32_t* columns = &self.columns.columns[0]
        cdef intp k, entry, K = self.n_components
        cdef double* counts
        cdef double value, cut = self.cut
        cdef bint binary = self.binary
        for entry in range(start, stop):
            value, counts = values[entry], out + columns[entry] * K
            value = value > cut if binary else value
            for k in range(count):
                counts[k] += value * weights[k]

    cdef void finish(self, double* statistics) noexcept nogil:
        # The zeros of a Bernoulli column are the total weight, kept so far in column 0's place,
        # less its ones.
        cdef intp c, k, K = self.n_components, D = self.columns.n_columns
        for c in range(D - 1 if self.binary else -1, -1, -1):
            for k in range(K):
                statistics[(D + c) * K + k] = larger(statistics[D * K + k] - statistics[c * K + k],
                                                     0)
