import pickle
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pgmcore.exceptions import IntractableError
from pgmcore.inference import BeliefPropagation, JunctionTree
from pgmcore.mrf import grid


def by_pairs(unary, table, image, contrast, diagonal, spacing, states):
    """The log-weight of a labelling, from every pair of pixels."""
    places = list(np.ndindex(states.shape))
    steps = {(a, b): np.subtract(b, a) for a, b in combinations(places, 2)}
    steps = {ab: s for ab, s in steps.items() if (max if diagonal else sum)(abs(s)) == 1}
    distances = {(a, b): ((image[a] - image[b]) ** 2).sum() for a, b in steps}
    total = sum(unary[a][states[a]] for a in places)
    for (a, b), step in steps.items():
        alike = np.exp(-distances[a, b] / (2 * np.mean(list(distances.values()))))
        length = np.linalg.norm(step * spacing) / spacing.min()
        total += table[states[a], states[b]] * (1 - contrast + contrast * alike) / length
    return total, len(steps)


@settings(max_examples=30)
@given(
    st.lists(st.integers(1, 3), min_size=2, max_size=3),
    st.booleans(),
    st.sampled_from([0, 0.4, 1]),
    st.integers(0, 999),
)
def test_weights_are_those_of_the_formula(shape, diagonal, contrast, seed):
    rng = np.random.default_rng(seed)
    unary, image = rng.normal(size=(*shape, 3)), rng.normal(size=(*shape, 2))
    table, spacing = rng.uniform(-1, 1, (3, 3)), rng.uniform(1, 3, len(shape))
    states = rng.integers(3, size=shape)
    expected, n_edges = by_pairs(unary, table, image, contrast, diagonal, spacing, states)
    options = {"image": image, "contrast": contrast, "diagonal": diagonal, "spacing": spacing}
    for levels, rounding in [(None, 0), (256, n_edges * contrast / 510)]:
        graph = grid(unary, table, levels=levels, **options)
        assert graph.n_factors == states.size + n_edges
        assert abs(graph.log_weight(states.ravel()) - expected) < rounding + 1e-12


def test_a_strip_has_the_chains_closed_form():
    beliefs = BeliefPropagation(grid(np.zeros((1, 20, 3)), 0.7)).infer()
    assert_allclose(beliefs.log_partition, np.log(3) + 19 * np.log(1 + 2 * np.exp(-0.7)))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_units_origin_and_blank_channels_do_not_matter(rng, scale):
    unary, image = rng.normal(size=(4, 5, 2)), rng.integers(256, size=(4, 5), dtype=np.uint8)
    other = np.dstack([scale * (image - 300.0), np.full((4, 5), np.nan)])
    ours, theirs = (JunctionTree(grid(unary, image=x)).log_partition() for x in (image, other))
    assert_allclose(ours, theirs, 1e-12)


def test_a_flat_image_weakens_nothing_and_a_zero_outlasts_any_contrast():
    unary, image = np.zeros((1, 40, 2)), np.arange(40)[None] // 20
    assert grid(unary, 2, image=0 * image).log_weight(image[0]) == -2
    assert grid(unary, 2, image=image).log_weight(image[0]) == 0
    assert grid(unary, np.inf, image=image).log_weight(image[0]) == -np.inf


def test_a_grid_is_its_own_and_can_grow(rng):
    unary = rng.normal(size=(2, 3, 2))
    graph = grid(unary, image=unary)
    engine, before = JunctionTree(graph), JunctionTree(graph).log_partition()
    unary[:] = 0
    graph.add_variable("extra", 3)
    graph.add_factor([0], [1.0, 1.0])
    graph = pickle.loads(pickle.dumps(graph))
    assert_allclose(JunctionTree(graph).log_partition(), before + 1 + np.log(3))
    assert engine.log_partition() == before
    states = np.array([0, 1, 1, 0, 1, 0, 2])
    listed = sum(table[*states[scope]] for scope, table in graph._factors())
    assert_allclose(listed, graph.log_weight(states))


def test_building_takes_little_memory():
    unary = np.zeros((200, 200, 2))
    tracemalloc.start()
    grid(unary)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 105 * 200 * 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unary": np.zeros((3, 2))}, "unary must have shape"),
        ({"unary": np.full((2, 2, 2), np.nan)}, r"unary\[0, 0, 0\] is nan"),
        ({"pairwise": np.zeros((3, 3))}, "pairwise must have shape"),
        ({"image": np.zeros((3, 2))}, "image must have shape"),
        ({"image": np.full((2, 3), np.inf)}, r"image\[0, 0\] is inf"),
        ({"contrast": 2}, "contrast"),
        ({"spacing": [1, 0]}, r"spacing\[1\] is 0"),
        ({"levels": 1}, "levels"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        grid(**{"unary": np.zeros((2, 3, 2))} | options)


def test_huge_tables_are_refused():
    with pytest.raises(IntractableError, match="2,621,440,000 numbers"):
        grid(np.zeros((2, 2, 200)), image=np.eye(2), levels=2**16)
