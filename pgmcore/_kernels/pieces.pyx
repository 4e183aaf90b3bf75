"""Cut sequences into pieces that can run side by side, in vector lanes and in threads.

Most chains forget: after enough rows, the filter no longer depends on where it began. So a piece
of a long sequence starts `overlap` rows early, from a uniform guess, and ends as many rows late.
Nothing rests on that hope. The two pieces at a seam both record the row before it: the forward
vector as logarithms, then the posterior. Only if all records agree to rounding do the pieces
amount to one pass over the sequence. Otherwise the caller tries again with more overlap.
"""

from libc.math cimport fabs

from pgmcore._kernels.common cimport LANES, require

import numpy as np

cdef enum:
    MOST_STATES = 31       # with more, one piece fills the lanes by itself
    MOST_PIECES = 32768    # so that the plan of any sequence takes a few megabytes
    MOST_CELLS = 4_000_000  # of steps, lanes and states in a group


cdef inline intp count_pieces(intp n, intp length, intp overlap) noexcept:
    return 1 if overlap == 0 or n <= 24 * overlap else (n + length - 1) // length


cdef class Plan:
    """The pieces of the sequences between `offsets`, longest first. No overlap means no cuts.

    Group g is pieces groups[g] to groups[g + 1]: one alone, or several in lanes. `steps` is the
    running total of the rows that the groups compute.
    """

    def __cinit__(self, const intp[::1] offsets, intp n_states, intp overlap, bint side_by_side):
        cdef intp s, n_lanes, n_pieces = 0, length = max(8 * overlap, 480) + 20
        require(len(offsets) > 1 and offsets[0] == 0 and n_states > 0 and overlap >= 0, "plan")
        self.n_sequences, self.n_states = len(offsets) - 1, n_states
        self.n_rows = offsets[self.n_sequences]
        side_by_side = side_by_side and n_states <= MOST_STATES
        length = max(length, self.n_rows // MOST_PIECES)
        if side_by_side and n_states <= 8:
            # So that the pieces of one long sequence fill whole groups.
            n_lanes = LANES * max(1, (self.n_rows // length + LANES // 2) // LANES)
            length = max(overlap, (self.n_rows + n_lanes - 1) // n_lanes)
        for s in range(self.n_sequences):
            require(offsets[s] < offsets[s + 1], "offsets")
            n_pieces += count_pieces(offsets[s + 1] - offsets[s], length, overlap)
        self.arena, self.n_seams = Arena(), n_pieces - self.n_sequences
        self.seams = self.arena.zeros(4 * n_states * self.n_seams)
        self.pieces = <Piece*> self.arena.take(n_pieces, sizeof(Piece))

        self.cut(offsets, length, overlap, self.pieces)
        if n_pieces > 1:
            self.sort(n_pieces)
        self.group(n_pieces, side_by_side)

    cdef int sort(self, intp n_pieces) except -1:
        cdef Arena temporary = Arena()
        cdef Piece* unsorted = <Piece*> temporary.take(n_pieces, sizeof(Piece))
        cdef intp[::1] keys = np.empty(n_pieces, dtype=np.intp)
        cdef intp p
        for p in range(n_pieces):
            unsorted[p], keys[p] = self.pieces[p], self.pieces[p].begin - self.pieces[p].end
        keys = keys.base.argsort(kind="stable")
        for p in range(n_pieces):
            self.pieces[p] = unsorted[keys[p]]
        return 0

    cdef void cut(self, const intp[::1] offsets, intp length, intp overlap, Piece* out) noexcept:
        cdef intp s, p, first, last, count, size
        cdef double* seam = self.seams
        for s in range(self.n_sequences):
            first, last = offsets[s], offsets[s + 1]
            count = count_pieces(last - first, length, overlap)
            size = (last - first + count - 1) // count
            for p in range(count):
                out.start, out.stop = first + p * size, min(first + (p + 1) * size, last)
                out.begin, out.end = max(out.start - overlap, first), min(out.stop + overlap, last)
                out.sequence, out.opens = s, out.begin == first
                out.left = seam - 2 * self.n_states if p > 0 else NULL
                out.right = seam if p < count - 1 else NULL
                seam += 4 * self.n_states if out.right else 0
                out += 1

    cdef int group(self, intp n_pieces, bint side_by_side) except -1:
        cdef intp[::1] groups = np.zeros(n_pieces + 1, dtype=np.intp)
        cdef double[::1] steps = np.zeros(n_pieces + 1)
        cdef intp p, last, longest, rows, g = 0, K = self.n_states
        # Lanes are this much faster a row, but the short pieces of a group wait for the longest.
        cdef double gain = 1 + 16.0 / (K + 3)
        while groups[g] < n_pieces:
            last = min(groups[g] + LANES, n_pieces)
            longest = self.pieces[groups[g]].end - self.pieces[groups[g]].begin
            rows = 0
            for p in range(groups[g], last):
                rows += self.pieces[p].end - self.pieces[p].begin
            if not (side_by_side and LANES * longest <= min(gain * rows, MOST_CELLS / <double> K)):
                last = groups[g] + 1
            groups[g + 1] = last
            steps[g + 1] = steps[g] + longest * (gain if last == groups[g] + 1 else LANES)
            g += 1
        self.groups, self.steps = groups[:g + 1], steps[:g + 1]
        return 0

    cdef bint agree(self, const double* seam) noexcept nogil:
        cdef intp k, size = 2 * self.n_states
        for k in range(size):
            if seam[k] != seam[size + k]:
                if not fabs(seam[k] - seam[size + k]) / (100 + fabs(seam[k])) < 2e-14:
                    return False
        return True

    def seams_agree(self):
        """Whether the last pass over all the groups amounts to a pass over whole sequences."""
        cdef intp s
        for s in range(self.n_seams):
            if not self.agree(self.seams + 4 * self.n_states * s):
                return False
        return True
