"""Probabilistic matrix factorisation of (row, column, value) triples."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from pgmcore._arrays import weighted_total
from pgmcore._checks import (
    Seed,
    check_choice,
    check_integer,
    check_ordered,
    check_random_state,
    check_real,
    check_sample_weight,
    require_room,
)
from pgmcore._em import Run
from pgmcore._em.driver import Settings, optimize
from pgmcore._estimator import Estimator
from pgmcore._table import SERIAL, Table
from pgmcore._targets import read_response
from pgmcore._threads import Workers
from pgmcore.decomposition._base import keep_history, mean_of
from pgmcore.decomposition._bilinear import BilinearProblem, Chain, State
from pgmcore.decomposition._triples import Cells, Design, with_dates_as_days
from pgmcore.mcmc import Trace
from pgmcore.mcmc._mixing import warn_unless_mixed
from pgmcore.mcmc._runner import run_chains

METHODS = ("variational", "map", "gibbs")
MOST_COEFFICIENTS = 1000  # of one row or column: each update costs their number cubed


class MatrixFactorization(RegressorMixin, Estimator):
    """A value as a level, two biases, and the product of a row's factors and a column's.

    X names the row and the column of each value y. All variances are learned, so there is no
    penalty to tune, and factors that the data does not support shrink away. A row or column that
    the fit never saw has its prior: an average prediction, with a wider interval.

    Parameters
    ----------
    n_components : int
        The factors. Zero leaves the biases.
    row, column : str or int
        The names or positions of the columns of X that hold them.
    side : sequence of str or int
        Columns with which the level, the biases and the factors all vary. Each label of a column
        has its own offsets. Along a number or a date they drift, and stay level beyond its range.
    n_basis : int
        The cosines in each drift. More allow quicker change.
    method : {"variational", "map", "gibbs"}
        The others start from the variational fit. "map" keeps its variances, and goes on to the
        joint mode of the biases and factors. "gibbs" samples everything.
    max_iter, tol
        The variational and MAP fits stop when the objective per value changes by less than `tol`.
    n_draws, warmup, n_chains : int
        For Gibbs sampling.
    random_state, n_jobs, verbose
        As in `Mixture`.

    Attributes
    ----------
    rows_, columns_ : ndarray
        Their labels.
    intercept_, noise_variance_ : float
    row_biases_, column_biases_, row_factors_, column_factors_ : ndarray
        The parts that do not vary with side information; `effects` gives the whole. After Gibbs
        sampling they are the variational fit's, as draws of factors can rotate.
    trace_ : Trace or None
        The Gibbs draws, for y less its mean and over its standard deviation.
    history_, n_iter_, converged_
    """

    def __init__(
        self,
        n_components: int = 5,
        *,
        row: Hashable = 0,
        column: Hashable = 1,
        side: Sequence[Hashable] = (),
        n_basis: int = 6,
        method: str = "variational",
        max_iter: int = 1000,
        tol: float = 1e-5,
        n_draws: int = 300,
        warmup: int = 100,
        n_chains: int = 2,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.row = row
        self.column = column
        self.side = side
        self.n_basis = n_basis
        self.method = method
        self.max_iter = max_iter
        self.tol = tol
        self.n_draws = n_draws
        self.warmup = warmup
        self.n_chains = n_chains
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.regressor_tags.poor_score = False, True
        return tags

    def fit(self, X: Any, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the values y. Those that are missing are left out."""
        method = check_choice("method", self.method, METHODS)
        K, rng = check_integer("n_components", self.n_components, 0), self._generator(None)
        with Workers(self.n_jobs) as workers:
            table = self._read_first(with_dates_as_days(X), workers)
            values = read_response(y, len(table))
            weights = check_sample_weight(sample_weight, len(table))
            weights = (values == values) * (1.0 if weights is None else weights)
            if not (kept := weights > 0).any():
                raise ValueError("y is NaN or missing in every row that has weight.")
            design = self._make_design(table, weights, K)
            cells = Cells(*(own[kept] for own in design.cells(table)))
            values, weights = values[kept], weights[kept]
            centre = mean_of(Table(values[:, None]), weights).item()
            scale = float(np.average((values - centre) ** 2, weights=weights)) ** 0.5 or 1.0
            values, sizes = (values - centre) / scale, design.block_sizes()
            problem = BilinearProblem(cells, values, weights, design.shape(), sizes, workers)
            settings = Settings.read(self.max_iter, self.tol, 1, weights.sum(), self.verbose)
            name, start = type(self).__name__, problem.start(K, rng)
            if method == "gibbs":
                self._check_chains(sum(own.size for own in start.family.named().values()))
            problem.maximize(start, problem.expect(start))
            run = optimize(problem, lambda: [start], settings, name)[0]
            if method == "map":
                problem.uncertain, start = False, Run(run.family, {})
                run = optimize(problem, lambda: [start], settings, name)[0]
            trace = self._run_chains(problem, run.family, rng) if method == "gibbs" else None
        self._design, self._centre, self._scale = design, centre, scale
        self._state, self.trace_ = run.family, trace
        keep_history(self, run)
        self._remember_table(table)
        return self

    def _generator(self, seed: Seed) -> np.random.Generator:
        return check_random_state(self.random_state if seed is None else seed)

    def _make_design(self, table: Table, weights: np.ndarray, K: int) -> Design:
        is_list = np.iterable(self.side) and not isinstance(self.side, str)
        side = list(check_ordered("side", self.side)) if is_list else [self.side]
        n_basis = check_integer("n_basis", self.n_basis, 1)
        design = Design.learn(table, [self.row, self.column, *side], weights, n_basis)
        B, advice = sum(design.block_sizes()), "Lower n_components, or give fewer labels in side."
        if (P := (K + 1) * B) > MOST_COEFFICIENTS:
            raise ValueError(
                f"Each row would have {P:,} coefficients, over {MOST_COEFFICIENTS:,}. {advice} "
                "A date that is text counts as a label."
            )
        require_room(2 * sum(design.shape()) * P * P + 3 * len(table) * B, "The fit", advice)
        return design

    def _check_chains(self, size: int) -> None:
        n_draws, n_chains = (check_integer(n, getattr(self, n), 1) for n in ("n_draws", "n_chains"))
        steps = n_chains * n_draws + check_integer("warmup", self.warmup, 0)
        require_room(steps * size, "The trace", "Lower n_draws, or use method='variational'.")

    def _run_chains(self, problem: BilinearProblem, fit: State, rng: np.random.Generator) -> Trace:
        trace = run_chains(
            lambda _, own: Chain.start(problem, fit, own),
            {name: own.shape for name, own in fit.named().items()},
            (),
            self.n_draws,
            warmup=self.warmup,
            n_chains=self.n_chains,
            random_state=rng,
            n_jobs=1,  # each sweep has the threads
            verbose=bool(self.verbose),
            check=False,  # factors rotate, so their draws need not agree
        )
        warn_unless_mixed(Trace({"noise_variance": trace["noise_variance"]}), stacklevel=4)
        return trace

    def _cells(self, X: Any) -> Cells:
        table = self._read(with_dates_as_days(X), SERIAL)
        return self._design.cells(table)

    def _states(self, numbers: np.ndarray | None = None) -> Iterator[State]:
        """The posterior, or else these draws from it."""
        if self.trace_ is None:
            yield from [self._state] * (1 if numbers is None else len(numbers))
            return
        shape = self.trace_["noise_variance"].shape
        for number in np.arange(np.prod(shape)) if numbers is None else numbers % np.prod(shape):
            place = np.unravel_index(number, shape)
            yield State.from_named({name: own[place] for name, own in self.trace_.items()})

    def predict(self, X: Any, *, return_std: bool = False) -> Any:
        """The mean of each value; and, if asked, its standard deviation, noise included."""
        cells = self._cells(X)
        means, scatter = np.zeros((2, len(cells.rows)))
        with Workers(self.n_jobs) as workers:
            for count, state in enumerate(self._states(), 1):
                own, variances = state.predict(cells, workers)
                step = own - means
                means += step / count
                scatter += variances + step * (own - means)
        means = self._centre + self._scale * means
        return (means, self._scale * np.sqrt(scatter / count)) if return_std else means

    def predict_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """The ends, (n, 2), of the normal interval that holds each value with this probability."""
        reach = ndtri((1 + check_real("level", level, 0, 1)) / 2)
        means, deviations = self.predict(X, return_std=True)
        return means[:, None] + deviations[:, None] * [-reach, reach]

    def log_density(self, X: Any, y: ArrayLike) -> np.ndarray:
        """Each value's own predictive log-density, taken as normal, or zero where it is missing."""
        means, deviations = self.predict(X, return_std=True)
        errors = (read_response(y, len(means)) - means) / deviations
        logs = -(errors**2) / 2 - np.log(deviations * (2 * np.pi) ** 0.5)
        return np.where(errors == errors, logs, 0)

    def log_likelihood(self, X: Any, y: ArrayLike, *, sample_weight: Any = None) -> float:
        """The total of `log_density`."""
        logs = self.log_density(X, y)
        return weighted_total(logs, check_sample_weight(sample_weight, len(logs)))[0]

    def sample(
        self, X: Any, n_samples: int | None = None, *, random_state: Seed = None
    ) -> np.ndarray:
        """A joint draw of the values, or `n_samples` of them along a new first axis.

        Cells of one row or column vary together.
        """
        cells = self._cells(X)
        n = 1 if n_samples is None else check_integer("n_samples", n_samples, 1)
        require_room(n * len(cells.rows), "The sample", "Lower n_samples.")
        rng = self._generator(random_state)
        with Workers(self.n_jobs) as workers:
            states = self._states(rng.integers(2**62, size=n))
            draws = np.array([state.draw(cells, rng, workers) for state in states])
        return self._centre + self._scale * (draws[0] if n_samples is None else draws)

    def effects(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """For the row and for the column of each cell, at its side information: (n, 1 + factors).

        The bias comes first. What the fit never saw has zeros.
        """
        rows, columns, basis = self._cells(X)

        def at(name: str, codes: np.ndarray) -> np.ndarray:
            own = self._coefficients(name)
            values = np.einsum("nkb,nb->nk", own[np.minimum(codes, len(own) - 1)], basis)
            return values * (codes < len(own))[:, None]

        return at("row", rows), at("column", columns)

    def _coefficients(self, name: str) -> np.ndarray:
        means = getattr(self._state, name).means * self._scale**0.5
        means[:, 0] *= self._scale**0.5
        return means

    rows_ = property(lambda self: self._design.labels[0])
    columns_ = property(lambda self: self._design.labels[1])
    intercept_ = property(lambda self: self._centre + self._coefficients("overall").item(0))
    row_biases_ = property(lambda self: self._coefficients("row")[:, 0, 0])
    column_biases_ = property(lambda self: self._coefficients("column")[:, 0, 0])
    row_factors_ = property(lambda self: self._coefficients("row")[:, 1:, 0])
    column_factors_ = property(lambda self: self._coefficients("column")[:, 1:, 0])

    @property
    def noise_variance_(self) -> float:
        own = self._state.noise if self.trace_ is None else self.trace_["noise_variance"].mean()
        return float(own * self._scale**2)
