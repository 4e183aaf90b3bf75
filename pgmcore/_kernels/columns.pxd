from libc.stdint cimport int32_t, int64_t

from pgmcore._kernels.common cimport Block, intp


cdef class Columns:
    cdef readonly intp n_rows, n_columns

    cdef bint load(self, Block* block) noexcept nogil
    cdef bint read(self, Block* block, double* out) noexcept nogil
    cdef void fetch_ahead(self, Block* block, intp i) noexcept nogil


cdef class DenseColumns(Columns):
    cdef Py_buffer view
    cdef char kind

    cdef int dispatch(self, Block* block, double* out) noexcept nogil


cdef class SparseColumns(Columns):
    cdef const double[::1] values
    cdef const int32_t[::1] columns
    cdef const int64_t[::1] offsets
