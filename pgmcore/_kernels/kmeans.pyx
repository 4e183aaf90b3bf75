"""Weighted k-means, to start EM from.

Seeding is greedy k-means++ (Arthur and Vassilvitskii, 2007). Seeds are drawn by inverting the
cumulative weight, so that a row of weight two behaves as two rows.
"""

from libc.math cimport INFINITY, log

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport LANES, copy, fill, intp, larger, require, round_up, smaller
from pgmcore._kernels.products cimport dot
from pgmcore._kernels.vecmath cimport choose

import numpy as np


cdef class KMeans:
    """Clusters of the rows of `points`."""

    cdef Arena arena
    cdef readonly intp n, K
    cdef intp padded, D
    cdef double* points     # [column, row]
    cdef double* by_row     # [row, column]
    cdef double* weights
    cdef double* centres
    cdef double* masses
    cdef double* nearest    # each row's squared distance to its centre
    cdef double* runner_up  # and to the next nearest
    cdef double* labels
    cdef double* distances

    def __cinit__(self, const double[:, :] points, const double[:] weights, intp n_clusters):
        cdef intp i, c, n = points.shape[0], D = points.shape[1]
        require(n > 0 and D > 0 and len(weights) == n and n_clusters > 0, "k-means")
        self.n, self.D, self.K, self.padded = n, D, n_clusters, round_up(n, 16)
        self.arena = Arena()
        self.points = self.arena.zeros(D * self.padded)
        self.by_row = self.arena.doubles(D * n)
        self.weights = self.arena.zeros(self.padded)
        self.nearest = self.arena.doubles(self.padded)
        self.runner_up = self.arena.doubles(self.padded)
        self.labels = self.arena.zeros(self.padded)
        self.distances = self.arena.doubles(self.padded)
        self.centres = self.arena.zeros(D * n_clusters)
        self.masses = self.arena.doubles(n_clusters * (D + 1))
        for i in range(n):
            self.weights[i] = weights[i]
            for c in range(D):
                self.points[c * self.padded + i] = self.by_row[i * D + c] = points[i, c]

    cdef inline void measure_lanes(
        self, const double* centre, intp first, double* out
    ) noexcept nogil:
        cdef double sums[LANES]
        cdef double deviation
        cdef intp c, lane
        for lane in range(LANES):
            sums[lane] = 0
        for c in range(self.D):
            for lane in range(LANES):
                deviation = self.points[c * self.padded + first + lane] - centre[c]
                sums[lane] += deviation * deviation
        for lane in range(LANES):
            out[lane] = sums[lane]

    cdef void measure(self, intp row) noexcept nogil:
        cdef intp group
        for group in range(self.padded // LANES):
            self.measure_lanes(self.by_row + row * self.D, group * LANES,
                               self.distances + group * LANES)

    cdef intp draw(self, double uniform) noexcept nogil:
        # A row, in proportion to its weight times `nearest`.
        cdef double left = uniform * dot(self.weights, self.nearest, self.n)
        cdef intp i
        for i in range(self.n):
            left -= self.weights[i] * self.nearest[i]
            if left < 0:
                return i
        return <intp> (uniform * self.n)

    cdef bint assign(self) noexcept nogil:
        # Give each row its nearest centre, and say whether any label changed.
        cdef double distances[LANES]
        cdef double best[LANES]
        cdef double second[LANES]
        cdef double chosen[LANES]
        cdef intp group, k, lane, at, changed = 0
        for group in range(self.padded // LANES):
            at = group * LANES
            for lane in range(LANES):
                best[lane] = second[lane] = INFINITY
                chosen[lane] = 0
            for k in range(self.K):
                self.measure_lanes(self.centres + k * self.D, at, distances)
                for lane in range(LANES):
                    chosen[lane] = choose(distances[lane] < best[lane], k, chosen[lane])
                    second[lane] = smaller(larger(distances[lane], best[lane]), second[lane])
                    best[lane] = smaller(distances[lane], best[lane])
            for lane in range(LANES):
                changed |= <intp> (1 if self.labels[at + lane] != chosen[lane] else 0)
            copy(self.labels + at, chosen, LANES)
            copy(self.nearest + at, best, LANES)
            copy(self.runner_up + at, second, LANES)
        return changed

    def seed(self, rng, bint spread=True):
        """Choose rows as centres: far apart if `spread`, else by weight alone."""
        cdef intp trials = 2 + <intp> log(self.K) if spread else 1
        cdef const double[:, ::1] uniforms = rng.random((self.K, trials))
        cdef intp k, trial, row, i, chosen = 0
        cdef double cost, least
        with nogil:
            fill(self.nearest, self.padded, 1)
            for k in range(self.K):
                least = INFINITY
                for trial in range(trials if k else 1):
                    row = self.draw(uniforms[k, trial])
                    self.measure(row)
                    for i in range(self.padded if k else 0):
                        self.distances[i] = smaller(self.distances[i], self.nearest[i])
                    cost = dot(self.weights, self.distances, self.n)
                    if cost < least:
                        least, chosen = cost, row
                        copy(self.runner_up, self.distances, self.padded)
                copy(self.centres + k * self.D, self.by_row + chosen * self.D, self.D)
                for i in range(self.padded):
                    self.nearest[i] = self.runner_up[i] if spread else self.runner_up[i] > 0
            self.assign()

    def swap(self, const double[::1] uniforms):
        """Try one far row for each uniform, in place of the centre that is missed least.

        This frees a centre from a cluster that has two (Lattanzi and Sohler, 2019).
        """
        cdef intp attempt, i, k, row, spared
        cdef double cost, kept
        with nogil:
            for attempt in range(uniforms.shape[0] if self.K > 1 else 0):
                row = self.draw(uniforms[attempt])
                self.measure(row)
                fill(self.masses, self.K, 0)
                cost = 0
                for i in range(self.n):
                    kept = smaller(self.distances[i], self.nearest[i])
                    cost += self.weights[i] * (kept - self.nearest[i])
                    self.masses[<intp> self.labels[i]] += self.weights[i] * (
                        smaller(self.distances[i], self.runner_up[i]) - kept
                    )
                spared = 0
                for k in range(self.K):
                    spared = k if self.masses[k] < self.masses[spared] else spared
                if cost + self.masses[spared] < 0:
                    copy(self.centres + spared * self.D, self.by_row + row * self.D, self.D)
                    self.assign()

    def refine(self, intp max_iter):
        """Lloyd's iterations. An empty cluster keeps its centre."""
        cdef intp _iteration, i, k, c, D = self.D
        cdef double* sums = self.masses + self.K
        with nogil:
            for _iteration in range(max_iter):
                fill(self.masses, self.K * (D + 1), 0)
                for i in range(self.n):
                    k = <intp> self.labels[i]
                    self.masses[k] += self.weights[i]
                    for c in range(D):
                        sums[k * D + c] += self.weights[i] * self.by_row[i * D + c]
                for k in range(self.K):
                    for c in range(D if self.masses[k] > 0 else 0):
                        self.centres[k * D + c] = sums[k * D + c] / self.masses[k]
                if not self.assign():
                    break

    def inertia(self):
        return dot(self.weights, self.nearest, self.n)

    def clusters(self):
        return np.asarray(<double[:self.n]> self.labels).astype(np.intp)
