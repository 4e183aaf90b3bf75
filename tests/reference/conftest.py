from pathlib import Path

import pandas as pd
import pytest

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


@pytest.fixture
def real():
    """Reads a table from the folder of reference data beside the checkout."""
    if not DATA.is_dir():
        pytest.skip("the reference data is not in ../shared/data")
    return lambda name, **options: pd.read_csv(DATA / "real" / name, **options)


@pytest.fixture
def data():
    if not DATA.is_dir():
        pytest.skip("the reference data is not in ../shared/data")
    return DATA
