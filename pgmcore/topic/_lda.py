"""Latent Dirichlet allocation, as an estimator."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from pgmcore._arrays import weighted_total
from pgmcore._checks import (
    Seed,
    check_choice,
    check_indices,
    check_integer,
    check_non_negative,
    check_random_state,
    check_real,
    check_sample_weight,
    is_auto,
    require_room,
)
from pgmcore._estimator import Estimator, RowDensity, counting_tags
from pgmcore._threads import Workers
from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.topic._corpus import (
    count_tokens,
    read_counts,
    recorded,
    require_topics_fit,
    roughly_filled,
    shuffled,
    total_weight,
    weighed,
)
from pgmcore.topic._gibbs import Chain, repeat_documents, sketch
from pgmcore.topic._stopping import SWEEPS, Schedule, perplexity_of
from pgmcore.topic._variational import Batch, MeanField, Posterior, batches

METHODS = ("batch", "online", "gibbs")
PRIOR_RANGE = 1e-8, 1e8
START_DRAWS = 2e8
STREAM_SWEEPS = 100  # over the first piece of a stream


def check_components(value: ArrayLike, shape: tuple[int | None, int | None]) -> np.ndarray:
    """As [word, topic], the order in which the kernels read them."""
    components = check_non_negative("components", value, shape)
    totals = components.sum(axis=1)
    if (wrong := (totals < 1e-290) | (totals > 1e290)).any():
        raise ValueError(
            f"Each topic needs a positive sum below 1e290, but components[{wrong.argmax()}] "
            f"sums to {totals[wrong][0]:g}."
        )
    return np.ascontiguousarray(components.T)


class LatentDirichletAllocation(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, RowDensity, Estimator
):
    """Documents as mixtures of topics, each a distribution over words.

    Rows of X are documents and columns count words. X may be sparse. NaN is a count that was not
    recorded, and the variational methods marginalise it.

    Parameters
    ----------
    n_components : int
        The number of topics.
    doc_topic_prior, topic_word_prior : float or None
        The symmetric Dirichlet priors, alpha and eta. None is `1 / n_components`.
    learning_method : {"batch", "online", "gibbs"}
        Variational Bayes on all documents or on mini-batches, or collapsed Gibbs sampling, which
        needs whole counts.
    learning_decay, learning_offset : float
        Mini-batch t has the weight `(learning_offset + t) ** -learning_decay`.
    max_iter : int or "auto"
        Passes over the data. "auto" is 1,000 Gibbs sweeps, or variational passes until the
        perplexity settles.
    batch_size : int
        Documents in a mini-batch.
    evaluate_every : int
        If positive, record the objective this often; a variational fit stops once it has settled.
    total_samples : float or "auto"
        The size of the corpus that `partial_fit` is given parts of. "auto" is the documents so far.
    perp_tol : float or "auto"
        The change in training perplexity that counts as settled. "auto" is 0.01% of it.
    mean_change_tol, max_doc_update_iter : float, int
        When to stop refining one document's topics.
    n_jobs, verbose, random_state
        Threads, a progress bar and the seed.

    Attributes
    ----------
    components_ : array of shape (n_components, n_words)
        Each topic's Dirichlet posterior: its count of each word, plus eta.
    doc_topic_prior_, topic_word_prior_ : float
    history_ : array
        The objective at each evaluation, and at the end: the evidence lower bound of the corpus,
        or for Gibbs log p(words, their topics).
    bound_ : float
        `perplexity` of the documents given to `fit`.
    n_iter_, n_batch_iter_, n_documents_seen_, converged_
        Passes, the number of the next mini-batch, the documents' total weight, and whether the
        perplexity was seen to settle.
    """

    _topics: np.ndarray
    doc_topic_prior_: float
    topic_word_prior_: float
    n_batch_iter_: int
    n_documents_seen_: float

    def __init__(
        self,
        n_components: int = 10,
        *,
        doc_topic_prior: float | None = None,
        topic_word_prior: float | None = None,
        learning_method: str = "batch",
        learning_decay: float = 0.7,
        learning_offset: float = 10.0,
        max_iter: int | str = "auto",
        batch_size: int = 128,
        evaluate_every: int = -1,
        total_samples: float | str = "auto",
        perp_tol: float | str = "auto",
        mean_change_tol: float = 1e-3,
        max_doc_update_iter: int = 100,
        n_jobs: int | None = None,
        verbose: bool | int = 0,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.doc_topic_prior = doc_topic_prior
        self.topic_word_prior = topic_word_prior
        self.learning_method = learning_method
        self.learning_decay = learning_decay
        self.learning_offset = learning_offset
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.evaluate_every = evaluate_every
        self.total_samples = total_samples
        self.perp_tol = perp_tol
        self.mean_change_tol = mean_change_tol
        self.max_doc_update_iter = max_doc_update_iter
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.positive_only = not self._is_sampling(), True
        return counting_tags(tags) if self._is_sampling() else tags

    def _is_sampling(self) -> bool:
        return self.learning_method == "gibbs"

    def _takes_sparse(self) -> bool:
        return True

    @classmethod
    def from_params(cls, components: ArrayLike, **arguments: Any) -> Self:
        """A fitted model. Each row of `components` is in proportion to a topic's probabilities."""
        topics = check_components(components, (None, None))
        model = cls(topics.shape[1], **arguments)
        model._keep(topics, model._mean_field(Workers(1)), 1, 0.0)
        model._remember_columns(len(topics))
        return model

    @property
    def components_(self) -> np.ndarray:
        self._require_fitted()
        return self._topics.T

    @components_.setter
    def components_(self, value: ArrayLike) -> None:
        self._require_settable("components_")
        self._topics = check_components(value, self._topics.T.shape)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def fit(self, X: Any, y: object = None, *, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the topics. A weight of two counts as the document twice."""
        self._fit(X, sample_weight)
        return self

    def fit_transform(
        self,
        X: Any,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        normalize: bool = True,
    ) -> np.ndarray:
        """`fit`, and then `transform`."""
        return mixtures(self._fit(X, sample_weight), normalize)

    def partial_fit(
        self, X: Any, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """One online variational pass over more documents, whatever the `learning_method`."""
        is_first = not self.__sklearn_is_fitted__()
        with Workers(self.n_jobs) as workers:
            table = self._read_first(X, workers) if is_first else self._read(X, workers)
            counts = read_counts(table, sampling=self._is_sampling())
            counts, weights = weighed(counts, check_sample_weight(sample_weight, len(table)))
            mean_field = self._mean_field(workers, fitted=not is_first)
            if is_first:
                topics, step, seen = self._start(counts.shape[1]), 1, 0.0
                if recorded(counts).count_nonzero():
                    topics += self._head_start(counts, weights, mean_field, STREAM_SWEEPS)
            else:
                topics, step, seen = self._topics.copy(), self.n_batch_iter_, self.n_documents_seen_
            seen += total_weight(counts, weights)
            total: Any = self.total_samples
            total = seen if is_auto(total) else check_real("total_samples", total, 1e-100, 1e100)
            parts = self._batches(counts, weights)
            self._online_pass(mean_field, parts, topics, step, total)
        self._keep(topics, mean_field, step + len(parts), seen)
        if is_first:
            self._remember_table(table)
        return self

    def transform(self, X: Any, *, normalize: bool = True) -> np.ndarray:
        """Each document's expected shares of the topics, or its Dirichlet if not `normalize`."""
        return mixtures(self._fold_in(X)[1], normalize)

    def score_samples(self, X: Any) -> np.ndarray:
        """A lower bound on each document's log-probability, as a sequence of its length."""
        return self._fold_in(X)[1].bounds

    def perplexity(self, X: Any, *, sample_weight: ArrayLike | None = None) -> float:
        """exp(-log_likelihood / tokens). Lower is better; guessing gives the number of words."""
        counts, posterior = self._fold_in(X)
        weights = check_sample_weight(sample_weight, counts.shape[0])
        total = weighted_total(posterior.bounds, weights)[0]
        return perplexity_of(total, count_tokens(counts, weights))

    def top_words(self, n_words: int = 10, vocabulary: ArrayLike | None = None) -> np.ndarray:
        """Each topic's likeliest words, the likeliest first, as an array of [topic, rank].

        They are named from `vocabulary`, such as a vectorizer's `get_feature_names_out()`, or else
        by the columns of the fit.
        """
        order = np.argsort(-self.components_, axis=1, kind="stable")
        order = order[:, : check_integer("n_words", n_words, 1)]
        if vocabulary is None:
            return getattr(self, "feature_names_in_", np.arange(self.n_features_in_))[order]
        names = np.asarray(vocabulary, dtype=object)
        if names.shape != (self.n_features_in_,):
            raise ValueError(
                f"vocabulary must list the {self.n_features_in_} words in the order of the "
                f"columns; got a {type(vocabulary).__name__} of shape {names.shape}."
            )
        return names[order]

    def sample(
        self, n_samples: int = 1, *, n_words: ArrayLike = 100, random_state: Seed = None
    ) -> tuple[Any, np.ndarray]:
        """Draw documents of `n_words` tokens (a number, or one each), and their shares of topics.

        The counts are sparse, or a frame if the fit was to one.
        """
        (K, V), n = self.components_.shape, check_integer("n_samples", n_samples, 1)
        lengths = check_indices("n_words", n_words, 0, 2**53)
        if lengths.shape not in [(), (n,)]:
            raise ValueError(f"n_words must be a number or have shape ({n},); got {lengths.shape}.")
        size = n * (lengths.mean() + K + (V if self._backend else 0))
        require_room(size, "The sample", "Draw fewer or shorter documents.")
        rng = check_random_state(self.random_state if random_state is None else random_state)
        shares = rng.dirichlet(np.full(K, self.doc_topic_prior_), n)
        uses = rng.multinomial(lengths, shares).T
        documents = np.concatenate([np.arange(n).repeat(own) for own in uses])
        words = np.concatenate(
            [rng.choice(V, own.sum(), p=p / p.sum()) for own, p in zip(uses, self.components_)]
        )
        counts = csr_array((np.ones_like(words), (documents, words)), (n, V))
        return self._like_input(counts.toarray()) if self._backend else counts, shares

    def _fit(self, X: Any, sample_weight: ArrayLike | None) -> Posterior:
        sampling = check_choice("learning_method", self.learning_method, METHODS) == "gibbs"
        schedule = Schedule(self.max_iter, self.evaluate_every, self.perp_tol, sampling)
        with Workers(self.n_jobs) as workers:
            mean_field, table = self._mean_field(workers), self._read_first(X, workers)
            counts = read_counts(table, sampling=sampling, whole=sampling)
            weights = check_sample_weight(sample_weight, len(table))
            n_tokens = count_tokens(counts, weights)
            require_topics_fit(int(self.n_components), *counts.shape)
            learn = self._sample_topics if sampling else self._optimise_topics
            topics, n_steps = learn(*weighed(counts, weights), mean_field, schedule)
            posterior = mean_field.fold_in(counts, topics)
        self._keep(topics, mean_field, 1 + n_steps, total_weight(counts, weights))
        self._remember_table(table)
        self.history_, self.n_iter_ = np.array(schedule.history), schedule.n_iter
        self.converged_ = schedule.converged
        self.bound_ = perplexity_of(weighted_total(posterior.bounds, weights)[0], n_tokens)
        return posterior

    def _sample_topics(
        self, counts: csr_array, weights: np.ndarray | None, model: MeanField, schedule: Schedule
    ) -> tuple[np.ndarray, int]:
        rng = check_random_state(self.random_state)
        counts = repeat_documents(counts, weights, rng)
        chain = Chain(counts, int(self.n_components), model.alpha, model.eta, rng)
        schedule.run(
            partial(chain.sweep, model.workers), chain.log_joint, counts.sum(), self.verbose
        )
        return chain.word_counts() + model.eta, schedule.n_iter

    def _optimise_topics(
        self, counts: csr_array, weights: np.ndarray | None, model: MeanField, schedule: Schedule
    ) -> tuple[np.ndarray, int]:
        is_online, total = self.learning_method == "online", total_weight(counts, weights)
        if is_online:
            parts = self._batches(*shuffled(counts, weights, check_random_state(self.random_state)))
        else:
            parts = [Batch(counts, weights)]
        topics, bound = self._start(counts.shape[1]), 0.0
        topics += self._head_start(counts, weights, model, schedule.max_iter)
        scored = topics if is_online else np.empty_like(topics)  # what `bound` was found with

        def iterate(_: int) -> None:
            nonlocal bound
            if is_online:
                step = 1 + schedule.n_iter * len(parts)
                bound = self._online_pass(model, parts, topics, step, total)
            else:
                scored[:] = topics
                bound = model.step(parts[0], topics)

        schedule.run(
            iterate,
            lambda: bound - model.divergence(scored),
            count_tokens(counts, weights),
            self.verbose,
        )
        return topics, schedule.n_iter * len(parts)

    def _online_pass(
        self, model: MeanField, parts: Iterable[Batch], topics: np.ndarray, first: int, total: float
    ) -> float:
        decay = check_real("learning_decay", self.learning_decay, 0, np.nextafter(1, 2))
        offset = check_real("learning_offset", self.learning_offset)
        return sum(
            model.step(batch, topics, (offset + step) ** -decay, total / batch.size)
            for step, batch in enumerate(parts, first)
        )

    def _batches(self, counts: csr_array, weights: np.ndarray | None) -> list[Batch]:
        return list(batches(counts, weights, check_integer("batch_size", self.batch_size, 1)))

    def _start(self, n_words: int) -> np.ndarray:
        """Nearly flat topics."""
        require_topics_fit(int(self.n_components), 0, n_words)
        return check_random_state(self.random_state).gamma(100, 0.01, (n_words, self.n_components))

    def _head_start(
        self, counts: csr_array, weights: np.ndarray | None, model: MeanField, n_sweeps: int
    ) -> np.ndarray:
        """Word counts from a short chain. From flat topics, variational Bayes merges some."""
        rng = check_random_state(self.random_state)
        counts = roughly_filled(counts, weights)
        part = sketch(counts, weights, int(self.n_components), rng)
        chain = Chain(part, int(self.n_components), model.alpha, model.eta, rng)
        n_tokens = max(part.sum(), 1)
        chain.sweep(model.workers, min(n_sweeps, SWEEPS, int(START_DRAWS / n_tokens)))
        return chain.word_counts() * (count_tokens(counts, weights) / n_tokens)

    def _mean_field(self, workers: Workers, fitted: bool = False) -> MeanField:
        if fitted:
            alpha, eta = self.doc_topic_prior_, self.topic_word_prior_
        else:
            usual = 1 / check_integer("n_components", self.n_components, 1)
            alpha, eta = (
                usual
                if (own := getattr(self, name)) is None
                else check_real(name, own, *PRIOR_RANGE)
                for name in ("doc_topic_prior", "topic_word_prior")
            )
        max_iter = check_integer("max_doc_update_iter", self.max_doc_update_iter, 1, 2**31)
        tol = check_real("mean_change_tol", self.mean_change_tol)
        return MeanField(alpha, eta, max_iter, tol, workers)

    def _keep(self, topics: np.ndarray, model: MeanField, next_step: int, seen: float) -> None:
        self._topics, self.n_batch_iter_, self.n_documents_seen_ = topics, next_step, seen
        self.doc_topic_prior_, self.topic_word_prior_ = model.alpha, model.eta

    def _fold_in(self, X: Any) -> tuple[csr_array, Posterior]:
        with Workers(self.n_jobs) as workers:
            counts = read_counts(self._read(X, workers), sampling=self._is_sampling())
            return counts, self._mean_field(workers, fitted=True).fold_in(counts, self._topics)


def mixtures(posterior: Posterior, normalize: bool) -> np.ndarray:
    gamma, impossible = posterior.concentrations, posterior.bounds == -np.inf
    if impossible.any():
        raise ImpossibleEvidenceError(
            f"Row {impossible.argmax()} holds a word that has probability zero in every topic."
        )
    return gamma / gamma.sum(axis=1, keepdims=True) if normalize else gamma
