"""Fitting a mixed model: terms are whitened, so that the search sees no units and no origin."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import linalg, sparse

from pgmcore._categories import show
from pgmcore._table import Table
from pgmcore.linear._design import Design, spread_over_levels
from pgmcore.linear._deviance import Deviance, Search, by_factor, plan, repeated
from pgmcore.linear._elimination import Cholesky
from pgmcore.linear._matrices import centred, lengths_of, triangle

COLLINEAR = 1e-7  # the share of a column's length that the earlier ones must leave unexplained


@dataclass(frozen=True)
class Effects:
    """The joint law of all effects, given the variances and with a flat prior on the fixed ones.

    The fixed terms, less `centre`, have their estimates plus `root @ w` as coefficients. A level's
    random effects are its factor's root times its part of `u = means - coupling @ w + v`. Here w is
    white noise, and the precision of v has the values `entries` at the (row, column) `places`.
    """

    centre: np.ndarray
    root: np.ndarray
    roots: list[np.ndarray]
    means: np.ndarray
    coupling: np.ndarray
    places: np.ndarray
    entries: np.ndarray

    def factorised(self, shapes: list[tuple[int, int]]) -> tuple[Cholesky, np.ndarray]:
        """The factors of the precision of v, and the order of their variables."""
        precision = sparse.csr_array((self.entries, tuple(self.places)), (len(self.means),) * 2)
        order = plan(precision, shapes)
        return Cholesky(
            precision[order.variables][:, order.variables], order.sizes
        ), order.variables

    def random(self, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
        return [own @ root.T for own, root in zip(by_factor(self.means, shapes), self.roots)]


def whitening(terms: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """The terms' centre, which to keep, the basis that makes those orthonormal, and the result.

    The first term is the intercept. A term that the earlier ones explain is not kept.
    """
    centre, deviations = centred(terms, weights)
    centre[0], deviations[:, 0] = 0, 1
    deviations *= np.sqrt(weights)[:, None]
    factor = triangle(deviations)
    lengths = lengths_of(factor)
    varies = lengths > 1e-15 * abs(centre) * lengths[0]
    kept, axes = np.zeros(len(centre), dtype=bool), np.zeros((0, len(factor)))
    for c in np.flatnonzero(varies):
        rest = factor[:, c] / lengths[c]
        for _ in range(2):  # once is not orthogonal to rounding
            rest = rest - axes @ rest @ axes
        if (size := np.linalg.norm(rest)) > COLLINEAR:
            kept[c], axes = True, np.vstack([axes, rest / size])
    basis = np.zeros((len(centre), len(axes)))
    basis[kept] = linalg.solve_triangular(axes @ factor[:, kept], np.eye(len(axes)))
    return centre, kept, basis, deviations @ basis


def require_identified(design: Design, codes: list[np.ndarray], weight: float) -> None:
    for own, (n, k) in zip(design.groupings, design.shapes()):
        if n < 2:
            raise ValueError(f"Group {own.name!r} has one level, and a variance needs two or more.")
        if n >= weight:
            raise ValueError(
                f"Group {own.name!r} has {n:,} levels for {weight:,g} samples, so its variance "
                "cannot be told from the residual's."
            )
        if n * k * k >= 2**28:
            raise ValueError(f"Group {own.name!r} has too many effects: {k:,} on {n:,} levels.")
    for (a, first), (b, second) in combinations(zip(design.groupings, codes), 2):
        if len(a.levels) == len(b.levels) == len(np.unique(first * len(b.levels) + second)):
            raise ValueError(
                f"Groups {a.name!r} and {b.name!r} divide the rows in the same way, so their "
                "variances cannot be told apart. Keep one."
            )


def random_terms(
    design: Design, table: Table, weights: np.ndarray, correlated: bool
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each factor's weighted terms with a mean square of one, and the basis that gives them."""
    found, bases, size = [], [], np.sqrt(weights.sum())
    for own in design.groupings:
        terms = design.terms(table, own.slopes)
        centre, kept, basis, white = whitening(terms, weights)
        if not kept.all():
            names = np.array(design.names(own.slopes, table.names))[~kept]
            raise ValueError(
                f"The slopes {show(names)} of group {own.name!r} are constant, or collinear with "
                "its other slopes. Drop them."
            )
        basis[0] -= centre @ basis
        if not correlated:  # independence holds only for the terms as they are
            white = terms * np.sqrt(weights)[:, None]
            basis = np.diag(1 / lengths_of(white))
            white = white @ basis
        found.append(white * size)
        bases.append(basis * size)
    return found, bases


def fit_effects(
    design: Design,
    table: Table,
    y: np.ndarray,
    weights: np.ndarray,
    reml: bool,
    correlated: bool,
    max_iter: int,
) -> dict[str, Any]:
    """The fitted attributes of a `LinearMixedModel`. Every row must have weight."""
    weight, shapes = float(weights.sum()), design.shapes()
    centre, kept, basis, X = whitening(design.terms(table, design.fixed), weights)
    if weight <= X.shape[1] + 1e-9:
        raise ValueError(
            f"{weight:g} sample(s) leave nothing to estimate a variance from, after {X.shape[1]} "
            "fixed effect(s). A weight of two counts as the row twice."
        )
    codes = [own.codes(table)[0] for own in design.groupings]
    require_identified(design, codes, weight)
    terms, bases = random_terms(design, table, weights, correlated)

    # The search sees only what least squares leaves of y.
    level, y = centred(y, weights)
    y = y * np.sqrt(weights)
    length, start = lengths_of(y[:, None])[0] or abs(level) or 1.0, y @ X
    y -= X @ start
    unit = lengths_of(y[:, None])[0]
    if unit < 1e-13 * length:
        y, unit = np.zeros_like(y), length
    Z = spread_over_levels(terms, codes, shapes, len(y))
    deviance = Deviance(Z, np.column_stack([X, y / unit]), shapes, weight, reml)
    search = Search(deviance, correlated)
    roots, solution = search.run(max_iter)
    if search.is_unbounded:
        names: Sequence[Hashable] = [own.name for own in design.groupings]
        raise ValueError(
            f"The residual variance is zero: the effects of {show(names)} explain y to within "
            "rounding, so no maximum can be found. Average repeated rows, or drop a random term."
        )

    deviation = unit * np.sqrt(solution.variance)
    beta = basis @ (start + unit * solution.beta)
    turn = repeated(roots, shapes)
    precision = (turn.T @ deviance.products @ turn + deviance.identity).tocoo()
    effects = Effects(
        centre,
        deviation * basis @ solution.beta_root,
        [deviation * own @ root for own, root in zip(bases, roots)],
        solution.shrunk @ np.append(-solution.beta, 1) / np.sqrt(solution.variance),
        solution.shrunk[:, :-1] @ solution.beta_root,
        np.array(precision.coords),
        precision.data,
    )
    rescaling = deviance.degrees * np.log(unit) - reml * np.log(abs(basis[kept].diagonal())).sum()
    n_variances = 1 + int(search.starts[-1])
    return {
        "_design": design,
        "_effects": effects,
        "intercept_": float(level + beta[0] - centre @ beta),
        "coef_": beta[1:],
        "noise_variance_": max(float(deviation**2), 1e-300),
        "deviance_": float(solution.deviance + 2 * rescaling),
        "method_": "REML" if reml else "ML",
        "n_samples_": weight,
        "n_parameters_": X.shape[1] + n_variances,
        "n_iter_": max(search.n_iter, 1),
        "converged_": search.converged,
    }
