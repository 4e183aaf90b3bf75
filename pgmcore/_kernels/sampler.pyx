"""What the Markov chains on a factor graph share. A subclass sets `graph` and `states`."""

from libc.string cimport memcpy

from pgmcore._kernels.common cimport require

import numpy as np


cdef class Sampler:
    def advance(self, intp n_sweeps, double coldness=1, double[::1] marginals=None):
        """Sweep with the potentials raised to `coldness`. Each sweep adds to `marginals`."""
        require(marginals is None or len(marginals) == self.graph.n_states, "marginals")
        cdef double* sums = NULL if marginals is None else &marginals[0]
        with nogil:
            self.sweep(n_sweeps, coldness, sums)

    def draw(self, int32_t[:, ::1] out, intp thin):
        """Fill each row with the states after `thin` more sweeps."""
        require(out.shape[1] == self.graph.n_variables, "draws")
        cdef intp row
        with nogil:
            for row in range(out.shape[0]):
                self.sweep(thin, 1, NULL)
                self.write(&out[row, 0])

    def current(self):
        cdef int32_t[::1] out = np.empty(self.graph.n_variables, dtype=np.int32)
        self.write(&out[0])
        return out.base

    cdef void sweep(self, intp n_sweeps, double coldness, double* sums) noexcept nogil:
        pass

    cdef void write(self, int32_t* out) noexcept nogil:
        memcpy(out, &self.states[0], self.graph.n_variables * sizeof(int32_t))
