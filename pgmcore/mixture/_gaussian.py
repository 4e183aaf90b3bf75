"""The Gaussian mixture, with scikit-learn's arguments."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._checks import Seed, check_integer
from pgmcore._estimator import FamilyAttribute
from pgmcore.families import Gaussian
from pgmcore.mixture._mixture import BaseMixture


class BaseGaussianMixture(BaseMixture):
    means_ = FamilyAttribute("means_")
    covariances_ = FamilyAttribute("covariances_")
    precisions_ = FamilyAttribute("precisions_")
    precisions_cholesky_ = FamilyAttribute("precisions_cholesky_")

    @property
    def lower_bounds_(self) -> list[float]:
        return self.history_.tolist()

    @property
    def lower_bound_(self) -> float:
        return self.lower_bounds_[-1] if self.n_iter_ else -np.inf

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> tuple[Any, np.ndarray]:
        """Draw rows and their components: as in scikit-learn, an array grouped by component."""
        rng, weights = self._generator(random_state), self._component_weights()
        sizes = rng.multinomial(check_integer("n_samples", n_samples, 1), weights / weights.sum())
        components = np.arange(len(sizes)).repeat(sizes)
        return self.family_.draw(components, rng), components


class GaussianMixture(BaseGaussianMixture):
    """`Mixture(Gaussian(...))`, as a replacement for `sklearn.mixture.GaussianMixture`.

    See `Mixture` and `Gaussian` for the arguments and attributes. A start takes
    `covariances_init` or their inverses, `precisions_init`. `verbose_interval` is accepted and
    has no effect, as the progress bar paces itself.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "auto",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        covariances_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        fixed: Collection[str] = (),
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.covariances_init = covariances_init
        self.precisions_init = precisions_init
        self.fixed = fixed
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    @classmethod
    def from_params(
        cls,
        *,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
        **settings: Any,
    ) -> Self:
        """A fitted mixture with these parameters."""
        family = Gaussian.from_params(means, covariances, covariance_type)
        starts = {
            "covariance_type": covariance_type,
            "means_init": means,
            "covariances_init": covariances,
        }
        return cls._from_params(family, starts | settings, weights=weights)

    def _make_family(self) -> Gaussian:
        return Gaussian(
            self.covariance_type,
            reg_covar=self.reg_covar,
            means_init=self.means_init,
            covariances_init=self.covariances_init,
            precisions_init=self.precisions_init,
        )
