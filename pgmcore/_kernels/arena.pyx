"""Scratch memory, aligned to cache lines and freed with its owner."""

cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.string cimport memset


@cython.final
cdef class Arena:
    """A linked list of allocations: each begins with the address of the one before."""

    def __dealloc__(self):
        cdef void* allocation
        while self.newest:
            allocation = self.newest
            self.newest = (<void**> allocation)[0]
            PyMem_RawFree(allocation)

    cdef void* take(self, intp count, intp size) except NULL nogil:
        cdef void* allocation = NULL
        if 0 <= count < PY_SSIZE_T_MAX // (2 * size):
            allocation = PyMem_RawMalloc(count * size + 64)
        if not allocation:
            with gil:
                raise MemoryError(f"Could not allocate {count:,} items of {size} bytes.")
        (<void**> allocation)[0] = self.newest
        self.newest = allocation
        return <void*> ((<size_t> allocation + 64) & ~<size_t> 63)

    cdef double* doubles(self, intp count) except NULL nogil:
        return <double*> self.take(count, sizeof(double))

    cdef double* zeros(self, intp count) except NULL nogil:
        return <double*> memset(self.doubles(count), 0, count * sizeof(double))

    cdef intp* indices(self, intp count) except NULL nogil:
        return <intp*> self.take(count, sizeof(intp))
