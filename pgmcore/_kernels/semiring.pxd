# The three arithmetics of belief propagation. `domain` is a constant where these are inlined.

from libc.math cimport INFINITY

from pgmcore._kernels.common cimport larger, smaller
from pgmcore._kernels.vecmath cimport exp_bounded, log

cdef enum:
    RATIOS  # sums of products, of probabilities relative to a variable's first state
    LOGS    # the same in logarithms
    MAXIMA  # maxima of sums of logarithms


cdef inline double zero(int domain) noexcept nogil:
    return 0.0 if domain == RATIOS else -INFINITY


cdef inline double one(int domain) noexcept nogil:
    return 1.0 if domain == RATIOS else 0.0


cdef inline double times(int domain, double a, double b) noexcept nogil:
    return a * b if domain == RATIOS else a + b


cdef inline double over(int domain, double a, double b) noexcept nogil:
    # Zero over zero is zero: the state is already ruled out.
    return a / b if domain == RATIOS else a - larger(b, -1e300)


cdef inline double plus(int domain, double a, double b) noexcept nogil:
    if domain == RATIOS:
        return a + b
    if domain == MAXIMA:
        return larger(a, b)
    return larger(a, b) + log(1 + exp_bounded(over(LOGS, smaller(a, b), larger(a, b))))


cdef inline double logarithm(int domain, double a) noexcept nogil:
    return log(a) if domain == RATIOS else a
