"""Families whose log-density is linear in features of the row.

    log p(x | k) = sum over j of slopes[j, k] * feature_j(x) + base(x)

The statistics are the weighted sums of the same features, as [feature, component]. The features
of a missing value are zero. A slope of -inf forbids its feature: zero times it counts as zero.
"""

from libc.math cimport INFINITY

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.columns cimport Columns, DenseColumns
from pgmcore._kernels.common cimport LANES, Block, add, fill, intp, require, round_up, swap_axes
from pgmcore._kernels.emission cimport Emission
from pgmcore._kernels.factorial cimport log_factorial
from pgmcore._kernels.products cimport add_products, multiply, total
from pgmcore._kernels.vecmath cimport choose, exp, log, sum_columns
from pgmcore._kernels.vectors cimport any_below

import numpy as np

cdef enum:
    TABULATED = 1024  # log factorials
    STRETCH = 512     # columns of a long row that are read at a time
    PITCH = 520       # the distance between stretches, which is not a power of two


cdef inline double stirling(double x) noexcept nogil:
    # log(x!), to rounding from `TABULATED` on.
    cdef double inverse = 1 / x
    return (x + 0.5) * log(x) - x + 0.9189385332046728 + inverse * (
        1.0 / 12 - inverse * inverse * (1.0 / 360)
    )


cdef inline double log_factorials(const double* x, intp n) noexcept nogil:
    cdef double result = 0
    cdef intp i
    for i in range(n):
        result += log_factorial(x[i])
    return result


cdef class LinearEmission(Emission):
    cdef int bind(self, Columns columns, slopes, intp per_column) except -1:
        cdef intp j, F = slopes.shape[0], K = slopes.shape[1]
        require(K > 0 and F == per_column * columns.n_columns, "slopes")
        self.describe(columns.n_rows, K, K * F, max(F, 2 * columns.n_columns) + K + 1,
                      F + 0.03 * K * F)
        self.columns, self.n_features, self.arena = columns, F, Arena()
        self.kept = np.ascontiguousarray(slopes).ravel()
        self.slopes = &self.kept[0]
        if any_below(self.slopes, K * F, -1e308):
            self.forbidden = self.arena.doubles(2 * K * F)
            for j in range(K * F):
                self.forbidden[j] = self.slopes[j] == -INFINITY
                self.forbidden[K * F + j] = 0.0 if self.forbidden[j] else self.slopes[j]
            self.slopes = self.forbidden + K * F
        return 0

    cdef bint load(self, Block* block) noexcept nogil:
        if block.holder != <void*> self:
            block.holder, block.holes = <void*> self, self.expand(block)
        return block.holes

    cdef bint expand(self, Block* block) noexcept nogil:
        # Put the features in the scratch: x, then a one for each value that is present.
        cdef intp c, i, D = self.columns.n_columns
        cdef double* x = block.scratch
        cdef double* present = x + D * block.stride
        cdef bint holes = self.columns.read(block, x)
        if holes or self.n_features > D:
            for c in range(D):
                for i in range(c * block.stride, c * block.stride + block.padded):
                    present[i] = 1.0 if x[i] == x[i] else 0.0
                    x[i] = x[i] if x[i] == x[i] else 0.0
        return holes

    cdef void add_base(self, Block* block, bint holes, bint relative, double* out) noexcept nogil:
        pass

    cdef double* spare(self, Block* block) noexcept nogil:
        # A row of scratch for each component, and one more.
        return block.scratch + (self.scratch_rows - self.n_components - 1) * block.stride

    cdef int add_log_density(self, Block* block, bint relative, double* out) except -1 nogil:
        cdef intp k, i, K = self.n_components, F = self.n_features, stride = block.stride
        cdef double* breaches = self.spare(block)
        cdef bint holes = self.load(block)
        multiply(self.slopes, 1, K, K, F, block.scratch, stride, block.padded, out, stride, True)
        self.add_base(block, holes, relative, out)
        if self.forbidden:
            multiply(self.forbidden, 1, K, K, F, block.scratch, stride, block.padded, breaches,
                     stride, False)
            for k in range(K):
                for i in range(k * stride, k * stride + block.padded):
                    out[i] += -INFINITY if breaches[i] > 0 else 0.0
        return 0

    cdef int accumulate(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        self.load(block)
        self.add_features(block, weights, count, statistics + first)
        return 0

    cdef void add_features(
        self, Block* block, const double* weights, intp count, double* out
    ) noexcept nogil:
        add_products(block.scratch, self.n_features, weights, count, block.padded, block.stride,
                     out, self.n_components, False)

    cdef void subtract_factorials(
        self, Block* block, intp count, double* base, double* out
    ) noexcept nogil:
        # Add `base`, less the log factorials of the first `count` features, to every component.
        cdef intp c, k, i, large
        cdef const double* x
        for c in range(count):
            x, large = block.scratch + c * block.stride, 0
            for i in range(block.n):
                large |= x[i] >= TABULATED
                base[i] -= log_factorial(x[i] if x[i] < TABULATED else 0.0)
            for i in range(block.padded if large else 0):
                base[i] -= choose(x[i] >= TABULATED, stirling(x[i]), 0.0)
        for k in range(self.n_components):
            add(out + k * block.stride, base, block.padded)


cdef class BernoulliEmission(LinearEmission):
    """Features: whether each value is one, then whether it is zero. A value is one above `cut`."""

    cdef double cut

    def __cinit__(self, Columns columns not None, slopes, double cut):
        self.bind(columns, slopes, 2)
        self.cut = cut

    cdef bint expand(self, Block* block) noexcept nogil:
        cdef double* x = block.scratch
        cdef double* zeros = x + self.columns.n_columns * block.stride
        cdef double cut = self.cut
        cdef bint holes = self.columns.read(block, x)
        cdef intp c, i
        for c in range(self.columns.n_columns):
            for i in range(c * block.stride, c * block.stride + block.padded):
                zeros[i] = 1.0 if x[i] <= cut else 0.0
                x[i] = 1.0 if x[i] > cut else 0.0
        return holes


cdef class PoissonEmission(LinearEmission):
    """Features: each count, then whether it is present. The slopes are log(rate) and -rate."""

    def __cinit__(self, Columns columns not None, slopes):
        self.bind(columns, slopes, 2)

    cdef void add_base(self, Block* block, bint holes, bint relative, double* out) noexcept nogil:
        if not relative:
            fill(self.spare(block), block.padded, 0)
            self.subtract_factorials(block, self.columns.n_columns, self.spare(block), out)


cdef class ExponentialEmission(LinearEmission):
    """Features: each value, then whether it is present. The slopes are -rate and log(rate)."""

    def __cinit__(self, Columns columns not None, slopes):
        self.bind(columns, slopes, 2)


cdef class BinomialEmission(LinearEmission):
    """Features: the successes, then the failures. The slopes are their log-probabilities."""

    cdef const double[::1] trials

    def __cinit__(self, Columns columns not None, slopes, const double[::1] trials not None):
        require(len(trials) == columns.n_columns, "trials")
        self.bind(columns, slopes, 2)
        self.trials = trials

    cdef bint expand(self, Block* block) noexcept nogil:
        cdef double* x = block.scratch
        cdef double* failures = x + self.columns.n_columns * block.stride
        cdef bint holes = self.columns.read(block, x)
        cdef double trials
        cdef intp c, i
        for c in range(self.columns.n_columns):
            trials = self.trials[c]
            for i in range(c * block.stride, c * block.stride + block.padded):
                failures[i] = choose(x[i] < trials, trials - x[i], 0.0)
                x[i] = choose(x[i] == x[i], x[i], 0.0)
        return holes

    cdef void add_base(self, Block* block, bint holes, bint relative, double* out) noexcept nogil:
        if relative:
            return
        cdef double* base = self.spare(block)
        cdef const double* x
        cdef double orderings
        cdef intp c, i, D = self.columns.n_columns
        fill(base, block.padded, 0)
        for c in range(D):
            x, orderings = block.scratch + c * block.stride, log_factorial(self.trials[c])
            for i in range(block.padded):
                base[i] += choose(x[i] + x[D * block.stride + i] > 0, orderings, 0.0)
        self.subtract_factorials(block, 2 * D, base, out)


cdef class MultinomialEmission(LinearEmission):
    """Features: the counts. The slopes are log-probabilities.

    Given their own total, the counts that are present are multinomial with the probabilities of
    their columns, renormalised. For EM, a missing count is expected to be in the same proportion.
    """

    cdef double* probabilities

    def __cinit__(self, Columns columns not None, slopes, bint holes):
        self.bind(columns, slopes, 1)
        if not holes:
            return
        self.probabilities = self.arena.doubles(self.n_statistics)
        cdef intp j
        for j in range(self.n_statistics):
            self.probabilities[j] = exp(self.slopes[j])
            if self.forbidden and self.forbidden[j]:
                self.probabilities[j] = 0

    cdef double* find_totals(self, Block* block) noexcept nogil:
        cdef double* totals = self.spare(block) + self.n_components * block.stride
        sum_columns(block.scratch, self.n_features, block.padded, block.stride, totals)
        return totals

    cdef double* find_masses(self, Block* block, intp first, intp count) noexcept nogil:
        # The probability of the columns that are present.
        cdef intp D = self.n_features, stride = block.stride
        multiply(self.probabilities + first, 1, self.n_components, count, D,
                 block.scratch + D * stride, stride, block.padded, self.spare(block), stride, False)
        return self.spare(block)

    cdef void add_base(self, Block* block, bint holes, bint relative, double* out) noexcept nogil:
        cdef double* totals = self.find_totals(block)
        cdef double* masses
        cdef intp k, i, at
        if holes and self.probabilities:
            masses = self.find_masses(block, 0, self.n_components)
            for k in range(self.n_components):
                for i in range(block.padded):
                    at = k * block.stride + i
                    out[at] -= totals[i] * log(masses[at] if masses[at] > 0 else 1.0)
        if not relative:
            for i in range(block.n):
                totals[i] = log_factorial(totals[i])
            self.subtract_factorials(block, self.n_features, totals, out)

    cdef int accumulate(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        cdef bint holes = self.load(block)
        self.add_features(block, weights, count, statistics + first)
        if not (holes and self.probabilities):
            return 0
        cdef intp k, c, i, at, D = self.n_features, stride = block.stride
        cdef double* totals = self.find_totals(block)
        cdef double* masses = self.find_masses(block, first, count)
        for c in range(D):
            for i in range(block.n):
                if block.scratch[(D + c) * stride + i]:
                    continue
                for k in range(count):
                    at = c * self.n_components + first + k
                    if masses[k * stride + i] > 0:
                        statistics[at] += (weights[k * stride + i] * totals[i]
                                           * self.probabilities[at] / masses[k * stride + i])
        return 0


cdef class LongRowEmission(Emission):
    """The multinomial or, given a `cut`, the Bernoulli emission, with the column innermost.

    A block of long rows would not stay in cache, so a stretch of columns is done at a time. No
    value is missing, and no slope is -inf.
    """

    cdef DenseColumns columns
    cdef const double[:, ::1] slopes
    cdef bint binary
    cdef double cut

    def __cinit__(self, DenseColumns columns not None, slopes, cut):
        cdef intp D = columns.n_columns, K = slopes.shape[1]
        self.columns, self.binary, self.cut = columns, cut is not None, cut or 0
        require(len(slopes) == (2 * D if self.binary else D) and K > 0, "slopes")
        self.describe(columns.n_rows, K, slopes.size, 1, D * (0.2 + 0.03 * K))
        self.slopes, self.scratch_extra = np.ascontiguousarray(slopes), (4 + 2 * K) * PITCH

    cdef intp load(self, Block* block, intp top, intp first, intp n) noexcept nogil:
        # Put a stretch of up to four rows from `top` in the scratch, and return how many.
        cdef intp r, c, height = min(4, block.n - top)
        cdef double* x
        cdef double cut = self.cut
        cdef Block stretch
        block.holder, stretch.stride, stretch.padded, stretch.n = NULL, 0, first, n
        for r in range(height):
            x, stretch.rows = block.scratch + r * PITCH, block.rows + top + r
            self.columns.read(&stretch, x)
            for c in range(n if self.binary else 0):
                x[c] = choose(x[c] > cut, 1, 0)
            fill(x + n, -n & (LANES - 1), 0)
        return height

    cdef int add_log_density(self, Block* block, bint relative, double* out) except -1 nogil:
        cdef intp part, first, top, n, height, k, c, i
        cdef intp K = self.n_components, D = self.columns.n_columns
        cdef double* slopes = block.scratch + 4 * PITCH
        cdef double* of_zeros = slopes + K * PITCH
        cdef double* totals = block.scratch + self.scratch_extra
        cdef double base
        cdef bint orderings = not (relative or self.binary)
        fill(totals, block.n, 0)
        for part in range((D + STRETCH - 1) // STRETCH):
            first = part * STRETCH
            n = min(STRETCH, D - first)
            swap_axes(&self.slopes[first, 0], K, n, K, slopes, PITCH)
            if self.binary:  # a row starts from all zeros
                swap_axes(&self.slopes[D + first, 0], K, n, K, of_zeros, PITCH)
                for k in range(K):
                    base = total(of_zeros + k * PITCH, n)
                    for i in range(block.n):
                        out[k * block.stride + i] += base
                    for c in range(k * PITCH, k * PITCH + n):
                        slopes[c] -= of_zeros[c]
            for top in range(0, block.n, 4):
                height = self.load(block, top, first, n)
                add_products(slopes, K, block.scratch, height, n, PITCH, out + top, block.stride,
                             False)
                for i in range(height if orderings else 0):
                    totals[top + i] += total(block.scratch + i * PITCH, n)
                    self.add_to_row(block, top + i, -log_factorials(block.scratch + i * PITCH, n),
                                    out)
        for i in range(block.n if orderings else 0):
            self.add_to_row(block, i, log_factorial(totals[i]), out)
        return 0

    cdef void add_to_row(self, Block* block, intp i, double term, double* out) noexcept nogil:
        cdef intp k
        for k in range(self.n_components):
            out[k * block.stride + i] += term

    cdef int accumulate(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        cdef intp part, start, top, n, height, half, k, c
        cdef intp K = self.n_components, D = self.columns.n_columns
        cdef double* x = block.scratch
        cdef double* sums = x + 4 * PITCH
        cdef double* out
        for part in range((D + STRETCH - 1) // STRETCH):
            start = part * STRETCH
            n = min(STRETCH, D - start)
            for top in range(0, block.n, 4):
                height = self.load(block, top, start, n)
                for half in range(1 + self.binary):
                    for c in range(half * height * PITCH):
                        x[c] = 1 - x[c]
                    multiply(weights + top, block.stride, 1, count, height, x, PITCH,
                             round_up(n, LANES), sums + half * K * PITCH, PITCH, top > 0)
            for half in range(1 + self.binary):
                out = statistics + (half * D + start) * K + first
                for k in range(count):
                    for c in range(n):
                        out[c * K + k] += sums[(half * K + k) * PITCH + c]
        return 0
