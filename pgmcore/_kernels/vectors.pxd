# Operations on one vector over the states, padded to `groups` groups of `lanes` entries.
#
# `lanes` is a constant where these are inlined. Vectors are always stored whole, because a
# vector load stalls on what was stored in pieces.

from pgmcore._kernels.common cimport LANES, copy, intp


cdef inline bint any_below(const double* values, intp n, double limit) noexcept nogil:
    cdef intp k, found = 0
    for k in range(n):
        found |= <intp> (1 if values[k] < limit else 0)
    return found


cdef inline void multiply_whole(
    intp lanes, intp groups, const double* a, const double* b, double* out
) noexcept nogil:
    cdef double products[LANES]
    cdef intp group, lane
    for group in range(groups):
        for lane in range(lanes):
            products[lane] = a[group * lanes + lane] * b[group * lanes + lane]
        copy(out + group * lanes, products, lanes)


cdef inline void scale_whole(
    intp lanes, intp groups, const double* a, double factor, double* out
) noexcept nogil:
    cdef double products[LANES]
    cdef intp group, lane
    for group in range(groups):
        for lane in range(lanes):
            products[lane] = a[group * lanes + lane] * factor
        copy(out + group * lanes, products, lanes)


cdef inline void transform_tile(
    intp lanes, intp groups, const double* vector, intp depth, const double* matrix, intp pitch,
    double* out,
) noexcept nogil:
    cdef double tile[4][LANES]
    cdef intp g, j, lane
    for g in range(groups):
        for lane in range(lanes):
            tile[g][lane] = vector[0] * matrix[g * lanes + lane]
    for j in range(1, depth):
        for g in range(groups):
            for lane in range(lanes):
                tile[g][lane] += vector[j] * matrix[j * pitch + g * lanes + lane]
    for g in range(groups):
        copy(out + g * lanes, tile[g], lanes)


cdef inline void transform(
    intp lanes, intp groups, const double* vector, intp depth, const double* matrix, intp pitch,
    double* out,
) noexcept nogil:
    # out = vector @ matrix
    while groups >= 4:
        transform_tile(lanes, 4, vector, depth, matrix, pitch, out)
        groups, matrix, out = groups - 4, matrix + 4 * lanes, out + 4 * lanes
    if groups == 3:
        transform_tile(lanes, 3, vector, depth, matrix, pitch, out)
    elif groups == 2:
        transform_tile(lanes, 2, vector, depth, matrix, pitch, out)
    elif groups == 1:
        transform_tile(lanes, 1, vector, depth, matrix, pitch, out)
