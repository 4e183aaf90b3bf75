# Uniform numbers from sixteen SFC64 generators (Doty-Humphrey) side by side. It only adds, shifts
# and rotates, so it vectorises at every level, and the stream is the same at each.

from libc.stdint cimport uint64_t

from pgmcore._kernels.common cimport intp
from pgmcore._kernels.vecmath cimport from_bits


cdef struct Streams:
    uint64_t a[16]
    uint64_t b[16]
    uint64_t c[16]
    uint64_t counter[16]


cdef inline void fill_uniform(Streams* streams, double* out, intp n) noexcept nogil:
    # Numbers in [0, 1). It writes n rounded up to a multiple of 16.
    cdef Streams state = streams[0]
    cdef uint64_t drawn
    cdef intp first, lane
    for first in range(0, n, 16):
        for lane in range(16):
            drawn = state.a[lane] + state.b[lane] + state.counter[lane]
            state.counter[lane] += 1
            state.a[lane] = state.b[lane] ^ (state.b[lane] >> 11)
            state.b[lane] = state.c[lane] + (state.c[lane] << 3)
            state.c[lane] = ((state.c[lane] << 24) | (state.c[lane] >> 40)) + drawn
            out[first + lane] = from_bits((drawn >> 12) | 0x3FF0000000000000ULL) - 1.0
    streams[0] = state


cdef inline int seed_streams(Streams* streams, object words) except -1:
    # `words` is a (4, 16) array: each column is a state of numpy.random.SFC64.
    cdef const uint64_t[:, :] view = words
    cdef intp lane
    if view.shape[0] != 4 or view.shape[1] != 16:
        raise ValueError("The seed needs shape (4, 16).")
    for lane in range(16):
        streams.a[lane], streams.b[lane] = view[0, lane], view[1, lane]
        streams.c[lane], streams.counter[lane] = view[2, lane], view[3, lane]
    return 0
