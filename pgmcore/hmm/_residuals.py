"""Pseudo-residuals of one chain."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri, softmax

from pgmcore._arrays import blocks, log
from pgmcore._chains.sparse import is_sparse
from pgmcore._kernels.log_filter import Moves
from pgmcore._kernels.paths import predictions
from pgmcore._sequences import Sequences
from pgmcore._table import Table
from pgmcore.families._tails import tails


def residuals(model: Any, table: Table, sequences: Sequences, given: str) -> np.ndarray:
    """As [row, column], in the order of `table`."""
    rows = sequences.gather(table)
    transmat = csr_array(model.transmat_) if is_sparse(model.transmat_) else model.transmat_
    shares = np.roll(model.filter(rows, lengths=sequences.lengths), 1, axis=0) @ transmat
    shares[sequences.offsets[:-1]] = model.startprob_
    if given == "other":
        shares = softmax(log(shares) + log_futures(model, rows, sequences), axis=1)
    found = np.empty(table.values.shape)
    for own in blocks(len(table), shares.shape[1] * len(table.names) // 4, 1):
        block = np.arange(*own.indices(len(table)))
        sides = tails(model.family_, rows.take(block))
        below, above = np.einsum("sikc,ik->sic", sides, shares[block])
        found[block] = np.where(below < above, ndtri(below), -ndtri(above))
    return sequences.scatter(found)


def log_futures(model: Any, rows: Table, sequences: Sequences) -> np.ndarray:
    """log p(later rows | state), up to a constant for each row.

    It is the filter of the chain run backwards, which holds for any matrix of weights.
    """
    logs = model.family_._log_densities(model.family_._encode(rows))[::-1].copy()
    return predictions(logs, Moves(model.transmat_.T), len(logs) - sequences.offsets[::-1])[::-1]
