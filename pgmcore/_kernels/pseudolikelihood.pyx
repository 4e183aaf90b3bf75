"""Besag's pseudolikelihood: the product over variables of P(variable | all the others)."""

from libc.stdint cimport int32_t, uint8_t

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport fill, intp, require, round_up
from pgmcore._kernels.graph cimport Graph, add_conditional, cell_of
from pgmcore._kernels.vecmath cimport exponentiate, log

import numpy as np

cdef enum:
    BLOCK = 64


cdef inline void find_conditionals(
    Graph graph, const double* unary, const double* tables, intp v, const int32_t* states, intp n,
    double* out, double* shifts, double* totals,
) noexcept nogil:
    # out[state, row], up to a factor for each row.
    cdef intp s, i
    for s in range(graph.sizes[v]):
        fill(out + s * BLOCK, BLOCK, unary[graph.offsets[v] + s])
    for i in range(n):
        add_conditional(graph, tables, v, states + i * graph.n_variables, out + i, BLOCK)
    for i in range(n):
        shifts[BLOCK + i] = out[states[i * graph.n_variables + v] * BLOCK + i]
    exponentiate(out, graph.sizes[v], round_up(n, 16), BLOCK, shifts, totals)


def gradient(
    Graph graph not None, const double[::1] unary, const double[::1] tables,
    const int32_t[:, ::1] states, const double[::1] weights,
):
    """The log pseudolikelihood, then its derivatives for the unary entries and the table cells."""
    graph.check(unary, tables)
    graph.check_states(states, 0)
    require(len(weights) == len(states), "weights")
    cdef Arena arena = Arena()
    cdef double* conditionals = arena.doubles(graph.widest * BLOCK)
    cdef double[::1] out = np.zeros(1 + graph.n_states + graph.n_cells)
    cdef double* cells = &out[0] + 1 + graph.n_states
    cdef double shifts[2 * BLOCK]
    cdef double totals[BLOCK]
    cdef intp first, n, v, i, s, link, cell, stride
    with nogil:
        for first in range(0, states.shape[0], 64):
            n = min(BLOCK, states.shape[0] - first)
            for v in range(graph.n_variables):
                find_conditionals(graph, &unary[0], &tables[0], v, &states[first, 0], n,
                                  conditionals, shifts, totals)
                for i in range(n):
                    shifts[i] = weights[first + i] * (shifts[BLOCK + i] - shifts[i] - log(totals[i]))
                    totals[i] = -weights[first + i] / totals[i]
                for i in range(n):
                    out[0] += shifts[i]
                    for s in range(graph.sizes[v]):
                        conditionals[s * BLOCK + i] *= totals[i]
                    conditionals[states[first + i, v] * BLOCK + i] += weights[first + i]
                    for s in range(graph.sizes[v]):
                        out[1 + graph.offsets[v] + s] += conditionals[s * BLOCK + i]
                    for link in range(graph.link_offsets[v], graph.link_offsets[v + 1]):
                        cell = cell_of(graph, graph.links[link], &states[first + i, 0], v, &stride)
                        for s in range(graph.sizes[v]):
                            cells[cell + s * stride] += conditionals[s * BLOCK + i]
    return out.base


def redraw(
    Graph graph not None, const double[::1] unary, const double[::1] tables, int32_t[:, ::1] states,
    const uint8_t[:, ::1] free, rng,
):
    """One Gibbs sweep over each row's free cells."""
    graph.check(unary, tables)
    graph.check_states(states, 0)
    require((len(free), free.shape[1]) == (len(states), states.shape[1]), "free cells")
    cdef const double[::1] uniforms = rng.random(np.count_nonzero(free))
    cdef Arena arena = Arena()
    cdef double* conditionals = arena.doubles(graph.widest * BLOCK)
    cdef double shifts[2 * BLOCK]
    cdef double totals[BLOCK]
    cdef double left
    cdef intp row, v, s, used = 0
    with nogil:
        for row in range(states.shape[0]):
            for v in range(graph.n_variables):
                if free[row, v]:
                    find_conditionals(graph, &unary[0], &tables[0], v, &states[row, 0], 1,
                                      conditionals, shifts, totals)
                    left, states[row, v] = uniforms[used] * totals[0], 0
                    used += 1
                    for s in range(graph.sizes[v] - 1):
                        left -= conditionals[s * BLOCK]
                        states[row, v] += left >= 0
