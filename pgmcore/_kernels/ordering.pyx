"""A greedy order in which to eliminate variables, and its cost.

Eliminating a variable joins its neighbours, and makes a table over them and it. The next to go has
the best score: the new edges' weight, each the product of its ends' sizes (`BY_WEIGHT`); their
number (`BY_COUNT`); or the table's size (`BY_SIZE`). Noise makes different tries differ.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from libc.math cimport exp, log
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memset

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport intp, require
from pgmcore._kernels.graph cimport Graph

import numpy as np

BY_WEIGHT, BY_COUNT, BY_SIZE = range(3)

cdef double HOPELESS = 45  # the log-size of a table that is not worth scoring


cdef struct Node:
    int32_t* neighbours  # some may be gone
    intp count, room, place
    double log_size, log_table, score
    int stage            # lower stages go first; -1 is gone, or was never there


cdef class Elimination:
    """One try. `stages` is -1 for a variable that is absent, and `active` marks the factors."""

    cdef Graph graph
    cdef Arena arena
    cdef Node* nodes
    cdef uint64_t* edges  # a hash set
    cdef intp n_edges, mask, n_left
    cdef intp* heap
    cdef int rule
    cdef readonly double effort  # rough nanoseconds so far
    cdef const double[::1] noise

    def __cinit__(
        self, Graph graph not None, const int32_t[::1] stages, const uint8_t[::1] active, int rule,
        const double[::1] noise,
    ):
        cdef intp v, f, a, b, n = graph.n_variables
        require(len(stages) == len(noise) == n and len(active) == graph.n_factors, "elimination")
        self.graph, self.rule, self.noise, self.arena = graph, rule, noise, Arena()
        self.nodes = <Node*> memset(self.arena.take(n, sizeof(Node)), 0, n * sizeof(Node))
        self.heap = self.arena.indices(n)
        self.resize(1 << int(4 * len(graph.links) + 63).bit_length())
        for v in range(n):
            self.nodes[v].stage = stages[v]
            self.nodes[v].log_size = self.nodes[v].log_table = log(graph.sizes[v])
        for f in range(graph.n_factors):
            for a in range(graph.scope_offsets[f], graph.scope_offsets[f + 1] if active[f] else 0):
                for b in range(graph.scope_offsets[f], a):
                    if stages[graph.scopes[a]] >= 0 and stages[graph.scopes[b]] >= 0:
                        self.join(graph.scopes[a], graph.scopes[b])

    def __dealloc__(self):
        cdef intp v
        for v in range(self.noise.shape[0] if self.nodes else 0):
            PyMem_RawFree(self.nodes[v].neighbours)

    cdef inline uint64_t* slot(self, uint64_t key) noexcept nogil:
        cdef intp at = (key * 0x9E3779B97F4A7C15ULL >> 32) & self.mask
        while self.edges[at] and self.edges[at] != key:
            at = (at + 1) & self.mask
        return self.edges + at

    cdef int resize(self, intp size) except -1 nogil:
        cdef uint64_t* old = self.edges
        cdef intp at, before = self.mask + 1 if old else 0
        self.edges, self.mask = <uint64_t*> self.arena.zeros(size), size - 1
        for at in range(before):
            if old[at]:
                self.slot(old[at])[0] = old[at]
        return 0

    cdef int join(self, intp a, intp b) except -1 nogil:
        # One if the edge is new.
        cdef uint64_t* slot = self.slot(edge(a, b))
        if slot[0]:
            return 0
        slot[0] = edge(a, b)
        self.n_edges += 1
        if 4 * self.n_edges > self.mask:
            self.resize(4 * (self.mask + 1))
        append(self.nodes + a, b, self.nodes[b].log_size)
        append(self.nodes + b, a, self.nodes[a].log_size)
        return 1

    cdef void prune(self, Node* node) noexcept nogil:
        cdef intp i, kept = 0
        for i in range(node.count):
            node.neighbours[kept] = node.neighbours[i]
            kept += self.nodes[node.neighbours[i]].stage >= 0
        node.count = kept

    cdef void rescore(self, intp v) noexcept nogil:
        cdef Node* node = self.nodes + v
        cdef const int32_t* sizes = &self.graph.sizes[0]
        cdef double fill = 0
        cdef intp i, j, a, b
        if node.log_table > HOPELESS:
            node.score = 1e15 * node.log_table
        else:
            self.prune(node)
            self.effort += node.count * node.count * 2
            for i in range(node.count):
                for j in range(i):
                    a, b = node.neighbours[i], node.neighbours[j]
                    if not self.slot(edge(a, b))[0]:
                        fill += 1.0 if self.rule else <double> sizes[a] * sizes[b]
            if self.rule == 2:
                node.score = node.log_table + 3 * log(self.noise[v]) + 1 if fill else 0.0
            else:
                node.score = (fill + 1e-3 * node.log_table) * self.noise[v]
        self.effort += 100
        self.sift(node.place)

    cdef inline bint before(self, intp a, intp b) noexcept nogil:
        if self.nodes[a].stage != self.nodes[b].stage:
            return self.nodes[a].stage < self.nodes[b].stage
        return self.nodes[a].score < self.nodes[b].score or (
            self.nodes[a].score == self.nodes[b].score and a < b
        )

    cdef void sift(self, intp place) noexcept nogil:
        cdef intp other, v = self.heap[place]
        while True:
            other = 2 * place + 1
            if other + 1 < self.n_left and self.before(self.heap[other + 1], self.heap[other]):
                other += 1
            if place and self.before(v, self.heap[(place - 1) // 2]):
                other = (place - 1) // 2
            elif other >= self.n_left or not self.before(self.heap[other], v):
                break
            self.heap[place] = self.heap[other]
            self.nodes[self.heap[place]].place, place = place, other
        self.heap[place], self.nodes[v].place = v, place

    def run(self, double limit):
        """The order and its tables' total size. Past `limit` it stops, and the order is None."""
        cdef int32_t[::1] order = np.empty(self.graph.n_variables, dtype=np.int32)
        cdef intp v, i, j, u, count = 0
        cdef Node* node
        cdef double cost = 0, work = 0
        with nogil:
            for v in range(self.graph.n_variables):
                if self.nodes[v].stage >= 0:
                    self.heap[self.n_left], self.nodes[v].place = v, self.n_left
                    self.n_left += 1
                    self.rescore(v)
            while self.n_left:
                v = order[count] = self.heap[0]
                node = self.nodes + v
                cost += exp(min(node.log_table, 700))
                if cost > limit:
                    break
                work += 20 + node.count * node.count
                if work > 1e6:
                    work = 0
                    with gil:
                        PyErr_CheckSignals()
                count, self.n_left, node.stage = count + 1, self.n_left - 1, -1
                if self.n_left:
                    self.heap[0] = self.heap[self.n_left]
                    self.sift(0)
                self.prune(node)
                for i in range(node.count):
                    u = node.neighbours[i]
                    self.nodes[u].log_table -= node.log_size
                    for j in range(i):
                        self.join(u, node.neighbours[j])
                for i in range(node.count):
                    self.rescore(node.neighbours[i])
        return None if cost > limit else order.base[:count], cost


cdef inline uint64_t edge(intp a, intp b) noexcept nogil:
    return <uint64_t> max(a, b) << 32 | min(a, b)


cdef inline int append(Node* node, intp neighbour, double log_size) except -1 nogil:
    cdef void* grown
    if node.count == node.room:
        grown = PyMem_RawRealloc(node.neighbours, (2 * node.room + 8) * sizeof(int32_t))
        if not grown:
            with gil:
                raise MemoryError
        node.neighbours, node.room = <int32_t*> grown, 2 * node.room + 8
    node.neighbours[node.count] = neighbour
    node.count += 1
    node.log_table += log_size
    return 0
