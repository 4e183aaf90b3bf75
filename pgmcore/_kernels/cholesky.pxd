# Cholesky factors of row-major matrices. The usual one here is a few rows wide, where a call
# to LAPACK would cost more than the arithmetic.

from libc.math cimport sqrt

from pgmcore._kernels.common cimport intp


cdef inline bint factorize(double* a, intp n) noexcept nogil:
    # Overwrite the upper triangle with U, where U'U = a. False unless a is positive definite.
    cdef intp i, j, c
    cdef double factor
    for i in range(n):
        for j in range(i):
            factor = a[j * n + i]
            for c in range(i, n):
                a[i * n + c] -= factor * a[j * n + c]
        if not a[i * n + i] > 0:
            return False
        factor = 1 / sqrt(a[i * n + i])
        for c in range(i, n):
            a[i * n + c] *= factor
    return True


cdef inline void invert_factor(const double* u, intp n, double* w) noexcept nogil:
    # The lower triangle W = inverse(U'), for which W a W' = I and W'W = inverse(a).
    cdef intp i, j, c
    cdef double factor
    for i in range(n):
        for c in range(n):
            w[i * n + c] = c == i
        for j in range(i):
            factor = u[j * n + i]
            for c in range(j + 1):
                w[i * n + c] -= factor * w[j * n + c]
        factor = 1 / u[i * n + i]
        for c in range(i + 1):
            w[i * n + c] *= factor


cdef inline void gram(const double* w, intp n, double* out) noexcept nogil:
    # W'W for a lower triangle W.
    cdef intp i, j, c
    for j in range(n):
        for c in range(n):
            out[j * n + c] = 0
        for i in range(j, n):
            for c in range(i + 1):
                out[j * n + c] += w[i * n + j] * w[i * n + c]
