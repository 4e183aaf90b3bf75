"""Gibbs sampling where some variables follow from others, and so can never change alone.

A rule is a factor that allows one state of its last variable, the follower, for each setting of
the rest. A sweep draws each other variable, a leader, together with all that follows from it.

Evidence on a follower can pin its leaders one by one, as a known sum does. So two of them at a time
also get uniform proposals, under Metropolis's test.
"""

from libc.math cimport INFINITY, exp

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport add, intp, larger, require
from pgmcore._kernels.graph cimport Graph, cell_of
from pgmcore._kernels.heap cimport Heap, reprioritize
from pgmcore._kernels.rng cimport Bits, bits_of, uniform, up_to
from pgmcore._kernels.sampler cimport Sampler

import numpy as np


cdef class FollowingChain(Sampler):
    """One chain, from `start`, which must have positive probability.

    `rules` lists those factors, each after any that sets one of its inputs.
    """

    cdef Arena arena
    cdef object generator
    cdef Bits* bits
    cdef const double[::1] unary, tables
    cdef const intp[::1] rules
    cdef intp[::1] ranks  # of each variable's rule, or -1 for a leader
    cdef Heap waiting  # the rules whose inputs have changed, the earliest first
    cdef double* values  # of each factor
    cdef double* weights
    cdef double gain  # of the finite potentials, since it was last cleared
    cdef intp n_zeros

    def __cinit__(
        self, Graph graph not None, const double[::1] unary, const double[::1] tables,
        const intp[::1] rules, start, generator,
    ):
        cdef intp rank, f, at, step, n = len(rules)
        graph.check(unary, tables)
        self.graph, self.unary, self.tables, self.rules = graph, unary, tables, rules
        self.arena, self.states = Arena(), np.array(start, dtype=np.int32)
        graph.check_states(self.states.base[None], 0)
        self.generator, self.bits = generator, bits_of(generator)
        self.ranks = np.full(graph.n_variables, -1, dtype=np.intp)
        self.waiting = Heap(n, self.arena.indices(n), self.arena.indices(n), self.arena.doubles(n))
        require(n > 0, "rules")
        for rank in range(n):
            require(0 <= rules[rank] < graph.n_factors, "rules")
            require(self.ranks[self.last_of(rules[rank])] < 0, "rules")
            self.ranks[self.last_of(rules[rank])] = rank
            self.waiting.items[rank] = self.waiting.places[rank] = rank
            self.waiting.priorities[rank] = 0
        for rank in range(n):
            f = rules[rank]
            require(graph.scope_offsets[f + 1] - graph.scope_offsets[f] > 1, "inputs")
            for at in range(graph.scope_offsets[f], graph.scope_offsets[f + 1] - 1):
                require(self.ranks[graph.scopes[at]] < rank, "the order of the rules")
        self.values = self.arena.doubles(graph.n_factors)
        self.weights = self.arena.doubles(graph.widest)
        for f in range(graph.n_factors):
            self.values[f] = tables[cell_of(graph, f, &self.states[0], -1, &step)]

    cdef void sweep(self, intp n_sweeps, double coldness, double* sums) noexcept nogil:
        cdef intp _sweep, _try, v
        for _sweep in range(n_sweeps):
            for v in range(self.graph.n_variables):
                if self.ranks[v] < 0:
                    self.redraw(v, coldness)
                    if sums:
                        add(sums + self.graph.offsets[v], self.weights, self.graph.sizes[v])
                    continue
                for _try in range(self.graph.sizes[v] if self.is_limited(v) else 0):
                    self.shuffle(v, coldness)
                if sums:
                    sums[self.graph.offsets[v] + self.states[v]] += 1

    cdef void redraw(self, intp v, double coldness) noexcept nogil:
        # Leaves the conditional distribution in `weights`.
        cdef intp s, first = self.states[v], chosen = first, K = self.graph.sizes[v]
        cdef double top = 0, total = 0, left
        self.gain = 0
        for s in range(K):
            self.weights[s] = 0 if s == first else -INFINITY
            if s != first and self.unary[self.graph.offsets[v] + s] > -INFINITY:
                self.move(v, s)
                self.weights[s] = -INFINITY if self.n_zeros else self.gain
                top = larger(top, self.weights[s])
        for s in range(K):
            self.weights[s] = exp(coldness * (self.weights[s] - top))
            total += self.weights[s]
        left = uniform(self.bits)
        for s in range(K):
            self.weights[s] /= total
            if self.weights[s] > 0 and left >= 0:
                chosen = s
            left -= self.weights[s]
        self.move(v, chosen)

    cdef bint is_limited(self, intp v) noexcept nogil:
        cdef intp at
        for at in range(self.graph.offsets[v], self.graph.offsets[v + 1]):
            if self.unary[at] == -INFINITY:
                return True
        return False

    cdef void shuffle(self, intp follower, double coldness) noexcept nogil:
        cdef intp u = self.some_leader(follower), v = self.some_leader(follower)
        cdef intp old_u = self.states[u], old_v = self.states[v]
        self.gain = 0
        self.move(u, up_to(self.bits, self.graph.sizes[u] - 1))
        self.move(v, up_to(self.bits, self.graph.sizes[v] - 1))
        if self.n_zeros or uniform(self.bits) >= exp(coldness * self.gain):
            self.move(u, old_u)
            self.move(v, old_v)

    cdef intp some_leader(self, intp v) noexcept nogil:
        cdef const intp* scope
        while self.ranks[v] >= 0:
            scope = &self.graph.scope_offsets[self.rules[self.ranks[v]]]
            v = self.graph.scopes[scope[0] + <intp> up_to(self.bits, scope[1] - scope[0] - 2)]
        return v

    cdef void move(self, intp leader, intp state) noexcept nogil:
        cdef intp rank, v, s, cell, step
        self.put(leader, state)
        while self.waiting.priorities[self.waiting.items[0]] > 0:
            rank = self.waiting.items[0]
            v, s = self.last_of(self.rules[rank]), 0
            cell = cell_of(self.graph, self.rules[rank], &self.states[0], v, &step)
            while s < self.graph.sizes[v] - 1 and self.tables[cell + s] == -INFINITY:
                s += 1
            self.put(v, s)
            reprioritize(&self.waiting, rank, 0)

    cdef void put(self, intp v, intp state) noexcept nogil:
        cdef intp link, f, rank, step, at = self.graph.offsets[v]
        cdef double value
        if state == self.states[v]:
            return
        self.trade(self.unary[at + self.states[v]], self.unary[at + state])
        self.states[v] = state
        for link in range(self.graph.link_offsets[v], self.graph.link_offsets[v + 1]):
            f = self.graph.links[link]
            value = self.tables[cell_of(self.graph, f, &self.states[0], -1, &step)]
            self.trade(self.values[f], value)
            self.values[f], rank = value, self.ranks[self.last_of(f)]
            if value == -INFINITY and rank > self.ranks[v] and self.rules[rank] == f:
                reprioritize(&self.waiting, rank, self.waiting.n - rank)

    cdef inline void trade(self, double old, double new) noexcept nogil:
        self.n_zeros += (new == -INFINITY) - (old == -INFINITY)
        self.gain += (new if new > -INFINITY else 0) - (old if old > -INFINITY else 0)

    cdef inline intp last_of(self, intp factor) noexcept nogil:
        return self.graph.scopes[self.graph.scope_offsets[factor + 1] - 1]
