"""`pgmcore demo`: each kind of model on real data that scikit-learn ships."""

from __future__ import annotations

from collections.abc import Iterator
from time import perf_counter

import numpy as np
from sklearn.datasets import load_digits, load_iris, load_sample_image
from sklearn.metrics import adjusted_rand_score

from pgmcore import __version__, _kernels
from pgmcore.hmm import GaussianHMM
from pgmcore.inference import BeliefPropagation
from pgmcore.mixture import GaussianMixture
from pgmcore.mrf import IsingModel
from pgmcore.naive_bayes import CategoricalNB

SHADES = np.array(list("#+:. "))


class Stopwatch:
    def __enter__(self) -> Stopwatch:
        self.start = perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = perf_counter() - self.start

    def __str__(self) -> str:
        return f"{1e3 * self.seconds:,.1f} ms"


def cluster_iris() -> Iterator[str]:
    X, species = load_iris(return_X_y=True)
    with Stopwatch() as time:
        model = GaussianMixture(3, random_state=0).fit(X)
    clusters = model.predict(X)
    yield f"Mixture: 3 Gaussians fitted to 150 irises in {time}"
    yield f"  clusters of {', '.join(map(str, np.bincount(clusters)))} flowers"
    yield f"  adjusted Rand index against the species: {adjusted_rand_score(species, clusters):.2f}"


def classify_digits() -> Iterator[str]:
    X, y = load_digits(return_X_y=True)
    X, holes = X // 4, np.random.default_rng(0).random(X[1::2].shape) < 0.3
    with Stopwatch() as time:
        model = CategoricalNB(min_categories=5).fit(X[::2], y[::2])
    yield f"Naive Bayes: fitted to {len(X[::2])} handwritten digits in {time}"
    yield f"  accuracy on {len(holes)} others: {model.score(X[1::2], y[1::2]):.1%}"
    gappy = np.where(holes, np.nan, X[1::2])
    yield f"  with 30% of their pixels missing: {model.score(gappy, y[1::2]):.1%}"


def segment_photograph() -> Iterator[str]:
    lines = load_sample_image("china.jpg")
    with Stopwatch() as time:
        model = GaussianHMM(len(SHADES), random_state=0).fit(lines)
        states = model.predict(lines).reshape(lines.shape[:2])
    yield f"HMM: {len(SHADES)} states fitted to a photograph's {len(lines)} scan lines in {time}"
    run_length = 1 / (states[:, 1:] != states[:, :-1]).mean()
    yield f"  {states.size:,} pixels decoded; a state lasts {run_length:.0f} of them on average"
    darkness = model.means_.sum(axis=1).argsort().argsort()
    for line in SHADES[darkness[states[10::24, ::9]]]:
        yield "  |" + "".join(line) + "|"


def denoise_digits() -> Iterator[str]:
    images = load_digits().data > 7
    clean, flips = images[-200:], np.random.default_rng(0).random((200, 64)) < 0.15
    pixels = np.arange(64).reshape(8, 8)
    edges = [(a, a + 1) for a in pixels[:, :-1].flat] + [(a, a + 8) for a in pixels[:-1].flat]
    with Stopwatch() as fitting:
        model = IsingModel(edges, alpha=1.0).fit(images[:-200])
    noisy, likelihoods = clean ^ flips, np.array([[0.85, 0.15], [0.15, 0.85]])
    with Stopwatch() as denoising:
        engine = BeliefPropagation(model, tol=1e-4)
        beliefs = [engine.infer(likelihoods[image.astype(int)]) for image in noisy]
    restored = np.array([belief.to_array()[:, 1] > 0.5 for belief in beliefs])
    yield f"MRF: an 8 by 8 Ising model fitted to {len(images) - 200:,} digits in {fitting}"
    yield f"  belief propagation denoised 200 others in {denoising}"
    yield f"  wrong pixels: {flips.mean():.1%} before, {(restored != clean).mean():.1%} after"
    yield "  " + "".join(f"{title:11}" for title in ["clean", "noisy", "restored"] * 2).rstrip()
    shown = np.stack([clean[:2], noisy[:2], restored[:2]], axis=1).reshape(6, 8, 8)
    for rows in shown.swapaxes(0, 1):
        yield "  " + "   ".join("".join(np.where(row, "#", ".")) for row in rows)


def run() -> None:
    print(f"pgmcore {__version__}, {_kernels.LEVEL} kernels")
    for part in (cluster_iris, classify_digits, segment_photograph, denoise_digits):
        print("", *part(), sep="\n", flush=True)
