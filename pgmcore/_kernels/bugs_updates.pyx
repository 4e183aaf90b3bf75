"""A compiled model's chain, and the updates that need only its log-density."""

cimport cython
from cpython.ref cimport PyObject
from libc.math cimport INFINITY, exp, fabs, floor

from pgmcore._kernels cimport rng
from pgmcore._kernels.bugs_laws cimport Law, Normaliser, choose_index, log_density
from pgmcore._kernels.bugs_instruction cimport GRADIENT, POINTWISE, REFRESH, TOTAL, Operand, slot
from pgmcore._kernels.common cimport fill, intp, larger, require, smaller
from pgmcore._kernels.density cimport Density
from pgmcore._kernels.nuts cimport Nuts
from pgmcore._kernels.slice cimport Slicer, slice_step

import numpy as np

from pgmcore._kernels.bugs_laws import LAWS


cdef class Update:
    cdef int bind(self, Program program) except -1:
        require(program.frame is not None and program.frame.bits != NULL, "the frame")
        self.program, self.frame = program, program.frame
        return 0

    cdef int step(self, bint tuning) except -1 nogil:
        return 0


@cython.final
cdef class Pulse:
    """Counts runs of a chain's programs, and calls `poll` after every so many."""

    cdef object poll
    cdef intp period, left

    def __init__(self, poll, intp n_slots):
        self.poll = poll
        self.period = self.left = 1 + 2 ** 23 // (n_slots + 1)

    cdef int beat(self) except -1 nogil:
        self.left -= 1
        if self.left == 0:
            self.left = self.period
            with gil:
                self.poll()
        return 0


@cython.final
cdef class Chain:
    """Sweeps of `updates`. Before a row is kept, `finish` computes what no update needs."""

    cdef tuple updates
    cdef PyObject** order
    cdef intp n_updates, width
    cdef Program finish
    cdef Operand kept

    def __init__(self, updates, Program finish not None, kept):
        self.updates, self.finish = tuple(updates), finish
        self.order = <PyObject**> finish.frame.arena.take(len(updates), sizeof(PyObject*))
        for i, update in enumerate(self.updates):
            require((<Update?> update).frame is finish.frame, "an update's frame")
            self.order[<intp> i] = <PyObject*> update
        self.kept = finish.frame.operand(kept[:, None], len(kept), 1)
        self.n_updates, self.width = len(self.updates), len(kept) + 1

    def watch(self, poll):
        """One sweep can be long, so `poll` is called within it. It may raise."""
        cdef Pulse pulse = Pulse(poll, len(self.finish.frame.values))
        for update in self.updates:
            if isinstance(update, Sites):
                (<Sites> update).pulse = pulse
            elif isinstance(update, NutsUpdate):
                (<NutsUpdate> update).target.pulse = pulse
            elif isinstance(update, ScalarSlice):
                (<ScalarSlice> update).target.pulse = pulse

    def advance(self, double[:, ::1] out, bint warming):
        """A row gets the kept values, and then whether the sweep diverged."""
        cdef intp i, k
        cdef int divergent
        require(out.shape[1] == self.width > 0, "the rows")
        with nogil:
            for i in range(out.shape[0]):
                divergent = 0
                for k in range(self.n_updates):
                    divergent |= (<Update> self.order[k]).step(warming)
                if not warming:
                    self.finish.run(REFRESH)
                    for k in range(self.width - 1):
                        out[i, k] = self.finish.frame.v[slot(&self.kept, k, 0)]
                    out[i, self.width - 1] = divergent

    def warm_up_again(self):
        return False


@cython.final
cdef class Target(Density):
    """A program's log-density over the slots `free`. `enter` sets those from the model's values."""

    cdef Program program, enter
    cdef Frame frame
    cdef Operand free
    cdef Pulse pulse

    def __init__(self, Program program not None, Program enter not None, free):
        require(program.frame is enter.frame and enter.frame is not None, "the frames")
        self.program, self.enter, self.frame = program, enter, program.frame
        self.free = self.frame.operand(free[:, None], len(free), 1)
        self.size, self.compiled = len(free), True

    cdef void write(self, const double* point) noexcept nogil:
        cdef intp i
        for i in range(self.size):
            self.frame.v[slot(&self.free, i, 0)] = point[i]

    cdef void read(self, double* point) noexcept nogil:
        cdef intp i
        self.enter.run(REFRESH)
        for i in range(self.size):
            point[i] = self.frame.v[slot(&self.free, i, 0)]

    def position(self):
        """The coordinates of the model's present values."""
        cdef double[::1] point = np.empty(self.size + 1)
        self.read(&point[0])
        return point.base[:self.size]

    cdef double at(self, const double* point) except? -1 nogil:
        if self.pulse is not None:
            self.pulse.beat()
        self.write(point)
        return self.program.run(TOTAL)

    cdef double gradient(self, const double* point, double* out) except? -1 nogil:
        cdef intp i
        if self.pulse is not None:
            self.pulse.beat()
        self.write(point)
        for i in range(self.size):
            self.frame.adjoints[slot(&self.free, i, 0)] = 0
        cdef double value = self.program.run(GRADIENT)
        for i in range(self.size):
            out[i] = self.frame.adjoints[slot(&self.free, i, 0)]
        return value


# A plate x whose coordinates u are standardised by its prior and by what the data says about it.
cdef struct Pool:
    Law law
    intp n, count
    Operand u, information, evidence
    Operand term[4]  # x and its parameters
    double* before


@cython.final
cdef class NutsUpdate(Update):
    """NUTS on a block. Early in the warm-up it measures the data's curvature for each pool.

    x = (tau mu + q y) / (tau + q) + u / sqrt(tau + q), where the data about x is like an
    observation y of precision q. This is non-centred where tau outweighs q and centred where it
    does not, so there is no funnel either way. Any q and y give the same posterior.
    """

    cdef Target target
    cdef Nuts nuts
    cdef Pool* pools
    cdef intp n_pools, age, measuring
    cdef bint alone
    cdef double* position
    cdef double* gradient

    def __init__(self, Target target not None, pools, intp warmup, bint alone):
        cdef Pool* pool
        cdef intp i, k
        self.bind(target.program)
        self.target, self.alone, self.measuring = target, alone, min(warmup // 5, 200)
        self.nuts = Nuts(target, self.frame.generator, warmup, target=0.85, conditional=not alone)
        self.position = self.frame.arena.doubles(2 * target.size)
        self.gradient = self.position + target.size
        self.pools = <Pool*> self.frame.arena.take(len(pools), sizeof(Pool))
        for i, (law, u, information, evidence, term) in enumerate(pools):
            pool = self.pools + i
            pool.law, pool.n, pool.count = <Law> <int> LAWS.index(law), len(u), len(term)
            require(pool.law <= Law.LAPLACE and 0 < pool.count <= 4, "a pool")
            pool.u = self.frame.operand(u, pool.n, 1)
            pool.before = self.frame.arena.zeros(2 * pool.n)
            pool.information = self.frame.operand(information, pool.n, 1)
            pool.evidence = self.frame.operand(evidence, pool.n, 1)
            for k in range(pool.count):
                pool.term[k] = self.frame.operand(term[k], pool.n, 1)
        self.n_pools = len(pools)

    cdef double pull(self, Pool* pool, intp i) noexcept nogil:
        # The slope of the log-density in x, less that of its prior.
        cdef double a[4]
        cdef double slopes[4]
        cdef Normaliser memo
        cdef intp k
        for k in range(4):
            a[k] = self.frame.v[slot(&pool.term[k], i, 0)] if k < pool.count else 0
        log_density(pool.law, a, 1, slopes, &memo)
        return self.frame.adjoints[slot(&pool.term[0], i, 0)] - slopes[0]

    cdef int measure(self, Pool* pool, double weight) except -1 nogil:
        cdef double* v = self.frame.v
        cdef double x, slope, q
        cdef intp i, k
        self.target.read(self.position)
        cdef bint finite = self.target.gradient(self.position, self.gradient) > -INFINITY
        for i in range(pool.n):
            pool.before[2 * i] = v[slot(&pool.term[0], i, 0)]
            pool.before[2 * i + 1] = self.pull(pool, i)
            v[slot(&pool.u, i, 0)] += 1e-3
        finite &= self.program.run(GRADIENT) > -INFINITY
        for i in range(pool.n):
            x, slope = pool.before[2 * i], pool.before[2 * i + 1]
            pool.before[2 * i] = (slope - self.pull(pool, i)) / (v[slot(&pool.term[0], i, 0)] - x)
        self.target.at(self.position)
        for i in range(pool.n if finite else 0):
            q, slope = larger(pool.before[2 * i], 0), pool.before[2 * i + 1]
            slope = slope + q * v[slot(&pool.term[0], i, 0)] if q > 0 else 0
            if fabs(slope) < INFINITY:
                k = slot(&pool.information, i, 0)
                v[k] += weight * (q - v[k])
                k = slot(&pool.evidence, i, 0)
                v[k] += weight * (slope - v[k])
        return 0

    cdef int step(self, bint tuning) except -1 nogil:
        cdef intp k, settled = (self.age - self.measuring // 2) // 2
        cdef bint measuring = tuning and self.n_pools and self.age < self.measuring
        for k in range(self.n_pools if measuring and self.age % 2 else 0):
            self.measure(self.pools + k, 1.0 / (2 + max(settled, 0)))
        if measuring or self.age == 0 or not self.alone:
            self.target.read(self.position)
            self.nuts.place(self.position)
        self.nuts.step()
        self.target.write(self.nuts.current.position)
        self.program.run(REFRESH)
        self.age += 1
        return self.nuts.divergent


cdef double along(void* target, double x) except? -1 nogil:
    return (<Target> target).at(&x)


@cython.final
cdef class ScalarSlice(Update):
    """Slice sampling of one unbounded coordinate.

    An `optional` update repeats another in other coordinates. It is taken less often if, in the
    warm-up, it moved little beside the rest of the sweep.
    """

    cdef Target target
    cdef Slicer slicer
    cdef bint optional
    cdef double last, own, others
    cdef intp waiting

    def __init__(self, Target target not None, bint optional):
        require(target.size == 1, "a scalar")
        self.bind(target.program)
        self.target, self.optional, self.slicer = target, optional, Slicer(width=1, age=0)

    cdef int step(self, bint tuning) except -1 nogil:
        cdef double x, before, height
        if self.waiting:
            self.waiting -= 1
            return 0
        self.target.read(&before)
        x, height = before, self.target.at(&before)
        if height > -INFINITY:
            slice_step(&self.slicer, along, <void*> self.target, self.frame.bits, &x, &height,
                       -INFINITY, INFINITY, tuning)
        if tuning:
            self.own += 0.01 * ((x - before) * (x - before) - self.own)
            self.others += 0.01 * ((before - self.last) * (before - self.last) - self.others)
            self.last = x
        elif self.optional and self.own > 0:
            self.waiting = <intp> smaller(3 * self.others / self.own, 31)
        return 0


cdef class Sites(Update):
    """Nodes that share no term, so that one run of the program tries a value for each.

    `terms` are the slots of their blankets' terms, and `owners` say whose each is.
    """

    cdef intp n, n_terms
    cdef Operand x, lower, upper, terms
    cdef const intp[::1] owners
    cdef Pulse pulse

    def __init__(self, Program program not None, x, lower, upper, terms, const intp[::1] owners):
        cdef intp i
        self.bind(program)
        self.x, self.owners = self.frame.operand(x, len(x), 1), owners.copy()
        self.lower = self.frame.operand(lower, len(x), 1)
        self.upper = self.frame.operand(upper, len(x), 1)
        self.terms = self.frame.operand(terms[:, None], len(owners), 1)
        for i in range(len(owners)):
            require(0 <= owners[i] < len(x), "an owner")
        self.n, self.n_terms = len(x), len(owners)

    cdef int score(self, double* out) except -1 nogil:
        cdef intp i
        if self.pulse is not None:
            self.pulse.beat()
        self.program.run(POINTWISE)
        fill(out, self.n, 0)
        for i in range(self.n_terms):
            out[self.owners[i]] += self.frame.v[slot(&self.terms, i, 0)]
        for i in range(self.n):
            out[i] = out[i] if out[i] < INFINITY else -INFINITY
        return 0


@cython.final
cdef class Enumeration(Sites):
    """Exact draws from the `count` whole numbers that begin at each node's lower bound."""

    cdef intp count
    cdef double* scores

    def __init__(self, intp count, *sites):
        Sites.__init__(self, *sites)
        require(0 < count < 2 ** 31, "the count")
        self.count, self.scores = count, self.frame.arena.doubles((count + 1) * self.n)

    cdef int step(self, bint tuning) except -1 nogil:
        cdef double* v = self.frame.v
        cdef double* before = self.scores + self.count * self.n
        cdef double top, gap
        cdef intp i, k, n = self.n
        for i in range(n):
            before[i] = v[slot(&self.x, i, 0)]
        for k in range(self.count):
            for i in range(n):
                v[slot(&self.x, i, 0)] = k - floor(-v[slot(&self.lower, i, 0)])
            self.score(self.scores + k * n)
        for i in range(n):
            top = -INFINITY
            for k in range(self.count):
                top = larger(self.scores[k * n + i], top)
            for k in range(self.count):
                gap = self.scores[k * n + i] - top
                self.scores[k * n + i] = exp(gap) if gap else 1
            k = choose_index(self.scores + i, self.count, n, self.frame.bits)
            v[slot(&self.x, i, 0)] = k - floor(-v[slot(&self.lower, i, 0)]) if k >= 0 else before[i]
        self.program.run(REFRESH)
        return 0


cdef enum Phase:
    LEFT, RIGHT, SHRINK, DONE


cdef struct Search:
    Phase phase
    int steps[2]
    double ends[2]
    double limits[2]
    double origin, trial, height, width


@cython.final
cdef class PlateSlice(Sites):
    """Slice sampling with stepping out (Neal 2003), of all the nodes in lockstep.

    A whole number is the floor of a real one.
    """

    cdef bint whole
    cdef Search* searches
    cdef double* scores
    cdef intp age

    def __init__(self, bint whole, *sites):
        cdef intp i
        Sites.__init__(self, *sites)
        self.whole, self.scores = whole, self.frame.arena.doubles(self.n)
        self.searches = <Search*> self.frame.arena.take(self.n, sizeof(Search))
        for i in range(self.n):
            self.searches[i].width = 2

    cdef void begin(self, Search* s, intp i) noexcept nogil:
        cdef double* v = self.frame.v
        cdef rng.Bits* bits = self.frame.bits
        s.origin = s.trial = v[slot(&self.x, i, 0)] + (rng.uniform(bits) if self.whole else 0)
        s.height = self.scores[i] - rng.exponential(bits)
        s.limits[0] = v[slot(&self.lower, i, 0)]
        s.limits[1] = v[slot(&self.upper, i, 0)] + self.whole
        s.ends[0] = s.origin - s.width * rng.uniform(bits)
        s.ends[1], s.phase = s.ends[0] + s.width, LEFT if s.height > -INFINITY else DONE
        s.steps[0] = <int> (8 * rng.uniform(bits))
        s.steps[1] = 7 - s.steps[0]

    cdef void propose(self, Search* s) noexcept nogil:
        while s.phase < SHRINK:
            s.trial = s.ends[<int> s.phase]
            if not s.limits[0] < s.trial < s.limits[1]:
                s.ends[<int> s.phase] = s.limits[<int> s.phase]
            elif s.steps[<int> s.phase]:
                return
            s.phase = <Phase> (s.phase + 1)
        if s.phase == SHRINK:
            s.trial = s.ends[0] + (s.ends[1] - s.ends[0]) * rng.uniform(self.frame.bits)

    cdef void respond(self, Search* s, bint inside) noexcept nogil:
        if s.phase == SHRINK:
            if inside or not s.trial != s.origin:
                s.phase = DONE
            else:
                s.ends[s.trial > s.origin] = s.trial
        elif s.phase < SHRINK and inside:
            s.ends[<int> s.phase] += s.width if s.phase == RIGHT else -s.width
            s.steps[<int> s.phase] -= 1
        elif s.phase < SHRINK:
            s.phase = <Phase> (s.phase + 1)

    cdef int step(self, bint tuning) except -1 nogil:
        cdef Search* s
        cdef intp i, rounds = 0, left = self.n
        self.score(self.scores)
        for i in range(self.n):
            self.begin(self.searches + i, i)
        while left:
            left, rounds = 0, rounds + 1
            for i in range(self.n):
                s = self.searches + i
                self.propose(s)
                if rounds > 5000 and s.phase != DONE:
                    s.trial, s.phase = s.origin, DONE
                self.frame.v[slot(&self.x, i, 0)] = floor(s.trial) if self.whole else s.trial
            self.score(self.scores)
            for i in range(self.n):
                self.respond(self.searches + i, self.scores[i] > self.searches[i].height)
                left += self.searches[i].phase != DONE
        self.age += tuning
        for i in range(self.n if tuning else 0):
            s = self.searches + i
            s.width += (4 * fabs(s.trial - s.origin) - s.width) / (2 + 0.05 * self.age)
        return 0
