"""Where each value lies in its column's distribution, under each component.

`tails(family, table)` is [side, row, component, column]: the probability below the value, and that
above it. Each includes half the probability of the value itself. A missing value gives NaN.
"""

from __future__ import annotations

from functools import singledispatch
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr

from pgmcore._categories import encode
from pgmcore._table import Table
from pgmcore.families._base import Family
from pgmcore.families._bounded import Beta, VonMises, wrap
from pgmcore.families._categorical import Categorical
from pgmcore.families._counts import Bernoulli
from pgmcore.families._discrete import Binomial, Poisson
from pgmcore.families._factors import FactorAnalyzer
from pgmcore.families._gaussian import Gaussian
from pgmcore.families._independent import Independent
from pgmcore.families._mixture_of import MixtureOf
from pgmcore.families._multinomial import Multinomial
from pgmcore.families._negative_binomial import NegativeBinomial
from pgmcore.families._positive import Exponential, Gamma, LogNormal
from pgmcore.families._regression import Regression
from pgmcore.families._student import StudentT
from pgmcore.families._zeros import ZeroFamily


def negative_binomial(family: NegativeBinomial) -> Any:
    sizes = np.minimum(family._sizes(), 1e8 * family.means_)  # or the chance would round to one
    return stats.nbinom(sizes, sizes / (sizes + family.means_))


LAWS: dict[type, Any] = {
    StudentT: lambda own: stats.t(
        own.degrees_of_freedom_[:, None], own.means_, own._variances() ** 0.5
    ),
    Poisson: lambda own: stats.poisson(own.rates_),
    Binomial: lambda own: stats.binom(own.n_trials_, own.probabilities_),
    NegativeBinomial: negative_binomial,
    Exponential: lambda own: stats.expon(scale=1 / own.rates_),
    Gamma: lambda own: stats.gamma(own.shapes_, scale=1 / own.rates_),
    LogNormal: lambda own: stats.lognorm(own.log_variances_**0.5, scale=np.exp(own.log_means_)),
    Beta: lambda own: stats.beta(own.alphas_, own.betas_),
}


def numbers(table: Table) -> np.ndarray:
    return table.numeric().floats()[:, None]


def of_law(law: Any, x: np.ndarray) -> np.ndarray:
    if not hasattr(law, "pmf"):
        return np.array([law.cdf(x), law.sf(x)])
    return np.array([law.cdf(x - 1), law.sf(x)]) + law.pmf(x) / 2


def of_table(probabilities: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For [row or 1, component, category], and a code for each row."""
    signs = np.sign(codes[:, None, None] - np.arange(probabilities.shape[2]))
    return np.array([(probabilities * (1 + side * signs) / 2).sum(axis=2) for side in (1, -1)])


def codes_of(table: Table, categories: list[np.ndarray]) -> np.ndarray:
    codes = encode(table.dense(), categories).floats()
    return np.where(codes < 0, np.nan, codes)


@singledispatch
def tails(family: Family, table: Table) -> np.ndarray:
    for kind, law in LAWS.items():
        if isinstance(family, kind):
            return of_law(law(family), numbers(table))
    if not hasattr(family, "cdf"):
        raise ValueError(f"{type(family).__name__} needs a cdf method to give residuals.")
    below = np.asarray(family.cdf(numbers(table)[:, 0]), dtype=float)
    return np.array([below, 1 - below])


@tails.register
def _(family: Gaussian | FactorAnalyzer, table: Table) -> np.ndarray:
    deviations = (numbers(table) - family.means_) / family._variances() ** 0.5
    lesser, is_low = ndtr(-abs(deviations)), deviations < 0
    return np.array([np.where(is_low, lesser, 1 - lesser), np.where(is_low, 1 - lesser, lesser)])


@tails.register
def _(family: Bernoulli, table: Table) -> np.ndarray:
    x = numbers(table)
    return of_law(stats.bernoulli(family.probabilities_), np.where(np.isnan(x), x, x > family._cut))


@tails.register
def _(family: Multinomial, table: Table) -> np.ndarray:
    x = numbers(table)
    chances = family.probabilities_ * ~np.isnan(x)
    chances /= np.maximum(chances.sum(axis=2, keepdims=True), np.finfo(float).tiny)
    table.numeric().require_whole("A multinomial's residual")
    return of_law(stats.binom(np.nansum(x, axis=2, keepdims=True), np.minimum(chances, 1)), x)


@tails.register
def _(family: Categorical, table: Table) -> np.ndarray:
    pairs = zip(family.probabilities_, codes_of(table, family.categories_).T)
    return np.stack([of_table(own[None], codes) for own, codes in pairs], axis=3)


@tails.register
def _(family: VonMises, table: Table) -> np.ndarray:
    """Angles are measured from -pi."""
    law = stats.vonmises(np.maximum(family.concentrations_, 1e-12), family.means_)
    below = (law.cdf(wrap(numbers(table))) - law.cdf(-np.pi)).clip(0, 1)
    return np.array([below, 1 - below])


@tails.register
def _(family: Regression, table: Table) -> np.ndarray:
    """Covariates have no distribution, and give NaN."""
    rows = family._encode(table).floats()
    means, responses = family._means(np.nan_to_num(rows[:, :-1])), rows[:, -1:]
    found = np.full((2, *means.shape[:2], family.n_features_in_), np.nan)
    if family.kind == "logistic":
        found[..., -1] = of_table(means, responses[:, 0])
    elif family.kind == "poisson":
        found[..., -1] = of_law(stats.poisson(means), responses)
    else:
        found[..., -1] = of_law(stats.norm(means, family.variances_**0.5), responses)
    return found


@tails.register
def _(family: ZeroFamily, table: Table) -> np.ndarray:
    factors, zeros = np.exp(family._logs())
    below, above = factors * tails(family.family_, table)
    below += zeros - factors * np.exp(family._log_inner_zeros())
    is_zero = numbers(table) == 0
    return np.array([np.where(is_zero, zeros / 2, below), np.where(is_zero, 1 - zeros / 2, above)])


@tails.register
def _(family: MixtureOf, table: Table) -> np.ndarray:
    inner = tails(family.family_, table).reshape(2, len(table), *family.weights_.shape, -1)
    return np.einsum("sikmc,km->sikc", inner, family.weights_)


@tails.register
def _(family: Independent, table: Table) -> np.ndarray:
    found = np.empty((2, len(table), family.n_components_, family.n_features_in_))
    for member, own in zip(family.families_.values(), family._positions):
        found[..., own] = tails(member, table.select(own))
    return found
