"""Gaussians with full covariances.

With W the inverse of a covariance's Cholesky factor, log p(x) = c - |W (x - mean)|**2 / 2.

holes.pyx marginalises missing columns. The statistics take their conditional mean and covariance,
as EM requires. A wholly missing row says nothing, and is left out.

The statistics of component k are its weight, then the weighted sums of d = x - mean[k] and of
the lower triangle of d d'.
"""

from libc.math cimport M_PI, lgamma, sqrt

from pgmcore._kernels.cholesky cimport factorize, invert_factor
from pgmcore._kernels.common cimport LANES, add, copy, fill, larger, require, set_range
from pgmcore._kernels.emission cimport store_rows
from pgmcore._kernels.products cimport add_products, dot, total, weigh_deviations
from pgmcore._kernels.vecmath cimport choose, log

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

cdef enum:
    SPARE = 4  # rows of scratch, after the block's own
    LARGE = 512  # columns, from which LAPACK gains more than its spinning threads cost ours


cdef inline void add_squares(
    intp height, const double* w, intp n_columns, intp depth, const double* x, intp stride,
    const double* mean, double* squares,
) noexcept nogil:
    # Add the squares of `height` entries of W (x - mean), whose rows of W end at `depth`.
    cdef double tile[4][LANES]
    cdef intp r, c, lane
    for r in range(height):
        for lane in range(LANES):
            tile[r][lane] = 0
    for c in range(depth):
        for r in range(height):
            for lane in range(LANES):
                tile[r][lane] += w[r * n_columns + c] * (x[c * stride + lane] - mean[c])
    for r in range(height):
        for lane in range(LANES):
            squares[lane] += tile[r][lane] * tile[r][lane]


cdef inline void add_distances(
    const double* w, intp D, const double* x, intp stride, const double* mean, double log_peak,
    double* out,
) noexcept nogil:
    cdef double squares[LANES]
    cdef intp lane, r = D % 4
    for lane in range(LANES):
        squares[lane] = 0
    if r == 1:
        add_squares(1, w, D, 1, x, stride, mean, squares)
    elif r == 2:
        add_squares(2, w, D, 2, x, stride, mean, squares)
    elif r == 3:
        add_squares(3, w, D, 3, x, stride, mean, squares)
    while r < D:
        add_squares(4, w + r * D, D, r + 4, x, stride, mean, squares)
        r += 4
    for lane in range(LANES):
        out[lane] += log_peak - 0.5 * squares[lane]


cdef class FullGaussian(Emission):
    """`whiteners` has W for each component, or one for all. `offsets` add to the log-densities."""

    def __cinit__(
        self, Columns columns not None, const double[:, ::1] means,
        const double[:, :, ::1] whiteners, bint holes, const double[:] offsets=None, *_
    ):
        cdef intp k, c, K = means.shape[0], D = columns.n_columns, count = whiteners.shape[0]
        require(K > 0 and count in (1, K) and (offsets is None or len(offsets) == K), "components")
        require(means.shape[1] == whiteners.shape[1] == whiteners.shape[2] == D, "Gaussian columns")
        self.describe(columns.n_rows, K, K * (1 + D + D * D), 2 * D + SPARE,
                      0.4 * D + K * (0.012 * D * (D + 8) + (0.7 * D if holes else 0)))
        self.block_rows = 256
        self.columns, self.means, self.whiteners, self.D = columns, means, whiteners, D
        if holes:
            self.completer = Completer(whiteners)
            self.scratch_rows += self.completer.scratch_rows
            self.scratch_extra = self.completer.scratch_extra
        self.arena = Arena()
        self.log_peaks = self.arena.zeros(K + D)
        self.origin = self.log_peaks + K
        for k in range(K):
            self.log_peaks[k] = 0.0 if offsets is None else offsets[k]
            for c in range(D):
                self.log_peaks[k] += log(whiteners[k % count, c, c]) - 0.5 * log(2 * M_PI)

    cdef double* spare(self, Block* block) noexcept nogil:
        return block.scratch + self.D * block.stride

    cdef void open_view(self, Block* block, bint skip_empty, View* view) noexcept nogil:
        view.has_holes = self.columns.load(block) and self.completer is not None
        if view.has_holes:
            self.completer.find(block, block.scratch + (2 * self.D + SPARE) * block.stride,
                                block.scratch + self.scratch_rows * block.stride, skip_empty,
                                &view.holes)

    cdef int look(self, Block* block, intp k, Wanted wanted, View* view) except -1 nogil:
        view.rows, view.centre = block.scratch, &self.means[k, 0]
        if view.has_holes:
            self.completer.complete(block, &view.holes, k % self.whiteners.shape[0], view.centre,
                                    &wanted)
            view.rows, view.centre = view.holes.deviations, self.origin
        return 0

    cdef void add_exponents(
        self, Block* block, intp k, View* view, double log_peak, double* out
    ) noexcept nogil:
        # Add `log_peak`, less half the squared distance, unless the row is empty.
        cdef const double* whitener = &self.whiteners[min(k, self.whiteners.shape[0] - 1), 0, 0]
        cdef intp i, group
        if view.has_holes:
            for i in range(block.padded):
                out[i] += choose(view.holes.counts[i] == self.D, 0, log_peak)
            log_peak = 0
        for group in range(block.padded // LANES):
            add_distances(whitener, self.D, view.rows + group * LANES, block.stride, view.centre,
                          log_peak, out + group * LANES)

    cdef void add_moments(
        self, Block* block, intp k, View* view, double* weights, double* sums
    ) noexcept nogil:
        # This uses up `weights`.
        cdef intp i, D = self.D, n = block.padded, stride = block.stride
        cdef double* deviations = self.spare(block) + SPARE * stride
        for i in range(n if view.has_holes else 0):
            weights[i] = choose(view.holes.counts[i] == D, 0, weights[i])
        sums[0] += total(weights, n)
        for i in range(n):
            weights[i] = sqrt(weights[i])
        weigh_deviations(view.rows, D, weights, n, stride, view.centre, deviations, sums + 1)
        add_products(deviations, D, deviations, D, n, stride, sums + 1 + D, D, True)

    cdef int add_log_density(self, Block* block, bint relative, double* out) except -1 nogil:
        cdef View view
        cdef intp k
        self.open_view(block, True, &view)
        for k in range(self.n_components):
            self.look(block, k, Wanted(out, NULL, NULL, NULL), &view)
            self.add_exponents(block, k, &view, self.log_peaks[k], out)
            out += block.stride
        return 0

    cdef int accumulate(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        cdef View view
        cdef intp k, D = self.D
        cdef double* sums
        self.open_view(block, True, &view)
        for k in range(first, first + count):
            sums = statistics + k * (1 + D + D * D)
            self.look(block, k, Wanted(NULL, NULL, sums + 1 + D, weights), &view)
            copy(self.spare(block), weights, block.padded)
            self.add_moments(block, k, &view, self.spare(block), sums)
            weights += block.stride
        return 0

    def condition(self, intp k):
        """Under one component: each cell's expected deviation from the mean, and its variance."""
        require(0 <= k < self.n_components and self.completer is not None, "condition")
        cdef double[:, :, ::1] out = np.zeros((2, self.n_rows, self.D))
        cdef Arena arena = Arena()
        cdef Block block
        cdef View view
        cdef intp number, c, i, size = self.block_rows, D = self.D
        self.open_block(&block, size, arena)
        cdef double* variances = self.spare(&block) + SPARE * block.stride
        with nogil:
            for number in range((self.n_rows + size - 1) // size):
                set_range(&block, number * size, min((number + 1) * size, self.n_rows))
                self.open_view(&block, False, &view)
                fill(variances, D * block.stride, 0)
                self.look(&block, k, Wanted(NULL, variances, NULL, NULL), &view)
                store_rows(variances, D, &block, &out[1, 0, 0])
                for i in range(block.n):
                    for c in range(D):
                        out[0, block.rows[i], c] = view.rows[c * block.stride + i] - view.centre[c]
        return out.base


def whiten(const double[:, :, ::1] covariances, double[:, :, ::1] whiteners):
    """Fill `whiteners`. Returns the first matrix that is not positive definite, or -1."""
    cdef intp k, failed = -1, D = covariances.shape[1]
    require(covariances.shape[2] == whiteners.shape[1] == whiteners.shape[2] == D, "whiten")
    require(len(covariances) == len(whiteners), "whiten")
    if D >= LARGE:
        return whiten_large(np.asarray(covariances), np.asarray(whiteners))
    cdef Arena arena = Arena()
    cdef double* factor = arena.doubles(D * D)
    with nogil:
        for k in range(covariances.shape[0]):
            copy(factor, &covariances[k, 0, 0], D * D)
            if not factorize(factor, D):
                failed = k
                break
            invert_factor(factor, D, &whiteners[k, 0, 0])
    return failed


cdef intp whiten_large(covariances, whiteners) except -2:
    for k, covariance in enumerate(covariances):
        factor, failed = dpotrf(covariance.T)
        if failed or not factor.diagonal().min() > 0:
            return k
        whiteners[k] = dtrtri(factor, overwrite_c=True)[0].T
    return -1


def log_normal_inverse_wishart(
    const double[:, :, :] steps, const double[:, :, :, ::1] covariances, const double[:, :] gaps,
    const double[:, :] doubts, const double[:, :] precisions, const double[:, :] freedoms,
    const double[:, :, :, ::1] scales,
):
    """The total log-density of `families._laws.Normals`, at means `steps` from their own.

    Returns None if a matrix is not positive definite.
    """
    cdef intp K = steps.shape[0], G = steps.shape[1], d = steps.shape[2]
    cdef intp a, b, k, g, r, c, A = scales.shape[0], B = scales.shape[1]
    require(A in (1, K) and B in (1, G) and scales.shape[2] == scales.shape[3] == d, "scales")
    for r in range(4):
        require(covariances.shape[r] == scales.shape[r], "covariances")
    for r in range(2):
        require(gaps.shape[r] == freedoms.shape[r] == scales.shape[r], "freedoms")
        require(doubts.shape[r] == precisions.shape[r] == steps.shape[r], "precisions")
    cdef Arena arena = Arena()
    cdef double* factor = arena.doubles(2 * d * d + d)
    cdef double* whitener = factor + d * d
    cdef double* step = whitener + d * d
    cdef double log_precision, distance, result = 0
    for a in range(A):
        for b in range(B):
            copy(factor, &covariances[a, b, 0, 0], d * d)
            if not factorize(factor, d):
                return None
            invert_factor(factor, d, whitener)
            copy(factor, &scales[a, b, 0, 0], d * d)
            if not factorize(factor, d):
                return None
            log_precision = gaps[a, b]
            for r in range(d):
                log_precision += 2 * log(whitener[r * d + r])
                result += freedoms[a, b] * (2 * log(factor[r * d + r]) - log(2))
                result -= 2 * lgamma((freedoms[a, b] - r) / 2) + r * log(M_PI)
                for c in range(r + 1):  # the trace of the precision times the scale
                    result -= dot(whitener + r * d + c, factor + c * d + c, r + 1 - c) ** 2
            result += (freedoms[a, b] + d + 1) * log_precision
            for k in range(a, a + 1 if A == K else K):
                for g in range(b, b + 1 if B == G else G):
                    distance = doubts[k, g]
                    for r in range(d):
                        step[r] = steps[k, g, r]
                        distance += dot(whitener + r * d, step, r + 1) ** 2
                    result += d * log(precisions[k, g] / (2 * M_PI)) + log_precision
                    result -= precisions[k, g] * distance
    return result / 2


def estimate(
    double[::1] statistics, double[:, ::1] means, double[:, :, ::1] covariances,
    const double[::1] floor, double jitter, bint fix_means, bint fix_covariances,
):
    """Update `means` and `covariances`, and restate `statistics` about the new means.

    A single covariance is pooled over the components. Its diagonal gains `floor`, and `jitter` of
    itself. A component without weight keeps its values. Returns the largest ratio of a mean's
    squared step to its variance: the factor by which rounding grew.
    """
    cdef intp k, r, c, K = means.shape[0], D = means.shape[1], size = 1 + D + D * D
    cdef intp count = covariances.shape[0]
    require(len(statistics) == K * size and len(floor) == D and count in (1, K), "estimate")
    require(covariances.shape[1] == covariances.shape[2] == D, "covariances")
    cdef Arena arena = Arena()
    cdef double* step = arena.zeros(D)
    cdef double* pooled = arena.zeros(size)
    cdef double* first
    cdef double* second
    cdef double weight, drift = 0
    for k in range(K):
        weight = statistics[k * size]
        first = &statistics[k * size + 1]
        second = first + D
        if weight > 0 and not fix_means:
            for r in range(D):
                step[r] = (means[k, r] + first[r] / weight) - means[k, r]
                means[k, r] += step[r]
            for r in range(D):
                for c in range(r + 1):
                    second[r * D + c] -= (step[r] * first[c]
                                          + (first[r] - weight * step[r]) * step[c])
            for r in range(D):
                first[r] -= weight * step[r]
                second[r * D + r] = larger(second[r * D + r], 0)
                if step[r]:
                    drift = larger(step[r] * step[r] / (second[r * D + r] / weight + floor[r]),
                                   drift)
        add(pooled, &statistics[k * size], size)
        if count == K or k == K - 1:
            if pooled[0] > 0 and not fix_covariances:
                set_covariance(&covariances[k % count, 0, 0], pooled, D, &floor[0], jitter)
            fill(pooled, size, 0)
    return drift


cdef inline void set_covariance(
    double* out, const double* sums, intp D, const double* floor, double jitter
) noexcept nogil:
    cdef intp r, c
    for r in range(D):
        for c in range(r + 1):
            out[r * D + c] = out[c * D + r] = sums[1 + D + r * D + c] / sums[0]
        out[r * D + r] += floor[r] + jitter * out[r * D + r]
