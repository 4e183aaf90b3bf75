from libc.stdint cimport int32_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport intp
from pgmcore._kernels.graph cimport Graph

cdef enum:
    UNARY, FACTOR, MESSAGE


# A table that a bucket adds in: where it begins in its kind's array, and its step along the
# bucket's variable, then along each axis of the separator.
cdef struct Operand:
    int kind
    intp start
    intp* steps


cdef struct Bucket:
    intp variable, n_axes, n_operands
    int32_t* axes   # the separator, next to be eliminated first
    Operand* operands
    intp start, size  # of its message


cdef class Buckets:
    cdef Graph graph
    cdef Arena arena
    cdef Bucket* buckets
    cdef intp n_buckets, n_constants, most_operands, most_axes
    cdef intp* constants
    cdef readonly double n_messages, n_cells, n_bytes

    cdef int add_operands(
        self, Bucket* bucket, const intp* inputs, intp count, const int32_t* clamped, intp* axis_of
    ) except -1
