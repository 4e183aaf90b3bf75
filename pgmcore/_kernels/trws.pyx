"""Sequential tree-reweighted max-product on a pairwise graph (Kolmogorov, 2006).

A pass takes the variables in order. With belief = unary + all messages in, each sends onward

    message[u -> v](b) = max over a of share * belief(a) - message[v -> u](a) + table(a, b)

where share = 1 / max(edges behind, edges ahead). The constants that normalise the messages, and
the part of each belief that is not shared out, add up to an upper bound on the best log-weight.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint8_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport add, copy, fill, intp, larger, require
from pgmcore._kernels.graph cimport Graph

import numpy as np


cdef inline double highest(const double* values, intp n) noexcept nogil:
    cdef double top = -INFINITY
    cdef intp s
    for s in range(n):
        top = larger(top, values[s])
    return top


cdef class Passes:
    """`potts` marks the factors whose table has one value on its diagonal and a lower one off.

    A pass takes the variables in the given `order`.
    """

    cdef Graph graph
    cdef Arena arena
    cdef const double[::1] unary, tables
    cdef const uint8_t[::1] potts
    cdef const int32_t[::1] order, ranks
    cdef int32_t[::1] states
    cdef intp* places  # of the message to the variable at each place in the scopes
    cdef double* messages
    cdef double* belief
    cdef double* cavity

    def __cinit__(
        self, Graph graph not None, const double[::1] unary, const double[::1] tables,
        const uint8_t[::1] potts, const int32_t[::1] order,
    ):
        cdef intp f, at, size = 0
        graph.check(unary, tables)
        require(len(potts) == graph.n_factors, "potts")
        require(np.array_equal(np.bincount(order), np.ones(graph.n_variables)), "order")
        self.order, self.ranks = order, np.argsort(order).astype(np.int32)
        self.graph, self.unary, self.tables, self.potts = graph, unary, tables, potts
        self.arena, self.states = Arena(), np.zeros(graph.n_variables, dtype=np.int32)
        self.places = self.arena.indices(2 * graph.n_factors)
        for f in range(graph.n_factors):
            require(graph.scope_offsets[f + 1] == 2 * f + 2, "pairs")
            require(not potts[f] or graph.sizes[graph.scopes[2 * f]]
                    == graph.sizes[graph.scopes[2 * f + 1]] > 1, "potts")
            for at in range(2 * f, 2 * f + 2):
                self.places[at], size = size, size + graph.sizes[graph.scopes[at]]
        self.messages = self.arena.zeros(size)
        self.belief, self.cavity = self.arena.zeros(graph.widest), self.arena.zeros(graph.widest)

    def run(self, intp start, intp stop, bint backward):
        """Pass over this part of the order, choosing states. Returns its part of the bound."""
        require(0 <= start <= stop <= self.graph.n_variables, "variables")
        cdef intp i, v
        cdef double bound = 0
        with nogil:
            for i in range(stop - start):
                v = self.order[stop - 1 - i if backward else start + i]
                self.decide(v, backward)
                bound += self.visit(v, backward)
        return bound

    def current(self):
        return np.array(self.states)

    cdef inline intp place_of(self, intp v, intp link) noexcept nogil:
        cdef intp f = self.graph.links[link]
        return 2 * f + (self.graph.scopes[2 * f] != v)

    cdef inline bint is_ahead(self, intp u, intp v, bint backward) noexcept nogil:
        return (self.ranks[u] < self.ranks[v]) == backward

    cdef void decide(self, intp v, bint backward) noexcept nogil:
        # The best state given the states behind and the messages from ahead.
        cdef intp link, at, u, s, best = 0, size = self.graph.sizes[v]
        cdef const double* table
        copy(self.belief, &self.unary[self.graph.offsets[v]], size)
        for link in range(self.graph.link_offsets[v], self.graph.link_offsets[v + 1]):
            at = self.place_of(v, link)
            u, table = self.graph.scopes[at ^ 1], &self.tables[self.graph.table_starts[at // 2]]
            if self.is_ahead(u, v, backward):
                add(self.belief, self.messages + self.places[at], size)
            elif at & 1:
                add(self.belief, table + self.states[u] * size, size)
            else:
                for s in range(size):
                    self.belief[s] += table[s * self.graph.sizes[u] + self.states[u]]
        for s in range(size):
            if self.belief[s] > self.belief[best]:
                best = s
        self.states[v] = best

    cdef double visit(self, intp v, bint backward) noexcept nogil:
        cdef intp first = self.graph.link_offsets[v], last = self.graph.link_offsets[v + 1]
        cdef intp link, at, s, ahead = 0, size = self.graph.sizes[v]
        cdef double* belief = self.belief
        cdef double* back
        copy(belief, &self.unary[self.graph.offsets[v]], size)
        for link in range(first, last):
            at = self.place_of(v, link)
            add(belief, self.messages + self.places[at], size)
            ahead += self.is_ahead(self.graph.scopes[at ^ 1], v, backward)
        cdef double bound = highest(belief, size)
        cdef double share = 1.0 / max(ahead, last - first - ahead, 1)
        if bound == -INFINITY:
            return bound
        for s in range(size):
            belief[s] = share * (belief[s] - bound)
        for link in range(first, last):
            at = self.place_of(v, link)
            if self.is_ahead(self.graph.scopes[at ^ 1], v, backward):
                back = self.messages + self.places[at]
                for s in range(size):
                    self.cavity[s] = belief[s] - back[s] if belief[s] > -INFINITY else -INFINITY
                bound += self.send(at, size)
        return bound

    cdef double send(self, intp at, intp size) noexcept nogil:
        # From the cavity at this place to the other end. Returns the constant taken out.
        cdef intp a, b, width = self.graph.sizes[self.graph.scopes[at ^ 1]]
        cdef const double* table = &self.tables[self.graph.table_starts[at // 2]]
        cdef const double* cavity = self.cavity
        cdef double* out = self.messages + self.places[at ^ 1]
        cdef double top
        if self.potts[at // 2]:
            top = highest(cavity, size) + table[1]
            for b in range(width):
                out[b] = larger(cavity[b] + table[0], top)
        elif at & 1:
            for b in range(width):
                top = -INFINITY
                for a in range(size):
                    top = larger(top, cavity[a] + table[b * size + a])
                out[b] = top
        else:
            fill(out, width, -INFINITY)
            for a in range(size):
                for b in range(width):
                    out[b] = larger(out[b], cavity[a] + table[a * width + b])
        top = highest(out, width)
        for b in range(width if top > -INFINITY else 0):
            out[b] -= top
        return top
