"""Find an assignment of positive probability: backtracking that keeps every factor's zeros
arc-consistent (Sabin and Freuder, 1994).
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport intp, require
from pgmcore._kernels.graph cimport Graph

import numpy as np

FOUND, IMPOSSIBLE, UNFINISHED = range(3)


cdef class Search:
    """`blame` counts the dead ends that each variable has been part of."""

    cdef Graph graph
    cdef Arena arena
    cdef const double[::1] tables
    cdef uint8_t[::1] allowed
    cdef uint8_t[::1] supported
    cdef uint8_t[::1] idle      # a factor with zeros that is not waiting
    cdef intp* waiting
    cdef intp* trail            # the states ruled out, in order
    cdef intp n_waiting, n_trail
    cdef double work
    cdef readonly double[::1] blame

    def __cinit__(self, Graph graph not None, unary, const double[::1] tables):
        graph.check(unary, tables)
        self.graph, self.tables, self.arena = graph, tables, Arena()
        self.allowed = (unary > -INFINITY).view(np.uint8)
        self.supported = np.zeros(graph.n_states, dtype=np.uint8)
        self.idle, self.blame = np.zeros(graph.n_factors,
                                         dtype=np.uint8), np.zeros(graph.n_variables)
        self.waiting = self.arena.indices(graph.n_factors)
        self.trail = self.arena.indices(graph.n_states)
        cdef intp f, cell
        cdef bint zeros = False
        for f in range(graph.n_factors):
            if f == 0 or graph.table_starts[f] != graph.table_starts[f - 1]:
                zeros = False
                for cell in range(graph.table_starts[f],
                                  graph.table_starts[f] + graph.table_size(f)):
                    zeros |= tables[cell] == -INFINITY
            if zeros:
                self.waiting[self.n_waiting] = f
                self.n_waiting += 1

    cdef void rule_out(self, intp v, intp place) noexcept nogil:
        cdef intp link, f
        self.allowed[place], self.trail[self.n_trail] = False, place
        self.n_trail += 1
        for link in range(self.graph.link_offsets[v], self.graph.link_offsets[v + 1]):
            f = self.graph.links[link]
            if self.idle[f]:
                self.idle[f], self.waiting[self.n_waiting] = False, f
                self.n_waiting += 1

    cdef bint revise(self, intp f) noexcept nogil:
        # Rule out the states that no positive cell of this factor supports. False if it has none.
        cdef intp cell, at, v, place, rest, size = self.graph.table_size(f)
        cdef intp first = self.graph.scope_offsets[f], last = self.graph.scope_offsets[f + 1]
        cdef bint live, found = False
        cdef int marking
        self.work += size
        for cell in range(size):
            live = self.tables[self.graph.table_starts[f] + cell] > -INFINITY
            for marking in range(2):
                rest, at = cell, last
                while live and at > first:
                    at -= 1
                    v = self.graph.scopes[at]
                    place = self.graph.offsets[v] + rest % self.graph.sizes[v]
                    rest //= self.graph.sizes[v]
                    live = self.allowed[place]
                    self.supported[place] |= marking
            found |= live
        for at in range(first, last):
            v = self.graph.scopes[at]
            self.blame[v] += not found
            for place in range(self.graph.offsets[v], self.graph.offsets[v + 1]):
                if found and self.allowed[place] and not self.supported[place]:
                    self.rule_out(v, place)
                self.supported[place] = False
        return found

    cdef bint propagate(self) noexcept nogil:
        cdef bint consistent = True
        cdef intp f
        while self.n_waiting:
            self.n_waiting -= 1
            f = self.waiting[self.n_waiting]
            consistent = consistent and self.revise(f)
            self.idle[f] = True
        return consistent

    cdef void undo(self, intp mark) noexcept nogil:
        while self.n_trail > mark:
            self.n_trail -= 1
            self.allowed[self.trail[self.n_trail]] = True

    def run(self, const intp[::1] order, const double[::1] preferences, double budget):
        """Choose variables in `order`, states by preference. Returns a status and the states."""
        cdef Graph graph = self.graph
        require(len(preferences) == graph.n_states, "preferences")
        require(np.array_equal(np.bincount(order), np.ones(graph.n_variables)), "order")
        cdef int32_t[::1] states = np.zeros(graph.n_variables, dtype=np.int32)
        cdef intp[::1] marks = np.empty(graph.n_variables, dtype=np.intp)
        cdef intp v, place, best, depth = 0
        if not self.propagate():
            return IMPOSSIBLE, states.base
        cdef intp root = self.n_trail
        self.work = 0
        with nogil:
            while 0 <= depth < order.shape[0] and self.work < budget:
                v, best = order[depth], -1
                for place in range(graph.offsets[v], graph.offsets[v + 1]):
                    if self.allowed[place] and (best < 0 or preferences[place] > preferences[best]):
                        best = place
                if best >= 0 and self.propagate():
                    if not self.allowed[best]:
                        continue
                    marks[depth], states[v] = self.n_trail, best - graph.offsets[v]
                    for place in range(graph.offsets[v], graph.offsets[v + 1]):
                        if self.allowed[place] and place != best:
                            self.rule_out(v, place)
                    if self.propagate():
                        depth += 1
                        continue
                else:
                    self.propagate()
                    depth -= 1
                if depth >= 0:  # the choice at this depth has failed
                    self.undo(marks[depth])
                    self.rule_out(order[depth], graph.offsets[order[depth]] + states[order[depth]])
            self.propagate()
            self.undo(root)
        status = IMPOSSIBLE if depth < 0 else FOUND if depth == len(order) else UNFINISHED
        return status, states.base
