from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport Block, intp
from pgmcore._kernels.emission cimport Emission
from pgmcore._kernels.pieces cimport Piece, Plan


# A K by K matrix, each row padded to `Sweep.width`.
cdef struct Transitions:
    double* forward   # [from, to]
    double* backward  # [to, from]
    double* logs      # [from, to]


cdef class Chain:
    cdef Emission emission
    cdef Arena arena
    cdef intp K, width
    cdef double* start
    cdef double* uniform
    cdef Transitions shared
    cdef const double[:, :, ::1] per_step

    cdef int allocate(self, Transitions* transitions, Arena arena) except -1 nogil
    cdef void load(self, intp index, Transitions* out) noexcept nogil


cdef class Sweep:
    cdef Chain chain
    cdef Emission emission
    cdef Plan plan
    cdef Arena arena
    cdef Block block
    cdef intp K, width, size
    cdef Transitions own
    cdef object poll
    cdef double work
    cdef Arena store
    cdef intp capacity
    cdef void* memory
    cdef readonly intp impossible

    cdef void* reserve(self, intp count, intp size) except NULL nogil
    cdef int tick(self, intp rows) except -1 nogil
    cdef int find_log_densities(self, bint relative, double* out) except -1 nogil
    cdef void set_lanes(self, const Piece* pieces, intp count, intp first, intp last) noexcept nogil
    cdef const Transitions* transitions_into(self, const Piece* piece, intp row) noexcept nogil
    cdef void fail_at(self, intp row) noexcept nogil
    cdef int run_alone(self, const Piece* piece) except -1 nogil
    cdef int run_in_lanes(self, const Piece* pieces, intp count) except -1 nogil


cdef inline double* seam_at(const Piece* piece, intp row) noexcept nogil:
    # Where the piece must record this row, if anywhere.
    return piece.left if row == piece.start - 1 else piece.right if row == piece.stop - 1 else NULL
