"""Sums and matrix products on arrays that are already in cache.

Each works on a tile that stays in registers. At these sizes that matches BLAS, needs no
packing, and leaves the process's BLAS threads alone. A tile that overhangs the edge repeats the
last row, and drops the repeats when it stores.

This is the one module whose sums the compiler may reorder.
"""

from pgmcore._kernels.common cimport LANES


cdef double total(const double* values, intp n) noexcept nogil:
    cdef double result = 0, other = 0
    cdef intp i, half = n // 16 * 8  # two sums hide each other's latency
    for i in range(half):
        result += values[i]
        other += values[half + i]
    for i in range(2 * half, n):
        result += values[i]
    return result + other


cdef double dot(const double* a, const double* b, intp n) noexcept nogil:
    cdef double result = 0
    cdef intp i
    for i in range(n):
        result += a[i] * b[i]
    return result


cdef double mixed_dot(const double* a, const float* b, intp n) noexcept nogil:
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
    # out[r, c] += dot(a[r, :n], b[c, :n]); with `lower`, b is a, and only c <= r is done.
    cdef intp r, c, height, width
    cdef const double* left
    cdef const double* right
    cdef double* corner
    for r in range(0, a_rows, 4):
        for c in range(0, r + 1 if lower else b_rows, 4):
            left, right, corner = a + r * stride, b + c * stride, out + r * out_stride + c
            height, width = a_rows - r, b_rows - c
            if height <= 2 and width <= 2 and not lower:
                products_tile(2, 2, False, left, height, right, width, n, stride, corner,
                              out_stride)
            elif height <= 2 and lower and c == r:
                products_tile(2, 2, True, left, height, left, width, n, stride, corner, out_stride)
            elif lower and c == r:
                products_tile(4, 4, True, left, height, left, width, n, stride, corner, out_stride)
            elif height <= 2:
                products_tile(2, 4, False, left, height, right, width, n, stride, corner,
                              out_stride)
            else:
                products_tile(4, 4, False, left, height, right, width, n, stride, corner,
                              out_stride)


cdef inline void moments_tile(
    intp height, intp width, bint holes, const double* x, const double* weights, intp n,
    intp stride, const double* centres, intp D, double* sums,
) noexcept nogil:
    cdef double first[2][4]
    cdef double second[2][4]
    cdef double deviation
    cdef intp r, c, i
    for r in range(height):
        for c in range(width):
            first[r][c] = second[r][c] = 0
    for i in range(n):
        for r in range(height):
            for c in range(width):
                deviation = x[c * stride + i] - centres[r * D + c]
                if holes:
                    deviation = deviation if deviation == deviation else 0.0
                first[r][c] += weights[r * stride + i] * deviation
                second[r][c] += weights[r * stride + i] * deviation * deviation
    for r in range(height):
        for c in range(width):
            sums[3 * D * r + D + c] += first[r][c]
            sums[3 * D * r + 2 * D + c] += second[r][c]


cdef inline void moments_strip(
    intp width, bint holes, const double* x, const double* weights, intp count, intp n,
    intp stride, const double* centres, intp D, double* sums,
) noexcept nogil:
    # A few columns stay in the first-level cache while the weights stream past.
    cdef intp k, paired = count - count % 2 if width * 4 <= LANES else 0
    for k in range(0, paired, 2):
        moments_tile(2, width, holes, x, weights + k * stride, n, stride, centres + k * D, D,
                     sums + 3 * D * k)
    for k in range(paired, count):
        moments_tile(1, width, holes, x, weights + k * stride, n, stride, centres + k * D, D,
                     sums + 3 * D * k)


cdef void add_moments(
    const double* x, intp D, bint holes, const double* weights, intp count, intp n, intp stride,
    const double* centres, double* sums,
) noexcept nogil:
    # With d = x[c] - centres[k, c], add dot(weights[k], d) to sums[k, 1, c], and the same of
    # d * d to sums[k, 2, c]. A hole counts as d = 0.
    cdef intp c = 0
    cdef const double* column
    while c < D:
        column = x + c * stride
        if c + 3 <= D and holes:
            moments_strip(3, True, column, weights, count, n, stride, centres + c, D, sums + c)
        elif c + 3 <= D:
            moments_strip(3, False, column, weights, count, n, stride, centres + c, D, sums + c)
        else:
            moments_strip(1, True, column, weights, count, n, stride, centres + c, D, sums + c)
        c += 3 if c + 3 <= D else 1


cdef inline void weigh_tile(
    intp width, const double* x, const double* roots, intp n, intp stride, const double* centre,
    double* out, double* first,
) noexcept nogil:
    cdef double sums[4]
    cdef double centres[4]
    cdef double values[4]
    cdef double root
    cdef intp c, i
    for c in range(width):
        sums[c], centres[c] = 0, centre[c]
    for i in range(n):
        root = roots[i]
        for c in range(width):
            values[c] = root * (x[c * stride + i] - centres[c])
            sums[c] += root * values[c]
        for c in range(width):
            out[c * stride + i] = values[c]
    for c in range(width):
        first[c] += sums[c]


cdef void weigh_deviations(
    const double* x, intp columns, const double* roots, intp n, intp stride, const double* centre,
    double* out, double* first,
) noexcept nogil:
    # out = (x - centre) times the roots of the weights; add the weighted sums of x - centre.
    cdef intp c
    for c in range(0, columns - 1, 2):
        weigh_tile(2, x + c * stride, roots, n, stride, centre + c, out + c * stride, first + c)
    if columns % 2:
        c = columns - 1
        weigh_tile(1, x + c * stride, roots, n, stride, centre + c, out + c * stride, first + c)
