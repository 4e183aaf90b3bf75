"""Collapsed Gibbs sampling of each token's topic (Griffiths and Steyvers, 2004).

    p(k) = (n[w, k] + eta) * coefficient[k],  coefficient[k] = (n[d, k] + alpha) / (n[k] + V eta)

with the token itself left out of the counts. The mass is split in three: the token's present
topic, which changes no count; the few other topics that its word has; and eta times the
coefficients, whose sum is kept up to date (Yao, Mimno and McCallum, 2009).

Documents and words are each cut into P parts. Blocks on one diagonal share only n[k], so they run
side by side, each on its own copy, until `merge` (Yan, Xu and Qi, 2009). With P = 1 it is exact.
A block can take less time than waking a thread does, so threads wait for each other in here.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport lgamma
from libc.stdint cimport int32_t
from libc.string cimport memset
from posix.unistd cimport usleep

from pgmcore._kernels.arena cimport Arena
from pgmcore._kernels.common cimport copy, intp, prefetch, require, round_up
from pgmcore._kernels.uniforms cimport Streams, fill_uniform, seed_streams

import numpy as np

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    intp add_atomically "__sync_add_and_fetch" (intp* value, intp change)
    bint swap_atomically "__sync_bool_compare_and_swap" (intp* value, intp old, intp new)

cdef enum:
    RUN = 256  # tokens that draw their uniforms together
    AHEAD = 8  # tokens, by which a word's topics are fetched early
    PATIENCE = 2000  # times that a waiting thread yields, before it begins to sleep

# A word's topics are in no order. Zero counts of topic K pad them to a multiple of four.
cdef struct Entry:
    int32_t topic, count

# `slot` is where its topic was last found among its word's.
cdef struct Token:
    int32_t word, topic, slot

cdef struct Word:
    Entry* entries
    intp n

# What one part of the documents works with.
cdef struct Part:
    Streams streams
    double uniforms[RUN + 16]
    intp used
    intp begun          # its blocks that some thread has taken
    double mass         # the sum of the coefficients
    double* totals
    double* inverses    # 1 / (totals + V eta)
    double* coefficients
    char gap[64]        # keeps the next part off this cache line


cdef inline intp find(const Word* word, intp topic) noexcept nogil:
    cdef intp j = 0
    while j < word.n and word.entries[j].topic != topic:
        j += 1
    return j


cdef inline intp add_token(Word* word, intp topic) noexcept nogil:
    cdef intp j = find(word, topic)
    word.entries[j].topic = topic
    word.entries[j].count += 1
    word.n += j == word.n
    return j


@cython.final
cdef class TopicSampler:
    """Document d has the tokens `starts[d]:starts[d + 1]`, in order of their words.

    Part p has the documents from `document_edges[p]`, and the words from `word_edges[p]`.
    """

    cdef Arena arena
    cdef intp K, padded, V, D, P
    cdef double alpha, eta
    cdef Token* tokens
    cdef int32_t* documents  # [document, topic]
    cdef intp* cuts          # [document, part of the words]: the first token
    cdef intp* edges
    cdef double* totals
    cdef Word* words
    cdef Part* parts
    cdef intp finished, merged, failed  # blocks, diagonals and threads, over all sweeps

    def __cinit__(
        self, const int32_t[::1] tokens, const intp[::1] starts, const intp[::1] document_edges,
        const intp[::1] word_edges, intp K, double alpha, double eta, seeds,
    ):
        cdef intp d, p, i = 0, N = len(tokens), D = len(starts) - 1, P = len(word_edges) - 1
        require(0 < K < 2**30 and N < 2**31 and alpha > 0 and eta > 0, "topic sizes")
        require(D > 0 and P > 0 and len(document_edges) == P + 1, "topic parts")
        for edges in map(np.asarray, [starts, document_edges, word_edges]):
            require(edges[0] == 0 and np.diff(edges).min() >= 0, "topic edges")
        require(starts[D] == N and document_edges[P] == D, "last topic edges")
        self.K, self.padded, self.V, self.D, self.P = K, round_up(K + 1, 4), word_edges[P], D, P
        self.alpha, self.eta, self.arena = alpha, eta, Arena()
        self.tokens = <Token*> self.arena.take(N + AHEAD, sizeof(Token))
        memset(self.tokens + N, 0, AHEAD * sizeof(Token))
        self.documents = <int32_t*> self.arena.zeros(D * self.padded // 2)
        self.cuts, self.edges = self.arena.indices(D * P + 1), self.arena.indices(P + 1)
        self.totals = self.arena.zeros(self.padded)
        for d in range(D):
            for p in range(P):
                self.cuts[d * P + p] = i
                while i < starts[d + 1] and word_edges[p] <= tokens[i] < word_edges[p + 1]:
                    self.tokens[i].word = tokens[i]
                    i += 1
            require(i == starts[d + 1], "order of tokens")
        self.cuts[D * P] = N
        self.parts = <Part*> self.arena.take(P, sizeof(Part))
        for p in range(P):
            seed_streams(&self.parts[p].streams, seeds[p])
            self.parts[p].used, self.parts[p].begun = RUN, 0
            self.parts[p].totals = self.arena.zeros(3 * self.padded + 8)
            self.parts[p].inverses = self.parts[p].totals + self.padded
            self.parts[p].coefficients = self.parts[p].inverses + self.padded
        for p in range(P + 1):
            self.edges[p] = document_edges[p]
        self.lay_out_words(N)
        self.start()

    cdef int lay_out_words(self, intp N) except -1:
        cdef intp w, i, size = 0
        self.words = <Word*> self.arena.take(self.V + 1, sizeof(Word))
        memset(self.words, 0, (self.V + 1) * sizeof(Word))
        for i in range(N):
            self.words[self.tokens[i].word].n += 1
        for w in range(self.V):
            self.words[w].n = round_up(min(self.words[w].n, self.K), 4)
            size += self.words[w].n
        cdef Entry* entries = <Entry*> self.arena.take(size, sizeof(Entry))
        for i in range(size):
            entries[i].topic, entries[i].count = self.K, 0
        for w in range(self.V):
            self.words[w].entries = entries
            entries += self.words[w].n
            self.words[w].n = 0
        return 0

    cdef int start(self) except -1:
        # Every token takes a topic uniformly.
        cdef intp d, i, p
        cdef int32_t topic
        for d in range(self.D):
            for i in range(self.cuts[d * self.P], self.cuts[(d + 1) * self.P]):
                if i % RUN == 0:
                    fill_uniform(&self.parts.streams, self.parts.uniforms, RUN)
                    PyErr_CheckSignals()
                topic = <int32_t> (self.parts.uniforms[i % RUN] * self.K)
                self.tokens[i].topic = topic
                self.tokens[i].slot = add_token(self.words + self.tokens[i].word, topic)
                self.documents[d * self.padded + topic] += 1
                self.totals[topic] += 1
        for p in range(self.P):
            copy(self.parts[p].totals, self.totals, self.K)
        return 0

    cdef void enter(self, Part* part, const int32_t* document) noexcept nogil:
        cdef double sums[4]
        cdef double alpha = self.alpha
        cdef intp k, group
        for k in range(self.padded):
            part.coefficients[k] = (document[k] + alpha) * part.inverses[k]
        sums[0] = sums[1] = sums[2] = sums[3] = 0
        for group in range(self.padded // 4):
            for k in range(4):
                sums[k] += part.coefficients[4 * group + k]
        part.mass = (sums[0] + sums[1]) + (sums[2] + sums[3])

    cdef void resample(self, Part* part, int32_t* document, intp first, intp n) noexcept nogil:
        cdef double alpha = self.alpha, eta = self.eta, smoothing = self.V * self.eta
        cdef double kept, inverse, less, stay, total, own, left, coefficient, mass = part.mass
        cdef double* coefficients = part.coefficients
        cdef double* totals = part.totals
        cdef const double* uniforms = part.uniforms + part.used
        cdef Token* token
        cdef Word* word
        cdef Entry* entries
        cdef intp i, j, slot, chosen, old, new, K = self.K
        for i in range(n):
            token = self.tokens + first + i
            prefetch(self.words[token[AHEAD].word].entries)
            word, old, slot = self.words + token.word, token.topic, token.slot
            entries = word.entries
            if entries[slot].topic != old:
                token.slot = slot = find(word, old)
            # Until the token is known to move, it stays in the counts and is allowed for.
            inverse = 1 / (totals[old] - 1 + smoothing)
            kept, less = coefficients[old], (document[old] - 1 + alpha) * inverse
            total, j = 0, 0
            while True:
                total += (
                    entries[j].count * coefficients[entries[j].topic]
                    + entries[j + 1].count * coefficients[entries[j + 1].topic]
                ) + (
                    entries[j + 2].count * coefficients[entries[j + 2].topic]
                    + entries[j + 3].count * coefficients[entries[j + 3].topic]
                )
                j += 4
                if j >= word.n:
                    break
            own, stay = entries[slot].count * kept, (entries[slot].count - 1 + eta) * less
            left = uniforms[i] * ((total - own) + (stay + eta * (mass - kept)))
            if not left >= stay:
                continue

            left -= stay
            entries[slot].count -= 1
            coefficients[old] = 0
            if left < total - own:
                chosen = 0
                left -= entries[0].count * coefficients[entries[0].topic]
                while left >= 0 and chosen < word.n - 1:
                    chosen += 1
                    left -= entries[chosen].count * coefficients[entries[chosen].topic]
                new = entries[chosen].topic
                entries[chosen].count += 1
            else:
                left, new, chosen = (left - (total - own)) / eta - coefficients[0], 0, -1
                while left >= 0 and new < K - 1:
                    new += 1
                    left -= coefficients[new]
            if entries[slot].count == 0:
                word.n -= 1
                entries[slot] = entries[word.n]
                entries[word.n].topic, entries[word.n].count = K, 0
                chosen = slot if chosen == word.n else chosen
            token.topic, token.slot = new, add_token(word, new) if chosen < 0 else chosen

            document[old] -= 1
            totals[old] -= 1
            part.inverses[old], coefficients[old] = inverse, less
            document[new] += 1
            totals[new] += 1
            part.inverses[new] = inverse = 1 / (totals[new] + smoothing)
            coefficient = (document[new] + alpha) * inverse
            mass += (less - kept) + (coefficient - coefficients[new])
            coefficients[new] = coefficient
        part.mass = mass
        part.used += n

    cdef intp sweep_block(self, intp index, intp column, intp work, poll) except -1 nogil:
        # `work` is what has been done since the last look for Ctrl-C. Gives its new value.
        cdef Part* part = self.parts + index
        cdef intp k, d, first, stop, n
        for k in range(self.K):
            part.inverses[k] = 1 / (part.totals[k] + self.V * self.eta)
        for d in range(self.edges[index], self.edges[index + 1]):
            first, stop = self.cuts[d * self.P + column], self.cuts[d * self.P + column + 1]
            if first < stop:
                self.enter(part, self.documents + d * self.padded)
            while first < stop:
                if part.used == RUN:
                    fill_uniform(&part.streams, part.uniforms, RUN)
                    part.used = 0
                n = min(stop - first, RUN - part.used)
                self.resample(part, self.documents + d * self.padded, first, n)
                first += n
                work += n * (self.K + 20)
                if work > 100_000_000:
                    work = 0
                    with gil:
                        PyErr_CheckSignals()
                        poll()
        return work

    cdef intp take_part(self, intp diagonal, intp home) noexcept nogil:
        # One whose block on this diagonal is not yet taken, or -1. `home` is in this core's cache.
        cdef intp p
        for p in range(home, home + self.P):
            if swap_atomically(&self.parts[p % self.P].begun, diagonal, diagonal + 1):
                return p % self.P
        return -1

    def sweep(self, intp n_sweeps, poll, intp home):
        """Go on until `n_sweeps` have been made in all, with any other threads that call this."""
        require(0 <= home < self.P, "topic part")
        cdef intp diagonal, index, work = 0, waits = 0, P = self.P
        try:
            with nogil:
                while not add_atomically(&self.failed, 0):
                    diagonal = add_atomically(&self.merged, 0)
                    if diagonal >= n_sweeps * P:
                        break
                    index = self.take_part(diagonal, home)
                    if index >= 0:
                        work, waits = self.sweep_block(index, (index + diagonal) % P, work, poll), 0
                        if add_atomically(&self.finished, 1) % P == 0:
                            self.merge()
                            add_atomically(&self.merged, 1)
                        continue
                    waits += 1
                    if waits < PATIENCE:
                        sched_yield()
                    else:
                        usleep(200)
                    if waits % 64 == 0:
                        with gil:
                            PyErr_CheckSignals()
        except BaseException:
            add_atomically(&self.failed, 1)
            raise

    cdef void merge(self) noexcept nogil:
        # Pool the parts' changes to the topics' totals, after a diagonal.
        cdef intp k, p
        cdef double change
        for k in range(self.K):
            change = 0
            for p in range(self.P):
                change += self.parts[p].totals[k] - self.totals[k]
            self.totals[k] += change
        for p in range(self.P):
            copy(self.parts[p].totals, self.totals, self.K)

    def word_counts(self):
        """[word, topic]"""
        cdef double[:, ::1] out = np.zeros((self.V, self.K))
        cdef intp w, j
        for w in range(self.V):
            for j in range(self.words[w].n):
                out[w, self.words[w].entries[j].topic] = self.words[w].entries[j].count
        return np.asarray(out)

    def log_joint(self):
        """log p(words, topics of the tokens)"""
        cdef double total = 0, alpha = self.alpha, eta = self.eta
        cdef double no_topic = lgamma(alpha), no_word = lgamma(eta)
        cdef double count
        cdef intp d, w, k
        with nogil:
            for d in range(self.D):
                count = self.cuts[(d + 1) * self.P] - self.cuts[d * self.P]
                total += lgamma(self.K * alpha) - lgamma(self.K * alpha + count)
                for k in range(self.K):
                    count = self.documents[d * self.padded + k]
                    total += lgamma(count + alpha) - no_topic if count else 0
            for k in range(self.K):
                total += lgamma(self.V * eta) - lgamma(self.V * eta + self.totals[k])
            for w in range(self.V):
                for k in range(self.words[w].n):
                    total += lgamma(self.words[w].entries[k].count + eta) - no_word
        return total
