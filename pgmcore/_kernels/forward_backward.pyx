"""Filtering and smoothing of one piece at a time, right at any scale.

    filtered[t]      ~ predicted[t] * p(x[t] | state)
    predicted[t + 1] = filtered[t] @ A
    smoothed[t]      = filtered[t] * (A @ (smoothed[t + 1] / predicted[t + 1]))

Underflow in `filtered` costs each entry of the next prediction less than 1e-300. While all
those entries stay above TINY, that is beneath rounding, however small the transitions are. A step
where one does not is redone in logarithms. An entry too small to hold is then kept as its
logarithm; that is negative, so the sign tells which it is.
"""

from libc.math cimport INFINITY

from pgmcore._kernels.chain cimport Chain, seam_at
from pgmcore._kernels.common cimport copy, fill, larger, require, set_range
from pgmcore._kernels.products cimport multiply, total, vector_times_matrix
from pgmcore._kernels.vecmath cimport exp, exponentiate, log

import numpy as np

TINY = 1e-250
NEGLIGIBLE = 1e-280


cdef inline double log_of(double entry) noexcept nogil:
    return entry if entry < 0 else log(entry)


cdef inline double value_of(double entry) noexcept nogil:
    return exp(entry) if entry < 0 else entry


cdef inline bint any_below(const double* values, intp n, double limit) noexcept nogil:
    cdef intp k, found = 0
    for k in range(n):
        found |= <intp> (1 if values[k] < limit else 0)
    return found


cdef inline double log_dot(
    const double* log_a, const double* log_b, intp step, intp n
) noexcept nogil:
    cdef double top = -INFINITY, result = 0
    cdef intp i
    for i in range(n):
        top = larger(log_a[i] + log_b[i * step], top)
    if top == -INFINITY:
        return top
    for i in range(n):
        if log_a[i] + log_b[i * step] > top - 45:
            result += exp(log_a[i] + log_b[i * step] - top)
    return top + log(result)


cdef double* address(double[:, ::1] array, intp rows, intp columns) except? NULL:
    if array is None:
        return NULL
    require(array.shape[0] == rows and array.shape[1] == columns, "output")
    return &array[0, 0]


cdef class ForwardBackward(Sweep):
    """Fills the outputs that are not None. `log_likelihoods` is a column, of log p(x[t] | past).

    `sums` begins with the log-likelihood, less any terms common to the states if `relative`.
    If `counting`, the start counts, transition counts and family statistics follow.
    """

    def __init__(
        self, Chain chain, plan, poll, *, weights=None, log_likelihoods=None, filtered=None,
        smoothed=None, bint counting=False, bint relative=False,
    ):
        Sweep.__init__(self, chain, plan, poll)
        cdef intp K = self.K, n = self.plan.n_rows, stride = self.block.stride
        require(weights is None or len(weights) == self.plan.n_sequences, "weights")
        self.weights, self.outputs = weights, (log_likelihoods, filtered, smoothed)
        self.log_likelihoods = address(log_likelihoods, n, 1)
        self.filtered, self.smoothed = address(filtered, n, K), address(smoothed, n, K)
        self.counting, self.relative = counting, relative
        self.smoothing = counting or smoothed is not None
        self.sums = np.zeros(1 + (K + K * K + self.emission.n_statistics if counting else 0))
        cdef double[::1] sums = self.sums
        self.log_likelihood = &sums[0]
        self.start_counts = self.log_likelihood + 1
        self.transition_counts = self.start_counts + K
        self.statistics = self.transition_counts + K * K
        self.pairs = self.arena.zeros(K * self.width)
        self.vectors = self.arena.zeros(5 * self.width)
        self.logs = self.arena.doubles((2 * K + 2) * stride)
        self.values = self.logs + K * stride
        self.shifts = self.values + K * stride
        self.totals = self.shifts + stride

    def run(self, intp first, intp last):
        agreed = Sweep.run(self, first, last)
        if self.counting:
            self.emission.finish(self.statistics)
        return agreed

    cdef double weight_of(self, const Piece* piece) noexcept nogil:
        return 1.0 if self.weights is None else self.weights[piece.sequence]

    cdef int run_alone(self, const Piece* piece) except -1 nogil:
        cdef intp cells = (piece.end - piece.begin) * self.K + self.width
        cdef double* memory
        if not self.smoothing:
            return self.forward(piece, NULL, NULL)
        memory = <double*> self.reserve(2 * cells, sizeof(double))
        fill(memory + 2 * cells - self.width, self.width, 0)
        if self.forward(piece, memory, memory + cells):
            self.backward(piece, memory, memory + cells)
        return 0

    cdef int forward(self, const Piece* piece, double* filtered, double* predicted) except -1 nogil:
        # Keeps every row's vectors unless they are NULL. Zero if the piece is impossible.
        cdef intp i, k, row, first = piece.begin, K = self.K, stride = self.block.stride
        cdef double* belief = self.vectors
        cdef double* current = belief + self.width
        cdef const Transitions* ahead
        cdef double* seam
        cdef double log_likelihood = 0
        copy(belief, self.chain.start if piece.opens else self.chain.uniform, K)
        while first < piece.end:
            set_range(&self.block, first, min(first + self.size, piece.end))
            self.find_log_densities(self.relative, self.logs)
            for k in range(K):
                copy(self.values + k * stride, self.logs + k * stride, self.block.padded)
            exponentiate(self.values, K, self.block.padded, stride, self.shifts)
            for i in range(self.block.n):
                row = first + i
                if filtered:
                    current = filtered + (row - piece.begin) * K
                    copy(predicted + (row - piece.begin) * K, belief, K)
                ahead = self.transitions_into(piece, row + 1) if row + 1 < piece.end else NULL
                if not self.scaled_step(i, ahead, belief, current):
                    if not self.log_step(i, ahead, belief, current):
                        self.block.n = i
                        break
                if self.filtered and piece.start <= row < piece.stop:
                    for k in range(K):
                        self.filtered[row * K + k] = value_of(current[k])
                seam = seam_at(piece, row)
                for k in range(K if seam else 0):
                    seam[k] = current[k] if current[k] < 0 else log(larger(current[k], NEGLIGIBLE))
            for i in range(self.block.n):
                self.shifts[i] += log(self.totals[i])
            for row in range(max(first, piece.start), min(first + self.block.n, piece.stop)):
                log_likelihood += self.shifts[row - first]
                if self.log_likelihoods:
                    self.log_likelihoods[row] = self.shifts[row - first]
            if first + self.block.n < min(first + self.size, piece.end):
                self.give_up(piece, first + self.block.n)
                return 0
            first += self.size
        self.log_likelihood[0] += self.weight_of(piece) * log_likelihood
        return 1

    cdef bint scaled_step(
        self, intp i, const Transitions* ahead, double* belief, double* filtered
    ) noexcept nogil:
        # Take in the block's row i and move `belief` on, unless that would lose a state.
        cdef double* joint = self.vectors + 2 * self.width
        cdef double* moved = joint + self.width
        cdef intp k, K = self.K
        if any_below(belief, K, 0):
            return False
        for k in range(K):
            joint[k] = belief[k] * self.values[k * self.block.stride + i]
        cdef double mass = total(joint, K)
        if mass < TINY:
            return False
        if ahead:
            vector_times_matrix(joint, K, ahead.forward, self.width, moved)
            if any_below(moved, K, TINY):
                return False
        self.totals[i] = mass
        mass = 1 / mass
        for k in range(K):
            belief[k] = moved[k] * mass
        for k in range(K):
            filtered[k] = joint[k] * mass
        return True

    cdef bint log_step(
        self, intp i, const Transitions* ahead, double* belief, double* filtered
    ) noexcept nogil:
        # The same step, which fails only if the row is impossible.
        cdef double* log_joint = self.vectors + 2 * self.width
        cdef double* joint = log_joint + self.width
        cdef double top = -INFINITY
        cdef intp k, K = self.K
        for k in range(self.width):
            log_joint[k] = log_of(belief[k])
        for k in range(K):
            log_joint[k] += self.logs[k * self.block.stride + i]
            top = larger(log_joint[k], top)
        if top == -INFINITY:
            return False
        for k in range(self.width):
            joint[k] = exp(log_joint[k] - top)
        self.shifts[i], self.totals[i] = top, total(joint, K)
        top += log(self.totals[i])
        for k in range(K):
            log_joint[k] -= top
            joint[k] /= self.totals[i]
            filtered[k] = joint[k] if joint[k] >= NEGLIGIBLE else log_joint[k]
        if ahead:
            vector_times_matrix(joint, K, ahead.forward, self.width, belief)
            for k in range(K):
                if belief[k] < TINY:
                    belief[k] = log_dot(log_joint, ahead.logs + k, self.width, K)
        return True

    cdef void give_up(self, const Piece* piece, intp row) noexcept nogil:
        if self.log_likelihoods:
            fill(self.log_likelihoods + max(row, piece.start), piece.stop - max(row, piece.start),
                 -INFINITY)
        if self.weight_of(piece) > 0:
            self.log_likelihood[0] = -INFINITY
            self.impossible = row if self.impossible < 0 else min(row, self.impossible)

    cdef int backward(self, const Piece* piece, double* filtered, double* predicted) except -1 nogil:
        cdef intp k, row, first, last = piece.end, K = self.K, stride = self.block.stride
        cdef double* smoothed = self.vectors
        cdef double* seam
        cdef double weight = self.weight_of(piece) if self.counting else 0.0
        cdef bint kept
        filtered, predicted = filtered - piece.begin * K, predicted - piece.begin * K
        for k in range(K):
            smoothed[k] = value_of(filtered[(last - 1) * K + k])
        while last > piece.start:
            kept = last <= piece.stop
            first = max(last - self.size, piece.start) if kept else piece.stop
            self.tick(last - first)
            for row in range(last - 1, first - 1, -1):
                if kept and self.smoothed:
                    copy(self.smoothed + row * K, smoothed, K)
                for k in range(K if kept and weight else 0):
                    self.values[k * stride + row - first] = weight * smoothed[k]
                if row == piece.begin:
                    for k in range(K if weight else 0):
                        self.start_counts[k] += weight * smoothed[k]
                    break
                self.step_back(self.transitions_into(piece, row), filtered + (row - 1) * K,
                               predicted + row * K, weight if kept else 0.0, smoothed)
                seam = seam_at(piece, row - 1)
                if seam:
                    copy(seam + K, smoothed, K)
                if kept and weight and self.own.forward:
                    multiply(filtered + (row - 1) * K, 1, K, K, 1, predicted + row * K, K,
                             self.width, self.pairs, self.width, False)
                    self.count_pairs(&self.own)
            if kept and weight:
                set_range(&self.block, first, last)
                for k in range(K):
                    fill(self.values + k * stride + self.block.n, self.block.padded - self.block.n, 0)
                self.emission.accumulate(&self.block, self.values, 0, K, self.statistics)
                row = max(first, piece.begin + 1)
                if not self.own.forward:
                    multiply(filtered + (row - 1) * K, 1, K, K, last - row, predicted + row * K, K,
                             self.width, self.pairs, self.width, False)
                    self.count_pairs(&self.chain.shared)
            last = first
        return 0

    cdef void step_back(
        self, const Transitions* into, double* filtered, double* predicted, double weight,
        double* smoothed,
    ) noexcept nogil:
        # Move `smoothed` back a row. Pairs that end in a tiny prediction are counted here. For
        # the rest, `predicted` becomes the weighted ratio whose product with `filtered` counts them.
        cdef double* ratios = self.vectors + self.width
        cdef double* pulled = ratios + self.width
        cdef double* rescued = pulled + self.width
        cdef double pair
        cdef intp i, j, K = self.K
        cdef bint tiny = any_below(predicted, K, 0)
        for j in range(K):
            ratios[j] = larger(smoothed[j] / predicted[j], 0)
        vector_times_matrix(ratios, K, into.backward, self.width, pulled)
        if tiny:
            fill(rescued, K, 0)
            for j in range(K):
                if predicted[j] > 0 or smoothed[j] == 0:
                    continue
                for i in range(K):
                    if into.backward[j * self.width + i] > 0:
                        pair = smoothed[j] * exp(
                            log_of(filtered[i]) + into.logs[i * self.width + j] - predicted[j]
                        )
                        rescued[i] += pair
                        if weight:
                            self.transition_counts[i * K + j] += weight * pair
        for i in range(K):
            filtered[i] = larger(filtered[i], 0)
            smoothed[i] = filtered[i] * pulled[i]
        if tiny:
            for i in range(K):
                smoothed[i] += rescued[i]
        for j in range(K if weight else 0):
            predicted[j] = weight * ratios[j]

    cdef void count_pairs(self, const Transitions* transitions) noexcept nogil:
        cdef intp i, j, K = self.K, width = self.width
        for i in range(K):
            for j in range(K):
                self.transition_counts[i * K + j] += (
                    self.pairs[i * width + j] * transitions.forward[i * width + j]
                )
