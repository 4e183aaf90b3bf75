"""Filtering and smoothing with a piece in each vector lane, by Rabiner's scaled recursions.

    filtered[t] = predicted[t] * e[t] / c[t]      e is the emission, c makes the sum one
    beta[t - 1] = A @ (e[t] * beta[t] / c[t])
    smoothed[t] = filtered[t] * beta[t]

Arrays are blocks of [state, step, lane]. If any prediction falls below TINY, nothing has been
counted yet, and the group runs a piece at a time instead (see forward_backward.pyx).
"""

from pgmcore._kernels.common cimport LANES, add, copy, fill, intp, larger, smaller
from pgmcore._kernels.forward_backward cimport NEGLIGIBLE, TINY, ForwardBackward
from pgmcore._kernels.pieces cimport Piece
from pgmcore._kernels.products cimport add_products, multiply
from pgmcore._kernels.vecmath cimport choose, exponentiate, log, scale_columns

cdef enum:
    FEW = 4  # the most states whose vectors stay in registers


# Below, `few` is the number of states if that is a constant of at most FEW, and else zero.

cdef inline void transform_lanes(
    intp few, intp K, const double* matrix, intp width, const double* vectors, double* out
) noexcept nogil:
    # out = matrix @ vectors, both as [state, lane].
    cdef intp i, j, lane
    if not few:
        multiply(matrix, width, 1, K, K, vectors, LANES, LANES, out, LANES, False)
    for i in range(few):
        for lane in range(LANES):
            out[i * LANES + lane] = matrix[i * width] * vectors[lane]
        for j in range(1, few):
            for lane in range(LANES):
                out[i * LANES + lane] += matrix[i * width + j] * vectors[j * LANES + lane]


cdef inline void times(const double* values, const double* factors, double* out) noexcept nogil:
    # One value in each lane. `out` may be either of the others.
    cdef double product[LANES]
    cdef intp lane
    for lane in range(LANES):
        product[lane] = values[lane] * factors[lane]
    copy(out, product, LANES)


cdef inline bint filter_steps(
    LanesForwardBackward self, intp few, intp K, double* emissions, double* alphas, intp steps
) noexcept nogil:
    cdef intp step, k, lane, at, stride = self.block.stride
    cdef const double* matrix = self.chain.shared.backward
    cdef double registers[2][FEW * LANES]
    cdef double* predicted = &registers[0][0] if few else self.carried
    cdef double* joint = &registers[1][0] if few else self.moved
    cdef double masses[LANES]
    cdef double scales[LANES]
    cdef double least[LANES]
    copy(predicted, self.carried, few * LANES)
    fill(least, LANES, 1)
    for step in range(steps):
        at = step * LANES
        fill(masses, LANES, 0)
        for k in range(K):
            times(predicted + k * LANES, emissions + k * stride + at, joint + k * LANES)
            add(masses, joint + k * LANES, LANES)
        for lane in range(LANES):
            scales[lane] = 1 / masses[lane]
        transform_lanes(few, K, matrix, self.width, joint, predicted)
        for k in range(K):
            for lane in range(LANES):
                least[lane] = smaller(predicted[k * LANES + lane], least[lane])
            times(predicted + k * LANES, scales, predicted + k * LANES)
            times(joint + k * LANES, scales, alphas + k * stride + at)
            times(emissions + k * stride + at, scales, emissions + k * stride + at)
        copy(self.totals + at, masses, LANES)
    copy(self.carried, predicted, few * LANES)
    for lane in range(LANES):
        if not least[lane] >= TINY:
            return False
    return True


cdef inline void smooth_steps(
    LanesForwardBackward self, intp few, intp K, double* emissions, const double* alphas,
    intp first, intp steps,
) noexcept nogil:
    cdef intp step, k, lane, at, stride = self.block.stride
    cdef const double* matrix = self.chain.shared.forward
    cdef double registers[2][FEW * LANES]
    cdef double* betas = &registers[0][0] if few else self.carried
    cdef double* pulls = &registers[1][0] if few else self.moved
    cdef double* smoothed = self.values
    cdef double beta[LANES]
    cdef double lasts[LANES]
    cdef double now
    copy(betas, self.carried, few * LANES)
    copy(lasts, self.lasts, LANES)
    for step in range(steps - 1, -1, -1):
        now = first + step
        for k in range(K):
            at = k * stride + step * LANES
            for lane in range(LANES):
                beta[lane] = choose(now < lasts[lane], betas[k * LANES + lane], 1)
            times(emissions + at, beta, pulls + k * LANES)
            times(alphas + at, beta, smoothed + at)
            copy(emissions + at, pulls + k * LANES, LANES)
        transform_lanes(few, K, matrix, self.width, pulls, betas)
    copy(self.carried, betas, few * LANES)


cdef class LanesForwardBackward(ForwardBackward):
    cdef const Piece* pieces
    cdef intp count, n_steps, block_steps, block_cells
    cdef double* alphas     # a block's first LANES columns repeat the step before it
    cdef double* emissions  # over c
    cdef double* carried    # [state, lane]: the prediction going forward, beta going back
    cdef double* moved
    # By lane, in steps from the piece's beginning:
    cdef double starts[LANES]
    cdef double stops[LANES]
    cdef double lasts[LANES]
    cdef double lane_weights[LANES]

    cdef int run_in_lanes(self, const Piece* pieces, intp count) except -1 nogil:
        cdef const Piece* piece
        cdef intp lane, K = self.K
        self.pieces, self.count, self.n_steps = pieces, count, pieces.end - pieces.begin
        self.block_steps = max(1, self.size // LANES - 1)
        self.block_cells = K * self.block.stride
        cdef intp n_blocks = (self.n_steps - 1) // self.block_steps + 1 if self.smoothing else 1
        self.carried = <double*> self.reserve(
            2 * K * LANES + 2 * n_blocks * self.block_cells, sizeof(double)
        )
        self.moved = self.carried + K * LANES
        self.alphas = self.moved + K * LANES
        self.emissions = self.alphas + n_blocks * self.block_cells
        for lane in range(LANES):
            piece = pieces + min(lane, count - 1)
            self.starts[lane] = piece.start - piece.begin
            self.stops[lane] = piece.stop - piece.begin
            self.lasts[lane] = piece.end - 1 - piece.begin
            self.lane_weights[lane] = self.weight_of(piece) if lane < count else 0.0
        if not self.forward_lanes():
            return 0
        if self.smoothing:
            self.backward_lanes()
        return 1

    cdef int forward_lanes(self) except -1 nogil:
        cdef intp k, lane, step, first = 0, steps, K = self.K, stride = self.block.stride
        cdef double sums[LANES]
        cdef double* alphas = self.alphas
        cdef double* emissions = self.emissions
        cdef double* before = self.moved
        cdef intp before_stride = LANES
        fill(sums, LANES, 0)
        fill(before, K * LANES, 0)
        for lane in range(LANES):
            for k in range(K):
                self.carried[k * LANES + lane] = (
                    self.chain.start[k] if self.pieces[min(lane, self.count - 1)].opens else 1.0 / K
                )
        while first < self.n_steps:
            steps = min(self.block_steps, self.n_steps - first)
            self.set_lanes(self.pieces, self.count, first, first + steps)
            self.find_log_densities(self.relative, emissions)
            exponentiate(emissions, K, steps * LANES, stride, self.shifts, self.totals)
            for k in range(K):
                copy(alphas + k * stride, before + k * before_stride, LANES)
            if not self.filter_block(emissions, alphas + LANES, steps):
                return 0
            for k in range(steps * LANES):
                self.shifts[k] += log(self.totals[k])
            self.write(self.shifts, 1, first, steps, self.log_likelihoods)
            self.write(alphas + LANES, K, first, steps, self.filtered)
            if not self.is_plain(first, steps):
                self.record(alphas + LANES, first, steps, False)
                self.find_weights(first, steps)
                scale_columns(self.shifts, 1, steps * LANES, stride, self.totals)
            for step in range(steps):
                add(sums, self.shifts + step * LANES, LANES)
            before, before_stride = alphas + steps * LANES, stride
            if self.smoothing:
                alphas, emissions = alphas + self.block_cells, emissions + self.block_cells
            first += steps
        for lane in range(self.count):
            self.log_likelihood[0] += sums[lane]
        return 1

    cdef bint filter_block(self, double* emissions, double* alphas, intp steps) noexcept nogil:
        # Leaves c in `totals`. False if a state may have been lost.
        if self.K == 2:
            return filter_steps(self, 2, 2, emissions, alphas, steps)
        if self.K == 3:
            return filter_steps(self, 3, 3, emissions, alphas, steps)
        if self.K == 4:
            return filter_steps(self, 4, 4, emissions, alphas, steps)
        return filter_steps(self, 0, self.K, emissions, alphas, steps)

    cdef int backward_lanes(self) except -1 nogil:
        cdef intp b, k, lane, first, steps, n, K = self.K, stride = self.block.stride
        cdef double* smoothed = self.values
        cdef double* alphas
        cdef double* emissions
        fill(self.carried, K * LANES, 1)
        fill(self.pairs, K * self.width, 0)
        for b in range((self.n_steps - 1) // self.block_steps, -1, -1):
            first = b * self.block_steps
            steps = min(self.block_steps, self.n_steps - first)
            n = steps * LANES
            alphas = self.alphas + b * self.block_cells
            emissions = self.emissions + b * self.block_cells
            self.tick(n)
            self.smooth_block(emissions, alphas + LANES, first, steps)
            self.write(smoothed, K, first, steps, self.smoothed)
            if not self.is_plain(first, steps):
                self.record(smoothed, first, steps, True)
                if not self.counting or not self.find_weights(first, steps):
                    continue
                scale_columns(smoothed, K, n, stride, self.totals)
                scale_columns(emissions, K, n, stride, self.totals)
            elif not self.counting:
                continue
            for k in range(K if first == 0 else 0):
                fill(emissions + k * stride, LANES, 0)  # no transition leads here
                for lane in range(self.count):
                    self.start_counts[k] += smoothed[k * stride + lane]
            add_products(alphas, K, emissions, K, n, stride, self.pairs, self.width, False)
            self.set_lanes(self.pieces, self.count, first, first + steps)
            self.emission.accumulate(&self.block, smoothed, 0, K, self.statistics)
        if self.counting:
            self.count_pairs(&self.chain.shared, 1)
        return 0

    cdef void smooth_block(
        self, double* emissions, const double* alphas, intp first, intp steps
    ) noexcept nogil:
        # Leaves the posteriors in `values`, and multiplies `emissions` by beta.
        if self.K == 2:
            smooth_steps(self, 2, 2, emissions, alphas, first, steps)
        elif self.K == 3:
            smooth_steps(self, 3, 3, emissions, alphas, first, steps)
        elif self.K == 4:
            smooth_steps(self, 4, 4, emissions, alphas, first, steps)
        else:
            smooth_steps(self, 0, self.K, emissions, alphas, first, steps)

    cdef bint is_plain(self, intp first, intp steps) noexcept nogil:
        # Whether every cell has weight one, and none is at a seam.
        cdef intp lane, odd = 0
        cdef double low = first, high = first + steps
        for lane in range(LANES):
            odd |= (
                (self.lane_weights[lane] != 1) | (self.starts[lane] > low)
                | (self.stops[lane] <= high)
            )
        return not odd

    cdef bint find_weights(self, intp first, intp steps) noexcept nogil:
        # Put each cell's weight in `totals`: zero in overlaps and padding. False if all are zero.
        cdef double weights[LANES]
        cdef double now
        cdef intp step, lane, found = 0
        for step in range(steps):
            now = first + step
            for lane in range(LANES):
                weights[lane] = self.lane_weights[lane] * (
                    1.0 if (self.starts[lane] <= now) & (now < self.stops[lane]) else 0.0
                )
            copy(self.totals + step * LANES, weights, LANES)
        for lane in range(self.count):
            found |= self.starts[lane] < first + steps and first < self.stops[lane]
        return found

    cdef void write(
        self, const double* values, intp columns, intp first, intp steps, double* out
    ) noexcept nogil:
        cdef intp lane, row, k, origin, stride = self.block.stride
        cdef const double* cell
        for lane in range(self.count if out else 0):
            origin = self.pieces[lane].begin + first
            for row in range(max(origin, self.pieces[lane].start),
                             min(origin + steps, self.pieces[lane].stop)):
                cell = values + (row - origin) * LANES + lane
                for k in range(columns):
                    out[row * columns + k] = cell[k * stride]

    cdef void record(
        self, const double* values, intp first, intp steps, bint smoothed
    ) noexcept nogil:
        cdef const Piece* piece
        cdef intp lane, side, k, step
        cdef double* seam
        cdef double value
        for lane in range(self.count if self.plan.n_seams else 0):
            piece = self.pieces + lane
            for side in range(2):
                seam = piece.right if side else piece.left
                step = (piece.stop if side else piece.start) - 1 - piece.begin - first
                for k in range(self.K if seam and 0 <= step < steps else 0):
                    value = values[k * self.block.stride + step * LANES + lane]
                    if smoothed:
                        seam[self.K + k] = value
                    else:
                        seam[k] = log(larger(value, NEGLIGIBLE))
