"""Gaussians with independent columns. A missing value drops its column's term.

The statistics of component k are three vectors over the columns: the weight, and the weighted
sums of x - mean[k] and of its square. Deviations from the current mean lose no digits to a distant
origin.
"""

from libc.math cimport M_PI, NAN

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.columns cimport Columns
from pgmcore._kernels.common cimport LANES, Block, copy, fill, intp, larger, require
from pgmcore._kernels.emission cimport Emission
from pgmcore._kernels.products cimport add_moments, add_products, total
from pgmcore._kernels.vecmath cimport choose, log

cdef enum:
    STRETCH = 512  # columns of a long row that are read at a time


cdef inline void add_tile(
    intp height, bint holes, const double* x, intp n_columns, intp stride, const double* means,
    const double* curvatures, const double* log_peaks, double* out,
) noexcept nogil:
    # `log_peaks` has an entry per column if there are holes, and else one per component.
    cdef double tile[4][LANES]
    cdef double value, deviation, term
    cdef intp r, c, lane, at
    for r in range(height):
        for lane in range(LANES):
            tile[r][lane] = 0.0 if holes else log_peaks[r]
    for c in range(n_columns):
        for r in range(height):
            at = r * n_columns + c
            for lane in range(LANES):
                value = x[c * stride + lane]
                deviation = value - means[at]
                if holes:
                    term = deviation * curvatures[at] * deviation + log_peaks[at]
                    tile[r][lane] += term if value == value else 0.0
                else:
                    tile[r][lane] += deviation * curvatures[at] * deviation
    for r in range(height):
        for lane in range(LANES):
            out[r * stride + lane] += tile[r][lane]


cdef inline void add_stretches(
    const double* x, intp n, const double* means, const double* curvatures,
    const double* log_peaks, double* out,
) noexcept nogil:
    # One component's terms for four rows, with the column innermost.
    cdef double tile[4][LANES]
    cdef double sums[LANES]
    cdef double value, deviation
    cdef intp r, c, group, lane
    for r in range(4):
        for lane in range(LANES):
            tile[r][lane] = 0
    for group in range((n + LANES - 1) // LANES):
        for r in range(4):
            for lane in range(LANES):
                c = group * LANES + lane
                value = x[r * STRETCH + c]
                deviation = value - means[c]
                tile[r][lane] += choose(value == value,
                                        deviation * curvatures[c] * deviation + log_peaks[c], 0)
    for r in range(4):
        copy(sums, tile[r], LANES)
        out[r] += total(sums, LANES)


cdef inline void accumulate_stretches(
    const double* x, intp n, const double* means, const double* weights, intp D, double* sums
) noexcept nogil:
    # One component's statistics for four rows.
    cdef double own[4]
    cdef double value, deviation, weight, first, second
    cdef intp r, c
    copy(own, weights, 4)
    for c in range(n if own[0] or own[1] or own[2] or own[3] else 0):
        weight = first = second = 0
        for r in range(4):
            value = x[r * STRETCH + c]
            deviation = choose(value == value, value - means[c], 0)
            weight += choose(value == value, own[r], 0)
            first += own[r] * deviation
            second += own[r] * deviation * deviation
        sums[c] += weight
        sums[D + c] += first
        sums[2 * D + c] += second


cdef class DiagonalGaussian(Emission):
    """`offsets` add to the log-density of each component's cells."""

    cdef Columns columns
    cdef Arena arena
    cdef double* means
    cdef double* curvatures       # -1 / (2 variance)
    cdef double* log_peaks        # each column's log-density at its mean
    cdef double* log_peak_totals
    cdef bint by_rows             # a block of long rows would not stay in cache

    def __cinit__(
        self, Columns columns not None, const double[:, :] means, const double[:, :] variances,
        const double[:, :] offsets=None,
    ):
        cdef intp k, c, K = means.shape[0], D = columns.n_columns
        require(K > 0 and variances.shape[0] == K, "Gaussian components")
        require(means.shape[1] == D and variances.shape[1] in (1, D), "Gaussian columns")
        self.by_rows = columns.has_long_rows
        self.describe(columns.n_rows, K, 3 * K * D, 0 if self.by_rows else 2 * D,
                      0.4 * D + 0.05 * K * D)
        self.scratch_extra = 4 * STRETCH * self.by_rows
        if 256 <= K * D and K + D <= 128:
            self.block_rows = 768  # longer sums pay for their final reductions
        self.columns, self.arena = columns, Arena()
        self.means = self.arena.doubles(3 * K * D + K + LANES)  # a stretch may overhang
        self.curvatures = self.means + K * D
        self.log_peaks = self.curvatures + K * D
        self.log_peak_totals = self.log_peaks + K * D
        for k in range(K):
            for c in range(D):
                self.means[k * D + c] = means[k, c]
                self.curvatures[k * D + c] = variances[k, min(c, variances.shape[1] - 1)]
        for c in range(K * D):
            self.log_peaks[c] = -0.5 * log(2 * M_PI * self.curvatures[c])
            self.curvatures[c] = -0.5 / self.curvatures[c]
        require(offsets is None or (offsets.shape[0] == K and offsets.shape[1] == D), "offsets")
        for k in range(K):
            for c in range(0 if offsets is None else D):
                self.log_peaks[k * D + c] += offsets[k, c]
            self.log_peak_totals[k] = total(self.log_peaks + k * D, D)

    cdef int add_log_density(self, Block* block, bint relative, double* out) except -1 nogil:
        if self.by_rows:
            return self.add_long_rows(block, out)
        cdef bint holes = self.columns.load(block)
        cdef intp k, i = 0
        while i < block.padded:
            self.columns.fetch_ahead(block, i)
            k = 0
            while k + 4 <= self.n_components:
                self.add_components(4, holes, k, block.scratch + i, block.stride, out + i)
                k += 4
            while k < self.n_components:
                self.add_components(1, holes, k, block.scratch + i, block.stride, out + i)
                k += 1
            i += LANES
        return 0

    cdef inline void add_components(
        self, intp height, bint holes, intp k, const double* x, intp stride, double* out
    ) noexcept nogil:
        cdef intp D = self.columns.n_columns
        cdef const double* means = self.means + k * D
        cdef const double* curvatures = self.curvatures + k * D
        out += k * stride
        if holes and height == 4:
            add_tile(4, True, x, D, stride, means, curvatures, self.log_peaks + k * D, out)
        elif holes:
            add_tile(1, True, x, D, stride, means, curvatures, self.log_peaks + k * D, out)
        elif height == 4:
            add_tile(4, False, x, D, stride, means, curvatures, self.log_peak_totals + k, out)
        else:
            add_tile(1, False, x, D, stride, means, curvatures, self.log_peak_totals + k, out)

    cdef int accumulate(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        if self.by_rows:
            return self.accumulate_long_rows(block, weights, first, count, statistics)
        cdef intp k, c, i, D = self.columns.n_columns, n = block.padded, stride = block.stride
        cdef double* x = block.scratch
        cdef double* present = x + D * stride
        cdef double weight
        cdef bint holes = self.columns.load(block)
        statistics += 3 * D * first
        if holes:
            for c in range(D):
                for i in range(c * stride, c * stride + n):
                    present[i] = 1.0 if x[i] == x[i] else 0.0
            add_products(weights, count, present, D, n, stride, statistics, 3 * D, False)
        else:
            for k in range(count):
                weight = total(weights + k * stride, n)
                for c in range(D):
                    statistics[3 * D * k + c] += weight
        add_moments(x, D, holes, weights, count, n, stride, self.means + first * D, statistics)
        return 0

    cdef intp load_stretches(self, Block* block, intp top, intp start) noexcept nogil:
        # Put some columns of four rows in the scratch, padded with holes, and return how many.
        cdef Block stretch
        cdef intp r, n = min(STRETCH, self.columns.n_columns - start)
        block.holder, stretch.stride, stretch.padded, stretch.n = NULL, 0, start, n
        for r in range(4):
            stretch.rows = block.rows + top + r
            self.columns.read(&stretch, block.scratch + r * STRETCH)
            fill(block.scratch + r * STRETCH + n, -n & (LANES - 1), NAN)
        return n

    cdef int add_long_rows(self, Block* block, double* out) noexcept nogil:
        cdef intp part, top, k, n, at, D = self.columns.n_columns
        for part in range((D + STRETCH - 1) // STRETCH):
            for top in range(0, block.n, 4):
                n = self.load_stretches(block, top, part * STRETCH)
                for k in range(self.n_components):
                    at = k * D + part * STRETCH
                    add_stretches(block.scratch, n, self.means + at, self.curvatures + at,
                                  self.log_peaks + at, out + k * block.stride + top)
        return 0

    cdef int accumulate_long_rows(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) noexcept nogil:
        cdef intp part, start, top, k, n, D = self.columns.n_columns
        for part in range((D + STRETCH - 1) // STRETCH):
            start = part * STRETCH
            for top in range(0, block.n, 4):
                n = self.load_stretches(block, top, start)
                for k in range(first, first + count):
                    accumulate_stretches(block.scratch, n, self.means + k * D + start,
                                         weights + (k - first) * block.stride + top, D,
                                         statistics + 3 * D * k + start)
        return 0


def estimate(
    double[::1] statistics, double[:, ::1] means, double[:, ::1] variances,
    const double[::1] floor, bint fix_means, bint fix_variances,
):
    """Update `means` and `variances`, and restate `statistics` about the new means.

    One column of variances means spherical components. What has no weight keeps its value. Returns
    the largest ratio of a mean's squared step to its variance: the factor by which rounding grew.
    """
    cdef intp k, c, K = means.shape[0], D = means.shape[1]
    cdef bint spherical = variances.shape[1] < D
    require(len(statistics) == 3 * K * D and len(floor) == D and len(variances) == K, "estimate")
    require(variances.shape[1] in (1, D), "variances")
    cdef double* weights
    cdef double* first
    cdef double* second
    cdef double step, variance, weight, drift = 0
    for k in range(K):
        weights = &statistics[3 * D * k]
        first, second = weights + D, weights + 2 * D
        for c in range(D):
            if weights[c] <= 0:
                continue
            step = 0.0 if fix_means else first[c] / weights[c]
            step = (means[k, c] + step) - means[k, c]
            means[k, c] += step
            second[c] = larger(second[c] - step * (2 * first[c] - step * weights[c]), 0)
            first[c] -= step * weights[c]
            variance = second[c] / weights[c] + floor[c]
            if step:
                drift = larger(step * step / variance, drift)
            if not (fix_variances or spherical):
                variances[k, c] = variance
        weight = total(weights, D)
        if spherical and weight > 0 and not fix_variances:
            variances[k, 0] = total(second, D) / weight + total(&floor[0], D) / D
    return drift
