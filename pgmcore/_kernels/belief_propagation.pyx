"""Loopy belief propagation, sum-product and max-product.

Only the messages from factors are stored. A belief is a variable's own potential times its
messages, and it sends a factor that belief over the factor's message. Bethe's estimate is

    log Z = sum over factors of log Z_f + sum over variables of (1 - degree) log Z_v

where Z_v sums a belief, and Z_f sums a table times its cavities (Yedidia, Freeman and Weiss, 2005).
"""

from cpython.buffer cimport PyBuffer_FillInfo
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, uint8_t, uint32_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport copy, fill, intp, larger, require
from pgmcore._kernels.gathers cimport gather
from pgmcore._kernels.graph cimport Graph, cell_of
from pgmcore._kernels.heap cimport Heap, reprioritize
from pgmcore._kernels.messages cimport (
    Scratch,
    blend_logs,
    blend_ratio,
    blend_ratios,
    find_message,
    largest_change,
    revise,
    shrink,
)
from pgmcore._kernels.products cimport total
from pgmcore._kernels.semiring cimport LOGS, MAXIMA, RATIOS, logarithm, one, over, plus, times, zero
from pgmcore._kernels.strips cimport LONGEST, Strip, Strips
from pgmcore._kernels.vecmath cimport exp, log

import numpy as np

# A ratio needs a state that is not zero. One this far below the best, in logarithms, is beneath
# rounding whatever mild tables say of it; the marginals are given their exact zeros back.
cdef double DEEPEST = 240

cdef enum:  # variables that have no state yet
    UNSEEN = -2
    QUEUED = -1


cdef void make_message(int domain, const Strip* strip, intp slot, Scratch* own) noexcept nogil:
    # Compiled once for each domain, and not again for each caller.
    if domain == RATIOS:
        find_message(RATIOS, strip, slot, own.cavities, own.out, own.spare, own.states)
    elif domain == LOGS:
        find_message(LOGS, strip, slot, own.cavities, own.out, own.spare, own.states)
    else:
        find_message(MAXIMA, strip, slot, own.cavities, own.out, own.spare, own.states)


cdef double log_variables(
    Strips layout, const double* beliefs, intp first, double* sums
) noexcept nogil:
    # The terms of Bethe's estimate for a strip's length of variables.
    cdef const intp* links = &layout.graph.link_offsets[first]
    cdef intp i, s, n = min(LONGEST, layout.graph.n_variables - first)
    cdef int domain = layout.domain
    for i in range(n):
        sums[i] = 1.0 if domain == RATIOS else -INFINITY
        for s in range(layout.first_belief(first + i), layout.first_belief(first + i + 1)):
            sums[i] = plus(domain, sums[i], beliefs[s])
    for i in range(n):
        sums[i] = logarithm(domain, sums[i]) * <double> (1 - links[i + 1] + links[i])
    return total(sums, n)


cdef inline void send_pairs(
    Messages run, int adding, const Strip* strip, Scratch* scratch, double damping, bint at_once
) noexcept nogil:
    # send_strip for two binary variables in ratios, as one loop over local arrays.
    # Terms combine as they do in the domain `adding`.
    cdef double beliefs[2][LONGEST]
    cdef double messages[2][LONGEST]
    cdef double table[3][LONGEST]
    cdef double changes[LONGEST]
    cdef intp i, e, entry, n = strip.n
    cdef double* old = run.messages + strip.messages
    cdef const double* cells[3]  # 01, 10 and 11 of the table, whose 00 is one
    for e in range(3):
        entry = (1 if e < 2 else 0) if strip.potts else e + 1
        if strip.shared or entry == 0:
            fill(table[e], n, strip.table[entry])
            cells[e] = table[e]
        else:
            cells[e] = strip.table + entry * n
    cdef const double* t01 = cells[0]
    cdef const double* t10 = cells[1]
    cdef const double* t11 = cells[2]
    gather(run.beliefs, strip.beliefs, n, &beliefs[0][0])
    gather(run.beliefs, strip.beliefs + n, n, &beliefs[1][0])
    for i in range(n):
        messages[0][i] = blend_ratio(
            plus(adding, old[n + i], t01[i] * beliefs[1][i]),
            plus(adding, t10[i] * old[n + i], t11[i] * beliefs[1][i]), old[i], damping,
        )
        messages[1][i] = blend_ratio(
            plus(adding, old[i], t10[i] * beliefs[0][i]),
            plus(adding, t01[i] * old[i], t11[i] * beliefs[0][i]), old[n + i], damping,
        )
        changes[i] = larger(fabs(messages[0][i] - old[i]) * old[n + i],
                            fabs(messages[1][i] - old[n + i]) * old[i]) / (old[i] * old[n + i])
    for i in range(n):
        scratch.changes[i] = larger(changes[i], scratch.changes[i])
    for e in range(2):
        for i in range(n if at_once else 0):
            revise(RATIOS, run.beliefs + strip.beliefs[e * n + i], old[e * n + i],
                   messages[e][i])
        copy(old + e * n, messages[e], n)


cdef class Messages:
    """The state of one run, on the unary log-potentials that include the evidence."""

    def __cinit__(self, Strips layout not None, const double[::1] unary, *_):
        cdef Graph graph = layout.graph
        cdef intp v, s, first, size = layout.first_belief(graph.n_variables)
        cdef double top
        graph.check(unary, layout.tables)
        self.layout, self.graph, self.unary, self.arena = layout, graph, unary, Arena()
        self.beliefs = self.arena.doubles(size)
        self.messages = self.arena.doubles(layout.n_messages)
        fill(self.messages, layout.n_messages, one(layout.domain))
        if layout.domain != RATIOS:
            self.priors = <double*> &unary[0]  # and is only read
        else:
            self.priors = self.arena.doubles(size)
            for v in range(graph.n_variables):
                first, top = graph.offsets[v], -1e300
                for s in range(first, graph.offsets[v + 1]):
                    top = larger(unary[s], top)
                self.log_scale += larger(unary[first], top - DEEPEST)
                for s in range(first + 1, graph.offsets[v + 1]):
                    self.priors[s - v - 1] = (
                        larger(unary[s] - top, -DEEPEST) - larger(unary[first] - top, -DEEPEST)
                    )
            for s in range(size):
                self.priors[s] = exp(self.priors[s])
        copy(self.beliefs, self.priors, size)

    cdef Scratch scratch(self, Arena arena) except *:
        cdef Scratch scratch
        scratch.cavities = arena.zeros((2 * self.layout.most_rows + 4) * LONGEST)
        scratch.out = scratch.cavities + self.layout.most_rows * LONGEST
        scratch.spare = scratch.out + self.layout.most_rows * LONGEST
        scratch.changes, scratch.sums = scratch.spare + LONGEST, scratch.spare + 2 * LONGEST
        scratch.before = arena.doubles(self.layout.most_rows * LONGEST)
        scratch.states = arena.indices(self.layout.most_rows)
        return scratch

    def send(self, intp start, intp stop, double damping, bint at_once=False, bint backward=False):
        """Renew these strips' messages, and with `at_once` their variables' beliefs.

        Returns the largest relative change in a message.
        """
        require(0 <= start <= stop <= self.layout.n_strips, "strips")
        cdef Arena arena = Arena()
        cdef Scratch scratch = self.scratch(arena)
        cdef const Strip* strip
        cdef double residual = 0
        cdef intp s
        with nogil:
            for s in range(start, stop):
                strip = self.layout.strips + (start + stop - 1 - s if backward else s)
                self.renew(strip, &scratch, damping, at_once)
            for s in range(LONGEST):
                residual = larger(scratch.changes[s], residual)
        return residual

    cdef void renew(
        self, const Strip* strip, Scratch* scratch, double damping, bint at_once
    ) noexcept nogil:
        if self.layout.domain == LOGS:
            self.send_strip(LOGS, strip, scratch, damping, at_once)
        elif self.layout.domain == MAXIMA:
            self.send_strip(MAXIMA, strip, scratch, damping, at_once)
        elif strip.arity == strip.sizes[0] == 2 and strip.rows == 4:
            self.send_binary(strip, scratch, damping, at_once)
        else:
            self.send_strip(RATIOS, strip, scratch, damping, at_once)

    cdef inline void find_cavities(
        self, int domain, const Strip* strip, double* out
    ) noexcept nogil:
        cdef intp slot, s, i, n = strip.n, skip = domain == RATIOS
        cdef const double* message = self.messages + strip.messages
        for slot in range(strip.arity):
            fill(out, n * skip, 1)
            for s in range(skip, strip.sizes[slot]):
                gather(self.beliefs + s - skip, strip.beliefs + slot * n, n, out + s * LONGEST)
                for i in range(n):
                    out[s * LONGEST + i] = over(domain, out[s * LONGEST + i], message[i])
                message += n
            out += strip.sizes[slot] * LONGEST

    cdef inline void send_strip(
        self, int domain, const Strip* strip, Scratch* scratch, double damping, bint at_once
    ) noexcept nogil:
        cdef intp slot, s, i, size, n = strip.n, skip = domain == RATIOS
        cdef double* message = self.messages + strip.messages
        self.find_cavities(domain, strip, scratch.cavities)
        if domain == RATIOS and strip.arity > 2:
            shrink(strip, scratch, False)
        for slot in range(strip.arity):
            size = strip.sizes[slot]
            make_message(domain, strip, slot, scratch)
            if domain == RATIOS:
                blend_ratios(scratch, message, size, n, damping)
            else:
                blend_logs(scratch, message, size, n, damping)
            for s in range(size - skip):
                for i in range(n if at_once else 0):
                    revise(domain, self.beliefs + strip.beliefs[slot * n + i] + s, message[i],
                           scratch.out[(s + skip) * LONGEST + i])
                copy(message, scratch.out + (s + skip) * LONGEST, n)
                message += n

    cdef inline void send_binary(
        self, const Strip* strip, Scratch* scratch, double damping, bint at_once
    ) noexcept nogil:
        send_pairs(self, RATIOS, strip, scratch, damping, at_once)

    def collect(self, intp start, intp stop):
        """Renew these variables' beliefs from their messages."""
        require(0 <= start <= stop <= self.graph.n_variables, "variables")
        with nogil:
            if self.layout.domain != RATIOS:
                self.collect_range(LOGS, False, start, stop)
            elif self.graph.n_states == 2 * self.graph.n_variables and self.graph.widest == 2:
                self.collect_range(RATIOS, True, start, stop)
            else:
                self.collect_range(RATIOS, False, start, stop)

    cdef inline void collect_range(
        self, int domain, bint binary, intp start, intp stop
    ) noexcept nogil:
        cdef const intp* link_offsets = &self.graph.link_offsets[0]
        cdef const uint32_t* inbox = self.layout.inbox
        cdef const uint8_t* steps = self.layout.steps
        cdef const double* messages = self.messages
        cdef intp v, s, r, link, first, skip = domain == RATIOS
        cdef intp size
        cdef double belief
        cdef double tile[4]
        for v in range(start, stop):
            first = v if binary else self.graph.offsets[v] - skip * v
            size = 1 if binary else self.graph.sizes[v] - skip
            # Four states at a time share each link's lookup, and their loads overlap.
            for s in range(0, size - 3, 4):
                for r in range(4):
                    tile[r] = self.priors[first + s + r]
                for link in range(link_offsets[v], link_offsets[v + 1]):
                    for r in range(4):
                        tile[r] = times(domain, tile[r],
                                        messages[inbox[link] + (s + r) * steps[link]])
                for r in range(4):
                    self.beliefs[first + s + r] = tile[r]
            for s in range(size & ~3, size):
                belief, link = self.priors[first + s], link_offsets[v]
                while link + 4 <= link_offsets[v + 1]:
                    for r in range(4):
                        belief = times(domain, belief,
                                       messages[inbox[link + r] + s * steps[link + r]])
                    link += 4
                for r in range(link, link_offsets[v + 1]):
                    belief = times(domain, belief, messages[inbox[r] + s * steps[r]])
                self.beliefs[first + s] = belief

    def log_beliefs(self):
        """Each variable's unnormalised log-beliefs, laid out like the unary potentials."""
        cdef double[::1] out = np.ones(self.graph.n_states)
        cdef intp v, s
        if self.layout.domain != RATIOS:
            copy(&out[0], self.beliefs, len(out))
            return out.base
        for v in range(self.graph.n_variables):
            for s in range(self.graph.offsets[v] + 1, self.graph.offsets[v + 1]):
                out[s] = self.beliefs[s - v - 1] / self.priors[s - v - 1]
        for s in range(out.shape[0]):
            out[s] = self.unary[s] + log(out[s])
        return out.base

    def log_partition(self):
        """Bethe's estimate. No belief may be all zeros."""
        cdef Arena arena = Arena()
        cdef Scratch scratch = self.scratch(arena)
        cdef double result = self.log_scale + self.layout.log_scale
        cdef int domain = self.layout.domain
        cdef intp s
        with nogil:
            for s in range(self.layout.n_strips):
                if domain == RATIOS:
                    result += self.log_strip(RATIOS, self.layout.strips + s, &scratch)
                else:
                    result += self.log_strip(LOGS, self.layout.strips + s, &scratch)
            for s in range((self.graph.n_variables + LONGEST - 1) // LONGEST):
                result += log_variables(self.layout, self.beliefs, s * LONGEST, scratch.sums)
        return result

    cdef inline double log_strip(
        self, int domain, const Strip* strip, Scratch* scratch
    ) noexcept nogil:
        cdef intp s, i, n = strip.n
        cdef double* sums = scratch.sums
        self.find_cavities(domain, strip, scratch.cavities)
        cdef double result = shrink(strip, scratch, True) if domain == RATIOS else 0.0
        make_message(domain, strip, 0, scratch)
        fill(sums, n, zero(domain))
        for s in range(strip.sizes[0]):
            for i in range(n):
                sums[i] = plus(domain, sums[i], times(
                    domain, scratch.out[s * LONGEST + i], scratch.cavities[s * LONGEST + i]
                ))
        for i in range(n):
            sums[i] = logarithm(domain, sums[i])
        return result + total(sums, n)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        cdef intp size = self.layout.n_messages * sizeof(double)
        PyBuffer_FillInfo(buffer, self, self.messages, size, False, flags)

    def log_cavities(self, bint last):
        """Every factor's cavities, as [slot, state], and where each factor's begin.

        With `last` they overwrite the messages if they fit, each strip's in the place of its own.
        """
        cdef Arena arena = Arena()
        cdef Scratch scratch = self.scratch(arena)
        cdef intp[::1] starts = np.empty(self.graph.n_factors, dtype=np.intp)
        cdef intp size = self.layout.n_messages + self.layout.skip * len(self.graph.links)
        cdef double[::1] out = (
            np.frombuffer(self) if last and size == self.layout.n_messages else np.empty(size)
        )
        cdef const Strip* strip
        cdef intp s, i, row, at = 0
        for s in range(self.layout.n_strips):
            strip = self.layout.strips + s
            self.find_cavities(self.layout.domain, strip, scratch.cavities)
            for i in range(strip.n):
                starts[self.layout.order[strip.first + i]] = at
                for row in range(strip.rows):
                    out[at + row] = scratch.cavities[row * LONGEST + i]
                at += strip.rows
        return np.log(out) if self.layout.domain == RATIOS else out.base, starts.base


def has_binary_ratios(Strips layout not None):
    """Whether `BinaryMaxima` can run on it."""
    cdef intp s
    for s in range(layout.n_strips):
        if layout.strips[s].arity != 2:
            return False
    return (layout.domain == RATIOS and layout.graph.widest == 2
            and layout.graph.n_states == 2 * layout.graph.n_variables)


cdef class BinaryMaxima(Messages):
    """Max-product on a layout for sums, whose ratios take half the memory of logarithms."""

    def __cinit__(self, layout, *_):
        require(has_binary_ratios(layout), "binary pairs")

    cdef void renew(
        self, const Strip* strip, Scratch* scratch, double damping, bint at_once
    ) noexcept nogil:
        send_pairs(self, MAXIMA, strip, scratch, damping, at_once)

    def decode(self):
        """Two assignments. In the second each variable takes its own best state.

        In the first it does so given its neighbours that came before it, breadth first. That is a
        mode on a tree even where there are ties.
        """
        cdef Graph graph = self.graph
        cdef int32_t[:, ::1] out = np.full((2, graph.n_variables), UNSEEN, dtype=np.int32)
        cdef int32_t* states = &out[0, 0]
        cdef int32_t* queue = &out[1, 0]
        cdef intp root, v, u, link, cell, step, head = 0, tail = 0
        cdef const int32_t* scope
        cdef const double* tables = &self.layout.tables[0] if len(self.layout.tables) else NULL
        cdef double odds, pull
        for root in range(graph.n_variables):
            if states[root] == UNSEEN:
                queue[tail], tail = root, tail + 1
            while head < tail:
                v, head = queue[head], head + 1
                odds, pull = self.beliefs[v], 0
                for link in range(graph.link_offsets[v], graph.link_offsets[v + 1]):
                    scope = &graph.scopes[2 * <intp> graph.links[link]]
                    u = scope[scope[0] == v]
                    if states[u] == UNSEEN:
                        queue[tail], states[u], tail = u, QUEUED, tail + 1
                    elif states[u] != QUEUED:
                        cell = cell_of(graph, graph.links[link], states, v, &step)
                        pull += tables[cell + step] - tables[cell]
                        odds /= self.messages[self.layout.inbox[link]]
                states[v] = odds * exp(pull) > 1
        for v in range(graph.n_variables):
            out[1, v] = self.beliefs[v] > 1
        return out.base


cdef class Agenda:
    """The residual schedule, on a layout with one factor in each strip, in their own order.

    A factor's priority is the sum of the changes in the messages that reached its variables since
    it last sent. That estimates its own change without computing it (Sutton and McCallum, 2007).
    """

    cdef Messages run
    cdef Heap heap

    def __cinit__(self, Messages run not None):
        cdef intp f, n = run.graph.n_factors
        require(run.layout.n_strips == n and np.array_equal(run.layout.order, np.arange(n)),
                "one factor a strip")
        self.run, self.heap.n, self.heap.priorities = run, n, run.arena.doubles(n)
        self.heap.items, self.heap.places = run.arena.indices(n), run.arena.indices(n)
        for f in range(n):
            self.heap.items[f], self.heap.places[f], self.heap.priorities[f] = f, f, INFINITY

    def send(self, intp n_updates, double damping, double tol):
        """Renew the most urgent factors, while any reaches `tol`. Returns the priority left."""
        cdef Arena arena = Arena()
        cdef Scratch scratch = self.run.scratch(arena)
        cdef Heap* heap = &self.heap
        if not heap.n:
            return 0.0
        with nogil:
            while n_updates > 0 and heap.priorities[heap.items[0]] >= tol:
                self.send_factor(heap.items[0], &scratch, damping)
                n_updates -= 1
        return heap.priorities[heap.items[0]]

    cdef void send_factor(self, intp f, Scratch* scratch, double damping) noexcept nogil:
        cdef const Strip* strip = self.run.layout.strips + f
        cdef const double* new = self.run.messages + strip.messages
        cdef const double* old = scratch.before
        cdef intp slot, size, v, link, other, skip = self.run.layout.skip
        cdef double change, most = 0
        copy(scratch.before, new, strip.rows - skip * strip.arity)
        self.run.renew(strip, scratch, damping, True)
        for slot in range(strip.arity):
            size = strip.sizes[slot] - skip
            change = largest_change(self.run.layout.domain, old, new, size)
            old, new, most = old + size, new + size, larger(change, most)
            v = self.run.graph.scopes[self.run.graph.scope_offsets[f] + slot]
            if change == 0:
                continue
            for link in range(self.run.graph.link_offsets[v], self.run.graph.link_offsets[v + 1]):
                other = self.run.graph.links[link]
                if other != f:
                    reprioritize(&self.heap, other, self.heap.priorities[other] + change)
        reprioritize(&self.heap, f, most * damping / (1 - damping))  # what damping held back
