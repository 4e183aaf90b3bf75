from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgmcore._threads import Workers
from pgmcore.mrf._quasi_newton import Loss, descend


@pytest.mark.parametrize(("n", "l1"), [(1, 0), (513, 0), (513, 0.5), (160_003, 0)])
def test_a_separable_loss_ends_at_its_soft_threshold(rng, n, l1):
    """Steepest descent would take hundreds of iterations."""
    bends, linear = rng.choice([0.1, 1, 3], n), rng.normal(size=n)
    with Workers(2) as workers:
        loss = Loss(
            lambda x: ((bends * x * x).sum() / 2, bends * x),
            linear,
            np.full(n, 0.01),
            np.full(n, l1) if l1 else None,
            workers,
        )
        points = islice(descend(loss, np.zeros(n)), 60)
        found = next(point.weights for point in points if point.steepness < 1e-7)
    expected = np.sign(linear) * np.maximum(abs(linear) - l1, 0) / (bends + 0.01)
    assert_allclose(found, expected, rtol=0, atol=1e-6)
    assert ((found == 0) == (expected == 0)).all()
