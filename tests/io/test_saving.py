"""`saved/` holds files in format 1. Every later release must open them: add to it, never rewrite.

`python -m tests.io.test_saving` adds those of new estimators.
"""

import io as memory
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone

from pgmcore import io
from pgmcore.exceptions import FormatError
from pgmcore.families import Categorical, Gaussian
from pgmcore.hmm import GaussianHMM
from pgmcore.mixture import Mixture
from pgmcore.mrf import IsingModel
from pgmcore.network import Deterministic, DynamicBayesianNetwork, Node
from tests.families.test_models import Waiting
from tests.io.zoo import MODELS, Y, answers, fitted, public_estimators
from tests.io.zoo.tables import POSITIVE

SAVED = Path(__file__).parent / "saved"
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
# What only lasts for a fit, or is worked out again when it is needed.
PASSING = {"_rng", "_gap", "_doubt", "_estimated", "_prior", "_posterior"}


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(path, contents):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return path


def assert_same_attributes(ours, theirs):
    assert type(ours) is type(theirs)
    assert set(vars(ours)) - PASSING == set(vars(theirs)) - PASSING
    for name, value in vars(ours).items():
        if hasattr(value, "get_params"):
            assert_same_attributes(value, getattr(theirs, name))
        elif isinstance(value, np.ndarray) and value.dtype.kind == "f" and name not in PASSING:
            assert_allclose(getattr(theirs, name), value, rtol=1e-12, atol=1e-14, err_msg=name)


def test_every_estimator_has_an_example():
    assert public_estimators() == MODELS.keys() == {path.stem for path in SAVED.glob("*.pgm")}


@pytest.mark.parametrize("name", MODELS)
def test_format_1_opens(name):
    expected = json.loads((SAVED / f"{name}.json").read_text())
    assert_allclose(answers(io.load(SAVED / f"{name}.pgm"), MODELS[name][1]), expected, 1e-9, 1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_whole(tmp_path, name):
    model, X = pickle.loads(pickle.dumps(fitted(name))), MODELS[name][1]
    io.save(model, tmp_path / "model")
    loaded = io.load(tmp_path / "model")
    assert_same_attributes(model, loaded)
    for method in [None, "partial_fit", "fit"]:
        if method and hasattr(model, method):
            for own in (model, loaded):
                getattr(own, method)(X, Y)
        assert_allclose(answers(loaded, X), answers(model, X), 1e-9, 1e-12)
    io.save(clone(model), tmp_path / "unfitted")
    assert not hasattr(io.load(tmp_path / "unfitted"), "n_features_in_")


def test_known_parameters_and_odd_labels(tmp_path):
    chain = GaussianHMM.from_params(
        startprob=[1, 0], transmat=np.eye(2), means=[[0], [1]], covariances=[[1], [2]]
    )
    bands = pd.DataFrame(
        {"age": pd.cut([1, 5, 9], [0, 4, 10]), "name": ["\0", "\ud800", "</a>"]}, dtype=object
    )
    for model, X in [(chain, [[0.5]]), (Categorical().fit(bands), bands)]:
        io.save(model, tmp_path / "model")
        assert_array_equal(io.load(tmp_path / "model").score_samples(X), model.score_samples(X))


def test_a_dynamic_networks_functions_become_tables(tmp_path):
    nodes = [Deterministic("tick", 3, [("tick", -1)], lambda last: (last + 1) % 3)]
    io.save(
        DynamicBayesianNetwork.from_params(nodes, [Node("tick", 3, (), [0, 1, 0])]),
        tmp_path / "clock",
    )
    clock = io.load(tmp_path / "clock")
    assert clock.fit(clock.sample(4)).sample(4)["tick"].tolist() == [1, 2, 0, 1]


def test_an_own_family_needs_its_class(tmp_path):
    model = Mixture(Waiting(), 2, random_state=0).fit(POSITIVE)
    io.save(model, tmp_path / "model")
    assert io.load(tmp_path / "model", families=[Waiting]).score(POSITIVE) == model.score(POSITIVE)
    with pytest.raises(FormatError, match="Waiting. Pass that class"):
        io.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (IsingModel(engine=lambda graph: graph), "no code"),
        (Gaussian().fit(POSITIVE).set_params(covariance_type="diag"), "reshape|loaded again"),
        ("text", "estimator"),
    ],
)
def test_a_refused_model_leaves_the_file(tmp_path, model, message):
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(ValueError, match=message):
        io.save(model, path)
    assert [own.read_text() for own in tmp_path.iterdir()] == ["old"]


def npy(array):
    np.save(data := memory.BytesIO(), array)
    return data.getvalue()


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("model.json", lambda data: data.replace(b'"version": 1', b'"version": 2'), "Upgrade"),
        (
            "model.json",
            lambda data: data.replace(b'"GaussianHMM"', b'"os.system"'),
            "unknown class",
        ),
        ("model.json", lambda _: b"[" * 100_000, "recursion"),
        ("model.json", lambda data: data + b" " * 10**6, "max_bytes"),
        ("arrays/0.npy", lambda _: npy(np.zeros((3, 2))), r"means must have shape \(2, 2\)"),
        ("arrays/1.npy", lambda _: npy(-np.ones((2, 2))), "positive definite"),
        ("arrays/0.npy", lambda _: npy(np.array([print], object)), "array of object"),
        (
            "arrays/0.npy",
            lambda data: data.replace(b"(2, 2), }" + b" " * 8, b"(999999999, 2), }"),
            "reshape",
        ),
    ],
)
def test_a_wrong_file_is_named(tmp_path, member, change, message):
    contents = members(SAVED / "GaussianHMM.pgm")
    path = pack(tmp_path / "wrong.pgm", contents | {member: change(contents[member])})
    with pytest.raises(FormatError, match=f"wrong.pgm.*{message}"):
        io.load(path, max_bytes=10**7)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("saved") / "model"


@given(st.sampled_from(sorted(MODELS)), st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_damage_is_refused_or_harmless(scratch, name, place, flip):
    data = bytearray((SAVED / f"{name}.pgm").read_bytes())
    at = int(place * len(data))
    data[at] ^= flip
    scratch.write_bytes(data if flip else data[:at])
    try:
        found = answers(io.load(scratch), MODELS[name][1])
    except FormatError:
        return
    assert_array_equal(found, answers(io.load(SAVED / f"{name}.pgm"), MODELS[name][1]))


@pytest.mark.parametrize("name", MODELS)
def test_every_arrays_shape_is_checked(scratch, name):
    """Arguments are checked by the next fit, as ever. Any other array must fit the model."""
    contents, X = members(SAVED / f"{name}.pgm"), MODELS[name][1]
    expected = answers(io.load(SAVED / f"{name}.pgm"), X)
    for member in contents.keys() - {"model.json"}:
        array = np.load(memory.BytesIO(contents[member]))
        longer = np.concatenate([np.atleast_1d(array)] * 2, axis=-1)
        try:
            loaded = io.load(pack(scratch, contents | {member: npy(longer)}))
        except FormatError:
            continue
        assert_array_equal(answers(loaded, X), expected, err_msg=member)


if __name__ == "__main__":
    for name in MODELS:
        if not (path := SAVED / f"{name}.pgm").exists():
            io.save(fitted(name), path)
            path.with_suffix(".json").write_text(
                json.dumps(answers(fitted(name), MODELS[name][1]).tolist())
            )
