from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport Block, intp


cdef class Emission:
    cdef readonly intp n_rows, n_components, n_statistics
    cdef readonly intp block_rows  # the rows to a block that suit it
    cdef readonly double cost      # rough nanoseconds for one row's densities
    cdef intp scratch_rows, scratch_extra

    cdef void describe(
        self, intp n_rows, intp n_components, intp n_statistics, intp scratch_rows, double cost
    ) noexcept
    cdef int open_block(self, Block* block, intp size, Arena arena) except -1 nogil
    cdef int add_log_density(self, Block* block, bint relative, double* out) except -1 nogil
    cdef int accumulate(
        self, Block* block, const double* weights, intp first, intp count, double* statistics
    ) except -1 nogil
    cdef void finish(self, double* statistics) noexcept nogil


cdef inline void store_rows(
    const double* values, intp count, Block* block, double* out
) noexcept nogil:
    # From a block's layout to out[row, k].
    cdef intp i, k
    cdef double* row
    for i in range(block.n):
        row = out + block.rows[i] * count
        for k in range(count):
            row[k] = values[k * block.stride + i]
