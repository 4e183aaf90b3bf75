"""Transition kernels, what is done with their draws, and BUGS models."""

from functools import partial

import emcee
import numpy as np
from scipy import stats

from benchmarks.wide.subject import Subject
from pgmcore import bugs, mcmc

N_WALKERS = 16
BELL = np.linalg.inv(0.6 * np.eye(7) + 0.4)


def log_density(x):
    return -0.5 * x @ BELL @ x


def add_kernel(name, kernel, peer=None, **options):
    """The size is the draws of all chains. The peer takes as many, after as long a warm-up."""

    def sample(_, n):
        return mcmc.sample(
            log_density, np.ones(7), n // 4, kernel=kernel, random_state=0, **options
        )

    def sample_peer(_, n):
        start = np.random.default_rng(0).normal(size=(N_WALKERS, 7))
        n_steps = (n + 4 * kernel.default_warmup(7)) // N_WALKERS
        return emcee.EnsembleSampler(N_WALKERS, 7, log_density).run_mcmc(start, n_steps)

    Subject(
        name, object, lambda n, _: {"n": n}, peer, (212, 2_012, 20_120), (),
        calls={"sample": sample}, peer_calls={"sample": sample_peer},
    )  # fmt: skip


add_kernel("Metropolis", mcmc.Metropolis(), peer=object)
add_kernel("Metropolis/bounded", mcmc.Metropolis(), bounds=(0, None))
add_kernel("NUTS", mcmc.NUTS(), gradient=lambda x: -BELL @ x)
add_kernel("Slice", mcmc.Slice())
add_kernel("EllipticalSlice", mcmc.EllipticalSlice(2 * np.eye(7)))
add_kernel("mcmc.Gibbs", mcmc.Gibbs([([0, 1, 2], mcmc.Metropolis()), ([3, 4, 5, 6], mcmc.Slice())]))


def draws(n, rng):
    x = rng.multivariate_normal(np.zeros(7), np.linalg.inv(BELL), (4, n // 4))
    return {"trace": mcmc.Trace({"x": x}), "n": n}


WIDER = stats.multivariate_normal(np.zeros(7), 1.3 * np.linalg.inv(BELL))
Subject(
    "Trace",
    object,
    draws,
    sizes=(412, 4_012, 40_120),
    forms=(),
    calls={
        "summary": lambda _, trace, n: trace.summary(),
        "marginal_likelihood": lambda _, trace, n: mcmc.marginal_likelihood(log_density, trace),
        "importance_sample": lambda _, trace, n: mcmc.importance_sample(log_density, WIDER, n),
        "rejection_sample": lambda _, trace, n: mcmc.rejection_sample(
            log_density, WIDER, -WIDER.logpdf(np.zeros(7)), n
        ),
    },
)

GROUPED = """model {
  for (i in 1:N) { y[i] ~ %s }
  for (j in 1:J) { a[j] ~ dnorm(0, tau) }
  for (k in 1:3) { b[k] ~ dnorm(0, 0.1) }
  tau ~ dgamma(2, 2)
}"""
MIXTURE = """model {
  for (i in 1:N) { z[i] ~ dcat(p); y[i] ~ dnorm(mu[z[i]], 1) }
  for (k in 1:3) { mu[k] ~ dnorm(3 * k, 1); one[k] <- 1 }
  p ~ ddirch(one)
}"""
RUN = {"n_draws": 101, "warmup": 101, "n_chains": 2, "random_state": 0}


def grouped(law, draw, n, rng):
    X, g = rng.normal(size=(n, 3)), np.arange(n) % (n // 17)
    y = draw(rng, X @ [0.5, -0.3, 0.1] + 0.7 * rng.normal(size=n)[g])
    source = GROUPED % (law % "a[g[i]] + inprod(X[i, ], b)")
    return compiled(source, {"N": n, "J": n // 17, "X": X, "g": g + 1, "y": y})


def mixed(n, rng):
    return compiled(MIXTURE, {"N": n, "y": rng.normal(3 * rng.integers(1, 4, n))})


def compiled(source, data):
    model = bugs.Model(source, data)
    return {"text": (source, data), "own": model, "trace": model.sample(**RUN)}


ANY = {
    "compile": lambda _, text, **__: bugs.Model(*text),
    "sample": lambda _, own, **__: own.sample(**RUN),
    "prior_predictive": lambda _, own, **__: own.sample_prior_predictive(101),
    "posterior_predictive": lambda _, own, trace, **__: own.sample_posterior_predictive(trace),
    "pointwise": lambda _, own, trace, **__: own.pointwise_log_likelihood(trace),
}
SMOOTH = ANY | {
    "find_map": lambda _, own, **__: own.find_map(random_state=0),
    "fit_variational": lambda _, own, **__: own.fit_variational(101, random_state=0),
}
for name, data, calls in [
    ("normal", partial(grouped, "dnorm(%s, 1)", np.random.Generator.normal), SMOOTH),
    ("poisson", partial(grouped, "dpois(exp(%s))", lambda rng, x: rng.poisson(np.exp(x))), SMOOTH),
    ("mixture", mixed, ANY),
]:
    Subject(f"bugs/{name}", object, data, sizes=(53, 307, 3_070), forms=(), calls=calls)
