"""The linear mixed model."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from pgmcore._categories import show
from pgmcore._checks import Seed, check_integer, check_random_state
from pgmcore._table import SERIAL, Table
from pgmcore._targets import read_response
from pgmcore.linear._base import Regressor, check_flag, weights_of
from pgmcore.linear._design import Design, spread_over_levels
from pgmcore.linear._deviance import by_factor, repeated
from pgmcore.linear._matrices import lengths_of
from pgmcore.linear._mixed_fit import Effects, fit_effects
from pgmcore.linear._summary import summarise

Columns: TypeAlias = "str | int | Sequence[str | int] | None"


class LinearMixedModel(Regressor):
    """A linear regression whose intercept and slopes vary between groups.

    Covariates may not be missing; a row whose y is missing is skipped. A covariate of text or
    categories has a term for each value but the first.

    Parameters
    ----------
    groups : column or list of columns
        Each gives its levels a random intercept. The labels say whether they nest or cross.
        If classes are numbered anew in each school, write "school/class", which is short for
        "school" and "school:class". Columns of an array go by position.
    slopes : column, list of columns, or dict of those by group
        The covariates whose coefficients also vary: between the levels of every group, or of those
        that the dict names.
    fixed_effects : column or list of columns, optional
        The covariates, beside the intercept. The default is all columns that are not groups.
    correlated : bool
        Whether the effects of one level may be correlated.
    reml : bool
        Restricted maximum likelihood, or else plain, which is needed to compare fixed effects.
    max_iter : int

    Attributes
    ----------
    intercept_, coef_ : float and ndarray
    terms_, standard_errors_, fixed_covariance_
        Names, errors and covariance of the fixed effects, with the intercept first.
    aliased_ : list of str
        Terms that are collinear with earlier ones. They have coefficient 0 and an infinite error.
    covariances_, random_terms_ : dict by group
        The covariance of a level's effects, and their names.
    levels_, random_effects_, random_effects_std_ : dict by group
        The levels, and as [level, term] their effects' means and deviations, given the estimates.
    singular_ : list
        The groups that have a variance of zero, or perfectly correlated effects.
    noise_variance_ : float
    deviance_ : float
        Minus twice the log-likelihood that was maximised: restricted, if `method_` is "REML".
    aic_, bic_, n_parameters_, n_samples_, n_iter_, converged_
    """

    _design: Design
    _effects: Effects
    intercept_: float
    coef_: np.ndarray
    noise_variance_: float
    deviance_: float
    method_: str
    n_samples_: float
    n_parameters_: int
    converged_: bool

    def __init__(
        self,
        groups: Columns = None,
        slopes: Columns | Mapping[str | int, Columns] = None,
        *,
        fixed_effects: Columns = None,
        correlated: bool = True,
        reml: bool = True,
        max_iter: int = 1000,
    ) -> None:
        self.groups = groups
        self.slopes = slopes
        self.fixed_effects = fixed_effects
        self.correlated = correlated
        self.reml = reml
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, *, sample_weight: ArrayLike | None = None) -> Self:
        reml, correlated = check_flag("reml", self.reml), check_flag("correlated", self.correlated)
        max_iter = check_integer("max_iter", self.max_iter, 1)
        table = self._read_first(X, SERIAL)
        y = read_response(y, len(table))
        weights = weights_of(sample_weight, ~np.isnan(y))
        used = weights > 0
        design = Design.of(table, used, self.groups, self.slopes, self.fixed_effects)
        rows = table if used.all() else table.take(np.flatnonzero(used))
        fitted = fit_effects(design, rows, y[used], weights[used], reml, correlated, max_iter)
        if (lost := ~fitted["_effects"].root.any(axis=1)).any():
            names = show(np.array(design.names(design.fixed, table.names))[lost])
            message = f"These terms are collinear with earlier ones, and are left out: {names}."
            warnings.warn(message, stacklevel=2)
        if not fitted["converged_"]:
            message = f"The variances had not converged after {fitted['n_iter_']} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.__dict__.update(fitted)
        self._remember_table(table)
        return self

    def summary(self) -> str:
        """The estimates, as tables to print."""
        self._require_fitted()
        return summarise(self)

    def sample(self, X: Any, *, random_state: Seed = None) -> np.ndarray:
        """A y for each row, all from one draw of the effects. Rows of a new level share theirs."""
        table, rng = self._read(X, SERIAL), check_random_state(random_state)
        design, effects = self._design, self._effects
        factor, order = effects.factorised(design.shapes())
        noise = rng.standard_normal(effects.root.shape[1])
        moves = -effects.coupling @ noise
        moves[order] += factor.backward(rng.standard_normal((len(order), 1)))[:, 0]
        y = rng.normal(self._means(table), np.sqrt(self.noise_variance_))
        y += (design.terms(table, design.fixed) - effects.centre) @ (effects.root @ noise)
        parts = zip(design.groupings, effects.roots, by_factor(moves, design.shapes()))
        for own, root, known in parts:
            codes, n_new = own.codes(table)
            drawn = np.vstack([known, rng.standard_normal((n_new, len(root)))])
            y += np.einsum("ij,ij->i", design.terms(table, own.slopes) @ root, drawn[codes])
        return y

    @property
    def terms_(self) -> list[str]:
        return self._names(self._design.fixed)

    @property
    def fixed_covariance_(self) -> np.ndarray:
        root = self._fixed_root()
        return root @ root.T

    @property
    def standard_errors_(self) -> np.ndarray:
        errors = lengths_of(self._fixed_root().T)
        return np.where(errors > 0, errors, np.inf)

    @property
    def aliased_(self) -> list[str]:
        return [name for name, row in zip(self.terms_, self._effects.root) if not row.any()]

    @property
    def covariances_(self) -> dict[Hashable, np.ndarray]:
        return self._by_group(root @ root.T for root in self._effects.roots)

    @property
    def singular_(self) -> list[Hashable]:
        roots = self._by_group(self._effects.roots)
        return [name for name, root in roots.items() if not root.any(axis=0).all()]

    @property
    def random_terms_(self) -> dict[Hashable, list[str]]:
        return self._by_group(self._names(own.slopes) for own in self._design.groupings)

    @property
    def levels_(self) -> dict[Hashable, np.ndarray]:
        return self._by_group(own.levels.copy() for own in self._design.groupings)

    @property
    def random_effects_(self) -> dict[Hashable, np.ndarray]:
        return self._by_group(self._effects.random(self._design.shapes()))

    @property
    def random_effects_std_(self) -> dict[Hashable, np.ndarray]:
        shapes = self._design.shapes()
        factor, order = self._effects.factorised(shapes)
        turn = repeated([root.T for root in self._effects.roots], shapes)
        forms = factor.forms(turn[order], shapes)
        return self._by_group(np.sqrt(own.diagonal(0, 1, 2)) for own in forms)

    @property
    def aic_(self) -> float:
        return self.deviance_ + 2 * self.n_parameters_

    @property
    def bic_(self) -> float:
        return self.deviance_ + float(np.log(self.n_samples_)) * self.n_parameters_

    def _by_group(self, values: Iterable[Any]) -> dict[Hashable, Any]:
        return {own.name: value for own, value in zip(self._design.groupings, values)}

    def _names(self, columns: list[int]) -> list[str]:
        default = [f"x{c}" for c in range(self.n_features_in_)]
        return self._design.names(columns, getattr(self, "feature_names_in_", default))

    def _fixed_root(self) -> np.ndarray:
        root = self._effects.root.copy()
        root[0] -= self._effects.centre @ root
        return root

    def _means(self, table: Table) -> np.ndarray:
        design = self._design
        means = design.terms(table, design.fixed) @ np.append(self.intercept_, self.coef_)
        for own, known in zip(design.groupings, self._effects.random(design.shapes())):
            codes, n_new = own.codes(table)
            effects = np.pad(known, [(0, n_new), (0, 0)])[codes]
            means += np.einsum("ij,ij->i", design.terms(table, own.slopes), effects)
        return means

    def _scales(self, table: Table, noise: bool) -> np.ndarray:
        design, effects, shapes = self._design, self._effects, self._design.shapes()
        codes = [own.codes(table)[0] for own in design.groupings]
        terms = [
            design.terms(table, own.slopes) @ root
            for own, root in zip(design.groupings, effects.roots)
        ]
        Z = spread_over_levels(terms, codes, shapes, len(table))
        spread = (design.terms(table, design.fixed) - effects.centre) @ effects.root
        variances = np.square(spread - Z @ effects.coupling).sum(axis=1)
        factor, order = effects.factorised(shapes)
        variances += factor.forms(Z.T.tocsr()[order], [(len(table), 1)])[0].ravel()
        for own, code, (n, _) in zip(terms, codes, shapes):
            variances += (code >= n) * np.square(own).sum(axis=1)
        return np.sqrt(variances + noise * self.noise_variance_)
