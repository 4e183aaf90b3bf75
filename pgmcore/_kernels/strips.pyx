"""Lay a graph out for belief propagation, as strips: factors of one shape, side by side.

Sum-product runs on ratios when every table is positive and mild. A message then spans no more
than its table does, so nothing can overflow or be lost, and no exp or log is in the loop. State 0
is the unit and is not stored. All other graphs run in logarithms.
"""

from libc.math cimport INFINITY

from pgmcore._kernels.common cimport larger, require, smaller
from pgmcore._kernels.semiring cimport LOGS, MAXIMA, RATIOS
from pgmcore._kernels.vecmath cimport exp

import numpy as np

cdef double MOST_REACH = 100  # for ratios: the summed log-ranges of one variable's tables


cdef inline bint is_potts(const double* table, intp size) noexcept:
    cdef intp cell
    for cell in range(size * size):
        if table[cell] != table[0 if cell % (size + 1) == 0 else 1]:
            return False
    return True


cdef class Strips:
    """`order` lists the factors, and a strip never crosses one of the `bounds` in it.

    The message along each of the graph's links begins at inbox[link], and its states are
    steps[link] apart.
    """

    def __cinit__(
        self, Graph graph not None, const double[::1] tables, const int32_t[::1] order,
        const intp[::1] bounds, bint maximize,
    ):
        cdef intp b, s = 0, first
        require(len(tables) == graph.n_cells and graph.n_states < 2**31, "tables")
        require(np.array_equal(np.bincount(order), np.ones(graph.n_factors)), "order")
        require(bounds[0] == 0 and bounds[len(bounds) - 1] == len(order), "bounds")
        self.graph, self.tables, self.order, self.arena = graph, tables, order, Arena()
        self.domain = MAXIMA if maximize else RATIOS if self.reach() <= MOST_REACH else LOGS
        self.skip = self.domain == RATIOS
        for b in range(len(bounds) - 1):
            require(bounds[b] <= bounds[b + 1], "bounds")
            self.n_strips += (bounds[b + 1] - bounds[b] + LONGEST - 1) // LONGEST
        self.strips = <Strip*> self.arena.take(self.n_strips, sizeof(Strip))
        self.inbox = <uint32_t*> self.arena.take(len(graph.links), sizeof(uint32_t))
        self.steps = <uint8_t*> self.arena.take(len(graph.links), sizeof(uint8_t))
        for b in range(len(bounds) - 1):
            for first in range(bounds[b], bounds[b + 1], 128):
                self.strips[s].first, self.strips[s].n = first, min(LONGEST, bounds[b + 1] - first)
                self.lay_out(self.strips + s)
                self.copy_tables(self.strips + s)
                s += 1

    cdef double reach(self) except -1:
        cdef Graph graph = self.graph
        cdef double[::1] sums = np.zeros(graph.n_variables)
        cdef double low = 0, high = 0, most = 0
        cdef intp f, at
        for f in range(graph.n_factors):
            if f == 0 or graph.table_starts[f] != graph.table_starts[f - 1]:
                low, high = INFINITY, -1e300
                for at in range(graph.table_starts[f], graph.table_starts[f] + graph.table_size(f)):
                    low, high = smaller(self.tables[at], low), larger(self.tables[at], high)
            for at in range(graph.scope_offsets[f], graph.scope_offsets[f + 1]):
                sums[graph.scopes[at]] += high - low
                most = larger(sums[graph.scopes[at]], most)
        return most

    cdef intp first_belief(self, intp variable) noexcept nogil:
        return self.graph.offsets[variable] - self.skip * variable

    cdef int lay_out(self, Strip* strip) except -1:
        cdef Graph graph = self.graph
        cdef intp i, slot, v, low, high, at = graph.scope_offsets[self.order[strip.first]], f
        strip.arity = graph.scope_offsets[self.order[strip.first] + 1] - at
        strip.sizes = self.arena.indices(strip.arity + (strip.arity * strip.n + 1) // 2)
        strip.beliefs = <int32_t*> (strip.sizes + strip.arity)
        strip.messages, strip.rows, strip.entries = self.n_messages, 0, 1
        for slot in range(strip.arity):
            strip.sizes[slot] = graph.sizes[graph.scopes[at + slot]]
            strip.rows += strip.sizes[slot]
            strip.entries *= strip.sizes[slot]
            for i in range(strip.n):
                f = self.order[strip.first + i]
                require(graph.scope_offsets[f + 1] - graph.scope_offsets[f] == strip.arity, "arity")
                v = graph.scopes[graph.scope_offsets[f] + slot]
                require(graph.sizes[v] == strip.sizes[slot], "shapes")
                strip.beliefs[slot * strip.n + i] = self.first_belief(v)
                low, high = graph.link_offsets[v], graph.link_offsets[v + 1]
                while high - low > 1:  # a variable's links are in the order of the factors
                    if graph.links[(low + high) // 2] > f:
                        high = (low + high) // 2
                    else:
                        low = (low + high) // 2
                require(low == graph.link_offsets[v] or graph.links[low - 1] != f, "scopes")
                self.inbox[low], self.steps[low] = self.n_messages + i, strip.n
            self.n_messages += (strip.sizes[slot] - self.skip) * strip.n
        if self.n_messages > 4e9:
            raise MemoryError("Belief propagation on this graph needs over 4e9 message entries.")
        self.most_rows = max(self.most_rows, strip.rows)
        return 0

    cdef int copy_tables(self, Strip* strip) except -1:
        cdef const int32_t* factors = &self.order[strip.first]
        cdef const double* table
        cdef const intp* starts = &self.graph.table_starts[0]
        cdef intp i, e
        cdef double top = 0
        strip.shared = True
        for i in range(strip.n):
            strip.shared &= starts[factors[i]] == starts[factors[0]]
        cdef intp copies = 1 if strip.shared else strip.n
        strip.potts = strip.arity == 2 and strip.sizes[0] == strip.sizes[1] > 1
        for i in range(copies if strip.potts else 0):
            table = &self.tables[starts[factors[i]]]
            if table != self.last_potts and not is_potts(table, strip.sizes[0]):
                strip.potts = False
                break
            self.last_potts = table
        if strip.potts:
            strip.entries = 2
        strip.table = self.arena.doubles(strip.entries * copies)
        for i in range(copies):
            table = &self.tables[starts[factors[i]]]
            top = table[0] if self.domain == RATIOS else 0.0
            self.log_scale += top * (strip.n // copies)
            for e in range(strip.entries):
                strip.table[e * copies + i] = table[e] - top
        for e in range(strip.entries * copies if self.domain == RATIOS else 0):
            strip.table[e] = exp(strip.table[e])
        self.work += (strip.n + 20) * (0.5 * strip.rows + 0.06 * strip.arity * strip.entries) * (
            8 if self.domain == LOGS else 1
        )
        return 0
