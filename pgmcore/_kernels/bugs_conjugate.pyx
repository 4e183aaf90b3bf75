"""Exact draws from conjugate conditionals.

Neither update reads the model's expressions. Each learns what it needs by putting telling values in
its nodes and running the program, so mixtures and unknown coefficients need nothing more.
"""

cimport cython
from libc.math cimport INFINITY, NAN, cbrt, fabs, log, pow, sqrt

from pgmcore._kernels cimport rng
from pgmcore._kernels.bugs_arrays cimport array_draw
from pgmcore._kernels.bugs_laws cimport Law, draw
from pgmcore._kernels.bugs_instruction cimport REFRESH, Operand, slot
from pgmcore._kernels.bugs_program cimport Frame, Program
from pgmcore._kernels.bugs_updates cimport Update
from pgmcore._kernels.common cimport copy, fill, intp, larger, require, smaller

from pgmcore._kernels.bugs_laws import LAWS


# A plate of terms: its nodes `y`, the parameter by which the updated nodes reach it, and another.
cdef struct Child:
    Law law
    intp n, group
    Operand y, carrier, other


cdef Child* children_of(Frame frame, children) except NULL:
    cdef Child* table = <Child*> frame.arena.take(len(children), sizeof(Child))
    cdef intp i, n
    for i, (law, y, carrier, other, group) in enumerate(children):
        n = len(y)
        table[i] = Child(<Law> <int> LAWS.index(law), n, group, frame.operand(y, n, 0),
                         frame.operand(carrier, n, 0), frame.operand(other, n, 0))
    return table


@cython.final
cdef class Conjugate(Update):
    """A plate of gamma, beta, Dirichlet or Wishart nodes.

    A carrier is a positive multiple of one node. With node k set to -1 it shows the multiple, and
    with it set to -(k + 1) it shows k. A carrier that is not negative belongs to no node for now.
    """

    cdef Law law
    cdef str name
    cdef intp n, n_children, n_terms
    cdef bint fixed, labelled
    cdef Operand x, first, second
    cdef Child* children
    cdef double* multiples
    cdef intp* owners
    cdef double* sums  # for each node, the first parameter and then the second
    cdef double* work
    cdef double level, variance, covariance  # of a lone gamma node's logarithm, in the warm-up

    def __init__(self, Program program not None, str name, law, x, first, second, children):
        cdef intp i
        cdef Child* child
        self.bind(program)
        self.law, self.name, self.fixed = <Law> <int> LAWS.index(law), name, program.n_steps == 0
        self.x = self.frame.operand(x, len(x), 0)
        self.first = self.frame.operand(first, len(x), self.x.width)
        self.second = self.frame.operand(second, len(x), 1)
        self.children = children_of(self.frame, children)
        for i in range(len(children)):
            child = self.children + i
            self.n_terms += child.n
            self.fixed &= child.law != Law.CATEGORICAL
            require(child.law != Law.MULTINOMIAL or child.y.width == self.x.width, "the counts")
            require(child.law != Law.MULTI_NORMAL or child.other.width == child.y.width
                    and child.y.width * child.y.width == self.x.width, "the vectors")
        self.multiples = self.frame.arena.doubles(self.n_terms)
        self.owners = self.frame.arena.indices(self.n_terms)
        self.sums = self.frame.arena.doubles(len(x) * (self.x.width + 1))
        self.work = self.frame.arena.doubles(4 * self.x.width)
        self.n, self.n_children = len(x), len(children)

    cdef void label(self, bint numbered) noexcept nogil:
        cdef double* v = self.frame.v
        cdef Child* child
        cdef intp c, i, t = 0
        cdef double value, row
        for i in range(self.n):
            v[slot(&self.x, i, 0)] = -1 - numbered * i
        self.program.run(REFRESH)
        for c in range(self.n_children):
            child = self.children + c
            for i in range(child.n):
                row = v[slot(&child.other, i, 0)] if child.law == Law.CATEGORICAL else 1
                value = NAN
                if 1 <= row <= child.carrier.width:
                    value = -v[slot(&child.carrier, i, <intp> row - 1)]
                if numbered:
                    value /= self.multiples[t]
                else:
                    self.multiples[t], value = value, 1
                self.owners[t] = -1
                if self.multiples[t] > 0 and 0.5 < value < self.n + 0.5:
                    self.owners[t] = <intp> (value - 0.5)
                t += 1

    cdef void add(self, Child* child, intp i, double multiple, double* sums) noexcept nogil:
        cdef double* v = self.frame.v
        cdef double y = v[slot(&child.y, i, 0)], other = v[slot(&child.other, i, 0)], shape, rate
        cdef intp j, k, width = child.y.width
        if child.law == Law.CATEGORICAL:
            if 1 <= y <= self.x.width:
                sums[<intp> y - 1] += 1
        elif child.law == Law.MULTINOMIAL:
            for j in range(width):
                sums[j] += v[slot(&child.y, i, j)]
        elif child.law == Law.MULTI_NORMAL:
            sums[width * width] += 1
            for j in range(width):
                self.work[j] = v[slot(&child.y, i, j)] - v[slot(&child.other, i, j)]
            for j in range(width):
                for k in range(width):
                    sums[j * width + k] += multiple * (self.work[j] * self.work[k])
        else:
            if child.law == Law.NORMAL or child.law == Law.LOG_NORMAL:
                y = (y if child.law == Law.NORMAL else log(y)) - other
                shape, rate = 0.5, 0.5 * y * y
            elif child.law == Law.POISSON or child.law == Law.BINOMIAL:
                shape, rate = y, 1 if child.law == Law.POISSON else other - y
            elif child.law == Law.GAMMA or child.law == Law.NEGATIVE_BINOMIAL:
                shape, rate = other, y
            else:
                shape, rate = 1, fabs(y - other) if child.law == Law.LAPLACE else pow(y, other)
            sums[0] += shape
            sums[1] += multiple * rate

    cdef void add_squares(self, Child* child, intp first) noexcept nogil:
        # What `add` does for a lone precision, with the sums in registers.
        cdef Operand y = child.y, mean = child.other
        cdef double gap, count = 0, squares = 0
        cdef intp i
        for i in range(child.n):
            if self.owners[first + i] == 0:
                gap = self.frame.v[slot(&y, i, 0)] - self.frame.v[slot(&mean, i, 0)]
                count, squares = count + 1, squares + self.multiples[first + i] * gap * gap
        self.sums[0] += 0.5 * count
        self.sums[1] += 0.5 * squares

    cdef void listen(self, double before, double after) noexcept nogil:
        before, after = log(before) - self.level, log(after) - self.level
        self.level += 0.02 * after
        self.variance += 0.01 * (0.5 * (before * before + after * after) - self.variance)
        self.covariance += 0.01 * (before * after - self.covariance)

    cdef double overrelax(self, double x, double shape, double rate) noexcept nogil:
        # A precision and its children hold each other back. Leaning against the old value cancels
        # that. The cube root of a gamma is nearly normal, and a Metropolis test mends the rest.
        cdef double held = smaller(larger(self.covariance / self.variance, 0), 0.4)
        cdef double lean = -held / (1 - held), d = shape - 1.0 / 3, c = 1 / sqrt(9 * d)
        cdef double root = cbrt(x * rate / d), z = (root - 1) / c
        cdef double w = lean * z + sqrt(1 - lean * lean) * rng.normal(self.frame.bits)
        cdef double other = 1 + c * w, cube = other * other * other
        cdef double gain = d * (3 * log(other / root) - cube) + x * rate + 0.5 * (w * w - z * z)
        return cube * d / rate if gain > -rng.exponential(self.frame.bits) else x

    cdef int step(self, bint tuning) except -1 nogil:
        cdef double* v = self.frame.v
        cdef intp c, i, j, t = 0, width = self.x.width
        cdef double* p[2]
        cdef double before = v[slot(&self.x, 0, 0)]
        cdef bint lone = self.law == Law.GAMMA and self.n == 1
        for i in range(self.n):
            for j in range(width):
                self.sums[i * (width + 1) + j] = v[slot(&self.first, i, j)]
            self.sums[i * (width + 1) + width] = v[slot(&self.second, i, 0)]
        if not (self.fixed and self.labelled):
            self.label(False)
            if self.n > 1:
                self.label(True)
            self.labelled = True
        for c in range(self.n_children):
            if self.n == 1 and self.children[c].law == Law.NORMAL:
                self.add_squares(self.children + c, t)
                t += self.children[c].n
                continue
            for i in range(self.children[c].n):
                if self.owners[t] >= 0:
                    self.add(self.children + c, i, self.multiples[t],
                             self.sums + self.owners[t] * (width + 1))
                t += 1
        for i in range(self.n):
            p[0], p[1] = self.sums + i * (width + 1), self.sums + i * (width + 1) + width
            if lone and not tuning and p[0][0] > 2 and self.covariance > 0 and (
                rng.uniform(self.frame.bits) < 0.9  # a plain draw now and then escapes any tail
            ):
                self.work[0] = self.overrelax(before, p[0][0], p[1][0])
            elif self.law < Law.CATEGORICAL:
                self.work[0] = draw(self.law, 0, INFINITY, p[0], self.frame.bits)
                if lone and tuning:
                    self.level = self.level if self.variance else log(self.work[0])
                    self.listen(before if self.variance else 2 * self.work[0], self.work[0])
            else:
                array_draw(self.law, p, &width, self.work, width, self.work + width, False,
                           self.frame.bits)
            if not fabs(self.work[0]) < INFINITY:
                with gil:
                    raise ValueError(f"The conditional distribution of {self.name} overflowed.")
            for j in range(width):
                v[slot(&self.x, i, j)] = self.work[j]
        self.program.run(REFRESH)
        return 0


@cython.final
cdef class Gaussian(Update):
    """A joint draw of nodes x on which some normal terms depend linearly.

    A term's residual is r + A x, so the conditional has precision Q = sum of A'TA, and
    Q mean = -sum of A'Tr, where T is the term's precision. Term t touches the nodes
    `columns[starts[t]:starts[t + 1]]`, in rising order, and these differ in colour. Row i of Q is
    stored from column `firsts[i]` to the diagonal: its Cholesky factor fills no more.

    A child's `group` is -1 unless the data fixes its A and r. Then its sums are taken once, and in
    each sweep are multiplied by the slot `scales[group]`; in group 0 the data fixes T too.
    """

    cdef str name
    cdef intp n, size, n_children, n_groups, n_rows, n_colours
    cdef bint fixed, live, ready
    cdef Operand x, scales
    cdef Child* children
    cdef const intp[::1] starts, columns, colours, firsts
    cdef intp* offsets  # Q[i, j] is at offsets[i] + j, and the right side follows Q
    cdef double* coefficients
    cdef double* residuals
    cdef double* sums  # the whole, its factor, and then each group's
    cdef double* work

    def __init__(
        self, Program program not None, str name, x, children, scales, bint fixed,
        const intp[::1] starts, const intp[::1] columns, const intp[::1] colours,
        const intp[::1] firsts,
    ):
        cdef intp n = len(x), c, i, k, _, t = 0, n_coefficients = 0
        cdef Child* child
        self.bind(program)
        self.name, self.fixed, self.x = name, fixed, self.frame.operand(x[:, None], n, 1)
        self.scales = self.frame.operand(scales[:, None], len(scales), 1)
        self.starts, self.columns, self.colours, self.firsts = starts, columns, colours, firsts
        self.children, self.offsets = children_of(self.frame, children), self.frame.arena.indices(n)
        require(len(colours) == n == len(firsts), "the nodes")
        for i in range(n):
            require(0 <= firsts[i] <= i, "the envelope")
            self.offsets[i], self.size = self.size - firsts[i], self.size + i + 1 - firsts[i]
            self.n_colours = max(self.n_colours, colours[i] + 1)
        for c in range(len(children)):
            child = self.children + c
            require(child.carrier.width == child.y.width and child.group < len(scales)
                    and child.other.width == child.y.width * child.y.width, "a child")
            self.n_rows += child.n * child.y.width
            self.live |= child.group < 0
            for _ in range(child.n):
                require(t + 1 < len(starts) and 0 <= starts[t] <= starts[t + 1] <= len(columns),
                        "the terms")
                for k in range(starts[t], starts[t + 1]):
                    require(0 <= columns[k] < n and firsts[columns[k]] <= columns[starts[t]]
                            and (k == starts[t] or columns[k - 1] < columns[k]), "a column")
                n_coefficients += (starts[t + 1] - starts[t]) * child.y.width
                t += 1
        self.coefficients = self.frame.arena.zeros(n_coefficients)
        self.residuals, self.work = self.frame.arena.doubles(self.n_rows), self.frame.arena.zeros(n)
        self.sums = self.frame.arena.zeros((2 + len(scales)) * (self.size + n))
        self.n, self.n_children, self.n_groups = n, len(children), len(scales)

    cdef void probe(self, intp colour) noexcept nogil:
        # Colour -1 finds r. A huge step finds A to full precision, however large r is.
        cdef double* v = self.frame.v
        cdef double* a = self.coefficients
        cdef double residual, step = 2.0 ** 100
        cdef Child* child
        cdef intp c, i, j, k, t = 0, row = 0
        for i in range(self.n):
            v[slot(&self.x, i, 0)] = step * (self.colours[i] == colour)
        self.program.run(REFRESH)
        for c in range(self.n_children):
            child = self.children + c
            for i in range(child.n):
                for j in range(child.y.width):
                    residual = v[slot(&child.y, i, j)]
                    residual = log(residual) if child.law == Law.LOG_NORMAL else residual
                    residual -= v[slot(&child.carrier, i, j)]
                    if colour < 0:
                        self.residuals[row] = residual
                    else:
                        for k in range(self.starts[t], self.starts[t + 1]):
                            if self.colours[self.columns[k]] == colour:
                                a[0] = (residual - self.residuals[row]) * (1 / step)
                            a += 1
                    row += 1
                t += 1

    cdef void assemble(self, bint live) noexcept nogil:
        cdef double* a = self.coefficients
        cdef double* r = self.residuals
        cdef double* weighed = self.work
        cdef double* sums
        cdef double* row
        cdef const intp* columns
        cdef Child* child
        cdef double weight, pull
        cdef intp c, i, j, k, p, q, count, width, t = 0
        for c in range(self.n_children):
            child = self.children + c
            width = child.y.width
            sums = self.sums + (0 if child.group < 0 else child.group + 2) * (self.size + self.n)
            for i in range(child.n):
                columns, count = &self.columns[self.starts[t]], self.starts[t + 1] - self.starts[t]
                for j in range(width if live == (child.group < 0) else 0):
                    pull = 0
                    fill(weighed, count, 0)
                    for k in range(width):
                        weight = self.frame.v[slot(&child.other, i, j * width + k)]
                        weight = 1 if child.group > 0 else weight
                        pull += weight * r[k]
                        for q in range(count):
                            weighed[q] += weight * a[k * count + q]
                    for p in range(count):
                        weight, row = a[j * count + p], sums + self.offsets[columns[p]]
                        if weight:
                            sums[self.size + columns[p]] -= weight * pull
                            for q in range(p + 1):
                                row[columns[q]] += weight * weighed[q]
                a, r, t = a + width * count, r + width, t + 1

    cdef bint draw_jointly(self, double* out) noexcept nogil:
        # Q = L L', with reciprocals on the diagonal. False if Q is singular to rounding.
        cdef double* factor = self.sums + self.size + self.n
        cdef double* row
        cdef double* above
        cdef double value, pivot, side
        cdef intp i, j, k
        copy(factor, self.sums, self.size)
        for i in range(self.n):
            row = factor + self.offsets[i]
            pivot, side = row[i], self.sums[self.size + i]
            for j in range(self.firsts[i], i):
                above, value = factor + self.offsets[j], row[j]
                for k in range(max(self.firsts[i], self.firsts[j]), j):
                    value -= row[k] * above[k]
                row[j] = value = value * above[j]
                pivot, side = pivot - value * value, side - value * out[j]
            if not pivot > 1e-14 * row[i]:
                return False
            row[i] = 1 / sqrt(pivot)
            out[i] = side * row[i]
        for i in range(self.n):
            out[i] += rng.normal(self.frame.bits)
        for i in range(self.n - 1, -1, -1):
            row = factor + self.offsets[i]
            out[i] = value = out[i] * row[i]
            for j in range(self.firsts[i], i):
                out[j] -= row[j] * value
        return True

    cdef void draw_in_turn(self, double* x) noexcept nogil:
        cdef double* sides = self.sums + self.size
        cdef double* row
        cdef intp i, j
        for i in range(self.n):
            for j in range(self.firsts[i], i):
                sides[j] -= self.sums[self.offsets[i] + j] * x[i]
        for i in range(self.n):
            row = self.sums + self.offsets[i]
            for j in range(self.firsts[i], i):
                sides[i] -= row[j] * x[j]
            x[i] = sides[i] / row[i] + rng.normal(self.frame.bits) / sqrt(row[i])

    cdef int step(self, bint tuning) except -1 nogil:
        cdef double* v = self.frame.v
        cdef intp i, k, length = self.size + self.n
        cdef double* sums = self.sums
        cdef double* x = self.sums + length + self.size
        cdef double* group
        cdef double scale
        for i in range(self.n):
            x[i] = v[slot(&self.x, i, 0)]
        if self.live or not self.ready:
            for k in range(-1, 0 if self.fixed and self.ready else self.n_colours):
                self.probe(k)
        if not self.ready:
            self.assemble(False)
            self.ready = True
        fill(self.sums, length, 0)
        for k in range(self.n_groups):
            scale, group = v[slot(&self.scales, k, 0)], self.sums + (k + 2) * length
            for i in range(length):
                sums[i] += scale * group[i]
        if self.live:
            self.assemble(True)
        if self.draw_jointly(self.work):
            x = self.work
        else:
            self.draw_in_turn(x)
        for i in range(self.n):
            if not fabs(x[i]) < INFINITY:
                with gil:
                    raise ValueError(f"The conditional distribution of {self.name} is improper.")
            v[slot(&self.x, i, 0)] = x[i]
        self.program.run(REFRESH)
        return 0
