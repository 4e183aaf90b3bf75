"""The tree of buckets that an elimination order makes (Dechter, 1999), sized but not allocated.

A variable's bucket holds the factors in which it is the first to go, and its children's messages.
Its own message is over the other variables in them, the separator, and goes to the first of those.
"""

from libc.stdint cimport uint8_t

from pgmcore._kernels.common cimport require

import numpy as np


cdef class Buckets:
    """A variable that is not in `order` is held at its state in `clamped`, or has no active factor.

    `constants` are the cells of the factors whose variables are all held.
    """

    def __cinit__(
        self, Graph graph not None, const int32_t[::1] order, const int32_t[::1] clamped,
        const uint8_t[::1] active,
    ):
        cdef intp n = graph.n_variables, m = graph.n_factors, count = len(order)
        cdef intp p, f, at, v, i, j, first, cell, item, n_inputs, n_axes
        require(len(clamped) == n and len(active) == m, "buckets")
        self.graph, self.arena, self.n_buckets = graph, Arena(), count
        self.buckets = <Bucket*> self.arena.take(count, sizeof(Bucket))
        self.constants = self.arena.indices(m)
        # A bucket's inputs are a linked list: factor f is item f, and bucket p is item m + p.
        cdef intp[:, ::1] by_variable = np.full((4, n + 1), -1, dtype=np.intp)
        cdef intp[:, ::1] by_item = np.empty((2, m + count + 1), dtype=np.intp)
        cdef intp* position = &by_variable[0, 0]
        cdef intp* seen = &by_variable[1, 0]
        cdef intp* heads = &by_variable[2, 0]
        cdef intp* axes = &by_variable[3, 0]
        cdef intp* following = &by_item[0, 0]
        cdef intp* inputs = &by_item[1, 0]
        cdef intp* axis_of = self.arena.indices(n)
        cdef Bucket* bucket
        cdef double size
        for p in range(count):
            require(0 <= order[p] < n and position[order[p]] < 0 and clamped[order[p]] < 0, "order")
            position[order[p]] = p
        for f in range(m):
            first, cell = count, 0
            for at in range(graph.scope_offsets[f], graph.scope_offsets[f + 1] if active[f] else 0):
                v = graph.scopes[at]
                require(position[v] >= 0 or 0 <= clamped[v] < graph.sizes[v], "clamped")
                first = first if position[v] < 0 else min(first, position[v])
                cell = cell * graph.sizes[v] + clamped[v] if first == count else 0
            if first < count:
                following[f], heads[first] = heads[first], f
            elif active[f]:
                self.constants[self.n_constants] = graph.table_starts[f] + cell
                self.n_constants += 1
        for p in range(count):
            bucket, item, n_inputs, n_axes = self.buckets + p, heads[p], 0, 0
            bucket.variable = order[p]
            seen[order[p]] = p
            while item >= 0:
                inputs[n_inputs] = item
                n_inputs += 1
                for i in range(graph.scope_offsets[item + 1] - graph.scope_offsets[item] if item < m
                               else self.buckets[item - m].n_axes):
                    v = (graph.scopes[graph.scope_offsets[item] + i] if item < m
                         else self.buckets[item - m].axes[i])
                    if position[v] >= 0 and seen[v] != p:
                        seen[v], j = p, n_axes
                        while j and position[axes[j - 1]] > position[v]:
                            axes[j] = axes[j - 1]
                            j -= 1
                        axes[j], n_axes = v, n_axes + 1
                item = following[item]
            bucket.n_axes, bucket.axes = n_axes, <int32_t*> self.arena.take(n_axes, sizeof(int32_t))
            size, axis_of[order[p]] = 1, 0
            for i in range(n_axes):
                bucket.axes[i], axis_of[axes[i]] = axes[i], i + 1
                size *= graph.sizes[axes[i]]
            require(self.n_messages + size < 1e15, "a message too large to index")
            bucket.start, bucket.size = <intp> self.n_messages, <intp> size
            self.n_messages += size
            self.n_cells += size * graph.sizes[order[p]]
            self.n_bytes += 16 * size  # the message, and the separator's marginal
            self.add_operands(bucket, inputs, n_inputs, &clamped[0], axis_of)
            if n_axes:
                following[m + p], heads[position[axes[0]]] = heads[position[axes[0]]], m + p

    cdef int add_operands(
        self, Bucket* bucket, const intp* inputs, intp count, const int32_t* clamped, intp* axis_of
    ) except -1:
        cdef Graph graph = self.graph
        cdef intp o, i, v, step, item, width = bucket.n_axes + 1
        cdef intp* steps = <intp*> self.arena.zeros((count + 1) * (width + sizeof(Operand) // 4))
        cdef Operand* operand = <Operand*> (steps + (count + 1) * width)
        cdef const Bucket* child
        bucket.n_operands, bucket.operands = count + 1, operand
        self.most_operands = max(self.most_operands, count + 1)
        self.most_axes = max(self.most_axes, bucket.n_axes)
        operand.kind, operand.start, operand.steps = UNARY, graph.offsets[bucket.variable], steps
        steps[0] = 1
        for o in range(count):
            operand, steps, item, step = operand + 1, steps + width, inputs[o], 1
            operand.steps = steps
            if item < graph.n_factors:
                operand.kind, operand.start = FACTOR, graph.table_starts[item]
                for i in range(graph.scope_offsets[item + 1] - 1, graph.scope_offsets[item] - 1,
                               -1):
                    v = graph.scopes[i]
                    if clamped[v] >= 0:
                        operand.start += step * clamped[v]
                    else:
                        steps[axis_of[v]] += step
                    step *= graph.sizes[v]
            else:
                child = self.buckets + item - graph.n_factors
                operand.kind, operand.start = MESSAGE, child.start
                for i in range(child.n_axes - 1, -1, -1):
                    steps[axis_of[child.axes[i]]] = step
                    step *= graph.sizes[child.axes[i]]
        return 0
