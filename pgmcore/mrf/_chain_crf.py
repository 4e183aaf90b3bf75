"""A conditional random field on sequences (Lafferty, McCallum and Pereira, 2001)."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._chains.sweeper import Sweeper
from pgmcore._checks import Seed, check_log_potentials, locate
from pgmcore._kernels.columns import DenseColumns
from pgmcore._kernels.emission import Emission, GivenEmission
from pgmcore._sequences import Sequences, find_sequences, require_ids, stack
from pgmcore._table import Table
from pgmcore._threads import Workers
from pgmcore.mrf._crf import BaseCRF, Parameter
from pgmcore.mrf._crf_design import scores_of
from pgmcore.mrf._crf_fitting import Structure

Index: TypeAlias = "ArrayLike | None"
WIDEST = 600.0  # between the weights of one table: the kernels take their exponentials


def highest(logs: np.ndarray) -> float:
    return top if (top := logs.max()) > -np.inf else 0.0


def too_low(logs: np.ndarray) -> np.ndarray:
    return (logs < highest(logs) - WIDEST) & (logs > -np.inf)


class Chains(Structure):
    """A hidden chain's recursions do not need probabilities that sum to one, so they give log Z."""

    def __init__(self, rows: Sequences, workers: Workers) -> None:
        self.rows, self.workers, self.sweeper = rows, workers, Sweeper(rows, workers)
        self.groups = np.arange(len(rows)).repeat(rows.lengths)

    def shapes(self, n_classes: int) -> dict[str, tuple[int, ...]]:
        return {"start": (n_classes,), "transitions": (n_classes, n_classes)}

    def n_steps(self, weights: np.ndarray) -> float:
        return (weights * (self.rows.lengths - 1)).sum()

    def sizes(self, n_classes: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        K = n_classes
        squares = np.repeat([weights.sum(), self.n_steps(weights) / K], [K, K * K])
        return squares, np.ones(len(squares))

    def count(self, labels: np.ndarray, n_classes: int, weights: np.ndarray) -> np.ndarray:
        before = np.roll(labels, 1).astype(np.intp) + 1
        before[self.rows.offsets[:-1]] = 0
        size = n_classes * (n_classes + 1)
        return np.bincount(before * n_classes + labels, weights[self.groups], size)

    def reaches(self, links: np.ndarray, n_classes: int) -> bool:
        if highest(links) - links.min() <= WIDEST:
            return True
        return not (too_low(links[:n_classes]).any() or too_low(links[n_classes:]).any())

    def chain(self, emission: Emission, links: np.ndarray) -> tuple[Emission, Any, Any]:
        K = emission.n_components
        start, transitions = (np.exp(own - highest(own)) for own in (links[:K], links[K:]))
        return emission, start, transitions.reshape(K, K)

    def expect(
        self, emission: Emission, links: np.ndarray, weights: np.ndarray, counting: bool = True
    ) -> np.ndarray:
        options: Any = {"weights": weights, "counting": counting, "strict": counting}
        sums = self.sweeper.forward_backward(*self.chain(emission, links), relative=True, **options)
        K = emission.n_components
        sums[0] += weights.sum() * highest(links[:K]) + self.n_steps(weights) * highest(links[K:])
        return sums

    def marginals(self, emission: Emission, links: np.ndarray) -> np.ndarray:
        out = np.empty((emission.n_rows, emission.n_components))
        self.sweeper.forward_backward(*self.chain(emission, links), relative=True, smoothed=out)
        return self.rows.scatter(out)

    def decode(self, emission: Emission, links: np.ndarray) -> np.ndarray:
        return self.sweeper.viterbi(*self.chain(emission, links), relative=True).path

    def draw(self, emission: Emission, links: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        given = GivenEmission(DenseColumns(scores_of(emission, self.workers)))
        return self.rows.scatter(self.sweeper.draw(*self.chain(given, links), rng=rng))


class LinearChainCRF(BaseCRF):
    """Labels for the rows of sequences, from dense or sparse features.

        p(y | X) ~ exp(start_[y_0] + sum over t of (
            coef_[y_t] @ x_t + intercept_[y_t] + transitions_[y_(t - 1), y_t]))

    Sequences are stacked rows with `lengths` or `sequence_ids`, a list of matrices, or a 3-D array.
    `y` is stacked too, or has a list for each sequence. Missing labels are marginalised. Results
    are stacked.

    Parameters
    ----------
    alpha : "auto" or float
        The objective is the total log-likelihood less `alpha` times the penalty, which spares the
        intercepts. "auto" is 1, with each column in a unit of its own; an indicator's unit is 1.
    l1_ratio : float
        The penalty is this share of the absolute weights, and the rest of half their squares.
    decoding : {"joint", "marginal"}
        Whether `predict` gives the most probable labelling, or each row's most probable label.
        The second gets more rows right on average, but may take a forbidden step.
    coef_init, intercept_init, start_init, transitions_init : array-like, optional
        The default is zeros. A start or transition of -inf is forbidden, and stays so.
    fixed : collection of {"coef", "intercept", "start", "transitions"}
        These keep their initial values.
    max_iter : int
    tol : float
        Stop when the gradient of the mean objective, scaled by its curvature, is this short.
    n_jobs : int, optional
    verbose : bool

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features)
    intercept_, start_ : ndarray of shape (n_classes,)
    transitions_ : ndarray of shape (n_classes, n_classes)
        From the row's class to the column's.
    history_ : ndarray
        The objective after each iteration.
    n_iter_ : int
    converged_ : bool
    """

    __metadata_request__fit: ClassVar = {"sequence_ids": True}
    __metadata_request__score: ClassVar = {"sequence_ids": True}
    __metadata_request__predict: ClassVar = {"sequence_ids": True}
    __metadata_request__predict_proba: ClassVar = {"sequence_ids": True}
    start_ = Parameter()
    transitions_ = Parameter()

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        l1_ratio: float = 0.0,
        decoding: str = "joint",
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        start_init: ArrayLike | None = None,
        transitions_init: ArrayLike | None = None,
        fixed: Collection[str] = (),
        max_iter: int = 1000,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.decoding = decoding
        self.coef_init = coef_init
        self.intercept_init = intercept_init
        self.start_init = start_init
        self.transitions_init = transitions_init
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        coef: ArrayLike,
        transitions: ArrayLike,
        intercept: ArrayLike | None = None,
        start: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """A fitted model from known weights. Those left out are zero."""
        model = cls()
        model._fitted_with_ids = False
        return model._with_params(
            coef, intercept, classes, start=(start, 1), transitions=(transitions, 2)
        )

    def _check(self, name: str, value: ArrayLike, shape: tuple[int | None, ...]) -> np.ndarray:
        if not name.startswith(("start", "transitions")):
            return super()._check(name, value, shape)
        logs = check_log_potentials(name, value, shape)
        if too_low(logs).any():
            raise ValueError(
                f"{name} must be -inf or within {WIDEST:g} of its largest weight, but "
                f"{locate(name, logs, too_low(logs))}."
            )
        return logs

    def _bind(
        self, X: Any, lengths: Index, sequence_ids: Index, workers: Workers, first: bool = False
    ) -> tuple[Table, Chains]:
        X, lengths = stack(X, lengths, sequence_ids)
        table = self._read_first(X, workers) if first else self._read(X, workers)
        return table, Chains(find_sequences(len(table), lengths, sequence_ids), workers)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Maximise the penalised likelihood. Weights are for each sequence, or for each row."""
        with Workers(self.n_jobs) as workers:
            table, chains = self._bind(X, lengths, sequence_ids, workers, first=True)
            self._fit(table, y, chains, sample_weight)
        self._fitted_with_ids = sequence_ids is not None
        return self

    def predict(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> np.ndarray:
        """The most probable labelling of each sequence, or as `decoding` says."""
        with Workers(self.n_jobs) as workers:
            return self._predict(*self._bind(X, lengths, sequence_ids, workers))

    def predict_proba(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None
    ) -> np.ndarray:
        """Each row's distribution over `classes_`, given the features of its whole sequence."""
        with Workers(self.n_jobs) as workers:
            return self._predict_proba(*self._bind(X, lengths, sequence_ids, workers))

    def sample(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        random_state: Seed = None,
    ) -> np.ndarray:
        """One labelling, drawn from its distribution given X."""
        with Workers(self.n_jobs) as workers:
            return self._sample(*self._bind(X, lengths, sequence_ids, workers), random_state)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
    ) -> float:
        """The share of the known labels that `predict` gets right."""
        self._require_fitted()
        X, lengths = stack(X, lengths, sequence_ids)
        require_ids(self._fitted_with_ids, lengths, sequence_ids)
        with Workers(self.n_jobs) as workers:
            return self._score(*self._bind(X, lengths, sequence_ids, workers), y, sample_weight)

    def log_likelihood(
        self,
        X: Any,
        y: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The total log p(y | X). It is -inf if the labels take a forbidden step."""
        with Workers(self.n_jobs) as workers:
            bound = self._bind(X, lengths, sequence_ids, workers)
            return self._log_likelihood(*bound, y, sample_weight)
