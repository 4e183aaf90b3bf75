from pgmcore._kernels.chain cimport Sweep, Transitions
from pgmcore._kernels.common cimport intp
from pgmcore._kernels.pieces cimport Piece

cdef double TINY, NEGLIGIBLE


cdef class ForwardBackward(Sweep):
    cdef readonly object sums
    cdef object outputs
    cdef const double[::1] weights
    cdef double* log_likelihoods
    cdef double* filtered
    cdef double* smoothed
    cdef bint smoothing, counting, relative
    cdef double* log_likelihood
    cdef double* start_counts
    cdef double* transition_counts
    cdef double* statistics
    cdef double* pairs
    cdef double* logs
    cdef double* values
    cdef double* shifts
    cdef double* totals
    cdef double* vectors

    cdef double weight_of(self, const Piece* piece) noexcept nogil
    cdef int forward(self, const Piece* piece, double* filtered, double* predicted) except -1 nogil
    cdef bint scaled_step(
        self, intp i, const Transitions* ahead, double* belief, double* filtered
    ) noexcept nogil
    cdef bint log_step(
        self, intp i, const Transitions* ahead, double* belief, double* filtered
    ) noexcept nogil
    cdef void give_up(self, const Piece* piece, intp row) noexcept nogil
    cdef int backward(self, const Piece* piece, double* filtered, double* predicted) except -1 nogil
    cdef void step_back(
        self, const Transitions* into, double* filtered, double* predicted, double weight,
        double* smoothed,
    ) noexcept nogil
    cdef void count_pairs(self, const Transitions* transitions) noexcept nogil
