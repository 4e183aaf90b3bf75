"""Gaussians that share a covariance: their log-densities differ by linear functions.

    log p(x | k) = slopes[k] . (x - centre) + offsets[k] + a term that all components share
"""

from pgmcore._kernels.columns cimport Columns
from pgmcore._kernels.common cimport Block, intp, require
from pgmcore._kernels.emission cimport Emission
from pgmcore._kernels.products cimport multiply


cdef class LinearDiscriminant(Emission):
    """`gaussians` reads the same columns, and does what the linear functions cannot."""

    cdef Emission gaussians
    cdef Columns columns
    cdef const double[::1] centre, offsets
    cdef const double[:, ::1] slopes

    def __cinit__(
        self, Emission gaussians not None, Columns columns not None, const double[::1] centre,
        const double[:, ::1] slopes, const double[::1] offsets,
    ):
        cdef intp K = gaussians.n_components, D = columns.n_columns
        require(slopes.shape[0] == len(offsets) == K, "discriminants")
        require(slopes.shape[1] == len(centre) == D and gaussians.n_rows == columns.n_rows, "data")
        # Most calls need only the linear functions, so the Gaussians' cost counts for little.
        self.describe(columns.n_rows, K, gaussians.n_statistics, max(gaussians.scratch_rows, 2 * D),
                      0.2 * D + 0.03 * K * D + gaussians.cost / 16)
        self.scratch_extra = gaussians.scratch_extra
        self.gaussians, self.columns = gaussians, columns
        self.centre, self.slopes, self.offsets = centre, slopes, offsets

    cdef int add_log_density(self, Block* block, bint relative, double* out) except -1 nogil:
        if not relative or self.columns.load(block):
            return self.gaussians.add_log_density(block, relative, out)
        cdef intp c, k, i, D = self.columns.n_columns, n = block.padded, stride = block.stride
        cdef const double* x = block.scratch
        cdef double* centred = block.scratch + D * stride
        cdef double shift
        for c in range(D):
            shift = self.centre[c]
            for i in range(c * stride, c * stride + n):
                centred[i] = x[i] - shift
        multiply(&self.slopes[0, 0], D, 1, self.n_components, D, centred, stride, n, out, stride,
                 True)
        for k in range(self.n_components):
            shift = self.offsets[k]
            for i in range(k * stride, k * stride + n):
                out[i] += shift
        return 0

    cdef int accumulate(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil:
        return self.gaussians.accumulate(block, weights, first, count, statistics)

    cdef void finish(self, double* statistics) noexcept nogil:
        self.gaussians.finish(statistics)
