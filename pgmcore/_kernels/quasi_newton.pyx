"""The long vectors of limited-memory BFGS, orthant-wise under an L1 penalty (Andrew and Gao, 2007).

The work is bound by memory. So past steps are kept in single precision, which only bends the
search direction a little, and an iteration reads them twice, in the order that they lie in. Each
function works on one `part` of the vectors' blocks, and returns sums that add up over parts.

`slope` is the steepest subgradient: the gradient itself, if `l1` is None. `history` is [block, row,
place], and its rows 2 i and 2 i + 1 are a step and the change of gradient over it.
"""

from libc.math cimport fabs

from pgmcore._kernels.common cimport LANES, fill, intp, larger, require, round_up, smaller
from pgmcore._kernels.products cimport dot, total
from pgmcore._kernels.vecmath cimport choose

import numpy as np

cdef enum:
    BLOCK = 512


def count_blocks(intp n):
    return round_up(n, BLOCK) // BLOCK


def new_history(intp n, intp n_pairs):
    return np.zeros((count_blocks(n), 2 * n_pairs, BLOCK), np.float32)


cdef (intp, intp) bounds(tuple part, intp n, tuple vectors) except *:
    cdef intp first = BLOCK * <intp> part[0], stop = min(n, BLOCK * <intp> part[1])
    cdef const double[::1] vector
    require(0 <= first < stop, "part")
    for vector in vectors:
        require(vector is None or len(vector) == n, "vectors")
    return first, stop


cdef int check_history(const float[:, :, ::1] history, intp n, intp n_rows) except -1:
    return require(history.shape[2] == BLOCK and n <= BLOCK * history.shape[0]
                   and n_rows % 2 == 0 and n_rows <= history.shape[1], "history")


def penalize(
    const double[::1] point not None, const double[::1] linear not None,
    const double[::1] l2 not None, const double[::1] l1, double[::1] gradient not None,
    double[::1] slope not None, tuple part,
):
    """Add the terms l2 x^2 / 2 + l1 |x| - linear x to the gradient, and fill in the slope.

    Returns the penalty, the linear term and the slope's squared length.
    """
    cdef intp i, n, first, stop
    first, stop = bounds(part, len(point), (linear, l2, l1, gradient, slope))
    cdef double terms[BLOCK]
    cdef double penalty = 0, gain = 0, square = 0, own, cut
    cdef const double* x
    cdef double* g
    with nogil:
        while first < stop:
            n, x, g = min(BLOCK, stop - first), &point[first], &gradient[first]
            for i in range(n):
                terms[i] = l2[first + i] * x[i]
                g[i] += terms[i] - linear[first + i]
            penalty += dot(terms, x, n) / 2
            gain += dot(&linear[first], x, n)
            if l1 is not None:
                for i in range(n):
                    own, cut, terms[i] = g[i], l1[first + i], fabs(x[i])
                    slope[first + i] = own + choose(
                        x[i] == 0, larger(-cut, smaller(cut, -own)), choose(x[i] > 0, cut, -cut)
                    )
                penalty += dot(terms, &l1[first], n)
            square += dot(&slope[first], &slope[first], n)
            first += n
    return np.array([penalty, gain, square])


cdef void add_four_products(
    const float* pair, const double* change, const double* slope, intp n, double* on_change,
    double* on_slope,
) noexcept nogil:
    # Of a pair's rows with two vectors, in one reading.
    cdef double tile[4][LANES]
    cdef intp row, lane, i = 0
    for row in range(4):
        fill(tile[row], LANES, 0)
    while i < n:
        for row in range(2):
            for lane in range(LANES):
                tile[row][lane] += pair[row * BLOCK + i + lane] * change[i + lane]
                tile[2 + row][lane] += pair[row * BLOCK + i + lane] * slope[i + lane]
        i += LANES
    for row in range(2):
        on_change[row] += total(tile[row], LANES)
        on_slope[row] += total(tile[2 + row], LANES)


def remember(
    float[:, :, ::1] history not None, intp n_rows, intp pair, const double[::1] point not None,
    const double[::1] old_point not None, const double[::1] gradient not None,
    const double[::1] old_gradient not None, const double[::1] slope not None, tuple part,
):
    """Store a pair. Returns the first rows' products with the new change, and with the slope."""
    cdef intp i, n, row, first, stop
    first, stop = bounds(part, len(point), (old_point, gradient, old_gradient, slope))
    check_history(history, len(point), n_rows)
    require(0 <= pair < n_rows // 2, "pair")
    cdef double[:, ::1] sums = np.zeros((2, n_rows))
    cdef double change[BLOCK]
    cdef double padded[BLOCK]
    cdef float* rows
    with nogil:
        while first < stop:
            n, rows = min(BLOCK, stop - first), &history[first // BLOCK, 0, 0]
            for i in range(n):
                rows[2 * pair * BLOCK + i] = <float> (point[first + i] - old_point[first + i])
                change[i] = gradient[first + i] - old_gradient[first + i]
                padded[i] = slope[first + i]
                rows[(2 * pair + 1) * BLOCK + i] = <float> change[i]
            for i in range(n, round_up(n, LANES)):
                change[i] = padded[i] = 0
            for row in range(0, n_rows, 2):
                add_four_products(rows + row * BLOCK, change, padded, n, &sums[0, row],
                                  &sums[1, row])
            first += n
    return sums.base


def advance(
    const float[:, :, ::1] history not None, const double[::1] amounts not None, double rate,
    const double[::1] point not None, const double[::1] slope not None, const double[::1] l1,
    double[::1] out not None, tuple part,
):
    """out = point + amounts @ history - rate * slope. Returns the step's product with the slope.

    A weight under an L1 penalty stops at zero, and leaves zero only downhill.
    """
    cdef intp i, n, row, first, stop
    first, stop = bounds(part, len(point), (slope, l1, out))
    check_history(history, len(point), len(amounts))
    cdef double step[BLOCK]
    cdef double descent = 0, a, b, side
    cdef const double* x
    cdef const float* rows
    with nogil:
        while first < stop:
            n, x, rows = min(BLOCK, stop - first), &point[first], &history[first // BLOCK, 0, 0]
            for i in range(n):
                step[i] = -rate * slope[first + i]
            for row in range(0, amounts.shape[0], 2):
                a, b = amounts[row], amounts[row + 1]
                for i in range(n):
                    step[i] += a * rows[row * BLOCK + i] + b * rows[(row + 1) * BLOCK + i]
            for i in range(n if l1 is not None else 0):
                side = choose(x[i] == 0, -slope[first + i], x[i])
                step[i] = choose(
                    (l1[first + i] > 0) & ((x[i] + step[i]) * side <= 0), -x[i], step[i]
                )
            for i in range(n):
                out[first + i] = x[i] + step[i]
            descent += dot(step, &slope[first], n)
            first += n
    return np.array([descent])
