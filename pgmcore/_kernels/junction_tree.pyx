"""Exact inference on a tree of buckets, for one set of unary potentials or several side by side.

    up:    message[separator] = log sum over the variable of exp(the sum of the bucket's operands)
    down:  P(variable, separator) = P(separator) times the same exponentials, normalised

Going up is in logarithms, so nothing underflows. A bucket's own table is never stored: each pass
builds it a chunk at a time, in cache. Going down adds P into a twin of every operand, which gives
the children their P(separator), and the variable and the factors their marginals.

Unary potentials and messages have a last axis over the sets; the factors' tables do not.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.buckets cimport FACTOR, MESSAGE, UNARY, Bucket, Buckets, Operand
from pgmcore._kernels.common cimport (
    LANES, add, copy, fill, intp, larger, require, round_up, stride_for,
)
from pgmcore._kernels.graph cimport Graph
from pgmcore._kernels.products cimport total
from pgmcore._kernels.vecmath cimport exp_bounded, exponentiate, log, scale_columns

import numpy as np

cdef enum:
    CHUNK = 512


# How an operand's entries lie along a chunk: in runs that are either consecutive or one entry.
cdef struct Layout:
    intp run
    bint consecutive
    intp* starts


cdef class Propagation:
    """`unary` is [state, set]. `poll` is called now and then, and may raise."""

    cdef Buckets tree
    cdef Graph graph
    cdef Arena arena
    cdef object inputs, poll
    cdef const double* values[3]
    cdef double* sums[3]
    cdef double* messages
    cdef intp n_sets, chunk, stride, n_outer
    cdef double* logs
    cdef double* shifts
    cdef double* totals
    cdef Layout* layouts
    cdef intp* places
    cdef intp* digits
    cdef intp* starts
    cdef double work

    def __cinit__(
        self, Buckets tree not None, const double[:, ::1] unary, const double[::1] tables, poll
    ):
        require(len(unary) == tree.graph.n_states and len(tables) == tree.graph.n_cells,
                "potentials")
        require(0 < unary.shape[1] <= CHUNK, "sets")
        self.tree, self.graph, self.arena, self.poll = tree, tree.graph, Arena(), poll
        self.n_sets = unary.shape[1]
        cdef double[::1] messages = np.empty(<intp> tree.n_messages * self.n_sets + 1)
        cdef intp p, cells = 0, places = 0, widest = 0
        self.inputs, self.messages = (unary, tables, messages), &messages[0]
        self.values[UNARY], self.values[MESSAGE] = &unary[0, 0], self.messages
        self.values[FACTOR] = &tables[0] if len(tables) else NULL
        for p in range(tree.n_buckets):
            self.find_chunk(tree.buckets + p)
            cells = max(cells, self.graph.sizes[tree.buckets[p].variable] * self.stride)
            places = max(places, tree.buckets[p].n_operands * (self.chunk // self.n_sets))
            widest = max(widest, self.stride)
        self.logs = self.arena.doubles(cells + 2 * widest)
        self.shifts, self.totals = self.logs + cells, self.logs + cells + widest
        self.layouts = <Layout*> self.arena.take(tree.most_operands, sizeof(Layout))
        self.places = self.arena.indices(tree.most_operands + tree.most_axes + places)
        self.digits = self.places + tree.most_operands
        self.starts = self.digits + tree.most_axes

    cdef void find_chunk(self, const Bucket* bucket) noexcept nogil:
        # A chunk is the sets and as many of the last axes as fit; the others are outer.
        self.n_outer, self.chunk = bucket.n_axes, self.n_sets
        while self.n_outer and (
            self.chunk < LANES
            or self.chunk * self.graph.sizes[bucket.axes[self.n_outer - 1]] <= CHUNK
        ):
            self.n_outer -= 1
            self.chunk *= self.graph.sizes[bucket.axes[self.n_outer]]
        self.stride = stride_for(self.chunk)

    cdef inline intp scale(self, const Operand* operand) noexcept nogil:
        return 1 if operand.kind == FACTOR else self.n_sets

    cdef void open(self, const Bucket* bucket) noexcept nogil:
        cdef intp o, axis, size, step, count, s, i
        cdef intp* starts = self.starts
        cdef const Operand* operand
        cdef Layout* layout
        self.find_chunk(bucket)
        for axis in range(self.n_outer):
            self.digits[axis] = 0
        for o in range(bucket.n_operands):
            operand, layout = bucket.operands + o, self.layouts + o
            self.places[o] = operand.start * self.scale(operand)
            layout.run, layout.starts = self.n_sets, starts
            layout.consecutive = operand.kind != FACTOR
            starts[0], count = 0, 1
            for axis in range(bucket.n_axes - 1, self.n_outer - 1, -1):
                size = self.graph.sizes[bucket.axes[axis]]
                step = operand.steps[axis + 1] * self.scale(operand)
                if layout.run == 1 and count == 1:
                    layout.consecutive = step == 1
                if count == 1 and step == (layout.run if layout.consecutive else 0):
                    layout.run *= size
                    continue
                for s in range(1, size):
                    for i in range(count):
                        starts[s * count + i] = starts[i] + s * step
                count *= size
            starts += count

    cdef int move_on(self, const Bucket* bucket) except -1 nogil:
        cdef intp o, axis, size, change, step
        for axis in range(self.n_outer - 1, -1, -1):
            size = self.graph.sizes[bucket.axes[axis]]
            change = 1 if self.digits[axis] + 1 < size else 1 - size
            self.digits[axis] += change
            for o in range(bucket.n_operands):
                step = bucket.operands[o].steps[axis + 1] * self.scale(bucket.operands + o)
                self.places[o] += change * step
            if change == 1:
                break
        self.work += (self.chunk + 20) * bucket.n_operands * self.graph.sizes[bucket.variable]
        if self.work > 3e7:
            self.work = 0
            with gil:
                self.poll()
        return 0

    cdef void build(self, const Bucket* bucket) noexcept nogil:
        # The chunk's sums of operands, as logs[state, entry].
        cdef intp o, s, step
        cdef const Operand* operand
        for s in range(self.graph.sizes[bucket.variable]):
            fill(self.logs + s * self.stride, round_up(self.chunk, LANES), 0)
            for o in range(bucket.n_operands):
                operand = bucket.operands + o
                step = operand.steps[0] * self.scale(operand)
                spread(self.values[operand.kind] + self.places[o] + s * step, self.layouts + o,
                       self.chunk, self.logs + s * self.stride)

    def collect(self, intp n_summed):
        """For each set, sum out the first `n_summed` variables and maximise the rest."""
        cdef double[::1] result = np.zeros(self.n_sets)
        cdef const Bucket* bucket
        cdef double* message
        cdef intp p, s, i, size
        with nogil:
            for p in range(self.tree.n_constants):
                for i in range(self.n_sets):
                    result[i] += self.values[FACTOR][self.tree.constants[p]]
            for p in range(self.tree.n_buckets):
                bucket = self.tree.buckets + p
                size = self.graph.sizes[bucket.variable]
                message = self.messages + bucket.start * self.n_sets
                self.open(bucket)
                while message < self.messages + (bucket.start + bucket.size) * self.n_sets:
                    self.build(bucket)
                    if p < n_summed:
                        exponentiate(self.logs, size, round_up(self.chunk, LANES), self.stride,
                                     self.shifts, self.totals)
                        for i in range(round_up(self.chunk, LANES)):
                            self.logs[i] = self.shifts[i] + log(self.totals[i])
                    else:
                        for s in range(1, size):
                            for i in range(self.chunk):
                                self.logs[i] = larger(self.logs[s * self.stride + i], self.logs[i])
                    copy(message, self.logs, self.chunk)
                    message += self.chunk
                    self.move_on(bucket)
                if bucket.n_axes == 0:
                    add(&result[0], self.logs, self.n_sets)
        return result.base

    def roots(self):
        """After `collect`, each connected part's result for the first set, at its last variable."""
        cdef double[::1] out = np.zeros(self.graph.n_variables)
        cdef const Bucket* bucket
        cdef intp p
        for p in range(self.tree.n_buckets):
            bucket = self.tree.buckets + p
            if bucket.n_axes == 0:
                out[bucket.variable] = self.messages[bucket.start * self.n_sets]
        return out.base

    def distribute(
        self, const double[::1] weights, double[:, ::1] marginals, double[::1] counts,
        intp n_last=0, const double[::1] scales=None,
    ):
        """After summing, add each set's weighted marginals, and the factors' to any `counts`.

        A positive `n_last` stops after that many buckets. With `scales`, each connected part has a
        further weight, at its last variable, and the constants, which are in no part, do not count.
        """
        require(scales is None or len(scales) == self.graph.n_variables, "scales")
        require(len(weights) == marginals.shape[1] == self.n_sets, "sets")
        require(len(marginals) == self.graph.n_states, "marginals")
        require(counts is None or len(counts) == self.graph.n_cells, "counts")
        cdef double[::1] separators = np.zeros(<intp> self.tree.n_messages * self.n_sets + 1)
        cdef intp lowest = max(self.tree.n_buckets - n_last, 0) if n_last else 0
        self.sums[UNARY], self.sums[MESSAGE] = &marginals[0, 0], &separators[0]
        self.sums[FACTOR] = NULL if counts is None or not len(counts) else &counts[0]
        cdef const Bucket* bucket
        cdef intp p, at, i
        with nogil:
            for p in range(self.tree.n_constants if self.sums[FACTOR] and scales is None else 0):
                counts[self.tree.constants[p]] += total(&weights[0], self.n_sets)
            for p in range(self.tree.n_buckets - 1, lowest - 1, -1):
                bucket = self.tree.buckets + p
                at = bucket.start * self.n_sets
                for i in range(0 if bucket.n_axes else self.n_sets):
                    separators[at + i] = weights[i] * (
                        1 if scales is None else scales[bucket.variable]
                    )
                self.open(bucket)
                while at < (bucket.start + bucket.size) * self.n_sets:
                    self.build(bucket)
                    self.pass_down(bucket, &separators[at])
                    at += self.chunk
                    self.move_on(bucket)

    cdef void pass_down(self, const Bucket* bucket, const double* separator) noexcept nogil:
        cdef intp s, o, i, size = self.graph.sizes[bucket.variable]
        cdef const Operand* operand
        cdef double* joint
        cdef double* factors = self.totals
        exponentiate(self.logs, size, round_up(self.chunk, LANES), self.stride, self.shifts,
                     factors)
        for i in range(self.chunk):
            factors[i] = separator[i] / larger(factors[i], 1)
        scale_columns(self.logs, size, self.chunk, self.stride, factors)
        for s in range(size):
            joint = self.logs + s * self.stride
            for o in range(bucket.n_operands):
                operand = bucket.operands + o
                if self.sums[operand.kind]:
                    fold(joint, self.layouts + o, self.chunk, self.sums[operand.kind]
                         + self.places[o] + s * operand.steps[0] * self.scale(operand))

    def choose(self, int32_t[:, ::1] states, const intp[::1] sets, intp n_summed,
               const double[:, ::1] uniforms):
        """Fill in each row, for its set, going back up the order as far as `n_summed`.

        A variable takes its best state, or one drawn with uniforms[row, bucket] if there are any.
        """
        require(states.shape[1] == self.graph.n_variables and len(sets) == len(states), "states")
        cdef bint drawing = uniforms is not None
        require(not drawing or uniforms.base.shape == (len(sets), self.tree.n_buckets), "uniforms")
        cdef intp row, p, s, size, best
        cdef double top, left
        cdef const Bucket* bucket
        for row in range(sets.shape[0]):
            require(0 <= sets[row] < self.n_sets and n_summed >= 0, "sets")
        with nogil:
            for row in range(sets.shape[0]):
                for p in range(self.tree.n_buckets - 1, n_summed - 1, -1):
                    bucket = self.tree.buckets + p
                    size, best = self.graph.sizes[bucket.variable], 0
                    self.condition(bucket, &states[row, 0], sets[row])
                    for s in range(size):
                        best = s if self.logs[s] > self.logs[best] else best
                    if drawing and self.logs[best] > -INFINITY:
                        top, left = self.logs[best], 0
                        for s in range(size):
                            left += exp_bounded(self.logs[s] - top)
                            self.logs[s] = left
                        best = 0
                        for s in range(size - 1):
                            best += self.logs[s] <= uniforms[row, p] * left
                    states[row, bucket.variable] = best

    cdef void condition(self, const Bucket* bucket, const int32_t* states, intp own) noexcept nogil:
        cdef intp o, axis, s, place, scale, size = self.graph.sizes[bucket.variable]
        cdef const Operand* operand
        fill(self.logs, size, 0)
        for o in range(bucket.n_operands):
            operand = bucket.operands + o
            place, scale = operand.start, self.scale(operand)
            for axis in range(bucket.n_axes):
                place += operand.steps[axis + 1] * states[bucket.axes[axis]]
            for s in range(size):
                self.logs[s] += self.values[operand.kind][
                    (place + s * operand.steps[0]) * scale + (0 if operand.kind == FACTOR else own)
                ]


cdef inline void spread(
    const double* values, const Layout* layout, intp n, double* out
) noexcept nogil:
    cdef intp r, i, run = layout.run
    cdef double value
    if run < 4:
        for i in range(run):
            for r in range(n // run):
                out[r * run + i] += values[layout.starts[r] + i * layout.consecutive]
    elif layout.consecutive:
        for r in range(n // run):
            add(out + r * run, values + layout.starts[r], run)
    else:
        for r in range(n // run):
            value = values[layout.starts[r]]
            for i in range(r * run, (r + 1) * run):
                out[i] += value


cdef inline void fold(
    const double* values, const Layout* layout, intp n, double* out
) noexcept nogil:
    cdef intp r, i, run = layout.run
    if run < 4:
        for i in range(run):
            for r in range(n // run):
                out[layout.starts[r] + i * layout.consecutive] += values[r * run + i]
    elif layout.consecutive:
        for r in range(n // run):
            add(out + layout.starts[r], values + r * run, run)
    else:
        for r in range(n // run):
            out[layout.starts[r]] += total(values + r * run, run)
