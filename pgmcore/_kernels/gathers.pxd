from libc.stdint cimport int32_t

from pgmcore._kernels.common cimport intp

ctypedef fused real:
    float
    double

cdef void gather(const real* values, const int32_t* places, intp n, real* out) noexcept nogil
