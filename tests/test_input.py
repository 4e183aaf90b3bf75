import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from pgmcore.families import Bernoulli, Categorical, Gaussian, Independent, Poisson
from pgmcore.hmm import HMM, GaussianHMM
from pgmcore.mixture import GaussianMixture, Mixture
from pgmcore.mrf import MarkovRandomField
from pgmcore.naive_bayes import GaussianNB, NaiveBayes

Y = np.arange(120) // 10 % 2


def mixed_family():
    members = {
        "age": Gaussian(),
        ("job", "size"): Categorical(),
        "owner": Bernoulli(),
        "visits": Poisson(),
    }
    return Independent(members)


@pytest.fixture
def clean(rng):
    columns = {
        "age": rng.normal(30 + 20 * Y, 3),
        "job": rng.binomial(2, 0.2 + 0.6 * Y),
        "size": rng.binomial(1, 0.2 + 0.6 * Y),
        "owner": rng.binomial(1, 0.2 + 0.6 * Y),
        "visits": rng.poisson(1 + 5 * Y),
    }
    return pd.DataFrame(columns, dtype=float).mask(rng.random((120, 5)) < 0.1)


def messy(clean, library):
    job, size = (
        clean["job"].map({0: "cook", 1: "nurse", 2: "vet"}),
        clean["size"].map({0: "small", 1: "large"}),
    )
    frame = clean.astype({"age": "Float64", "owner": "boolean", "visits": "Int64"})
    frame = frame.assign(job=job.astype("string"), size=pd.Categorical(size, ["small", "large"]))
    if library == "pandas":
        return frame.set_axis(range(500, 380, -1))
    if library == "objects":
        return frame.astype(object)
    lists = {name: [None if pd.isna(v) else v for v in frame[name].tolist()] for name in frame}
    return pl.DataFrame(
        lists, schema_overrides={"size": pl.Enum(["small", "large"]), "job": pl.Categorical}
    )


@pytest.mark.parametrize("library", ["pandas", "objects", "polars"])
@pytest.mark.parametrize("kind", [Mixture, HMM, NaiveBayes])
def test_a_messy_frame_gives_the_result_of_the_clean_one(clean, kind, library):
    def make():
        return (
            kind(mixed_family())
            if kind is NaiveBayes
            else kind(mixed_family(), 2, random_state=0, tol=1e-12)
        )

    frame = messy(clean, library)
    model = make().fit(frame, Y)
    assert_allclose(
        model.score_samples(frame), make().fit(clean, Y).score_samples(clean), atol=1e-4
    )
    assert model.feature_names_in_.tolist() == list(clean)
    jobs, sizes = model.family_.families_["job", "size"].categories_
    assert jobs.tolist() == ["cook", "nurse", "vet"]
    assert sizes.tolist() == (["large", "small"] if library == "objects" else ["small", "large"])
    drawn, _ = model.sample(20, random_state=0)
    assert type(drawn) is type(frame)
    assert np.isfinite(model.score_samples(drawn)).all()


def test_categories_are_matched_by_value(clean):
    frame = messy(clean, "pandas")
    model = NaiveBayes(mixed_family()).fit(frame, Y)
    other = frame.assign(size=frame["size"].cat.set_categories(["huge", "large", "small"]))
    assert_array_equal(model.predict_proba(other[5:9]), model.predict_proba(frame)[5:9])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(job="pilot"), "Column 'job' holds 'pilot' in row 0"),
        (lambda f: f.assign(age=np.inf), "infinity.*column 'age'"),
        (lambda f: f.assign(age="old"), "Column 'age' must hold numbers"),
        (lambda f: f.assign(visits=1.5), "column 'visits' holds 1.5"),
        (lambda f: f.assign(age=pd.Timestamp(0)), "Column 'age' has type"),
        (lambda f: f.assign(job=["cook", 1] * 60), "Column 'job' mixes"),
        (lambda f: f[f.columns[::-1]], "must be in the same order"),
        (lambda f: f[:0], "empty"),
    ],
)
def test_a_wrong_frame_is_named(clean, change, message):
    frame = messy(clean, "pandas")
    with pytest.raises(ValueError, match=message):
        NaiveBayes(mixed_family()).fit(frame, Y).predict(change(frame))


def test_every_column_needs_a_family(clean):
    with pytest.raises(ValueError, match="column 'extra'"):
        Mixture(mixed_family()).fit(clean.assign(extra=1))
    with pytest.raises(ValueError, match="column 'age'"):
        Mixture(mixed_family()).fit(clean.drop(columns="age"))


@pytest.mark.parametrize("width", [3, 20])
@pytest.mark.parametrize(
    "form",
    [
        *(
            lambda X, t=t: X.astype(t)
            for t in ("f4", "f2", "i8", "i4", "i2", "i1", "u1", "u8", ">f8", object)
        ),
        np.asfortranarray,
        np.ma.masked_array,
        np.ndarray.tolist,
        scipy.sparse.coo_matrix,
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X: X.repeat(2, axis=1)[:, ::2],
        lambda X: np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape),
    ],
)
def test_any_layout_gives_the_same_result(rng, form, width):
    X = rng.integers(9, size=(120, width)).astype(float)
    for family in (Gaussian(), Categorical()):
        expected = NaiveBayes(family).fit(X, Y).predict_proba(X)
        assert_allclose(
            NaiveBayes(family).fit(form(X), Y).predict_proba(form(X)), expected, atol=1e-12
        )


def test_a_broken_sparse_matrix_is_refused():
    X = scipy.sparse.csr_array(np.eye(4))
    X.indices[2] = 1000
    with pytest.raises(ValueError, match="out of range"):
        GaussianNB().fit(X, [0, 1, 0, 1])


@pytest.mark.parametrize(
    "model", [GaussianMixture(2), GaussianHMM(2), GaussianNB(), MarkovRandomField()]
)
@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        (np.ones(120), None, "2D array"),
        (np.empty((0, 2)), None, "0 sample"),
        (np.empty((120, 0)), None, "0 feature"),
        (
            np.r_[np.ones((119, 2)), [[0, -np.inf]]],
            None,
            "infinity.*column 1 holds -inf in row 119",
        ),
        (np.ones((120, 5)), -np.ones(120), r"sample_weight\[0\] is -1"),
        (np.ones((120, 5)), np.ones(7), "sample_weight needs"),
        (np.ones((120, 5)), np.zeros(120), "non-zero"),
    ],
)
def test_a_failed_fit_is_named_and_changes_nothing(rng, model, X, weights, message):
    model = copy.deepcopy(model).fit(rng.integers(9, size=(120, 3)) + 9 * Y[:, None], Y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, sample_weight=weights)
    assert pickle.dumps(model) == before


def test_a_polars_row_whose_only_text_is_missing():
    model = NaiveBayes(Categorical()).fit(pl.DataFrame({"s": ["a", "b"]}), [0, 1])
    assert_allclose(model.predict_proba(pl.DataFrame({"s": [None]}, schema={"s": pl.String})), 0.5)


def test_the_members_of_independent_can_be_tuned_by_name():
    model = Mixture(mixed_family()).set_params(family__job__alpha=2)
    assert (
        model.get_params()["family__job__alpha"] == model.family.families["job", "size"].alpha == 2
    )
