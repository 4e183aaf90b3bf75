"""The structure of a factor graph in flat arrays. The potentials travel beside it.

    unary[offsets[v] + s]                             variable v's own log-potential for state s
    scopes[scope_offsets[f] : scope_offsets[f + 1]]   factor f's variables
    tables[table_starts[f] :]                         its log-potentials, last variable fastest
    links[link_offsets[v] : link_offsets[v + 1]]      variable v's factors
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t

from pgmcore._kernels.common cimport require

import numpy as np


cdef inline intp observed_cell(Graph graph, intp factor, const int32_t* states) noexcept nogil:
    # Where these states fall in the tables, or -1 if the factor meets one that is -1.
    cdef intp at, v, cell = 0
    cdef int32_t signs = 0
    for at in range(graph.scope_offsets[factor], graph.scope_offsets[factor + 1]):
        v = graph.scopes[at]
        cell, signs = cell * graph.sizes[v] + states[v], signs | states[v]
    return graph.table_starts[factor] + cell if signs >= 0 else -1


@cython.final
cdef class Graph:
    def __cinit__(
        self, const int32_t[::1] sizes, const intp[::1] scope_offsets, const int32_t[::1] scopes,
        const intp[::1] table_starts, intp n_cells,
    ):
        cdef intp f, v, at, n = len(sizes), m = len(table_starts)
        cdef intp[::1] offsets = np.zeros(n + 1, dtype=np.intp)
        cdef intp[::1] ends = np.zeros(n + 2, dtype=np.intp)
        cdef double size
        require(len(scope_offsets) == m + 1 and scope_offsets[0] == 0 and max(n, m) < 2**31,
                "graph")
        self.n_variables, self.n_factors, self.n_cells = n, m, n_cells
        self.sizes, self.scope_offsets, self.scopes = sizes, scope_offsets, scopes
        self.table_starts, self.offsets = table_starts, offsets
        for v in range(n):
            require(sizes[v] > 0, "sizes")
            offsets[v + 1] = offsets[v] + sizes[v]
            self.widest = max(self.widest, sizes[v])
        self.n_states = offsets[n]
        for f in range(m):
            require(scope_offsets[f] < scope_offsets[f + 1] <= scopes.shape[0], "scope offsets")
            size = 1
            for at in range(scope_offsets[f], scope_offsets[f + 1]):
                require(0 <= scopes[at] < n, "scopes")
                size *= sizes[scopes[at]]
                ends[scopes[at] + 2] += 1
            require(0 <= table_starts[f] and table_starts[f] + size <= n_cells, "tables")
            self.n_visits += size
        for v in range(n):
            ends[v + 2] += ends[v + 1]
        self.links, self.link_offsets = np.empty(len(scopes), dtype=np.int32), ends[:n + 1]
        for f in range(m):
            for at in range(scope_offsets[f], scope_offsets[f + 1]):
                v = scopes[at]
                self.links[ends[v + 1]] = f
                ends[v + 1] += 1

    def arrays(self):
        arrays = [self.sizes, self.scope_offsets, self.scopes, self.table_starts]
        return list(map(np.array, arrays))

    def state_offsets(self):
        """Where each variable's states begin: a read-only view, not a copy."""
        return np.asarray(self.offsets)

    def __reduce__(self):
        return Graph, (*self.arrays(), self.n_cells)

    cdef intp table_size(self, intp factor) noexcept nogil:
        cdef intp at, size = 1
        for at in range(self.scope_offsets[factor], self.scope_offsets[factor + 1]):
            size *= self.sizes[self.scopes[at]]
        return size

    cdef int check(self, const double[::1] unary, const double[::1] tables) except -1:
        return require(len(unary) == self.n_states and len(tables) == self.n_cells, "potentials")

    cdef int check_states(self, const int32_t[:, ::1] states, int least) except -1:
        cdef intp row, v
        require(states.shape[1] == self.n_variables, "states")
        for row in range(states.shape[0]):
            for v in range(self.n_variables):
                require(least <= states[row, v] < self.sizes[v], "states")
        return 0

    def log_weights(
        self, const double[::1] unary, const double[::1] tables, const int32_t[:, ::1] states
    ):
        """The sum of the log-potentials for each row, without those that meet a state of -1."""
        self.check(unary, tables)
        self.check_states(states, -1)
        cdef double[::1] out = np.zeros(len(states))
        cdef intp row, v, f, cell
        with nogil:
            for row in range(states.shape[0]):
                for v in range(self.n_variables):
                    if states[row, v] >= 0:
                        out[row] += unary[self.offsets[v] + states[row, v]]
                for f in range(self.n_factors):
                    cell = observed_cell(self, f, &states[row, 0])
                    if cell >= 0:
                        out[row] += tables[cell]
        return out.base

    def count(self, const int32_t[:, ::1] states, const double[::1] weights):
        """The weight of the rows that fall on each unary entry, then on each table cell.

        A row does not count where it has -1 for a variable.
        """
        self.check_states(states, -1)
        require(len(weights) == len(states), "weights")
        cdef double[::1] out = np.zeros(self.n_states + self.n_cells)
        cdef double* cells = &out[0] + self.n_states
        cdef intp row, v, f, cell
        with nogil:
            for row in range(states.shape[0]):
                for v in range(self.n_variables):
                    if states[row, v] >= 0:
                        out[self.offsets[v] + states[row, v]] += weights[row]
                for f in range(self.n_factors):
                    cell = observed_cell(self, f, &states[row, 0])
                    if cell >= 0:
                        cells[cell] += weights[row]
        return out.base

    def clamp(self, const double[::1] unary, const int32_t[:, ::1] states):
        """The unary potentials as [state, row], with -inf wherever a row says otherwise."""
        self.check_states(states, -1)
        require(len(unary) == self.n_states, "unary")
        cdef double[:, ::1] out = np.empty((self.n_states, len(states)))
        cdef double choices[2]
        cdef intp v, s, row
        choices[1] = -INFINITY
        with nogil:
            for v in range(self.n_variables):
                for s in range(self.sizes[v]):
                    choices[0] = unary[self.offsets[v] + s]
                    for row in range(states.shape[0]):
                        out[self.offsets[v] + s, row] = choices[
                            (states[row, v] >= 0) & (states[row, v] != s)
                        ]
        return out.base

    def mark_ancestors(self, const intp[::1] heads, uint8_t[::1] marks):
        """Mark the ancestors of the marked variables, if factor f is heads[f]'s conditional."""
        require(len(heads) == self.n_factors and len(marks) == self.n_variables, "ancestors")
        cdef intp[::1] waiting = np.resize(np.flatnonzero(marks), self.n_variables)
        cdef intp v, link, f, at, count = np.count_nonzero(marks)
        while count:
            count -= 1
            v = waiting[count]
            for link in range(self.link_offsets[v], self.link_offsets[v + 1]):
                f = self.links[link]
                for at in range(self.scope_offsets[f], self.scope_offsets[f + 1] * (heads[f] == v)):
                    if not marks[self.scopes[at]]:
                        marks[self.scopes[at]], waiting[count] = True, self.scopes[at]
                        count += 1

    def keep_connected(self, const intp[::1] sources, int32_t[::1] stages, uint8_t[::1] active):
        """Leave only what a path from a source reaches, by active factors and stages from 0 up."""
        require(len(stages) == self.n_variables and len(active) == self.n_factors, "scope")
        cdef int32_t[::1] unreached = np.array(stages)
        cdef uint8_t[::1] unused = np.array(active)
        cdef intp[::1] waiting = np.empty(len(sources) + len(self.scopes), dtype=np.intp)
        cdef intp v, link, f, at, count = len(sources)
        waiting[:count] = sources
        stages[:] = -1
        active[:] = False
        while count:
            count -= 1
            v = waiting[count]
            require(0 <= v < self.n_variables, "sources")
            if unreached[v] < 0:
                continue
            stages[v], unreached[v] = unreached[v], -1
            for link in range(self.link_offsets[v], self.link_offsets[v + 1]):
                f = self.links[link]
                if unused[f]:
                    active[f], unused[f] = True, False
                    for at in range(self.scope_offsets[f], self.scope_offsets[f + 1]):
                        waiting[count] = self.scopes[at]
                        count += 1

    def breadth_first(self):
        """The factors outward from a root in each part, their levels, and whether there is no loop.

        Factors of one level share no variable, and each comes after the earlier ones that it meets.
        """
        cdef int32_t[::1] order = np.empty(self.n_factors, dtype=np.int32)
        cdef int32_t[::1] levels = np.zeros(self.n_factors, dtype=np.int32)
        cdef int32_t[::1] queue = np.empty(self.n_variables, dtype=np.int32)
        cdef int32_t[::1] reached = np.full(self.n_variables, -1, dtype=np.int32)  # the last level
        cdef intp root, v, u, f, link, at, head = 0, tail = 0, count = 0
        cdef bint forest = True
        for root in range(self.n_variables):
            if reached[root] < 0:
                queue[tail], reached[root] = root, 0
                tail += 1
            while head < tail:
                v = queue[head]
                head += 1
                for link in range(self.link_offsets[v], self.link_offsets[v + 1]):
                    f = self.links[link]
                    if levels[f]:
                        continue
                    order[count] = f
                    count += 1
                    for at in range(self.scope_offsets[f], self.scope_offsets[f + 1]):
                        levels[f] = max(levels[f], reached[self.scopes[at]] + 1)
                    for at in range(self.scope_offsets[f], self.scope_offsets[f + 1]):
                        u = self.scopes[at]
                        if reached[u] < 0:
                            queue[tail] = u
                            tail += 1
                        elif u != v:
                            forest = False
                        reached[u] = levels[f]
        return order.base, levels.base, forest

    def colour(self):
        """A greedy colouring, in which variables that share a factor differ; and their degrees."""
        cdef int32_t[::1] colours = np.full(self.n_variables, self.n_variables, dtype=np.int32)
        cdef int32_t[::1] taken = np.full(self.n_variables + 1, -1, dtype=np.int32)
        cdef intp v, f, link, at
        for v in range(self.n_variables):
            for link in range(self.link_offsets[v], self.link_offsets[v + 1]):
                f = self.links[link]
                for at in range(self.scope_offsets[f], self.scope_offsets[f + 1]):
                    taken[colours[self.scopes[at]]] = v
            colours[v] = 0
            while taken[colours[v]] == v:
                colours[v] += 1
        return colours.base, np.diff(self.link_offsets)
