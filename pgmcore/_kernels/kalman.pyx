"""The square-root Kalman filter, which also leaves what `kalman_smoother` needs.

Given the rows so far, the state is x = m + S z, where z is standard normal. With w and v the
standard noises of a step, its unknowns are one array times independent sources:

    old z         I      0      0        old z
    new x    =    A S    Q½     0        w        +  their means
    new y         C A S  C Q½   R½       v

Reflections mix the columns until each observed y, and then each x, brings in just one new source.
Those of y are the innovations, those of x are the new z, and the rest is what no later row can
tell about the old z. Nothing is inverted and no covariance is subtracted from another, so any may
be singular. A missing y is a row that is passed over.

A diffuse start marks sources as flat: of infinite variance. A row that has any takes one as its
own, and the finite sources are eliminated from it, which is the limit of the reflection.

Once S stops changing, the array is kept for as long as the same entries are observed.

The array is stored by columns: z in rows 0 to `pitch`, then x, then y. Matrices arrive transposed.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs, isfinite, log

from pgmcore._kernels.common cimport copy, fill, intp, larger, require, round_up
from pgmcore._kernels.reflections cimport TILE, combine, combine_many, eliminate, reflect
from pgmcore._kernels.vecmath cimport choose

# All are relative.
cdef double SETTLED = 2e-14     # a change in S that counts as none
cdef double CANCELLED = 1e-14   # what rounding leaves of a finite source
cdef double FLAT_CANCELLED = 1e-11
cdef double AGREEMENT = 1e-9    # between a value and a prediction that has no variance
cdef double LOG_ROOT_TWO_PI = 0.9189385332046727


def pitch_for(intp n):
    """The padded length of a vector over n states."""
    return 4 if n <= 4 else round_up(n, 8)


@cython.final
cdef class KalmanFilter:
    """Runs through consecutive rows. The first axis of each matrix is the step, or has length 1.

    Every sequence starts from `mean`, `root` (S transposed) and `flat`, as its state at step 0 or,
    if `first_step` is not 0, at the step before that. `exact` says that R may be singular.
    """

    cdef const double[:, :, ::1] transition, transition_root, observation, observation_root
    cdef const double[::1] first_mean
    cdef const double[:, ::1] first_root, y, drift, noise
    cdef const unsigned char[::1] first_flat
    cdef const intp[::1] offsets
    cdef double[::1] scores
    cdef double[:, ::1] means, shifts
    cdef double[:, :, ::1] covariances
    cdef double[:, :, :, ::1] records
    cdef intp[::1] record_of
    cdef intp n, p, pitch, height, width, first_step, row, sequence, n_records, n_flat, n_used
    cdef intp unresolved
    cdef bint exact, varying, settled, ruled_out
    cdef double log_scale
    cdef object memory
    cdef double* array
    cdef double* readout    # how x enters the array
    cdef double* carried    # how the old x does
    cdef double* sources    # the columns of w and v
    cdef double* units      # the columns of the old z
    cdef double* root
    cdef double* mean       # of the array's rows
    cdef double* state
    cdef double* flat
    cdef double* seen
    cdef double* inverses   # of each y's own entry, or 0 if it has none
    cdef double* informs    # 1 for a y whose innovation is standard normal
    cdef double* bounds     # of each row before any cancelling: finite, then flat
    cdef double* scratch
    # The first row of each kind, or -1. An undetermined row ends a sequence with flat sources left.
    cdef readonly intp impossible, undetermined, overflowed

    def __init__(
        self, transition, transition_root, observation, observation_root, bint exact, mean, root,
        flat, intp first_step, y, offsets, drift=None, noise=None, scores=None, means=None,
        covariances=None, shifts=None, records=None, record_of=None,
    ):
        self.transition, self.transition_root = transition, transition_root
        self.observation, self.observation_root = observation, observation_root
        self.first_mean, self.first_root, self.first_flat = mean, root, flat
        self.y, self.offsets, self.drift, self.noise = y, offsets, drift, noise
        self.scores, self.means, self.covariances = scores, means, covariances
        self.shifts, self.records, self.record_of = shifts, records, record_of
        self.exact, self.first_step = exact, first_step
        n, (rows, p) = len(mean), y.shape
        self.n, self.p, self.pitch, self.width = n, p, pitch_for(n), 2 * n + p
        self.height = round_up(2 * self.pitch + self.p, TILE)
        cdef intp s, longest = 0
        require(n > 0 and first_step >= 0 and len(offsets) > 1, "sizes")
        require(offsets[0] == 0 and offsets[len(offsets) - 1] == rows, "offsets")
        for s in range(self.offsets.shape[0] - 1):
            require(self.offsets[s + 1] > self.offsets[s], "offsets")
            longest = max(longest, self.offsets[s + 1] - self.offsets[s])
        for own, shape in (
            (transition, (n, n)), (transition_root, (n, n)), (observation, (n, p)),
            (observation_root, (p, p)),
        ):
            require(own.shape[1:] == shape, "matrices")
            require(len(own) == 1 or len(own) >= first_step + longest, "steps")
            self.varying |= len(own) > 1
        for own, shape in (
            (root, (n, n)), (flat, (n,)), (drift, (rows, n)), (noise, (rows, self.width)),
            (scores, (rows,)), (means, (rows, n)), (covariances, (rows, n, n)),
            (shifts, (rows, self.pitch)), (records, (rows, 3, n, self.pitch)), (record_of, (rows,)),
        ):
            require(own is None or own.shape == shape, "rows")
        require(root is not None and flat is not None, "the start")
        require((shifts is None) == (records is None) == (record_of is None), "records")
        self.impossible = self.undetermined = self.overflowed = -1
        self.allocate()

    cdef allocate(self):
        cdef intp j, n = self.n, H = self.height
        cdef double[::1] memory = np.zeros((2 * self.width + 3 * n + 9) * H + 8)
        self.memory = memory
        self.array = <double*> round_up(<intp> &memory[0], 64)
        self.readout = self.array + self.width * H
        self.carried = self.readout + n * H
        self.sources = self.carried + n * H
        self.units = self.sources + (n + self.p) * H
        self.root = self.units + n * H
        self.mean = self.root + n * H
        self.state, self.flat, self.seen = self.mean + H, self.mean + 2 * H, self.mean + 3 * H
        self.inverses, self.informs = self.mean + 4 * H, self.mean + 5 * H
        self.scratch, self.bounds = self.mean + 6 * H, self.mean + 7 * H
        for j in range(n):
            self.units[j * H + j] = self.readout[j * H + self.pitch + j] = 1

    def advance(self, intp stop):
        """Filter the rows from the last call's up to `stop`."""
        require(self.n > 0 and self.array != NULL and stop <= self.y.shape[0], "stop")
        with nogil:
            if self.n == 4 and self.p == 2:
                self.run(4, 2, 4, 4, TILE, stop)
            elif self.pitch == 4 and self.height == TILE:
                self.run(self.n, self.p, 4, 4, TILE, stop)
            else:
                self.run(self.n, self.p, 4, self.pitch, self.height, stop)

    def last(self):
        """The mean, root and flat marks after the latest row."""
        cdef intp i, j
        return (
            np.array([self.state[i] for i in range(self.n)]),
            np.array([[self.root[j * self.pitch + i] for i in range(self.n)]
                      for j in range(self.n)]),
            np.array([self.flat[j] != 0 for j in range(self.n)], dtype=np.uint8),
        )

    cdef inline void run(
        self, intp n, intp p, intp lanes, intp pitch, intp H, intp stop
    ) noexcept nogil:
        cdef intp t, i, step
        cdef bint reuse, opening
        cdef double seen
        for t in range(self.row, stop):
            step = t - self.offsets[self.sequence]
            opening = step + self.first_step == 0
            if step == 0:
                self.restart()
            if step < 2 or self.varying:
                self.load(step + self.first_step)
            reuse = self.settled
            for i in range(p):
                seen = self.y[t, i] == self.y[t, i]
                reuse &= seen == self.seen[i]
                self.seen[i] = seen
            if not reuse:
                self.factor(n, p, pitch, H)
                self.keep(n, lanes, pitch, H)
                self.settled &= not (opening or self.varying)
            self.update(n, p, lanes, pitch, H, t, opening)
            if self.covariances is not None:
                self.write_covariance(t, reuse)
            if t + 1 == self.offsets[self.sequence + 1]:
                self.finish(t)
            self.row = t + 1

    cdef void restart(self) noexcept nogil:
        cdef intp j
        self.n_flat, self.settled, self.ruled_out = 0, False, False
        for j in range(self.n):
            self.state[j], self.flat[j] = self.first_mean[j], self.first_flat[j] != 0
            self.n_flat += self.first_flat[j] != 0
            copy(self.root + j * self.pitch, &self.first_root[j, 0], self.n)
        self.unresolved = self.n_flat

    cdef void finish(self, intp t) noexcept nogil:
        # Whatever has overflowed stays in the state, so one look at the end finds it.
        cdef intp j
        cdef double total = 0
        for j in range(self.n * self.pitch):
            total += self.root[j] * self.root[j]
        for j in range(self.n):
            total += fabs(self.state[j])
        if self.overflowed < 0 and not isfinite(total):
            self.overflowed = t
        if self.undetermined < 0 and self.unresolved:
            self.undetermined = t
        self.sequence += 1

    cdef void load(self, intp step) noexcept nogil:
        # Step 0 has no transition: the state is carried as it is, with no noise.
        cdef intp j, n = self.n, p = self.p, H = self.height, top = 2 * self.pitch
        cdef const double* A = at(self.transition, step)
        cdef const double* Q = at(self.transition_root, step)
        for j in range(n):
            copy(self.readout + j * H + top, at(self.observation, step) + j * p, p)
        for j in range(p):
            copy(self.sources + (n + j) * H + top, at(self.observation_root, step) + j * p, p)
        if step == 0:
            copy(self.carried, self.readout, n * H)
            fill(self.sources, n * H, 0)
            return
        for j in range(n):
            combine(TILE, H, A + j * n, 1, n, self.readout, H, NULL, self.carried + j * H)
            combine(TILE, H, Q + j * n, 1, n, self.readout, H, NULL, self.sources + j * H)

    cdef inline void factor(self, intp n, intp p, intp pitch, intp H) noexcept nogil:
        # Columns before `used` are finished, and the last `n_flat` are flat.
        cdef intp i, j, row, used = 0, width = 2 * n + p, finite = n + p, flat = width
        cdef intp low = pitch if self.records is None else 0  # only a smoother needs z
        cdef bint careful = self.exact or self.n_flat > 0, is_flat = False
        cdef double length, product = 1
        copy(self.array, self.sources, (n + p) * H)
        for j in range(n):
            if self.flat[j]:
                flat -= 1
                i = flat
            else:
                i = finite
                finite += 1
            combine(TILE, H, self.root + j * pitch, 1, n, self.carried, H, self.units + j * H,
                    self.array + i * H)
        if careful:
            self.find_bounds()
        self.log_scale = 0
        for i in range(p + n):
            if i < p and not self.seen[i]:
                continue
            row = 2 * pitch + i if i < p else pitch + i - p
            if careful:
                is_flat = self.take_flat(row, i - p, used)
            if is_flat:
                length = self.array[used * H + row]
            else:
                length = reflect(H, low, H if i < p else 2 * pitch, self.array + used * H,
                                 width - self.n_flat - used, row, self.scratch)
            if i >= p:
                self.flat[i - p] = is_flat
                used += 1
                continue
            self.inverses[i], self.informs[i] = 1 / length if length else 0, not is_flat
            if length:
                used += 1
                self.unresolved -= is_flat
                self.log_scale -= LOG_ROOT_TWO_PI
                product *= length
                if not 1e-100 < product < 1e100:
                    self.log_scale, product = self.log_scale - log(product), 1
        if self.scores is not None:
            self.log_scale -= log(product)
        self.n_used, self.n_flat, self.settled = used - n, 0, flat == width
        for j in range(n if careful else 0):
            self.n_flat += self.flat[j] != 0

    cdef void find_bounds(self) noexcept nogil:
        cdef intp i, j, k, H = self.height
        cdef double* own
        fill(self.bounds, 2 * H, 0)
        for j in range(self.n):
            own = self.bounds + H * (self.flat[j] != 0)
            for k in range(self.n):
                for i in range(H):
                    own[i] += fabs(self.root[j * self.pitch + k] * self.carried[k * H + i])
        for j in range(self.n + self.p):
            for i in range(H):
                self.bounds[i] += fabs(self.sources[j * H + i])

    cdef bint take_flat(self, intp row, intp state, intp used) noexcept nogil:
        # Clear a row of what only rounding has left. Then give it a flat source, if it has any.
        cdef intp c, H = self.height, first = self.width - self.n_flat
        cdef intp own = used - max(state, 0)
        cdef double limit
        for c in range(own, self.width):
            if c >= first or (c < used and self.flat[c - own]):
                limit = FLAT_CANCELLED * self.bounds[H + row]
            else:
                limit = CANCELLED * self.bounds[row] if self.exact else 0
            if fabs(self.array[c * H + row]) < limit:
                self.array[c * H + row] = 0
        if reflect(H, 0, H, self.array + first * H, self.n_flat, row, self.scratch) == 0:
            return False
        eliminate(H, self.array + used * H, first - used, row)
        self.n_flat -= 1
        return True

    cdef inline void keep(self, intp n, intp lanes, intp pitch, intp H) noexcept nogil:
        # Take the new S from the array. A record is S, the new z's part in the old z, and the
        # covariance of the rest of the old z.
        cdef const double* new = self.array + self.n_used * H
        cdef const double* rest = new + n * H
        cdef double* record
        cdef double entry, limit
        cdef intp i, j
        for j in range(n):
            if not self.settled:
                break
            for i in range(j, n):
                entry = new[j * H + pitch + i]
                limit = SETTLED * larger(fabs(entry), new[i * H + pitch + i])
                self.settled &= fabs(entry - self.root[j * pitch + i]) <= limit
        for j in range(n):
            for i in range(pitch):
                self.root[j * pitch + i] = choose(i >= j, new[j * H + pitch + i], 0)
        if self.records is None:
            return
        record = &self.records[self.n_records, 0, 0, 0]
        self.n_records += 1
        copy(record, self.root, n * pitch)
        for j in range(n):
            copy(record + (n + j) * pitch, new + j * H, pitch)
        combine_many(lanes, pitch, rest, 1, H, n, self.width - self.n_used - n, rest, H,
                     record + 2 * n * pitch, False)

    cdef inline void update(
        self, intp n, intp p, intp lanes, intp pitch, intp H, intp t, bint opening
    ) noexcept nogil:
        cdef const double* column = self.array
        cdef double* mean = self.mean
        cdef double innovation, squares = 0
        cdef intp i
        combine(TILE, H, self.state, 1, n, self.carried, H, NULL, mean)
        if self.drift is not None and not opening:
            combine(TILE, H, &self.drift[t, 0], 1, n, self.readout, H, mean, mean)
        for i in range(p):
            if not self.seen[i]:
                continue
            if self.inverses[i] == 0:
                self.compare(t, i)
                continue
            innovation = (self.y[t, i] - mean[2 * pitch + i]) * self.inverses[i]
            squares += self.informs[i] * innovation * innovation
            combine(TILE, H, &innovation, 1, 1, column, H, mean, mean)
            column += H
        copy(self.state, mean + pitch, pitch)
        if self.scores is not None:
            self.scores[t] = -INFINITY if self.ruled_out else self.log_scale - 0.5 * squares
        if self.means is not None:
            copy(&self.means[t, 0], self.state, n)
        if self.records is not None:
            if self.noise is not None:
                combine(lanes, pitch, &self.noise[t, n], 1, self.width - self.n_used - n,
                        column + n * H, H, mean, mean)
            copy(&self.shifts[t, 0], mean, pitch)
            self.record_of[t] = self.n_records - 1

    cdef void compare(self, intp t, intp i) noexcept nogil:
        # A value that was already certain adds nothing, unless it is another.
        cdef intp j, row = 2 * self.pitch + i
        cdef double size = fabs(self.y[t, i])
        for j in range(self.n):
            size += fabs(self.state[j] * self.carried[j * self.height + row])
            size += fabs(self.mean[self.pitch + j] * self.readout[j * self.height + row])
        if fabs(self.y[t, i] - self.mean[row]) > AGREEMENT * size:
            self.ruled_out = True
            self.impossible = t if self.impossible < 0 else self.impossible

    cdef void write_covariance(self, intp t, bint reuse) noexcept nogil:
        cdef intp i, j, k, n = self.n
        cdef double* out = &self.covariances[t, 0, 0]
        cdef double finite, flat, term
        if reuse:
            copy(out, out - n * n, n * n)
            return
        for i in range(n):
            for j in range(i + 1):
                finite = flat = 0
                for k in range(j + 1):
                    term = self.root[k * self.pitch + i] * self.root[k * self.pitch + j]
                    finite, flat = finite + term, flat + self.flat[k] * term
                out[i * n + j] = out[j * n + i] = flat * INFINITY if flat else finite


cdef inline const double* at(const double[:, :, ::1] matrices, intp step) noexcept nogil:
    return &matrices[step if matrices.shape[0] > 1 else 0, 0, 0]
