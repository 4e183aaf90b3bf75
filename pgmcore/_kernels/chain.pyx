"""What the recursions over a hidden Markov chain share: the model, and a walk over a plan."""

from pgmcore._kernels.common cimport LANES, fill, require, round_up
from pgmcore._kernels.vecmath cimport log


cdef class Chain:
    """Start probabilities, emissions, and one transition matrix or one for every step."""

    def __cinit__(
        self, Emission emission not None, const double[:] start, const double[:, :, ::1] transitions
    ):
        cdef intp k, K = emission.n_components
        require(len(start) == transitions.shape[1] == transitions.shape[2] == K, "chain")
        require(len(transitions) > 0, "transitions")
        self.emission, self.per_step, self.arena = emission, transitions, Arena()
        self.K, self.width = K, round_up(K, LANES)
        self.start, self.uniform = self.arena.doubles(K), self.arena.doubles(K)
        for k in range(K):
            self.start[k], self.uniform[k] = start[k], 1.0 / K
        self.allocate(&self.shared, self.arena)
        self.load(0, &self.shared)

    cdef int allocate(self, Transitions* transitions, Arena arena) except -1 nogil:
        transitions.forward = arena.zeros(3 * self.K * self.width)
        transitions.backward = transitions.forward + self.K * self.width
        transitions.logs = transitions.backward + self.K * self.width
        return 0

    cdef void load(self, intp index, Transitions* out) noexcept nogil:
        cdef intp i, j, width = self.width
        for i in range(self.K):
            for j in range(self.K):
                out.forward[i * width + j] = self.per_step[index, i, j]
                out.backward[j * width + i] = self.per_step[index, i, j]
        for i in range(self.K * width):
            out.logs[i] = log(out.forward[i])


cdef class Sweep:
    """One thread's work on some groups of a plan. `poll` is called now and then, and may raise."""

    def __init__(self, Chain chain not None, Plan plan not None, poll):
        require(plan.n_rows == chain.emission.n_rows and plan.n_states == chain.K, "plan")
        require(len(chain.per_step) in (1, plan.n_rows - plan.n_sequences), "transitions")
        self.chain, self.emission, self.plan, self.poll = chain, chain.emission, plan, poll
        self.K, self.width, self.size = chain.K, chain.width, chain.emission.block_rows
        self.arena, self.impossible = Arena(), -1
        self.emission.open_block(&self.block, self.size, self.arena)
        if len(chain.per_step) > 1:
            chain.allocate(&self.own, self.arena)

    def inherit(self, Sweep done not None):
        """Take over a finished sweep's memory. New memory would cost a fault for each page."""
        self.store, self.memory, self.capacity = done.store, done.memory, done.capacity
        done.store, done.memory = None, NULL

    def run(self, intp first, intp last):
        """Run groups `first` to `last`. False as soon as two of their pieces disagree at a seam."""
        require(0 <= first <= last < len(self.plan.groups), "groups")
        cdef const Piece* pieces = self.plan.pieces
        cdef intp g, p, start, stop
        with nogil:
            for g in range(first, last):
                start, stop = self.plan.groups[g], self.plan.groups[g + 1]
                if stop - start == 1 or self.own.forward or not self.run_in_lanes(pieces + start,
                                                                                  stop - start):
                    for p in range(start, stop):
                        self.run_alone(pieces + p)
                for p in range(max(start, self.plan.groups[first] + 1), stop):
                    if pieces[p - 1].right and pieces[p - 1].stop == pieces[p].start:
                        if not self.plan.agree(pieces[p - 1].right):
                            with gil:
                                return False
        return True

    cdef int run_alone(self, const Piece* piece) except -1 nogil:
        return 0

    cdef int run_in_lanes(self, const Piece* pieces, intp count) except -1 nogil:
        # Zero if the pieces must run alone instead.
        return 0

    cdef void fail_at(self, intp row) noexcept nogil:
        self.impossible = row if self.impossible < 0 else min(row, self.impossible)

    cdef void* reserve(self, intp count, intp size) except NULL nogil:
        # Memory that lasts until the next call.
        if count * size > self.capacity or not self.memory:
            with gil:
                self.store, self.memory = Arena(), NULL
            self.memory, self.capacity = self.store.take(count, size), count * size
        return self.memory

    cdef int tick(self, intp rows) except -1 nogil:
        self.work += rows * (self.emission.cost + self.K * (10 + self.K))
        if self.work > 5e7:
            self.work = 0
            with gil:
                self.poll()
        return 0

    cdef int find_log_densities(self, bint relative, double* out) except -1 nogil:
        self.tick(self.block.n)
        cdef intp k
        for k in range(self.K):
            fill(out + k * self.block.stride, self.block.padded, 0)
        return self.emission.add_log_density(&self.block, relative, out)

    cdef void set_lanes(
        self, const Piece* pieces, intp count, intp first, intp last
    ) noexcept nogil:
        # Make the block steps `first` to `last`, as [step, lane]. Spare lanes repeat the last
        # piece, and a piece that has ended repeats its last row.
        cdef intp begins[LANES]
        cdef intp lasts[LANES]
        cdef intp step, lane
        cdef intp* rows = self.block.rows
        for lane in range(LANES):
            begins[lane] = pieces[min(lane, count - 1)].begin + first
            lasts[lane] = pieces[min(lane, count - 1)].end - 1
        for step in range(last - first):
            for lane in range(LANES):
                rows[step * LANES + lane] = min(begins[lane] + step, lasts[lane])
        self.block.n = self.block.padded = (last - first) * LANES
        self.block.holder = NULL

    cdef const Transitions* transitions_into(self, const Piece* piece, intp row) noexcept nogil:
        if not self.own.forward:
            return &self.chain.shared
        self.chain.load(row - piece.sequence - 1, &self.own)
        return &self.own
