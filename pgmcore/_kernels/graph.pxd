from libc.stdint cimport int32_t

from pgmcore._kernels.common cimport intp


cdef class Graph:
    cdef readonly intp n_variables, n_factors, n_states, n_cells, widest
    cdef readonly double n_visits  # the cells of all factors, counting a shared table each time
    cdef const int32_t[::1] sizes
    cdef const intp[::1] offsets
    cdef const intp[::1] scope_offsets
    cdef const int32_t[::1] scopes
    cdef const intp[::1] table_starts
    cdef intp[::1] link_offsets
    cdef int32_t[::1] links

    cdef intp table_size(self, intp factor) noexcept nogil
    cdef int check(self, const double[::1] unary, const double[::1] tables) except -1
    cdef int check_states(self, const int32_t[:, ::1] states, int least) except -1


cdef inline intp cell_of(
    Graph graph, intp factor, const int32_t* states, intp free, intp* stride
) noexcept nogil:
    # Where these states fall in the tables, with variable `free` at zero; `stride` is its step.
    cdef intp at, v, cell = 0, step = 0
    for at in range(graph.scope_offsets[factor], graph.scope_offsets[factor + 1]):
        v = graph.scopes[at]
        cell = cell * graph.sizes[v] + (0 if v == free else states[v])
        step = step * graph.sizes[v] + (v == free)
    stride[0] = step
    return graph.table_starts[factor] + cell


cdef inline void add_conditional(
    Graph graph, const double* tables, intp v, const int32_t* states, double* out, intp step
) noexcept nogil:
    # Add the factors' log-potentials for each state of v, given the other variables' states.
    cdef intp link, s, cell, stride
    for link in range(graph.link_offsets[v], graph.link_offsets[v + 1]):
        cell = cell_of(graph, graph.links[link], states, v, &stride)
        for s in range(graph.sizes[v]):
            out[s * step] += tables[cell + s * stride]
