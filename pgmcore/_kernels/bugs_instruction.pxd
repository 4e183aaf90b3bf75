# An instruction of a compiled model, and the arithmetic of those that act element by element.
#
# `p` points to a chunk of each argument, and `d` to a chunk of derivatives for each, CHUNK apart.

from libc.math cimport M_PI, NAN, fabs, sqrt
from libc.math cimport log as scalar_log

from pgmcore._kernels.bugs_functions cimport Code, differentiate, value_of
from pgmcore._kernels.bugs_laws cimport Law, Normaliser, draw, log_density, start
from pgmcore._kernels.common cimport LANES, copy, fill, intp, round_up
from pgmcore._kernels.rng cimport Bits
from pgmcore._kernels.vecmath cimport choose, exp, exp_bounded, log

cdef enum:
    CHUNK = 256  # elements that an instruction takes at a time

cdef enum Mode:
    REFRESH  # the deterministic values only
    TOTAL  # and the sum of the terms
    POINTWISE  # and each term, in its slot
    GRADIENT  # and the sum, with its derivatives added to the adjoints


# Number j of element i is at base + i * step + j * stride: a slot, or a place in the list `slots`.
cdef struct Operand:
    const intp* slots
    intp base, step, stride, width


cdef struct Instruction:
    Code code
    Law law
    int count, active  # the arguments, and a bit for each that can change
    intp n
    Operand out
    Operand arguments[6]


cdef inline intp slot(const Operand* operand, intp i, intp j) noexcept nogil:
    cdef intp place = operand.base + i * operand.step + j * operand.stride
    return operand.slots[place] if operand.slots else place


cdef inline void forward(
    Instruction* s, double** p, intp n, double* out, Bits* bits
) noexcept nogil:
    cdef double* x = p[0]
    cdef double* y = p[1]
    cdef double a[6]
    cdef double share
    cdef intp i, k, lanes = 1 if n == 1 else round_up(n, LANES // 2)
    if s.code == Code.COPY:
        copy(out, x, lanes)
    elif s.code == Code.ADD or s.code == Code.SUBTRACT:
        share = 1 if s.code == Code.ADD else -1
        for i in range(lanes):
            out[i] = x[i] + share * y[i]
    elif s.code == Code.MULTIPLY:
        for i in range(lanes):
            out[i] = x[i] * y[i]
    elif s.code == Code.DIVIDE:
        for i in range(lanes):
            out[i] = x[i] / y[i]
    elif s.code == Code.EXP:
        for i in range(lanes):
            out[i] = exp(x[i])
    elif s.code == Code.LOG:
        for i in range(lanes):
            out[i] = choose(x[i] >= 0, log(x[i]), NAN)
    elif s.code == Code.ILOGIT:
        for i in range(lanes):
            out[i] = 1 / (1 + exp(-x[i]))
    elif s.code == Code.SQRT:
        for i in range(lanes):
            out[i] = sqrt(x[i])
    elif s.code == Code.POOLED:
        # From (u, mean, precision, the data's precision q, and q times the data's mean).
        for i in range(lanes):
            share = 1 / sqrt(p[2][i] + p[3][i])
            out[i] = y[i] + share * (x[i] + share * (p[4][i] - p[3][i] * y[i]))
    else:
        fill(a, 6, 0)
        for i in range(n):
            for k in range(s.count):
                a[k] = p[k][i]
            if s.code == Code.DRAW:
                out[i] = draw(s.law, a[0], a[1], a + 2, bits)
            elif s.code == Code.START:
                out[i] = start(s.law, a[0], a[1], a + 2, bits)
            else:
                out[i] = value_of(s.code, s.law, a, s.active)


cdef inline void backward(
    Instruction* s, double** p, intp n, const double* out, const double* g, double* d
) noexcept nogil:
    # A zero adjoint passes on zero, even from the NaN in a branch that was not taken.
    cdef double* x = p[0]
    cdef double* y = p[1]
    cdef double a[6]
    cdef double slopes[6]
    cdef double share
    cdef intp i, k
    if s.code <= Code.SUBTRACT:
        share = 1 if s.code == Code.ADD else -1
        for i in range(n):
            d[i], d[CHUNK + i] = g[i], share * g[i]
    elif s.code == Code.MULTIPLY:
        for i in range(n):
            d[i] = choose(g[i] != 0, g[i] * y[i], 0)
            d[CHUNK + i] = choose(g[i] != 0, g[i] * x[i], 0)
    elif s.code == Code.DIVIDE or s.code == Code.LOG or s.code == Code.SQRT:
        x = y if s.code == Code.DIVIDE else x if s.code == Code.LOG else <double*> out
        share = 0.5 if s.code == Code.SQRT else 1
        for i in range(n):
            d[i] = choose(g[i] != 0, share * g[i] / x[i], 0)
            d[CHUNK + i] = choose(g[i] != 0, -d[i] * out[i], 0)
    elif s.code == Code.EXP or s.code == Code.ILOGIT:
        share = s.code == Code.ILOGIT
        for i in range(n):
            d[i] = choose(g[i] != 0, g[i] * out[i] * (1 - share * out[i]), 0)
    elif s.code == Code.POOLED:
        for i in range(round_up(n, LANES // 2)):
            share = 1 / sqrt(p[2][i] + p[3][i])
            d[i] = g[i] * share
            d[CHUNK + i] = d[i] * share * p[2][i]
            d[2 * CHUNK + i] = d[i] * share * (y[i] - out[i] + 0.5 * share * x[i])
    else:
        fill(a, 6, 0)
        for i in range(n):
            for k in range(s.count):
                a[k] = p[k][i]
            differentiate(s.code, s.law, a, s.active, out[i], slopes)
            for k in range(s.count):
                d[k * CHUNK + i] = g[i] * slopes[k] if g[i] else 0


cdef inline double normal_terms(
    Instruction* s, const double* x, const double* mean, const double* precision, intp n,
    Mode mode, double* out, double* d,
) noexcept nogil:
    cdef intp i, lanes = round_up(n, LANES // 2)
    cdef double gap, shared = 0, inverse = 0.5 / precision[0]
    cdef bint varied = s.active & 4 and s.arguments[2].step != 0
    if s.active & 4 and not varied:
        shared = 0.5 * scalar_log(precision[0] / (2 * M_PI))
    for i in range(lanes):
        gap = x[i] - mean[i]
        out[i] = shared - 0.5 * precision[i] * gap * gap
    if mode == GRADIENT:
        for i in range(lanes):
            gap = x[i] - mean[i]
            d[i], d[CHUNK + i] = -precision[i] * gap, precision[i] * gap
            d[2 * CHUNK + i] = (0 if varied else inverse) - 0.5 * gap * gap
    if varied:
        for i in range(lanes):
            out[i] += choose(precision[i] > 0, 0.5 * log(precision[i] * (0.5 / M_PI)), NAN)
            d[2 * CHUNK + i] += 0.5 / precision[i]
    return 0


cdef inline double logistic_terms(
    Instruction* s, const double* x, const double* logit, const double* trials, intp n, Mode mode,
    double* out, double* d,
) noexcept nogil:
    cdef intp i, k, lanes = round_up(n, LANES // 2)
    cdef double e, against, product = 1
    cdef double products[LANES]
    for i in range(lanes):
        d[i] = exp_bounded(-fabs(logit[i]))
    for i in range(lanes):
        e, against = d[i], choose(logit[i] > 0, trials[i] - x[i], x[i])
        out[i], d[i] = choose(against == 0, 0 * e, -against * fabs(logit[i])), 1 + e
        d[CHUNK + i] = x[i] - trials[i] * choose(logit[i] > 0, 1, e) / (1 + e)
    if mode == POINTWISE or s.arguments[2].step or trials[0] != 1:
        for i in range(lanes):
            out[i] -= trials[i] * log(d[i])
        return 0
    # Factors from 1 to 2 cannot overflow within a chunk, so one logarithm serves them all.
    fill(d + n, round_up(n, LANES) - n, 1)
    fill(products, LANES, 1)
    for i in range(round_up(n, LANES) // LANES):
        for k in range(LANES):
            products[k] *= d[i * LANES + k]
    for k in range(LANES):
        product *= products[k]
    return -scalar_log(product)


cdef inline double terms(
    Instruction* s, double** p, intp n, Mode mode, double* out, double* d
) noexcept nogil:
    # Each element's term goes in `out`. Returns any part of their sum that is not there.
    cdef double* x = p[0]
    cdef double* y = p[1]
    cdef double* z = p[2]
    cdef double a[6]
    cdef double slopes[6]
    cdef double* wanted = &slopes[0] if mode == GRADIENT else NULL
    cdef double gap, e
    cdef Normaliser memo
    cdef intp i, k, lanes = round_up(n, LANES // 2)
    if s.code == Code.SCORE:
        copy(out, x, n)
        fill(d, n, 1)
    elif s.code == Code.SHRINKAGE:  # the log-slope of POOLED
        for i in range(lanes):
            out[i], d[i] = -0.5 * log(x[i] + y[i]), -0.5 / (x[i] + y[i])
    elif s.code == Code.TERM and s.law == Law.NORMAL:
        return normal_terms(s, x, y, z, n, mode, out, d)
    elif s.law == Law.LINKED_POISSON and s.active == 2:
        for i in range(lanes):
            e = exp(y[i])
            out[i], d[CHUNK + i] = choose(x[i] > 0, x[i] * y[i], 0) - e, x[i] - e
    elif s.law == Law.LINKED_BINOMIAL and s.active == 2:
        return logistic_terms(s, x, y, z, n, mode, out, d)
    else:
        fill(a, 6, 0)
        memo.ready = False
        for i in range(n):
            for k in range(s.count):
                a[k] = p[k][i]
            if s.code == Code.TERM:
                gap = log_density(s.law, a, s.active, wanted, &memo)
            else:
                gap = value_of(s.code, s.law, a, s.active)
                if mode == GRADIENT:
                    differentiate(s.code, s.law, a, s.active, gap, slopes)
            out[i] = gap
            for k in range(s.count if mode == GRADIENT else 0):
                d[k * CHUNK + i] = slopes[k]
    return 0
