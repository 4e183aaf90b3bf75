"""The features of a conditional field's rows, and the scores that weights give them."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from pgmcore._kernels import mixture
from pgmcore._kernels.emission import Emission
from pgmcore._kernels.linear import MultinomialEmission
from pgmcore._kernels.lookup import SparseEmission
from pgmcore._table import Table
from pgmcore._threads import Workers, split

LEAST_VARIANCE = 1e-280  # below this, a column counts as constant


class Design:
    """Dense or CSR features, with a last column of ones. Weights are [column, class].

    The scores are a multinomial's log-density less the term that all classes share, so kernels must
    run with `relative`. The sparse one reads only positive entries, so a column's negative entries
    move to a mirror column, whose weights have the other sign.
    """

    def __init__(self, values: Any, one: float = 1.0) -> None:
        n, self.width = values.shape[0], values.shape[1] + 1
        self.mirrored = np.zeros(0, np.intp)
        if isinstance(values, np.ndarray):
            self.table = Table(np.hstack([values, np.full((n, 1), one)]))
            return
        offsets = values.indptr + np.arange(n + 1)
        given = np.ones(offsets[-1], dtype=bool)
        given[offsets[1:] - 1] = False
        data, columns = np.full(len(given), one), np.full(len(given), self.width - 1, np.int32)
        data[given], columns[given] = values.data, values.indices
        if (negative := data < 0).any():
            self.mirrored, which = np.unique(columns[negative], return_inverse=True)
            columns[negative], data = self.width + which, abs(data)
        shape = n, self.width + len(self.mirrored)
        self.table = Table(scipy.sparse.csr_array((data, columns, offsets), shape))

    def totals(self, labels: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
        """Each column's weighted sum over the rows of each class, laid out like the weights."""
        values, n = self.table.values, len(labels)
        if self.table.is_sparse:
            counts = np.diff(values.indptr)
            cells = values.indices * np.intp(n_classes) + labels.repeat(counts)
            sums = np.bincount(
                cells, values.data * weights.repeat(counts), values.shape[1] * n_classes
            )
            return self.fold(sums, n_classes)
        chosen = scipy.sparse.csc_array((weights, labels, np.arange(n + 1)), (n_classes, n))
        return (chosen @ values).T.ravel()

    def emission(self, weights: np.ndarray) -> Emission:
        columns: Any = self.table.columns
        if not self.table.is_sparse:
            return MultinomialEmission(columns, weights, False)
        if len(self.mirrored):
            weights = np.vstack([weights, -weights[self.mirrored]])
        return SparseEmission(columns, weights, None)

    def fold(self, sums: np.ndarray, n_classes: int) -> np.ndarray:
        """A vector that ends with the emission's statistics, with one for each weight instead."""
        if not (extra := len(self.mirrored) * n_classes):
            return sums
        own = sums[-extra - self.width * n_classes : -extra].reshape(-1, n_classes)
        own[self.mirrored] -= sums[-extra:].reshape(-1, n_classes)
        return sums[:-extra]


def scores_of(emission: Emission, workers: Workers) -> np.ndarray:
    out = np.empty((emission.n_rows, emission.n_components))
    workers.map(
        lambda rows: mixture.log_joint(emission, None, out, *rows, True),
        split(len(out), emission.cost),
    )
    return out


class Columns:
    """Features as a fit sees them: less their `origins`, which are zero unless they are dense.

    `squares` are their mean squares. `units` are twice the variance over the mean absolute
    deviation: the gap in a column of two values, and 2.5 standard deviations in a normal one.

    The columns that are `kept` stand for `copies` of the user's, each of which has its `places`.
    """

    def __init__(self, values: Any, shares: np.ndarray, centre: bool) -> None:
        D = values.shape[1]
        self.origins, self.copies = np.zeros(D), np.ones(D)
        self.kept = self.places = np.arange(D)
        if isinstance(values, np.ndarray):
            first = values[shares.argmax()].astype(float)  # so that a constant leaves no residue
            deviations = values - first
            means = np.einsum("i,ij", shares, deviations)
            deviations -= means
            means += first
            variances = np.einsum("i,ij,ij->j", shares, deviations, deviations)
            spreads = np.einsum("i,ij", shares, abs(deviations))
            if centre:
                values, self.origins, means = deviations, means, np.zeros(D)
        else:
            own, column = shares.repeat(np.diff(values.indptr)), values.indices.astype(np.intp)
            means = np.bincount(column, own * values.data, D)
            zeros = np.maximum(1 - np.bincount(column, own, D), 0)
            deviations = abs(values.data - means[column])
            variances = np.bincount(column, own * deviations**2, D) + zeros * means**2
            spreads = np.bincount(column, own * deviations, D) + zeros * abs(means)
        varies = variances > np.maximum(1e-28 * means**2, LEAST_VARIANCE)
        self.values, self.squares = values, variances + means**2
        self.units = np.divide(2 * variances, spreads, out=np.ones(D), where=varies)

    def merge_copies(self) -> None:
        """Keep one of each set of equal sparse columns, whose weights are equal by symmetry.

        Text has many: the features of a word that is seen once, and the empty slots of a hash.
        """
        if isinstance(self.values, np.ndarray):
            return
        # Two random sums tell columns apart. Their order also puts the common columns together.
        probes = np.random.default_rng(0).uniform(1, 2, (self.values.shape[0], 2))
        _, self.kept, self.places, self.copies = np.unique(
            (self.values.T @ probes).view(complex).ravel(), True, True, True
        )
        self.origins, self.squares, self.units = (
            own[self.kept] for own in (self.origins, self.squares, self.units)
        )

    def design(self, scales: np.ndarray) -> Design:
        """Each column times its scale. The last is that of the ones."""
        values = self.values
        if isinstance(values, np.ndarray):
            return Design(values * scales[:-1], scales[-1])
        columns, shape = self.places[values.indices], (values.shape[0], len(self.kept))
        scaled = values.data * scales[columns], columns, values.indptr
        return Design(scipy.sparse.csr_array(scaled, shape), scales[-1])
