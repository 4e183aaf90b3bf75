import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pgmcore._threads import LEAST_SHARED, Workers, split, thread_count
from pgmcore.decomposition import NMF, MatrixFactorization
from pgmcore.graph import FactorGraph
from pgmcore.hmm import GaussianHMM
from pgmcore.inference import BeliefPropagation, Gibbs
from pgmcore.mcmc import sample
from pgmcore.mixture import GaussianMixture
from pgmcore.mrf import GaussianMRF, ImageSegmenter, RestrictedBoltzmannMachine
from pgmcore.topic import LatentDirichletAllocation
from tests.oracles import lattice

X = np.random.default_rng(0).normal(size=(100_000, 4))
GRID = FactorGraph.from_pairwise(np.zeros((10_000, 3)), lattice(100), np.eye(3))
ENDLESS = 10**9
COUNTS = abs(10 * X[:20_000]).round()


def test_results_are_added_in_order_and_the_first_error_wins():
    def task(item):
        time.sleep(0.002 * (item % 3 == 0))
        if item in (30, 31):
            raise KeyError(item)
        return np.array([10.0 ** (item % 17) / 3])

    with Workers(4) as workers:
        assert workers.sum(task, range(30)) == sum(map(task, range(30)))
        with pytest.raises(KeyError, match="30"):
            workers.map(task, range(60))


def test_a_thread_starts_only_once_the_work_adds_up_to_enough():
    tasks = split(100, 0.4 * LEAST_SHARED / 100)
    assert len(tasks) > 1
    started = []
    with Workers(2) as workers:
        for _ in range(3):
            assert workers.map(lambda rows: rows, tasks) == tasks
            started.append(sum(own.name.startswith("pgmcore") for own in threading.enumerate()))
    assert started == [0, 0, 1]


def test_the_default_honours_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(3)) == (1, 3)
    with pytest.raises(ValueError, match="n_jobs"):
        Workers(0)


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize(
    "endless",
    [
        lambda: GaussianMixture(8, max_iter=ENDLESS, tol=0, n_jobs=2).fit(X),
        lambda: GaussianHMM(8, max_iter=ENDLESS, tol=0, n_jobs=2).fit(X),
        lambda: BeliefPropagation(
            GRID, schedule="parallel", max_iter=ENDLESS, tol=0, n_jobs=2
        ).infer(),
        lambda: Gibbs(GRID, n_sweeps=ENDLESS, n_jobs=2).infer(),
        lambda: Gibbs(GRID, burn_in=0, n_jobs=2).sample(4, thin=ENDLESS),
        lambda: RestrictedBoltzmannMachine(max_iter=ENDLESS, method="persistent").fit(X[:99] > 0),
        lambda: GaussianMRF([(0, 1)], max_iter=ENDLESS, tol=0, n_jobs=2).fit(X),
        lambda: ImageSegmenter(max_iter=ENDLESS, tol=0, n_jobs=2).fit(X.reshape(400, 250, 4)),
        lambda: NMF(max_iter=ENDLESS, tol=0, n_jobs=2).fit(COUNTS),
        lambda: MatrixFactorization(max_iter=ENDLESS, tol=0, n_jobs=2).fit(COUNTS, X[:20_000, 0]),
        lambda: MatrixFactorization(0, method="gibbs", warmup=10**6).fit(COUNTS[:99], X[:99, 0]),
        lambda: LatentDirichletAllocation(max_iter=ENDLESS, n_jobs=2).fit(COUNTS[:99]),
        lambda: sample(lambda x: -x @ x, [0.0], 5_000_000),
    ],
)
def test_ctrl_c_stops_a_call_and_its_threads(endless):
    threads = threading.active_count()
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            endless()
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    assert threading.active_count() == threads


def threaded_fit():
    return GaussianMixture(3, max_iter=2, tol=0, random_state=0, n_jobs=2).fit(X).means_


@pytest.mark.skipif(os.name != "posix", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_threads():
    expected = threaded_fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(threaded_fit).get(timeout=60), expected)


def test_verbose_shows_progress(capsys):
    GaussianMixture(2, max_iter=3, tol=0, verbose=True).fit(X[:50])
    assert "3/3" in capsys.readouterr().err
