"""Cluster moves for Potts and Ising models, in a field.

An edge is satisfied if its states are equal, or for a negative coupling unequal. It then bonds
with probability 1 - exp(-|coupling|). Given the bonds, the states of a cluster all turn by one
step d, modulo the number of states, drawn in proportion to

    exp(sum over the cluster of unary[v, state[v] + d])

Swendsen and Wang (1987) turn every cluster; Wolff (1989) grows one from a random variable.
"""

from libc.math cimport exp, expm1, fabs
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport add, fill, intp, larger, require
from pgmcore._kernels.graph cimport Graph
from pgmcore._kernels.sampler cimport Sampler
from pgmcore._kernels.uniforms cimport Streams, fill_uniform, seed_streams

import numpy as np

cdef enum:
    STOCK = 256


cdef struct Link:
    double chance
    int32_t other
    int32_t unequal


cdef class ClusterChain(Sampler):
    """One chain, from `start`, which must have positive probability.

    With `single`, a sweep is `n_clusters` of Wolff's moves. While that is zero, a sweep goes on
    until it has turned as many variables as there are, which is biased and only fit for burn-in.
    """

    cdef Arena arena
    cdef Streams streams
    cdef const double[::1] unary, couplings
    cdef Link* links
    cdef int32_t* members
    cdef uint8_t* taken
    cdef double* weights
    cdef double stock[STOCK]
    cdef intp in_stock
    cdef double coldness
    cdef bint single, level  # level: no variable prefers a state
    cdef public intp n_clusters, n_grown, n_turned

    def __cinit__(
        self, Graph graph not None, const double[::1] unary, const double[::1] couplings,
        bint single, start, seed,
    ):
        cdef intp v, f, link, n = graph.n_variables
        require(len(unary) == graph.n_states == n * graph.widest > 0, "unary")
        require(len(couplings) == graph.n_factors, "couplings")
        for f in range(graph.n_factors):
            require(graph.scope_offsets[f + 1] == 2 * f + 2, "pairs")
        self.graph, self.unary, self.couplings, self.single = graph, unary, couplings, single
        self.arena, self.states = Arena(), np.array(start, dtype=np.int32)
        graph.check_states(self.states.base[None], 0)
        seed_streams(&self.streams, seed)
        self.links = <Link*> self.arena.take(2 * graph.n_factors, sizeof(Link))
        self.members = <int32_t*> self.arena.take(n, sizeof(int32_t))
        self.taken = <uint8_t*> self.arena.take(n, 1)
        memset(self.taken, 0, n)
        self.weights, self.level = self.arena.zeros(graph.widest), True
        for v in range(graph.n_states):
            self.level &= unary[v] == unary[v - v % graph.widest]
        for v in range(n):
            for link in range(graph.link_offsets[v], graph.link_offsets[v + 1]):
                f = graph.links[link]
                self.links[link].other = graph.scopes[2 * f + (graph.scopes[2 * f] == v)]
                self.links[link].unequal = couplings[f] < 0
        self.cool(1)

    cdef void cool(self, double coldness) noexcept nogil:
        cdef intp link
        self.coldness = coldness
        for link in range(2 * self.graph.n_factors):
            self.links[link].chance = -expm1(
                -coldness * fabs(self.couplings[self.graph.links[link]])
            )

    cdef inline double uniform(self) noexcept nogil:
        if not self.in_stock:
            fill_uniform(&self.streams, self.stock, STOCK)
            self.in_stock = STOCK
        self.in_stock -= 1
        return self.stock[self.in_stock]

    cdef void sweep(self, intp n_sweeps, double coldness, double* sums) noexcept nogil:
        cdef intp _sweep, v, n = self.graph.n_variables
        if coldness != self.coldness:
            self.cool(coldness)
        for _sweep in range(n_sweeps):
            if self.single:
                self.turn_some()
                for v in range(n if sums else 0):
                    sums[v * self.graph.widest + self.states[v]] += 1
                continue
            for v in range(n):
                if not self.taken[v]:
                    self.turn(self.grow(v), sums)
            memset(self.taken, 0, n)

    cdef void turn_some(self) noexcept nogil:
        cdef intp i, size, grown = 0, turned = 0, n = self.graph.n_variables
        cdef bint counted = self.n_clusters and self.coldness == 1  # colder clusters are larger
        while grown < self.n_clusters if counted else turned < n:
            size = self.grow(<intp> (self.uniform() * n))
            self.turn(size, NULL)
            for i in range(size):
                self.taken[self.members[i]] = False
            grown, turned = grown + 1, turned + size
        self.n_grown += grown
        self.n_turned += turned

    cdef intp grow(self, intp root) noexcept nogil:
        # Fill `members` and return their number. An edge is tried from one end only.
        cdef const int32_t* states = &self.states[0]
        cdef const intp* offsets = &self.graph.link_offsets[0]
        cdef uint8_t* taken = self.taken
        cdef intp v, u, link, done = 0, size = 1
        self.members[0], taken[root] = root, True
        while done < size:
            v = self.members[done]
            done += 1
            for link in range(offsets[v], offsets[v + 1]):
                u = self.links[link].other
                if ((taken[u] == 0) & ((states[u] != states[v]) == self.links[link].unequal)
                        and self.uniform() < self.links[link].chance):
                    self.members[size], taken[u] = u, True
                    size += 1
        return size

    cdef void turn(self, intp size, double* sums) noexcept nogil:
        cdef intp i, v, s, d, step = 0, K = self.graph.widest
        cdef double* weights = self.weights
        cdef double target, running = 0
        if sums or not self.level:
            self.weigh(size)
        if self.level:
            step = <intp> (self.uniform() * K)
        else:
            target = self.uniform()
            for d in range(K):
                if weights[d] > 0 and running <= target:
                    step = d
                running += weights[d]
        for i in range(size):
            v = self.members[i]
            s = self.states[v]
            if sums:
                add(sums + v * K + s, weights, K - s)
                add(sums + v * K, weights + K - s, s)
            self.states[v] = s + step - (K if s + step >= K else 0)

    cdef void weigh(self, intp size) noexcept nogil:
        # The probability of each step.
        cdef intp i, s, d, K = self.graph.widest
        cdef double* weights = self.weights
        cdef const double* own
        cdef double top, total = 0
        if self.level:
            fill(weights, K, 1.0 / K)
            return
        fill(weights, K, 0)
        for i in range(size):
            own, s = &self.unary[self.members[i] * K], self.states[self.members[i]]
            add(weights, own + s, K - s)
            add(weights + K - s, own, s)
        top = weights[0]
        for d in range(K):
            top = larger(top, weights[d])
        for d in range(K):
            weights[d] = exp(self.coldness * (weights[d] - top))
            total += weights[d]
        for d in range(K):
            weights[d] /= total
