"""Factor analysis and probabilistic PCA."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._checks import (
    Seed,
    check_finite,
    check_random_state,
    check_sample_weight,
    check_squarable,
    is_auto,
    require_room,
)
from pgmcore._em import MixtureProblem, Problem, Run
from pgmcore._em.driver import Settings, optimize
from pgmcore._estimator import RowDensity
from pgmcore._filling import find_holes, gappy_rows, merge
from pgmcore._frames import make_output
from pgmcore._table import Table
from pgmcore._threads import Workers
from pgmcore.decomposition._base import (
    Decomposition,
    by_blocks,
    count_components,
    keep_history,
    mean_of,
    moments_of,
    name_columns,
    project,
    require_values,
    with_weight,
)
from pgmcore.decomposition._holes import HoledProblem
from pgmcore.families import FactorAnalyzer, _loadings
from pgmcore.families._base import Setting
from pgmcore.families._columns import check_positive
from pgmcore.families._elliptical import FLOOR
from pgmcore.families._factors import check_min_noise, least_noise
from pgmcore.families._low_rank import LowRank
from pgmcore.families._spread import describe_columns

# EM over the missing cells alone takes few iterations, but each costs their number cubed in a row.
MOST_HOLES, MOST_COLUMNS = 0.4, 64


class LinearFactors(RowDensity, Decomposition):
    _is_spherical: ClassVar[bool]

    def __init__(
        self,
        n_components: int | None = None,
        *,
        min_noise: float | str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.min_noise = min_noise
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(cls, *, mean: ArrayLike, components: ArrayLike, noise_variance: Any) -> Self:
        """A fitted model with these parameters."""
        loadings = check_squarable("components", components, (None, None))
        D, model = loadings.shape[1], cls(len(loadings))
        noise = check_positive("noise_variance", noise_variance, () if cls._is_spherical else (D,))
        model._keep(LowRank(check_finite("mean", mean, (D,)), loadings, noise * np.ones(D)))
        model._remember_columns(D)
        return model

    def fit(self, X: Any, y: object = None, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit by maximum likelihood. Missing cells are marginalised."""
        with Workers(self.n_jobs) as workers:
            table = self._read_first(X, workers)
            data, weights = with_weight(
                table.numeric(), check_sample_weight(sample_weight, len(table))
            )
            k, total = count_components(self.n_components, len(table.names)), weights.sum()
            require_room(k * len(table.names), "The loadings", "Lower n_components.")
            require_values(data)
            check_min_noise(self.min_noise)
            settings = Settings.read(self.max_iter, self.tol, 1, total, self.verbose)
            _, _, spreads, varies = describe_columns(
                data, None if sample_weight is None else weights
            )
            floor = FLOOR * spreads**2 if is_auto(self.min_noise) else self.min_noise + 0 * spreads
            if floor.min() < 1e-300:
                tiny = name_columns(data.names, floor < 1e-300)
                raise ValueError(f"X varies too little to square in {tiny}; rescale it.")
            if data.has_missing:
                problem, start, floor = self._with_holes(data, weights, k, floor, varies, workers)
                run = optimize(problem, lambda: [start], settings, type(self).__name__)[0]
                if isinstance(own := run.family, FactorAnalyzer):
                    run.family = LowRank(own.means_[0], own.loadings_[0], own.noise_[0].copy())
                elif isinstance(problem, HoledProblem):
                    run.family = problem.plain or run.family
                run.family = run.family.rotated()
            else:
                run, floor = self._solve(data, weights, k, floor, varies)
        self._warn_of_flat_columns(run.family, floor, data)
        self._keep(run.family)
        keep_history(self, run)
        self._remember_table(table)
        return self

    def _solve(
        self, data: Table, weights: np.ndarray, k: int, floor: np.ndarray, varies: np.ndarray
    ) -> tuple[Run, np.ndarray]:
        """The fit to complete rows, which needs only their scatter, and the floor that it had."""
        if len(data) < (D := len(data.names)):
            root = data.floats() - (mean := mean_of(data, weights))
            root *= np.sqrt(weights / weights.sum())[:, None]
        else:
            mean, scatter = moments_of(data, weights)
            root = _loadings.root_of(scatter)
        floor = least_noise(floor, varies, _loadings.squares(root), self._is_spherical)
        if self._is_spherical:
            fit = _loadings.fit_spherical(root, k, floor[0])
        else:
            fit = _loadings.fit_diagonal(root, k, floor)
        score = -(fit.deviance + D * np.log(2 * np.pi)) / 2
        return Run(LowRank(mean, fit.loadings(k), fit.noise), {}, [score], True), floor

    def _with_holes(
        self,
        data: Table,
        weights: np.ndarray,
        k: int,
        floor: np.ndarray,
        varies: np.ndarray,
        workers: Workers,
    ) -> tuple[Problem, Run, np.ndarray]:
        """EM, its start, and the floor. The start is a fit with each column's mean in its holes."""
        values = data.floats()
        holes, top = np.isnan(values), data.highest()
        filled = np.where(holes, 0, values - top)
        seen = weights @ ~holes
        filled = np.where(holes, top + weights @ filled / seen, values)
        run, floor = self._solve(Table(filled), weights, k, floor, varies)
        if len(floor) > MOST_COLUMNS or 1 - seen.mean() / weights.sum() > MOST_HOLES:
            return (
                HoledProblem(data, weights, floor, self._is_spherical),
                Run(run.family, {}),
                floor,
            )
        family = FactorAnalyzer(
            k,
            "spherical" if self._is_spherical else "diag",
            min_noise=self.min_noise,
            means_init=run.family.mean[None],
            loadings_init=run.family.loadings[None],
            noise_init=run.family.noise[None],
        )
        family._prepare(data, Setting(1, weights), None)
        problem = MixtureProblem(data, family, {"weights": np.ones(1)}, (), (), workers, weights)
        return problem, problem.start(None), floor

    def _warn_of_flat_columns(self, model: LowRank, floor: np.ndarray, data: Table) -> None:
        """A noise of zero can be a proper peak. It is not if the others predict the column."""
        if is_auto(self.min_noise) and (floored := model.noise < 2 * floor).any():
            scaled = model.loadings / np.sqrt(model.noise)
            _, strengths, axes = np.linalg.svd(scaled, full_matrices=False)
            flat = floored & (1 - strengths**2 / (1 + strengths**2) @ axes**2 > 1e-3)
            if flat.any():
                warnings.warn(
                    f"X is constant or collinear in {name_columns(data.names, flat)}, so the "
                    "likelihood has no bound, and min_noise decides the score.",
                    RuntimeWarning,
                    stacklevel=3,
                )

    def _keep(self, model: LowRank) -> None:
        self.n_components_ = len(model.loadings)
        self.mean_, self.components_ = model.mean, model.loadings
        self.noise_variance_: Any = model.noise.item(0) if self._is_spherical else model.noise

    def _model(self) -> LowRank:
        self._require_fitted()
        return LowRank(
            self.mean_, self.components_, self.noise_variance_ * np.ones(len(self.mean_))
        )

    def _posterior(self, X: Any, part: str) -> np.ndarray:
        data, model = self._numbers(X), self._model()
        if part == "means" and not data.has_missing:
            return project(data, model.mean, model.gain)
        width = model.width(has_holes := data.has_missing)
        return by_blocks(data, width, lambda rows: getattr(model.posterior(rows, has_holes), part))

    def transform(self, X: Any) -> np.ndarray:
        """The posterior mean of each row's factors."""
        return self._posterior(X, "means")

    def posterior_covariances(self, X: Any) -> np.ndarray:
        """The covariance of each row's factors. It depends only on which cells are missing."""
        return self._posterior(X, "covariances")

    def inverse_transform(self, Z: ArrayLike) -> np.ndarray:
        """The expected rows, given their factors."""
        return self._codes(Z) @ self.components_ + self.mean_

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of the cells that each row has."""
        return self._posterior(X, "log_densities")

    def impute(self, X: Any, *, return_variance: bool = False) -> Any:
        """X with each missing cell's conditional mean; and, if asked, a table of the variances."""
        (data, holes), model = find_holes(self._numbers(X)), self._model()
        guesses, variances = [], np.zeros(holes.shape)
        for rows in gappy_rows(holes):
            own = model.posterior(data.floats(rows))
            guesses.append((model.mean + own.means @ model.loadings).T)
            if return_variance:
                variances[rows] = holes[rows] * model.cell_variances(own.covariances)
        filled, columns = merge(X, data, holes, guesses), dict(zip(data.names, variances.T))
        if return_variance:
            return filled, make_output(columns, data.backend, X, same_types=False)
        return filled

    def sample_missing(self, X: Any, *, random_state: Seed = None) -> Any:
        """X with its missing cells drawn jointly, given the rest of each row."""
        (data, holes), model = find_holes(self._numbers(X)), self._model()
        rng, draws = check_random_state(random_state), []
        for rows in gappy_rows(holes):
            free = model.draw(len(rows), rng)  # moved to agree with the row: Matheron's rule
            shifts = model.posterior(data.floats(rows) - free + model.mean).means
            draws.append((free + shifts @ model.loadings).T)
        return merge(X, data, holes, draws)

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> Any:
        """Draw rows, as a frame if the fit was to one."""
        return self._like_input(self._model().draw(*self._to_draw(n_samples, random_state)))

    def get_covariance(self) -> np.ndarray:
        """The covariance of the columns."""
        return self._square_model().covariance()

    def get_precision(self) -> np.ndarray:
        """The inverse of the covariance."""
        return self._square_model().precision()

    def _square_model(self) -> LowRank:
        model = self._model()
        require_room(len(model.mean) ** 2, "The covariance", "Use components_ and noise_variance_.")
        return model

    @property
    def uniquenesses_(self) -> np.ndarray:
        model = self._model()
        return model.noise / (model.noise + (model.loadings**2).sum(axis=0))

    def n_parameters(self) -> int:
        """The number of free parameters."""
        k, D = self._model().loadings.shape
        return D + sum(_loadings.count_parameters(D, k, self._is_spherical))

    def aic(self, X: Any, *, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return 2 * self.n_parameters() - 2 * self._totals(X, sample_weight)[0]

    def bic(self, X: Any, *, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        total, n_rows = self._totals(X, sample_weight)
        return float(np.log(n_rows) * self.n_parameters() - 2 * total)


class FactorAnalysis(LinearFactors):
    """Rows as `mean_ + z @ components_` for standard normal z, plus each column's own noise.

    Parameters
    ----------
    n_components : int, optional
        The factors. The default is one for each column.
    min_noise : "auto" or float
        The least noise variance. "auto" is 1e-8 of each column's squared spread.
    max_iter, tol, n_jobs, verbose
        As in `Mixture`, for the EM that missing cells need. Complete rows are read once, and their
        fit always runs to the peak.

    Attributes
    ----------
    mean_ : ndarray of shape (D,)
    components_ : ndarray of shape (n_components, D)
        The loadings, strongest first, and orthogonal in units of the noise.
    noise_variance_ : ndarray of shape (D,)
    uniquenesses_ : ndarray of shape (D,)
        The noise's share of each column's variance.
    history_, n_iter_, converged_
    """

    _is_spherical = False


class ProbabilisticPCA(LinearFactors):
    """`FactorAnalysis` with the same noise in all columns, so `noise_variance_` is a number.

    `components_` are the principal axes, each as long as its standard deviation beyond the noise.
    """

    _is_spherical = True
