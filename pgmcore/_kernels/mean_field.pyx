"""Mean field: coordinate ascent on a product q of one distribution for each variable.

    log q_v(s) = unary_v(s) + sum over v's factors of E[log-potential | v = s] + a constant
    log Z >= E[the sum of all log-potentials] + the entropy of q

A cell counts if each of its states has any probability at all. So a q that avoids the tables' zeros
goes on avoiding them, however small the products become.
"""

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint8_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport copy, intp, larger, require
from pgmcore._kernels.graph cimport Graph
from pgmcore._kernels.strips cimport is_potts
from pgmcore._kernels.vecmath cimport exp_bounded, log

import numpy as np

cdef double MOST_POTTS = 1e3  # a stronger table would magnify the rounding in 1 - q


cdef inline double weigh(double probability, double value) noexcept nogil:
    return probability * value if probability > 0 else 0.0


cdef class Ascent:
    """Works on `q`, an array over all states, in place."""

    cdef Graph graph
    cdef const double[::1] unary
    cdef const double[::1] tables
    cdef double[::1] q
    cdef uint8_t[::1] potts
    cdef double[::1] moved  # each variable's changes since it last woke its neighbours
    cdef uint8_t[::1] awake
    cdef intp largest

    def __cinit__(self, Graph graph not None, unary, tables, q):
        cdef intp f, at, size
        cdef const double* table
        cdef const double* known = NULL
        graph.check(unary, tables)
        require(len(q) == graph.n_states, "q")
        self.graph, self.unary, self.tables, self.q = graph, unary, tables, q
        self.potts, self.largest = np.zeros(graph.n_factors, dtype=np.uint8), 1
        self.moved, self.awake = np.zeros(graph.n_variables), np.ones(graph.n_variables, np.uint8)
        for f in range(graph.n_factors):
            at, table = graph.scope_offsets[f], &self.tables[graph.table_starts[f]]
            size = graph.sizes[graph.scopes[at]]
            self.largest = max(self.largest, graph.table_size(f))
            if (
                graph.scope_offsets[f + 1] == at + 2
                and graph.sizes[graph.scopes[at + 1]] == size > 1
                and fabs(table[0]) + fabs(table[1]) < MOST_POTTS
                and (table == known or is_potts(table, size))
            ):
                self.potts[f], known = True, table

    cdef inline intp multiply(self, intp start, intp stop, double* out) noexcept nogil:
        # The joint distribution of the variables between two places in the scopes, and its size.
        cdef intp at, i, s, size, count = 1
        cdef const double* own
        out[0] = 1
        for at in range(start, stop):
            size = self.graph.sizes[self.graph.scopes[at]]
            own = &self.q[self.graph.offsets[self.graph.scopes[at]]]
            for i in range(count - 1, -1, -1):
                for s in range(size - 1, -1, -1):
                    out[i * size + s] = (
                        larger(out[i] * own[s], DBL_MIN) if out[i] > 0 and own[s] > 0 else 0.0
                    )
            count *= size
        return count

    cdef inline void add_factor(self, intp f, intp v, double* logs, double* spare) noexcept nogil:
        cdef intp first = self.graph.scope_offsets[f], at = first, size = self.graph.sizes[v]
        cdef intp i, j, s, n_before, n_after
        cdef const double* table = &self.tables[self.graph.table_starts[f]]
        cdef const double* other
        cdef double mean
        while self.graph.scopes[at] != v:
            at += 1
        if self.potts[f]:
            other = &self.q[self.graph.offsets[self.graph.scopes[2 * first + 1 - at]]]
            for s in range(size):
                logs[s] += (table[0] - table[1]) * other[s]
            return
        n_before = self.multiply(first, at, spare)
        n_after = self.multiply(at + 1, self.graph.scope_offsets[f + 1], spare + n_before)
        for i in range(n_before):
            for s in range(size if spare[i] > 0 else 0):
                mean = 0
                for j in range(n_after):
                    mean += weigh(spare[n_before + j], table[(i * size + s) * n_after + j])
                logs[s] += spare[i] * mean

    cdef inline void wake_neighbours(self, intp v) noexcept nogil:
        cdef intp link, f, at
        for link in range(self.graph.link_offsets[v], self.graph.link_offsets[v + 1]):
            f = self.graph.links[link]
            for at in range(self.graph.scope_offsets[f], self.graph.scope_offsets[f + 1]):
                self.awake[self.graph.scopes[at]] = True

    def update(self, const int32_t[::1] variables, double cutoff, double tol, bint skipping):
        """Give each in turn its best distribution. Returns the largest change.

        States with no more than `cutoff` times the best one's probability get none. With
        `skipping`, a variable is left alone until a neighbour has moved by `tol`.
        """
        cdef Graph graph = self.graph
        cdef Arena arena = Arena()
        cdef double* logs = arena.doubles(graph.widest)
        cdef double* spare = arena.doubles(self.largest + 1)
        cdef double* own
        cdef double top, mass, change, most = 0
        cdef intp i, v, s, link, size, best
        for i in range(variables.shape[0]):
            require(0 <= variables[i] < graph.n_variables, "variables")
        with nogil:
            for i in range(variables.shape[0]):
                v = variables[i]
                if skipping and not self.awake[v]:
                    continue
                size, own = graph.sizes[v], &self.q[graph.offsets[v]]
                best, mass, change = 0, 0, 0
                copy(logs, &self.unary[graph.offsets[v]], size)
                for link in range(graph.link_offsets[v], graph.link_offsets[v + 1]):
                    self.add_factor(graph.links[link], v, logs, spare)
                for s in range(size):
                    best = s if logs[s] > logs[best] else best
                top = logs[best]
                if top == -INFINITY:
                    continue
                for s in range(size):
                    logs[s] = exp_bounded(logs[s] - top)
                    logs[s] = logs[s] if logs[s] > cutoff or s == best else 0.0
                    mass += logs[s]
                for s in range(size):
                    change = larger(fabs(logs[s] / mass - own[s]), change)
                    own[s] = logs[s] / mass
                self.moved[v] += change
                if self.moved[v] >= tol:
                    self.wake_neighbours(v)
                    self.moved[v] = 0
                self.awake[v], most = False, larger(change, most)
        return most

    def bound(self, double[::1] counts=None):
        """The lower bound on log Z. It also adds the factors' marginals to any `counts`."""
        cdef Graph graph = self.graph
        cdef Arena arena = Arena()
        cdef double* joint = arena.doubles(self.largest)
        cdef double result = 0, mean
        cdef intp s, f, cell, size, start
        cdef bint counting = counts is not None
        require(not counting or len(counts) == graph.n_cells, "counts")
        with nogil:
            for s in range(graph.n_states):
                result += weigh(self.q[s], self.unary[s] - log(self.q[s]))
            for f in range(graph.n_factors):
                size = self.multiply(graph.scope_offsets[f], graph.scope_offsets[f + 1], joint)
                start, mean = graph.table_starts[f], 0
                for cell in range(size):
                    mean += weigh(joint[cell], self.tables[start + cell])
                for cell in range(size if counting else 0):
                    counts[start + cell] += joint[cell]
                result += mean
        return result
