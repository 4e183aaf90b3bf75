from libc.stdint cimport int32_t

from pgmcore._kernels.common cimport intp
from pgmcore._kernels.graph cimport Graph


cdef class Sampler:
    cdef Graph graph
    cdef int32_t[::1] states

    cdef void sweep(self, intp n_sweeps, double coldness, double* sums) noexcept nogil
    cdef void write(self, int32_t* out) noexcept nogil
