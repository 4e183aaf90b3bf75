cdef double log_factorial(double x) noexcept nogil
