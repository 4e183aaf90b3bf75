"""One side of a matrix factorisation given the other, for counts and for Gaussian values.

Both take the cells grouped by owner, as in a CSR matrix, and update the owners `start:stop`.
`solve_each` is for dense rows, whose sums are left to BLAS.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.cholesky cimport factorize, gram, invert_factor
from pgmcore._kernels.common cimport copy, fill, intp, require
from pgmcore._kernels.vecmath cimport log


cdef int check_cells(
    const int64_t[::1] offsets, const int32_t[::1] others, intp n_others, intp start, intp stop
) except -1:
    cdef intp i
    cdef bint valid = True
    require(0 <= start <= stop < len(offsets), "owners")
    for i in range(start, stop):
        valid &= 0 <= offsets[i] <= offsets[i + 1] <= others.shape[0]
    require(valid, "offsets")
    for i in range(offsets[start], offsets[stop]):
        valid &= 0 <= others[i] < n_others
    return require(valid, "indices")


cdef inline double inner(const double* a, const double* b, intp n) noexcept nogil:
    cdef intp k
    cdef double even = 0, odd = a[n - 1] * b[n - 1] if n % 2 else 0
    for k in range(n // 2):
        even += a[2 * k] * b[2 * k]
        odd += a[2 * k + 1] * b[2 * k + 1]
    return even + odd


cdef double log_volume(const double* root, intp n) noexcept nogil:
    # The log-determinant of a triangle, with few calls of log.
    cdef double total = 0, product = 1
    cdef intp k
    for k in range(n):
        product *= root[k * n + k]
        if k == n - 1 or not 1e-100 < product < 1e100:
            total, product = total + log(product), 1
    return total


cdef void times_root(const double* vector, const double* root, intp n, double* out) noexcept nogil:
    # out = vector @ a lower triangle
    cdef intp k, j
    cdef double total
    for j in range(n):
        total = 0
        for k in range(j, n):
            total += vector[k] * root[k * n + j]
        out[j] = total


# One owner's cells.
cdef struct Counts:
    intp n
    const int32_t* others
    const double* counts
    double* rates  # out


cdef inline void share_cells(
    intp K, Counts cells, const double* own, const double* other, double* sums
) noexcept nogil:
    # sums = the other side's values, times count / rate
    cdef intp cell, k
    cdef double rate, share
    cdef const double* partner
    fill(sums, K, 0)
    for cell in range(cells.n):
        partner = other + cells.others[cell] * K
        cells.rates[cell] = rate = inner(own, partner, K)
        if rate > 1e-290:
            share = cells.counts[cell] / rate
            for k in range(K):
                sums[k] += share * partner[k]


cdef inline void share_few(
    intp K, Counts cells, const double* own, const double* other, double* sums
) noexcept nogil:
    # The same, in registers.
    cdef double values[8]
    cdef double totals[8]
    copy(values, own, K)
    share_cells(K, cells, values, other, totals)
    copy(sums, totals, K)


cdef void share_any(
    intp K, Counts cells, const double* own, const double* other, double* sums
) noexcept nogil:
    if K == 2:
        share_few(2, cells, own, other, sums)
    elif K == 3:
        share_few(3, cells, own, other, sums)
    elif K == 4:
        share_few(4, cells, own, other, sums)
    elif K == 5:
        share_few(5, cells, own, other, sums)
    elif K == 6:
        share_few(6, cells, own, other, sums)
    elif K == 7:
        share_few(7, cells, own, other, sums)
    elif K == 8:
        share_few(8, cells, own, other, sums)
    else:
        share_cells(K, cells, own, other, sums)


cdef double log_rates(Counts cells) noexcept nogil:
    cdef intp cell
    for cell in range(cells.n):
        cells.rates[cell] = log(cells.rates[cell])
    return inner(cells.counts, cells.rates, cells.n)


def share_counts(
    const int64_t[::1] offsets, const int32_t[::1] others, const double[::1] counts,
    double[:, ::1] own, const double[:, ::1] other, const double[::1] pseudo,
    const double[:, :] exposures, intp n_iter, double tol, double beyond, double[::1] logs,
    intp start, intp stop,
):
    """own[i, k] = (pseudo[i] + component k's share of i's counts) / exposures[i, k].

    This is repeated `n_iter` times, or until it moves less than `tol` of the counts. Unless `logs`
    is None, it gets the sums of count * log(rate) before the last update.

    Where that multiplies a value by r, EM's bound is still no lower at 2 r - 1 times a value that
    rises, or r^2 times one that falls. Steps go the share `beyond` of the way from r to there.
    """
    cdef intp i, k, _step, longest = 0, K = own.shape[1]
    cdef bint logging = logs is not None
    cdef double total, moved, share, before
    cdef Counts cells
    check_cells(offsets, others, len(other), start, stop)
    require(len(counts) == len(others) and other.shape[1] == exposures.shape[1] == K, "counts")
    require(stop <= len(own) == len(pseudo) == len(exposures), "owners")
    require(not logging or len(logs) == len(own), "logs")
    cdef Arena arena = Arena()
    cdef double* sums = arena.doubles(K)
    for i in range(start, stop):
        longest = max(longest, offsets[i + 1] - offsets[i])
    cells.others, cells.counts, cells.rates = NULL, NULL, arena.doubles(longest)
    with nogil:
        for i in range(start, stop):
            cells.n = offsets[i + 1] - offsets[i]
            if cells.n:
                cells.others, cells.counts = &others[offsets[i]], &counts[offsets[i]]
            for _step in range(n_iter):
                share_any(K, cells, &own[i, 0], &other[0, 0], sums)
                if logging:
                    logs[i] = log_rates(cells)
                moved = total = 0
                for k in range(K):
                    share = pseudo[i] + own[i, k] * sums[k]
                    before = own[i, k] * exposures[i, k]
                    moved += fabs(share - before)
                    total += share
                    share += beyond * (share - before) * (share / before if share < before else 1)
                    # A share on its way to zero stops short of the slow subnormal numbers.
                    share = share if share > 1e-100 or share == 0 else 1e-100
                    own[i, k] = share / exposures[i, k] if exposures[i, k] > 0 else 0
                if moved <= tol * total:
                    break


cdef class Effects:
    """Each owner's coefficients, (M, B): a bias and then the factors, over B basis functions.

    The owners from `first` on have covariances. The others are taken as known.
    """

    cdef const double[:, :, ::1] means, covariances
    cdef intp n, M, B, first

    def __cinit__(self, const double[:, :, ::1] means, const double[:, :, ::1] covariances):
        require(means is not None and covariances is not None, "effects")
        self.means, self.covariances = means, covariances
        self.n, self.M, self.B = means.shape[0], means.shape[1], means.shape[2]
        self.first = self.n - covariances.shape[0]
        require(self.M > 0 and self.B > 0 and self.first >= 0, "effects")
        require(covariances.shape[1] == covariances.shape[2] == self.M * self.B, "covariances")

    cdef const double* at(
        self, intp i, const double* basis, double* mean, double* scratch
    ) noexcept nogil:
        # Fill in the mean of owner i's M values here. Returns their covariance, or NULL.
        cdef intp k, j, b, M = self.M, B = self.B
        cdef double total
        for k in range(M):
            mean[k] = inner(&self.means[i, k, 0], basis, B)
        if i < self.first:
            return NULL
        if B == 1 and basis[0] == 1:
            return &self.covariances[i - self.first, 0, 0]
        for k in range(M):
            for j in range(k + 1):
                total = 0
                for b in range(B):
                    total += basis[b] * inner(
                        &self.covariances[i - self.first, k * B + b, j * B], basis, B)
                scratch[k * M + j] = scratch[j * M + k] = total
        return scratch


def condition(
    const int64_t[::1] offsets, const int32_t[::1] others, const double[:, ::1] basis,
    const double[::1] weights, const double[::1] targets, Effects other not None,
    const double[::1] prior, double[:, ::1] means, double[:, :, ::1] covariances,
    double[::1] log_volumes, intp start, intp stop,
):
    """Each owner's Gaussian posterior, from the precisions `weights` of cells and `prior`.

    If `covariances` is None, `means` comes in as standard normal noise and leaves as a draw.
    `log_volumes` gets half of each log-determinant. Returns False if a precision is singular.
    """
    cdef intp i, cell, k, j, b, c, M = other.M, B = other.B, P = other.M * other.B
    cdef bint drawing = covariances is None
    cdef double weight, target, factor
    cdef const double* phi
    cdef const double* spread
    cdef double* row
    check_cells(offsets, others, other.n, start, stop)
    require(len(others) == len(basis) == len(weights) == len(targets), "cells")
    require(basis.shape[1] == B and len(prior) == means.shape[1] == P, "sizes")
    require(stop <= len(means) == len(log_volumes), "owners")
    if not drawing:
        require(len(covariances) == len(means), "covariances")
        require(covariances.shape[1] == covariances.shape[2] == P, "covariances")
    cdef Arena arena = Arena()
    cdef double* precision = arena.doubles(P * P)
    cdef double* root = arena.doubles(P * P)
    cdef double* scratch = arena.doubles(M * M)
    cdef double* z = arena.doubles(M)
    cdef double* design = arena.doubles(P)
    cdef double* pull = arena.doubles(P)
    with nogil:
        for i in range(start, stop):
            fill(precision, P * P, 0)
            fill(pull, P, 0)
            for cell in range(offsets[i], offsets[i + 1]):
                phi, weight = &basis[cell, 0], weights[cell]
                spread = other.at(others[cell], phi, z, scratch)
                target, z[0] = targets[cell] - z[0], 1
                for k in range(M):
                    factor = weight * (z[k] * target - (spread[k] if spread and k else 0))
                    for b in range(B):
                        design[k * B + b] = z[k] * phi[b]
                        pull[k * B + b] += factor * phi[b]
                for k in range(P):
                    row, factor = precision + k * P, weight * design[k]
                    for j in range(k, P):
                        row[j] += factor * design[j]
                for k in range(1, M if spread else 0):
                    for b in range(B):
                        row, factor = precision + (k * B + b) * P, weight * phi[b]
                        if B == 1:
                            for j in range(k, M):
                                row[j] += factor * phi[0] * spread[k * M + j]
                            continue
                        for j in range(k, M):
                            for c in range(B):
                                row[j * B + c] += factor * spread[k * M + j] * phi[c]
            for k in range(P):
                precision[k * P + k] += prior[k]
            if not factorize(precision, P):
                with gil:
                    return False
            invert_factor(precision, P, root)
            log_volumes[i] = log_volume(root, P)
            for k in range(P):
                design[k] = inner(root + k * P, pull, k + 1) + (means[i, k] if drawing else 0)
            times_root(design, root, P, &means[i, 0])
            if not drawing:
                gram(root, P, &covariances[i, 0, 0])
    return True


def cell_moments(
    const int32_t[::1] rows, const int32_t[::1] columns, const double[:, ::1] basis,
    Effects left not None, Effects right not None, double[:, ::1] out, intp start, intp stop,
):
    """out[:, cell] is the mean and variance of the two biases plus the product of the factors."""
    cdef intp cell, k, M = left.M
    cdef double variance
    cdef const double* A
    cdef const double* C
    cdef bint valid = True
    require(0 <= start <= stop <= len(rows) == len(columns) == len(basis) == out.shape[1], "cells")
    require(len(out) == 2 and right.M == M and basis.shape[1] == left.B == right.B, "sizes")
    for cell in range(start, stop):
        valid &= 0 <= rows[cell] < left.n and 0 <= columns[cell] < right.n
    require(valid, "indices")
    cdef Arena arena = Arena()
    cdef double* a = arena.doubles(M + M * M)
    cdef double* c = arena.doubles(M + M * M)
    with nogil:
        for cell in range(start, stop):
            A = left.at(rows[cell], &basis[cell, 0], a, a + M)
            C = right.at(columns[cell], &basis[cell, 0], c, c + M)
            out[0, cell] = a[0] + c[0] + inner(a + 1, c + 1, M - 1)
            a[0], c[0], variance = 1, 1, 0
            for k in range(M):
                if A:
                    variance += c[k] * inner(A + k * M, c, M)
                if C:
                    variance += a[k] * inner(C + k * M, a, M)
                if A and C and k:
                    variance += inner(A + k * M + 1, C + k * M + 1, M - 1)
            out[1, cell] = variance


def solve_each(double[:, :, ::1] matrices, double[:, ::1] vectors, double[::1] logs):
    """For each A = I + matrix: the matrix becomes A's inverse, and the vector is multiplied by it.

    A's log-determinant is added to `logs`. Returns False if an A is not positive definite.
    """
    cdef intp i, k, K = vectors.shape[1]
    require(len(matrices) == len(vectors) == len(logs), "systems")
    require(matrices.shape[1] == matrices.shape[2] == K > 0, "sizes")
    cdef Arena arena = Arena()
    cdef double* root = arena.doubles(K * K)
    cdef double* half = arena.doubles(K)
    with nogil:
        for i in range(vectors.shape[0]):
            for k in range(K):
                matrices[i, k, k] += 1
            if not factorize(&matrices[i, 0, 0], K):
                with gil:
                    return False
            invert_factor(&matrices[i, 0, 0], K, root)
            logs[i] -= 2 * log_volume(root, K)
            for k in range(K):
                half[k] = inner(root + k * K, &vectors[i, 0], k + 1)
            times_root(half, root, K, &vectors[i, 0])
            gram(root, K, &matrices[i, 0, 0])
    return True
