# Types and sizes that all kernels share.

ctypedef Py_ssize_t intp

cdef extern from *:
    # The doubles in two vector registers. setup.py sets it for each instruction set.
    enum: LANES "PGMCORE_LANES"
    void prefetch "PGMCORE_PREFETCH" (const void* address) nogil


# Some rows of the data. Arrays over a block have the row innermost: array[k * stride + i].
cdef struct Block:
    intp* rows      # `padded` row numbers; the padding repeats a real row
    intp n          # real rows
    intp padded     # n rounded up to whole lanes
    intp stride
    double* scratch
    void* holder    # whose reading of these rows the scratch holds, if anyone's
    bint holes      # whether that reading has missing values


cdef inline intp round_up(intp n, intp multiple) noexcept nogil:
    return (n + multiple - 1) // multiple * multiple


cdef inline intp stride_for(intp n) noexcept nogil:
    # An odd number of cache lines, so that the rows of an array fall in different cache sets.
    return round_up(n, 16) + 8


cdef inline void pad(Block* block, intp n) noexcept nogil:
    cdef intp i
    block.n, block.holder = n, NULL
    block.padded = round_up(n, LANES)
    for i in range(n, block.padded):
        block.rows[i] = block.rows[n - 1]


cdef inline void set_range(Block* block, intp start, intp stop) noexcept nogil:
    cdef intp i
    for i in range(stop - start):
        block.rows[i] = start + i
    pad(block, stop - start)


cdef inline void fill(double* out, intp n, double value) noexcept nogil:
    cdef intp i
    for i in range(n):
        out[i] = value


cdef inline void copy(double* out, const double* values, intp n) noexcept nogil:
    cdef intp i
    for i in range(n):
        out[i] = values[i]


cdef inline void add(double* out, const double* values, intp n) noexcept nogil:
    cdef intp i
    for i in range(n):
        out[i] += values[i]


cdef inline void swap_axes(
    const double* values, intp stride, intp rows, intp columns, double* out, intp out_stride
) noexcept nogil:
    # out[c, r] = values[r, c], in tiles of 4 by 32 that stay in cache at any stride.
    cdef intp first, top, r, c, whole = rows - rows % 4
    for first in range(0, columns, 32):
        for top in range(0, whole, 4):
            for c in range(first, min(first + 32, columns)):
                for r in range(4):
                    out[c * out_stride + top + r] = values[(top + r) * stride + c]
        for r in range(whole, rows):
            for c in range(first, min(first + 32, columns)):
                out[c * out_stride + r] = values[r * stride + c]


cdef inline double larger(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline double smaller(double a, double b) noexcept nogil:
    return a if a < b else b


cdef inline int require(bint holds, str what) except -1:
    # The last line of defence: callers validate first, with better messages.
    if not holds:
        raise ValueError(f"Inconsistent arrays reached a kernel: {what}.")
    return 0
