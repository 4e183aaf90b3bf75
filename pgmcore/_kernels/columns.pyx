"""Read blocks of rows from the caller's own array, whatever its type and order."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int8_t, int16_t, uint8_t, uint32_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport LANES, fill, larger, require, set_range, stride_for

import numpy as np

ctypedef fused number:
    double
    float
    int64_t
    int32_t
    int16_t
    int8_t
    uint8_t

cdef enum:
    F64, F32, I64, I32, I16, I8, U8

DTYPES = {np.dtype(code): kind for kind, code in enumerate("f8 f4 i8 i4 i2 i1 u1".split())}
MISSING, HUGE, NEGATIVE, FRACTIONAL = 1, 2, 4, 8
# Squares of larger values would overflow.
cdef double largest = 1e150
LARGEST = largest


cdef class Columns:
    cdef bint load(self, const Block* block, double* out) noexcept nogil:
        # Fill out[column * stride + i], and say whether any value is missing.
        return False

    def scan(self, tuple rows):
        """Flags for the kinds of value in a range of rows, and each column's maximum."""
        cdef intp start = rows[0], stop = rows[1]
        require(0 <= start <= stop <= self.n_rows, "scan")
        result = np.empty(self.n_columns)
        cdef double[::1] highest = result
        cdef Arena arena = Arena()
        cdef Block block
        cdef intp c, first = start, size = min(stop - start, max(16, 2048 // self.n_columns))
        cdef int flags = 0
        block.stride = stride_for(size)
        block.rows = arena.indices(block.stride)
        cdef double* values = arena.doubles(self.n_columns * block.stride)
        cdef double* tops = arena.doubles(self.n_columns * LANES)
        with nogil:
            fill(tops, self.n_columns * LANES, -INFINITY)
            fill(&highest[0], self.n_columns, -INFINITY)
            while first < stop:
                set_range(&block, first, min(first + size, stop))
                flags |= self.load(&block, values)
                for c in range(self.n_columns):
                    flags |= kinds_in(values + c * block.stride, block.padded)
                    raise_tops(tops + c * LANES, values + c * block.stride, block.padded)
                first += size
            for c in range(self.n_columns * LANES):
                highest[c // LANES] = larger(tops[c], highest[c // LANES])
        return flags, result


cdef inline int kinds_in(const double* values, intp n) noexcept nogil:
    cdef int64_t flags = 0
    cdef double size, whole
    cdef intp i
    for i in range(n):
        size = fabs(values[i])
        whole = (size + 4503599627370496.0) - 4503599627370496.0
        flags |= <int64_t> (2 if size > largest else 0) | <int64_t> (4 if values[i] < 0 else 0)
        flags |= <int64_t> (8 if (whole != size) & (size < 4503599627370496.0) else 0)
    return flags


cdef inline void raise_tops(double* tops, const double* values, intp n) noexcept nogil:
    cdef intp group, lane
    for group in range(n // LANES):
        for lane in range(LANES):
            tops[lane] = larger(values[group * LANES + lane], tops[lane])


cdef inline bint any_missing(const double* values, intp count, const Block* block) noexcept nogil:
    cdef int64_t found = 0
    cdef intp c, i
    for c in range(count):
        for i in range(block.padded):
            found |= <int64_t> (1 if values[c * block.stride + i] != values[c * block.stride + i] else 0)
    return found


cdef inline void transpose(
    const number* data, intp row_step, intp column_step, intp n_columns, const Block* block,
    double* out,
) noexcept nogil:
    cdef const number* rows[4]
    cdef intp i, c, r, stride = block.stride
    for i in range(0, block.padded, 4):
        for r in range(4):
            rows[r] = data + block.rows[i + r] * row_step
        for c in range(n_columns):
            for r in range(4):
                out[c * stride + i + r] = rows[r][c * column_step]


cdef class DenseColumns(Columns):
    """A 2-D array with one of `DTYPES`."""

    def __cinit__(self, array):
        require(array.ndim == 2 and array.shape[1] > 0 and array.flags.aligned, "array layout")
        self.kind = DTYPES[array.dtype]
        PyObject_GetBuffer(array, &self.view, PyBUF_STRIDES)
        self.n_rows, self.n_columns = self.view.shape[0], self.view.shape[1]

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef bint load(self, const Block* block, double* out) noexcept nogil:
        cdef intp down = self.view.strides[0] // self.view.itemsize
        cdef intp across = self.view.strides[1] // self.view.itemsize
        if self.kind == F64:
            transpose(<const double*> self.view.buf, down, across, self.n_columns, block, out)
        elif self.kind == F32:
            transpose(<const float*> self.view.buf, down, across, self.n_columns, block, out)
        elif self.kind == I64:
            transpose(<const int64_t*> self.view.buf, down, across, self.n_columns, block, out)
        elif self.kind == I32:
            transpose(<const int32_t*> self.view.buf, down, across, self.n_columns, block, out)
        elif self.kind == I16:
            transpose(<const int16_t*> self.view.buf, down, across, self.n_columns, block, out)
        elif self.kind == I8:
            transpose(<const int8_t*> self.view.buf, down, across, self.n_columns, block, out)
        else:
            transpose(<const uint8_t*> self.view.buf, down, across, self.n_columns, block, out)
        return self.kind <= F32 and any_missing(out, self.n_columns, block)


cdef class SparseColumns(Columns):
    """The arrays of a CSR matrix."""

    def __cinit__(
        self, const double[::1] values, const int32_t[::1] columns, const int64_t[::1] offsets,
        intp n_columns,
    ):
        require(len(values) == len(columns) and len(offsets) > 0 and n_columns > 0, "CSR sizes")
        self.values, self.columns, self.offsets = values, columns, offsets
        self.n_rows, self.n_columns = len(offsets) - 1, n_columns
        cdef bint broken = offsets[0] != 0 or offsets[self.n_rows] > len(values)
        cdef uint32_t widest = 0
        cdef intp i
        with nogil:
            for i in range(self.n_rows):
                broken |= offsets[i] > offsets[i + 1]
            for i in range(columns.shape[0]):
                widest = max(widest, <uint32_t> columns[i])
        if broken or widest >= n_columns:
            raise ValueError("X is a broken sparse matrix: its indices are out of range.")

    cdef bint load(self, const Block* block, double* out) noexcept nogil:
        cdef intp i, entry
        fill(out, self.n_columns * block.stride, 0)
        for i in range(block.padded):
            for entry in range(self.offsets[block.rows[i]], self.offsets[block.rows[i] + 1]):
                out[self.columns[entry] * block.stride + i] += self.values[entry]
        return any_missing(out, self.n_columns, block)
