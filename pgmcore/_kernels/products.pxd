from pgmcore._kernels.common cimport intp

cdef double total(const double* values, intp n) noexcept nogil

cdef double dot(const double* a, const double* b, intp n) noexcept nogil

cdef double mixed_dot(const double* a, const float* b, intp n) noexcept nogil

cdef void multiply(
    const double* a, intp row_step, intp column_step, intp rows, intp depth,
    const double* b, intp b_stride, intp n, double* out, intp out_stride, bint adding,
) noexcept nogil

cdef void add_products(
    const double* a, intp a_rows, const double* b, intp b_rows, intp n, intp stride,
    double* out, intp out_stride, bint lower,
) noexcept nogil

cdef void add_moments(
    const double* x, intp D, bint holes, const double* weights, intp count, intp n, intp stride,
    const double* centres, double* sums,
) noexcept nogil

cdef void weigh_deviations(
    const double* x, intp columns, const double* roots, intp n, intp stride, const double* centre,
    double* out, double* first,
) noexcept nogil
