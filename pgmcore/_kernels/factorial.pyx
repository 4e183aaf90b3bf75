"""log(x!), from a table for the small whole numbers that most counts are."""

from libc.math cimport lgamma

cdef double[1024] table
cdef int whole
for whole in range(1024):
    table[whole] = lgamma(whole + 1.0)


cdef double log_factorial(double x) noexcept nogil:
    if 0 <= x < 1024 and x == <int> x:
        return table[<int> x]
    return lgamma(x + 1)
