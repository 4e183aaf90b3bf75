"""Default settings against published fits. The data's README gives each figure's source."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from pgmcore.families import Categorical, Multinomial, Poisson
from pgmcore.hmm import GaussianHMM, PoissonHMM
from pgmcore.mixture import GaussianMixture, Mixture
from pgmcore.naive_bayes import MultinomialNB, NaiveBayes

each_seed = pytest.mark.parametrize("seed", range(5))


@each_seed
@pytest.mark.parametrize(
    ("log_likelihood", "rates"),
    [(-341.8787, [15.42075, 26.01822]), (-328.5275, [13.13374, 19.71312, 29.70964])],
)
def test_earthquakes(real, seed, log_likelihood, rates):
    X = real("earthquakes.csv").iloc[:, -1:]
    model = PoissonHMM(len(rates), n_init=5, random_state=seed).fit(X)
    assert_allclose(model.log_likelihood(X), log_likelihood, atol=1e-4)
    assert_allclose(np.sort(model.rates_[:, 0]), rates, atol=0.01)


@each_seed
def test_earthquakes_as_a_mixture(real, seed):
    X = real("earthquakes.csv").iloc[:, -1:]
    assert_allclose(
        Mixture(Poisson(), 3, random_state=seed).fit(X).log_likelihood(X), -356.8489, atol=2e-3
    )


@each_seed
def test_speed(real, seed):
    frame = real("speed.csv")
    X = frame[["rt"]]
    model = GaussianHMM(2, random_state=seed).fit(X)
    order = np.argsort(-model.means_[:, 0])
    assert_allclose(model.log_likelihood(X), -88.730584, atol=1e-3)
    found = (
        model.means_[order, 0],
        model.covariances_[order, 0] ** 0.5,
        model.transmat_[order, order],
    )
    assert_allclose(found, [[6.385, 5.510], [0.244, 0.192], [0.916, 0.884]], atol=1e-3)
    model.fit(X, sequence_ids=frame["series"])
    assert_allclose(model.log_likelihood(X, sequence_ids=frame["series"]), -84.341714, atol=1e-3)


@each_seed
def test_faithful(real, seed):
    X = real("faithful.csv")
    tied = GaussianMixture(3, covariance_type="tied", n_init=5, random_state=seed).fit(X)
    assert_allclose(tied.log_likelihood(X), -1126.315928, atol=1e-3)
    assert tied.n_parameters() == 11
    assert_allclose(
        GaussianMixture(2, random_state=seed).fit(X).log_likelihood(X), -1130.263960, atol=1e-4
    )
    waiting = GaussianMixture(2, covariance_type="tied", random_state=seed).fit(X[["waiting"]])
    assert_allclose(waiting.log_likelihood(X[["waiting"]]), -1034.002, atol=1e-3)
    assert_allclose(np.sort(waiting.means_[:, 0]), [54.61364, 80.09031], atol=2e-3)


def test_house_votes(real):
    frame = real("house_votes_84.csv")
    X, y = frame.iloc[:, 1:], frame.iloc[:, 0]
    model = NaiveBayes(Categorical()).fit(X, y)
    assert confusion_matrix(y, model.predict(X)).tolist() == [[238, 29], [13, 155]]
    published = [1.029209e-07, 5.820415e-08, 5.684937e-03, 0.9985798, 0.9666720]
    assert_allclose(model.predict_proba(X)[:5, 0], published, rtol=2e-6)


@pytest.mark.parametrize("model", [MultinomialNB(), NaiveBayes(Multinomial())])
def test_sms_spam(real, model):
    frame = real("sms_spam.tsv.gz", sep="\t", names=["label", "text"])
    train, test = train_test_split(frame, random_state=1)
    predicted = (
        make_pipeline(CountVectorizer(), model)
        .fit(train["text"], train["label"])
        .predict(test["text"])
    )
    assert confusion_matrix(test["label"], predicted).tolist() == [[1203, 5], [11, 174]]
