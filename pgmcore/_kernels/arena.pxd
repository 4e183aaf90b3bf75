from pgmcore._kernels.common cimport intp


cdef class Arena:
    cdef void* newest

    cdef void* take(self, intp count, intp size) except NULL nogil
    cdef double* doubles(self, intp count) except NULL nogil
    cdef double* zeros(self, intp count) except NULL nogil
    cdef intp* indices(self, intp count) except NULL nogil
