# Column operations on small arrays whose columns are contiguous, and padded to whole `lanes`.
#
# `lanes` is at most TILE, and a constant where these are inlined.

from libc.math cimport copysign, fabs, sqrt

from pgmcore._kernels.common cimport LANES, copy, intp
from pgmcore._kernels.products cimport multiply


cdef enum:
    TILE = 16


cdef inline void combine(
    intp lanes, intp height, const double* weights, intp step, intp count, const double* columns,
    intp pitch, const double* base, double* out,
) noexcept nogil:
    # out = base + the sum over c of weights[c * step] * column c. A base of NULL is zero.
    cdef double tile[TILE]
    cdef intp group, c, lane
    for group in range(height // lanes):
        for lane in range(lanes):
            tile[lane] = 0
        if base != NULL:
            copy(tile, base + group * lanes, lanes)
        for c in range(count):
            for lane in range(lanes):
                tile[lane] += weights[c * step] * columns[c * pitch + group * lanes + lane]
        copy(out + group * lanes, tile, lanes)


cdef inline void combine_many(
    intp lanes, intp height, const double* weights, intp next_step, intp step, intp n, intp count,
    const double* columns, intp pitch, double* out, bint adding,
) noexcept nogil:
    # `combine` into n columns of `out`, whose weights are `next_step` apart.
    cdef intp i, bulk = height // LANES * LANES if n > 8 else 0
    cdef double* rest
    if bulk:
        multiply(weights, next_step, step, n, count, columns, pitch, bulk, out, height, adding)
    for i in range(n):
        rest = out + i * height + bulk
        combine(lanes, height - bulk, weights + i * next_step, step, count, columns + bulk, pitch,
                rest if adding else NULL, rest)


cdef inline double reflect(
    intp height, intp low, intp high, double* columns, intp count, intp row, double* scratch
) noexcept nogil:
    # Mix the columns orthogonally so that the first holds all of this row, and return its length.
    # The row's other entries are left as rounding noise. The pivot is the largest entry, which
    # keeps small columns accurate beside huge ones (Powell and Reid, 1969).
    # Only the tiles that have any of rows `low` to `high` are changed.
    cdef double products[TILE]
    cdef double direction[TILE]
    cdef double moved[TILE]
    cdef double largest = 0, square = 0, entry, length, sign, inverse, shrink
    cdef intp c, group, lane, pivot = 0
    cdef double* top
    for c in range(count):
        entry = scratch[c] = columns[c * height + row]
        square += entry * entry
        pivot = c if fabs(entry) > largest else pivot
        largest = fabs(entry) if fabs(entry) > largest else largest
    if square < 1e-305:
        return 0
    length, sign = sqrt(square), copysign(1, scratch[pivot])
    inverse, shrink = 1 / length, 1 / (length + largest)
    for group in range(low // TILE, (high + TILE - 1) // TILE):
        top = columns + group * TILE
        combine(TILE, TILE, scratch, 1, count, top, height, NULL, products)
        for lane in range(TILE):
            products[lane] *= inverse
            direction[lane] = (products[lane] + sign * top[pivot * height + lane]) * shrink
            moved[lane] = top[lane] - scratch[0] * direction[lane]
        for c in range(1, count):
            entry = scratch[c]
            for lane in range(TILE):
                top[c * height + lane] -= entry * direction[lane]
        copy(top + pivot * height, moved, TILE)
        copy(top, products, TILE)
    return length


cdef inline void eliminate(intp height, double* columns, intp count, intp row) noexcept nogil:
    # Clear this row of the columns with multiples of the one after them, which then goes first.
    cdef double* last = columns + count * height
    cdef double factor
    cdef intp c, i
    for c in range(count):
        factor = columns[c * height + row] / last[row]
        for i in range(height):
            columns[c * height + i] -= factor * last[i]
    for i in range(height):
        columns[i], last[i] = last[i], columns[i]
