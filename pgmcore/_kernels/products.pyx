"""Sums and matrix products on arrays that are already in cache.

Each works on a tile that stays in registers. At these sizes that matches BLAS, needs no
packing, and leaves the process's BLAS threads alone. A tile that overhangs the edge repeats the
last row, and drops the repeats when it stores.

This is the one module whose sums the compiler may reorder.
"""

from pgmcore._kernels.common cimport LANES


cdef double total(const double* values, intp n) noexcept nogil:
    cdef double result = 0
    cdef intp i
    for i in range(n):
        result += values[i]
    return result


cdef double dot(const double* a, const double* b, intp n) noexcept nogil:
    cdef double result = 0
    cdef intp i
    for i in range(n):
        result += a[i] * b[i]
    return result


cdef inline void store(double* out, const double* tile, bint adding) noexcept nogil:
    cdef intp lane
    if adding:
        for lane in range(LANES):
            out[lane] += tile[lane]
    else:
        for lane in range(LANES):
            out[lane] = tile[lane]


cdef inline void multiply_tile(
    intp height, const double* a, intp row_step, intp column_step, intp depth,
    const double* b, intp b_stride, double* out, intp out_stride, bint adding,
) noexcept nogil:
    cdef double tile[4][LANES]
    cdef intp r, j, lane
    for r in range(height):
        for lane in range(LANES):
            tile[r][lane] = 0
    for j in range(depth):
        for r in range(height):
            for lane in range(LANES):
                tile[r][lane] += a[r * row_step + j * column_step] * b[j * b_stride + lane]
    for r in range(height):
        store(out + r * out_stride, tile[r], adding)


cdef void multiply(
    const double* a, intp row_step, intp column_step, intp rows, intp depth,
    const double* b, intp b_stride, intp n, double* out, intp out_stride, bint adding,
) noexcept nogil:
    # out[r, :n] (+)= sum over j of a[r * row_step + j * column_step] * b[j, :n]; n is whole lanes.
    cdef intp r, i = 0
    while i < n:
        r = 0
        while r + 4 <= rows:
            multiply_tile(4, a + r * row_step, row_step, column_step, depth, b + i, b_stride,
                          out + r * out_stride + i, out_stride, adding)
            r += 4
        if r + 2 <= rows:
            multiply_tile(2, a + r * row_step, row_step, column_step, depth, b + i, b_stride,
                          out + r * out_stride + i, out_stride, adding)
            r += 2
        if r < rows:
            multiply_tile(1, a + r * row_step, row_step, column_step, depth, b + i, b_stride,
                          out + r * out_stride + i, out_stride, adding)
        i += LANES


cdef inline void products_tile(
    intp height, intp width, bint lower, const double* a, intp a_rows, const double* b,
    intp b_rows, intp n, intp stride, double* out, intp out_stride,
) noexcept nogil:
    cdef double tile[4][4]
    cdef const double* left[4]
    cdef const double* right[4]
    cdef intp r, c, i
    for r in range(4):
        left[r] = a + min(r, a_rows - 1) * stride
        right[r] = b + min(r, b_rows - 1) * stride
        for c in range(4):
            tile[r][c] = 0
    for i in range(n):
        for r in range(height):
            for c in range(width):
                if c <= r or not lower:
                    tile[r][c] += left[r][i] * right[c][i]
    for r in range(height):
        for c in range(width):
            if r < a_rows and c < b_rows and (c <= r or not lower):
                out[r * out_stride + c] += tile[r][c]


cdef void add_products(
    const double* a, intp a_rows, const double* b, intp b_rows, intp n, intp stride,
    double* out, intp out_stride, bint lower,
) noexcept nogil:
    # out[r, c] += dot(a[r, :n], b[c, :n]); with `lower`, only where c <= r.
    cdef intp r, c, height, width
    cdef const double* left
    cdef const double* right
    cdef double* corner
    for r in range(0, a_rows, 4):
        for c in range(0, r + 1 if lower else b_rows, 4):
            left, right, corner = a + r * stride, b + c * stride, out + r * out_stride + c
            height, width = a_rows - r, b_rows - c
            if height <= 2 and width <= 2 and not lower:
                products_tile(2, 2, False, left, height, right, width, n, stride, corner, out_stride)
            elif height <= 2 and lower and c == r:
                products_tile(2, 2, True, left, height, right, width, n, stride, corner, out_stride)
            elif lower and c == r:
                products_tile(4, 4, True, left, height, right, width, n, stride, corner, out_stride)
            elif height <= 2:
                products_tile(2, 4, False, left, height, right, width, n, stride, corner, out_stride)
            else:
                products_tile(4, 4, False, left, height, right, width, n, stride, corner, out_stride)


cdef inline void moments_tile(
    intp width, bint holes, const double* x, const double* weights, intp n, intp stride,
    const double* centre, double* first, double* second,
) noexcept nogil:
    cdef double sums[4]
    cdef double squares[4]
    cdef double deviation
    cdef intp c, i
    for c in range(width):
        sums[c] = squares[c] = 0
    for i in range(n):
        for c in range(width):
            deviation = x[c * stride + i] - centre[c]
            if holes:
                deviation = deviation if deviation == deviation else 0.0
            sums[c] += weights[i] * deviation
            squares[c] += weights[i] * deviation * deviation
    for c in range(width):
        first[c] += sums[c]
        second[c] += squares[c]


cdef void add_moments(
    const double* x, intp width, bint holes, const double* weights, intp n, intp stride,
    const double* centre, double* first, double* second,
) noexcept nogil:
    # For up to four columns, add the weighted sums of x - centre and of its square.
    cdef intp c
    if width == 4 and holes:
        moments_tile(4, True, x, weights, n, stride, centre, first, second)
    elif holes:
        for c in range(width):
            moments_tile(1, True, x + c * stride, weights, n, stride, centre + c, first + c,
                         second + c)
    elif width == 4:
        moments_tile(4, False, x, weights, n, stride, centre, first, second)
    elif width == 3:
        moments_tile(3, False, x, weights, n, stride, centre, first, second)
    elif width == 2:
        moments_tile(2, False, x, weights, n, stride, centre, first, second)
    else:
        moments_tile(1, False, x, weights, n, stride, centre, first, second)


cdef inline void vector_tile(
    intp groups, const double* vector, intp depth, const double* matrix, intp width, double* out
) noexcept nogil:
    cdef double tile[4][LANES]
    cdef intp g, j, lane
    for g in range(groups):
        for lane in range(LANES):
            tile[g][lane] = 0
    for j in range(depth):
        for g in range(groups):
            for lane in range(LANES):
                tile[g][lane] += vector[j] * matrix[j * width + g * LANES + lane]
    for g in range(groups):
        store(out + g * LANES, tile[g], False)


cdef void vector_times_matrix(
    const double* vector, intp depth, const double* matrix, intp width, double* out
) noexcept nogil:
    # `width` is whole lanes.
    cdef intp i = 0
    while i + 4 * LANES <= width:
        vector_tile(4, vector, depth, matrix + i, width, out + i)
        i += 4 * LANES
    if i + 3 * LANES == width:
        vector_tile(3, vector, depth, matrix + i, width, out + i)
    elif i + 2 * LANES == width:
        vector_tile(2, vector, depth, matrix + i, width, out + i)
    elif i < width:
        vector_tile(1, vector, depth, matrix + i, width, out + i)
