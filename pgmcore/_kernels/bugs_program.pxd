from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.bugs_arrays cimport Call
from pgmcore._kernels.bugs_instruction cimport Instruction, Mode, Operand
from pgmcore._kernels.common cimport intp
from pgmcore._kernels.rng cimport Bits


cdef struct Step:
    Instruction* instruction
    intp start, stop


cdef class Frame:
    cdef readonly object values
    cdef object generator
    cdef Arena arena
    cdef intp size
    cdef double* v
    cdef double* adjoints
    cdef double* buffers
    cdef Bits* bits

    cdef Operand operand(self, object slots, intp n, intp width) except *


cdef class Program:
    cdef Frame frame
    cdef Step* steps
    cdef intp n_steps
    cdef Call call

    # The log-density, which is finite or -inf.
    cdef double run(self, Mode mode) noexcept nogil
