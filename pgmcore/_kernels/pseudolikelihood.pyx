"""Besag's pseudolikelihood on a pairwise graph: the product of each P(variable | the others)."""

from libc.stdint cimport int32_t, uint8_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport fill, intp, require, round_up
from pgmcore._kernels.graph cimport Graph, add_conditional
from pgmcore._kernels.products cimport add_products, dot, multiply, total
from pgmcore._kernels.vecmath cimport exponentiate, log

import numpy as np

cdef enum:
    BLOCK = 256
    STRIDE = 264


def gradient(
    Graph graph not None, const double[::1] unary, const double[::1] tables,
    const int32_t[:, ::1] states, const double[::1] weights,
):
    """The log pseudolikelihood, then its derivatives for the unary entries and the table cells.

    A block's states become indicators, [state, row]. An edge then adds its table times one end's
    indicators to the other's logits, and its derivative is those indicators times the residuals.
    """
    graph.check(unary, tables)
    graph.check_states(states, 0)
    require(len(weights) == len(states) and len(graph.scopes) == 2 * graph.n_factors, "pairs")
    cdef intp first, n, padded, v, i, s, f, a, b, start, size = graph.n_states * STRIDE
    for f in range(graph.n_factors):
        require(graph.scope_offsets[f] == 2 * f, "pairs")
    cdef Arena arena = Arena()
    cdef double* indicators = arena.doubles(size)
    cdef double* logits = arena.doubles(size)
    cdef double[::1] out = np.zeros(1 + graph.n_states + graph.n_cells)
    cdef double* cells = &out[0] + 1 + graph.n_states
    cdef double own_weights[BLOCK]
    with nogil:
        for first in range(0, states.shape[0], 256):
            n = min(BLOCK, states.shape[0] - first)
            padded = round_up(n, 16)
            for i in range(padded):
                own_weights[i] = weights[first + i] if i < n else 0.0
            fill(indicators, size, 0)
            for i in range(n):
                for v in range(graph.n_variables):
                    indicators[(graph.offsets[v] + states[first + i, v]) * STRIDE + i] = 1
            for s in range(graph.n_states):
                fill(logits + s * STRIDE, padded, unary[s])
            for f in range(graph.n_factors):
                a, b, start = graph.scopes[2 * f], graph.scopes[2 * f + 1], graph.table_starts[f]
                multiply(&tables[start], graph.sizes[b], 1, graph.sizes[a], graph.sizes[b],
                         indicators + graph.offsets[b] * STRIDE, STRIDE, padded,
                         logits + graph.offsets[a] * STRIDE, STRIDE, True)
                multiply(&tables[start], 1, graph.sizes[b], graph.sizes[b], graph.sizes[a],
                         indicators + graph.offsets[a] * STRIDE, STRIDE, padded,
                         logits + graph.offsets[b] * STRIDE, STRIDE, True)
            for v in range(graph.n_variables):
                start = graph.offsets[v] * STRIDE
                out[0] += find_residuals(logits + start, indicators + start, graph.sizes[v],
                                         own_weights, padded)
            for s in range(graph.n_states):
                out[1 + s] += total(logits + s * STRIDE, padded)
            for f in range(graph.n_factors):
                a, b, start = graph.scopes[2 * f], graph.scopes[2 * f + 1], graph.table_starts[f]
                add_products(logits + graph.offsets[a] * STRIDE, graph.sizes[a],
                             indicators + graph.offsets[b] * STRIDE, graph.sizes[b], padded, STRIDE,
                             cells + start, graph.sizes[b], False)
                add_products(indicators + graph.offsets[a] * STRIDE, graph.sizes[a],
                             logits + graph.offsets[b] * STRIDE, graph.sizes[b], padded, STRIDE,
                             cells + start, graph.sizes[b], False)
    return out.base


cdef inline double find_residuals(
    double* logits, const double* indicators, intp size, const double* weights, intp n
) noexcept nogil:
    # Replace one variable's logits by weight * (indicator - probability), and sum weight * log p.
    cdef double chosen[BLOCK]
    cdef double shifts[BLOCK]
    cdef double totals[BLOCK]
    cdef intp s, i
    fill(chosen, n, 0)
    for s in range(size):
        for i in range(n):
            chosen[i] += logits[s * STRIDE + i] * indicators[s * STRIDE + i]
    exponentiate(logits, size, n, STRIDE, shifts, totals)
    for i in range(n):
        chosen[i] -= shifts[i] + log(totals[i])
    for s in range(size):
        for i in range(n):
            logits[s * STRIDE + i] = weights[i] * (
                indicators[s * STRIDE + i] - logits[s * STRIDE + i] / totals[i]
            )
    return dot(weights, chosen, n)


def redraw(
    Graph graph not None, const double[::1] unary, const double[::1] tables, int32_t[:, ::1] states,
    const uint8_t[:, ::1] free, rng,
):
    """One Gibbs sweep over each row's free cells."""
    graph.check(unary, tables)
    graph.check_states(states, 0)
    require((len(free), free.shape[1]) == (len(states), states.shape[1]), "free cells")
    cdef const double[::1] noise = rng.gumbel(size=np.count_nonzero(free, axis=0) @ graph.sizes)
    cdef Arena arena = Arena()
    cdef double* scores = arena.doubles(graph.widest)
    cdef intp row, v, s, used = 0
    with nogil:
        for row in range(states.shape[0]):
            for v in range(graph.n_variables):
                if free[row, v]:
                    for s in range(graph.sizes[v]):
                        scores[s] = unary[graph.offsets[v] + s] + noise[used + s]
                    used += graph.sizes[v]
                    add_conditional(graph, &tables[0], v, &states[row, 0], scores, 1)
                    for s in range(graph.sizes[v]):
                        states[row, v] = s if scores[s] > scores[states[row, v]] else states[row, v]
