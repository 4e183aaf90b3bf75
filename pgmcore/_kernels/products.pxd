from pgmcore._kernels.common cimport intp

cdef double total(const double* values, intp n) noexcept nogil

cdef double dot(const double* a, const double* b, intp n) noexcept nogil

cdef void multiply(
    const double* a, intp row_step, intp column_step, intp rows, intp depth,
    const double* b, intp b_stride, intp n, double* out, intp out_stride, bint adding,
) noexcept nogil

cdef void add_products(
    const double* a, intp a_rows, const double* b, intp b_rows, intp n, intp stride,
    double* out, intp out_stride, bint lower,
) noexcept nogil

cdef void add_moments(
    const double* x, intp width, bint holes, const double* weights, intp n, intp stride,
    const double* centre, double* first, double* second,
) noexcept nogil

cdef void vector_times_matrix(
    const double* vector, intp depth, const double* matrix, intp width, double* out
) noexcept nogil
