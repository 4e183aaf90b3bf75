"""Gaussians with full covariances.

With W the inverse of a covariance's Cholesky factor, log p(x) = c - |W (x - mean)|**2 / 2.

Missing columns m are marginalised through the precision P = W'W. Given the others they are
Gaussian with covariance inverse(P[m, m]), so the marginal density is the joint density at their
conditional mean over the conditional density there. That factorises a matrix only as large as the
number of holes. The statistics take the conditional mean and covariance, as EM requires.

The statistics of component k are its weight, then the weighted sums of d = x - mean[k] and of
the lower triangle of d d'.
"""

from libc.math cimport M_PI, sqrt

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.cholesky cimport factorize, gram, invert_factor
from pgmcore._kernels.columns cimport Columns
from pgmcore._kernels.common cimport LANES, Block, add, copy, fill, intp, larger, require
from pgmcore._kernels.emission cimport Emission
from pgmcore._kernels.products cimport add_products, dot, total, weigh_deviations
from pgmcore._kernels.vecmath cimport log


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
    """`whiteners` holds W for each component, or one that all share."""

    cdef Columns columns
    cdef Arena arena
    cdef const double[:, ::1] means
    cdef const double[:, :, ::1] whiteners
    cdef double* log_peaks
    cdef double* precisions
    cdef intp D
    cdef bint holes

    def __cinit__(
        self, Columns columns not None, const double[:, ::1] means,
        const double[:, :, ::1] whiteners, bint holes,
    ):
        cdef intp k, c, K = means.shape[0], D = columns.n_columns, count = whiteners.shape[0]
        require(K > 0 and count in (1, K), "Gaussian components")
        require(means.shape[1] == whiteners.shape[1] == whiteners.shape[2] == D, "Gaussian columns")
        self.describe(columns.n_rows, K, K * (1 + D + D * D), (3 if holes else 2) * D + 1,
                      0.4 * D + K * (0.012 * D * (D + 8) + (3 * D if holes else 0)))
        self.block_rows = 256
        self.scratch_extra = 3 * D * (D + 1) if holes else 0
        self.columns, self.means, self.whiteners, self.D = columns, means, whiteners, D
        self.holes, self.arena = holes, Arena()
        self.log_peaks = self.arena.zeros(count)
        self.precisions = self.arena.doubles(count * D * D) if holes else NULL
        for k in range(count):
            for c in range(D):
                self.log_peaks[k] += log(whiteners[k, c, c]) - 0.5 * log(2 * M_PI)
            if holes:
                gram(&whiteners[k, 0, 0], D, self.precisions + k * D * D)

    cdef int add_log_density(self, Block* block, bint relative, double* out) except -1 nogil:
        cdef bint holes = self.columns.load(block) and self.holes
        cdef double* x = block.scratch + (self.D * block.stride if holes else 0)
        cdef intp k, own, group
        for k in range(self.n_components):
            own = min(k, self.whiteners.shape[0] - 1)
            if holes:
                self.complete(block, k, x, out + k * block.stride, NULL, NULL)
            for group in range(block.padded // LANES):
                add_distances(&self.whiteners[own, 0, 0], self.D, x + group * LANES, block.stride,
                              &self.means[k, 0], self.log_peaks[own],
                              out + k * block.stride + group * LANES)
        return 0

    cdef int accumulate(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        cdef intp k, i, D = self.D, n = block.padded, stride = block.stride
        cdef bint holes = self.columns.load(block) and self.holes
        cdef double* roots = block.scratch + D * stride
        cdef double* deviations = roots + stride
        cdef double* x = deviations + D * stride if holes else block.scratch
        cdef double* sums
        for k in range(first, first + count):
            sums = statistics + k * (1 + D + D * D)
            copy(roots, weights, n)
            if holes:
                self.complete(block, k, x, NULL, roots, sums + 1 + D)
            sums[0] += total(roots, n)
            for i in range(n):
                roots[i] = sqrt(roots[i])
            weigh_deviations(x, D, roots, n, stride, &self.means[k, 0], deviations, sums + 1)
            add_products(deviations, D, deviations, D, n, stride, sums + 1 + D, D, True)
            weights += stride
        return 0

    cdef int complete(
        self, Block* block, intp k, double* out, double* log_density, double* weights,
        double* scatter,
    ) except -1 nogil:
        # Copy the loaded rows to `out` with conditional means in their holes. Then either correct
        # `log_density`, or add the weighted conditional covariances to `scatter`.
        cdef intp i, c, a, b, m, D = self.D, stride = block.stride
        cdef const double* precision = self.precisions + min(k, self.whiteners.shape[0] - 1) * D * D
        cdef double* factor = block.scratch + self.scratch_rows * stride
        cdef double* whitener = factor + D * D
        cdef double* covariance = whitener + D * D
        cdef double* deviation = covariance + D * D
        cdef double* pull = deviation + D
        cdef intp* missing = <intp*> (pull + D)
        cdef double value
        copy(out, block.scratch, D * stride)
        for i in range(block.padded):
            m = 0
            for c in range(D):
                value = out[c * stride + i]
                missing[m] = c
                m += value != value
                deviation[c] = value - self.means[k, c] if value == value else 0.0
            if m == 0:
                continue
            if m == D and weights:
                weights[i] = 0  # an empty row says nothing
            for a in range(m):
                pull[a] = dot(precision + missing[a] * D, deviation, D)
                for b in range(m):
                    factor[a * m + b] = precision[missing[a] * D + missing[b]]
            if not factorize(factor, m):
                with gil:
                    raise ValueError(f"Component {k}'s covariance is too near singular to "
                                     f"marginalise the missing values of row {block.rows[i]}.")
            invert_factor(factor, m, whitener)
            gram(whitener, m, covariance)
            for a in range(m):
                value = self.means[k, missing[a]]
                for b in range(m):
                    value -= covariance[a * m + b] * pull[b]
                out[missing[a] * stride + i] = value
                if log_density:
                    log_density[i] += log(2.5066282746310007 * whitener[a * m + a])
                else:
                    for b in range(a + 1):
                        scatter[missing[a] * D + missing[b]] += weights[i] * covariance[a * m + b]
        return 0


def whiten(const double[:, :, ::1] covariances, double[:, :, ::1] whiteners):
    """Fill `whiteners`. Returns the first matrix that is not positive definite, or -1."""
    cdef intp k, failed = -1, D = covariances.shape[1]
    require(covariances.shape[2] == whiteners.shape[1] == whiteners.shape[2] == D, "whiten")
    require(len(covariances) == len(whiteners), "whiten")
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
