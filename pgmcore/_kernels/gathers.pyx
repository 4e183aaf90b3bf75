"""Reads from scattered places. setup.py keeps this module scalar, which is faster than a vector
gather or the compiler's imitation of one.
"""


cdef void gather(const real* values, const int32_t* places, intp n, real* out) noexcept nogil:
    cdef intp i
    for i in range(n):
        out[i] = values[places[i]]
