"""The evaluator of a compiled model: a plate for each instruction, with reverse-mode gradients.

Every value has a slot in one array, and its adjoint (the derivative of the log-density with respect
to it) the same slot in another. Going forward, functions clear the adjoints of their results, and
terms add to those of their arguments. Going back, functions pass them on.
"""

cimport cython
from libc.math cimport INFINITY, NAN, fabs
from libc.string cimport memcmp

from pgmcore._kernels.bugs_arrays cimport apply, array_density, array_draw, fits, pull
from pgmcore._kernels.bugs_functions cimport Code
from pgmcore._kernels.bugs_instruction cimport (
    CHUNK,
    GRADIENT,
    POINTWISE,
    REFRESH,
    backward,
    forward,
    slot,
    terms,
)
from pgmcore._kernels.bugs_laws cimport Law
from pgmcore._kernels.common cimport LANES, add, copy, fill, larger, require, round_up
from pgmcore._kernels.products cimport dot, multiply, total
from pgmcore._kernels.rng cimport bits_of
from pgmcore._kernels.vecmath cimport log

import numpy as np

from pgmcore._kernels.bugs_functions import CODES
from pgmcore._kernels.bugs_laws import LAWS

cdef enum:  # buffers of one chunk each: the arguments, their derivatives, and two more
    SLOPES = 6 * CHUNK
    RESULT = 12 * CHUNK
    SPARE = 13 * CHUNK


@cython.final
cdef class Frame:
    """One chain's values, adjoints and random numbers."""

    def __init__(self, const double[::1] values, generator):
        self.size, self.generator, self.arena = len(values), generator, Arena()
        # Loops over whole vector registers may read past the last slot.
        cdef double[::1] padded = np.concatenate([values, np.zeros(LANES)])
        self.values, self.v = padded.base[:self.size], &padded[0]
        self.adjoints, self.buffers = self.arena.zeros(self.size), self.arena.zeros(SPARE + CHUNK)
        self.bits = NULL if generator is None else bits_of(generator)

    cdef Operand operand(self, object array, intp n, intp width) except *:
        # Slots for n elements, each of `width` numbers unless that is 0.
        cdef const intp[:, :] slots = array
        cdef intp rows = slots.shape[0], columns = slots.shape[1], i, j
        require((rows == n or rows == 1) and columns > 0 and width in (0, columns), "an operand")
        cdef Operand result = Operand(NULL, slots[0, 0] if rows else 0, 0, 1, columns)
        cdef bint regular = True, inside = True
        cdef intp* kept
        if rows > 1:
            result.step = slots[1, 0] - result.base
        if rows and columns > 1:
            result.stride = slots[0, 1] - result.base
        for i in range(rows):
            for j in range(columns):
                inside &= 0 <= slots[i, j] < self.size
                regular &= slots[i, j] == slot(&result, i, j)
        require(inside, "a slot")
        if regular:
            return result
        kept = self.arena.indices(rows * columns)
        for i in range(rows):
            for j in range(columns):
                kept[i * columns + j] = slots[i, j]
        return Operand(kept, 0, columns if rows > 1 else 0, 1, columns)


cdef double* load(
    double* v, const Operand* operand, intp first, intp n, double* buffer
) noexcept nogil:
    cdef intp i
    if operand.step == 0:
        fill(buffer, round_up(n, LANES), v[slot(operand, 0, 0)])
    elif operand.slots:
        for i in range(n):
            buffer[i] = v[operand.slots[first + i]]
    elif operand.step == 1:
        return v + operand.base + first
    else:
        for i in range(n):
            buffer[i] = v[operand.base + (first + i) * operand.step]
    return buffer


cdef void store(
    double* v, const Operand* operand, intp first, intp n, const double* values
) noexcept nogil:
    cdef intp i
    if operand.step == 1 and not operand.slots:
        copy(v + operand.base + first, values, n)
    else:
        for i in range(n):
            v[slot(operand, first + i, 0)] = values[i]


cdef void accumulate(
    double* v, const Operand* operand, intp first, intp n, const double* values
) noexcept nogil:
    cdef intp i
    if operand.step == 0:
        v[slot(operand, 0, 0)] += total(values, n)
    elif operand.step == 1 and not operand.slots:
        add(v + operand.base + first, values, n)
    else:
        for i in range(n):
            v[slot(operand, first + i, 0)] += values[i]


cdef void distribute(Frame frame, Instruction* s, intp first, intp n) noexcept nogil:
    cdef int k
    for k in range(s.count):
        if s.active >> k & 1:
            accumulate(
                frame.adjoints, &s.arguments[k], first, n, frame.buffers + SLOPES + k * CHUNK
            )


cdef double elementwise(
    Frame frame, Instruction* s, intp first, intp n, Mode mode, bint back
) noexcept nogil:
    cdef double* p[6]
    cdef double* out = frame.buffers + RESULT
    cdef double* d = frame.buffers + SLOPES
    cdef double result = 0
    cdef intp i
    for i in range(6):
        p[i] = frame.buffers
    for i in range(0 if back and s.code <= Code.SUBTRACT else s.count):
        if n == 1 and s.code < Code.POOLED:
            p[i] = frame.v + slot(&s.arguments[i], first, 0)
        else:
            p[i] = load(frame.v, &s.arguments[i], first, n, frame.buffers + i * CHUNK)
    if back:
        backward(s, p, n, load(frame.v, &s.out, first, n, out),
                 load(frame.adjoints, &s.out, first, n, frame.buffers + SPARE), d)
        distribute(frame, s, first, n)
    elif s.code < Code.TERM:
        forward(s, p, n, out, frame.bits)
        store(frame.v, &s.out, first, n, out)
        if mode == GRADIENT:
            fill(out, n, 0)
            store(frame.adjoints, &s.out, first, n, out)
    else:
        result = terms(s, p, n, mode, out, d) + total(out, n)
        if mode == GRADIENT:
            distribute(frame, s, first, n)
        elif mode == POINTWISE and s.code == Code.TERM:
            store(frame.v, &s.out, first, n, out)
        elif mode == POINTWISE:
            accumulate(frame.v, &s.out, first, n, out)
    return result


cdef void products(
    Frame frame, Instruction* s, intp first, intp n, Mode mode, bint back, double* work
) noexcept nogil:
    # DOT and PICK. A matrix with contiguous columns, times one vector, has loops of its own.
    cdef Operand* a = &s.arguments[0]
    cdef Operand* b = &s.arguments[1]
    cdef double* v = frame.v
    cdef double* out = frame.buffers + RESULT
    cdef double* g = load(frame.adjoints, &s.out, first, n, out) if back else out
    cdef bint dense = s.code == Code.DOT and a.step == 1 and not (a.slots or b.step)
    cdef double x
    cdef intp i, j
    if dense and not back:
        for j in range(a.width):
            work[j] = v[slot(b, 0, j)]
        multiply(work, 0, 1, 1, a.width, v + a.base + first, a.stride, round_up(n, LANES),
                 out, 0, False)
    elif dense and s.active == 2:
        for j in range(a.width):
            frame.adjoints[slot(b, 0, j)] += dot(v + slot(a, first, j), g, n)
    else:
        for i in range(first, first + n):
            if s.code == Code.PICK:
                x = v[slot(b, i, 0)]
                j = <intp> x - 1 if 1 <= x <= a.width and x == <intp> x else -1
                if not back:
                    out[i - first] = v[slot(a, i, j)] if j >= 0 else NAN
                elif j >= 0:
                    frame.adjoints[slot(a, i, j)] += g[i - first]
            elif back:
                for j in range(a.width if g[i - first] else 0):
                    frame.adjoints[slot(a, i, j)] += g[i - first] * v[slot(b, i, j)]
                    frame.adjoints[slot(b, i, j)] += g[i - first] * v[slot(a, i, j)]
            else:
                x = 0
                for j in range(a.width):
                    x += v[slot(a, i, j)] * v[slot(b, i, j)]
                out[i - first] = x
    if not back:
        store(v, &s.out, first, n, out)
        if mode == GRADIENT:
            fill(out, n, 0)
            store(frame.adjoints, &s.out, first, n, out)


cdef double categorical(Frame frame, Instruction* s, intp first, intp n, Mode mode) noexcept nogil:
    # The arguments are x, the rows of weights, the row to use, and a row's length.
    cdef Operand* weights = &s.arguments[1]
    cdef double* v = frame.v
    cdef double* out = frame.buffers + RESULT
    cdef double x, row, size, weight = 1
    cdef intp i, j, offset, summed = -1
    for i in range(first, first + n):
        x, row = v[slot(&s.arguments[0], i, 0)], v[slot(&s.arguments[2], i, 0)]
        size, out[i - first] = v[slot(&s.arguments[3], i, 0)], 0
        if not (1 <= x <= size and 1 <= row and row * size <= weights.width
                and x == <intp> x and row == <intp> row):
            continue
        offset = (<intp> row - 1) * <intp> size
        if weights.step or offset != summed:
            summed, weight = offset, 0
            for j in range(offset, offset + <intp> size):
                weight += v[slot(weights, i, j)] if v[slot(weights, i, j)] >= 0 else NAN
        j = slot(weights, i, offset + <intp> x - 1)
        out[i - first] = larger(v[j] / weight, 0)
        if mode == GRADIENT and s.active & 2:
            frame.adjoints[j] += 1 / v[j]
            for j in range(offset, offset + <intp> size):
                frame.adjoints[slot(weights, i, j)] -= 1 / weight
    for i in range(round_up(n, LANES // 2)):
        out[i] = log(out[i])
    if mode == POINTWISE:
        store(v, &s.out, first, n, out)
    return total(out, n)


cdef double arrays(
    Frame frame, Instruction* s, intp first, intp n, Mode mode, bint back, Call* call
) noexcept nogil:
    cdef double* v = frame.v
    cdef double* g = call.d[5]
    cdef double result = 0, value
    cdef intp i, j, k
    cdef bint term = s.code == Code.TERM, sloped = back or (term and mode == GRADIENT)
    call.width = s.out.width
    for i in range(first, first + n):
        call.same = i > first
        for k in range(s.count):
            call.widths[k] = s.arguments[k].width
            if i == first or s.arguments[k].step:
                for j in range(call.widths[k]):
                    g[j] = v[slot(&s.arguments[k], i, j)]
                if k == 2 and call.same:
                    call.same = not memcmp(g, call.a[k], call.widths[k] * sizeof(double))
                copy(call.a[k], g, call.widths[k])
            if sloped and s.active >> k & 1:
                fill(call.d[k], call.widths[k], 0)
        if term:
            value = array_density(s.law, call, s.active, sloped)
            result += value
            if mode == POINTWISE:
                v[slot(&s.out, i, 0)] = value if value == value else -INFINITY
        elif back:
            value = 0
            for j in range(call.width):
                call.out[j], g[j] = v[slot(&s.out, i, j)], frame.adjoints[slot(&s.out, i, j)]
                value += fabs(g[j])
            if value:
                pull(s.code, call, g)
        else:
            if s.code < Code.DRAW:
                apply(s.code, call)
            else:
                array_draw(s.law, call.a + 2, call.widths + 2, call.out, call.width, call.work,
                           s.code == Code.START, frame.bits)
            for j in range(call.width):
                v[slot(&s.out, i, j)], frame.adjoints[slot(&s.out, i, j)] = call.out[j], 0
        for k in range(s.count if sloped else 0):
            for j in range(call.widths[k] if s.active >> k & 1 else 0):
                frame.adjoints[slot(&s.arguments[k], i, j)] += call.d[k][j]
    return result


cdef inline bint on_arrays(Instruction* s) noexcept nogil:
    return Code.PICK <= s.code < Code.DRAW or s.law >= Law.CATEGORICAL


cdef double execute(Program program, Step* step, Mode mode, bint back) noexcept nogil:
    cdef Instruction* s = step.instruction
    cdef double result = 0
    cdef intp first = step.start, n
    while first < step.stop:
        n = min(<intp> CHUNK, step.stop - first)
        if not on_arrays(s):
            result += elementwise(program.frame, s, first, n, mode, back)
        elif s.code == Code.PICK or s.code == Code.DOT:
            products(program.frame, s, first, n, mode, back, program.call.work)
        elif s.code == Code.TERM and s.law == Law.CATEGORICAL:
            result += categorical(program.frame, s, first, n, mode)
        else:
            result += arrays(program.frame, s, first, n, mode, back, &program.call)
        first += n
    return result


@cython.final
cdef class Program:
    """Instructions bound to a frame. A row of `steps` is an operation, and a range of its rows."""

    def __init__(self, Frame frame not None, operations, active, const intp[:, ::1] steps):
        cdef Arena arena = frame.arena
        cdef Instruction* table = <Instruction*> arena.take(len(operations), sizeof(Instruction))
        cdef Instruction* s
        cdef intp i, k, widest = 1
        cdef intp widths[6]
        for i, operation in enumerate(operations):
            s = table + i
            s.code = <Code> <int> CODES.index(operation.code)
            s.law = <Law> <int> LAWS.index(operation.law)
            s.n, s.count, s.active = len(operation.out), len(operation.arguments), active[i]
            require(0 < s.count <= 5 + (not on_arrays(s)), "the number of arguments")
            require(frame.bits != NULL or not Code.DRAW <= s.code <= Code.START, "the generator")
            s.out = frame.operand(operation.out, s.n, not on_arrays(s))
            widest = max(widest, s.out.width)
            for k in range(s.count):
                s.arguments[k] = frame.operand(operation.arguments[k], s.n, not on_arrays(s))
                widths[k] = s.arguments[k].width
                widest = max(widest, widths[k])
            require(not on_arrays(s) or fits(s.code, s.law, s.count, widths, s.out.width), "widths")
        require(steps.shape[1] == 3, "the steps")
        self.steps = <Step*> arena.take(len(steps), sizeof(Step))
        for i in range(len(steps)):
            k = steps[i, 0]
            require(0 <= k < len(operations) and 0 <= steps[i, 1] and steps[i, 2] <= table[k].n,
                    "a step")
            self.steps[i] = Step(table + k, steps[i, 1], steps[i, 2])
        self.call.work, self.call.out = arena.doubles(5 * widest), arena.doubles(widest)
        for k in range(6):
            self.call.a[k], self.call.d[k] = arena.doubles(widest), arena.doubles(widest)
        self.frame, self.n_steps = frame, len(steps)

    cdef double run(self, Mode mode) noexcept nogil:
        cdef double result = 0
        cdef intp i
        for i in range(self.n_steps):
            if mode != REFRESH or self.steps[i].instruction.code < Code.TERM:
                result += execute(self, self.steps + i, mode, False)
        if not fabs(result) < INFINITY:
            return -INFINITY
        for i in range(self.n_steps - 1 if mode == GRADIENT else -1, -1, -1):
            if self.steps[i].instruction.code < Code.DRAW:
                execute(self, self.steps + i, mode, True)
        return result

    def evaluate(self):
        """Run once, leaving each term in its slot. Returns their sum."""
        return self.run(POINTWISE)

    def replay(self, inputs, const double[:, ::1] rows, outputs, double[:, ::1] out):
        """For each of `rows`: put it in the slots `inputs`, run, and read the slots `outputs`."""
        cdef Operand given = self.frame.operand(inputs[:, None], rows.shape[1], 1)
        cdef Operand wanted = self.frame.operand(outputs[:, None], out.shape[1], 1)
        cdef intp i, j
        require(len(rows) == len(out), "the rows")
        with nogil:
            for i in range(rows.shape[0]):
                if rows.shape[1]:
                    store(self.frame.v, &given, 0, rows.shape[1], &rows[i, 0])
                self.run(POINTWISE)
                for j in range(out.shape[1]):
                    out[i, j] = self.frame.v[slot(&wanted, j, 0)]
