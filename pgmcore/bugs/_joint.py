"""The joint log-density of a model's continuous unknowns: its mode, its fit and its integral."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pgmcore._kernels.bugs_program import Frame
from pgmcore.bugs._coordinates import Coordinates
from pgmcore.bugs._graph import Graph
from pgmcore.bugs._predictive import Output, at_draws, check_output
from pgmcore.bugs._syntax import ModelError
from pgmcore.exceptions import ApproximationWarning, IntractableError
from pgmcore.mcmc import Approximation, Evidence, Trace
from pgmcore.mcmc._climbing import find_mode, runs_away
from pgmcore.mcmc._evidence import bridge, check_length, warn_if_vague
from pgmcore.mcmc._variational import fit_gaussian

LARGEST_FULL_RANK = 500
JUDGED_DRAWS = 4000  # for the bound and the Pareto k


class Mode(dict[str, np.ndarray]):
    """Each variable's value at the posterior's mode.

    Attributes
    ----------
    log_density : float
        Of the data and those values together.
    converged : bool
    """

    log_density: float
    converged: bool


class Joint:
    """log p(unknowns, data) in unbounded coordinates, with their Jacobian or without it.

    Nodes with no data below them integrate to one, and are left out.

    Attributes
    ----------
    density : Density
        Callable, and has `differentiate`. Evaluating it sets the nodes in `frame.values`.
    constant : float
        What `density` leaves out of the log-density.
    start : ndarray
        A point where it is finite.
    """

    def __init__(self, graph: Graph, start_frame: Callable[[], Frame], jacobian: bool) -> None:
        for plate in graph.latent:
            if plate.distribution.discrete:
                cause = f"{plate.name} is discrete and unobserved. Sum it out, or use sample."
                raise ModelError(plate.statement.target.place, cause)
        self.graph, self.nodes = graph, graph.nodes(graph.latent)
        self.coordinates = Coordinates(graph, graph.latent, jacobian=jacobian)
        if not len(self.coordinates.free):
            raise ValueError("No unknown has data below it, so there is only the prior to sample.")
        whole = Coordinates(graph, graph.latent, whole=True, jacobian=jacobian)
        self.start_frame, self.frame = start_frame, start_frame()
        self.density = self.coordinates.bind(self.frame)
        self.start: np.ndarray = self.density.position()
        self.constant = whole.bind(self.frame)(self.start) - self.density(self.start)

    def starts(self, n: int) -> list[np.ndarray]:
        others = (self.coordinates.bind(self.start_frame()).position() for _ in range(n - 1))
        return [self.start, *others]

    def variables_at(
        self, points: np.ndarray, output: Output, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """As one chain. Nodes with no data below them are drawn."""
        graph, rows = self.graph, np.empty((1, len(points), len(self.nodes)))
        for row, point in zip(rows[0], points):
            self.density(point)
            row[:] = self.frame.values[self.nodes]
        wanted = graph.above(output.slots, through=True)
        draws = [plate.draws() for plate in graph.plates_in(wanted & ~graph.bearing)]
        return output.fill(graph, [*graph.operations_in(wanted), *draws], self.nodes, rows, rng)

    def mode(self, output: Output, n_init: int, rng: np.random.Generator) -> Mode:
        graph, mode = self.graph, Mode()
        ends = [find_mode(self.density, start) for start in self.starts(n_init)]
        point, mode.converged = max(ends, key=lambda end: self.density(end[0]) + 1e-6 * end[1])
        mode.log_density = self.density(point) + self.constant
        drawn = graph.below(forward := graph.nodes(graph.plates_in(~graph.bearing)))
        drawn[forward] = True
        for name, values in self.variables_at(point[None], output, rng).items():
            slots = output.arrays[name]
            if not drawn[slots].any() or (graph.unknown & ~drawn)[slots].any():
                mode[name] = np.where(drawn[slots], np.nan, values[0, 0])[()]
        # Only an improper prior lets the density stay high out to infinity.
        flat = graph.nodes([plate for plate in graph.latent if plate.law == "FLAT"])
        free = np.flatnonzero(np.isin(self.coordinates.free, flat))
        endless = len(free) > 0 and runs_away(self.density, point, free)
        if endless or not mode.converged:
            mode.converged = False
            message = (
                "No mode was found: the density does not fall as nodes with flat priors go to "
                "infinity, as when a predictor separates the outcomes. Give them proper priors."
                if endless
                else "No mode was found. There may be none: in a hierarchy, the density can grow "
                "without limit as a scale shrinks. Use sample or fit_variational."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return mode

    def approximate(
        self, output: Output, n_draws: int, full_rank: bool, rng: np.random.Generator
    ) -> Approximation:
        D = len(self.start)
        Output({**output.arrays, "": self.nodes}).check_size(n_draws)
        if full_rank and D > LARGEST_FULL_RANK:
            raise IntractableError(
                f"A full-rank fit takes {LARGEST_FULL_RANK} unknowns at most, and there are "
                f'{D:,}. Pass method="mean-field".'
            )
        start = max(self.starts(8), key=self.density)
        with np.errstate(all="ignore"):  # a fit that runs away is reported below
            fit, converged, n_iter = fit_gaussian(self.density, start, full_rank, rng)
            log_ratios = np.empty(JUDGED_DRAWS)
            for part in np.split(log_ratios, 40):
                noise = rng.standard_normal((len(part), D))
                part[:] = [*map(self.density, fit.place(noise))] - fit.log_density(noise)
            draws = self.variables_at(fit.place(rng.standard_normal((n_draws, D))), output, rng)
            result = Approximation(draws, log_ratios + self.constant, converged, n_iter)
        check_output(self.graph, draws)
        if not converged:
            message = f"The variational fit has not converged in {n_iter:,} steps. Use sample."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        elif result.is_poor:
            message = (
                f"The variational fit misses part of the posterior (it is {result.efficiency:.0%} "
                f"efficient, and Pareto k is {result.pareto_k:.2f}), so its spreads may be too "
                "small. Check it with sample."
            )
            warnings.warn(message, ApproximationWarning, stacklevel=3)
        return result

    def integrate(self, trace: Trace, rng: np.random.Generator) -> Evidence:
        for plate in self.graph.latent:
            if plate.law == "FLAT":
                cause = f"{plate.name} has an improper prior, so there is no marginal likelihood."
                raise ModelError(plate.statement.value.place, cause)
        output = Output({"free": self.coordinates.free})
        free = at_draws(self.graph, trace, output, self.coordinates.entry, reads=self.nodes)["free"]
        check_length(free)
        if not np.isfinite(free).all():
            raise ValueError("Some draws are on the edge of their support, or beyond it.")
        log, error = bridge(self.density, free, rng)
        return warn_if_vague(Evidence(log + self.constant, error), stacklevel=4)
