"""Gibbs sampling, one colour class at a time.

Variables of one colour share no factor, so a batch of them is drawn together, with the exp and
the random numbers in vector lanes. On a graph of binary pairs with finite tables, a conditional is

    log odds of v = bias[v] + sum over neighbours u of coupling[u, v] * state[u]

and states are kept in the order of the sweep. On any other graph it comes from the tables.
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport copy, fill, intp, require, round_up
from pgmcore._kernels.gathers cimport gather
from pgmcore._kernels.graph cimport Graph, add_conditional
from pgmcore._kernels.products cimport mixed_dot
from pgmcore._kernels.uniforms cimport Streams, fill_uniform, seed_streams
from pgmcore._kernels.vecmath cimport exp, exponentiate

import numpy as np

cdef enum:
    BATCH = 256
    STRIDE = 264
    FEW = 8  # a smaller batch has its links in the lanes, rather than its variables


def uniforms(seed, intp n):
    """The generator's first numbers, for tests."""
    cdef Streams streams
    cdef double[::1] out = np.empty(round_up(n + 1, 16))
    seed_streams(&streams, seed)
    fill_uniform(&streams, &out[0], n)
    return out.base[:n]


cdef class Schedule:
    """The order of a sweep, in batches of one colour, size and, for binary pairs, degree."""

    cdef Graph graph
    cdef Arena arena
    cdef const double[::1] tables
    cdef const intp[::1] order
    cdef const intp[::1] bounds
    cdef bint binary
    cdef int32_t* neighbours  # for each batch, [link, variable]; or for a few, the reverse
    cdef intp most_links
    cdef double* couplings
    cdef double* biases
    cdef readonly double work

    def __cinit__(self, Graph graph not None, const double[::1] tables):
        require(len(tables) == graph.n_cells, "tables")
        self.graph, self.tables, self.arena = graph, tables, Arena()
        cdef intp i, n = graph.n_variables
        self.binary = graph.widest == 2 and graph.n_states == 2 * n
        for i in range(graph.n_factors):
            self.binary &= graph.scope_offsets[i + 1] - graph.scope_offsets[i] == 2
        for i in range(graph.n_cells):
            self.binary &= fabs(tables[i]) < 1e6
        colours, degrees = graph.colour()
        kinds = degrees if self.binary else np.asarray(graph.sizes)
        keys = colours * (np.int64(1) + kinds.max()) + kinds
        order = keys.astype(np.min_scalar_type(keys.max())).argsort(kind="stable")
        ends = np.flatnonzero(np.diff(keys[order])) + 1
        self.order, self.bounds = order, np.union1d(np.append(ends, n), np.arange(0, n, BATCH))
        cells = float(np.dot(graph.sizes, 1.0 + degrees))
        self.work = 50 * len(self.bounds) + cells * (0.25 if self.binary else 3)
        if self.binary:
            self.find_couplings()

    cdef int find_couplings(self) except -1:
        cdef Graph graph = self.graph
        cdef intp b, i, v, f, j, n, own, degree, place, size = 0
        cdef intp* places = self.arena.indices(graph.n_variables)
        cdef intp* starts = self.arena.indices(len(self.bounds))
        cdef const double* table
        for b in range(self.bounds.shape[0] - 1):
            v, n = self.order[self.bounds[b]], self.bounds[b + 1] - self.bounds[b]
            degree = graph.link_offsets[v + 1] - graph.link_offsets[v]
            starts[b], size = size, size + round_up(degree * (n if n < FEW else round_up(n, 16)),
                                                    16)
            self.most_links = max(self.most_links, size - starts[b])
        self.neighbours = <int32_t*> self.arena.zeros(size // 2)
        self.couplings, self.biases = self.arena.zeros(size), self.arena.zeros(graph.n_variables)
        for i in range(graph.n_variables):
            places[self.order[i]] = i
        for b in range(self.bounds.shape[0] - 1):
            n = self.bounds[b + 1] - self.bounds[b]
            for i in range(n):
                v = self.order[self.bounds[b] + i]
                degree = graph.link_offsets[v + 1] - graph.link_offsets[v]
                for j in range(degree):
                    f = graph.links[graph.link_offsets[v] + j]
                    table, own = &self.tables[graph.table_starts[f]], graph.scopes[2 * f + 1] == v
                    place = starts[b] + (i * degree + j if n < FEW else j * round_up(n, 16) + i)
                    self.neighbours[place] = places[graph.scopes[2 * f + 1 - own]]
                    self.couplings[place] = table[3] - table[2] - table[1] + table[0]
                    self.biases[self.bounds[b] + i] += table[2 - own] - table[0]
        return 0


cdef class Chain:
    """One chain, from `start`, which must have positive probability."""

    cdef Schedule schedule
    cdef Graph graph
    cdef Arena arena
    cdef Streams streams
    cdef const double[::1] unary
    cdef int32_t[::1] states
    cdef float* spins
    cdef float* seen
    cdef double* biases
    cdef double* logits

    def __cinit__(self, Schedule schedule not None, const double[::1] unary, start, seed):
        cdef Graph graph = schedule.graph
        cdef intp i, v
        self.schedule, self.graph, self.unary, self.arena = schedule, graph, unary, Arena()
        self.states = np.array(start, dtype=np.int32)
        graph.check(unary, schedule.tables)
        graph.check_states(self.states.base[None], 0)
        seed_streams(&self.streams, seed)
        self.logits = self.arena.zeros(graph.widest * STRIDE)
        if schedule.binary:
            self.spins = <float*> self.arena.take(graph.n_variables, sizeof(float))
            self.seen = <float*> self.arena.take(schedule.most_links + BATCH, sizeof(float))
            self.biases = self.arena.zeros(graph.n_variables + 16)
            for i in range(graph.n_variables):
                v = schedule.order[i]
                self.spins[i] = self.states[v]
                self.biases[i] = schedule.biases[i] + (unary[2 * v + 1] - unary[2 * v])

    def advance(self, intp n_sweeps, double coldness=1, double[::1] marginals=None):
        """Sweep with the potentials raised to `coldness`. Conditionals add to `marginals`."""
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

    cdef void write(self, int32_t* out) noexcept nogil:
        cdef intp i
        for i in range(self.graph.n_variables):
            if self.spins:
                out[self.schedule.order[i]] = <int32_t> self.spins[i]
            else:
                out[i] = self.states[i]

    cdef void sweep(self, intp n_sweeps, double coldness, double* sums) noexcept nogil:
        cdef intp _sweep, b, first, at
        for _sweep in range(n_sweeps):
            at = 0
            for b in range(self.schedule.bounds.shape[0] - 1):
                first = self.schedule.bounds[b]
                if self.spins:
                    at = self.draw_binary(first, self.schedule.bounds[b + 1] - first, at, coldness,
                                          sums)
                else:
                    self.draw_general(first, self.schedule.bounds[b + 1] - first, coldness, sums)

    cdef inline intp draw_binary(
        self, intp first, intp n, intp at, double coldness, double* sums
    ) noexcept nogil:
        cdef double odds[BATCH]
        cdef double values[BATCH]
        cdef double tile[16]
        cdef intp i, link, lane, place, v = self.schedule.order[first], padded = round_up(n, 16)
        cdef intp degree = self.graph.link_offsets[v + 1] - self.graph.link_offsets[v]
        cdef const double* couplings = self.schedule.couplings + at
        cdef float* seen = self.seen
        cdef intp width = padded if n >= FEW else n
        gather(self.spins, self.schedule.neighbours + at, degree * width, seen)
        if n < FEW:
            fill(odds, 16, 0)
            for i in range(n):
                odds[i] = self.biases[first + i] + mixed_dot(couplings + i * degree,
                                                             seen + i * degree, degree)
        for i in range(0, padded if n >= FEW else 0, 16):
            copy(tile, self.biases + first + i, 16)
            for link in range(degree):
                place = link * padded + i
                for lane in range(16):
                    tile[lane] += couplings[place + lane] * seen[place + lane]
            copy(odds + i, tile, 16)
        at += round_up(degree * width, 16)
        fill_uniform(&self.streams, values, n)
        for i in range(padded):
            odds[i] = exp(-coldness * odds[i])  # now of state 0
        for i in range(padded):
            seen[i] = <float> (1.0 if values[i] * (1 + odds[i]) < 1 else 0.0)
        memcpy(self.spins + first, seen, n * sizeof(float))
        for i in range(n if sums else 0):
            values[i], odds[i] = 1 / (1 + 1 / odds[i]), 1 / (1 + odds[i])
        for i in range(n if sums else 0):
            v = self.schedule.order[first + i]
            sums[2 * v] += values[i]
            sums[2 * v + 1] += odds[i]
        return at

    cdef inline void draw_general(
        self, intp first, intp n, double coldness, double* sums
    ) noexcept nogil:
        cdef double targets[BATCH]
        cdef double totals[BATCH]
        cdef double running[BATCH]
        cdef double chosen[BATCH]
        cdef const intp* variables = &self.schedule.order[first]
        cdef intp i, s, size = self.graph.sizes[variables[0]], padded = round_up(n, 16)
        cdef double* logits = self.logits
        for i in range(n):
            for s in range(size):
                logits[s * STRIDE + i] = self.unary[self.graph.offsets[variables[i]] + s]
            add_conditional(self.graph, &self.schedule.tables[0], variables[i], &self.states[0],
                            logits + i, STRIDE)
        for s in range(size if coldness != 1 else 0):
            for i in range(n):
                logits[s * STRIDE + i] *= coldness
        exponentiate(logits, size, padded, STRIDE, running, totals)
        fill_uniform(&self.streams, targets, n)
        fill(running, padded, 0)
        fill(chosen, padded, 0)
        for s in range(size - 1):
            for i in range(padded):
                running[i] += logits[s * STRIDE + i]
                chosen[i] += 1.0 if running[i] <= targets[i] * totals[i] else 0.0
        for i in range(n):
            self.states[variables[i]] = <int32_t> chosen[i]
            for s in range(size if sums else 0):
                sums[self.graph.offsets[variables[i]] + s] += logits[s * STRIDE + i] / totals[i]
