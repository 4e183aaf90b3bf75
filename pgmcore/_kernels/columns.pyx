"""Read blocks of rows from the caller's own array, whatever its type and order."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY, fabs
from libc.stdlib cimport llabs as abs
from libc.stdint cimport int8_t, int16_t, uint8_t, uint32_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport LANES, fill, larger, prefetch, require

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

cdef enum:
    LINE = 256  # values scanned at a time
    AHEAD = 16  # rows between a prefetch and its use
    LONG_ROW = 512  # columns

DTYPES = {np.dtype(code): kind for kind, code in enumerate("f8 f4 i8 i4 i2 i1 u1".split())}
MISSING, HUGE, NEGATIVE, FRACTIONAL = 1, 2, 4, 8
# Squares of larger values would overflow.
cdef double largest = 1e150
LARGEST = largest


cdef class Columns:
    @property
    def has_long_rows(self):
        """Whether a kernel does better to `read` stretches of single rows than whole blocks."""
        return False

    cdef bint load(self, Block* block) noexcept nogil:
        # Make the scratch begin with these rows, as [column, row]. True if any value is missing.
        if block.holder != <void*> self:
            block.holder, block.holes = <void*> self, self.read(block, block.scratch)
        return block.holes

    cdef bint read(self, Block* block, double* out) noexcept nogil:
        return False

    cdef void fetch_ahead(self, Block* block, intp i) noexcept nogil:
        # If the next block is likely to follow this one, prefetch the lanes of it that match i.
        pass


cdef inline int scan_steps(const number* values, intp n, intp step, number* tops) noexcept nogil:
    cdef int64_t flags = 0
    cdef number value, least = 0
    cdef double size, whole
    cdef intp i
    for i in range(n):
        value = values[i * step]
        tops[i] = value if value > tops[i] else tops[i]
        if number is double or number is float:
            size = fabs(value)
            whole = (size + 4503599627370496.0) - 4503599627370496.0
            flags |= <int64_t> (1 if value != value else 0) | <int64_t> (2 if size > largest else 0)
            flags |= <int64_t> (4 if value < 0 else 0)
            flags |= <int64_t> (8 if (whole != size) & (size < 4503599627370496.0) else 0)
        else:
            least = value if value < least else least
    return flags | (4 if least < 0 else 0)


cdef int scan_line(const number* values, intp n, intp step, number* tops) noexcept nogil:
    return scan_steps(values, n, 1, tops) if step == 1 else scan_steps(values, n, step, tops)


cdef void start_tops(const number* values, intp n, intp step, number* tops) noexcept nogil:
    cdef intp i
    for i in range(n):
        if number is double or number is float:
            tops[i] = -INFINITY
        else:
            tops[i] = values[i * step]


cdef double fold(const number* tops, intp n) noexcept nogil:
    # The highest, by four chains that hide each other's latency.
    cdef double highest[4]
    cdef intp i, r
    fill(highest, 4, tops[0])
    for i in range(0, n, 4):
        for r in range(4):
            highest[r] = larger(tops[min(i + r, n - 1)], highest[r])
    return larger(larger(highest[0], highest[1]), larger(highest[2], highest[3]))


cdef inline int scan_rows(
    const number* data, intp down, intp across, intp n, intp D, number* tops, double* highest
) noexcept nogil:
    # Reads in the order of memory, in lines long enough to vectorise. `tops` has D + LINE places.
    cdef intp c, i, rows = min(n, LINE // D + 1) if down == D * across else 1
    cdef int flags = 0
    fill(highest, D, -INFINITY)
    if rows * D >= 8 and abs(across) <= abs(down):
        start_tops(data, rows * D, across, tops)
        for i in range((n + rows - 1) // rows):
            flags |= scan_line(data + i * rows * down, min(rows, n - i * rows) * D, across, tops)
        for i in range(rows):
            for c in range(D):
                highest[c] = larger(tops[i * D + c], highest[c])
        return flags
    for c in range(D):
        start_tops(data + c * across, min(n, LINE), down, tops)
        for i in range((n + LINE - 1) // LINE):
            flags |= scan_line(data + c * across + i * LINE * down, min(LINE, n - i * LINE), down,
                               tops)
        highest[c] = fold(tops, min(n, LINE))
    return flags


cdef inline bint any_missing(const double* values, intp count, Block* block) noexcept nogil:
    cdef int64_t found = 0
    cdef intp c, i
    for c in range(count):
        for i in range(c * block.stride, c * block.stride + block.padded):
            found |= <int64_t> (1 if values[i] != values[i] else 0)
    return found


cdef inline void transpose(
    const number* data, intp down, intp across, intp D, Block* block, double* out
) noexcept nogil:
    cdef const number* rows[4]
    cdef const intp* numbers = block.rows
    cdef intp i, c, r, n = block.padded, stride = block.stride
    cdef intp lines = (D * abs(across) * sizeof(number) + 63) // 64
    if D < 8 or abs(down) < abs(across):
        for c in range(D):
            for i in range(0, n, 4):  # by fours, or the compiler emulates a slow vector gather
                for r in range(4):
                    out[c * stride + i + r] = data[numbers[i + r] * down + c * across]
        return
    for i in range(0, n, 4):
        for r in range(4):
            rows[r] = data + numbers[i + r] * down
            for c in range(min(lines, D) if i + AHEAD < n else 0):
                prefetch(<const char*> (data + numbers[i + r + AHEAD] * down) + 64 * c)
        for c in range(D):
            for r in range(4):
                out[c * stride + i + r] = rows[r][c * across]


cdef inline void convert(const number* values, intp n, intp step, double* out) noexcept nogil:
    cdef intp i
    for i in range(n):
        out[i] = values[i * step]


cdef inline int visit(
    const number* data, intp down, intp across, intp D, Block* block, double* out
) noexcept nogil:
    # Read the block's rows. If it has no row numbers, scan `n` rows from row `padded` instead. If
    # it has no stride, read a stretch of its first row: `n` values from column `padded`.
    cdef intp c
    if not block.rows:
        return scan_rows(data + block.padded * down, down, across, block.n, D,
                         <number*> block.scratch, out)
    if not block.stride:
        data += block.rows[0] * down + block.padded * across
        if across == 1:
            convert(data, block.n, 1, out)
            for c in range(0, min(block.n, D - block.padded - block.n) * <intp> sizeof(number), 64):
                prefetch(<const char*> (data + block.n) + c)
        else:
            convert(data, block.n, across, out)
        return False
    transpose(data, down, across, D, block, out)
    return (number is double or number is float) and any_missing(out, D, block)


cdef class DenseColumns(Columns):
    """A 2-D array with one of `DTYPES`."""

    def __cinit__(self, array):
        require(array.ndim == 2 and array.shape[1] > 0 and array.flags.aligned, "array layout")
        self.kind = DTYPES[array.dtype]
        PyObject_GetBuffer(array, &self.view, PyBUF_STRIDES)
        self.n_rows, self.n_columns = self.view.shape[0], self.view.shape[1]

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    @property
    def has_long_rows(self):
        return self.n_columns >= LONG_ROW and abs(self.view.strides[1]) <= 2048

    def scan(self, tuple rows):
        """Flags for the kinds of value in a range of rows, and each column's maximum."""
        cdef Block block
        cdef Arena arena = Arena()
        cdef double[::1] highest = np.empty(self.n_columns)
        block.rows, block.padded, block.n = NULL, rows[0], rows[1] - rows[0]
        block.scratch = arena.doubles(self.n_columns + LINE)
        require(0 <= rows[0] < rows[1] <= self.n_rows, "scan")
        with nogil:
            flags = self.dispatch(&block, &highest[0])
        return flags, highest.base

    cdef bint read(self, Block* block, double* out) noexcept nogil:
        return self.dispatch(block, out)

    cdef void fetch_ahead(self, Block* block, intp i) noexcept nogil:
        cdef intp offset, row = block.rows[i] + block.n, step = self.view.strides[0]
        if step == self.n_columns * self.view.itemsize and row + LANES <= self.n_rows:
            if block.rows[block.n - 1] - block.rows[0] == block.n - 1:
                for offset in range(row * step, (row + LANES) * step, 64):
                    prefetch(<const char*> self.view.buf + offset)

    cdef int dispatch(self, Block* block, double* out) noexcept nogil:
        cdef intp down = self.view.strides[0] // self.view.itemsize, D = self.n_columns
        cdef intp across = self.view.strides[1] // self.view.itemsize
        if self.kind == F64:
            return visit(<const double*> self.view.buf, down, across, D, block, out)
        if self.kind == F32:
            return visit(<const float*> self.view.buf, down, across, D, block, out)
        if self.kind == I64:
            return visit(<const int64_t*> self.view.buf, down, across, D, block, out)
        if self.kind == I32:
            return visit(<const int32_t*> self.view.buf, down, across, D, block, out)
        if self.kind == I16:
            return visit(<const int16_t*> self.view.buf, down, across, D, block, out)
        if self.kind == I8:
            return visit(<const int8_t*> self.view.buf, down, across, D, block, out)
        return visit(<const uint8_t*> self.view.buf, down, across, D, block, out)


cdef class CodedBytes(Columns):
    """A vector of bytes, each of which stands for one of 256 numbers."""

    cdef const uint8_t[:] values
    cdef const double[::1] codes

    def __cinit__(self, const uint8_t[:] values, const double[::1] codes):
        require(len(codes) == 256 and np.isfinite(codes).all(), "codes")
        self.values, self.codes, self.n_rows, self.n_columns = values, codes, len(values), 1

    cdef bint read(self, Block* block, double* out) noexcept nogil:
        cdef intp i, r
        for i in range(0, block.padded, 4):
            for r in range(4):
                out[i + r] = self.codes[self.values[block.rows[i + r]]]
        return False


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

    cdef bint read(self, Block* block, double* out) noexcept nogil:
        cdef intp i, entry
        fill(out, self.n_columns * block.stride, 0)
        for i in range(block.padded):
            for entry in range(self.offsets[block.rows[i]], self.offsets[block.rows[i] + 1]):
                out[self.columns[entry] * block.stride + i] += self.values[entry]
        return any_missing(out, self.n_columns, block)
