import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgmcore._kernels import small

LEVELS = np.arange(1, 10) / 10 - 1e-9


@given(st.lists(st.floats(), min_size=1))
def test_extremes_are_numpys(values):
    np.testing.assert_equal(small.extremes(np.array(values)), (np.min(values), np.max(values)))


def test_other_arrays_are_refused():
    for array in np.arange(3), np.ones((3, 3))[:, 0]:
        with pytest.raises(ValueError):
            small.extremes(array)


@given(st.integers(0, 1000), st.integers(1, 40), st.booleans())
def test_deciles_are_numpys_quantiles(seed, n, weighted):
    rng = np.random.default_rng(seed)
    values, weights = np.sort(rng.normal(size=n).round(1)), rng.integers(1, 4, n)
    cuts = np.quantile(values.repeat(weights if weighted else 1), LEVELS, method="inverted_cdf")
    gaps = np.diff(cuts)
    shares = np.r_[weights, 5.0][:, None] if weighted else None
    found = small.deciles(np.r_[values, np.nan][:, None], shares)
    expected = cuts[4], np.ptp(values), np.ptp(cuts), gaps[gaps > 0].min(initial=np.inf)
    np.testing.assert_equal(found[:, 0], expected)
