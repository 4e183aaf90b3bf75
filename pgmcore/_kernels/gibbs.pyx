"""Gibbs sampling, one colour class at a time.

Variables of one colour share no factor, so a batch of them is drawn together, with the exp and
the random numbers in vector lanes. On a graph of binary pairs with finite tables, a conditional is

    log odds of v = bias[v] + sum over neighbours u of coupling[u, v] * state[u]

and states are kept in the order of the sweep. Where binary variables share wide factors, each
factor's current cell is tracked, so that no conditional reads the other variables. On any other
graph a conditional is a sum of one row for each factor (see conditionals.pyx).
"""

from libc.math cimport fabs
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport copy, fill, intp, larger, require, round_up, smaller
from pgmcore._kernels.conditionals cimport WIDTH, Rows, Site, Walk, sum_rows
from pgmcore._kernels.gathers cimport gather
from pgmcore._kernels.graph cimport Graph, add_conditional, cell_of
from pgmcore._kernels.products cimport mixed_dot
from pgmcore._kernels.sampler cimport Sampler
from pgmcore._kernels.uniforms cimport Streams, fill_uniform, seed_streams
from pgmcore._kernels.vecmath cimport exp, exponentiate

import numpy as np

cdef enum:
    BATCH = 256
    STRIDE = 264
    FEW = 8  # a smaller batch has its links in the lanes, rather than its variables
    WIDE = 3  # beyond this mean number of variables, tracking a factor's cell is the cheaper way


cdef struct Link:
    int32_t factor
    int32_t step  # between the variable's two cells


def uniforms(seed, intp n):
    """The generator's first numbers, for tests."""
    cdef Streams streams
    cdef double[::1] out = np.empty(round_up(n + 1, 16))
    seed_streams(&streams, seed)
    fill_uniform(&streams, &out[0], n)
    return out.base[:n]


cdef class Schedule:
    """The order of a sweep, in batches of one colour and size, and unless it uses rows, degree."""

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
    cdef Link* links  # if cells are tracked
    cdef Rows rows
    cdef readonly double work

    def __cinit__(self, Graph graph not None, const double[::1] tables):
        require(len(tables) == graph.n_cells, "tables")
        self.graph, self.tables, self.arena = graph, tables, Arena()
        cdef intp i, n = graph.n_variables
        self.binary = graph.widest == 2 and graph.n_states == 2 * n
        cdef bint tracked = (
            self.binary and len(graph.links) > WIDE * graph.n_factors and graph.n_cells < 2**31
        )
        for i in range(graph.n_factors):
            self.binary &= graph.scope_offsets[i + 1] - graph.scope_offsets[i] == 2
        for i in range(graph.n_cells):
            self.binary &= fabs(tables[i]) < 1e6
        colours, degrees = graph.colour()
        kinds = degrees if self.binary or tracked else np.asarray(graph.sizes)
        keys = ranks = colours * (np.int64(1) + kinds.max()) + kinds
        costs = 0.6 if tracked else 0.25
        if not (self.binary or tracked):
            self.rows = Rows(graph, tables)
            costs = np.where(self.rows.others, 0.4, 3)
            # Loops of one length follow each other, so that their ends are predicted.
            ranks = (keys * 4 + np.minimum(self.rows.others, 3)) * 16 + np.minimum(degrees, 15)
        order = ranks.astype(np.min_scalar_type(ranks.max())).argsort(kind="stable")
        ends = np.flatnonzero(np.diff(keys[order])) + 1
        self.order, self.bounds = order, np.union1d(np.append(ends, n), np.arange(0, n, BATCH))
        self.work = 50 * len(self.bounds) + np.sum(costs * (1.0 + degrees) * graph.sizes)
        if self.binary:
            self.find_couplings()
        elif tracked:
            self.find_links()
        else:
            self.rows.arrange(self.order)

    cdef int find_links(self) except -1:
        cdef Graph graph = self.graph
        cdef const int32_t[::1] zeros = np.zeros(graph.n_variables, dtype=np.int32)
        cdef intp i, v, link, step, at = 0
        self.links = <Link*> self.arena.take(len(graph.links), sizeof(Link))
        for i in range(graph.n_variables):
            v = self.order[i]
            for link in range(graph.link_offsets[v], graph.link_offsets[v + 1]):
                cell_of(graph, graph.links[link], &zeros[0], v, &step)
                self.links[at], at = Link(graph.links[link], step), at + 1
        return 0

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


cdef class Chain(Sampler):
    """One chain, from `start`, which must have positive probability."""

    cdef Schedule schedule
    cdef Arena arena
    cdef Streams streams
    cdef float* spins
    cdef float* seen
    cdef int32_t* cells  # of each factor, if they are tracked
    cdef double* biases  # the unary potentials in the order of the sweep, as rows
    cdef double* logits
    cdef const int32_t* link  # how far a sweep has come
    cdef const double* bias

    def __cinit__(self, Schedule schedule not None, const double[::1] unary, start, seed):
        cdef Graph graph = schedule.graph
        cdef intp i, v, step, at = 0
        cdef const double* own
        self.schedule, self.graph, self.arena = schedule, graph, Arena()
        start = np.ascontiguousarray(start, dtype=np.int32)
        graph.check(unary, schedule.tables)
        graph.check_states(start[None], 0)
        self.states = np.append(start, np.int32(0))
        seed_streams(&self.streams, seed)
        self.logits = self.arena.zeros((graph.widest + WIDTH) * STRIDE)
        self.biases = self.arena.zeros(
            (graph.n_variables if schedule.binary else graph.n_states) + 16
        )
        for i in range(graph.n_variables):
            v = schedule.order[i]
            own = &unary[graph.offsets[v]]
            if graph.sizes[v] == 2:
                self.biases[at], at = own[1] - own[0], at + 1
            else:
                copy(self.biases + at, own, graph.sizes[v])
                at += graph.sizes[v]
        if schedule.binary:
            self.spins = <float*> self.arena.take(graph.n_variables, sizeof(float))
            self.seen = <float*> self.arena.take(schedule.most_links + BATCH, sizeof(float))
            for i in range(graph.n_variables):
                self.spins[i] = self.states[schedule.order[i]]
                self.biases[i] += schedule.biases[i]
        elif schedule.links:
            self.cells = <int32_t*> self.arena.take(graph.n_factors, sizeof(int32_t))
            for i in range(graph.n_factors):
                self.cells[i] = cell_of(graph, i, &self.states[0], -1, &step)

    def cool(self, const double[::1] ladder):
        """Sweep once at each coldness. Returns the states before each sweep."""
        cdef int32_t[:, ::1] out = np.empty((len(ladder), self.graph.n_variables), dtype=np.int32)
        cdef intp row
        with nogil:
            for row in range(out.shape[0]):
                self.write(&out[row, 0])
                self.sweep(1, ladder[row], NULL)
        return out.base

    cdef void write(self, int32_t* out) noexcept nogil:
        cdef intp i
        for i in range(self.graph.n_variables):
            if self.spins:
                out[self.schedule.order[i]] = <int32_t> self.spins[i]
            else:
                out[i] = self.states[i]

    cdef void sweep(self, intp n_sweeps, double coldness, double* sums) noexcept nogil:
        cdef intp _sweep, b, first, n, at
        for _sweep in range(n_sweeps):
            at = 0
            if self.schedule.rows is not None:
                self.link, self.bias = self.schedule.rows.links, self.biases
            for b in range(self.schedule.bounds.shape[0] - 1):
                first = self.schedule.bounds[b]
                n = self.schedule.bounds[b + 1] - first
                if self.spins:
                    at = self.draw_binary(first, n, at, coldness, sums)
                elif self.cells:
                    at = self.draw_tracked(first, n, at, coldness, sums)
                else:
                    self.draw_general(first, n, coldness, sums)

    cdef inline intp draw_binary(
        self, intp first, intp n, intp at, double coldness, double* sums
    ) noexcept nogil:
        cdef double odds[BATCH]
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
        self.toss(first, n, coldness, odds, seen, sums)
        memcpy(self.spins + first, seen, n * sizeof(float))
        return at + round_up(degree * width, 16)

    cdef intp draw_tracked(
        self, intp first, intp n, intp at, double coldness, double* sums
    ) noexcept nogil:
        cdef float heads[BATCH]
        cdef intp flipped[BATCH]
        cdef const intp* order = &self.schedule.order[first]
        cdef const double* tables = &self.schedule.tables[0]
        cdef const double* cell
        cdef const Link* link = self.schedule.links + at
        cdef int32_t* states = &self.states[0]
        cdef intp degree = self.graph.link_offsets[order[0] + 1] - self.graph.link_offsets[order[0]]
        cdef intp i, j, sign, n_flipped = 0
        cdef double gain
        for i in range(n):
            sign, gain = 1 - 2 * states[order[i]], 0
            for j in range(i * degree, (i + 1) * degree):
                cell = tables + self.cells[link[j].factor]
                gain += cell[sign * link[j].step] - cell[0]
            self.logits[i] = self.biases[first + i] + sign * gain
        self.toss(first, n, coldness, self.logits, heads, sums)
        for i in range(n):
            flipped[n_flipped] = i
            n_flipped += states[order[i]] != <int32_t> heads[i]
        for i in flipped[:n_flipped]:
            sign = 1 - 2 * states[order[i]]
            states[order[i]] += sign
            for j in range(i * degree, (i + 1) * degree):
                self.cells[link[j].factor] += sign * link[j].step
        return at + n * degree

    cdef inline void toss(
        self, intp first, intp n, double coldness, double* odds, float* out, double* sums
    ) noexcept nogil:
        # Draw binary variables from their log odds.
        cdef double values[BATCH]
        cdef intp i, v, padded = round_up(n, 16)
        fill_uniform(&self.streams, values, n)
        for i in range(padded):
            odds[i] = exp(-coldness * odds[i])  # now of state 0
        for i in range(padded):
            out[i] = <float> (1.0 if values[i] * (1 + odds[i]) < 1 else 0.0)
        for i in range(n if sums else 0):
            values[i], odds[i] = 1 / (1 + 1 / odds[i]), 1 / (1 + odds[i])
        for i in range(n if sums else 0):
            v = self.schedule.order[first + i]
            v = 2 * v if self.spins else self.graph.offsets[v]
            sums[v] += values[i]
            sums[v + 1] += odds[i]

    cdef void draw_general(self, intp first, intp n, double coldness, double* sums) noexcept nogil:
        cdef float heads[BATCH]
        cdef const Site* sites = self.schedule.rows.sites + first
        cdef intp i, size = self.graph.sizes[sites.variable]
        cdef int32_t* states = &self.states[0]
        if size == 2:
            self.find_odds(sites, n)
            self.toss(first, n, coldness, self.logits, heads, sums)
            for i in range(n):
                states[sites[i].variable] = <int32_t> heads[i]
        else:
            self.find_logits(sites, n, size)
            self.roll(sites, n, size, coldness, sums)

    cdef void find_odds(self, const Site* sites, intp n) noexcept nogil:
        cdef Walk walk = Walk(&self.states[0], self.schedule.rows.values, self.link, self.bias,
                              self.logits)
        cdef double pair[2]
        cdef intp i = 0
        sum_rows(1, 1, sites, n, &walk)
        self.link, self.bias = walk.links, walk.biases
        while i < n and sites[i].others == 0:  # these come first
            pair[0], pair[1] = -larger(self.logits[i], 0), smaller(self.logits[i], 0)
            add_conditional(self.graph, &self.schedule.tables[0], sites[i].variable, walk.states,
                            pair, 1)
            self.logits[i], i = pair[1] - pair[0], i + 1

    cdef void find_logits(self, const Site* sites, intp n, intp size) noexcept nogil:
        cdef double tiles[BATCH * WIDTH]
        cdef double* logits = self.logits
        cdef Walk start = Walk(&self.states[0], self.schedule.rows.values, self.link, self.bias,
                               &tiles[0])
        cdef Walk walk = start
        cdef intp i, lane, s = 0
        while s < size:
            walk = start
            walk.values, walk.biases = start.values + s, start.biases + s
            sum_rows(WIDTH, size, sites, n, &walk)
            for i in range(n):
                for lane in range(WIDTH):
                    logits[(s + lane) * STRIDE + i] = tiles[i * WIDTH + lane]
            s += WIDTH
        self.link, self.bias, i = walk.links, self.bias + n * size, 0
        while i < n and sites[i].others == 0:
            add_conditional(self.graph, &self.schedule.tables[0], sites[i].variable, walk.states,
                            logits + i, STRIDE)
            i += 1

    cdef inline void roll(
        self, const Site* sites, intp n, intp size, double coldness, double* sums
    ) noexcept nogil:
        # Draw variables from their logits.
        cdef double targets[BATCH]
        cdef double totals[BATCH]
        cdef double running[BATCH]
        cdef double chosen[BATCH]
        cdef intp i, s, padded = round_up(n, 16)
        cdef double* logits = self.logits
        cdef double* own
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
            self.states[sites[i].variable] = <int32_t> chosen[i]
        for i in range(n if sums else 0):
            own = sums + self.graph.offsets[sites[i].variable]
            for s in range(size):
                own[s] += logits[s * STRIDE + i] / totals[i]
