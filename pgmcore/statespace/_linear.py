"""The general linear Gaussian state-space model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._checks import check_choice, check_integer
from pgmcore.statespace._base import StateSpaceModel
from pgmcore.statespace._problem import Plan
from pgmcore.statespace._series import Series
from pgmcore.statespace._starts import default_start
from pgmcore.statespace._steep import steep_dynamics, steep_start
from pgmcore.statespace._system import AXES, System, check_mask, check_parameters, make_system

MOST_STATES = 10_000
COVARIANCES = "transition_cov", "observation_cov", "initial_cov"
# Unless one of these has a start, the states have no scale of their own, so their noise sets it.
SHAPING = "transition", "transition_cov", "observation"
INPUTS = "transition_input", "observation_input"


class LinearGaussianSSM(StateSpaceModel):
    """A hidden vector that moves linearly, seen linearly, both with Gaussian noise.

    With u the inputs::

        x[0] ~ N(initial_mean, initial_cov)
        x[t] ~ N(transition x[t-1] + transition_input u[t] + transition_offset, transition_cov)
        y[t] ~ N(observation x[t] + observation_input u[t] + observation_offset, observation_cov)

    Any covariance may be singular. A parameter with a further first axis varies with the step t.

    Parameters
    ----------
    n_states : int, optional
        By default, what the starting values imply, or else the number of columns.
    transition_init, transition_cov_init, ..., initial_cov_init : array-like, optional
        Starting values. An offset is zero unless it has one, except that `observation_offset` is
        fitted when `observation` has none. Inputs enter each equation whose matrix has one, or
        else both.
    diffuse : bool or array-like of bool
        The states of which nothing is known at the start. This is exact, not a large variance.
    fixed : collection of names, or dict from name to a mask
        The parameters, or the entries marked True, that keep their starting values. Those that
        vary in time always do, and so does `initial_cov` if there is only one sequence. If none of
        `transition`, `transition_cov` and `observation` has a start, `transition_cov` is the
        identity, which sets the states' scale.
    variance_floor : float
        A fitted variance is at least this share of its starting value or of the data's scale,
        whichever is less. Where a column's noise is far below its steps, the noise is its scale.
    accelerate : bool
        Whether to go on by L-BFGS after a few steps of EM, which alone can be very slow.
    max_iter : int
    tol : float or "auto"
        The change in log-likelihood per row at which to stop. Zero runs `max_iter` iterations.
    n_jobs : int, optional
    verbose : bool

    Attributes
    ----------
    transition_, transition_cov_, ..., initial_cov_ : ndarray
    history_ : ndarray
        The log-likelihood per row before each iteration.
    n_iter_ : int
    converged_ : bool
    """

    def __init__(
        self,
        n_states: int | None = None,
        *,
        transition_init: ArrayLike | None = None,
        transition_cov_init: ArrayLike | None = None,
        transition_input_init: ArrayLike | None = None,
        transition_offset_init: ArrayLike | None = None,
        observation_init: ArrayLike | None = None,
        observation_cov_init: ArrayLike | None = None,
        observation_input_init: ArrayLike | None = None,
        observation_offset_init: ArrayLike | None = None,
        initial_mean_init: ArrayLike | None = None,
        initial_cov_init: ArrayLike | None = None,
        diffuse: ArrayLike = False,
        fixed: Collection[str] | Mapping[str, ArrayLike] = (),
        variance_floor: float = 1e-12,
        accelerate: bool = True,
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_states = n_states
        self.transition_init = transition_init
        self.transition_cov_init = transition_cov_init
        self.transition_input_init = transition_input_init
        self.transition_offset_init = transition_offset_init
        self.observation_init = observation_init
        self.observation_cov_init = observation_cov_init
        self.observation_input_init = observation_input_init
        self.observation_offset_init = observation_offset_init
        self.initial_mean_init = initial_mean_init
        self.initial_cov_init = initial_cov_init
        self.diffuse = diffuse
        self.fixed = fixed
        self.variance_floor = variance_floor
        self.accelerate = accelerate
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        transition: ArrayLike,
        transition_cov: ArrayLike,
        observation: ArrayLike,
        observation_cov: ArrayLike,
        initial_mean: ArrayLike | None = None,
        initial_cov: ArrayLike | None = None,
        transition_input: ArrayLike | None = None,
        transition_offset: ArrayLike | None = None,
        observation_input: ArrayLike | None = None,
        observation_offset: ArrayLike | None = None,
        diffuse: ArrayLike = False,
        **settings: Any,
    ) -> Self:
        """A fitted model. Its parameters are also its starts, so a fit goes on from them."""
        given = {
            "transition": transition,
            "transition_cov": transition_cov,
            "transition_input": transition_input,
            "transition_offset": transition_offset,
            "observation": observation,
            "observation_cov": observation_cov,
            "observation_input": observation_input,
            "observation_offset": observation_offset,
            "initial_mean": initial_mean,
            "initial_cov": initial_cov,
        }
        system = make_system(given | {"diffuse": diffuse})
        given["initial_mean"] = system.initial_mean
        starts: dict[str, Any] = {f"{name}_init": value for name, value in given.items()}
        model = cls(**starts | settings, diffuse=diffuse)
        present = [name for name, value in given.items() if value is not None]
        return model._adopt(system, Plan(system, model._free(system, present), {}).n_free())

    def _plan(self, series: Series, weights: np.ndarray) -> Plan:
        sizes: dict[str, int] = {"p": series.y.shape[1]}
        if self.n_states is not None:
            sizes["n"] = check_integer("n_states", self.n_states, 1, MOST_STATES)
        given = {name: getattr(self, f"{name}_init") for name in AXES}
        given = check_parameters(given, sizes, "_init")
        if sizes.setdefault("k", k := series.inputs.shape[1]) != k:
            raise ValueError(f"The starting values are for {sizes['k']} inputs, but there are {k}.")
        n, is_general = sizes.setdefault("n", sizes["p"]), self.diffuse is False and not self.fixed
        steep = None
        if is_general and given.keys() == {"observation"}:
            steep = steep_dynamics(series, weights, given["observation"])
        elif is_general and not given:
            steep = steep_start(series, weights, n)
        defaults = steep or default_start(series, weights, n, given)
        start = make_system(defaults | given | {"diffuse": self.diffuse}, sizes, "_init")
        present = {*defaults, *given, "initial_mean", *(() if given.keys() & INPUTS else INPUTS)}
        if len(series.lengths) == 1:
            present.remove("initial_cov")
        if not given.keys() & SHAPING:
            present.remove("transition_cov")
        scales = {
            name: np.minimum(defaults[name], start.at(name, 0)).diagonal() for name in COVARIANCES
        }
        return Plan(start, self._free(start, present), scales, steep is not None and not given)

    def _free(self, start: System, present: Collection[str]) -> dict[str, np.ndarray]:
        """A mask for each parameter of the entries that a fit moves."""
        fixed: Any = (self.fixed,) if isinstance(self.fixed, str) else self.fixed or ()
        if not isinstance(fixed, Collection):
            raise ValueError(f"fixed must be a list of names or a dict of masks; got {fixed!r}.")
        for name in fixed:
            check_choice("Each name in fixed", name, AXES)
        masks = fixed if isinstance(fixed, Mapping) else dict.fromkeys(fixed, True)
        free = {}
        for name in AXES:
            shape = getattr(start, name).shape[start.varies(name) :]
            free[name] = ~check_mask(f"fixed[{name!r}]", masks.get(name, False), shape)
            free[name] &= name in present and not start.varies(name)
        free["initial_mean"] &= ~start.diffuse
        free["initial_cov"] &= np.outer(~start.diffuse, ~start.diffuse)
        return free
